#include "keys/account_list.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"

enum { FIRST_CAPACITY = 4096 };

struct reading {
    struct key_table *records;
    bool is_full;
};

static bool keep_record(void *context, const struct key *row)
{
    struct reading *reading = context;
    reading->is_full = id_is_account(row->id) && !key_table_put(reading->records, row);
    return !reading->is_full;
}

/* After `changes`, a shared store's scans read a copy in memory. */
bool account_read_records(struct key_store *store, struct key_table *records, struct error *error)
{
    struct reading reading = {records, false};
    const bool ok = store->changes(store, &(uint64_t){0}, (struct key_visitor){keep_record, &reading}, error);
    key_table_flush(records);
    return ok && (!reading.is_full || error_set(error, "out of memory"));
}

/* The names that have been met */

static uint64_t *cell_for(uint64_t *cells, size_t capacity, uint64_t hash)
{
    size_t at = hash >> 1;
    while (cells[at & (capacity - 1)] && cells[at & (capacity - 1)] != hash)
        at++;
    return &cells[at & (capacity - 1)];
}

static bool grow_seen(struct account_walk *walk)
{
    const size_t capacity = MAX(walk->seen_capacity * 4, FIRST_CAPACITY);
    uint64_t *cells = calloc(capacity, sizeof *cells);
    if (!cells)
        return false;
    for (size_t i = 0; i < walk->seen_capacity; i++)
        if (walk->seen[i])
            *cell_for(cells, capacity, walk->seen[i]) = walk->seen[i];
    free(walk->seen);
    walk->seen = cells;
    walk->seen_capacity = capacity;
    return true;
}

/* Walking */

static bool offer(const struct account_walk *walk, struct span name, const struct key *row)
{
    struct issued_key found;
    const struct key_attrs *record = NULL;
    if (!id_is_account(row->id))
        record = key_table_find_account(walk->records, name);
    else if (key_table_find(walk->records, &row->digest, &found))
        record = found.attrs;
    if (walk->status.len && !span_equal(walk->status, account_status(record)))
        return true;
    return walk->visitor.visit(walk->visitor.context, name, record);
}

/* As far as the row alone can tell. Only a record has a tier or a suspension. */
static bool may_match(const struct account_walk *walk, struct span name, const struct key *row)
{
    if (walk->tier.ptr && (!id_is_account(row->id) || !span_equal(row->tier, walk->tier)))
        return false;
    if (!row->suspended && span_equal(walk->status, SPAN("suspended")))
        return false;
    return name.len && (!walk->search.len || finder_finds(&walk->finder, name));
}

static bool visit_row(void *context, const struct key *row)
{
    struct account_walk *walk = context;
    const struct span name = id_is_account(row->id) ? row->name : row->account;
    if (may_match(walk, name, row)) {
        walk->failed = walk->seen_count >= walk->seen_capacity / 2 && !grow_seen(walk);
        if (walk->failed)
            return false;
        const uint64_t hash = hash_span(name, hash_seed) | 1;
        uint64_t *cell = cell_for(walk->seen, walk->seen_capacity, hash);
        if (!*cell && walk->rows >= walk->rows_shown_before && !offer(walk, name, row))
            return false;
        walk->seen_count += !*cell;
        *cell = hash;
    }
    walk->rows++;
    return true;
}

static bool refuse_row(void *context, const struct key *row)
{
    (void)context;
    (void)row;
    return false;
}

/* A cursor is START-ROWS. A later page walks the earlier ones' rows again, to know which names they showed.
 */
enum key_result account_walk_init(struct account_walk *walk, struct key_store *store,
                                  const struct key_table *records, const struct key_query *query,
                                  struct error *error)
{
    *walk = (struct account_walk){.store = store,
                                  .records = records,
                                  .tier = span_of(query->tier),
                                  .status = span_of(query->status),
                                  .search = span_trim(span_of(query->search))};
    struct span cursor = span_of(query->cursor);
    if (query->status && !span_equal(walk->status, SPAN("active")) &&
        !span_equal(walk->status, SPAN("suspended")))
        return key_error(KEY_INVALID, error, "the status must be active or suspended");
    if (query->cursor && (!span_to_u64(span_cut(&cursor, '-'), &walk->start) ||
                          !span_to_u64(cursor, &walk->rows_shown_before)))
        return key_error(KEY_INVALID, error, "the cursor must be the \"next\" of an earlier page");
    if (!query->cursor && !store->scan(store, &walk->start, (struct key_visitor){refuse_row, NULL}, error))
        return KEY_FAILED;
    walk->cursor = walk->start;
    walk->has_ended = !walk->start || walk->search.len > FINDER_TEXT_MOST;
    if (walk->search.len)
        finder_init(&walk->finder, walk->search);
    return KEY_OK;
}

enum key_result account_walk_on(struct account_walk *walk, struct account_visitor visitor,
                                struct error *error)
{
    if (walk->has_ended)
        return KEY_OK;
    walk->visitor = visitor;
    if (!walk->store->scan(walk->store, &walk->cursor, (struct key_visitor){visit_row, walk}, error))
        return KEY_FAILED;
    walk->has_ended = !walk->cursor;
    return walk->failed ? key_error(KEY_FAILED, error, "out of memory") : KEY_OK;
}

void account_walk_fini(struct account_walk *walk)
{
    free(walk->seen);
}

/* Pages */

struct page {
    json_t *accounts;
    size_t limit;
    bool failed;
};

static bool collect(void *context, struct span name, const struct key_attrs *record)
{
    struct page *page = context;
    if (json_array_size(page->accounts) == page->limit)
        return false;
    page->failed = json_array_append_new(page->accounts, account_to_json(name, record)) != 0;
    return !page->failed;
}

enum key_result account_list(struct key_store *store, const struct key_table *records,
                             const struct key_query *query, json_t **json, struct error *error)
{
    struct account_walk walk;
    struct page page = {.accounts = json_array(), .limit = query->limit};
    *json = NULL;
    enum key_result result = account_walk_init(&walk, store, records, query, error);
    if (result == KEY_OK)
        result = account_walk_on(&walk, (struct account_visitor){collect, &page}, error);
    if (result == KEY_OK && !page.failed)
        *json = json_pack("{sO so}", "accounts", page.accounts, "next",
                          walk.has_ended ? json_null()
                                         : json_sprintf("%" PRIu64 "-%" PRIu64, walk.start, walk.rows));
    json_decref(page.accounts);
    account_walk_fini(&walk);
    if (result != KEY_OK || *json)
        return result;
    return key_error(KEY_FAILED, error, "cannot list the accounts: one is damaged, or memory ran out");
}
