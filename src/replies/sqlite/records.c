/* One thread does all of the file's work. Steps queue up while it waits for the disk, and it then takes them
 * all in one transaction, so the busier the gateway, the more requests share a sync.
 *
 * A claim is stored as RECORD_LOST, and reads as running only while it is listed in `running`, in memory. So
 * when the gateway dies, or cannot write a conclusion, the file is already right. */
#include "replies/sqlite/records.h"

#include <stdlib.h>
#include <uv.h>

#include "base/clock.h"
#include "base/lock.h"
#include "replies/sqlite/rows.h"

#define SWEEP_EVERY_NS NS_PER_S
enum { RUNNING_BUCKETS = 4096 };

struct records {
    struct record_store base;
    uv_thread_t thread;

    struct lock lock; /* for what follows, each client's `answers`, and each query's `noted` */
    uv_cond_t wake;
    struct list reads, writes;
    bool stopping;

    /* The thread's. */
    struct sql *sql;
    struct list running[RUNNING_BUCKETS];
    uint64_t sweep_at_ns;
};

struct client {
    struct record_client base;
    struct records *records;
    uv_async_t async;
    struct list answers;
};

static struct client *client_of(struct record_client *base)
{
    return CONTAINER_OF(base, struct client, base);
}

static struct record_query *queued_query(struct list *member)
{
    return CONTAINER_OF(member, struct record_query, queued);
}

/* The thread */

static struct list *bucket_of(struct records *records, const struct digest *id)
{
    return &records->running[(id->bytes[0] << 8 | id->bytes[1]) % RUNNING_BUCKETS];
}

/* With a `request`, only a record of that request counts. */
static bool find_running(struct records *records, const struct digest *id, const struct digest *request,
                         struct record *found)
{
    struct list *bucket = bucket_of(records, id);
    LIST_EACH (member, bucket) {
        const struct record_query *other = CONTAINER_OF(member, struct record_query, claimed);
        if (digest_equal(&other->id, id) && (!request || digest_equal(&other->mine.request, request))) {
            lock_take(&records->lock);
            *found = (struct record){RECORD_RUNNING,
                                     other->mine.request,
                                     {.head = other->mine.fingerprint.head},
                                     .body = other->noted};
            lock_release(&records->lock);
            return true;
        }
    }
    return false;
}

static enum record_result take_step(struct records *records, struct record_query *query, uint64_t now_ms)
{
    if (query->step == RECORD_CONCLUDE) {
        record_rows_conclude(records->sql, query);
        list_remove(&query->claimed);
        return RECORD_OK;
    }
    if (find_running(records, &query->id, NULL, &query->found) ||
        find_running(records, &query->alias.id, &query->alias.request, &query->found))
        return query->step == RECORD_CLAIM ? RECORD_TAKEN : RECORD_OK;
    if (query->step == RECORD_RECALL)
        return record_rows_read(records->sql, query, now_ms);
    const enum record_result result = record_rows_claim(records->sql, query, now_ms);
    if (result == RECORD_OK)
        list_append(bucket_of(records, &query->id), &query->claimed);
    return result;
}

static void send_answers(struct records *records, struct list *batch)
{
    lock_take(&records->lock);
    for (struct list *member; (member = list_shift(batch));) {
        struct client *client = client_of(queued_query(member)->client);
        /* Under the lock, since a client may close as soon as it has its last answer. */
        if (list_empty(&client->answers))
            uv_async_send(&client->async);
        list_append(&client->answers, member);
    }
    lock_release(&records->lock);
}

static void run_batch(struct records *records, struct list *batch, enum sql_access access)
{
    if (list_empty(batch))
        return;
    struct error error;
    bool ok = sql_begin(records->sql, access, &error);
    if (ok) {
        const uint64_t now_ms = clock_steady_ns() / NS_PER_MS;
        LIST_EACH (member, batch)
            queued_query(member)->result = take_step(records, queued_query(member), now_ms);
        ok = sql_end(records->sql, &error);
    }
    if (!ok) {
        LIST_EACH (member, batch) {
            queued_query(member)->result = RECORD_FAILED;
            list_remove(&queued_query(member)->claimed);
        }
    }
    record_store_report(&records->base, ok ? NULL : error.text, access == SQL_WRITE);
    send_answers(records, batch);
}

