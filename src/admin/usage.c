/* Usage over a range: the whole gateway's, or one caller's with its status. */
#include "admin/caller_status.h"
#include "admin/limits.h"
#include "admin/operations.h"
#include "base/clock.h"
#include "base/subject_name.h"
#include "keys/keyring.h"
#include "routes/field.h"
#include "usage/report.h"

bool api_read_range(struct api_request *request, struct usage_query *query)
{
    const char *range = api_parameter(request, "range");
    uint64_t range_ns;
    if (range && api_parameter(request, "from"))
        return api_fail(request, 400, "range and from both say where to begin; give one");
    if (!duration_parse(span_of(range ? range : "1h"), &range_ns, &request->error))
        return api_fail(request, 400, "the range \"%s\": %s", range, request->error.text);
    if (!api_number(request, "to", 1, UINT32_MAX, &query->to_s))
        return false;
    query->from_s = query->to_s - MIN(query->to_s, MAX(range_ns / NS_PER_S, 1));
    return api_number(request, "from", 0, query->to_s - 1, &query->from_s);
}

/* A `Usage` over the range that the request names. `week`, which may be NULL, saves reading that range twice.
 */
static json_t *report(struct api_request *request, struct span caller, const struct usage_sum *week)
{
    struct usage_query query = caller_query(request, caller, 0);
    if (!api_read_range(request, &query))
        return NULL;
    if (week && usage_sum_answers(week, &query))
        return usage_sum_report(week, &request->error);
    return usage_report(request->host->usage, &query, &request->error);
}

/* A status, with `usage`. */
static json_t *caller_json(struct api_request *request, struct span caller)
{
    const struct usage_query query = caller_query(request, caller, USAGE_KEPT_S);
    struct usage_sum week;
    if (!usage_sum_init(&week, request->host->usage, &query, ~0U, &request->error))
        return NULL;
    json_t *json = caller_status_json(request, caller, &week, NULL);
    if (json)
        json = json_with(json, "usage", report(request, caller, &week));
    usage_sum_fini(&week);
    return json;
}

/* The name under which its usage and its budgets are found. */
static struct span spelled_as_usual(struct span typed, struct buf *name)
{
    struct span rest = typed;
    struct ip address;
    char text[SUBJECT_TEXT_SIZE];
    if (span_equal(span_cut(&rest, ':'), SPAN("ip")) && ip_parse(span_cut(&rest, '/'), &address))
        typed = address_subject(&address, text);
    subject_add_typed(name, typed);
    return buf_span(name);
}

json_t *api_usage(struct api_request *request)
{
    const struct span caller = span_of(api_parameter(request, "caller"));
    if (caller.len && !usage_is_caller(caller))
        return api_fail(request, 400,
                        "caller must be a key's id, or a name that usage gives, such as ip:192.0.2.1");
    struct buf name = {0};
    const struct span spelled = spelled_as_usual(caller, &name);
    json_t *json = name.failed ? api_fail(request, 503, "out of memory") : report(request, spelled, NULL);
    buf_fini(&name);
    return json;
}

json_t *api_key_usage(struct api_request *request)
{
    json_t *key = api_show_key(request);
    if (!key)
        return NULL;
    keyring_refresh(request->host->keyring); /* another process may have made it a moment ago */
    const struct span id = span_of(json_string_value(json_object_get(key, "id")));
    return json_with(caller_json(request, id), "key", key);
}

json_t *api_caller_usage(struct api_request *request)
{
    struct buf typed = {0}, name = {0};
    uint64_t id;
    const struct span caller = spelled_as_usual(percent_unescape(request->argument, false, &typed), &name);
    json_t *json = NULL;
    if (key_id_parse(caller, &id) || !usage_is_caller(caller))
        api_fail(
            request, 400,
            "this takes a name that usage gives, such as ip:192.0.2.1; for a key, ask /v1/keys/{id}/usage");
    else
        json = json_with_caller(request, caller, caller_json(request, caller));
    buf_fini(&typed);
    buf_fini(&name);
    return json;
}

/* Leaves out what is the operator's business. Takes `key`. */
static json_t *own_key_json(json_t *key, const struct tier *tier)
{
    if (!json_is_object(key))
        return key;
    static const char *const SHOWN[] = {"id", "name", "expires_at"};
    json_t *own = json_object();
    for (size_t i = 0; i < COUNT_OF(SHOWN); i++)
        json_object_set(own, SHOWN[i], json_object_get(key, SHOWN[i]));
    json_decref(key);
    return json_with(own, "tier", json_string(tier->name.ptr)); /* which may be its account's */
}

static bool is_shown(const struct budget_refs *refs, struct span limit)
{
    for (size_t i = 0; i < refs->count; i++)
        if (!refs->at[i].hidden && span_equal(refs->at[i].rule->limit->name, limit))
            return true;
    return false;
}

/* A limit in shadow has refused nobody, so a hidden one stays hidden. Without memory, all of them do. */
static void drop_hidden_shadows(const struct api_request *request, json_t *hits)
{
    struct budget_refs refs = {0};
    const bool known = json_array_size(hits) && budget_refs_init(&refs, request->policy, request->holder);
    for (size_t i = json_array_size(hits); i-- > 0;) {
        const char *limit = json_string_value(json_object_get(json_array_get(hits, i), "limit"));
        if (!known || !is_shown(&refs, span_of(limit)))
            json_array_remove(hits, i);
    }
    budget_refs_fini(&refs);
}

json_t *api_own_usage(struct api_request *request)
{
    const struct config *config = request->policy->config;
    const struct principal *principal = request->holder;
    const struct span caller =
        principal->kind == PRINCIPAL_KEY ? principal_name(principal) : principal->subject;
    json_t *json = json_with_caller(request, caller, caller_json(request, caller));
    json_object_del(json, "caller");
    drop_hidden_shadows(request, json_object_get(json_object_get(json, "usage"), "shadow"));
    json = json_with(json, "key", own_key_json(json_incref(json_object_get(json, "key")), principal->tier));
    json = json_with(json, "limits", limits_json(request->policy, config->limits, principal));
    json = json_with(json, "has_statement", json_boolean(principal_is_verified(principal)));
    json = json_with(json, "cost", json_integer(config->cost));
    json = json_with(json, "routes", routes_json(request->policy, principal));
    return json_with(json, "support_url",
                     config->support_url ? json_string(config->support_url) : json_null());
}
