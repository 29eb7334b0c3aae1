/* One request's way through the gateway. Each stage has a file, and ends by answering the client or by
 * handing the transaction to the next; transaction.c holds the order.
 *
 *   identify   the route's settings, the address and the caller; may wait for the keys
 *   recall     finds a repeat of an idempotent request (idempotent.h)
 *   admit      charges the budgets; may wait for the body, the store or a place in a queue
 *   claim      records an idempotent request, and later its reply
 *   forward    to the upstream, and its response back
 *   settle     the final cost, refunds, and freed slots
 *   record     tells usage, when all is over
 *
 * A transaction is its exchange's state, and starts out uncleared. */
#pragma once

#include "budgets/budgets.h"
#include "gateway/key_wait.h"
#include "gateway/queue.h"
#include "keys/keyring.h"
#include "policy/credentials.h"
#include "policy/method.h"
#include "policy/plan.h"
#include "proxy/exchange.h"
#include "usage/usage.h"

/* For the gateway's own listeners, and for `decisions`. The context of both is the struct worker. */
extern const struct exchange_handler gateway_handler;
extern const struct exchange_handler decisions_handler;

enum identity {
    IDENTITY_ACCEPTED,
    IDENTITY_MISSING,   /* under `auth: required`, as is the next */
    IDENTITY_UNKNOWN,   /* a credential that is no issued key */
    IDENTITY_ENDED,     /* a revoked or expired key */
    IDENTITY_AMBIGUOUS, /* more credentials than a caller may have */
    IDENTITY_UNSURE,    /* the keys could not be read */
    IDENTITY_NO_MEMORY, /* the credentials could not be decoded */
    IDENTITY_PENDING,   /* the keyring must catch up first */
};

#define STORE_UNAVAILABLE "The store that holds the budgets is not answering. Try again shortly."
#define AMBIGUOUS_PATH                                                                                       \
    "This path can be read in too many ways. Send it without dot segments or encoded slashes."

enum transaction_wait { WAITING_FOR_NOTHING, WAITING_FOR_KEYS, WAITING_FOR_STORE, WAITING_IN_QUEUE };

/* A gRPC response's head is always a 200, and its outcome may still be to come. */
enum transaction_settling { STATUS_UNKNOWN, STATUS_MAY_TRAIL, STATUS_SETTLED };

/* Whether the body is searched for a _method, and if so whether admit has yet to wait for its start, is
 * waiting, or is past that. */
enum transaction_scanning { SCAN_NOTHING, SCAN_AHEAD, SCAN_PEEKING, SCAN_ALONG };

struct transaction {
    struct worker *worker;
    struct generation *generation; /* kept until the transaction is finished */
    const struct policy *policy;
    const struct config *config;
    const struct http_head *request; /* the one being judged */
    uint64_t began_ns;
    struct weir_time now; /* the latest reading of the clock */

    void (*start)(struct transaction *txn);    /* where it begins again after waiting for the keys */
    void (*admitted)(struct transaction *txn); /* the stage after admit */
    void (*decided)(struct transaction *txn);  /* what follows the store's answer */

    uint8_t waiting;       /* enum transaction_wait */
    uint8_t outcome;       /* enum usage_outcome */
    bool recorded;         /* it counts in usage, as the gateway's own pages do not */
    bool peer_trusted;     /* what it says in X-Forwarded-* is believed */
    bool preflight;        /* charged to the preflight budget alone */
    bool unproven;         /* has a credential of the upstream's that is not known to work */
    bool unsure;           /* has a credential that may be a key which could not be read */
    bool has_verdict;      /* `plan` has been decided */
    uint8_t settling;      /* enum transaction_settling */
    uint8_t scanning;      /* enum transaction_scanning */
    uint16_t body_methods; /* the overrides in the body that `settings` allow for */
    uint16_t rejection;    /* the status that transaction_reject will answer with */
    const char *detail;    /* and its reason */
    uint64_t
        cost; /* what admit charges: the route's, unless an earlier stage changes it; later, as settled */
    uint64_t awaited_ns; /* the `since_ns` of its latest wait for the keys */
    struct waiter waiter;
    struct span body; /* if a limit needed it */

    const struct digest *not_callers; /* a credential in the request that is the proxy's own, or NULL */

    struct idempotent *idempotent; /* NULL for most */

    struct budget_query query;
    struct key_waiter key_waiter;
    struct credentials credentials;
    struct issued_key key; /* if the first principal is PRINCIPAL_KEY */
    struct caller caller;
    struct route_settings settings;
    struct plan plan;
    struct method_scan method_scan; /* unless SCAN_NOTHING */
    struct budget_query failure;    /* counts the upstream's 401 */
};

static inline struct transaction *transaction_of(struct exchange *exchange)
{
    return exchange_state(exchange);
}

static inline struct exchange *transaction_exchange(struct transaction *txn)
{
    return exchange_of_state(txn);
}

