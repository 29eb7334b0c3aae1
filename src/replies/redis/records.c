/* A claim or a conclusion that fails may leave the store wrong: holding a claim for a request that never ran,
 * or lacking the reply of one that did. The client then owes it a retraction or the conclusion, and keeps
 * trying to pay after the request has had its answer. */
#include "replies/redis/records.h"

#include <stdlib.h>
#include <uv.h>

#include "base/clock.h"
#include "base/log.h"
#include "replies/redis/scripts.h"

enum {
    TICK_MS = 100,
    RENEW_EVERY_TICKS = 10,
    OWED_BYTES_MOST = 32 << 20, /* for each worker */
    REPAY_AT_ONCE = 256,
    SWEEP_EVERY_MS = 500,
};

#define STEP_DOUBTED_NS (86400 * NS_PER_S) /* as long as records are kept by default */

struct client {
    struct record_client base;
    struct redis_records *records;
    struct redis_async *redis;
    uv_timer_t ticker; /* runs while there are claims or debts */
    uv_idle_t refuser; /* runs once after each script, and answers those in `refused` */
    struct list claims, debts, refused;
    size_t owed_bytes, repaying;
    size_t unfinished; /* steps under way, and claims not yet concluded */
    uint64_t token, ticks;
    bool closing;
};

