/* The listener that gives verdicts without proxying. decisions.c checks the token and picks the endpoint. */
#pragma once

#include "gateway/transaction.h"
#include "policy/description.h"
#include "policy/question.h"

struct decisions_transaction {
    struct transaction txn; /* first, so that transaction_of finds it */
    struct digest token;
    struct http_head described; /* /forward-auth: the request that is being asked about */
    /* /v1/decide. The buffers are borrowed from the worker. */
    bool is_batch;
    size_t answered;
    struct buf questions; /* of struct question */
    struct buf answers;
    char subject[QUESTION_SUBJECT_SIZE];
    char account[QUESTION_NAME_MAX];
};

static inline struct decisions_transaction *decisions_transaction_of(struct transaction *txn)
{
    return CONTAINER_OF(txn, struct decisions_transaction, txn);
}

/* Judges the request that another proxy describes, as the gateway would judge its own. */
void forward_auth_serve(struct decisions_transaction *asking);

/* Decides the questions in the request's body, one by one. */
void decide_serve(struct decisions_transaction *asking);
void decide_finish(struct decisions_transaction *asking);
