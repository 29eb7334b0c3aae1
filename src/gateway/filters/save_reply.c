/* Saves the reply to an idempotent request in its record.
 *
 * A client that has its whole response may retry at once, so the end of the response waits until the record
 * says how the request ended. That end is the last byte of a body of known length, the head of a response
 * without a body, and otherwise whatever marks the body's end. */
#include <assert.h>
#include <stdlib.h>

#include "base/log.h"
#include "gateway/filters/filter.h"
#include "gateway/idempotent.h"

/* Cookies are a session's secrets. The date and the budgets are given afresh. */
#define NEVER_SAVED (FIELD_BIT(FIELD_SET_COOKIE) | FIELD_BIT(FIELD_DATE))

/* Whether a response shows that the upstream did nothing, and that the same request may yet succeed. Timeout
 * middleware answers a bare 503 or 408 while its handler carries on. */
static bool invites_retry(const struct http_head *response, bool request_ended)
{
    const unsigned status = response->status;
    if (status == 408 || status == 503)
        return http_has(response, FIELD_RETRY_AFTER) || (status == 408 && !request_ended);
    return status == 401 || status == 403 || status == 425 || status == 429;
}

static void idempotent_free(struct idempotent *idempotent)
{
    record_drop_reply(&idempotent->query.mine);
    record_drop_reply(&idempotent->query.found);
    buf_fini(&idempotent->head_fields);
    buf_fini(&idempotent->trailers);
    free(idempotent);
}

static void pass_what_was_held(struct idempotent *idempotent)
{
    struct transaction *txn = idempotent->txn;
    const struct filter *next = filter_after(txn, FILTER_SAVE_REPLY);
    if (idempotent->problem) {
        next->failed(txn, idempotent->problem);
    } else if (idempotent->head_fields.failed || idempotent->trailers.failed) {
        exchange_abort(transaction_exchange(txn));
    } else {
        if (idempotent->holds_head)
            filter_pass_lines(txn, FILTER_SAVE_REPLY, idempotent->head, buf_span(&idempotent->head_fields));
        next->body(txn, (struct span){&idempotent->last_byte, idempotent->holds_byte ? 1 : 0});
        next->end(txn, buf_span(&idempotent->trailers));
    }
}

/* If the reply could not be saved, the client gets it all the same: it is the only one to know the outcome.
 */
static void concluded(struct record_query *query)
{
    struct idempotent *idempotent = idempotent_of(query);
    if (!idempotent->txn) {
        idempotent_free(idempotent);
        return;
    }
    struct exchange *exchange = transaction_exchange(idempotent->txn);
    if (!exchange->over)
        pass_what_was_held(idempotent);
    exchange_release(exchange);
}

static void conclude(struct idempotent *idempotent)
{
    struct record *record = &idempotent->query.mine;
    assert(idempotent->claimed);
    idempotent->claimed = false;
    record->body = body_digester_result(&idempotent->body);
    /* The signature of a guessable key rests on a name that only the upstream can verify. A forger must not
     * be able to leave it behind. */
    if (!idempotent->attempt.key_is_random && (!record->body.whole || record->status / 100 == 4))
        idempotent->query.signature = (struct digest){0};
    idempotent->query.answered = concluded;
    if (idempotent->txn)
        exchange_hold(transaction_exchange(idempotent->txn));
    record_submit(idempotent->records, &idempotent->query, RECORD_CONCLUDE);
}

/* For a request that ends with no whole response. */
static void judge_interruption(struct idempotent *idempotent)
{
    struct record *record = &idempotent->query.mine;
    const bool did_nothing =
        !transaction_exchange(idempotent->txn)->sent || (record->status && record->state == RECORD_ABSENT);
    record->state = did_nothing ? RECORD_ABSENT : RECORD_LOST;
    record_drop_reply(record);
}

void saved_reply_finish(struct transaction *txn)
{
    struct idempotent *idempotent = txn->idempotent;
    if (!idempotent->claimed) {
        idempotent_free(idempotent);
        return;
    }
    judge_interruption(idempotent);
    idempotent->txn = NULL;
    conclude(idempotent);
}

/* The response */

static void keep(struct idempotent *idempotent, struct buf *part, struct span bytes)
{
    struct record *record = &idempotent->query.mine;
    if (record->state != RECORD_SAVED)
        return;
    const bool fits = record_reply_bytes(record) + bytes.len <= idempotent->query.caps.max_reply_bytes;
    if (fits)
        buf_add(part, bytes);
    else if (idempotent->query.caps.max_reply_bytes <
             idempotent->txn->decision.config->idempotency_caps.max_reply_bytes)
        log_warn("the store has no room for a reply, so its repeats get 410; raise its maxmemory");
    if (!fits || part->failed) {
        record->state = RECORD_TOO_LARGE;
        record_drop_reply(record);
    }
}

static void on_head(struct transaction *txn, const struct http_head *head)
{
    struct idempotent *idempotent = txn->idempotent;
    struct record *record = &idempotent->query.mine;
    record->status = head->status;
    record->state =
        invites_retry(head, transaction_exchange(txn)->request_ended) ? RECORD_ABSENT : RECORD_SAVED;
    http_put_fields(&record->fields, head, NEVER_SAVED);
    const struct span fields = buf_span(&record->fields);
    record->fingerprint.variant = fingerprint_variant(&idempotent->attempt, fields,
                                                      fingerprint_can_decode(txn->decision.request, fields));
    keep(idempotent, &record->fields, SPAN(""));

    idempotent->unsent = head->body == BODY_SIZED ? head->length : UINT64_MAX;
    idempotent->holds_head = head->body == BODY_NONE;
    if (idempotent->holds_head) {
        idempotent->head = (struct http_head){.status = head->status, .body = BODY_NONE};
        http_put_fields(&idempotent->head_fields, head, 0);
    } else {
        filter_after(txn, FILTER_SAVE_REPLY)->head(txn, head);
    }
}

static void on_body(struct transaction *txn, struct span piece)
{
    struct idempotent *idempotent = txn->idempotent;
    keep(idempotent, &idempotent->query.mine.reply, piece);
    idempotent->unsent -= piece.len;
    if (piece.len && !idempotent->unsent) {
        idempotent->holds_byte = true;
        idempotent->last_byte = piece.ptr[--piece.len];
    }
    filter_after(txn, FILTER_SAVE_REPLY)->body(txn, piece);
}

static void on_end(struct transaction *txn, struct span trailers)
{
    struct idempotent *idempotent = txn->idempotent;
    buf_add(&idempotent->trailers, trailers);
    for (struct span line = trailers, name, value; http_next_line(&trailers, &name, &value); line = trailers)
        if (http_field_id(name) != FIELD_SET_COOKIE)
            keep(idempotent, &idempotent->query.mine.trailers, span_take(line, line.len - trailers.len));
    conclude(idempotent);
}

static void on_failed(struct transaction *txn, enum problem problem)
{
    struct idempotent *idempotent = txn->idempotent;
    idempotent->problem = problem;
    if (idempotent->claimed) {
        judge_interruption(idempotent);
        conclude(idempotent);
    } else {
        filter_after(txn, FILTER_SAVE_REPLY)->failed(txn, problem);
    }
}

static bool applies(const struct transaction *txn)
{
    return txn->idempotent != NULL;
}

const struct filter save_reply_filter = {applies, on_head, on_body, on_end, on_failed};