/* Whether the outcomes in `plan` are there to be read. */
static inline bool transaction_has_budgets(const struct transaction *txn)
{
    return txn->has_verdict && !txn->query.unavailable;
}

/* The time from the decision to `now`. */
static inline uint64_t transaction_elapsed_ns(const struct transaction *txn)
{
    return txn->now.steady_ns - MIN(txn->now.steady_ns, txn->query.decided_at.steady_ns);
}

/* transaction.c */

/* Sets up the transaction of a new exchange, with an anonymous caller. The handler's last hooks are the next
 * two. */
struct transaction *transaction_begin(struct exchange *exchange);
void transaction_abandoned(struct exchange *exchange);
void transaction_finished(struct exchange *exchange);

/* Brings `now` up to date. */
void transaction_read_clock(struct transaction *txn);

/* Answers /_weir/healthz and /_weir/readyz. False for any other path. */
bool transaction_answer_probe(struct transaction *txn);

/* identify.c */

/* Sets `settings`, `cost` and `caller`. False if it has turned the request away. */
bool transaction_identify(struct transaction *txn);

/* The part of that which sets `caller` as `auth` would have it. It answers nothing. */
enum identity transaction_find_caller(struct transaction *txn, enum auth_mode auth);

/* Answers a caller who was not accepted: 401 as a rule, and 429 once its address has failed too often. For
 * IDENTITY_PENDING it waits, and then calls `start`. */
void transaction_turn_away(struct transaction *txn, enum identity identity);

/* override.c */

/* Sets `settings`, and returns what routes_match does. */
bool transaction_match_routes(struct transaction *txn);

/* The next two are for a transaction that is `scanning`. */

/* True if it has taken the transaction over, to read the body or to judge it anew. It then calls
 * transaction_admit again, unless the request is turned away. */
bool transaction_follow_body_method(struct transaction *txn);

/* False if it has ended the request, which was admitted without meeting the settings of a method that its
 * body names. */
bool transaction_scan_body(struct transaction *txn, struct span piece, bool last);

/* admit.c */

/* Charges `cost`, and goes on to `admitted` or answers 429. */
void transaction_admit(struct transaction *txn);

/* Has `plan` decided. True if that is done; otherwise `later` is called when it is, unless the client leaves
 * first. */
bool transaction_decide(struct transaction *txn, void (*later)(struct transaction *txn));

/* Makes `plan` the request's charges, or with `reading` the same at no cost. */
enum plan_fault transaction_plan(struct transaction *txn, bool reading);

/* A key_test for a transaction: it finds issued keys, and the credentials that the request presents. */
bool transaction_finds_key(const void *context, struct span value);

/* Runs a stage when a wait is over, from outside the exchange's own hooks. */
void transaction_resume(struct transaction *txn, void (*stage)(struct transaction *txn));

/* Ends whatever identify or admit is waiting for, and gives back what it charged. */
void transaction_withdraw(struct transaction *txn);

/* reply.c */

/* The exchange's scratch buffer, holding the transaction's budget fields, for more to be added. */
struct buf *transaction_budget_fields(struct transaction *txn);

/* Answers with a problem, the budget fields and CORS; 409 and 503 also get `Retry-After: 1`. Before admit, it
 * reads the budgets and spends nothing. `detail` must last as long as the transaction. */
void transaction_reject(struct transaction *txn, unsigned status, const char *detail);

/* Answers a verdict that was not `allowed`. */
void transaction_refuse(struct transaction *txn);

/* Sends the head of a response from the upstream, with our budget fields in place of its own, and `added`. */
void transaction_send_head(struct transaction *txn, const struct http_head *head, struct span added);

/* forward.c */

void transaction_forward(struct transaction *txn);

/* Appends X-Weir-Key-Id, -Account and -Tier, for an issued key. */
void transaction_put_key_fields(struct buf *out, const struct transaction *txn);

/* settle.c */

/* Applies `refund` and `cost_header` for a response's status and head, which is NULL for an error of our own.
 * Only the first status counts: what goes wrong after it changes no charge. */
void transaction_settle(struct transaction *txn, unsigned status, const struct http_head *response);

/* For STATUS_MAY_TRAIL: a gRPC call has been given a message, so it stands as a 200. */
void transaction_settle_message(struct transaction *txn);

/* Applies a gRPC status or a `cost_header` that comes as a trailer. */
void transaction_settle_trailers(struct transaction *txn, struct span trailers);

/* Gives back everything, for a request that will not reach the upstream after all. */
void transaction_refund(struct transaction *txn);

/* Frees the slots of `concurrent` limits. Harmless when repeated. */
void transaction_free_slots(struct transaction *txn);

/* holder.c */

/* Answers for the key holder's page and /_weir/usage. False for a path outside /_weir. */
bool transaction_answer_holder(struct transaction *txn);

/* event.c */

void transaction_report(struct transaction *txn, unsigned status);
