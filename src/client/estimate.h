/* What a client knows of one of a server's budgets, from the headers of its responses.
 *
 * Headers do not say whether a budget is a bucket, a sliding window or a fixed one, so the estimate relies
 * only on what holds for all three. `left` is a lower bound: a reported Remaining, less every request that
 * the server may have charged after that one. Requests leave freely while that covers two of
 * them. The last unit goes alone and a little late, so that its answer is exact and shows any refill. After
 * it, one request goes at the reset.
 *
 * Where more is known, the refill of a bucket or the tokens of a request, its gauge decides instead. */
#pragma once

#include "base/units.h"
#include "client/gauge.h"
#include "client/inflight.h"
#include "client/routes.h"
#include "client/timing.h"
#include "client/window.h"

/* What a budget counts, by its name. */
enum counts { COUNTS_UNKNOWN, COUNTS_REQUESTS, COUNTS_TOKENS, COUNTS_INPUT_TOKENS, COUNTS_OUTPUT_TOKENS };

enum counts counts_named(struct span name);

struct estimate {
    uint64_t id;    /* of its name, size and model, which the budgets of other routes may have too */
    uint32_t model; /* as in a route's key */
    enum counts counts;
    char name[32];
    struct route_label label;
    struct gauge gauge;
    struct window window;

    bool began_full; /* its first report was of the first request */
    bool rolling;    /* a reset did not fill it, so it is no fixed window */
    int64_t left;
    struct rate policy;       /* as a slow server states it; or a count of 0 */
    uint64_t shared_until_ns; /* after more was spent than our own requests explain */

    /* What a request costs. */
    int64_t cost;
    int64_t least_cost;  /* the lesser of the last two exact measurements */
    uint8_t samples_due; /* exact measurements that requests must still go alone for */

    /* When units come back. */
    uint64_t reset_at_ns;
    uint64_t earliest_reset_ns; /* of those reported since units last came back */
    uint64_t barred_until_ns;   /* by a refusal */
    uint64_t margin_ns;         /* for a server that resets later than it says */
    uint64_t tick_at_ns;        /* as in the latest report */
    bool tick_seen;

    /* How fast it refills, if it is a bucket. */
    uint64_t hold_ns;       /* how late the last unit goes; 0 once that has shown nothing */
    uint64_t enough_ns;     /* the latest hold that brought a unit back, or 0 */
    uint64_t too_short_ns;  /* a shorter one that did not */
    uint64_t refill_ns;     /* by its reset, a request's cost is back within this long */
    uint64_t fill_ns;       /* and by experience, within this long */
    uint64_t found_full_ns; /* when the latest request that found it full left */
    uint8_t fills;          /* times in a row that it filled quickly, until that is convincing */

    /* Its requests. */
    struct inflight inflight;
    uint64_t raised_at_serial; /* reports up to this one may be older than `left` */
    uint64_t exact_serial;     /* of the latest that was alone from its leaving to its answer */
    uint64_t last_serial;
    bool follows_exact; /* the last request came right after that one */
    bool raced;         /* the last request left no unit, and may have overtaken others */

    /* The latest report. */
    int64_t remaining;
    uint32_t reported_route;
    uint64_t reported_server_reset_ns;
    uint64_t reported_ns;
    uint64_t reported_sent_ns;
    uint64_t reported_serial;
    uint64_t reported_overlap;
};

/* For a request with so many tokens, or none. */
struct gauge_charge estimate_charge(const struct estimate *estimate, uint32_t input, uint32_t output);
bool estimate_is_gauged(const struct estimate *estimate, const struct gauge_charge *charge);

/* Whether a report from another route could be of this budget. Unless the route is `known` to be charged to
 * it, less will do to tell them apart. */
bool estimate_could_give(const struct estimate *estimate, const struct report *report, bool known,
                         uint64_t now_ns);

/* The earliest time for a request, unless `unsure` is set: then an answer that is on its way decides. */
uint64_t estimate_ready_at(struct estimate *estimate, uint64_t timeout_ns, uint64_t now_ns, bool *unsure);

/* Returns whether the request is alone on this budget. */
bool estimate_spend(struct estimate *estimate, uint64_t serial, uint64_t now_ns);

void estimate_update(struct estimate *estimate, const struct report *report, uint64_t now_ns);

/* After estimate_update, for a refusal: if this budget explains it, closes the budget and returns true. */
bool estimate_refuse(struct estimate *estimate, const struct report *report, uint64_t until_ns);
