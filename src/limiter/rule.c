/* A billing day or a time zone needs no rule of its own. A fixed window's budget stores its end, so they
 * matter only when it opens. They are in a *variant* of the rule, which shares its id and is never stored. */
#include "limiter/rule.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/macros.h"

typedef unsigned __int128 wide;

uint64_t weir_limit_size(const struct weir_limit *limit)
{
    if (limit->kind == WEIR_LEAKY_BUCKET)
        return MAX(limit->queue, 1);
    if (limit->kind != WEIR_TOKEN_BUCKET)
        return limit->count;
    if (limit->burst || limit->period_ns == 0)
        return limit->burst;
    const wide ten_seconds = (wide)limit->count * 10 * WEIR_SECOND / limit->period_ns;
    return MAX(limit->count, (uint64_t)MIN(ten_seconds, WEIR_MAX_COUNT));
}

static const char *check_rate(const struct weir_limit *limit)
{
    if (limit->count == 0 || limit->count > WEIR_MAX_COUNT)
        return "the count must be from 1 to 1,000,000,000,000";
    if (limit->kind == WEIR_CONCURRENT)
        return NULL;
    if (limit->period_ns < NS_PER_MS || limit->period_ns > WEIR_MAX_PERIOD || limit->months > 120)
        return "the period must be from 1 ms to 10 years";
    if (limit->kind == WEIR_FIXED_WINDOW && limit->period_ns % NS_PER_MS)
        return "a fixed window's period must be a whole number of milliseconds";
    if (limit->burst > WEIR_MAX_COUNT || limit->queue > WEIR_MAX_COUNT)
        return "a burst or a queue must be at most 1,000,000,000,000";
    if ((wide)weir_limit_size(limit) * limit->period_ns / limit->count > WEIR_MAX_PERIOD)
        return "the bucket would take over 10 years to fill; make it smaller or the rate higher";
    return NULL;
}

static const char *check_ban(const struct weir_ban_terms *ban)
{
    if (ban->after == 0)
        return NULL;
    if (ban->after > WEIR_MAX_COUNT)
        return "a ban must begin after at most 1,000,000,000,000 refusals";
    if (MIN(ban->within_ns, ban->for_ns) < NS_PER_MS ||
        MAX(ban->within_ns, MAX(ban->for_ns, ban->max_ns)) > WEIR_MAX_PERIOD)
        return "a ban's durations must be from 1 ms to 10 years";
    if (ban->max_ns && ban->max_ns < ban->for_ns)
        return "a ban's maximum must be at least its first length";
    return NULL;
}

static const char *check(const struct weir_limit *limit, bool companion)
{
    const char *name = limit->name ? limit->name + companion : "";
    if ((unsigned char)name[0] < ' ' || strlen(name) > WEIR_MAX_NAME)
        return "the name must be 1 to 128 bytes of text";
    const bool is_ban = companion && limit->name[0] == RULE_BAN_PREFIX;
    if (is_ban ? limit->kind != BUDGET_BAN : (unsigned)limit->kind > WEIR_CONCURRENT)
        return "the kind must be one of enum weir_kind";
    const char *problem = check_rate(limit);
    return problem ? problem : check_ban(&limit->ban);
}

const char *weir_limit_check(const struct weir_limit *limit)
{
    return check(limit, false);
}

const struct weir_limit *weir_rule_limit(const struct weir_rule *rule)
{
    return &rule->limit;
}

/* Fills in defaults and zeroes what the kind ignores, so that equal limits have equal bytes. */
static struct weir_limit normalised(const struct weir_limit *limit)
{
    struct weir_limit plain = {
        .name = limit->name,
        .kind = limit->kind,
        .count = limit->count,
        .months = limit->kind == WEIR_FIXED_WINDOW ? limit->months : 0,
        .period_ns = limit->kind == WEIR_CONCURRENT ? 0 : limit->period_ns,
        .burst = limit->kind == WEIR_TOKEN_BUCKET ? weir_limit_size(limit) : 0,
        .queue = limit->kind == WEIR_LEAKY_BUCKET ? limit->queue : 0,
    };
    if (limit->ban.after) {
        plain.ban = limit->ban;
        plain.ban.max_ns = MAX(plain.ban.max_ns, plain.ban.for_ns);
    }
    return plain;
}

/* Everything after the name, which has no padding. */
static struct span fields_of(const struct weir_limit *limit)
{
    const size_t start = offsetof(struct weir_limit, kind);
    return (struct span){(const char *)limit + start, sizeof *limit - start};
}

/* Where the first rule with this name is, or belongs. */
static struct weir_rule **name_link(struct rules *rules, const char *name, uint64_t name_hash)
{
    struct weir_rule **link = &rules->by_name[name_hash % RULE_BUCKETS];
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next_name;
    return link;
}

static void assign_name_id(struct rules *rules, struct weir_rule *rule, uint64_t name_hash)
{
    struct weir_rule **link = name_link(rules, rule->name, name_hash);
    if (!*link)
        *link = rule;
    rule->name_id = (*link)->id;
}

struct companions {
    const struct weir_rule *rate, *ban, *offences;
};

static const struct weir_rule *intern(struct rules *rules, const struct weir_limit *limit,
                                      struct companions companions)
{
    const struct span name = span_of(limit->name);
    const uint64_t name_hash = hash_span(name, 0);
    struct weir_rule **bucket = &rules->by_limit[hash_span(fields_of(limit), name_hash) % RULE_BUCKETS];

