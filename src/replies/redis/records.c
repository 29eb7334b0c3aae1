/* A claim or a conclusion that fails may leave the store wrong: holding a claim for a request that never ran,
 * or lacking the reply of one that did. The port then owes it a retraction or the conclusion, and keeps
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

struct port {
    struct record_port facet;
    struct redis_records *records;
    struct redis_link *link;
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
    struct port *port;
    const char *script;
    struct redis_words words;
};

static struct port *port_of(struct record_port *facet)
{
    return CONTAINER_OF(facet, struct port, facet);
}

static bool send_words(struct port *port, const char *script, struct redis_words *words, redis_done *done,
                       void *context)
{
    struct redis_call call;
    return port->records->space->checked && redis_words_call(words, script, &call) &&
           !redis_link_is_down(port->link, call.words[0]) &&
           redis_link_send(port->link, &call, done, context);
}

static void answer_refused(uv_idle_t *refuser);

static bool send_script(enum record_script which, struct record_query *query, redis_done *done)
{
    struct port *port = port_of(query->port);
    struct redis_words words = {0};
    const char *script = record_script_prepare(which, port->records->space->prefix, query, &words);
    const bool sent = send_words(port, script, &words, done, query);
    redis_words_fini(&words);
    /* Also for a script that was sent: the link writes once in each turn of the loop, and may have had this
     * one's. */
    uv_idle_start(&port->refuser, answer_refused);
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
    return sizeof *debt + debt->words.bytes.cap + debt->words.spans.cap;
}

static void debt_free(struct debt *debt)
{
    debt->port->owed_bytes -= debt_bytes(debt);
    redis_words_fini(&debt->words);
    free(debt);
}

static void on_repaid(void *context, struct redis_answer *answer)
{
    struct debt *debt = context;
    debt->port->repaying--;
    if (answer->reply)
        debt_free(debt);
    else
        list_append(&debt->port->debts, &debt->link);
}

static void repay(struct port *port)
{
    LIST_EACH (member, &port->debts) {
        struct debt *debt = CONTAINER_OF(member, struct debt, link);
        if (port->repaying == REPAY_AT_ONCE || !send_words(port, debt->script, &debt->words, on_repaid, debt))
            return;
        list_remove(member);
        port->repaying++;
    }
}

static void on_tick(uv_timer_t *ticker)
{
    struct port *port = ticker->data;
    repay(port);
    if (++port->ticks % RENEW_EVERY_TICKS == 0)
        LIST_EACH (member, &port->claims)
            send_script(RECORD_RENEW, CONTAINER_OF(member, struct record_query, claimed), ignore_answer);
    if (list_empty(&port->claims) && !port->owed_bytes)
        uv_timer_stop(ticker);
}

static void keep_ticking(struct port *port)
{
    if (!uv_is_active((uv_handle_t *)&port->ticker))
        uv_timer_start(&port->ticker, on_tick, TICK_MS, TICK_MS);
}

/* A debt that there is no room for leaves its record to read as lost. */
static void owe(struct port *port, enum record_script which, const struct record_query *query)
{
    struct debt *debt = port->owed_bytes < OWED_BYTES_MOST ? calloc(1, sizeof *debt) : NULL;
    if (!debt)
        return;
    debt->port = port;
    debt->script = record_script_prepare(which, port->records->space->prefix, query, &debt->words);
    port->owed_bytes += debt_bytes(debt);
    if (!redis_words_call(&debt->words, debt->script, &(struct redis_call){0})) {
        debt_free(debt);
        return;
    }
    list_append(&port->debts, &debt->link);
    keep_ticking(port);
}

/* Closing */

static void free_port(uv_handle_t *ticker)
{
    free(ticker->data);
}

/* From the handle's callback, as a link cannot be freed within one of its own. */
static void release(uv_handle_t *refuser)
{
    struct port *port = refuser->data;
    redis_link_free(port->link);
    if (port->owed_bytes)
        log_warn("the store was not told how some idempotent requests ended, so their repeats will get 410");
    LIST_EACH (member, &port->debts)
        debt_free(CONTAINER_OF(member, struct debt, link));
    uv_close((uv_handle_t *)&port->ticker, free_port);
}

static void close_if_idle(struct port *port)
{
    if (port->closing && !port->unfinished && !uv_is_closing((uv_handle_t *)&port->refuser))
        uv_close((uv_handle_t *)&port->refuser, release);
}

static void close_port(struct record_port *facet)
{
    port_of(facet)->closing = true;
    close_if_idle(port_of(facet));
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
    struct port *port = port_of(query->port);
    const bool holds_claim = query->step == RECORD_CLAIM && result == RECORD_OK;
    query->result = result;
    report(port->records, query, failure);
    if (holds_claim) {
        list_append(&port->claims, &query->claimed);
        keep_ticking(port);
    } else if (query->step == RECORD_CONCLUDE && result == RECORD_FAILED) {
        owe(port, RECORD_CONCLUDE, query);
    }
    query->answered(query);
    port->unfinished -= !holds_claim;
    close_if_idle(port);
}

