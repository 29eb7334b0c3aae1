/* One limit: its kind, its rate and its options. */
#include "config/limit.h"
#include "config/sections.h"

#define MINUTE (60 * NS_PER_S)
#define EXAMPLE "{token_bucket: 10/s} or {sliding_window: 1000/h}"

enum { DEFAULT_QUEUE_SECONDS = 10 };

static bool check_allowance(struct reader *r, const struct node *node, const struct limit *limit,
                            const struct allowance *allowance)
{
    const char *fault = limit_fault(limit, allowance);
    return !fault || reader_fail(r, node, "%s", fault);
}

static bool read_rate(struct reader *r, const struct node *node, const struct limit *limit, struct rate *rate)
{
    if (limit->kind == WEIR_CONCURRENT) {
        *rate = (struct rate){0};
        return read_number(r, node, 1, WEIR_MAX_COUNT, &rate->count);
    }
    struct span text;
    struct error why;
    if (!read_text(r, node, &text))
        return false;
    const bool is_money = limit->unit == UNIT_MONEY;
    if (!(is_money ? money_rate_parse(text, rate, &why) : rate_parse(text, rate, &why)))
        return reader_fail(r, node, "%s", why.text);
    return !is_money || rate->count <= WEIR_MAX_COUNT || reader_fail(r, node, TOO_MUCH_MONEY);
}

bool read_allowance(struct reader *r, const struct node *node, const struct limit *limit,
                    struct allowance *allowance)
{
    struct rate rate;
    if (!read_rate(r, node, limit, &rate))
        return false;
    *allowance = limit_at_rate(limit, limit->allowance, rate);
    return check_allowance(r, node, limit, allowance);
}

static bool read_amount(struct reader *r, const struct node *node, const struct limit *limit,
                        uint64_t *amount)
{
    if (limit->unit == UNIT_MONEY)
        return read_money(r, node, &(struct setting){.into = amount});
    return read_number(r, node, 0, WEIR_MAX_COUNT, amount);
}

/* `burst` or `queue`, where `map` has one. */
static bool read_bucket_size(struct reader *r, const struct node *map, const struct limit *limit,
                             struct allowance *allowance)
{
    NODE_EACH (node, map) {
        bool burst = span_equal(node->name, SPAN("burst"));
        if (!burst && !span_equal(node->name, SPAN("queue")))
            continue;
        if (!span_equal(node->name, span_of(limit_size_name(limit))))
            return reader_fail(r, node, "only a %s has one; remove it, or change the kind",
                               limit_kind_name(burst ? WEIR_TOKEN_BUCKET : WEIR_LEAKY_BUCKET));
        if (!read_amount(r, node, limit, &allowance->size))
            return false;
        if (burst && !allowance->size)
            return reader_fail(r, node, "it is 0, so no request could pass; use 1 or more");
        if (!check_allowance(r, node, limit, allowance))
            return false;
    }
    return true;
}

/* RATE, or {rate: RATE, burst: N}. */
static bool read_tier_allowance(struct reader *r, const struct node *node, const struct limit *limit,
                                struct allowance *allowance)
{
    if (node->kind != NODE_MAP)
        return read_allowance(r, node, limit, allowance);
    const struct node *rate = node_get(node, SPAN("rate"));
    const struct setting table[] = {
        DEFERRED_SETTING("rate"), DEFERRED_SETTING("burst"), DEFERRED_SETTING("queue"), {0}};
    return read_settings(r, node, table) && (!rate || read_allowance(r, rate, limit, allowance)) &&
           read_bucket_size(r, node, limit, allowance);
}

static bool read_tier_rates(struct reader *r, const struct node *map, struct limit *limit)
{
    if (!expect_map(r, map, "{production: 20/s}"))
        return false;
    struct allowance *by_tier = reader_alloc(r, map, r->config->tier_count, sizeof *by_tier);
    if (!by_tier)
        return false;
    for (size_t i = 0; i < r->config->tier_count; i++)
        by_tier[i] = limit->allowance;
    NODE_EACH (entry, map) {
        const struct tier *tier = find_tier(r, entry->name_place, entry->name, node_shown_name(entry));
        if (!tier || !read_tier_allowance(r, entry, limit, &by_tier[tier->index]))
            return false;
    }
    limit->by_tier = by_tier;
    return true;
}

