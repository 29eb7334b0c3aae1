/* Who spent a budget, over its limit's own period. */
#include "admin/caller_status.h"

#include "admin/limits.h"
#include "base/clock.h"
#include "config/limit.h"
#include "limiter/rule.h"

enum { SPENDERS_SHOWN = 3 };
#define SPENDERS_LISTS (TOP_BIT(TOP_ENDPOINTS) | TOP_BIT(TOP_CALL_SITES) | TOP_BIT(TOP_SPENDING))

/* Each is an object of names and their units. */
struct tally {
    json_t *endpoints, *call_sites, *callers;
    uint64_t units, own_units;
};

/* How far back the budget remembers: a window's period, the part of a calendar's that has passed, or the time
 * that a bucket takes to fill. Past USAGE_KEPT_S it is only known to be longer than that. */
static uint64_t period_s(const struct rule *rule, uint64_t now_s)
{
    const struct weir_limit *limit = weir_rule_limit(rule->handle);
    if (limit->kind == WEIR_CONCURRENT)
        return 60;
    if (limit->kind != WEIR_FIXED_WINDOW) {
        const double periods = MAX((double)weir_limit_size(limit) / (double)limit->count, 1);
        return MAX((uint64_t)(periods * (double)limit->period_ns / NS_PER_S), 1);
    }
    const uint64_t now_ns = now_s * NS_PER_S, end_ns = rule_window_end(rule->handle, now_ns);
    const uint64_t kept_end_ns = rule_window_end(rule->handle, now_ns - USAGE_KEPT_S * NS_PER_S);
    if (kept_end_ns == end_ns)
        return USAGE_KEPT_S + 1;
    return (now_ns - MIN(now_ns, limit->months ? kept_end_ns : end_ns - limit->period_ns)) / NS_PER_S;
}

static void add_units(json_t *names, struct span name, uint64_t units)
{
    if (!name.len || !units)
        return;
    const json_int_t before = json_integer_value(json_object_getn(names, name.ptr, name.len));
    json_object_setn_new(names, name.ptr, name.len, json_integer(before + (json_int_t)units));
}

static uint64_t weight(const struct rule *rule, const struct counts *counts)
{
    return rule->unit == UNIT_COST ? counts->units : counts->admitted;
}

static void add_all(json_t *names, const struct rule *rule, const struct top *top)
{
    for (size_t i = 0; i < top_count(top); i++)
        add_units(names, top_items(top)[i].name, weight(rule, &top_items(top)[i].counts));
}

/* Takes the caller's spending from a summary about the caller, or everybody else's from the gateway's. */
static void tally_spending(struct tally *tally, const struct budget_ref *ref, const struct summary *summary,
                           struct span caller)
{
    const struct top *top = &summary->tops[TOP_SPENDING];
    for (size_t i = 0; i < top_count(top); i++) {
        const struct budget_fields fields = item_budget_fields(&top_items(top)[i], TOP_SPENDING);
        const uint64_t units = top_items(top)[i].counts.units;
        const bool is_own = span_equal(fields.caller, caller);
        if (fields.subject != ref->subject || !span_equal(fields.budget, budget_ref_name(ref)) ||
            is_own == summary->whole_gateway)
            continue;
        add_units(tally->endpoints, fields.endpoint, units);
        add_units(tally->call_sites, fields.call_site, units);
        add_units(tally->callers, fields.caller, units);
        tally->units += units;
        tally->own_units += is_own ? units : 0;
    }
}

static bool tally_others(struct tally *tally, struct api_request *request, struct usage_query query,
                         const struct budget_ref *ref)
{
    const struct span caller = query.caller;
    struct usage_sum sum;
    query.caller = (struct span){0};
    if (!usage_sum_init(&sum, request->host->usage, &query, TOP_BIT(TOP_SPENDING), &request->error))
        return false;
    tally_spending(tally, ref, &sum.summary, caller);
    usage_sum_fini(&sum);
    return true;
}

static bool tally_budget(struct tally *tally, struct api_request *request, const struct usage_query *query,
                         const struct summary *summary, const struct budget_view *view)
{
    const struct budget_ref *ref = &view->ref;
    if (ref->derived && ref->rule->per_key_alone && !ref->on_routes && !unit_is_metered(ref->rule->unit)) {
        /* All of the caller's requests spend this budget, and no others do. */
        add_all(tally->endpoints, ref->rule, &summary->tops[TOP_ENDPOINTS]);
        add_all(tally->call_sites, ref->rule, &summary->tops[TOP_CALL_SITES]);
        tally->units = tally->own_units = weight(ref->rule, &summary->counts);
        return true;
    }
    tally_spending(tally, ref, summary, query->caller);
    if (!request->holder && !limit_is_per(ref->rule->limit, PER_KEY) &&
        !tally_others(tally, request, *query, ref))
        return false;
    /* What is spent and not listed was spent by others. A ban hides how much that is. */
    if (!view->outcome.banned)
        tally->units = MAX(tally->units, view->outcome.limit - view->outcome.remaining);
    return true;
}

/* Takes `names`. */
static json_t *largest_json(const struct limit *limit, json_t *names)
{
    json_t *list = json_array();
    while (json_array_size(list) < SPENDERS_SHOWN && json_object_size(names)) {
        void *best = json_object_iter(names);
        for (void *at = best; at; at = json_object_iter_next(names, at))
            if (json_integer_value(json_object_iter_value(at)) >
                json_integer_value(json_object_iter_value(best)))
                best = at;
        const char *largest = json_object_iter_key(best);
        const uint64_t units = (uint64_t)json_integer_value(json_object_iter_value(best));
        json_array_append_new(list,
                              json_pack("{ss so}", "name", largest, "units", amount_json(limit, units)));
        if (json_object_del(names, largest) != 0)
            break; /* a damaged page put a NUL in the name */
    }
    json_decref(names);
    return list;
}

json_t *spenders_json(struct api_request *request, const struct usage_query *query,
                      const struct usage_sum *week, const struct budget_view *view)
{
    const struct limit *limit = view->ref.rule->limit;
    const uint64_t whole_s = period_s(view->ref.rule, query->now_s), kept_s = MIN(whole_s, USAGE_KEPT_S);
    struct usage_query period = *query;
    period.from_s = query->now_s - kept_s;
    period.to_s = query->now_s + 1;

    struct usage_sum shorter = {0};
    struct tally tally = {json_object(), json_object(), json_object(), 0, 0};
    const bool is_week = kept_s == USAGE_KEPT_S;
    const bool done =
        (is_week ||
         usage_sum_init(&shorter, request->host->usage, &period, SPENDERS_LISTS, &request->error)) &&
        tally_budget(&tally, request, &period, is_week ? &week->summary : &shorter.summary, view);
    usage_sum_fini(&shorter);
    /* clang-format off */
    json_t *json = json_pack("{sI sb so so so so so}",
        "period", (json_int_t)kept_s,
        "partial", whole_s > kept_s,
        "units", amount_json(limit, tally.units),
        "own_units", amount_json(limit, tally.own_units),
        "endpoints", largest_json(limit, tally.endpoints),
        "call_sites", largest_json(limit, tally.call_sites),
        "callers", largest_json(limit, tally.callers));
    /* clang-format on */
    if (done)
        return json;
    json_decref(json);
    return NULL;
}
