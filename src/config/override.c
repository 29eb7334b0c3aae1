#include "config/override.h"

#include "config/limit.h"
#include "config/names.h"

#define FORM "write NAME=RATE, as in hour=50000/h or second=50/s,burst=200"

static bool parse_counts(struct span amount, struct span size, struct limit_override *override,
                         struct error *error)
{
    struct rate *rate = &override->rate;
    if (!(count_parse(amount, &rate->count, error) && rate->count) && !rate_parse(amount, rate, error))
        return false;
    return !size.ptr || count_parse(size, &override->size, error);
}

/* `size.ptr` is NULL if there is none. */
static bool parse_amounts(struct span amount, struct span size, struct limit_override *override,
                          struct error *error)
{
    struct error unused;
    if (parse_counts(amount, size, override, error))
        return true;
    override->in_millionths = true;
    return money_rate_parse(amount, &override->rate, &unused) && override->rate.count <= WEIR_MAX_COUNT &&
           (!size.ptr || money_parse(size, &override->size, &unused));
}

bool override_parse(struct span text, struct limit_override *override, struct error *error)
{
    *override = (struct limit_override){.name = span_trim(span_cut(&text, '='))};
    if (!name_is_valid(override->name) || !text.len)
        return error_set(error, "this is not a limit's name and a rate; " FORM);

    /* A rate may have commas of its own: 50,000/h. */
    const char *equals = memchr(text.ptr, '=', text.len);
    const char *comma = equals ? memrchr(text.ptr, ',', (size_t)(equals - text.ptr)) : NULL;
    struct span amount = comma ? span_take(text, (size_t)(comma - text.ptr)) : text;
    if (!comma)
        return parse_amounts(amount, (struct span){0}, override, error);
    struct span size = span_skip(text, amount.len + 1);
    struct span option = span_trim(span_cut(&size, '='));
    override->size_is_queue = span_iequal(option, SPAN("queue"));
    if (!override->size_is_queue && !span_iequal(option, SPAN("burst")))
        return error_set(error, "only burst or queue may follow the rate; " FORM);
    return parse_amounts(amount, size, override, error) &&
           (override->size || error_set(error, "a burst or queue cannot be 0 here; use 1 or more"));
}

static const char *size_name(const struct limit_override *override)
{
    return override->size_is_queue ? "queue" : "burst";
}

void override_format(struct buf *out, const struct limit_override *override)
{
    buf_add(out, override->name);
    buf_add_char(out, '=');
    if (override->in_millionths)
        money_rate_format(out, override->rate);
    else if (override->rate.period_ns)
        rate_format(out, override->rate);
    else
        buf_add_u64(out, override->rate.count);
    if (override->size) {
        buf_printf(out, ",%s=", size_name(override));
        (override->in_millionths ? money_format : buf_add_u64)(out, override->size);
    }
}

static const char *advice_for_other_owner(const struct limit *limit, enum per_kind owner)
{
    if (owner == PER_ACCOUNT)
        return limit_is_per(limit, PER_KEY) ? "it is not counted per account; set it with weir key update"
                                            : "it is not counted per account; change it in the configuration";
    return limit_is_per(limit, PER_ACCOUNT) ? "it is not counted per key; set it with weir account update"
                                            : "it is not counted per key; change it in the configuration";
}

/* NULL once `*allowance` is replaced; otherwise why the override does not suit the limit of its name. */
static const char *lay_over(const struct limit_override *override, const struct limit *limit,
                            struct allowance *allowance)
{
    if (!limit_is_per(limit, override->owner))
        return advice_for_other_owner(limit, override->owner);
    if (limit->kind == WEIR_CONCURRENT && override->rate.period_ns)
        return "it counts requests in flight; give a number, without a period";
    if (limit->kind != WEIR_CONCURRENT && !override->rate.period_ns)
        return "it needs a period; give a rate like 50000/h";
    if (override->size && !span_equal(span_of(size_name(override)), span_of(limit_size_name(limit))))
        return "only a token_bucket has a burst, and only a leaky_bucket a queue; give the rate alone";
    if (override->in_millionths && limit->unit != UNIT_MONEY)
        return "it does not count money, so a count must be whole; write 1/2s for 0.5/s";

    const uint64_t scale = limit->unit == UNIT_MONEY && !override->in_millionths ? MONEY_SCALE : 1;
    struct rate rate = override->rate;
    rate.count = MIN(rate.count, WEIR_MAX_COUNT + 1) * scale;
    struct allowance own = limit_at_rate(limit, *allowance, rate);
    if (override->size)
        own.size = MIN(override->size, WEIR_MAX_COUNT + 1) * scale;
    const char *fault = limit_fault(limit, &own);
    if (!fault)
        *allowance = own;
    return fault;
}

bool override_apply(const struct limit_override *override, const struct limit *limit,
                    struct allowance *allowance)
{
    return span_equal(override->name, limit->name) && !limit->outranked &&
           !lay_over(override, limit, allowance);
}

/* The limit of the name that was typed, or NULL. */
static const struct limit *find_among(struct limits limits, enum per_kind owner,
                                      struct suggestion *suggestion)
{
    for (size_t i = 0; i < limits.count; i++) {
        if (limits.at[i]->outranked)
            continue;
        if (span_equal(limits.at[i]->name, suggestion->typed))
            return limits.at[i];
        if (limit_is_per(limits.at[i], owner))
            suggestion_consider(suggestion, limits.at[i]->name);
    }
    return NULL;
}

bool override_check(const struct limit_override *override, const struct config *config,
                    const struct tier *tier, struct error *error)
{
    struct suggestion suggestion = {.typed = override->name};
    const struct limit *limit = find_among(tier->limits, override->owner, &suggestion);
    if (!limit)
        limit = find_among(config->limits, override->owner, &suggestion);
    for (size_t i = 0; !limit && i < config->route_count; i++)
        limit = find_among(config->routes[i].limits, override->owner, &suggestion);
    if (!limit)
        return error_set(error, "the tier %s has no limit \"%.*s\"; %s", tier->name.ptr,
                         SPAN_ARG(override->name),
                         suggestion.len ? suggestion_text(&suggestion) : "add one to the configuration");

    struct allowance allowance = *limit_allowance(limit, tier);
    const char *fault = lay_over(override, limit, &allowance);
    return !fault || error_set(error, "the limit \"%s\" cannot be set so: %s", limit->name.ptr, fault);
}
