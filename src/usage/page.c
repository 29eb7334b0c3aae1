#include "usage/page.h"

#include <endian.h>

#include "base/hash.h"
#include "usage/hashed_event.h"

enum { VERSION = 1, NUMBER_MOST = 10, ENTRY_HEAD = 12 };
enum { OWN_COUNTS = 1, HAS_ERROR = 2, HAS_TIME = 4 };

static void put_number(struct buf *out, uint64_t value)
{
    char *end = buf_reserve(out, NUMBER_MOST);
    if (!end)
        return;
    for (; value >= 0x80; value >>= 7)
        *end++ = (char)(value | 0x80);
    *end++ = (char)value;
    out->len = (size_t)(end - out->ptr);
}

static void put_counts(struct buf *out, const struct counts *counts)
{
    put_number(out, counts->admitted);
    put_number(out, counts->refused);
    put_number(out, counts->rejected);
    put_number(out, counts->units);
    put_number(out, counts->peak);
}

static void put_name(struct page_writer *writer, struct span name)
{
    struct buf *out = writer->out;
    uint32_t *offset = &writer->offsets[hash_span(name, 0) % COUNT_OF(writer->offsets)];
    const bool known = *offset && span_starts(span_skip(buf_span(out), *offset), name);
    put_number(out, name.len * 2 + known);
    if (known) {
        put_number(out, *offset);
    } else {
        *offset = (uint32_t)out->len;
        buf_add(out, name);
    }
}

static void put_item(struct page_writer *writer, const struct item *item, const struct counts *of_entry)
{
    const unsigned flags = (memcmp(&item->counts, of_entry, sizeof *of_entry) != 0 ? OWN_COUNTS : 0) |
                           (item->error ? HAS_ERROR : 0) | (item->time_s ? HAS_TIME : 0);
    put_name(writer, item->name);
    put_number(writer->out, flags);
    if (flags & OWN_COUNTS)
        put_counts(writer->out, &item->counts);
    if (flags & HAS_ERROR)
        put_number(writer->out, item->error);
    if (flags & HAS_TIME) {
        put_number(writer->out, item->time_s);
        put_number(writer->out, item->measure);
    }
}

static bool is_near_or_refused(const struct summary *summary)
{
    const struct top *budgets = &summary->tops[TOP_BUDGETS];
    for (size_t i = 0; i < top_count(budgets); i++)
        if (top_items(budgets)[i].counts.peak >= USAGE_NEAR_PERMILLE)
            return true;
    return summary->counts.refused > 0;
}

/* A TOP_BIT for each list that the page still has room for. */
static unsigned lists_allowed(const struct page_writer *writer, const struct summary *summary)
{
    if (writer->list_bytes < PAGE_LIST_BYTES)
        return ~0U;
    if (writer->list_bytes < PAGE_LIST_BYTES + PAGE_REFUSAL_BYTES && is_near_or_refused(summary))
        return TOP_BIT(TOP_LIMITS) | TOP_BIT(TOP_BUDGETS);
    return 0;
}

static void put_lists(struct page_writer *writer, const struct summary *summary)
{
    const unsigned allowed = lists_allowed(writer, summary);
    unsigned present = 0;
    for (unsigned kind = 0; kind < TOP_KINDS && allowed; kind++)
        if (summary->tops[kind].items.len > 0)
            present |= allowed & TOP_BIT(kind);
    put_number(writer->out, present);
    const size_t start = writer->out->len;
    for (const struct top *top = summary->tops; present; top++, present >>= 1) {
        if (!(present & 1))
            continue;
        put_number(writer->out, top->error);
        put_number(writer->out, top_count(top));
        for (size_t i = 0; i < top_count(top); i++)
            put_item(writer, &top_items(top)[i], &summary->counts);
    }
    writer->list_bytes += writer->out->len - start;
}

void page_begin(struct page_writer *writer, struct buf *out, const uint64_t *seconds)
{
    *writer = (struct page_writer){.out = out};
    buf_add_char(out, VERSION);
    put_number(out, seconds ? PAGE_SECONDS : 0);
    for (size_t i = 0; seconds && i < PAGE_SECONDS; i++)
        put_number(out, seconds[i]);
}

void page_add(struct page_writer *writer, uint64_t caller, const struct summary *summary)
{
    struct buf *out = writer->out;
    if (!caller_is_key(caller) && writer->callers_without_key++ >= PAGE_CALLERS_WITHOUT_KEY)
        return;
    if (!buf_reserve(out, ENTRY_HEAD))
        return;
    const size_t head = out->len;
    out->len += ENTRY_HEAD;
    put_counts(out, &summary->counts);
    put_lists(writer, summary);
    const uint64_t caller_le = htole64(caller);
    const uint32_t length_le = htole32((uint32_t)(out->len - head - ENTRY_HEAD));
    memcpy(mempcpy(out->ptr + head, &caller_le, sizeof caller_le), &length_le, sizeof length_le);
}