static void on_answer(void *context, struct redis_answer *answer)
{
    struct record_query *query = context;
    enum record_result result = answer->reply ? RECORD_OK : RECORD_FAILED;
    if (answer->reply && query->step != RECORD_CONCLUDE)
        result = record_script_result(answer->reply, query);
    if (!answer->reply && query->step == RECORD_CLAIM)
        owe(port_of(query->port), RECORD_RETRACT, query);
    end_step(query, result, answer->failure);
}

static void answer_refused(uv_idle_t *refuser)
{
    struct port *port = refuser->data;
    struct list refused;
    uv_idle_stop(refuser);
    list_move(&refused, &port->refused);
    for (struct list *member; (member = list_shift(&refused));)
        end_step(CONTAINER_OF(member, struct record_query, queued), RECORD_FAILED,
                 "the store is down, or too much is waiting for it");
}

static void take_step(struct record_port *facet, struct record_query *query, enum record_script step)
{
    struct port *port = port_of(facet);
    port->unfinished += step != RECORD_CONCLUDE;
    query->port = facet;
    query->step = (int)step;
    if (!send_script(step, query, on_answer))
        list_append(&port->refused, &query->queued);
}

static void recall(struct record_port *facet, struct record_query *query)
{
    take_step(facet, query, RECORD_RECALL);
}

static void claim(struct record_port *facet, struct record_query *query)
{
    query->token = ++port_of(facet)->token;
    take_step(facet, query, RECORD_CLAIM);
}

static void note_body(struct record_port *facet, struct record_query *query)
{
    (void)facet;
    query->noted = query->mine.body;
    send_script(RECORD_RENEW, query, ignore_answer);
}

static void conclude(struct record_port *facet, struct record_query *query)
{
    list_remove(&query->claimed);
    take_step(facet, query, RECORD_CONCLUDE);
}

static struct record_port *open_port(struct record_store *store, uv_loop_t *loop)
{
    struct redis_records *records = CONTAINER_OF(store, struct redis_records, facet);
    struct error error;
    struct port *port = calloc(1, sizeof *port);
    if (port && random_fill(&port->token, sizeof port->token))
        port->link = redis_link_new(loop, records->settings, &error);
    if (!port || !port->link) {
        free(port);
        return NULL;
    }
    port->facet = (struct record_port){recall, claim, note_body, conclude, close_port};
    port->records = records;
    uv_timer_init(loop, &port->ticker);
    uv_idle_init(loop, &port->refuser);
    port->ticker.data = port->refuser.data = port;
    list_init(&port->claims);
    list_init(&port->debts);
    list_init(&port->refused);
    return &port->facet;
}

void redis_records_init(struct redis_records *records, struct redis_space *space,
                        const struct store_settings *settings)
{
    *records = (struct redis_records){.facet = {open_port}, .space = space, .settings = settings};
}

/* A store that fails is reported by whatever needs it. */
static unsigned sweep(void *context)
{
    struct redis_space *space = context;
    const uint64_t now_ms = clock_expiry_ns(STEP_DOUBTED_NS) / NS_PER_MS;
    struct redis_words words = {0};
    struct error error;
    if (!space->checked)
        return SWEEP_EVERY_MS;

    const char *script = record_script_find_expired(space->prefix, now_ms, &words);
    redisReply *found = redis_space_run(space, script, &words, &error);
    size_t swept = redis_u64(redis_at(found, 0));
    if (redis_count(found) > 1) {
        script = record_script_delete_expired(space->prefix, now_ms, found, &words);
        swept = redis_space_run_u64(space, script, &words, &(uint64_t){0}, &error)
                    ? MAX(swept, redis_count(found) - 1)
                    : 0;
    }
    freeReplyObject(found);
    return swept == RECORD_SWEEP_MOST ? 0 : SWEEP_EVERY_MS;
}

bool redis_records_start(struct redis_records *records, struct error *error)
{
    return periodic_start(&records->sweeper, sweep, records->space) ||
           error_set(error, "cannot start deleting expired idempotency records: out of threads");
}

void redis_records_fini(struct redis_records *records)
{
    periodic_stop(&records->sweeper);
}

/* The token comes from the id, so a claim that an interrupted copy left is taken up again. */
bool redis_records_restore(struct redis_space *space, const struct record_query *record, uint64_t *added,
                           struct error *error)
{
    struct record_query query = *record;
    memcpy(&query.token, query.id.bytes, sizeof query.token);
    query.caps.max_caller_bytes = query.caps.max_total_bytes = query.caps.max_reply_bytes = INT64_MAX;
    query.signature = (struct digest){0}; /* so that it is nobody's duplicate */
    struct redis_words words = {0};
    const char *script = record_script_prepare(RECORD_CLAIM, space->prefix, &query, &words);
    redisReply *reply = redis_space_run(space, script, &words, error);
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
    script = record_script_prepare(RECORD_CONCLUDE, space->prefix, &query, &words);
    return redis_space_run_u64(space, script, &words, &(uint64_t){0}, error);
}
