#include "admin/standing.h"

#include "admin/limits.h"
#include "admin/spenders.h"
#include "base/clock.h"
#include "config/limit.h"
#include "keys/ops.h"
#include "policy/answer.h"
#include "store/store.h"
#include "usage/report.h"

enum { LAST_MINUTE_S = 55, WITH_SPENDERS_MOST = 3 };

#define X(constant, name) [constant] = (name),
static const char *const STATES[] = {BUDGET_STATES(X)};
#undef X

struct standing {
    struct job *job;
    struct span caller;
    struct usage_sum minute;
    const struct usage_sum *week; /* NULL in a ranking */
    struct usage_sum recent;      /* empty in a ranking */
    struct pace pace;
    struct verdict verdict;
};

struct usage_query standing_query(const struct job *job, struct span caller, uint64_t seconds)
{
    uint64_t id;
    const uint64_t now_s = job->now_ns / NS_PER_S;
    return (struct usage_query){.caller = caller,
                                .is_key = key_id_parse(caller, &id),
                                .from_s = now_s - seconds,
                                .to_s = now_s + 1,
                                .now_s = now_s};
}

bool standing_sum_refusals(struct job *job, struct span caller, struct usage_sum *sum)
{
    struct usage_query query = standing_query(job, caller, RECENT_S);
    query.least_step_s = 60;
    return usage_sum_init(sum, job->host->usage, &query, TOP_BIT(TOP_LIMITS), &job->error);
}

static struct verdict_input input_about(const struct job *job, struct span caller, const struct top *met)
{
    return (struct verdict_input){.policy = job->policy,
                                  .budgets = job->host->store->budgets,
                                  .keyring = job->host->keyring,
                                  .caller = caller,
                                  .for_holder = job->holder != NULL,
                                  .met = {met}};
}

bool standing_glance(struct job *job, struct span caller, const struct top *met, struct verdict *verdict)
{
    const struct verdict_input input = input_about(job, caller, met);
    return verdict_init(verdict, &input, &job->error);
}

double standing_spent(const struct verdict *verdict, double unknown)
{
    size_t count;
    const struct reading **ranked = verdict_ranked(verdict, &count);
    double most = count ? 0 : unknown;
    for (size_t i = 0; i < count; i++) {
        const struct limit *limit = ranked[i]->ref.rule->limit;
        if (limit->per_count > 1 || limit->per[0].kind != PER_GLOBAL)
            most = MAX(most, reading_spent(ranked[i]));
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

static bool read_standing(struct standing *standing, const struct gateway_lists *lists)
{
    struct job *job = standing->job;
    const struct usage_query minute = standing_query(job, standing->caller, LAST_MINUTE_S);
    if (!usage_sum_init(&standing->minute, job->host->usage, &minute,
                        TOP_BIT(TOP_BUDGETS) | TOP_BIT(TOP_LIMITS), &job->error))
        return false;
    if (!lists && !standing_sum_refusals(job, standing->caller, &standing->recent))
        return false;
    struct verdict_input input =
        input_about(job, standing->caller, &standing->minute.summary.tops[TOP_BUDGETS]);
    input.met[1] = lists ? lists->budgets : &standing->week->summary.tops[TOP_BUDGETS];
    input.pace = standing->pace = pace_of(&standing->minute, minute.now_s);
    return verdict_init(&standing->verdict, &input, &job->error);
}

/* JSON */

json_t *json_with(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *wait_json(uint64_t wait_ns)
{
    return json_integer(wait_ns ? (json_int_t)answer_retry_after_s(wait_ns) : 0);
}

/* A `Budget`. */
static json_t *budget_json(const struct reading *reading, uint64_t now_ns)
{
    const struct weir_outcome *outcome = &reading->outcome;
    json_t *budget = limit_json(reading->ref.rule->limit, &reading->ref.rule->allowance);
    /* clang-format off */
    json_object_update_new(budget, json_pack("{sI sI sb so}",
        "remaining", (json_int_t)outcome->remaining,
        "reset", (json_int_t)divide_up(now_ns + outcome->reset_ns, NS_PER_S),
        "banned", outcome->banned,
        "exhausted_in", reading->exhausted_in_s < 0 ? json_null() : json_integer(reading->exhausted_in_s)));
    /* clang-format on */
    return budget;
}

static json_t *budgets_json(const struct standing *standing)
{
    size_t count;
    const struct reading *readings = verdict_readings(&standing->verdict, &count);
    json_t *list = json_array();
    for (size_t i = 0; i < count && readings[i].ref.derived; i++)
        if (!standing->job->holder || !readings[i].ref.hidden)
            json_array_append_new(list, budget_json(&readings[i], standing->job->now_ns));
    return list;
}

static bool allows_more(const struct allowance *a, const struct allowance *b)
{
    return a->size > b->size || (double)a->rate.count * (double)b->rate.period_ns >
                                    (double)b->rate.count * (double)a->rate.period_ns;
}

/* The tier's own limit that shares budgets with `limit`, or NULL. */
static const struct limit *namesake(const struct tier *tier, const struct limit *limit)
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
        of_tiers |= namesake(&config->tiers[i], rule->limit) != NULL;
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++) {
        const struct limit *limit = of_tiers ? namesake(tier, rule->limit) : rule->limit;
        if (!limit || allows_more(limit_allowance(limit, tier), &rule->allowance))
            return true;
    }
    return false;
}

/* What would let the caller's requests through, or give them more room. A ban outlasts a higher rate. */
static json_t *remedies_json(const struct config *config, const struct reading *reading, bool is_key)
{
    const struct limit *limit = reading->ref.rule->limit;
    const bool is_own = is_key && limit_is_per(limit, PER_KEY) && !reading->ref.of_guest;
    const bool banned = reading->state == STATE_BANNED, can_fit = reading->wait_ns != WEIR_NEVER;
    const bool adjustable = is_own && !limit->outranked;
    const struct {
        const char *name;
        bool helps;
    } remedies[] = {
        {"lift", banned},
        {"raise", !banned && adjustable},
        {"reset", is_own && can_fit && (banned || limit->kind != WEIR_CONCURRENT)},
        {"tier", !banned && !adjustable && is_key && !reading->ref.of_guest &&
                     has_better_tier(config, reading->ref.rule)},
        {"configure", !banned && !adjustable},
        {"wait", reading->state >= STATE_REFUSED && can_fit},
    };
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(remedies); i++)
        if (remedies[i].helps)
            json_array_append_new(list, json_string(remedies[i].name));
    return list;
}