static bool read_per(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct limit *limit = setting->into;
    struct node list;
    if (!read_list(r, node, 1, CONFIG_PER_MAX, &list))
        return false;
    limit->per_count = 0;
    NODE_EACH (item, &list) {
        struct per *per = &limit->per[limit->per_count++];
        if (!read_kind_and_name(r, item,
                                "key, account, ip, global, header:NAME, param:NAME, body:FIELD, claim:NAME",
                                &per->kind, &per->name))
            return false;
        if (per->kind == PER_CLAIM && !r->config->issuer_count)
            return reader_fail(r, item, "only a verified token has claims; add the jwt setting");
        if (per->kind == PER_GLOBAL && list.count > 1)
            return reader_fail(r, item,
                               "global is one budget for all, so it combines with nothing; remove it");
        for (const struct per *earlier = limit->per; earlier < per; earlier++)
            if (earlier->kind == per->kind && span_equal(earlier->name, per->name))
                return reader_fail(r, item, "this part is repeated; remove it");
    }
    return true;
}

/* 304, or 5xx. */
static bool parse_statuses(struct span text, uint64_t *first, uint64_t *count)
{
    *count = text.len == 3 && span_iequal(span_skip(text, 1), SPAN("xx")) ? 100 : 1;
    if (text.len != 3 || !span_to_u64(span_take(text, *count == 1 ? 3 : 1), first))
        return false;
    *first *= *count;
    return *first >= 100 && *first < CONFIG_STATUS_END;
}

static bool read_refund(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct limit *limit = setting->into;
    struct node list;
    if (!read_list(r, node, 0, CONFIG_STATUS_END, &list))
        return false;
    NODE_EACH (item, &list) {
        struct span text;
        uint64_t first;
        uint64_t count;
        if (!read_text(r, item, &text))
            return false;
        if (!parse_statuses(text, &first, &count))
            return reader_fail(r, item, "this is not a status; write a list like [304, 5xx]");
        for (uint64_t status = first; status < first + count; status++)
            limit->refund_statuses[status / 64] |= UINT64_C(1) << (status % 64);
        limit->refunds = true;
    }
    return true;
}

static bool read_ban(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct ban_rule *ban = setting->into;
    *ban = (struct ban_rule){.within_ns = MINUTE, .for_ns = 10 * MINUTE};
    const struct setting table[] = {
        COUNT_SETTING("after", &ban->after, 1, 1000000),
        DURATION_SETTING("within", &ban->within_ns),
        DURATION_SETTING("for", &ban->for_ns),
        DURATION_SETTING("max", &ban->max_ns),
        {0},
    };
    if (!read_settings(r, node, table))
        return false;
    if (!ban->after)
        return reader_fail(r, node, "\"after\" is missing; write {after: 20, within: 1min, for: 10min}");
    if (!ban->max_ns)
        ban->max_ns = MAX(ban->for_ns, MINUTE * 60 * 24);
    return ban->max_ns >= ban->for_ns ||
           reader_fail(r, node_get(node, SPAN("max")),
                       "this is shorter than \"for\"; make it as long or longer");
}

/* The one setting that names the kind. */
static const struct node *choose_kind(struct reader *r, const struct node *node, struct limit *limit)
{
    const struct node *chosen = NULL;
    for (enum weir_kind kind = 0; kind <= WEIR_CONCURRENT; kind++) {
        const struct node *given = node_get(node, span_of(limit_kind_name(kind)));
        if (given && chosen) {
            place_format(r->error, MAX(chosen, given)->name_place,
                         "a limit has one kind; give %s and %s a name each", limit_kind_name(limit->kind),
                         limit_kind_name(kind));
            return NULL;
        }
        if (given) {
            chosen = given;
            limit->kind = kind;
        }
    }
    if (!chosen)
        reader_format(r, node, "this limit has no kind; write one like " EXAMPLE);
    return chosen;
}