/* A little at a time, with the waiting steps in between. */
static void sweep(struct records *records)
{
    struct error error;
    bool more = false, ok = sql_begin(records->sql, SQL_WRITE, &error);
    if (ok) {
        more = record_rows_sweep(records->sql, clock_steady_ns() / NS_PER_MS);
        record_rows_measure(records->sql, &records->base);
        ok = sql_end(records->sql, &error);
    }
    record_store_report(&records->base, ok ? NULL : error.text, false);
    records->sweep_at_ns = clock_monotonic_ns() + (ok && more ? 0 : SWEEP_EVERY_NS);
}

/* Waits until there are steps or a sweep is due. False when it is time to stop. */
static bool take_work(struct records *records, struct list *reads, struct list *writes)
{
    lock_take(&records->lock);
    const uint64_t now_ns = clock_monotonic_ns();
    if (list_empty(&records->reads) && list_empty(&records->writes) && !records->stopping &&
        now_ns < records->sweep_at_ns)
        uv_cond_timedwait(&records->wake, &records->lock.mutex, records->sweep_at_ns - now_ns);
    list_move(reads, &records->reads);
    list_move(writes, &records->writes);
    const bool go_on = !records->stopping;
    lock_release(&records->lock);
    return go_on;
}

/* Reads go apart from writes: they need not wait for the sync, and they work on a full disk. */
static void work(void *context)
{
    struct records *records = context;
    pthread_setname_np(pthread_self(), "weir-records");
    for (struct list reads, writes; take_work(records, &reads, &writes);) {
        run_batch(records, &reads, SQL_READ);
        run_batch(records, &writes, SQL_WRITE);
        if (clock_monotonic_ns() >= records->sweep_at_ns)
            sweep(records);
    }
}

/* A worker's side */

static void submit(struct record_query *query)
{
    struct records *records = client_of(query->client)->records;
    if (query->step != RECORD_CONCLUDE)
        list_init(&query->claimed);
    lock_take(&records->lock);
    list_append(query->step == RECORD_RECALL ? &records->reads : &records->writes, &query->queued);
    lock_release(&records->lock);
    uv_cond_signal(&records->wake);
}

static void note_body(struct record_query *query)
{
    struct records *records = client_of(query->client)->records;
    lock_take(&records->lock);
    query->noted = query->mine.body;
    lock_release(&records->lock);
}

static void free_client(uv_handle_t *handle)
{
    free(handle->data);
}

static void on_answers(uv_async_t *async)
{
    struct client *client = async->data;
    struct list answers;
    lock_take(&client->records->lock);
    list_move(&answers, &client->answers);
    lock_release(&client->records->lock);
    for (struct list *member; (member = list_shift(&answers));)
        record_answer(queued_query(member));
}

static struct record_client *open_client(struct record_store *store, uv_loop_t *loop)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client || uv_async_init(loop, &client->async, on_answers) != 0) {
        free(client);
        return NULL;
    }
    client->base =
        (struct record_client){note_body, submit, (uv_handle_t *)&client->async, .closed = free_client};
    client->records = CONTAINER_OF(store, struct records, base);
    client->async.data = client;
    list_init(&client->answers);
    return &client->base;
}

static void release(struct records *records)
{
    sql_free(records->sql);
    uv_cond_destroy(&records->wake);
    lock_fini(&records->lock);
    free(records);
}

struct record_store *sqlite_records_new(const char *data_dir, struct error *error)
{
    struct records *records = calloc(1, sizeof *records);
    if (!records) {
        error_format(error, "out of memory");
        return NULL;
    }
    records->base.open_client = open_client;
    lock_init(&records->lock, LOCK_RECORDS);
    uv_cond_init(&records->wake);
    list_init(&records->reads);
    list_init(&records->writes);
    for (size_t i = 0; i < RUNNING_BUCKETS; i++)
        list_init(&records->running[i]);
    records->sql = sql_new(data_dir, &record_rows_schema, error);
    if (records->sql && sql_check(records->sql, error)) {
        const int code = uv_thread_create(&records->thread, work, records);
        if (code == 0)
            return &records->base;
        error_format(error, "cannot start the thread for idempotency records: %s", uv_strerror(code));
    }
    release(records);
    return NULL;
}

void sqlite_records_free(struct record_store *store)
{
    if (!store)
        return;
    struct records *records = CONTAINER_OF(store, struct records, base);
    lock_take(&records->lock);
    records->stopping = true;
    uv_cond_signal(&records->wake);
    lock_release(&records->lock);
    uv_thread_join(&records->thread);
    release(records);
}
