#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "gateway/idempotent.h"

/* The longest body that is read to tell a request from another caller's with the same key. */
enum { DUPLICATE_BODY_MOST = 1 << 20 };

void recall_reject(struct transaction *txn, unsigned status, const char *detail)
{
    idempotent_count(txn, status == 503   ? IDEMPOTENT_UNRECORDED
                          : status == 410 ? IDEMPOTENT_GONE
                                          : IDEMPOTENT_CONFLICT);
    transaction_reject(txn, status, detail);
}

void recall_send_head(struct transaction *txn, struct http_head head, struct span lines, struct span added)
{
    struct span name, value;
    size_t count = 0;
    for (struct span rest = lines; http_next_line(&rest, &name, &value);)
        count++;
    head.fields = calloc(count + 1, sizeof *head.fields);
    if (!head.fields) {
        exchange_abort(transaction_exchange(txn));
        return;
    }
    while (http_next_line(&lines, &name, &value))
        http_add_field(&head, name, value);
    transaction_send_head(txn, &head, added);
    free(head.fields);
}

struct span recall_key_notice(const struct transaction *txn)
{
    const struct idempotent *idempotent = txn->idempotent;
    if (!idempotent)
        return txn->settings.idempotency == IDEMPOTENCY_OFF ? IDEMPOTENCY_NOTICE("off")
                                                            : IDEMPOTENCY_NOTICE("safe-method");
    if (idempotent->attempt.key_is_random || idempotent->attempt.has_issued_key)
        return SPAN("");
    return idempotent->by_address ? IDEMPOTENCY_NOTICE("by-address") : IDEMPOTENCY_NOTICE("by-credential");
}

/* The request's body */

void recall_note_body(struct idempotent *idempotent)
{
    if (!idempotent->claimed || !idempotent->body.ended)
        return;
    idempotent->query.mine.body = body_digester_print(&idempotent->body);
    idempotent->records->note_body(idempotent->records, &idempotent->query);
}

void recall_request_body(struct exchange *exchange, struct span piece, bool last)
{
    struct idempotent *idempotent = transaction_of(exchange)->idempotent;
    if (!idempotent)
        return;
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
    idempotent->query.mine.body = body_digester_print(&idempotent->body);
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
        txn->admitted = transaction_claim;
        transaction_admit(txn);
    }
}

static void recalled(struct record_query *query)
{
    struct idempotent *idempotent = idempotent_of(query);
    struct transaction *txn = idempotent->txn;
    transaction_read_clock(txn);
    if (!idempotent_interrupted(idempotent))
        act_on_record(idempotent);
    exchange_release(transaction_exchange(txn));
}

static void ask_store(struct idempotent *idempotent)
{
    idempotent->query.answered = recalled;
    exchange_hold(transaction_exchange(idempotent->txn));
    record_submit(idempotent->records, &idempotent->query, RECORD_RECALL);
}

/* The cap goes with the budget, so inventing credentials buys no more room than it buys requests. */
static uint64_t capped_caller(const struct transaction *txn)
{
    char text[SUBJECT_TEXT_SIZE];
    const struct principal *principal = &txn->caller.principals[0];
    const struct span subject = principal->kind == PRINCIPAL_ADDRESS
                                    ? address_subject(&txn->caller.address, text)
                                    : principal->subject;
    return hash_span(subject, 0) % INT64_MAX + 1;
}

/* An exempt request has no caller as far as budgets go, but its records belong to its key all the same. */
static void find_issued_key(struct attempt *attempt, const struct transaction *txn)
{
    struct issued_key key;
    if (txn->caller.principals[0].kind == PRINCIPAL_KEY) {
        attempt->has_issued_key = true;
        attempt->key_id = txn->key.id;
    }
    for (size_t i = 0; txn->settings.exempt && !attempt->has_issued_key && i < txn->credentials.count; i++) {
        if (keyring_find(attempt->keyring, &txn->credentials.digests[i], &key)) {
            attempt->has_issued_key = issued_key_usable(&key, txn->now.wall_ns / NS_PER_S);
            attempt->key_id = key.id;
        }
    }
}

static struct attempt attempt_of(const struct transaction *txn, struct span key)
{
    struct attempt attempt = {
        .config = txn->config,
        .request = txn->request,
        .address = &txn->caller.address,
        .key = key,
        .key_is_random = idempotency_key_is_random(key),
        .keyring = txn->worker->keyring,
        .scratch = txn->worker->scratch,
    };
    attempt.credentials = exact_credentials(&attempt);
    find_issued_key(&attempt, txn);
    return attempt;
}

/* The alias is where the record lies if it was made before the credential was imported as a key, or by
 * version 1. */
static void describe(struct idempotent *idempotent)
{
    struct record_query *query = &idempotent->query;
    const struct fingerprint print = fingerprint_of(&idempotent->attempt);
    query->id = print.id;
    query->signature = print.signature;
    query->mine.fingerprint.head = print.head;
    query->mine.request = exact_print_of(&idempotent->attempt).request;
    idempotent->by_address = print.by_address;

    struct attempt before = idempotent->attempt;
    before.has_issued_key = false;
    const struct exact_print exact = exact_print_of(&before);
    query->alias.id = exact.has_owner ? exact.id : print.id;
    query->alias.request = exact.request;
    idempotent->alias_head = idempotent->attempt.has_issued_key ? fingerprint_of(&before).head : print.head;
}

static void look_up(struct transaction *txn, struct span key)
{
    const struct attempt attempt = attempt_of(txn, key);
    /* A credential may be an issued key that could not be read, whose records are under its id. */
    const bool unread = txn->unsure || (attempt.credentials.count && !keyring_complete(attempt.keyring));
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
    idempotent->query.caller = capped_caller(txn);
    idempotent->query.caps = txn->config->idempotency_caps;
    body_digester_init(&idempotent->body, http_value(txn->request, FIELD_CONTENT_TYPE));
    describe(idempotent);
    ask_store(idempotent);
}

bool transaction_recall(struct transaction *txn)
{
    const struct http_head *request = txn->request;
    if (!idempotency_key_present(request)) {
        if (txn->settings.idempotency != IDEMPOTENCY_REQUIRED || txn->settings.exempt ||
            (request->method != METHOD_POST && request->method != METHOD_PATCH))
            return false;
        transaction_reject(txn, 400,
                           "This request needs an Idempotency-Key header: a new random value, which "
                           "its retries repeat.");
        return true;
    }
    if (!recall_applies(txn))
        return false;
    char text[IDEMPOTENCY_KEY_MOST];
    const struct span key = idempotency_key_read(request, text);
    if (key.len)
        look_up(txn, key);
    else
        transaction_reject(txn, 400,
                           "Idempotency-Key must be one value of 1 to 255 characters, bare or in quotes.");
    return true;
}
