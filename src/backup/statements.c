/* Statements. An entry is ROWS and a page of rows (statements/row.h), or WRITER, a writer and its last batch.
 *
 * Rows from an embedded store are given its origin. They then stay apart from a fleet's own, so a second copy
 * replaces the first and counts nothing twice. */
#include "backup/parts.h"
#include "statements/redis/store.h"
#include "statements/spool.h"
#include "statements/sqlite/store.h"
#include "store/store.h"

enum { ROWS, WRITER };

struct paging {
    struct buf origin; /* in decimal; empty in a shared store */
    struct buf last;   /* the name that the next page follows */
    struct buf read, name, page;
};

static bool dump_page(struct dump *dump, struct paging *paging)
{
    struct span rest = buf_span(&paging->read);
    buf_clear(&paging->page);
    for (struct statement_row row; row_next(&rest, &row); dump->entries++) {
        buf_clear(&paging->last);
        buf_add(&paging->last, row.name);
        buf_clear(&paging->name);
        buf_add(&paging->name, row.name);
        if (row.name.len && row.name.ptr[row.name.len - 1] == '\0')
            buf_add(&paging->name, buf_span(&paging->origin));
        row_put(&paging->page, (struct statement_row){buf_span(&paging->name), row.cells});
        dump->item.failed |= paging->name.failed || paging->last.failed;
    }
    codec_put(&dump->item, ROWS);
    codec_put_text(&dump->item, buf_span(&paging->page));
    dump->item.failed |= paging->origin.failed || paging->read.failed || paging->page.failed;
    return (dump->item.len < ITEM_BYTES && !dump->item.failed) || dump_end_item(dump);
}

static bool dump_rows(struct dump *dump, const uint64_t *origin)
{
    struct statement_store *store = dump->store->statements;
    struct paging paging = {0};
    bool ok;
    if (origin)
        buf_add_u64(&paging.origin, *origin);
    do {
        buf_clear(&paging.read);
        ok = store->read(store, buf_span(&paging.last), SPAN("\xff"), &paging.read, dump->error) &&
             dump_page(dump, &paging);
    } while (ok && paging.read.len);
    struct buf *const buffers[] = {&paging.origin, &paging.last, &paging.read, &paging.name, &paging.page};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buf_fini(buffers[i]);
    return ok;
}

static void dump_writer(void *context, uint64_t writer, uint64_t last_batch)
{
    struct dump *dump = context;
    codec_put(&dump->item, WRITER);
    codec_put(&dump->item, writer);
    codec_put(&dump->item, last_batch);
}

/* A fleet's gateways keep their latest batches, and offer them again to a store that has been restored. The
 * writers are read after the rows, so that a batch which the rows have is never counted again. */
bool dump_statements(struct dump *dump)
{
    struct store *store = dump->store;
    if (store->keyspace)
        return dump_rows(dump, NULL) &&
               redis_statements_each_writer(store->keyspace, dump_writer, dump, dump->error);
    uint64_t origin = 0;
    return spool_apply(store->spool, 0, dump->error) &&
           sqlite_statements_origin(store->statements, &origin, dump->error) && dump_rows(dump, &origin);
}

static bool is_page(struct span rows)
{
    size_t count = 0;
    for (struct statement_row row; count < STATEMENT_PAGE_ROWS && row_next(&rows, &row);)
        count++;
    return rows.len == 0;
}

static bool load_entry(struct load *load, struct reader *reader)
{
    struct statement_store *store = load->store ? load->store->statements : NULL;
    if (codec_get(reader, WRITER) == ROWS) {
        const struct span rows = item_get_text(reader);
        if (reader->failed || !is_page(rows))
            return load_damaged(load);
        return !store || !rows.len || store->put(store, rows, &load->added.of[PART_statements], load->error);
    }
    struct batch_sum nothing = {.writer = codec_get(reader, INT64_MAX)};
    nothing.last = codec_get(reader, INT64_MAX);
    if (reader->failed)
        return load_damaged(load);
    return !store || !store->is_shared || store->add(store, &nothing, load->error);
}

bool load_statements(struct load *load, struct span item)
{
    for (struct reader reader = {.rest = item}; reader.rest.len;)
        if (!load_entry(load, &reader))
            return false;
    return true;
}
