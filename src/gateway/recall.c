#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "gateway/idempotent.h"

/* The longest body that is read to tell a request from another caller's with the same key. */
enum { DUPLICATE_BODY_MOST = 1 << 20 };

void recall_reject(struct transaction *txn, unsigned status, const char *detail)
{
    if (status == 503)
        idempotent_count(txn, IDEMPOTENT_UNRECORDED);
    else
        idempotent_count(txn, status == 410 ? IDEMPOTENT_GONE : IDEMPOTENT_CONFLICT);
    transaction_reject(txn, status, detail);
}

struct span recall_notice(const struct transaction *txn)
{
    const struct idempotent *idempotent = txn->idempotent;
    if (!idempotent)
        return txn->decision.settings.idempotency == IDEMPOTENCY_OFF ? IDEMPOTENCY_NOTICE("off")
                                                                     : IDEMPOTENCY_NOTICE("safe-method");
    if (idempotent->replayed)
        return SPAN("Idempotent-Replayed: true\r\n");
    if (idempotent->attempt.key_is_random || idempotent->attempt.has_issued_key)
        return SPAN("");
    return idempotent->by_address ? IDEMPOTENCY_NOTICE("by-address") : IDEMPOTENCY_NOTICE("by-credential");
}

/* The request's body */

void recall_note_body(struct idempotent *idempotent)
{
    if (!idempotent->claimed || !idempotent->body.ended)
        return;
    idempotent->query.mine.body = body_digester_result(&idempotent->body);
    idempotent->records->note_body(&idempotent->query);
}

void recall_request_body(struct idempotent *idempotent, struct span piece, bool last)
{
    body_digester_add(&idempotent->body, piece, last);
    if (last && idempotent->comparing)
        repeat_answer(idempotent);
    else
        recall_note_body(idempotent);
}

/* The stage */

static void ask_store(struct idempotent *idempotent);

static void duplicate_gathered(struct exchange *exchange, struct span body, bool whole)
{
    (void)body;
    struct idempotent *idempotent = transaction_of(exchange)->idempotent;
    transaction_read_clock(idempotent->txn);
    idempotent->query.mine.body = body_digester_result(&idempotent->body);
    if (whole && idempotent->body.ended)
        ask_store(idempotent);
    else
        repeat_admit(idempotent);
}

static void act_on_record(struct idempotent *idempotent)
{
    struct transaction *txn = idempotent->txn;
    const struct record_query *query = &idempotent->query;
    if (query->result == RECORD_FAILED) {
        recall_reject(txn, 503, CANNOT_RECORD);
    } else if (query->result == RECORD_DUPLICATE && !query->mine.body.whole) {
        exchange_gather(transaction_exchange(txn), DUPLICATE_BODY_MOST, duplicate_gathered);
    } else if (query->result == RECORD_DUPLICATE || query->found.state != RECORD_ABSENT) {
        repeat_admit(idempotent);
    } else {
        transaction_admit(txn);
    }
}

static void recalled(struct record_query *query)
{
    struct idempotent *idempotent = idempotent_of(query);
    struct transaction *txn = idempotent->txn;
    transaction_read_clock(txn);
    exchange_unreserve(transaction_exchange(txn),
                       record_reply_bytes(&query->found) + transaction_exchange(txn)->body.len);
    if (!idempotent_interrupted(idempotent))
        act_on_record(idempotent);
    exchange_release(transaction_exchange(txn));
}

static void submit_recall(struct exchange *exchange)
{
    struct idempotent *idempotent = transaction_of(exchange)->idempotent;
    idempotent->query.answered = recalled;
    exchange_hold(exchange);
    record_submit(idempotent->records, &idempotent->query, RECORD_RECALL);
}

/* The store may answer with a whole saved reply, so there must be room for one. */
static void ask_store(struct idempotent *idempotent)
{
    exchange_reserve(transaction_exchange(idempotent->txn), idempotent->query.caps.max_reply_bytes,
                     submit_recall);
}

/* Records count against the cap of the subject that is charged. */
static uint64_t capped_caller(const struct decision *decision)
{
    char text[SUBJECT_TEXT_SIZE];
    const struct span subject = caller_subject(&decision->caller, text);
    return hash_span(subject, 0) % INT64_MAX + 1;
}

