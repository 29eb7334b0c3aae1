#include "admin/idempotent.h"

#include <stdlib.h>

#include "admin/operations.h"
#include "base/clock.h"
#include "policy/fingerprint/key.h"
#include "policy/policy.h"
#include "store/store.h"

#define SECRET_KEPT_NS (600 * NS_PER_S)
#define ADMIN_CALLER UINT64_C(1) /* the gateway's callers have numbers at random */

static struct idempotent_request *request_of(struct record_query *record)
{
    return CONTAINER_OF(record, struct idempotent_request, record);
}

static bool makes_secret(const struct api_request *request)
{
    return request->operation == api_create_key || request->operation == api_rotate_key;
}

/* Replaces `text` with `json`, which it takes. */
static void rewrite(struct buf *text, json_t *json)
{
    buf_clear(text);
    text->failed = !json;
    api_dump(text, json);
    json_decref(json);
}

static void cut_secret(struct idempotent_request *once, struct buf *reply)
{
    json_t *key = json_loadb(reply->ptr, reply->len, 0, NULL);
    struct recent_secret *secret = &once->secrets->at[once->secrets->count++ % RECENT_SECRETS];
    *secret = (struct recent_secret){once->record.id, clock_monotonic_ns() + SECRET_KEPT_NS, ""};
    put_span(secret->text,
             span_take(span_of(json_string_value(json_object_get(key, "key"))), SECRET_SIZE - 1));
    json_object_del(key, "key");
    rewrite(reply, key);
}

static void restore_secret(const struct idempotent_request *once, struct buf *reply)
{
    const struct recent_secrets *secrets = once->secrets;
    for (size_t age = 1; age <= MIN(secrets->count, RECENT_SECRETS); age++) {
        const struct recent_secret *secret = &secrets->at[(secrets->count - age) % RECENT_SECRETS];
        if (secret->until_ns < clock_monotonic_ns())
            return;
        if (digest_equal(&secret->record_id, &once->record.id)) {
            rewrite(reply,
                    json_with(json_loadb(reply->ptr, reply->len, 0, NULL), "key", json_string(secret->text)));
            return;
        }
    }
}

/* The first request */

static void concluded(struct record_query *record)
{
    struct idempotent_request *once = request_of(record);
    record_drop_reply(&record->mine);
    api_request_answer(&once->request);
    exchange_release(once->exchange);
}

/* A mistaken request has changed nothing, so it may be mended and sent again under its key. */
static void conclude(struct api_request *request)
{
    struct idempotent_request *once = CONTAINER_OF(request, struct idempotent_request, request);
    struct record *mine = &once->record.mine;
    mine->state = request->status < 400 ? RECORD_SAVED : request->status < 500 ? RECORD_ABSENT : RECORD_LOST;
    mine->status = request->status;
    if (mine->state == RECORD_SAVED) {
        buf_add(&mine->reply, buf_span(&request->answer));
        if (makes_secret(request))
            cut_secret(once, &mine->reply);
        if (mine->reply.failed || request->answer.failed ||
            mine->reply.len > once->record.caps.max_reply_bytes) {
            record_drop_reply(mine);
            mine->state = RECORD_TOO_LARGE;
        }
    }
    once->record.answered = concluded;
    record_submit(once->record.client, &once->record, RECORD_CONCLUDE);
}

/* Repeats */

static void refuse(const struct idempotent_request *once, unsigned status, const char *detail)
{
    const bool may_retry = status == 409 || status == 503;
    exchange_reply_problem(once->exchange, status, may_retry ? SPAN("Retry-After: 1\r\n") : SPAN(""), detail);
}

static void answer_repeat(struct idempotent_request *once, struct record *found)
{
    if (!digest_equal(&found->request, &once->record.mine.request)) {
        refuse(once, 422, "This Idempotency-Key was used for another request. Send a new one.");
    } else if (found->state == RECORD_RUNNING) {
        refuse(once, 409, "A request with this Idempotency-Key is still running. Try again shortly.");
    } else if (found->state == RECORD_TOO_LARGE) {
        refuse(once, 410,
               "The request with this Idempotency-Key succeeded, but its answer was too large to keep.");
    } else if (found->state != RECORD_SAVED) {
        refuse(once, 410,
               "The request with this Idempotency-Key was interrupted, and may have taken effect. Check, and "
               "if it has not, send it with a new Idempotency-Key.");
    } else {
        if (makes_secret(&once->request))
            restore_secret(once, &found->reply);
        if (found->reply.failed)
            refuse(once, 503, "The gateway is out of memory.");
        else
            exchange_reply(once->exchange, found->status, SPAN(JSON_FIELDS "Idempotent-Replayed: true\r\n"),
                           buf_span(&found->reply));
    }
}

static void claimed(struct record_query *record)
{
    struct idempotent_request *once = request_of(record);
    if (record->result == RECORD_OK) {
        once->request.before_answer = conclude;
        api_request_start(&once->request, once->exchange, (struct span){0});
        return;
    }
    if (record->result == RECORD_TAKEN)
        answer_repeat(once, &record->found);
    else
        refuse(once, 503, "This request cannot be recorded under its Idempotency-Key, so it was not run.");
    record_drop_reply(&record->found);
    exchange_release(once->exchange);
}

static struct digest digest_of_parts(const struct span *parts, size_t count)
{
    struct digester digester;
    digester_init(&digester);
    for (size_t i = 0; i < count; i++) {
        digester_add(&digester, parts[i]);
        digester_add(&digester, SPAN("\n"));
    }
    return digester_end(&digester);
}

void idempotent_request_start(struct idempotent_request *once, struct recent_secrets *secrets,
                              struct exchange *exchange)
{
    const struct http_head *head = &exchange->request;
    struct record_store *records = once->request.host->store->records;
    char text[IDEMPOTENCY_KEY_MOST];
    const struct span key = idempotency_key_read(head, text);
    once->secrets = secrets;
    once->exchange = exchange;
    if (!key.len) {
        refuse(once, 400, "Send one Idempotency-Key, of 1 to 255 printable ASCII characters.");
        return;
    }
    struct record_client *client = records->open_client(records, exchange_loop(exchange));
    if (!client) {
        refuse(once, 503, "The gateway is out of memory.");
        return;
    }
    once->record = (struct record_query){
        .id = digest_of_parts((struct span[]){SPAN("admin API"), once->request.token->name, key}, 3),
        .caller = ADMIN_CALLER,
        .caps = once->request.policy->config->idempotency_caps,
        .mine.request = digest_of_parts(
            (struct span[]){head->method_text, head->path, head->query, once->request.body}, 4),
        .answered = claimed,
    };
    exchange_hold(exchange);
    record_submit(client, &once->record, RECORD_CLAIM);
    record_client_close(client);
}
