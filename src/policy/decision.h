/* All that is decided about one request, from its facts and a time. The gateway, /forward-auth and /v1/decide
 * share it. Nothing here waits: where it needs more, it says what, and its owner comes back with that.
 *
 *   decision_init      the request and its peer
 *   decision_advance   the routes' settings, the caller and the charges; or a rejection, or what it needs
 *   decision_charge    the verdict of the budgets
 *   decision_settle    refunds and the final cost, from the response (settle.h) */
#pragma once

#include "bans/follower.h"
#include "budgets/budgets.h"
#include "http/idempotence.h"
#include "policy/credentials.h"
#include "policy/fingerprint/key.h"
#include "policy/key_need.h"
#include "policy/metering.h"
#include "policy/plan.h"
#include "routes/method.h"

enum decision_step {
    DECISION_READY,           /* `plan` is ready for decision_charge */
    DECISION_REJECTED,        /* see `rejection` */
    DECISION_UNAUTHENTICATED, /* the same, but charge first: a ban or too many failures make it 429 */
    /* After each of these, call decision_advance again. */
    DECISION_NEEDS_KEYS,       /* wait until the keyring has tried to catch up with `keys_since_ns` */
    DECISION_NEEDS_JWT,        /* have the policy's verifier check `*unchecked` */
    DECISION_NEEDS_RECORD,     /* look up the Idempotency-Key; for a repeat, call decision_repeat */
    DECISION_NEEDS_BODY_START, /* show up to FIELD_MAX_BODY bytes to decision_scan_body */
    DECISION_NEEDS_BODY,       /* give up to `max_body_read` bytes to decision_set_body */
};

#define BODY_TOO_LONG "This endpoint takes a body of at most "

enum decision_phase {
    PHASE_NEW,
    PHASE_OVERRIDDEN, /* the body names another method, so the routes and the caller must be found again */
    PHASE_IDENTIFIED,
    PHASE_HAS_BODY,
};

/* How far the search of the body for a _method has come. */
enum decision_scanning {
    SCAN_NOTHING, /* there is no search */
    SCAN_AHEAD,   /* the body's start is yet to be asked for */
    SCAN_PEEKING, /* the request waits for it */
    SCAN_ALONG,   /* the rest is searched as it is forwarded */
};

/* A gRPC response's head is always a 200, and its real status may be in its trailers. */
enum decision_settling { STATUS_UNKNOWN, STATUS_MAY_TRAIL, STATUS_SETTLED };

struct decision;

/* For budgets that answer later. */
struct decision_hooks {
    void (*verdict_came)(struct decision *decision);    /* after decision_charge */
    void (*failure_counted)(struct decision *decision); /* after settling: call decision_settle_failure */
};

/* All of it must outlive the decision. */
struct decision_input {
    const struct policy *policy;
    struct keyring *keyring;
    struct ban_reader *bans; /* may be NULL */
    struct budget_client *budgets;
    const struct decision_hooks *hooks; /* NULL if the budgets always answer at once */
    struct buf *scratch;                /* an array of two */
    const struct http_head *request;
    const struct ip *peer;
    bool forwards; /* the request is to be proxied, so it needs an upstream, and may need a record */
};

/* It points into itself, so it is not copied. */
struct decision {
    const struct policy *policy;
    const struct config *config;
    struct keyring *keyring;
    struct ban_reader *bans;
    struct budget_client *budgets;
    const struct decision_hooks *hooks;
    struct buf *scratch;
    const struct http_head *request;
    uint64_t began_ns;
    bool forwards;
    bool peer_trusted; /* what it says in X-Forwarded-* is believed */

    uint8_t phase;        /* enum decision_phase */
    uint8_t scanning;     /* enum decision_scanning */
    uint8_t settling;     /* enum decision_settling */
    uint8_t body_state;   /* enum body_state */
    uint8_t auth_met;     /* the enum auth_mode that `caller` was accepted under, or AUTH_UNSET */
    bool knows_caller;    /* so conditions may ask about it */
    bool preflight;       /* charged to the preflight budget alone */
    bool unproven;        /* has a credential of the upstream's that is not known to work */
    bool unsure;          /* has a credential that may be a key which could not be read */
    bool has_verdict;     /* the budgets have answered `query` */
    bool cost_in_trailer; /* the response has promised that */
    bool is_repeat;       /* of an idempotent request, so it is not forwarded */
    bool is_metered;      /* `metering` is in use */
    uint8_t jwt_count;
    bool is_withdrawn;       /* by decision_refund */
    uint16_t settled_status; /* 0 until a status has been settled */
    uint16_t body_methods;   /* the overrides in the body that `settings` allow for */
    uint16_t body_status;    /* 413 or 415, if the body cannot be read */
    enum key_need key_need;
    uint64_t keys_since_ns, keys_awaited_ns; /* how fresh the keyring must be, and what it last waited for */
    uint64_t banned_until_ms;                /* by hand; or 0 */
    uint64_t cost;                           /* what is charged; later, what was settled */
    struct span body;                        /* if a limit or a condition needed it */
    struct span body_start; /* all that had been read of it by then, whether or not it can be understood */
    uint64_t settled_ns, freed_ns; /* when a charge last changed, and when its slots were freed; or 0 */
    struct condition_notes *notes; /* NULL unless there is an access log, or the request is from one */
    /* Set for a request from a log, which has no credentials to look up. It replaces an anonymous caller's
     * principals, or returns false if the request's credential was turned down. */
    bool (*name_caller)(struct decision *decision, enum auth_mode auth);
    const struct digest *not_callers;        /* a credential in the request that is the asking proxy's own */
    const struct digest *unknown_credential; /* one that is no issued key, and was counted by address */
    const struct jwt *user;                  /* the first token that was accepted, even on an exempt route */
    struct {
        unsigned status;
        uint32_t retry_after_s; /* of a 503, if it is over 1 */
        bool is_over_capacity;  /* of a 503, which then has that problem type */
        const char *detail;
    } rejection;

