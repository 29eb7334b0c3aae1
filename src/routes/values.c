#include "routes/values.h"

#include <assert.h>

#include "base/unicode.h"

/* In the store it is followed by the text, and then by the folded text if that differs. */
struct record {
    uint32_t len, folded_len;
    uint8_t role;
    bool is_folded; /* the text is its own folded form */
};

enum { STORE_MAX = 1 << 30 };

void values_begin(struct values *values, struct value_store *store, enum variable_kind kind)
{
    const uint32_t end = (uint32_t)store->records->len;
    *values = (struct values){.start = end, .end = end, .kind = (uint8_t)kind, .store = store};
}

/* Whether none of eight bytes is a capital letter, a blank, a control character or outside ASCII. */
static bool is_folded_word(const char *bytes)
{
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    /* Adding 0x80 - n sets the high bit of each ASCII byte that is at least n. */
    const uint64_t visible = word + ones * (0x80 - '!');
    const uint64_t capital = (word + ones * (0x80 - 'A')) & ~(word + ones * (0x80 - 'Z' - 1));
    return !((word | ~visible | capital) & ones * 0x80);
}

/* The gateway itself has found an address or a caller, so nobody reads those in another way. */
static bool is_folded(enum variable_kind kind, struct span text)
{
    if (kind == VARIABLE_IP || (kind >= VARIABLE_TIER && kind <= VARIABLE_CLAIM))
        return true;
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= text.len; at += sizeof(uint64_t))
        if (!is_folded_word(text.ptr + at))
            return false;
    for (; at < text.len; at++)
        if ((int8_t)text.ptr[at] <= ' ' || (text.ptr[at] >= 'A' && text.ptr[at] <= 'Z'))
            return false;
    return true;
}

static void add_folded(struct value_store *store, size_t text_at, struct record *record)
{
    const struct span text = {store->records->ptr + text_at, record->len};
    const struct span folded = unicode_fold_text(text, &store->scratch);
    record->folded_len = (uint32_t)folded.len;
    buf_add(store->records, folded);
}

void values_add(struct values *values, enum value_role role, struct span text)
{
    struct value_store *store = values->store;
    struct buf *records = store->records;
    values->unknown |= values->count == VALUES_MAX || records->len + text.len > STORE_MAX;
    if (values->unknown)
        return;
    assert(values->end == records->len);
    struct record record = {(uint32_t)text.len, 0, (uint8_t)role, is_folded(values->kind, text)};
    if (buf_reserve(records, sizeof record + text.len)) {
        put_span(records->ptr + records->len + sizeof record, text);
        records->len += sizeof record + text.len;
        if (!record.is_folded)
            add_folded(store, values->end + sizeof record, &record);
        memcpy(records->ptr + values->end, &record, sizeof record);
    }
    values->unknown = records->failed || store->scratch.failed;
    values->end = (uint32_t)records->len;
    values->count++;
}

struct value values_next(const struct values *values, uint32_t *at)
{
    struct record record;
    assert(!values->unknown && *at >= values->start && *at < values->end);
    const char *start = values->store->records->ptr + *at;
    memcpy(&record, start, sizeof record);
    *at += (uint32_t)sizeof record + record.len + record.folded_len;
    const struct span text = {start + sizeof record, record.len};
    struct value value = {record.role, text, text};
    if (!record.is_folded)
        value.folded = (struct span){text.ptr + text.len, record.folded_len};
    if (values->kind == VARIABLE_HOST) /* every server disregards a host's letter case */
        value.text = value.folded;
    return value;
}
