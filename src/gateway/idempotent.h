/* What the stages recall and claim keep for a request that has an Idempotency-Key. Other requests have none.
 *
 *   recall   looks for a record
 *   repeat   if there is one: admits the request at a cost of 1, and answers it from the record
 *   claim    after admit: makes the record, forwards, and saves the reply before its last byte leaves. */
#pragma once

#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "http/idempotence.h"
#include "policy/fingerprint/body.h"
#include "policy/fingerprint/fingerprint.h"
#include "policy/fingerprint/key.h"
#include "replies/records.h"

#define CANNOT_RECORD "The request cannot be recorded for its Idempotency-Key just now, so it was not run."

/* It is allocated, since it outlives a transaction that is aborted while it has the claim. */
struct idempotent {
    struct transaction *txn; /* NULL once that is finished */
    struct record_client *records;
    struct record_query query;

    struct attempt attempt; /* good while there is a transaction */
    char key[IDEMPOTENCY_KEY_MOST];
    struct digest alias_head; /* the print's head under `query.alias` */
    bool by_address;

    struct body_digester body;
    bool comparing; /* a repeat, waiting for the body's end */

    bool claimed; /* and not yet being concluded */

    /* What the client gets once the conclusion is stored: one of these, and then the end. */
    enum problem problem;
    bool holds_head, holds_byte;
    char last_byte;
    struct http_head head; /* with no fields: they are in `head_fields` */
    struct buf head_fields, trailers;
    uint64_t unsent; /* of a body whose length is known */
};

static inline struct idempotent *idempotent_of(struct record_query *query)
{
    return CONTAINER_OF(query, struct idempotent, query);
}

/* Whether the request ended, or failed, while the store was busy with it. */
static inline bool idempotent_interrupted(const struct idempotent *idempotent)
{
    return transaction_exchange(idempotent->txn)->over || idempotent->problem;
}

static inline void idempotent_count(const struct transaction *txn, enum idempotent_outcome outcome)
{
    atomic_fetch_add_explicit(&txn->worker->idempotent[outcome], 1, memory_order_relaxed);
}

/* recall.c */

/* Whether the request is to run at most once. It needs only `settings`. */
static inline bool recall_applies(const struct transaction *txn)
{
    return idempotency_key_present(txn->request) && txn->settings.idempotency != IDEMPOTENCY_OFF &&
           !http_request_safe(txn->request);
}

/* As transaction_reject, and counts it: 409, 410, 422 or 503. */
void recall_reject(struct transaction *txn, unsigned status, const char *detail);

/* Follows identify. False if the request is none of its business, and goes on to admit as any other. */
bool transaction_recall(struct transaction *txn);

#define IDEMPOTENCY_NOTICE(text) SPAN("X-Weir-Idempotency: " text "\r\n")

/* For a request with a key: the field that says that the key does not protect it, or only in part, or
 * nothing. */
struct span recall_key_notice(const struct transaction *txn);

static inline struct span recall_notice(const struct transaction *txn)
{
    return idempotency_key_present(txn->request) ? recall_key_notice(txn) : (struct span){0};
}

/* The handler's `request_body`. */
void recall_request_body(struct exchange *exchange, struct span piece, bool last);

/* Tells the store of the body, if that has ended and the record is claimed. */
void recall_note_body(struct idempotent *idempotent);

/* As transaction_send_head, for a head whose fields are given as lines. */
void recall_send_head(struct transaction *txn, struct http_head head, struct span lines, struct span added);

/* repeat.c */

/* Admits and answers a repeat of `query.found`, or a RECORD_DUPLICATE. */
void repeat_admit(struct idempotent *idempotent);

/* Answers one that was `comparing`. */
void repeat_answer(struct idempotent *idempotent);

/* claim.c */

/* Follows admit, and goes on to forward. */
void transaction_claim(struct transaction *txn);

/* For a transaction that has `idempotent`, these take the place of sending the response. */
void claim_response(struct transaction *txn, const struct http_head *head);
void claim_response_body(struct transaction *txn, struct span piece);
void claim_response_end(struct transaction *txn, struct span trailers);

/* True if it has put off the answer to a failure, and will give it itself. */
bool claim_failed(struct transaction *txn, enum problem problem);

/* Lets go of `idempotent` as the transaction finishes. */
void claim_finished(struct transaction *txn);
