/* One request's way through the gateway. What is decided about it is in policy/decision.h. The stages here
 * wait for what the decision needs, and answer. Each ends by answering the client or by starting the next.
 *
 *   admit      advances the decision; may wait for the keys, the body, the store or a place in a queue
 *   defer      keeps a flood's refusal waiting while the worker has other callers
 *   recall     on the way, finds the record of an idempotent request (idempotent.h)
 *   send       after admit, waits for a seat if the upstream has a capacity
 *   claim      then makes that record
 *   forward    sends the request to the upstream
 *   filters/   settle the charges, save the reply and add the budget headers, as the response passes
 *   event      tells usage, when all is over
 *
 * A transaction lives in its exchange's memory, which is reused and not zeroed: see transaction_begin. */
#pragma once

#include "gateway/capacity/gates.h"
#include "gateway/flood/flood.h"
#include "gateway/jwt_wait.h"
#include "gateway/key_wait.h"
#include "gateway/queue.h"
#include "policy/settle.h"
#include "proxy/exchange.h"
#include "usage/usage.h"

/* For the gateway's own listeners, and for `decisions`. The context of both is the struct worker. */
extern const struct exchange_handler gateway_handler;
extern const struct exchange_handler decisions_handler;

/* What to tell a client whose query is `unavailable`. */
const char *unavailable_detail(const struct config *config);

enum transaction_wait {
    WAITING_FOR_NOTHING,
    WAITING_FOR_KEYS,
    WAITING_FOR_JWT,
    WAITING_FOR_STORE,
    WAITING_IN_QUEUE,
    WAITING_FOR_SEAT,
    WAITING_DEFERRED
};

struct transaction;
typedef void transaction_stage(struct transaction *txn);

struct transaction {
    struct worker *worker;
    struct generation *generation;    /* kept until the transaction is finished */
    struct weir_time now;             /* the latest reading of the clock */
    transaction_stage *admitted;      /* the stage after admit */
    transaction_stage *resume;        /* the stage after the wait */
    struct idempotent *idempotent;    /* NULL for most */
    struct metered_response *metered; /* these two belong to their filters */
    struct provider_response *from_provider;
    int shown;            /* the charge that the answer describes, from answer_shown */
    uint8_t waiting;      /* enum transaction_wait */
    uint8_t outcome;      /* enum usage_outcome */
    uint8_t filters;      /* a bit for each filter_id that applies */
    bool counted;         /* usage gets an event; false for the gateway's own pages */
    bool has_seat;        /* or waits for one */
    bool refusal_counted; /* its refusal has been counted towards a flood */
    bool is_flood;        /* so its work keeps no other flood waiting */
    uint8_t claims;       /* times that it has claimed a place in a full queue */

    /* transaction_begin zeroes only what is above. */
    struct waiter waiter;
    union {
        struct key_waiter key_waiter;
        struct jwt_waiter jwt_waiter;
    };
    transaction_stage *screened; /* the stage after transaction_screen */
    struct deferral deferral;
    struct decision decision;
    struct seat seat; /* last, as few requests touch it */
};

static inline struct transaction *transaction_of(struct exchange *exchange)
{
    return exchange_state(exchange);
}

static inline struct exchange *transaction_exchange(struct transaction *txn)
{
    return exchange_of_state(txn);
}

/* Brings `now` up to date, and returns it. */
static inline struct weir_time transaction_read_clock(struct transaction *txn)
{
    return txn->now = weir_now();
}

/* transaction.c */

/* Sets up the transaction of a new exchange. The other two are both handlers' `abandoned` and `finished`. */
struct transaction *transaction_begin(struct exchange *exchange, bool forwards);
void transaction_abandoned(struct exchange *exchange);
void transaction_finished(struct exchange *exchange);

/* Answers /_weir/healthz and /_weir/readyz. False for any other path. */
bool transaction_answer_probe(struct transaction *txn);

/* admit.c */

extern const struct decision_hooks transaction_hooks;

/* Advances the decision and charges it. Then it goes on to `admitted`, or answers. */
void transaction_admit(struct transaction *txn);

/* Charges the same plan again, after a refusal or a refund, and goes on as transaction_admit does. */
void transaction_retry(struct transaction *txn);

/* Answers a step that is a rejection. For DECISION_NEEDS_KEYS or _JWT it waits, and then runs `again`. */
void transaction_turn_away(struct transaction *txn, enum decision_step step, transaction_stage *again);

