#include "policy/bans.h"

#include "policy/decision.h"

#define POLICY_ITEM "\"" BAN_RULE_NAME "\";q=0"

static const struct limit BAN_LIMIT = {
    .name = SPAN_INIT(BAN_RULE_NAME), .model = &BAN_LIMIT, .kind = WEIR_FIXED_WINDOW, .per_count = 1};

const struct rule BAN_RULE = {
    .limit = &BAN_LIMIT,
    .window_s = 1,
    .kind = WEIR_FIXED_WINDOW,
    .per_key_alone = true,
    .name_len = sizeof BAN_RULE_NAME - 1,
    .text_len = sizeof POLICY_ITEM - 1,
    .text = POLICY_ITEM,
};

const struct weir_rule *ban_rule_register(struct weir_limiter *limiter)
{
    return weir_rule(
        limiter, &(struct weir_limit){
                     .name = BAN_RULE_NAME, .kind = WEIR_FIXED_WINDOW, .count = 1, .period_ns = NS_PER_S});
}

/* An application that asks for decisions may name its subjects by their address or their key's id. */
static const struct ban *find_by_name(const struct ban_set *bans, struct span name)
{
    struct ip address;
    if (ip_parse(span_starts(name, SPAN("ip:")) ? span_skip(name, 3) : name, &address))
        return ban_set_find_address(bans, &address);
    return ban_set_find_named(bans, SPAN("key"), name);
}

const struct ban *principal_find_ban(const struct ban_set *bans, const struct principal *principal)
{
    const struct ban *ban = ban_set_find_subject(bans, principal->subject);
    if (principal->account.len)
        ban = ban_longer(ban, ban_set_find_named(bans, SPAN("account"), principal->account));
    if (principal->kind == PRINCIPAL_SUBJECT)
        ban = ban_longer(ban, find_by_name(bans, principal_name(principal)));
    return ban;
}

bool decision_meets_ban(struct decision *decision, const struct ban *ban, struct weir_time now)
{
    const bool is_in_force = ban && ban->until_ms > now.wall_ns / NS_PER_MS;
    decision->banned_until_ms = is_in_force ? ban->until_ms : 0;
    return is_in_force;
}

void decision_refuse_banned(struct decision *decision, struct weir_time now)
{
    const uint64_t now_ms = MIN(now.wall_ns / NS_PER_MS, decision->banned_until_ms - 1);
    const uint64_t left_ns = (decision->banned_until_ms - now_ms) * NS_PER_MS;
    struct plan *plan = &decision->plan;
    plan_clear(plan);
    plan->count = 1;
    plan->marks[0] = 0;
    plan->rules[0] = &BAN_RULE;
    plan->charges[0] = (struct weir_charge){
        .rule = decision->policy->ban_handle,
        .cost = 1,
        .outcome = {.reset_ns = left_ns, .wait_ns = left_ns, .refused = true, .banned = true}};
    decision->query = (struct budget_query){
        .charges = plan->charges, .count = 1, .verdict = {.retry_ns = left_ns}, .decided_at = now};
    decision->has_verdict = true;
}

const struct ban *decision_find_ban(const struct decision *decision, const struct ban_set *bans)
{
    const struct ban *ban = NULL;
    for (size_t at = 0; at < decision->caller.principal_count; at++)
        ban = ban_longer(ban, principal_find_ban(bans, &decision->caller.principals[at]));
    /* A credential is banned also on a route where it is counted by address. */
    for (size_t at = 0; at < decision->credentials.count; at++) {
        struct principal credential;
        principal_of_credential(&credential, decision->config, &decision->credentials.digests[at]);
        ban = ban_longer(ban, ban_set_find_subject(bans, credential.subject));
    }
    return ban;
}
