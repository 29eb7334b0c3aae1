/* The lists of keys/ops.h. A search reads every key, so what it does for each is kept small. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/finder.h"
#include "keys/ops.h"

_Static_assert((size_t)KEY_TEXT_MOST <= FINDER_TEXT_MOST, "all of a name is searched");

/* A search as part of an id: the bits under `mask` are `digits`, at some shift in the range. */
struct id_part {
    uint64_t digits, mask;
    unsigned shift_from, shift_to; /* an empty range if no id could hold it */
};

struct filter {
    uint64_t id;
    struct span tier, account; /* with no `ptr`, any */
    int status;                /* -1 for any */
    uint64_t now_s;
    struct span search;
    struct finder finder;
    struct id_part id_part;
    struct key_visitor visitor;
};

static struct id_part id_part_of(struct span search)
{
    if (span_iequal(search, SPAN("k")))
        search = SPAN("k_");
    const size_t prefix_len = span_istarts(search, SPAN("k_")) ? 2 : span_starts(search, SPAN("_"));
    struct id_part part = {0};
    size_t bits = 0;
    for (size_t i = prefix_len; i < search.len; i++, bits += 4) {
        const int digit = ascii_hex(search.ptr[i]);
        if (digit < 0 || bits == 64)
            return (struct id_part){0};
        part.digits = part.digits << 4 | (uint64_t)digit;
        part.mask = part.mask << 4 | 0xf;
    }
    part.shift_to = (unsigned)MIN(68 - bits, 64);
    part.shift_from = prefix_len ? part.shift_to - 4 : 0;
    return part;
}

static bool id_holds(uint64_t id, const struct id_part *part)
{
    for (unsigned shift = part->shift_from; shift < part->shift_to; shift += 4)
        if ((id >> shift & part->mask) == part->digits)
            return true;
    return false;
}

static bool matches(const struct filter *filter, const struct key *key)
{
    if (id_is_account(key->id) || (filter->tier.ptr && !span_equal(key->tier, filter->tier)) ||
        (filter->account.ptr && !span_equal(key->account, filter->account)) ||
        (filter->status >= 0 && (int)key_status(key, filter->now_s) != filter->status))
        return false;
    if (filter->id)
        return key->id == filter->id;
    return !filter->search.len || (key->name.len && finder_finds(&filter->finder, key->name)) ||
           (key->account.len && finder_finds(&filter->finder, key->account)) ||
           id_holds(key->id, &filter->id_part);
}

static bool visit_match(void *context, const struct key *key)
{
    const struct filter *filter = context;
    return !matches(filter, key) || filter->visitor.visit(filter->visitor.context, key);
}

static int status_named(const char *name)
{
    for (enum key_status status = KEY_ACTIVE; name && status <= KEY_REVOKED; status++)
        if (strcmp(name, key_status_name(status)) == 0)
            return (int)status;
    return -1;
}

enum key_result key_each(struct key_store *store, const struct key_query *query, uint64_t *cursor,
                         struct key_visitor visitor, struct error *error)
{
    struct filter filter = {.id = query->id,
                            .tier = span_of(query->tier),
                            .account = span_of(query->account),
                            .status = status_named(query->status),
                            .now_s = clock_wall_ns() / NS_PER_S,
                            .search = span_trim(span_of(query->id ? NULL : query->search)),
                            .visitor = visitor};
    if (query->status && filter.status < 0)
        return key_error(KEY_INVALID, error, "the status must be active, expired or revoked");
    if (filter.search.len > FINDER_TEXT_MOST) {
        *cursor = 0;
        return KEY_OK;
    }
    if (filter.search.len)
        finder_init(&filter.finder, filter.search);
    filter.id_part = id_part_of(filter.search);
    return store->scan(store, cursor, (struct key_visitor){visit_match, &filter}, error) ? KEY_OK
                                                                                         : KEY_FAILED;
}

struct page {
    json_t *keys;
    size_t limit, matches;
    bool failed;
};

static bool collect(void *context, const struct key *key)
{
    struct page *page = context;
    if (page->matches == page->limit)
        return false;
    page->matches++;
    page->failed = json_array_append_new(page->keys, key_to_json(key)) != 0;
    return !page->failed;
}

static bool count(void *context, const struct key *key)
{
    struct page *page = context;
    (void)key;
    if (page->matches == KEY_MATCHES_MOST)
        return false;
    page->matches++;
    return true;
}

enum key_result key_list(struct key_store *store, const struct key_query *query, json_t **json,
                         struct error *error)
{
    uint64_t cursor = 0;
    *json = NULL;
    if (query->limit < 1 || query->limit > KEY_PAGE_MOST)
        return key_error(KEY_INVALID, error, "a page holds 1 to %d keys", KEY_PAGE_MOST);
    if (query->cursor && !span_to_u64(span_of(query->cursor), &cursor))
        return key_error(KEY_INVALID, error, "the cursor must be the \"next\" of an earlier page");
    struct page page = {.keys = json_array(), .limit = query->limit};
    enum key_result result = key_each(store, query, &cursor, (struct key_visitor){collect, &page}, error);
    uint64_t uncounted = cursor;
    if (result == KEY_OK && cursor && query->counted)
        result = key_each(store, query, &uncounted, (struct key_visitor){count, &page}, error);
    if (result == KEY_OK && !page.failed)
        *json = json_pack("{sO so so* so*}", "keys", page.keys, "next",
                          cursor ? json_sprintf("%" PRIu64, cursor) : json_null(), "matches",
                          query->counted ? json_integer((json_int_t)page.matches) : NULL, "more_match",
                          query->counted ? json_boolean(uncounted != 0) : NULL);
    json_decref(page.keys);
    if (result != KEY_OK || *json)
        return result;
    return key_error(KEY_FAILED, error,
                     "cannot list the keys: the text of one is damaged, or memory ran out");
}
