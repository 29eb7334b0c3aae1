/* A configuration made ready for requests. Nothing in this folder does I/O or reads a clock.
 *
 *   decision.h      a request and a time -> its charges and their verdict; it uses routes/ and the next two
 *   credentials.h   request              -> the secrets that it presents
 *   plan.h          settings and caller  -> the charges to decide
 *   settle.h        a response           -> refunds and the final cost
 *   answer.h        decided charges      -> headers, and the body of a refusal
 *   budget_refs.h   a key                -> every budget that it may meet, to be read without spending
 *
 * Any thread may use a policy. */
#pragma once

#include <stdatomic.h>

#include "config/override.h"
#include "limiter/calendar.h"

#define CONCURRENT_UNIT ";qu=\"concurrent-requests\""

enum {
    RULE_TEXT_SIZE = sizeof "\"\";q=" CONCURRENT_UNIT + CONFIG_NAME_MAX + 2 * U64_DIGITS,
    POLICY_BUCKETS = 4096,
};

/* A limit at one rate: a tier's, or a key's own. It repeats what a request needs of the limit, so that a
 * request touches one place. */
struct rule {
    const struct weir_rule *handle; /* in the limiter */
    const struct limit *limit;
    uint64_t window_s; /* X-RateLimit-Window */
    uint8_t kind;      /* enum weir_kind */
    uint8_t unit;      /* enum limit_unit; requests, for a `concurrent` limit */
    bool shadow, hidden, refunds, bans, reuses_name;
    bool per_key_alone;   /* the usual `per` */
    bool is_labelled;     /* its charges keep their subject's text, for a ban or an event */
    bool awaits_settling; /* it counts tokens or money, and comes back too slowly for an SDK to wait */
    bool is_watched;      /* it has a total, or a ban that the webhook hears of */
    /* Wide on purpose: GCC copies text that it knows to be short with a slow string instruction. */
    uint32_t name_len, text_len;
    char text[RULE_TEXT_SIZE]; /* its item in RateLimit-Policy: "second";q=100;w=10 */
    struct allowance allowance;
    struct calendar calendar; /* an account's, as it was given to policy_rule_on */
    uint64_t extra;           /* what `over` admits past the count */
    const struct rule *next;  /* in its bucket */
};

/* For each tier, what every request meets: the tier's limits, then the top level's. */
struct tier_rules {
    size_t count;
    const struct rule *at[CONFIG_LIMITS_PER_REQUEST];
};

struct policy {
    const struct config *config;
    struct weir_limiter *limiter;
    struct jwt_verifier *verifier; /* lent by its maker; while NULL, a JWT is like any other credential */
    struct tier_rules *tiers;      /* by tier.index */
    const struct rule *failed_auth, *preflight; /* NULL when off */
    const struct weir_rule *ban_handle;         /* see policy/bans.h */
    /* Every rule. Those for overrides join as they are first met; none changes or leaves. */
    _Atomic(const struct rule *) *rules;
};

/* `config` and `limiter` must outlive the result. */
struct policy *policy_new(const struct config *config, struct weir_limiter *limiter, struct error *error);
void policy_free(struct policy *policy);

/* The rule of `limit` at `allowance`. It is NULL only for one that the configuration does not have, when the
 * limiter will not take another rule. */
const struct rule *policy_rule(const struct policy *policy, const struct limit *limit,
                               const struct allowance *allowance);

/* The same for a fixed window on an account's calendar, in which zeroes stand for the gateway's. */
const struct rule *policy_rule_on(const struct policy *policy, const struct limit *limit,
                                  const struct allowance *allowance, struct calendar calendar);

/* The limit's name, and the same in quotes. */
static inline struct span rule_name(const struct rule *rule)
{
    return (struct span){rule->text + 1, rule->name_len};
}

static inline struct span rule_quoted_name(const struct rule *rule)
{
    return (struct span){rule->text, rule->name_len + 2U};
}
