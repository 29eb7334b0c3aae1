/* Answers a request that has a record already. */
#include "gateway/filters/filter.h"
#include "gateway/idempotent.h"

static void replay(struct transaction *txn, const struct record *record)
{
    struct http_head head = {.status = (uint16_t)record->status, .length = record->reply.len};
    if (record->trailers.len)
        head.body = BODY_CHUNKED;
    else
        head.body = record->reply.len ? BODY_SIZED : BODY_NONE;
    txn->idempotent->replayed = true;
    idempotent_count(txn, IDEMPOTENT_REPLAYED);
    filter_pass_lines(txn, FILTER_SAVE_REPLY, head, buf_span(&record->fields));
    filter_after(txn, FILTER_SAVE_REPLY)->body(txn, buf_span(&record->reply));
    filter_after(txn, FILTER_SAVE_REPLY)->end(txn, buf_span(&record->trailers));
}

/* The first request's body may be known only in part, if it was answered or lost before its end. */
static bool body_differs(const struct body_fingerprint *first, const struct body_fingerprint *repeat)
{
    if (repeat->len != first->len)
        return first->whole || repeat->len < first->len;
    return first->len && !digest_equal(&first->digest, &repeat->digest);
}

void repeat_answer(struct idempotent *idempotent)
{
    struct transaction *txn = idempotent->txn;
    const struct record *found = &idempotent->query.found;
    idempotent->comparing = false;
    const struct body_fingerprint body = body_digester_result(&idempotent->body);
    if (body_differs(&found->body, &body))
        recall_reject(txn, 422,
                      "This Idempotency-Key was used with another body. A new request needs a new key.");
    else if (found->state == RECORD_SAVED)
        replay(txn, found);
    else if (found->state == RECORD_RUNNING)
        recall_reject(txn, 409, "The request with this Idempotency-Key is still running. Try again shortly.");
    else if (found->state == RECORD_TOO_LARGE)
        recall_reject(txn, 410,
                      "The request with this Idempotency-Key has already run, and its reply was too large to "
                      "keep. It will not be run again.");
    else
        recall_reject(txn, 410,
                      "The request with this Idempotency-Key was interrupted, and its outcome is unknown. It "
                      "will not be run again: check whether it took effect before you use a new key.");
}

/* A record of version 1 has no fingerprint. */
static bool has_fingerprint(const struct record *record)
{
    return !digest_equal(&record->fingerprint.head, &(struct digest){0});
}

static bool head_matches(const struct idempotent *idempotent)
{
    const struct record_query *query = &idempotent->query;
    if (!has_fingerprint(&query->found))
        return digest_equal(&query->found.request, &query->mine.request) ||
               digest_equal(&query->found.request, &query->alias.request);
    return digest_equal(&query->found.fingerprint.head, &query->mine.fingerprint.head) ||
           digest_equal(&query->found.fingerprint.head, &idempotent->alias_head);
}

static bool variant_is(const struct idempotent *idempotent, bool decodable)
{
    const struct record *found = &idempotent->query.found;
    const struct digest variant =
        fingerprint_variant(&idempotent->attempt, buf_span(&found->fields), decodable);
    return digest_equal(&variant, &found->fingerprint.variant);
}

/* Why this client cannot have the saved reply, or NULL. If the first did not ask for the reply's coding, the
 * upstream uses it whatever is asked. */
static const char *variant_conflict(const struct idempotent *idempotent)
{
    const struct record *found = &idempotent->query.found;
    if (found->state != RECORD_SAVED || !has_fingerprint(found) || variant_is(idempotent, false))
        return NULL;
    if (!variant_is(idempotent, true))
        return "The request with this Idempotency-Key has already run, with another value of a header that "
               "its reply may depend on. To get that reply, send the first request's headers again.";
    if (fingerprint_can_decode(idempotent->txn->decision.request, buf_span(&found->fields)))
        return NULL;
    return "The request with this Idempotency-Key has already run, and its reply has a Content-Encoding that "
           "this one does not accept. Send it again with the first one's Accept-Encoding.";
}

static const char *conflict(const struct idempotent *idempotent)
{
    if (idempotent->query.result == RECORD_DUPLICATE)
        return "A request with this Idempotency-Key has already been sent with other credentials, and its "
               "reply is only for those. It will not be run again: check whether it took effect before you "
               "use a new key.";
    if (!head_matches(idempotent))
        return "This Idempotency-Key was used with another method, target, credential, user or cookie. A new "
               "request needs a new key; a retry must repeat the first request.";
    return variant_conflict(idempotent);
}

static void compare(struct transaction *txn)
{
    struct idempotent *idempotent = txn->idempotent;
    const struct body_fingerprint *first = &idempotent->query.found.body;
    const char *detail = conflict(idempotent);
    if (detail) {
        recall_reject(txn, 422, detail);
    } else if (idempotent->body.ended || (!first->whole && !first->len)) {
        repeat_answer(idempotent);
    } else {
        idempotent->comparing = true;
        exchange_skim(transaction_exchange(txn));
    }
}

void repeat_admit(struct idempotent *idempotent)
{
    const struct record *found = &idempotent->query.found;
    struct body_digester *body = &idempotent->body;
    body->verbatim = !has_fingerprint(found);
    if (!found->body.whole)
        body->most = MAX(found->body.len, body->len);
    decision_repeat(&idempotent->txn->decision);
    idempotent->txn->admitted = compare;
    transaction_admit(idempotent->txn);
}