    /* From here on, decision_init sets only what may be read. */
    struct budget_query query;
    struct credentials credentials;
    /* Held: the credentials that name an issuer of ours. The holder's page looks for them twice. */
    struct jwt *jwts[2 * CALLER_MAX_PRINCIPALS], **unchecked;
    struct issued_key key; /* if the first principal is PRINCIPAL_KEY */
    struct caller caller;
    struct route_settings settings;
    struct plan plan;
    struct method_scan method_scan; /* unless SCAN_NOTHING */
    struct budget_query failure;    /* counts the upstream's 401 */
    struct metering metering;
    struct condition_notes own_notes;
    char detail[sizeof BODY_TOO_LONG + U64_DIGITS + sizeof "KiB."]; /* for `rejection` */
};

/* The caller starts out anonymous. */
void decision_init(struct decision *decision, const struct decision_input *input, struct weir_time now);
void decision_fini(struct decision *decision);

/* Goes as far as it can. */
enum decision_step decision_advance(struct decision *decision, struct weir_time now);

/* In place of decision_advance, for a key's holder who asks for their usage: the plan is read-only. */
enum decision_step decision_for_holder(struct decision *decision, struct weir_time now);

/* In place of decision_advance, for a subject that an application names. The texts are as for
 * principal_of_subject. False without memory. */
bool decision_for_subject(struct decision *decision, const struct tier *tier, struct span subject,
                          struct span account, uint64_t cost, struct weir_time now);

/* As routes_match, with what is known so far. */
bool decision_match(const struct decision *decision, struct route_settings *settings);

/* Makes `plan` the request's charges at no cost, so that a rejection can tell how the budgets stand. */
void decision_plan_read_only(struct decision *decision);

/* For the repeat of an idempotent request, which costs 1 and no tokens. The next decision_advance plans anew.
 */
void decision_repeat(struct decision *decision);

/* A `whole` body must last as long as the decision. */
void decision_set_body(struct decision *decision, struct span body, bool whole);

/* Unless SCAN_NOTHING, takes each piece of the body. False if the request was `admitted` already, and the
 * piece names a method with other limits. */
bool decision_scan_body(struct decision *decision, struct span piece, bool last, bool admitted);

/* Whether DECISION_NEEDS_BODY_START has been met early, as no method can come later in the body. */
bool decision_has_body_start(const struct decision *decision);

/* Asks the budgets to charge `plan`, and leaves the verdict in `query`. False if the verdict comes later. */
bool decision_charge(struct decision *decision, struct weir_time now);

/* Whether the outcomes in `plan` are there to be read. */
static inline bool decision_has_budgets(const struct decision *decision)
{
    return decision->has_verdict && !decision->query.unavailable;
}

/* The time since the verdict. */
static inline uint64_t decision_elapsed_ns(const struct decision *decision, struct weir_time now)
{
    return now.steady_ns - MIN(now.steady_ns, decision->query.decided_at.steady_ns);
}

/* Whether the request is to run at most once. */
static inline bool decision_is_idempotent(const struct decision *decision)
{
    return idempotency_key_present(decision->request) && decision->settings.idempotency != IDEMPOTENCY_OFF &&
           !http_request_safe(decision->request);
}

/* `detail` must last as long as the decision. */
static inline enum decision_step decision_reject(struct decision *decision, unsigned status,
                                                 const char *detail)
{
    decision->rejection.status = status;
    decision->rejection.detail = detail;
    return DECISION_REJECTED;
}

/* For the files of this folder */

/* decision.c: rejects a request for its `body_status`. */
enum decision_step decision_reject_body(struct decision *decision);

#define DECISION_AMBIGUOUS                                                                                   \
    "This request can be read in too many ways. Send its path without dot segments or encoded slashes, and " \
    "no repeated "                                                                                           \
    "values."

/* routing.c: sets `settings` and `caller`, and turns away a request that a route denies. */
enum decision_step decision_route(struct decision *decision, struct weir_time now);

/* identify.c: sets `caller`, as `settings.auth` would have it. */
enum decision_step decision_authenticate(struct decision *decision, struct weir_time now);

/* identify.c: in place of that, for an exempt request or a preflight. */
enum decision_step decision_identify_exempt(struct decision *decision, struct weir_time now);

/* override.c: sets `settings`, and returns what routes_match does. */
bool decision_match_routes(struct decision *decision);

/* override.c: brings `body_methods` up to date, and returns whether it has grown. */
bool decision_found_new_methods(struct decision *decision);

/* The bans made by hand, until the decision next waits; NULL if there are none. */
static inline const struct ban_set *decision_bans(const struct decision *decision)
{
    return decision->bans ? ban_reader_set(decision->bans) : NULL;
}

/* bans.c: the longest ban on the caller's principals and credentials, or NULL. */
const struct ban *decision_find_ban(const struct decision *decision, const struct ban_set *bans);

/* bans.c: sets `banned_until_ms`, and returns whether the ban, which may be NULL, is in force. */
bool decision_meets_ban(struct decision *decision, const struct ban *ban, struct weir_time now);

/* bans.c: gives the verdict in place of the budgets. */
void decision_refuse_banned(struct decision *decision, struct weir_time now);
