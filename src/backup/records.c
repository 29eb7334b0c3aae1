/* Idempotency records. An entry is the fields that dump_record writes, with its expiry as Unix time. */
#include "replies/redis/records.h"

#include "backup/parts.h"
#include "base/clock.h"
#include "replies/redis/scripts.h"
#include "replies/sqlite/rows.h"
#include "store/store.h"

static bool dump_record(void *context, const struct record_query *query, struct error *error)
{
    (void)error;
    struct dump *dump = context;
    struct buf *out = &dump->item;
    const struct record *record = &query->mine;
    codec_put(out, MIN(clock_wall_ns() + query->caps.keep_ns, CODEC_LATEST_NS));
    codec_put(out, query->caller);
    codec_put(out, query->occupant);
    codec_put(out, record->state);
    codec_put(out, record->status);
    codec_put(out, record->body.len);
    codec_put(out, record->body.whole);
    const struct span texts[] = {
        digest_span(&query->id),           digest_span(&query->signature),
        digest_span(&record->request),     request_fingerprint_span(&record->fingerprint),
        digest_span(&record->body.digest), buf_span(&record->fields),
        buf_span(&record->reply),          buf_span(&record->trailers),
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        codec_put_text(out, texts[i]);
    return dump_count_entry(dump);
}

bool dump_records(struct dump *dump)
{
    if (dump->store->keyspace)
        return record_script_each(dump->store->keyspace, dump_record, dump, dump->error);
    struct sql *sql = sql_new(dump->data_dir, &record_rows_schema, dump->error);
    bool ok = sql && sql_begin(sql, SQL_READ, dump->error);
    if (ok) {
        ok = record_rows_each(sql, clock_steady_ns() / NS_PER_MS, dump_record, dump, dump->error);
        ok &= sql_end(sql, dump->error);
    }
    sql_free(sql);
    return ok;
}

/* The caller drops the reply, whatever the result. */
static bool read_record(struct load *load, struct reader *reader, struct record_query *query)
{
    struct record *record = &query->mine;
    const uint64_t expires_ns = codec_get(reader, CODEC_LATEST_NS), now_ns = clock_wall_ns();
    query->caps.keep_ns = expires_ns - MIN(expires_ns, now_ns);
    query->caller = codec_get(reader, INT64_MAX);
    query->occupant = (uint32_t)codec_get(reader, UINT32_MAX);
    record->state = (enum record_state)codec_get(reader, RECORD_TOO_LARGE);
    record->status = (unsigned)codec_get(reader, 999);
    record->body.len = codec_get(reader, UINT64_MAX);
    record->body.whole = codec_get(reader, 1);
    RECORD_READ_FIELD(&query->id, item_get_text(reader));
    RECORD_READ_FIELD(&query->signature, item_get_text(reader));
    RECORD_READ_FIELD(&record->request, item_get_text(reader));
    RECORD_READ_FIELD(&record->fingerprint, item_get_text(reader));
    RECORD_READ_FIELD(&record->body.digest, item_get_text(reader));
    buf_add(&record->fields, item_get_text(reader));
    buf_add(&record->reply, item_get_text(reader));
    buf_add(&record->trailers, item_get_text(reader));
    if (reader->failed || !query->caller || !record_ending_is_sound(record->state, record->status))
        return load_damaged(load);
    if (record->fields.failed || record->reply.failed || record->trailers.failed)
        return error_set(load->error, "out of memory");
    return true;
}

/* `sql` is in a transaction if the store is embedded, and otherwise NULL. */
static bool load_entries(struct load *load, struct span item, struct sql *sql)
{
    uint64_t *added = &load->added.of[PART_records];
    bool ok = true;
    for (struct reader reader = {.rest = item}; ok && reader.rest.len;) {
        struct record_query query = {0};
        ok = read_record(load, &reader, &query);
        const bool is_wanted = ok && load->store && query.caps.keep_ns;
        if (is_wanted && sql)
            *added += record_rows_restore(sql, &query);
        else if (is_wanted)
            ok = redis_records_restore(load->store->keyspace, &query, added, load->error);
        record_drop_reply(&query.mine);
    }
    return ok;
}

bool load_records(struct load *load, struct span item)
{
    if (!load->store || load->store->keyspace)
        return load_entries(load, item, NULL);
    struct sql *sql = sql_new(load->data_dir, &record_rows_schema, load->error);
    bool ok = sql && sql_begin(sql, SQL_LARGE_WRITE, load->error);
    if (ok) {
        ok = load_entries(load, item, sql);
        ok &= sql_end(sql, load->error);
    }
    sql_free(sql);
    return ok;
}
