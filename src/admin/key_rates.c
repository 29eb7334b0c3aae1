/* The rates that a key can have to itself, beside those of its tier. */
#include "admin/api_request.h"
#include "admin/limits.h"
#include "config/limit.h"

struct lister {
    const struct key *key;
    const struct tier *tier;
    json_t *rates; /* by name, in the order of their listing */
};

/* As a key's `limits` take it. A product that is too large is refused when it is sent back. */
static json_t *times_json(struct limit_override override, uint64_t factor)
{
    override.rate.count = MIN(override.rate.count, UINT64_MAX / factor) * factor;
    override.size = MIN(override.size, UINT64_MAX / factor) * factor;
    struct buf text = {0};
    override_format(&text, &override);
    struct span rate = buf_span(&text);
    span_cut(&rate, '=');
    json_t *json = text.failed ? NULL : json_text(rate);
    buf_fini(&text);
    return json;
}

static bool find_own(const struct key *key, struct span name, struct limit_override *own)
{
    for (struct span rest = key->overrides; key_override_next(&rest, own);)
        if (span_equal(own->name, name))
            return true;
    return false;
}

static bool is_lower(struct rate a, struct rate b)
{
    return (unsigned __int128)a.count * MAX(b.period_ns, 1) <
           (unsigned __int128)b.count * MAX(a.period_ns, 1);
}

/* `limit` is NULL if the key's tier meets none of this name. */
static void add_rate(struct lister *lister, struct span name, const struct limit *limit)
{
    if (json_object_getn(lister->rates, name.ptr, name.len))
        return;
    struct allowance allowance = limit ? *limit_allowance(limit, lister->tier) : (struct allowance){0};
    const struct limit_override usual = {.name = name, .rate = allowance.rate};
    struct limit_override own;
    const bool has_own = find_own(lister->key, name, &own);
    const bool applies = has_own && limit && override_apply(&own, limit, &allowance);
    const struct limit_override present = applies || !limit ? own : usual;
    /* clang-format off */
    json_object_setn_new(lister->rates, name.ptr, name.len, json_pack("{ss% so so sb sb s{so so}}",
        "name", name.ptr, name.len,
        "usual", limit ? times_json(usual, 1) : json_null(),
        "own", has_own ? times_json(own, 1) : json_null(),
        "own_applies", applies,
        "own_is_lower", applies && is_lower(own.rate, usual.rate),
        "times", "2", times_json(present, 2), "10", times_json(present, 10)));
    /* clang-format on */
}

static void add_limits(struct lister *lister, struct limits limits)
{
    for (size_t i = 0; i < limits.count; i++)
        if (!limits.at[i]->outranked && limit_is_per(limits.at[i], PER_KEY))
            add_rate(lister, limits.at[i]->name, limits.at[i]);
}

json_t *key_rates_json(const struct config *config, const struct key *key)
{
    const struct tier *tier = config_tier(config, key->tier);
    struct lister lister = {key, tier ? tier : config->default_tier, json_object()};
    add_limits(&lister, lister.tier->limits);
    add_limits(&lister, config->limits);
    for (size_t i = 0; i < config->route_count; i++)
        add_limits(&lister, config->routes[i].limits);
    struct limit_override own;
    for (struct span rest = key->overrides; key_override_next(&rest, &own);)
        add_rate(&lister, own.name, NULL);

    json_t *list = json_array();
    for (void *at = json_object_iter(lister.rates); at; at = json_object_iter_next(lister.rates, at))
        json_array_append(list, json_object_iter_value(at));
    json_decref(lister.rates);
    return list;
}