/* A `Gauge`, without its spenders. */
static json_t *ref_json(const struct standing *standing, const struct reading *reading)
{
    struct span address = reading->address;
    span_cut(&address, ':');
    json_t *ref = budget_json(reading, standing->job->now_ns);
    /* clang-format off */
    json_object_update_new(ref, json_pack("{ss sf sI so so sb sb so so sn}",
        "state", STATES[reading->state],
        "spent", reading_spent(reading),
        "cost", (json_int_t)reading->cost,
        "retry_after", wait_json(reading->wait_ns),
        "retry_after_lift", wait_json(reading->unbanned_wait_ns),
        "binds", reading->binds,
        "on_routes", reading->ref.on_routes,
        "address", address.len ? json_text(address) : json_null(),
        "remedies", remedies_json(standing->job->policy->config, reading, standing->verdict.is_key),
        "spenders"));
    /* clang-format on */
    return ref;
}

static json_t *refs_json(const struct standing *standing, bool with_spenders)
{
    const struct usage_query query = standing_query(standing->job, standing->caller, 0);
    size_t count;
    const struct reading **ranked = verdict_ranked(&standing->verdict, &count);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *ref = ref_json(standing, ranked[i]);
        if (with_spenders && i < WITH_SPENDERS_MOST && (i == 0 || ranked[i]->state != STATE_OK))
            ref = json_with(ref, "spenders", spenders_json(standing->job, &query, standing->week, ranked[i]));
        if (json_array_append_new(list, ref) != 0) {
            json_decref(list);
            return NULL;
        }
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

static json_t *refusals_json(const struct standing *standing, const struct gateway_lists *lists)
{
    json_t *list = json_array();
    add_refusals(list, standing->caller, lists ? lists->limits : &standing->recent.summary.tops[TOP_LIMITS],
                 0);
    if (lists && json_array_size(list) == 0)
        add_refusals(list, standing->caller, &standing->minute.summary.tops[TOP_LIMITS],
                     lists->limits->error);
    return list;
}

static json_t *verdict_json(const struct standing *standing, const struct gateway_lists *lists)
{
    const struct reading *lead = verdict_lead(&standing->verdict);
    /* clang-format off */
    return json_pack("{ss so so so}",
        "state", STATES[lead ? lead->state : STATE_OK],
        "retry_after", wait_json(lead ? lead->wait_ns : 0),
        "limits", refs_json(standing, !lists),
        "refusals", refusals_json(standing, lists));
    /* clang-format on */
}

static json_t *describe(struct job *job, struct span caller, const struct usage_sum *week,
                        const struct gateway_lists *lists)
{
    struct standing standing = {.job = job, .caller = caller, .week = week};
    json_t *json = NULL;
    if (read_standing(&standing, lists)) {
        /* clang-format off */
        json = json_pack("{sf sf so so so}",
            "spent", standing_spent(&standing.verdict, lists ? lists->spent : 0),
            "pace", standing.pace.units,
            "last_minute", usage_with_counts(json_object(), &standing.minute.summary.counts),
            "budgets", budgets_json(&standing),
            "verdict", verdict_json(&standing, lists));
        /* clang-format on */
    }
    verdict_fini(&standing.verdict);
    usage_sum_fini(&standing.minute);
    usage_sum_fini(&standing.recent);
    return json;
}

json_t *standing_json(struct job *job, struct span caller, const struct usage_sum *week)
{
    return describe(job, caller, week, NULL);
}

json_t *standing_brief_json(struct job *job, struct span caller, const struct gateway_lists *lists)
{
    return describe(job, caller, NULL, lists);
}

json_t *standing_name(struct job *job, struct span caller, json_t *standing)
{
    uint64_t id;
    json_t *key = NULL;
    enum key_result result = KEY_NOT_FOUND;
    if (standing && key_id_parse(caller, &id))
        result = key_show(job->host->store->keys, id, &key, &job->error);
    key = result == KEY_NOT_FOUND ? json_null() : job_key_result(job, result, key);
    return json_with(json_with(standing, "key", key), "caller", json_text(caller));
}