static bool read_own_allowance(struct reader *r, const struct node *node, const struct node *rate,
                               struct limit *limit)
{
    struct allowance *allowance = &limit->allowance;
    if (!read_allowance(r, rate, limit, allowance))
        return false;
    if (limit->kind == WEIR_LEAKY_BUCKET) {
        unsigned __int128 units = (unsigned __int128)allowance->rate.count * DEFAULT_QUEUE_SECONDS * NS_PER_S;
        allowance->size = (uint64_t)MIN(MAX(units / allowance->rate.period_ns, 1), WEIR_MAX_COUNT);
    }
    limit->burst_given = node_get(node, SPAN("burst")) != NULL;
    return read_bucket_size(r, node, limit, allowance);
}

static bool is_credential(const struct config *config, const struct per *per)
{
    const enum key_place place = per->kind == PER_HEADER ? KEY_IN_HEADER : KEY_IN_QUERY;
    for (size_t i = 0; per->kind != PER_BODY && i < config->key_from_count; i++)
        if (config->key_from[i].place == place && span_iequal(config->key_from[i].name, per->name))
            return true;
    return per->kind == PER_HEADER && span_equal(per->name, SPAN("authorization"));
}

/* Whether anybody can choose a budget by what they send, such as an email address. Its figures would tell
 * them what somebody else has done. */
static bool strangers_can_name(const struct config *config, const struct limit *limit)
{
    for (const struct per *per = limit->per; per < limit->per + limit->per_count; per++)
        if (per->name.len == 0 || per->kind == PER_CLAIM || is_credential(config, per))
            return false;
    return true;
}

bool read_limit(struct reader *r, const struct node *node, struct limit *limit)
{
    unsigned counts = 1;
    const struct setting table[] = {
        DEFERRED_SETTING(limit_kind_name(WEIR_TOKEN_BUCKET)),
        DEFERRED_SETTING(limit_kind_name(WEIR_SLIDING_WINDOW)),
        DEFERRED_SETTING(limit_kind_name(WEIR_FIXED_WINDOW)),
        DEFERRED_SETTING(limit_kind_name(WEIR_LEAKY_BUCKET)),
        DEFERRED_SETTING(limit_kind_name(WEIR_CONCURRENT)),
        DEFERRED_SETTING("burst"),
        DEFERRED_SETTING("queue"),
        SETTING("per", read_per, limit),
        DEFERRED_SETTING("tiers"),
        CHOICE_SETTING("counts", &counts, "cost, requests, tokens, input_tokens, output_tokens, money"),
        SETTING("refund", read_refund, limit),
        SWITCH_SETTING("shadow", &limit->shadow),
        SETTING("ban", read_ban, &limit->ban),
        SWITCH_SETTING("hidden", &limit->hidden),
        DEFERRED_SETTING("over"),
        DEFERRED_SETTING("notify"),
        {0},
    };
    limit->per_count = 1;
    if (!expect_map(r, node, EXAMPLE) || !read_settings(r, node, table))
        return false;
    limit->unit = counts - 1;
    limit->shadow |= r->config->shadow;
    if (!node_get(node, SPAN("hidden")))
        limit->hidden = strangers_can_name(r->config, limit);

    const struct node *rate = choose_kind(r, node, limit);
    if (!rate || !read_own_allowance(r, node, rate, limit) || !read_over_and_notify(r, node, limit))
        return false;
    if (limit->kind == WEIR_CONCURRENT && unit_is_metered(limit->unit))
        return reader_fail(r, node_get(node, SPAN("counts")),
                           "a concurrent limit counts requests; remove this");
    if (limit->kind == WEIR_CONCURRENT && limit->refunds)
        return reader_fail(r, node_get(node, SPAN("refund")), "a slot is always given back; remove this");
    const struct node *tiers = node_get(node, SPAN("tiers"));
    return !tiers || read_tier_rates(r, tiers, limit);
}
