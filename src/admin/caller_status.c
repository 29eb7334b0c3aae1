#include "admin/caller_status.h"

#include <assert.h>

#include "admin/limits.h"
#include "base/clock.h"
#include "config/limit.h"
#include "keys/ops.h"
#include "policy/answer.h"
#include "store/store.h"
#include "usage/report.h"

enum { LAST_MINUTE_S = 55, WITH_SPENDERS_MOST = 3 };

static const char *const STATES[] = {
    [STATE_OK] = "ok", [STATE_NEAR] = "near", [STATE_REFUSED] = "refused", [STATE_BANNED] = "banned"};

struct caller_status {
    struct api_request *request;
    struct span caller;
    struct usage_sum minute;
    const struct usage_sum *week; /* NULL in a ranking */
    struct usage_sum recent;      /* empty in a ranking */
    struct pace pace;
    struct verdict verdict;
};

struct usage_query caller_query(const struct api_request *request, struct span caller, uint64_t seconds)
{
    uint64_t id;
    const uint64_t now_s = request->now_ns / NS_PER_S;
    return (struct usage_query){.caller = caller,
                                .is_key = key_id_parse(caller, &id),
                                .from_s = now_s - seconds,
                                .to_s = now_s + 1,
                                .now_s = now_s};
}

bool caller_sum_refusals(struct api_request *request, struct span caller, struct usage_sum *sum)
{
    struct usage_query query = caller_query(request, caller, RECENT_S);
    query.least_step_s = 60;
    return usage_sum_init(sum, request->host->usage, &query, TOP_BIT(TOP_LIMITS), &request->error);
}

double verdict_spent(const struct verdict *verdict, double unknown)
{
    double most = verdict->ranked_count ? 0 : unknown;
    for (size_t i = 0; i < verdict->ranked_count; i++) {
        const struct limit *limit = verdict->ranked[i]->ref.rule->limit;
        if (limit->per_count > 1 || limit->per[0].kind != PER_GLOBAL)
            most = MAX(most, view_spent(verdict->ranked[i]));
    }
    return most;
}

/* Timed from the step of the first request, so that a loop that has just started shows its true pace. */
static struct pace pace_of(const struct usage_sum *minute, uint64_t now_s)
{
    uint64_t since_s = minute->range.from_s;
    for (const struct counts *point = minute->points; since_s + PAGE_SECONDS < now_s && !point->units;
         point++)
        since_s += PAGE_SECONDS;
    const double seconds = (double)MAX(now_s + 1 - since_s, PAGE_SECONDS);
    const struct counts *counts = &minute->summary.counts;
    return (struct pace){(double)counts->units / seconds, (double)counts->admitted / seconds,
                         counts->admitted};
}

static bool read_status(struct caller_status *status, const struct gateway_lists *lists)
{
    struct api_request *request = status->request;
    const struct usage_query minute = caller_query(request, status->caller, LAST_MINUTE_S);
    if (!usage_sum_init(&status->minute, request->host->usage, &minute,
                        TOP_BIT(TOP_BUDGETS) | TOP_BIT(TOP_LIMITS), &request->error))
        return false;
    if (!lists && !caller_sum_refusals(request, status->caller, &status->recent))
        return false;
    status->pace = pace_of(&status->minute, minute.now_s);
    const struct verdict_input input = {
        .caller = status->caller,
        .met = {&status->minute.summary.tops[TOP_BUDGETS],
                lists ? lists->budgets : &status->week->summary.tops[TOP_BUDGETS]},
        .pace = status->pace};
    return verdict_init(&status->verdict, request, &input);
}

/* JSON */

static json_t *wait_json(uint64_t wait_ns)
{
    return json_integer(wait_ns ? (json_int_t)answer_retry_after_s(wait_ns) : 0);
}

