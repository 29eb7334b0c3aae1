/* Joins what usage/ counted with what the budgets say now. */
#include <stdlib.h>

#include "admin/limits.h"
#include "admin/operations.h"
#include "base/clock.h"
#include "store/budgets.h"
#include "store/key_ops.h"
#include "store/keyring.h"
#include "store/store.h"
#include "usage/report.h"

enum { RANKED_MOST = 50 };

static struct usage_query query_about(const struct job *job, struct span caller)
{
    uint64_t id;
    return (struct usage_query){
        .caller = caller, .is_key = key_id_parse(caller, &id), .now_s = job->now_ns / NS_PER_S};
}

/* A `Usage` over the range that the request names. */
static json_t *report(struct job *job, struct span caller)
{
    struct usage_query query = query_about(job, caller);
    const char *range = job_parameter(job, "range");
    uint64_t range_ns;
    if (range && job_parameter(job, "from"))
        return job_fail(job, 400, "range and from both say where to begin; give one");
    if (!duration_parse(span_of(range ? range : "1h"), &range_ns, &job->error))
        return job_fail(job, 400, "the range \"%s\": %s", range, job->error.text);
    query.to_s = query.now_s + 1;
    if (!job_number(job, "to", 1, UINT32_MAX, &query.to_s))
        return NULL;
    query.from_s = query.to_s - MIN(query.to_s, MAX(range_ns / NS_PER_S, 1));
    if (!job_number(job, "from", 0, query.to_s - 1, &query.from_s))
        return NULL;
    return usage_report(job->host->usage, &query, &job->error);
}

/* False for a caller whose tier is not known, as with a subject that an application named. */
static bool find_party(const struct job *job, struct span caller, struct party *party)
{
    const struct config *config = job->policy->config;
    struct issued_key key;
    uint64_t id;
    if (key_id_parse(caller, &id) && keyring_find_id(job->host->keyring, id, &key)) {
        party_of_key(party, config, caller, key.terms->tier);
        party->account = key.terms->account;
        party->resets = key.terms->resets;
        party->overrides = key.terms->overrides;
        party->override_count = key.terms->override_count;
        return true;
    }
    const bool is_address = span_starts(caller, SPAN("ip:"));
    party_of_subject(party, is_address ? config->anonymous_tier : config->default_tier, caller);
    return is_address || span_starts(caller, SPAN("credential:"));
}

/* A caller and its budgets. */
struct standing {
    struct span caller;
    struct gauges gauges;
    double spent; /* as last seen, until its budgets are read */
    size_t order; /* settles ties */
};

static bool read_budgets(struct job *job, struct standing *standing)
{
    struct budgets *budgets = job->host->store->budgets;
    struct gauges *gauges = &standing->gauges;
    struct party party;
    if (!find_party(job, standing->caller, &party))
        return true;
    if (!gauges_init(gauges, job->policy, &party, job->holder != NULL) ||
        !budgets->ops->read(budgets, gauges->charges, gauges->charge_count, &job->error))
        return false;
    standing->spent = budgets_spent(gauges);
    return true;
}

/* Null for a caller that is not a key. */
static json_t *key_json(struct job *job, struct span caller)
{
    uint64_t id;
    json_t *key = NULL;
    const enum key_result result =
        key_id_parse(caller, &id) ? key_show(job->host->store->keys, id, &key, &job->error) : KEY_NOT_FOUND;
    return result == KEY_NOT_FOUND ? json_null() : job_key_result(job, result, key);
}

/* What `Standing`, `KeyUsage` and `OwnUsage` have in common. Takes `key`. */
static json_t *standing_json(struct job *job, const struct standing *standing, json_t *key)
{
    const struct usage_query query = query_about(job, standing->caller);
    double seconds = 1;
    json_t *counts = key ? usage_last_minute(job->host->usage, &query, &seconds, &job->error) : NULL;
    const struct pace pace = {json_number_value(json_object_get(counts, "units")) / seconds,
                              json_number_value(json_object_get(counts, "admitted")) / seconds};
    return json_pack("{so sf sf so so}", "key", key, "spent", standing->spent, "pace", pace.units,
                     "last_minute", counts, "budgets", budgets_json(&standing->gauges, pace, job->now_ns));
}