/* Past the end, every number is 0. */
static uint64_t take_number(struct span *rest)
{
    uint64_t value = 0;
    for (unsigned shift = 0; rest->len && shift < 64; shift += 7) {
        const uint8_t byte = (uint8_t)rest->ptr[0];
        *rest = span_skip(*rest, 1);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

static struct span take_bytes(struct span *rest, uint64_t most)
{
    const struct span bytes = span_take(*rest, most);
    *rest = span_skip(*rest, bytes.len);
    return bytes;
}

static struct counts take_counts(struct span *rest)
{
    struct counts counts;
    counts.admitted = take_number(rest);
    counts.refused = take_number(rest);
    counts.rejected = take_number(rest);
    counts.units = take_number(rest);
    counts.peak = take_number(rest);
    return counts;
}

static struct span take_name(struct span *rest, struct span page)
{
    const uint64_t coded = take_number(rest);
    if (coded % 2 == 0)
        return take_bytes(rest, coded / 2);
    take_bytes(&page, take_number(rest));
    return span_take(page, coded / 2);
}

/* With no `top`, it only moves past the list. */
static void take_list(struct span *rest, struct span page, const struct counts *of_entry, struct top *top)
{
    const uint64_t error = take_number(rest);
    if (top)
        top->error += error;
    for (uint64_t left = take_number(rest); left && rest->len; left--) {
        struct item item = {.name = take_name(rest, page), .list_error = error};
        const uint64_t flags = take_number(rest);
        item.counts = flags & OWN_COUNTS ? take_counts(rest) : *of_entry;
        if (flags & HAS_ERROR)
            item.error = take_number(rest);
        if (flags & HAS_TIME) {
            item.time_s = take_number(rest);
            item.measure = take_number(rest);
        }
        if (top)
            top_append(top, &item);
    }
}

void page_open(struct page_reader *reader, struct span page)
{
    *reader = (struct page_reader){.page = page};
    if (!page.len || page.ptr[0] != VERSION)
        return;
    reader->rest = span_skip(page, 1);
    const uint64_t count = take_number(&reader->rest);
    for (size_t i = 0; i < MIN(count, PAGE_SECONDS); i++)
        reader->seconds[i] = take_number(&reader->rest);
}

bool page_next(struct page_reader *reader, struct page_entry *entry)
{
    if (reader->rest.len < ENTRY_HEAD)
        return false;
    const char *head = take_bytes(&reader->rest, ENTRY_HEAD).ptr;
    uint64_t caller;
    uint32_t length;
    memcpy(&caller, head, sizeof caller);
    memcpy(&length, head + sizeof caller, sizeof length);
    *entry = (struct page_entry){le64toh(caller), reader->page, take_bytes(&reader->rest, le32toh(length))};
    return entry->body.len == le32toh(length);
}

/* Lists refer to earlier names by their offsets, so an entry with lists keeps all that precedes it. */
__attribute__((flatten)) void page_excerpt(struct buf *out, struct span page, uint64_t caller)
{
    struct page_reader reader;
    page_open(&reader, page);
    const size_t first = page.len - reader.rest.len;
    for (struct page_entry entry; page_next(&reader, &entry);) {
        if (entry.caller != caller)
            continue;
        const size_t end = page.len - reader.rest.len, start = end - entry.body.len - ENTRY_HEAD;
        take_counts(&entry.body);
        const bool has_lists = take_number(&entry.body) != 0;
        buf_add(out, span_take(page, has_lists ? start : first));
        buf_add(out, span_skip(span_take(page, end), start));
        return;
    }
}

struct counts page_entry_counts(const struct page_entry *entry)
{
    struct span rest = entry->body;
    return take_counts(&rest);
}

void page_entry_add_to(const struct page_entry *entry, struct summary *summary)
{
    struct span rest = entry->body;
    const struct counts counts = take_counts(&rest);
    counts_add(&summary->counts, &counts);
    const uint64_t present = take_number(&rest);
    for (unsigned kind = 0; kind < TOP_KINDS; kind++) {
        if (present >> kind & 1)
            take_list(&rest, entry->page, &counts,
                      summary->unwanted & TOP_BIT(kind) ? NULL : &summary->tops[kind]);
        else if (kind == TOP_ENDPOINTS ||
                 kind == TOP_CALL_SITES) /* left out, so any name may have had them all */
            summary->tops[kind].error += counts_requests(&counts);
        else if (kind == TOP_REFUSALS || kind == TOP_LIMITS)
            summary->tops[kind].error += counts.refused;
    }
}
