/* Counts verdicts by caller, limit, endpoint and time, in memory that follows the number of callers. */
#pragma once

#include "policy/redact.h"
#include "simulate/names.h"
#include "simulate/simulator.h"

enum { TIMELINE_STEPS = 180, SCORES_MAX_ENDPOINTS = 10000 };

struct totals {
    uint64_t requests, admitted, refused, rejected;
    uint64_t exempt; /* among the admitted */
};

/* The start of every table's rows. */
struct score_row {
    struct named named;
    uint64_t requests; /* for a limit, those that it judged; not counted for an endpoint */
    uint64_t refused, first_ns, last_ns;
};

/* One limit on one endpoint. */
struct cause {
    struct name_ref limit, endpoint;
    uint64_t count;
};

/* Where a caller met most of its refusals. With more causes than fit, a new one replaces the rarest. */
struct causes {
    struct cause at[4];
};

struct caller_row {
    struct score_row row;
    uint64_t rejected;
    uint64_t turned_away_against; /* refused or rejected, under the other configuration */
    size_t causes;                /* its place among the causes, plus 1; or 0 */
};

struct limit_row {
    struct score_row row;
    uint64_t shadowed, missed;
    bool shadow;
    const struct limit *limit; /* the first of that name; NULL for one that no configuration declares */
    struct gap gap;
};

struct timeline {
    uint64_t start_s, step_s;
    size_t count;
    struct totals steps[TIMELINE_STEPS];
};

struct scores {
    struct totals totals;
    uint64_t first_ns, last_ns;
    uint64_t refused_callers;
    struct name_table callers, limits, endpoints;
    struct buf causes;
    struct timeline timeline;
    bool keys_are_secret, keys_are_users;
    struct redactor redactor;
    struct buf scratch;
};

/* `key` is the field that identifies callers, or NULL. */
void scores_init(struct scores *scores, const char *key);
void scores_fini(struct scores *scores);

void totals_add(struct totals *totals, enum usage_outcome outcome);

/* Returns the caller's row, or NULL without memory. */
struct caller_row *scores_add(struct scores *scores, const struct log_record *record,
                              const struct verdict *verdict);

/* Puts the most refused first in each table. Nothing can be added afterwards. */
void scores_sort(struct scores *scores);

/* NULL for a caller who was never refused. */
const struct cause *scores_main_cause(const struct scores *scores, const struct caller_row *caller);

/* How many more of its requests are turned away than under the other configuration. */
static inline int64_t caller_loss(const struct caller_row *caller)
{
    return (int64_t)(caller->row.refused + caller->rejected - caller->turned_away_against);
}
