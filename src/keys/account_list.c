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

static bool walk_set_query(struct walk *walk, const struct key_query *query, struct error *error)
{
    walk->tier = span_of(query->tier);
    walk->status = span_of(query->status);
    walk->search = span_trim(span_of(query->search));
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
    struct walk walk = {0};
    if (!walk_set_query(&walk, query, error))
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
 * pages took. To know which accounts those showed, it goes on with their walk, or else walks them again. */

struct account_page {
    struct walk walk;
    struct digest filters;
    uint64_t start, rows, cursor; /* `cursor` is the store's, after `rows` */
    size_t handled;               /* of the accounts met, those that have been shown or passed over */

    /* While it is being filled. */
    const struct keyring *keyring;
    uint64_t rows_before;
    size_t limit;
    json_t *accounts;
};

static void page_free(struct account_page *page)
{
    if (page)
        walk_fini(&page->walk);
    free(page);
}

void account_pager_fini(struct account_pager *pager)
{
    page_free(pager->saved);
}

static bool collect(void *context, const struct key *row)
{
    struct account_page *page = context;
    struct walk *walk = &page->walk;
    const struct span name = account_in(walk, row);
    walk->failed = name.len && !meet(walk, name);
    if (page->rows < page->rows_before)
        page->handled = walk->count;
    for (; page->handled < walk->count && !walk->failed; page->handled++) {
        const struct span next = name_at(walk, page->handled);
        const struct key_attrs *record = keyring_find_account(page->keyring, next);
        if (!has_status(walk, record))
            continue;
        if (json_array_size(page->accounts) == page->limit)
            return false;
        walk->failed = json_array_append_new(page->accounts, account_to_json(next, record)) != 0;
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

static struct digest digest_of_filters(const struct key_query *query)
{
    const char *filters[] = {query->search, query->tier, query->status};
    struct digester digester;
    digester_init(&digester);
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        const char *text = filters[i] ? filters[i] : "";
        digester_add(&digester, (struct span){text, strlen(text) + 1});
    }
    return digester_end(&digester);
}

/* The saved page if it ended where this one begins, or else a new one. NULL without memory. */
static struct account_page *open_page(struct account_pager *pager, const struct key_query *query,
                                      uint64_t start, uint64_t rows_before)
{
    const struct digest filters = digest_of_filters(query);
    struct account_page *page = query->cursor ? atomic_exchange(&pager->saved, NULL) : NULL;
    if (page && page->start == start && page->rows == rows_before && digest_equal(&page->filters, &filters))
        return page;
    page_free(page);
    page = malloc(sizeof *page);
    if (page)
        *page = (struct account_page){
            .filters = filters, .start = start, .cursor = start, .rows_before = rows_before};
    return page;
}

static enum key_result fill_page(struct account_page *page, struct key_store *store, json_t **json,
                                 struct error *error)
{
    page->accounts = json_array();
    enum key_result result =
        walk_rows(&page->walk, store, &page->cursor, (struct key_visitor){collect, page}, error);
    if (result == KEY_OK)
        *json = json_pack("{sO so}", "accounts", page->accounts, "next",
                          page->cursor ? json_sprintf("%" PRIu64 "-%" PRIu64, page->start, page->rows)
                                       : json_null());
    if (result == KEY_OK && !*json)
        result = key_error(KEY_FAILED, error, "out of memory");
    json_decref(page->accounts);
    return result;
}

enum key_result account_list(struct account_pager *pager, struct key_store *store,
                             const struct keyring *keyring, const struct key_query *query, json_t **json,
                             struct error *error)
{
    uint64_t start = 0, rows_before = 0;
    struct span given = span_of(query->cursor);
    *json = NULL;
    if (given.ptr && (!span_to_u64(span_cut(&given, '-'), &start) || !span_to_u64(given, &rows_before)))
        return key_error(KEY_INVALID, error, "the cursor must be the \"next\" of an earlier page");
    if (!start && !store->scan(store, &start, (struct key_visitor){refuse_row, NULL}, error))
        return KEY_FAILED;
    struct account_page *page = open_page(pager, query, start, rows_before);
    if (!page)
        return key_error(KEY_FAILED, error, "out of memory");
    page->keyring = keyring;
    page->limit = query->limit;
    const enum key_result result =
        walk_set_query(&page->walk, query, error) ? fill_page(page, store, json, error) : KEY_INVALID;
    /* A first page is cheap to walk again, and the dashboard asks for one every few seconds. */
    if (result == KEY_OK && page->cursor && query->cursor)
        page = atomic_exchange(&pager->saved, page);
    page_free(page);
    return result;
}
