/* An account's budgets and usage. Usage is kept by caller, so an account's is the sum of its callers'. */
#include "admin/caller_status.h"
#include "admin/limits.h"
#include "admin/operations.h"
#include "budgets/budgets.h"
#include "keys/ops.h"
#include "policy/account.h"
#include "policy/subject.h"
#include "store/store.h"
#include "usage/report.h"

enum { CALLERS_MOST = 50 };

struct members {
    const struct api_request *request;
    json_t *callers; /* by name; each is true if it is a key */
    bool partial;
    const struct tier *tier; /* of its newest active key, or NULL */
};

static bool add_caller(struct members *members, struct span name, bool is_key)
{
    if (json_object_getn(members->callers, name.ptr, name.len))
        return true;
    members->partial |= json_object_size(members->callers) == CALLERS_MOST;
    if (!members->partial)
        json_object_setn_new(members->callers, name.ptr, name.len, json_boolean(is_key));
    return !members->partial;
}

static bool add_key(void *context, const struct key *key)
{
    struct members *members = context;
    char id[KEY_ID_LEN + 1];
    key_id_format(key->id, id);
    if (!members->tier && key_status(key, members->request->now_ns / NS_PER_S) == KEY_ACTIVE)
        members->tier = config_tier(members->request->policy->config, key->tier);
    return add_caller(members, (struct span){id, KEY_ID_LEN}, true);
}

/* Whoever the gateway's own lists show to have met the account's budgets, users of tokens among them. */
static void add_spenders(struct members *members, const struct summary *gateway, uint64_t subject)
{
    static const enum top_kind KINDS[] = {TOP_BUDGETS, TOP_SPENDING};
    for (size_t k = 0; k < COUNT_OF(KINDS); k++) {
        const struct top *top = &gateway->tops[KINDS[k]];
        for (size_t i = 0; i < top_count(top); i++) {
            const struct budget_fields fields = item_budget_fields(&top_items(top)[i], KINDS[k]);
            if (fields.subject == subject)
                add_caller(members, fields.caller, key_id_parse(fields.caller, &(uint64_t){0}));
        }
    }
}

static bool find_members(struct api_request *request, struct usage_query query, struct members *members)
{
    struct buf subject = {0};
    account_subject(&subject, request->account);
    const uint64_t number = weir_subject(request->policy->limiter, subject.ptr, subject.len);
    buf_fini(&subject);

    struct usage_sum gateway;
    if (!usage_sum_init(&gateway, request->host->usage, &query, TOP_BIT(TOP_BUDGETS) | TOP_BIT(TOP_SPENDING),
                        &request->error))
        return false;
    add_spenders(members, &gateway.summary, number);
    usage_sum_fini(&gateway);
    const struct key_query keys = {.account = request->account.ptr};
    return key_each(request->host->store->keys, &keys, &(uint64_t){0}, (struct key_visitor){add_key, members},
                    &request->error) == KEY_OK;
}

static bool sum_callers(struct api_request *request, struct usage_query query, json_t *callers,
                        struct usage_sum *sum)
{
    usage_sum_begin(sum, &query, USAGE_REPORT_LISTS | TOP_BIT(TOP_BUDGETS));
    for (void *at = json_object_iter(callers); at; at = json_object_iter_next(callers, at)) {
        query.caller = span_of(json_object_iter_key(at));
        query.is_key = json_is_true(json_object_iter_value(at));
        if (!usage_sum_add(sum, request->host->usage, &query, &request->error))
            return false;
    }
    return true;
}

/* Of the latest request by a caller whose tier cannot be looked up, as a user's cannot. */
static const struct tier *latest_tier(const struct config *config, const struct top *budgets)
{
    const struct tier *latest = config->default_tier;
    uint64_t latest_us = 0;
    for (size_t i = 0; i < top_count(budgets); i++) {
        const struct item *item = &top_items(budgets)[i];
        const struct tier *tier = budget_stamp_tier(config, item_budget_fields(item, TOP_BUDGETS).stamp);
        if (tier && item->measure >= latest_us) {
            latest = tier;
            latest_us = item->measure;
        }
    }
    return latest;
}

/* `account` is the Account. */
static json_t *describe(struct api_request *request, json_t *account, const struct members *members,
                        const struct usage_sum *sum)
{
    const struct config *config = request->policy->config;
    const struct tier *tier =
        members->tier ? members->tier : latest_tier(config, &sum->summary.tops[TOP_BUDGETS]);
    struct principal member;
    principal_of_subject(&member, tier, SPAN(SUBJECT_PREFIX));
    member.account = request->account;
    principal_join_account(&member, config, request->host->keyring);
    json_t *json = json_pack("{sO ss sb}", "account", account, "tier", member.tier->name.ptr, "partial",
                             members->partial);
    json = json_with(json, "budgets", account_gauges_json(request, &member));
    return json_with(json, "usage", usage_sum_report(sum, &request->error));
}

json_t *api_account_usage(struct api_request *request)
{
    struct usage_query query = caller_query(request, (struct span){0}, 0);
    struct members members = {request, json_object(), false, NULL};
    json_t *account = api_read_range(request, &query) ? api_show_account(request) : NULL, *json = NULL;
    struct usage_sum sum = {0};
    if (account && find_members(request, query, &members) &&
        sum_callers(request, query, members.callers, &sum))
        json = describe(request, account, &members, &sum);
    usage_sum_fini(&sum);
    json_decref(account);
    json_decref(members.callers);
    return json;
}