/* A `Budget`. */
static json_t *budget_json(const struct budget_view *view, uint64_t now_ns)
{
    const struct weir_outcome *outcome = &view->outcome;
    json_t *budget = limit_json(view->ref.rule->limit, &view->ref.rule->allowance);
    /* clang-format off */
    json_object_update_new(budget, json_pack("{so sI sb so}",
        "remaining", amount_json(view->ref.rule->limit, outcome->remaining),
        "reset", (json_int_t)divide_up(now_ns + outcome->reset_ns, NS_PER_S),
        "banned", outcome->banned,
        "exhausted_in", view->exhausted_in_s < 0 ? json_null() : json_integer(view->exhausted_in_s)));
    /* clang-format on */
    if (view->ref.rule->limit->over_percent)
        json_object_set_new(budget, "overage", amount_json(view->ref.rule->limit, view->overage));
    return budget;
}

static json_t *budgets_json(const struct caller_status *status)
{
    const struct budget_view *views = status->verdict.views;
    json_t *list = json_array();
    for (size_t i = 0; i < status->verdict.count && views[i].ref.derived; i++)
        if (!status->request->holder || !views[i].ref.hidden)
            json_array_append_new(list, budget_json(&views[i], status->request->now_ns));
    return list;
}

static bool allows_more(const struct allowance *a, const struct allowance *b)
{
    return a->size > b->size || (double)a->rate.count * (double)b->rate.period_ns >
                                    (double)b->rate.count * (double)a->rate.period_ns;
}

/* The tier's own limit that shares budgets with `limit`, or NULL. */
static const struct limit *same_limit_in(const struct tier *tier, const struct limit *limit)
{
    for (size_t i = 0; i < tier->limits.count; i++)
        if (tier->limits.at[i]->model == limit->model)
            return tier->limits.at[i];
    return NULL;
}

/* Whether some tier allows more of this limit, or lacks it. */
static bool has_better_tier(const struct config *config, const struct rule *rule)
{
    bool of_tiers = false;
    for (size_t i = 0; i < config->tier_count; i++)
        of_tiers |= same_limit_in(&config->tiers[i], rule->limit) != NULL;
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++) {
        const struct limit *limit = of_tiers ? same_limit_in(tier, rule->limit) : rule->limit;
        if (!limit || allows_more(limit_allowance(limit, tier), &rule->allowance))
            return true;
    }
    return false;
}

/* What would let the caller's requests through, or give them more room. A ban outlasts a higher rate. */
static json_t *remedies_json(const struct config *config, const struct budget_view *view, bool is_key)
{
    const struct limit *limit = view->ref.rule->limit;
    const bool is_own = is_key && limit_is_per(limit, PER_KEY) && !view->ref.of_guest;
    const bool banned = view->state == STATE_BANNED, can_fit = view->wait_ns != WEIR_NEVER;
    const bool adjustable = is_own && !limit->outranked;
    const struct {
        const char *name;
        bool helps;
    } remedies[] = {
        {"lift", banned},
        {"raise", !banned && adjustable},
        {"reset", is_own && can_fit && (banned || limit->kind != WEIR_CONCURRENT)},
        {"tier",
         !banned && !adjustable && is_key && !view->ref.of_guest && has_better_tier(config, view->ref.rule)},
        {"configure", !banned && !adjustable},
        {"wait", view->state >= STATE_REFUSED && can_fit},
    };
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(remedies); i++)
        if (remedies[i].helps)
            json_array_append_new(list, json_string(remedies[i].name));
    return list;
}

/* A `Gauge`, without its spenders. */
static json_t *gauge_json(const struct caller_status *status, const struct budget_view *view)
{
    struct span address = view->address;
    span_cut(&address, ':');
    json_t *gauge = budget_json(view, status->request->now_ns);
    /* clang-format off */
    json_object_update_new(gauge, json_pack("{ss sf so so so sb sb so so sn}",
        "state", STATES[view->state],
        "spent", view_spent(view),
        "cost", amount_json(view->ref.rule->limit, view->cost),
        "retry_after", wait_json(view->wait_ns),
        "retry_after_lift", wait_json(view->unbanned_wait_ns),
        "binds", view->binds,
        "on_routes", view->ref.on_routes,
        "address", address.len ? json_text(address) : json_null(),
        "remedies", remedies_json(status->request->policy->config, view, status->verdict.is_key),
        "spenders"));
    /* clang-format on */
    return gauge;
}