/* Charges the plan. True if the verdict is in; otherwise `later` runs then, unless the client leaves. */
bool transaction_charge(struct transaction *txn, transaction_stage *later);

/* Shows the decision a piece of the request's body. False if that has ended the request. */
bool transaction_scan_body(struct transaction *txn, struct span piece, bool last);

/* `resume` runs when the wait is ended, which needs no hold on the exchange. */
void transaction_begin_wait(struct transaction *txn, enum transaction_wait wait, transaction_stage *resume);
void transaction_end_wait(struct transaction *txn, enum transaction_wait wait);

/* Ends whatever admit is waiting for, and gives back what it charged. */
void transaction_withdraw(struct transaction *txn);

/* turn.c: for a plan that `may_queue` */

/* For an allowed verdict. `later` runs when its turn comes; if another tenant takes its place, it is retried.
 */
void transaction_await_turn(struct transaction *txn, transaction_stage *later);

/* Whether a refusal is only by full queues, in which another tenant might have to give way. */
bool transaction_lacks_only_places(const struct transaction *txn);

/* For a refusal. True if tenants with more places have to give way, and the charge is then retried. */
bool transaction_claim_place(struct transaction *txn);

/* Before a charge. Another gateway cannot displace this one's requests, so in a fleet a tenant that keeps a
 * queue full must leave as many places free as it holds here. */
void transaction_leave_places(struct transaction *txn);

/* defer.c */

/* Counts a refusal, once for a transaction. True if its caller is a flood and must wait: `later` runs then,
 * unless the client leaves. It should decide afresh, so that the answer is true when it is sent. */
bool transaction_defer(struct transaction *txn, transaction_stage *later);
void transaction_cancel_deferral(struct transaction *txn);

/* These count an allowed verdict, and a piece of either body, as work that floods must give way to. */
void transaction_note_admitted(struct transaction *txn);
void transaction_note_transfer(struct transaction *txn);

/* shares.c */

/* Tells the exchange whose it is, once the decision has found the caller. */
void transaction_name_tenant(struct transaction *txn);

/* The handler's `buffered`. */
size_t transaction_buffered(struct exchange *exchange);

/* Refuses a banned or spent caller before its body is kept. Otherwise it goes on to `next`. */
void transaction_screen(struct transaction *txn, transaction_stage *next);

/* reply.c */

/* The exchange's scratch buffer, holding the transaction's budget fields, for more to be added. Sets
 * `shown`. */
struct buf *transaction_budget_fields(struct transaction *txn);

/* Answers with a problem, the budget fields and CORS; 409 and 503 also get `Retry-After: 1`. Before admit, it
 * reads the budgets and spends nothing. `detail` must last as long as the transaction. */
void transaction_reject(struct transaction *txn, unsigned status, const char *detail);
void transaction_fail(struct transaction *txn, enum problem problem);

/* The handler's `restate_error`: on a route with `llm`, errors are in that API's shape. */
bool transaction_restate_error(struct exchange *exchange, unsigned status, struct span *fields,
                               struct span *body);

/* Answers a verdict that was not `allowed`. */
void transaction_refuse(struct transaction *txn);

/* send.c */

/* Follows admit, and goes on to claim or forward. */
void transaction_send(struct transaction *txn);

/* Both need `has_seat`. The second is for a request that will not be sent, and gives back what it charged. */
void transaction_leave_seat(struct transaction *txn);
void transaction_give_up_seat(struct transaction *txn);

/* forward.c */

void transaction_forward(struct transaction *txn);

/* Appends the X-Weir- fields that name an issued key or a user. */
void transaction_put_key_fields(struct buf *out, const struct transaction *txn);

/* holder.c */

/* Answers for the key holder's page and /_weir/usage. False for a path outside /_weir. */
bool transaction_answer_holder(struct transaction *txn);

/* event.c */

void describe_caller(struct usage_event *event, const struct decision *decision);
void transaction_report(struct transaction *txn, unsigned status);

/* statement.c */

void describe_statement(struct usage_event *event, struct transaction *txn);

/* subprotocols.c */

/* Has the upstream offered the request's subprotocols, without a key that Weir made. */
void transaction_forward_subprotocols(struct transaction *txn);

/* For a 101 that names no subprotocol, which a browser refuses if it offered any. If a key was among them,
 * this names one. */
void transaction_choose_subprotocol(struct buf *fields, const struct transaction *txn);

/* withhold.c */

/* For an upstream with `set_headers`. Subprotocols are left to subprotocols.c. */
void transaction_withhold_credentials(struct transaction *txn);
