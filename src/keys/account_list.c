#include "keys/account_list.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/finder.h"
#include "base/hash.h"
#include "keys/attrs_pool.h"

enum { FIRST_CAPACITY = 2048 };

/* The accounts that a walk of the rows has met, in that order */

struct met {
    const struct key_attrs *record;
    size_t name_end; /* in `names`; it starts where the one before ends */
};

struct cell {
    uint32_t hash, number; /* a position in `met` plus 1, or 0 */
};

struct walk {
    struct span tier, status, search;
    struct finder finder;
    bool wants_suspended;

    struct buf met, names;
    size_t count;
    struct cell *cells; /* open-addressed */
    size_t capacity;
    struct attrs_pool pool;
    bool failed;
};

static struct met *met_at(const struct walk *walk, size_t position)
{
    return (struct met *)(void *)walk->met.ptr + position;
}

static struct span name_at(const struct walk *walk, size_t position)
{
    const struct span upto = {walk->names.ptr, met_at(walk, position)->name_end};
    return span_skip(upto, position ? met_at(walk, position - 1)->name_end : 0);
}

static bool grow(struct walk *walk)
{
    const size_t capacity = MAX(walk->capacity * 4, FIRST_CAPACITY);
    struct cell *cells = calloc(capacity, sizeof *cells);
    if (!cells)
        return false;
    for (size_t i = 0; i < walk->capacity; i++) {
        size_t at = walk->cells[i].hash;
        while (walk->cells[i].number && cells[at & (capacity - 1)].number)
            at++;
        if (walk->cells[i].number)
            cells[at & (capacity - 1)] = walk->cells[i];
    }
    free(walk->cells);
    walk->cells = cells;
    walk->capacity = capacity;
    return true;
}

/* Adds it if it is new. NULL without memory. */
static struct met *meet(struct walk *walk, struct span name)
{
    if (walk->count >= walk->capacity / 4 * 3 && !grow(walk))
        return NULL;
    const uint32_t hash = (uint32_t)hash_span(name, hash_seed);
    struct cell *cell;
    for (size_t at = hash; (cell = &walk->cells[at & (walk->capacity - 1)])->number; at++)
        if (cell->hash == hash && span_equal(name_at(walk, cell->number - 1), name))
            return met_at(walk, cell->number - 1);
    buf_add(&walk->names, name);
    buf_add(&walk->met,
            (struct span){(const char *)&(struct met){NULL, walk->names.len}, sizeof(struct met)});
    if (walk->names.failed || walk->met.failed)
        return NULL;
    *cell = (struct cell){hash, (uint32_t)++walk->count};
    return met_at(walk, walk->count - 1);
}

/* The account that a row names, unless the row alone tells that it does not match. Only a record has a tier
 * or a suspension. */
static struct span account_in(const struct walk *walk, const struct key *row)
{
    const struct span name = id_is_account(row->id) ? row->name : row->account;
    if (walk->tier.ptr && (!id_is_account(row->id) || !span_equal(row->tier, walk->tier)))
        return SPAN("");
    if (walk->wants_suspended && !row->suspended)
        return SPAN("");
    return !walk->search.len || finder_finds(&walk->finder, name) ? name : SPAN("");
}

static bool has_status(const struct walk *walk, const struct key_attrs *record)
{
    return !walk->status.ptr || span_equal(walk->status, account_status(record));
}

static bool walk_init(struct walk *walk, const struct key_query *query, struct error *error)
{
    *walk = (struct walk){.tier = span_of(query->tier),
                          .status = span_of(query->status),
                          .search = span_trim(span_of(query->search))};
    walk->wants_suspended = span_equal(walk->status, SPAN("suspended"));
    if (walk->search.len)
        finder_init(&walk->finder, walk->search);
    return walk->wants_suspended || has_status(walk, NULL) ||
           error_set(error, "the status must be active or suspended");
}