    for (struct weir_rule *rule = *bucket; rule; rule = rule->next)
        if (span_equal(fields_of(&rule->limit), fields_of(limit)) && strcmp(rule->name, limit->name) == 0)
            return rule;

    struct weir_rule *rule = rules->count < WEIR_MAX_RULES ? malloc(sizeof *rule + name.len + 1) : NULL;
    if (!rule)
        return NULL;
    *rule = (struct weir_rule){.id = (uint16_t)++rules->count,
                               .limit = *limit,
                               .ban = companions.ban,
                               .offences = companions.offences,
                               .next = *bucket};
    rule->limit.name = memcpy(rule->name, name.ptr, name.len + 1);
    rule->rate_id = companions.rate ? companions.rate->id : rule->id;
    assign_name_id(rules, rule, name_hash);
    *bucket = rules->by_id[rule->id] = rule;
    return rule;
}

static const struct weir_rule *intern_with_ban(struct rules *rules, const struct weir_limit *limit)
{
    const struct weir_ban_terms *terms = &limit->ban;
    char name[WEIR_MAX_NAME + 2] = {RULE_BAN_PREFIX};
    memcpy(name + 1, limit->name, strnlen(limit->name, WEIR_MAX_NAME));

    struct weir_limit companion = {
        .name = name, .kind = BUDGET_BAN, .count = 1, .period_ns = MAX(terms->max_ns, terms->within_ns)};
    const struct weir_rule *ban = intern(rules, &companion, (struct companions){0});

    name[0] = RULE_OFFENCES_PREFIX;
    companion.kind = WEIR_SLIDING_WINDOW;
    companion.count = terms->after;
    companion.period_ns = terms->within_ns;
    const struct weir_rule *offences = intern(rules, &companion, (struct companions){0});

    companion = *limit;
    companion.ban = (struct weir_ban_terms){0};
    const struct weir_rule *rate = intern(rules, &companion, (struct companions){0});

    return rate && ban && offences ? intern(rules, limit, (struct companions){rate, ban, offences}) : NULL;
}

const struct weir_rule *rules_intern(struct rules *rules, const struct weir_limit *limit)
{
    if (check(limit, rule_is_companion(limit)))
        return NULL;
    const struct weir_limit plain = normalised(limit);

    lock_take(&rules->lock);
    const struct weir_rule *rule =
        plain.ban.after ? intern_with_ban(rules, &plain) : intern(rules, &plain, (struct companions){0});
    lock_release(&rules->lock);
    return rule;
}

static bool is_variation(const struct weir_rule *variant, uint16_t id, const struct rule_variation *wanted)
{
    const struct rule_variation *own = &variant->variation;
    return variant->id == id && own->calendar.zone == wanted->calendar.zone &&
           own->calendar.day == wanted->calendar.day && own->included == wanted->included &&
           own->total == wanted->total && own->total_is_retired == wanted->total_is_retired;
}

const struct weir_rule *rules_vary(struct rules *rules, const struct weir_rule *rule,
                                   struct rule_variation variation)
{
    assert(rule->limit.kind == WEIR_FIXED_WINDOW && variation.calendar.day);
    const uint64_t key[] = {rule->id, (uintptr_t)variation.calendar.zone, variation.calendar.day,
                            variation.included};
    struct weir_rule **bucket =
        &rules->variants[hash_span((struct span){(const char *)key, sizeof key}, 0) % RULE_BUCKETS];
    const size_t size = sizeof *rule + strlen(rule->name) + 1;

    lock_take(&rules->lock);
    struct weir_rule *variant = *bucket;
    while (variant && !is_variation(variant, rule->id, &variation))
        variant = variant->next;
    if (!variant && (variant = malloc(size))) {
        memcpy(variant, rule, size);
        variant->is_variant = true;
        variant->variation = variation;
        variant->next = *bucket;
        *bucket = variant;
    }
    lock_release(&rules->lock);
    return variant;
}

bool rules_have_name(struct rules *rules, const char *name)
{
    lock_take(&rules->lock);
    const bool found = *name_link(rules, name, hash_span(span_of(name), 0));
    lock_release(&rules->lock);
    return found;
}

/* Nearly all of a variant's budgets have the same end, and working out a month takes longer than a decision.
 */
uint64_t rule_align(const struct weir_rule *rule, uint64_t end_ns)
{
    _Atomic uint64_t *known = (_Atomic uint64_t *)&rule->aligned_ns;
    if (atomic_load_explicit(known, memory_order_relaxed) == end_ns)
        return end_ns;
    const uint64_t aligned_ns = calendar_align(rule->variation.calendar, &rule->limit, end_ns);
    if (aligned_ns == end_ns)
        atomic_store_explicit(known, end_ns, memory_order_relaxed);
    return aligned_ns;
}

void rules_init(struct rules *rules)
{
    lock_init(&rules->lock, LOCK_RULES);
}

void rules_fini(struct rules *rules)
{
    for (uint32_t id = 1; id <= rules->count; id++)
        free(rules->by_id[id]);
    for (size_t at = 0; at < RULE_BUCKETS; at++)
        for (struct weir_rule *variant = rules->variants[at], *next; variant; variant = next) {
            next = variant->next;
            free(variant);
        }
    lock_fini(&rules->lock);
}