static json_t *gauges_json(const struct caller_status *status, bool with_spenders)
{
    const struct usage_query query = caller_query(status->request, status->caller, 0);
    json_t *list = json_array();
    for (size_t i = 0; list && i < status->verdict.ranked_count; i++) {
        const struct budget_view *view = status->verdict.ranked[i];
        json_t *gauge = gauge_json(status, view);
        if (with_spenders && i < WITH_SPENDERS_MOST && (i == 0 || view->state != STATE_OK))
            gauge = json_with(gauge, "spenders", spenders_json(status->request, &query, status->week, view));
        list = json_with_element(list, gauge);
    }
    return list;
}

/* `more` is how many refusals the list may have left out, beyond its own errors. */
static void add_refusals(json_t *list, struct span caller, const struct top *limits, uint64_t more)
{
    for (size_t i = 0; i < top_count(limits); i++) {
        struct item item = top_items(limits)[i];
        item.error += more;
        if (span_equal(item_budget_fields(&item, TOP_LIMITS).caller, caller))
            json_array_append_new(list, usage_limit_count_json(&item));
    }
}

static json_t *refusals_json(const struct caller_status *status, const struct gateway_lists *lists)
{
    json_t *list = json_array();
    add_refusals(list, status->caller, lists ? lists->limits : &status->recent.summary.tops[TOP_LIMITS], 0);
    if (lists && json_array_size(list) == 0)
        add_refusals(list, status->caller, &status->minute.summary.tops[TOP_LIMITS], lists->limits->error);
    return list;
}

static json_t *verdict_json(const struct caller_status *status, const struct gateway_lists *lists)
{
    const struct budget_view *lead = verdict_lead(&status->verdict);
    json_t *ban = status->verdict.ban;
    const struct span suspended = status->verdict.suspended_account;
    enum budget_state state = lead ? lead->state : STATE_OK;
    uint64_t wait_ns = lead ? lead->wait_ns : 0;
    if (ban) {
        state = STATE_BANNED;
        wait_ns = (uint64_t)json_integer_value(json_object_get(ban, "seconds_left")) * NS_PER_S;
    }
    /* clang-format off */
    return json_pack("{ss so sO* so* so so}",
        "state", STATES[state],
        "retry_after", wait_json(wait_ns),
        "ban", ban,
        "suspended_account", suspended.len ? json_text(suspended) : NULL,
        "limits", gauges_json(status, !lists),
        "refusals", refusals_json(status, lists));
    /* clang-format on */
}

json_t *caller_status_json(struct api_request *request, struct span caller, const struct usage_sum *week,
                           const struct gateway_lists *lists)
{
    assert((week == NULL) != (lists == NULL));
    struct caller_status status = {.request = request, .caller = caller, .week = week};
    json_t *json = NULL;
    if (read_status(&status, lists)) {
        /* clang-format off */
        json = json_pack("{sf sf so so so}",
            "spent", verdict_spent(&status.verdict, lists ? lists->spent : 0),
            "pace", status.pace.units,
            "last_minute", usage_with_counts(json_object(), &status.minute.summary.counts),
            "budgets", budgets_json(&status),
            "verdict", verdict_json(&status, lists));
        /* clang-format on */
    }
    verdict_fini(&status.verdict);
    usage_sum_fini(&status.minute);
    usage_sum_fini(&status.recent);
    return json;
}

json_t *account_gauges_json(struct api_request *request, const struct principal *member)
{
    struct caller_status status = {.request = request};
    const bool is_read = verdict_init(&status.verdict, request, &(struct verdict_input){.member = member});
    json_t *json = is_read ? gauges_json(&status, false) : NULL;
    verdict_fini(&status.verdict);
    return json;
}

json_t *json_with_caller(struct api_request *request, struct span caller, json_t *status)
{
    uint64_t id;
    json_t *key = NULL;
    enum key_result result = KEY_NOT_FOUND;
    if (status && key_id_parse(caller, &id))
        result = key_show(request->host->store->keys, id, &key, &request->error);
    key = result == KEY_NOT_FOUND ? json_null() : api_key_result(request, result, key);
    return json_with(json_with(status, "key", key), "caller", json_text(caller));
}