static enum key_result walk_rows(struct walk *walk, struct key_store *store, uint64_t *cursor,
                                 struct key_visitor visitor, struct error *error)
{
    if (!store->scan(store, cursor, visitor, error))
        return KEY_FAILED;
    return walk->failed ? key_error(KEY_FAILED, error, "out of memory, or an account is damaged") : KEY_OK;
}

static void walk_fini(struct walk *walk)
{
    buf_fini(&walk->met);
    buf_fini(&walk->names);
    free(walk->cells);
    attrs_pool_fini(&walk->pool);
}

/* All of them */

static bool gather(void *context, const struct key *row)
{
    struct walk *walk = context;
    const struct span name = account_in(walk, row);
    if (!name.len)
        return true;
    struct met *met = meet(walk, name);
    if (met && id_is_account(row->id))
        met->record = attrs_pool_get(&walk->pool, row, UINT64_MAX);
    walk->failed = !met || (id_is_account(row->id) && !met->record);
    return !walk->failed;
}

enum key_result account_each(struct key_store *store, const struct key_query *query,
                             struct account_visitor visitor, struct error *error)
{
    struct walk walk;
    if (!walk_init(&walk, query, error))
        return KEY_INVALID;
    const enum key_result result =
        walk_rows(&walk, store, &(uint64_t){0}, (struct key_visitor){gather, &walk}, error);
    for (size_t i = 0; result == KEY_OK && i < walk.count; i++) {
        const struct key_attrs *record = met_at(&walk, i)->record;
        if (has_status(&walk, record) && !visitor.visit(visitor.context, name_at(&walk, i), record))
            break;
    }
    walk_fini(&walk);
    return result;
}

/* A page. Its cursor is START-ROWS: the store's cursor for the first page, and how many rows the earlier
 * pages took. It walks those again, to know which accounts they showed. */

struct page {
    struct walk walk;
    const struct keyring *keyring;
    uint64_t start, rows_before, rows;
    size_t limit;
    json_t *accounts;
};

static bool collect(void *context, const struct key *row)
{
    struct page *page = context;
    struct walk *walk = &page->walk;
    const struct span name = account_in(walk, row);
    const size_t known = walk->count;
    walk->failed = name.len && !meet(walk, name);
    if (walk->count > known && page->rows >= page->rows_before) {
        const struct key_attrs *record = keyring_find_account(page->keyring, name);
        if (has_status(walk, record) && json_array_size(page->accounts) == page->limit)
            return false;
        if (has_status(walk, record))
            walk->failed = json_array_append_new(page->accounts, account_to_json(name, record)) != 0;
    }
    page->rows++;
    return !walk->failed;
}

static bool refuse_row(void *context, const struct key *row)
{
    (void)context;
    (void)row;
    return false;
}

enum key_result account_list(struct key_store *store, const struct keyring *keyring,
                             const struct key_query *query, json_t **json, struct error *error)
{
    struct page page = {.keyring = keyring, .limit = query->limit};
    struct span given = span_of(query->cursor);
    *json = NULL;
    if (!walk_init(&page.walk, query, error))
        return KEY_INVALID;
    if (given.ptr &&
        (!span_to_u64(span_cut(&given, '-'), &page.start) || !span_to_u64(given, &page.rows_before)))
        return key_error(KEY_INVALID, error, "the cursor must be the \"next\" of an earlier page");
    if (!page.start && !store->scan(store, &page.start, (struct key_visitor){refuse_row, NULL}, error))
        return KEY_FAILED;
    uint64_t cursor = page.start;
    page.accounts = json_array();
    enum key_result result =
        walk_rows(&page.walk, store, &cursor, (struct key_visitor){collect, &page}, error);
    if (result == KEY_OK)
        *json = json_pack("{sO so}", "accounts", page.accounts, "next",
                          cursor ? json_sprintf("%" PRIu64 "-%" PRIu64, page.start, page.rows) : json_null());
    if (result == KEY_OK && !*json)
        result = key_error(KEY_FAILED, error, "out of memory");
    json_decref(page.accounts);
    walk_fini(&page.walk);
    return result;
}
