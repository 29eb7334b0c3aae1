/* A claim or a conclusion that fails may leave the store wrong: holding a claim for a request that never ran,
 * or lacking the reply of one that did. The client then keeps retrying a retraction or the conclusion, after
 * the request has had its answer. */
#include "replies/redis/records.h"

#include <assert.h>
#include <stdlib.h>
#include <uv.h>

#include "base/log.h"
#include "replies/redis/scripts.h"

enum {
    TICK_MS = 100,
    RENEW_EVERY_TICKS = 10,
    RETRY_BYTES_MOST = 32 << 20, /* for each worker */
    RETRIES_AT_ONCE = 256,
    SWEEP_EVERY_MS = 500,
};

struct client {
    struct record_client base;
    struct redis_records *records;
    struct redis_async *redis;
    uv_timer_t timer; /* runs while there are claims or retries */
    uv_idle_t idle;   /* runs once after each script, and answers those in `refused` */
    struct list claims, retries, refused;
    size_t retry_bytes, retries_in_flight;
    uint64_t token, ticks;
};

struct retry {
    struct list link;
    struct client *client;
    const char *script;
    struct redis_args args;
};

static struct client *client_of(struct record_client *base)
{
    return CONTAINER_OF(base, struct client, base);
}

static bool send_args(struct client *client, const char *script, struct redis_args *args, redis_done *done,
                      void *context)
{
    struct redis_eval eval;
    return client->records->keyspace->checked && redis_args_eval(args, script, &eval) &&
           !redis_async_is_down(client->redis, eval.args[0]) &&
           redis_async_send(client->redis, &eval, done, context);
}

static void answer_refused(uv_idle_t *idle);

static bool send_script(enum record_step step, struct record_query *query, redis_done *done)
{
    struct client *client = client_of(query->client);
    struct redis_args args = {0};
    const char *script = record_script_prepare(step, client->records->keyspace->prefix, query, &args);
    const bool sent = send_args(client, script, &args, done, query);
    redis_args_fini(&args);
    /* Needed even if it was sent. Output is written once in each turn of the loop, which may have happened
     * already, and an idle handle brings on the next turn without a wait. */
    uv_idle_start(&client->idle, answer_refused);
    return sent;
}

/* Claims and retries */

static void ignore_answer(void *context, struct redis_answer *answer)
{
    (void)context;
    (void)answer;
}

static size_t retry_bytes(const struct retry *retry)
{
    return sizeof *retry + retry->args.bytes.cap + retry->args.spans.cap;
}

static void retry_free(struct retry *retry)
{
    retry->client->retry_bytes -= retry_bytes(retry);
    redis_args_fini(&retry->args);
    free(retry);
}

static void on_retried(void *context, struct redis_answer *answer)
{
    struct retry *retry = context;
    retry->client->retries_in_flight--;
    if (answer->reply)
        retry_free(retry);
    else
        list_append(&retry->client->retries, &retry->link);
}

static void send_retries(struct client *client)
{
    LIST_EACH (member, &client->retries) {
        struct retry *retry = CONTAINER_OF(member, struct retry, link);
        if (client->retries_in_flight == RETRIES_AT_ONCE ||
            !send_args(client, retry->script, &retry->args, on_retried, retry))
            return;
        list_remove(member);
        client->retries_in_flight++;
    }
}

static void on_tick(uv_timer_t *timer)
{
    struct client *client = timer->data;
    send_retries(client);
    if (++client->ticks % RENEW_EVERY_TICKS == 0)
        LIST_EACH (member, &client->claims)
            send_script(RECORD_RENEW, CONTAINER_OF(member, struct record_query, claimed), ignore_answer);
    if (list_empty(&client->claims) && !client->retry_bytes)
        uv_timer_stop(timer);
}

static void keep_ticking(struct client *client)
{
    if (!uv_is_active((uv_handle_t *)&client->timer))
        uv_timer_start(&client->timer, on_tick, TICK_MS, TICK_MS);
}

/* Without room for the retry, the record will read as lost. */
static void retry_later(struct client *client, enum record_step step, const struct record_query *query)
{
    struct retry *retry = client->retry_bytes < RETRY_BYTES_MOST ? calloc(1, sizeof *retry) : NULL;
    if (!retry)
        return;
    retry->client = client;
    retry->script = record_script_prepare(step, client->records->keyspace->prefix, query, &retry->args);
    client->retry_bytes += retry_bytes(retry);
    if (!redis_args_eval(&retry->args, retry->script, &(struct redis_eval){0})) {
        retry_free(retry);
        return;
    }
    list_append(&client->retries, &retry->link);
    keep_ticking(client);
}

/* Closing */

static void free_client(uv_handle_t *timer)
{
    free(timer->data);
}

/* From a handle's callback, as an async client cannot be freed within one of its own. */
static void release(uv_handle_t *idle)
{
    struct client *client = idle->data;
    assert(list_empty(&client->claims) && list_empty(&client->refused));
    redis_async_free(client->redis);
    assert(client->retries_in_flight == 0);
    if (client->retry_bytes)
        log_warn("the store was not told how some idempotent requests ended, so their repeats will get 410");
    LIST_EACH (member, &client->retries)
        retry_free(CONTAINER_OF(member, struct retry, link));
    uv_close((uv_handle_t *)&client->timer, free_client);
}