static uint32_t occupant_of(const struct decision *decision, const struct attempt *attempt)
{
    if (!attempt->has_issued_key || !decision->settings.exempt)
        return caller_occupant(&decision->caller);
    char subject[sizeof BUDGETS_KEY_PREFIX + KEY_ID_LEN];
    key_id_format(attempt->key_id, put_span(subject, SPAN(BUDGETS_KEY_PREFIX)));
    return occupant_of_name(span_of(subject));
}

/* An exempt request has no caller as far as budgets go, but its records belong to its key all the same. */
static void find_issued_key(struct attempt *attempt, const struct decision *decision, uint64_t wall_s)
{
    struct issued_key key;
    if (decision->caller.principals[0].kind == PRINCIPAL_KEY) {
        attempt->has_issued_key = true;
        attempt->key_id = decision->key.id;
    }
    for (size_t i = 0;
         decision->settings.exempt && !attempt->has_issued_key && i < decision->credentials.count; i++) {
        if (keyring_find(attempt->keyring, &decision->credentials.digests[i], &key)) {
            attempt->has_issued_key = issued_key_usable(&key, wall_s);
            attempt->key_id = key.id;
        }
    }
}

static struct attempt attempt_of(const struct decision *decision, struct span key, uint64_t wall_s)
{
    struct attempt attempt = {
        .config = decision->config,
        .request = decision->request,
        .address = &decision->caller.address,
        .key = key,
        .key_is_random = idempotency_key_is_random(key),
        .keyring = decision->keyring,
        .user = decision->user,
        .scratch = decision->scratch,
    };
    attempt.credentials = exact_credentials(&attempt);
    find_issued_key(&attempt, decision, wall_s);
    return attempt;
}

/* The alias is where the record lies if it was made before the credential was imported as a key or verified
 * as a token, or by version 1. */
static void describe(struct idempotent *idempotent)
{
    struct record_query *query = &idempotent->query;
    const struct fingerprint digests = fingerprint_of(&idempotent->attempt);
    query->id = digests.id;
    query->signature = digests.signature;
    query->mine.fingerprint.head = digests.head;
    query->mine.request = exact_digests_of(&idempotent->attempt).request;
    idempotent->by_address = digests.by_address;

    struct attempt before = idempotent->attempt;
    before.has_issued_key = false;
    before.user = NULL;
    const struct exact_digests exact = exact_digests_of(&before);
    query->alias.id = exact.has_owner ? exact.id : digests.id;
    query->alias.request = exact.request;
    const bool is_verified = idempotent->attempt.has_issued_key || idempotent->attempt.user;
    idempotent->alias_head = is_verified ? fingerprint_of(&before).head : digests.head;
}

static void look_up(struct transaction *txn, struct span key)
{
    const struct attempt attempt = attempt_of(&txn->decision, key, txn->now.wall_ns / NS_PER_S);
    /* A credential may be an issued key that could not be read, whose records are under its id. */
    const bool unread =
        txn->decision.unsure || (attempt.credentials.count && !keyring_complete(attempt.keyring));
    if (!attempt.has_issued_key && unread) {
        recall_reject(txn, 503, CANNOT_RECORD);
        return;
    }
    struct idempotent *idempotent = calloc(1, sizeof *idempotent);
    if (!idempotent) {
        recall_reject(txn, 503, problem_detail(PROBLEM_OVERLOADED));
        return;
    }
    txn->idempotent = idempotent;
    idempotent->txn = txn;
    idempotent->records = txn->worker->records;
    idempotent->attempt = attempt;
    idempotent->attempt.key.ptr = memcpy(idempotent->key, key.ptr, key.len);
    idempotent->query.caller = capped_caller(&txn->decision);
    idempotent->query.occupant = occupant_of(&txn->decision, &attempt);
    idempotent->query.caps = txn->decision.config->idempotency_caps;
    body_digester_init(&idempotent->body, http_value(txn->decision.request, FIELD_CONTENT_TYPE));
    /* What was read for a route's condition came before there was anything to digest it. */
    if (txn->decision.body_state != BODY_STATE_UNREAD)
        body_digester_add(&idempotent->body, txn->decision.body_start, txn->decision.body_status != 413);
    describe(idempotent);
    ask_store(idempotent);
}

void transaction_recall(struct transaction *txn)
{
    char text[IDEMPOTENCY_KEY_MOST];
    const struct span key = idempotency_key_read(txn->decision.request, text);
    assert(!txn->idempotent);
    if (key.len)
        look_up(txn, key);
    else
        transaction_reject(txn, 400,
                           "Idempotency-Key must be one value of 1 to 255 characters, bare or in quotes.");
}
