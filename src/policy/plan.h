/* The charges that one request makes: a limit, a subject and a cost each, ready to be decided together. */
#pragma once

#include "bans/set.h"
#include "limiter/total.h"
#include "policy/caller.h"
#include "policy/policy.h"
#include "policy/subject.h"

enum {
    CHARGE_OWN = 1,           /* to a budget that the first principal has to itself */
    CHARGE_OF_CREDENTIAL = 2, /* to one that exists only because of a credential of the upstream's */
    CHARGE_RETURNED = 4,      /* given back for good */
    CHARGE_HELD_UP = 8,       /* to a budget that is low only for what is reserved: see unsettled.h */
};

enum { PLAN_LABEL_ROOM = 768 };

/* It points into itself and into the caller, so it is not copied. */
struct plan {
    size_t count;
    size_t label_len;
    const struct ban *ban; /* the longest in the input's `bans` on a subject of these charges; or NULL */
    bool has_twins;        /* two of the charges may be to limits of one name */
    bool may_occupy;       /* a charge is not WEIR_RESERVED, so a new subject would count against a share */
    bool is_elastic;       /* it reserves no more tokens or money than is left: see reserve.h */
    bool holds_slots, may_queue, may_refund, has_global;
    bool is_watched;                 /* a rule is */
    uint8_t marks[WEIR_MAX_CHARGES]; /* CHARGE_... */
    const struct rule *rules[WEIR_MAX_CHARGES];
    struct weir_charge charges[WEIR_MAX_CHARGES];
    char labels[PLAN_LABEL_ROOM];             /* the subjects' text, for rules that are labelled */
    uint64_t under_ceiling[WEIR_MAX_CHARGES]; /* if `is_watched`, what the limiter says remains: see over.h */
    struct total_reading totals[WEIR_MAX_CHARGES]; /* for the rules that have one */
};

struct plan_input {
    const struct caller *caller;
    const struct route_settings *settings; /* may be NULL */
    /* NULL when there is no request to look at: the limits that need one, or an address, are then left out.
     */
    const struct http_head *request;
    struct span body; /* if plan_needs_body */
    uint64_t cost;
    bool read_only;             /* every charge is 0, even where a limit counts requests */
    bool unproven;              /* as in struct decision */
    const struct ban_set *bans; /* may be NULL */
    struct key_test key_test;   /* keeps keys out of the labels of bans; may be all zeroes */
};

enum plan_fault {
    PLAN_SOUND,
    PLAN_REPEATED_VALUE,  /* what a limit is keyed on appears twice, and the upstream might take either */
    PLAN_TOO_MANY_LIMITS, /* the readings of an ambiguous path meet more than a request may */
    PLAN_NO_MEMORY,
};

void plan_clear(struct plan *plan);

/* Readies a plan to be decided again. Its request has counted towards bans already, and will not twice. */
static inline void plan_retry(struct plan *plan)
{
    for (size_t at = 0; at < plan->count; at++) {
        plan->charges[at].flags |= CHARGE_RETRIED;
        plan->marks[at] &= (uint8_t) ~(CHARGE_RETURNED | CHARGE_HELD_UP);
    }
}

/* Adds the charges of the tier, the top level and the routes. After a fault the plan is whole, with the
 * address in place of the value, and fit to be read. */
enum plan_fault plan_add_request(struct plan *plan, const struct policy *policy,
                                 const struct plan_input *input, struct buf scratch[2]);

/* Adds a charge to an address's own budget under `rule`, unless that is NULL. */
void plan_add_address(struct plan *plan, const struct policy *policy, const struct rule *rule,
                      const struct ip *address, uint64_t cost, uint32_t flags);

enum body_need { BODY_UNNEEDED, BODY_OBSERVED /* by shadow limits alone */, BODY_NEEDED };

enum body_need plan_needs_body(const struct policy *policy, const struct caller *caller,
                               const struct route_settings *settings);

/* The rule of `limit` for a principal, with its tier's rate or its own. */
const struct rule *plan_rule(const struct policy *policy, const struct limit *limit,
                             const struct principal *principal);