/* Steps */

static void end_step(struct record_query *query, enum record_result result, const char *failure)
{
    struct client *client = client_of(query->client);
    query->result = result;
    if (result == RECORD_FAILED && !failure)
        failure = "a record in the store is damaged";
    record_store_report(&client->records->base, failure, query->step != RECORD_RECALL);
    if (query->step == RECORD_CLAIM && result == RECORD_OK) {
        list_append(&client->claims, &query->claimed);
        keep_ticking(client);
    } else if (query->step == RECORD_CONCLUDE && result == RECORD_FAILED) {
        retry_later(client, RECORD_CONCLUDE, query);
    }
    record_answer(query);
}

static void on_answer(void *context, struct redis_answer *answer)
{
    struct record_query *query = context;
    if (!answer->reply) {
        if (query->step == RECORD_CLAIM)
            retry_later(client_of(query->client), RECORD_RETRACT, query);
        end_step(query, RECORD_FAILED, answer->failure);
    } else if (query->step == RECORD_CONCLUDE) {
        end_step(query, RECORD_OK, NULL);
    } else {
        end_step(query, record_script_result(answer->reply, query), NULL);
    }
}

static void answer_refused(uv_idle_t *idle)
{
    struct client *client = idle->data;
    struct list refused;
    uv_idle_stop(idle);
    list_move(&refused, &client->refused);
    for (struct list *member; (member = list_shift(&refused));)
        end_step(CONTAINER_OF(member, struct record_query, queued), RECORD_FAILED,
                 "the store is down, or too much is waiting for it");
}

static void submit(struct record_query *query)
{
    struct client *client = client_of(query->client);
    if (query->step == RECORD_CLAIM)
        query->token = ++client->token;
    if (query->step == RECORD_CONCLUDE)
        list_remove(&query->claimed);
    if (!send_script(query->step, query, on_answer))
        list_append(&client->refused, &query->queued);
}

static void note_body(struct record_query *query)
{
    query->noted = query->mine.body;
    send_script(RECORD_RENEW, query, ignore_answer);
}

static struct record_client *open_client(struct record_store *store, uv_loop_t *loop)
{
    struct redis_records *records = CONTAINER_OF(store, struct redis_records, base);
    struct error error;
    struct client *client = calloc(1, sizeof *client);
    if (client && random_fill(&client->token, sizeof client->token))
        client->redis = redis_async_new(loop, records->settings, &error);
    if (!client || !client->redis) {
        free(client);
        return NULL;
    }
    client->base = (struct record_client){note_body, submit, (uv_handle_t *)&client->idle, .closed = release};
    client->records = records;
    uv_timer_init(loop, &client->timer);
    uv_idle_init(loop, &client->idle);
    client->timer.data = client->idle.data = client;
    list_init(&client->claims);
    list_init(&client->retries);
    list_init(&client->refused);
    return &client->base;
}

static unsigned sweep(void *context)
{
    struct redis_records *records = context;
    return records->keyspace->checked && record_script_sweep(records->keyspace, &records->base)
               ? 0
               : SWEEP_EVERY_MS;
}

bool redis_records_init(struct redis_records *records, struct redis_keyspace *keyspace,
                        const struct store_settings *settings, struct error *error)
{
    *records =
        (struct redis_records){.base.open_client = open_client, .keyspace = keyspace, .settings = settings};
    return periodic_start(&records->sweeper, sweep, records) ||
           error_set(error, "cannot start deleting expired idempotency records: out of threads");
}

void redis_records_fini(struct redis_records *records)
{
    periodic_stop(&records->sweeper);
}

/* The token comes from the id, so a claim that an interrupted copy left is taken up again. */
bool redis_records_restore(struct redis_keyspace *keyspace, const struct record_query *record,
                           uint64_t *added, struct error *error)
{
    struct record_query query = *record;
    memcpy(&query.token, query.id.bytes, sizeof query.token);
    query.caps.max_caller_bytes = query.caps.max_total_bytes = query.caps.max_reply_bytes = INT64_MAX;
    query.signature = (struct digest){0}; /* so that it is nobody's duplicate */
    struct redis_args args = {0};
    const char *script = record_script_prepare(RECORD_CLAIM, keyspace->prefix, &query, &args);
    redisReply *reply = redis_keyspace_run(keyspace, script, &args, error);
    if (!reply)
        return false;
    const enum record_result result = record_script_result(reply, &query);
    record_drop_reply(&query.found);
    freeReplyObject(reply);
    if (result == RECORD_NO_MEMORY || result == RECORD_CALLER_FULL || result == RECORD_STORE_FULL ||
        record_reply_bytes(&query.mine) > query.caps.max_reply_bytes)
        return error_set(error, "the store has no room for the idempotency records; raise its maxmemory");
    if (result != RECORD_OK)
        return true;
    ++*added;
    query.signature = record->signature;
    script = record_script_prepare(RECORD_CONCLUDE, keyspace->prefix, &query, &args);
    return redis_keyspace_run_u64(keyspace, script, &args, &(uint64_t){0}, error);
}
