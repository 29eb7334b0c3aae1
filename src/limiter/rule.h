/* Limits, interned. A budget names its rule in 16 bits, and so knows the rate that it was spent under. */
#pragma once

#include <stdatomic.h>

#include "base/lock.h"
#include "base/macros.h"
#include "limiter/budget.h"
#include "limiter/calendar.h"

/* A limit with a ban has two companions, each a budget of its own under a name that no limit can have: the
 * limit's name after one of these bytes. */
enum { RULE_BAN_PREFIX = 1, RULE_OFFENCES_PREFIX = 2 };

/* Beside enum weir_flag, for the stores: a charge for a request that is not let through, which anybody can
 * repeat from ever new addresses. */
enum { CHARGE_UNAUTHENTICATED = 1 << 16 };

/* A charge for a request that was refused before. Another refusal does not count towards a ban. */
enum { CHARGE_RETRIED = 1 << 15 };

/* A reservation. The store counts its units as unsettled, until it is first settled and loses this flag. */
enum { CHARGE_UNSETTLED = 1 << 13 };

/* The store sets this on a reservation that lacks only what others hold. Its refusal earns no ban. */
enum { CHARGE_BLAMELESS = 1 << 12 };

enum {
    CHARGE_FAVOURED = 1 << 17,    /* its subject is no new invention, so it gets room that others would not */
    CHARGE_VERIFIED = 1 << 18,    /* a verified caller makes it, so what strangers spend must not refuse it */
    CHARGE_NO_OVERFLOW = 1 << 14, /* other charges to its subject may be WEIR_RESERVED, and ignore overflow */
    CHARGE_TOTAL = 1 << 19,       /* to a total: it must be exact, so only a shared store itself takes it */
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

/* What a variant of a fixed window's rule adds to it. None of it is stored, since a budget knows its own end.
 */
struct rule_variation {
    struct calendar calendar;                  /* its `day` is never 0 */
    uint64_t included;                         /* with `over`, the count that callers are told of; else 0 */
    const struct weir_rule *total, *first_end; /* see total.h; or NULL */
    bool total_is_retired; /* the limit has lost `over` and `notify`: a total that is open is kept up */
};

struct weir_rule {
    uint16_t id;      /* from 1 */
    uint16_t name_id; /* the id of the first rule with this name */
    uint16_t rate_id; /* the id of the rule that is this one without its ban */
    bool is_variant;  /* it has a `variation`, and shares its ids with the rule that it varies */
    struct weir_limit limit;
    const struct weir_rule *ban;      /* or NULL */
    const struct weir_rule *offences; /* a sliding window of refusals */
    struct rule_variation variation;
    _Atomic uint64_t aligned_ns; /* a variant's: the window's end that last needed no aligning */
    struct weir_rule *next, *next_name;
    char name[];
};

enum { RULE_BUCKETS = 4096 };

struct rules {
    struct lock lock;
    uint32_t count;
    struct weir_rule *by_limit[RULE_BUCKETS];
    struct weir_rule *by_name[RULE_BUCKETS];
    struct weir_rule *variants[RULE_BUCKETS];
    struct weir_rule *by_id[WEIR_MAX_RULES + 1]; /* read without the lock, by whoever already holds the id */
};

/* `rules` starts as all zeroes. */
void rules_init(struct rules *rules);
void rules_fini(struct rules *rules);

/* As weir_rule, but takes companions too, as they come back from storage. */
const struct weir_rule *rules_intern(struct rules *rules, const struct weir_limit *limit);

/* A variant takes no id, so there may be any number. Equal ones are the same rule. NULL without memory. */
const struct weir_rule *rules_vary(struct rules *rules, const struct weir_rule *rule,
                                   struct rule_variation variation);

/* True if a limit or a stored budget has had this name. */
bool rules_have_name(struct rules *rules, const char *name);

static inline uint64_t rule_window_end(const struct weir_rule *rule, uint64_t wall_ns)
{
    return calendar_window_end(rule->variation.calendar, &rule->limit, wall_ns);
}

/* As calendar_align, for a variant. */
uint64_t rule_align(const struct weir_rule *rule, uint64_t end_ns);

/* These three are budget_advance, budget_charge and budget_convert on the rule's calendar. */

static inline void rule_advance(const struct weir_rule *rule, struct budget *budget, struct weir_time now)
{
    budget_advance(budget, &rule->limit, budget_clock(&rule->limit, now));
    if (UNLIKELY(rule->is_variant) && budget->units)
        budget->at_ns = rule_align(rule, budget->at_ns);
}

static inline uint64_t rule_charge(const struct weir_rule *rule, struct budget *budget, uint64_t cost,
                                   uint64_t now_ns)
{
    if (UNLIKELY(rule->is_variant) && cost && budget->units == 0)
        budget->at_ns = rule_window_end(rule, now_ns);
    return budget_charge(budget, &rule->limit, cost, now_ns);
}

static inline void rule_convert(const struct weir_rule *to, struct budget *budget,
                                const struct weir_rule *from, struct weir_time now)
{
    if (!budget_convert(budget, &from->limit, &to->limit, now) && to->is_variant && budget->units)
        budget->at_ns = rule_window_end(to, now.wall_ns);
}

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
