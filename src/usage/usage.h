/* Counts who spends what, and writes the refusal log and the access log.
 *
 * A worker only appends each finished request to its own recorder. A thread of ours takes the batches and
 * counts them, and another saves the counts every few seconds and rolls them up. usage/report.h reads them
 * back. One `struct usage` serves the whole process and outlives reloads. */
#pragma once

#include "base/error.h"
#include "base/ip.h"
#include "base/log.h"
#include "base/span.h"

struct config;
struct decision;
struct history;
struct keyring;
struct needle;
struct sums;
struct usage;
struct usage_recorder;

enum { USAGE_KEPT_S = 7 * 24 * 3600 };

/* X(constant, name in logs and metrics) */
#define USAGE_OUTCOMES(X)                                                                                    \
    X(USAGE_ADMITTED, "admitted") /* passed the limits, whatever happened next */                            \
    X(USAGE_REFUSED, "refused")   /* got our 429 */                                                          \
    X(USAGE_REJECTED, "rejected") /* turned away for another reason, such as our 401 */                      \
    X(USAGE_EXEMPT, "exempt")     /* on an exempt route: only in the metrics and the access log */

#define X(constant, name) constant,
enum usage_outcome { USAGE_OUTCOMES(X) USAGE_OUTCOME_COUNT };
#undef X

enum usage_caller_kind {
    USAGE_ADDRESS, /* anonymous: named after its address, an IPv6 one after its /64 */
    USAGE_KEY,     /* an issued key: `caller` is its id */
    /* For these, `caller` is the subject's text, KIND:VALUE, which holds no secret. */
    USAGE_CREDENTIAL, /* the upstream's own */
    USAGE_USER,       /* of a verified token */
    USAGE_SUBJECT,    /* named in a request for a decision, whose address is the application's */
};

enum {
    USAGE_CHARGES_MOST = 32,
    USAGE_NEAR_PERMILLE = 800, /* a budget with this much spent is near its limit */
};

/* A budget that a request spent or was refused by. Its subject is a hash, since the header or field that a
 * limit counts by may hold a secret. */
struct usage_charge {
    const char *budget; /* its name in the limiter, which must outlive usage */
    uint64_t subject;
    uint64_t cost, spent; /* the units that the request asked for, and those that it kept once settled */
    uint64_t size;        /* the whole budget */
    uint64_t wall_us;     /* of the decision */
    uint64_t stamp;       /* see budget_stamp */
    uint32_t lapse_s;     /* how long the budget may remember this request */
    uint16_t spent_permille;
    bool refused;
    bool by_address;     /* its subject is the client's address */
    bool shared;         /* other callers may spend it too */
    bool by_all_traffic; /* it is spent by all of the caller's requests, and no others */
};

/* What few requests have. Money is in millionths. */
struct usage_amounts {
    uint64_t input_tokens, cached_tokens, output_tokens, money;
    uint64_t overage, overage_money;
};

/* What a request adds to its caller's statement. */
struct usage_statement {
    uint32_t day; /* see statements/calendar.h */
    bool is_served, is_refused;
    bool stands_alone; /* the event is no request: it adds `amounts` to its caller's statement, and no more */
    bool model_is_priced; /* by its whole name */
    struct span account, model;
    struct usage_amounts amounts;
};

enum usage_label { LABEL_ROUTE, LABEL_TIER, LABEL_UPSTREAM, LABEL_COUNT };

/* The series of the metrics that a configuration's parts count in, by their `index`: see usage/labels.h. */
struct series_numbers {
    uint8_t *of_pattern, *of_tier, *of_upstream;
};

/* One finished request. What does not apply stays zero. Text may hold any bytes, and is cut to a few hundred.
 */
struct usage_event {
    uint64_t wall_ns;     /* when it finished; a time that is a few milliseconds old will do */
    uint64_t duration_ns; /* since its head arrived */
    enum usage_outcome outcome;
    unsigned status; /* as sent to the client; 0 if it left first */
    uint64_t cost;   /* the units that it spent in the end */

    uint8_t series[LABEL_COUNT]; /* 0 for no route, or no upstream */

    enum usage_caller_kind caller_kind;
    struct span caller;
    struct ip address; /* the client's */

    struct span method;
    struct span path;       /* without the query */
    struct span query;      /* only ever hashed, to tell one URL from another */
    struct span route;      /* the pattern of the first matching route, without its method */
    struct span call_site;  /* X-Call-Site */
    struct span user_agent; /* User-Agent */

    /* Those that the request presented, to be hidden wherever else it repeats them. */
    const struct needle *credentials;
    size_t credential_count;

    /* Of the caller's own budgets, the one with the largest share spent. It ranks callers. */
    unsigned spent_permille;
    uint32_t spent_reset_s; /* seconds to its Reset */

    /* The budgets that cannot be found later from the caller's name alone, and those with too little left for
     * the same request again. */
    const struct usage_charge *charges;
    size_t charge_count; /* at most USAGE_CHARGES_MOST */

    struct span limit;      /* the limit that refused, or else a shadow limit that would have */
    uint32_t retry_after_s; /* of a refusal */
    /* How many such requests the refusing limit allows a minute; 0 unless spreading them out could help. */
    uint32_t limit_per_minute;

    struct usage_statement statement;
    const struct decision *decision; /* only if the request is logged */
    bool has_replay;                 /* there is an access log: see usage/replay.h */
};

/* Whether reports could name a caller so: a key's id, or ip:, credential:, user: or subject: and a value. */
bool usage_is_caller(struct span name);

/* Starts counting. `history`, and `keyring`, whose keys are kept out of usage and logs, must outlive the
 * result. */
struct usage *usage_new(struct history *history, const struct keyring *keyring, struct error *error);

/* Counts and logs what is left, saves it, and frees every recorder. Nobody may still record or read. */
void usage_free(struct usage *usage);

/* Stores all that has been recorded, and waits up to 10 s for that. For any thread. */
bool usage_save(struct usage *usage, struct error *error);

/* Sets where refusals and all requests are logged; NULL, as at first, is nowhere. A log must last until it is
 * replaced here or usage_free returns. For any thread. */
void usage_log_to(struct usage *usage, struct log *refusals, struct log *access);

/* The caller frees the result, which is NULL without memory. For any thread. */
struct series_numbers *usage_number_series(struct usage *usage, const struct config *config);

/* A statement_source's `take`. */
void usage_take_statements(void *context, struct sums *sums);

/* A recorder for one thread, owned by `usage`. NULL without memory. For any thread. */
struct usage_recorder *usage_recorder_new(struct usage *usage);

/* Copies the event, and no more. Nothing is ever dropped: a worker that
 * gets 2 MB ahead of the counting thread does the counting itself. */
void usage_record(struct usage_recorder *recorder, const struct usage_event *event);