struct debt {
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

static void answer_refused(uv_idle_t *refuser);

static bool send_script(enum record_script which, struct record_query *query, redis_done *done)
{
    struct client *client = client_of(query->client);
    struct redis_args args = {0};
    const char *script = record_script_prepare(which, client->records->keyspace->prefix, query, &args);
    const bool sent = send_args(client, script, &args, done, query);
    redis_args_fini(&args);
    /* Also for a script that was sent: the link writes once in each turn of the loop, and may have had this
     * one's. */
    uv_idle_start(&client->refuser, answer_refused);
    return sent;
}

/* Claims and debts */

static void ignore_answer(void *context, struct redis_answer *answer)
{
    (void)context;
    (void)answer;
}

static size_t debt_bytes(const struct debt *debt)
{
    return sizeof *debt + debt->args.bytes.cap + debt->args.spans.cap;
}

static void debt_free(struct debt *debt)
{
    debt->client->owed_bytes -= debt_bytes(debt);
    redis_args_fini(&debt->args);
    free(debt);
}

static void on_repaid(void *context, struct redis_answer *answer)
{
    struct debt *debt = context;
    debt->client->repaying--;
    if (answer->reply)
        debt_free(debt);
    else
        list_append(&debt->client->debts, &debt->link);
}

static void repay(struct client *client)
{
    LIST_EACH (member, &client->debts) {
        struct debt *debt = CONTAINER_OF(member, struct debt, link);
        if (client->repaying == REPAY_AT_ONCE ||
            !send_args(client, debt->script, &debt->args, on_repaid, debt))
            return;
        list_remove(member);
        client->repaying++;
    }
}

static void on_tick(uv_timer_t *ticker)
{
    struct client *client = ticker->data;
    repay(client);
    if (++client->ticks % RENEW_EVERY_TICKS == 0)
        LIST_EACH (member, &client->claims)
            send_script(RECORD_RENEW, CONTAINER_OF(member, struct record_query, claimed), ignore_answer);
    if (list_empty(&client->claims) && !client->owed_bytes)
        uv_timer_stop(ticker);
}

static void keep_ticking(struct client *client)
{
    if (!uv_is_active((uv_handle_t *)&client->ticker))
        uv_timer_start(&client->ticker, on_tick, TICK_MS, TICK_MS);
}

/* A debt that there is no room for leaves its record to read as lost. */
static void owe(struct client *client, enum record_script which, const struct record_query *query)
{
    struct debt *debt = client->owed_bytes < OWED_BYTES_MOST ? calloc(1, sizeof *debt) : NULL;
    if (!debt)
        return;
    debt->client = client;
    debt->script = record_script_prepare(which, client->records->keyspace->prefix, query, &debt->args);
    client->owed_bytes += debt_bytes(debt);
    if (!redis_args_eval(&debt->args, debt->script, &(struct redis_eval){0})) {
        debt_free(debt);
        return;
    }
    list_append(&client->debts, &debt->link);
    keep_ticking(client);
}

/* Closing */

static void free_client(uv_handle_t *ticker)
{
    free(ticker->data);
}

/* From the handle's callback, as a link cannot be freed within one of its own. */
static void release(uv_handle_t *refuser)
{
    struct client *client = refuser->data;
    redis_async_free(client->redis);
    if (client->owed_bytes)
        log_warn("the store was not told how some idempotent requests ended, so their repeats will get 410");
    LIST_EACH (member, &client->debts)
        debt_free(CONTAINER_OF(member, struct debt, link));
    uv_close((uv_handle_t *)&client->ticker, free_client);
}

static void close_if_idle(struct client *client)
{
    if (client->closing && !client->unfinished && !uv_is_closing((uv_handle_t *)&client->refuser))
        uv_close((uv_handle_t *)&client->refuser, release);
}

static void close_client(struct record_client *base)
{
    client_of(base)->closing = true;
    close_if_idle(client_of(base));
}

/* Steps */

/* Says so once for each spell of trouble, which only a successful write can end. */
static void report(struct redis_records *records, const struct record_query *query, const char *failure)
{
    if (query->result == RECORD_FAILED) {
        if (!atomic_exchange(&records->failing, true))
            log_error("requests with an Idempotency-Key get 503 while they cannot be recorded: %s",
                      failure ? failure : "a record in the store is damaged");
    } else if (query->step != RECORD_RECALL && records->failing &&
               atomic_exchange(&records->failing, false)) {
        log_info("idempotent requests can be recorded again");
    }
}

static void end_step(struct record_query *query, enum record_result result, const char *failure)
{
    struct client *client = client_of(query->client);
    const bool holds_claim = query->step == RECORD_CLAIM && result == RECORD_OK;
    query->result = result;
    report(client->records, query, failure);
    if (holds_claim) {
        list_append(&client->claims, &query->claimed);
        keep_ticking(client);
    } else if (query->step == RECORD_CONCLUDE && result == RECORD_FAILED) {
        owe(client, RECORD_CONCLUDE, query);
    }
    query->answered(query);
    client->unfinished -= !holds_claim;
    close_if_idle(client);
}

static void on_answer(void *context, struct redis_answer *answer)
{
    struct record_query *query = context;
    enum record_result result = answer->reply ? RECORD_OK : RECORD_FAILED;
    if (answer->reply && query->step != RECORD_CONCLUDE)
        result = record_script_result(answer->reply, query);
    if (!answer->reply && query->step == RECORD_CLAIM)
        owe(client_of(query->client), RECORD_RETRACT, query);
    end_step(query, result, answer->failure);
}

static void answer_refused(uv_idle_t *refuser)
{
    struct client *client = refuser->data;
    struct list refused;
    uv_idle_stop(refuser);
    list_move(&refused, &client->refused);
    for (struct list *member; (member = list_shift(&refused));)
        end_step(CONTAINER_OF(member, struct record_query, queued), RECORD_FAILED,
                 "the store is down, or too much is waiting for it");
}

static void take_step(struct record_client *base, struct record_query *query, enum record_script step)
{
    struct client *client = client_of(base);
    client->unfinished += step != RECORD_CONCLUDE;
    query->client = base;
    query->step = (int)step;
    if (!send_script(step, query, on_answer))
        list_append(&client->refused, &query->queued);
}

static void recall(struct record_client *base, struct record_query *query)
{
    take_step(base, query, RECORD_RECALL);
}

static void claim(struct record_client *base, struct record_query *query)
{
    query->token = ++client_of(base)->token;
    take_step(base, query, RECORD_CLAIM);
}

static void note_body(struct record_client *base, struct record_query *query)
{
    (void)base;
    query->noted = query->mine.body;
    send_script(RECORD_RENEW, query, ignore_answer);
}

static void conclude(struct record_client *base, struct record_query *query)
{
    list_remove(&query->claimed);
    take_step(base, query, RECORD_CONCLUDE);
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
    client->base = (struct record_client){recall, claim, note_body, conclude, close_client};
    client->records = records;
    uv_timer_init(loop, &client->ticker);
    uv_idle_init(loop, &client->refuser);
    client->ticker.data = client->refuser.data = client;
    list_init(&client->claims);
    list_init(&client->debts);
    list_init(&client->refused);
    return &client->base;
}

void redis_records_init(struct redis_records *records, struct redis_keyspace *keyspace,
                        const struct store_settings *settings)
{
    *records = (struct redis_records){.base = {open_client}, .keyspace = keyspace, .settings = settings};
}

/* A store that fails is reported by whatever needs it. */
static unsigned sweep(void *context)
{
    struct redis_keyspace *keyspace = context;
    const uint64_t now_ms = clock_expiry_ns(STEP_DOUBTED_NS) / NS_PER_MS;
    struct redis_args args = {0};
    struct error error;
    if (!keyspace->checked)
        return SWEEP_EVERY_MS;

    const char *script = record_script_find_expired(keyspace->prefix, now_ms, &args);
    redisReply *found = redis_keyspace_run(keyspace, script, &args, &error);
    size_t swept = redis_u64(redis_at(found, 0));
    if (redis_count(found) > 1) {
        script = record_script_delete_expired(keyspace->prefix, now_ms, found, &args);
        swept = redis_keyspace_run_u64(keyspace, script, &args, &(uint64_t){0}, &error)
                    ? MAX(swept, redis_count(found) - 1)
                    : 0;
    }
    freeReplyObject(found);
    return swept == RECORD_SWEEP_MOST ? 0 : SWEEP_EVERY_MS;
}

bool redis_records_start(struct redis_records *records, struct error *error)
{
    return periodic_start(&records->sweeper, sweep, records->keyspace) ||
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
    if (result == RECORD_NO_MEMORY || record_reply_bytes(&query.mine) > query.caps.max_reply_bytes)
        return error_set(error, "the store has no room for the idempotency records; raise its maxmemory");
    if (result != RECORD_OK)
        return true;
    ++*added;
    query.signature = record->signature;
    script = record_script_prepare(RECORD_CONCLUDE, keyspace->prefix, &query, &args);
    return redis_keyspace_run_u64(keyspace, script, &args, &(uint64_t){0}, error);
}