/* Takes `value`. NULL, with `object` released, if either is. */
static json_t *with(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

/* Takes `key`. */
static json_t *caller_json(struct job *job, struct span caller, json_t *key)
{
    struct standing standing = {.caller = caller};
    json_t *json = NULL;
    if (key && read_budgets(job, &standing))
        json = standing_json(job, &standing, json_incref(key));
    json_decref(key);
    gauges_fini(&standing.gauges);
    return json ? with(json, "usage", report(job, caller)) : NULL;
}

json_t *api_usage(struct job *job)
{
    const struct span caller = span_of(job_parameter(job, "caller"));
    if (caller.len && !usage_is_caller(caller))
        return job_fail(job, 400,
                        "caller must be a key's id, or a name that usage gives, such as ip:192.0.2.1");
    return report(job, caller);
}

json_t *api_key_usage(struct job *job)
{
    json_t *key = api_show_key(job);
    if (key) /* another process may have made it a moment ago */
        keyring_refresh(job->host->keyring);
    json_t *json = caller_json(job, span_of(json_string_value(json_object_get(key, "id"))), json_incref(key));
    json_decref(key);
    return json;
}

/* Leaves out what is the operator's business. Takes `key`. */
static json_t *own_key_json(json_t *key)
{
    if (!json_is_object(key))
        return key;
    static const char *const SHOWN[] = {"id", "name", "tier", "expires_at"};
    json_t *own = json_object();
    for (size_t i = 0; i < COUNT_OF(SHOWN); i++)
        json_object_set(own, SHOWN[i], json_object_get(key, SHOWN[i]));
    json_decref(key);
    return own;
}

json_t *api_own_usage(struct job *job)
{
    const struct config *config = job->policy->config;
    const struct party *party = job->holder;
    const struct span caller = party->kind == PARTY_KEY ? party_name(party) : party->subject;
    json_t *json = caller_json(job, caller, own_key_json(key_json(job, caller)));
    json = with(json, "limits", limits_json(job->policy, config->limits, party));
    json = with(json, "cost", json_integer(config->cost));
    json = with(json, "routes", routes_json(job->policy, party));
    return with(json, "support_url", config->support_url ? json_string(config->support_url) : json_null());
}

static int compare_standings(const void *left, const void *right)
{
    const struct standing *a = left, *b = right;
    if (a->spent != b->spent)
        return a->spent > b->spent ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static json_t *ranked_json(struct job *job, struct standing *standings, size_t count, size_t most)
{
    for (size_t i = 0; i < count; i++)
        if (!read_budgets(job, &standings[i]))
            return NULL;
    qsort(standings, count, sizeof *standings, compare_standings);
    json_t *list = json_array();
    for (const struct standing *at = standings; at < standings + MIN(count, most); at++) {
        json_t *json =
            with(standing_json(job, at, key_json(job, at->caller)), "caller", json_text(at->caller));
        if (json_array_append_new(list, json) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return json_pack("{so}", "callers", list);
}

json_t *api_ranking(struct job *job)
{
    uint64_t most = 20;
    if (!job_number(job, "limit", 1, RANKED_MOST, &most))
        return NULL;
    json_t *candidates = usage_candidates(job->host->usage, job->now_ns / NS_PER_S, &job->error);
    struct standing *standings =
        candidates ? calloc(json_object_size(candidates) + 1, sizeof *standings) : NULL;
    size_t count = 0;
    for (void *at = json_object_iter(candidates); standings && at;
         at = json_object_iter_next(candidates, at), count++)
        standings[count] = (struct standing){.caller = span_of(json_object_iter_key(at)),
                                             .spent = json_number_value(json_object_iter_value(at)),
                                             .order = count};
    json_t *json = standings ? ranked_json(job, standings, count, most) : NULL;
    for (size_t i = 0; i < count; i++)
        gauges_fini(&standings[i].gauges);
    free(standings);
    json_decref(candidates);
    return json;
}
