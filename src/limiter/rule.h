/* Limits, interned. A budget names its rule in 16 bits, and so knows the rate that it was spent under. */
#pragma once

#include "base/lock.h"
#include "limiter/budget.h"

/* A limit with a ban has two companions, each a budget of its own under a name that no limit can have: the
 * limit's name after one of these bytes. */
enum { RULE_BAN_PREFIX = 1, RULE_OFFENCES_PREFIX = 2 };

/* Beside enum weir_flag, for the stores: a charge for a request that is not let through, which anybody can
 * repeat from ever new addresses. */
enum { CHARGE_UNAUTHENTICATED = 1 << 16 };

/* A charge for a request that was refused before. Another refusal does not count towards a ban. */
enum { CHARGE_RETRIED = 1 << 15 };

enum {
    CHARGE_FAVOURED = 1 << 17, /* its subject is no new invention, so it gets room that others would not */
    CHARGE_SPREAD = 1 << 18,   /* set by charge_overflow */
};

/* For a shared store: units that must stay free after the charge. They are kept in the top bits of its flags.
 */
enum { CHARGE_SPARE_SHIFT = 20, CHARGE_MOST_SPARE = UINT32_MAX >> CHARGE_SPARE_SHIFT };

static inline uint64_t charge_spare(const struct weir_charge *charge)
{
    return charge->flags >> CHARGE_SPARE_SHIFT;
}

static inline void charge_set_spare(struct weir_charge *charge, uint64_t units)
{
    const uint32_t spare = units < CHARGE_MOST_SPARE ? (uint32_t)units : CHARGE_MOST_SPARE;
    charge->flags = charge->flags % (1U << CHARGE_SPARE_SHIFT) | spare << CHARGE_SPARE_SHIFT;
}

struct weir_rule {
    uint16_t id;      /* from 1 */
    uint16_t name_id; /* the id of the first rule with this name */
    uint16_t rate_id; /* the id of the rule that is this one without its ban */
    struct weir_limit limit;
    const struct weir_rule *ban;      /* or NULL */
    const struct weir_rule *offences; /* a sliding window of refusals */
    struct weir_rule *next, *next_name;
    char name[];
};

enum { RULE_BUCKETS = 4096 };

struct rules {
    struct lock lock;
    uint32_t count;
    struct weir_rule *by_limit[RULE_BUCKETS];
    struct weir_rule *by_name[RULE_BUCKETS];
    struct weir_rule *by_id[WEIR_MAX_RULES + 1]; /* read without the lock, by whoever already holds the id */
};

/* `rules` starts as all zeroes. */
void rules_init(struct rules *rules);
void rules_fini(struct rules *rules);

/* As weir_rule, but takes companions too, as they come back from storage. */
const struct weir_rule *rules_intern(struct rules *rules, const struct weir_limit *limit);

static inline bool rule_is_companion(const struct weir_limit *limit)
{
    return limit->name[0] == RULE_BAN_PREFIX || limit->name[0] == RULE_OFFENCES_PREFIX;
}

/* Whether lifting bans clears a budget, or with `spending_too`, whether a reset does. */
static inline bool rule_is_forgiven(const struct weir_limit *limit, bool spending_too)
{
    return spending_too ? limit->kind != WEIR_CONCURRENT : rule_is_companion(limit);
}

/* The id that the rules with this one's name share. */
static inline uint16_t rules_name_id(const struct rules *rules, unsigned id)
{
    return rules->by_id[id]->name_id;
}
