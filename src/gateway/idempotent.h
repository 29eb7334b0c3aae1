/* What is kept for a request that has an Idempotency-Key. Other requests have none.
 *
 *   recall       looks for a record
 *   repeat       if there is one: admits the request at a cost of 1, and answers it from the record
 *   claim        if not, after admit: makes the record, and forwards
 *   save_reply   the filter that saves the reply before its last byte leaves */
#pragma once

#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "policy/fingerprint/body.h"
#include "policy/fingerprint/fingerprint.h"
#include "replies/records.h"

#define CANNOT_RECORD "The request cannot be recorded for its Idempotency-Key just now, so it was not run."

/* It is allocated, since it outlives a transaction that is aborted while it has the claim. */
struct idempotent {
    struct transaction *txn; /* NULL once that is finished */
    struct record_client *records;
    struct record_query query;

    struct attempt attempt; /* good while there is a transaction */
    char key[IDEMPOTENCY_KEY_MOST];
    struct digest alias_head; /* the fingerprint's head under `query.alias` */
    bool by_address;

    struct body_digester body;
    bool comparing; /* a repeat, waiting for the body's end */
    bool replayed;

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

/* As transaction_reject, and counts it: 409, 410, 422 or 503. */
void recall_reject(struct transaction *txn, unsigned status, const char *detail);

/* For DECISION_NEEDS_RECORD. It goes back to admit, or answers. */
void transaction_recall(struct transaction *txn);

#define IDEMPOTENCY_NOTICE(text) SPAN("X-Weir-Idempotency: " text "\r\n")

/* For a request with a key: the field that says that its reply is a replay, or that the key protects it only
 * in part or not at all. Empty otherwise. */
struct span recall_notice(const struct transaction *txn);

void recall_request_body(struct idempotent *idempotent, struct span piece, bool last);

/* Tells the store of the body, if that has ended and the record is claimed. */
void recall_note_body(struct idempotent *idempotent);

/* repeat.c */

/* Admits and answers a repeat of `query.found`, or a RECORD_DUPLICATE. */
void repeat_admit(struct idempotent *idempotent);

/* Answers one that was `comparing`. */
void repeat_answer(struct idempotent *idempotent);

/* claim.c */

/* Follows admit, and goes on to forward. */
void transaction_claim(struct transaction *txn);

/* filters/save_reply.c */

/* Lets go of `idempotent` as the transaction finishes. */
void saved_reply_finish(struct transaction *txn);
