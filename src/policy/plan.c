#include "policy/plan.h"

#include "config/limit.h"
#include "limiter/outcome.h"
#include "policy/account.h"

/* Each principal has its charges, and one more guards the address. */
_Static_assert(CALLER_MAX_PRINCIPALS *CONFIG_LIMITS_PER_REQUEST + 1 <= WEIR_MAX_CHARGES,
               "a plan fits a decision");

/* Adds one principal's charges. */
struct planner {
    struct plan *plan;
    const struct policy *policy;
    const struct plan_input *input;
    struct buf *scratch;
    struct subject_source source;
    char *address_text;
    struct span own_text; /* the subject of `per: key`, which most limits share */
    uint64_t own;
    size_t first; /* of this principal's charges */
    enum plan_fault fault;
};

void plan_clear(struct plan *plan)
{
    memset(plan, 0, offsetof(struct plan, marks));
}

static uint64_t number_of(const struct policy *policy, struct span subject)
{
    return weir_subject(policy->limiter, subject.ptr, subject.len);
}

static void append(struct plan *plan, const struct rule *rule, uint64_t subject, struct span text,
                   uint64_t cost, uint32_t flags)
{
    const struct span label =
        span_take(text, rule->is_labelled ? MIN(PLAN_LABEL_ROOM - plan->label_len, WEIR_MAX_LABEL) : 0);
    struct weir_charge *charge = &plan->charges[plan->count];
    charge->rule = rule->handle;
    charge->subject = subject;
    charge->cost = cost;
    charge->label = plan->labels + plan->label_len;
    charge->label_len = (uint32_t)label.len;
    charge->flags = flags | (rule->shadow ? WEIR_SHADOW : 0);
    put_span(plan->labels + plan->label_len, label);
    plan->label_len += label.len;
    plan->has_twins |= rule->reuses_name;
    plan->may_occupy |= !(flags & WEIR_RESERVED);
    plan->holds_slots |= rule->kind == WEIR_CONCURRENT;
    plan->may_queue |= rule->kind == WEIR_LEAKY_BUCKET;
    plan->has_global |= !rule->per_key_alone && rule->limit->per[0].kind == PER_GLOBAL;
    plan->may_refund |= rule->refunds;
    plan->is_watched |= rule->is_watched;
    plan->marks[plan->count] = 0;
    plan->rules[plan->count++] = rule;
}

/* Whether the first principal, or the body, has already named this budget. */
static bool planned_before(const struct planner *planner, const struct rule *rule, uint64_t subject)
{
    struct plan *plan = planner->plan;
    for (size_t at = 0; at < (planner->source.query_for_body ? plan->count : planner->first); at++) {
        if (!span_equal(rule_name(plan->rules[at]), rule_name(rule)))
            continue;
        if (plan->charges[at].subject == subject &&
            strcmp(weir_rule_limit(plan->rules[at]->handle)->name, weir_rule_limit(rule->handle)->name) == 0)
            return true;
        plan->has_twins = true;
    }
    return false;
}

/* How good a claim a subject has to room in the table. */
static uint32_t room_flags(const struct planner *planner, const struct rule *rule,
                           const struct subject *subject)
{
    const enum principal_kind kind = planner->source.principal->kind;
    /* An issuer can have more users than any table has room for. */
    if (subject->issued &&
        (kind != PRINCIPAL_USER || (rule->limit->per_count == 1 && limit_is_per(rule->limit, PER_GLOBAL))))
        return WEIR_RESERVED;
    if (rule->per_key_alone && (kind == PRINCIPAL_USER || kind == PRINCIPAL_SUBJECT))
        return CHARGE_FAVOURED | CHARGE_VERIFIED;
    if (subject->issued) /* such as an account, which an issued key may have too */
        return CHARGE_NO_OVERFLOW;
    const uint32_t sort = principal_is_verified(planner->input->caller->principals) ? CHARGE_VERIFIED : 0;
    if (rule->per_key_alone)
        return sort | (kind == PRINCIPAL_CREDENTIAL && planner->input->unproven ? 0 : CHARGE_FAVOURED);
    return sort | (rule->limit->per_count == 1 && limit_is_per(rule->limit, PER_IP) ? CHARGE_FAVOURED : 0);
}

/* Returns whether the query names a subject for the limit as well as the body. */
static bool add_subject(struct planner *planner, const struct rule *rule)
{
    const struct plan_input *input = planner->input;
    const enum principal_kind kind = planner->source.principal->kind;
    struct subject subject = {planner->own_text, .of_principal = true,
                              .issued = principal_is_verified(planner->source.principal)};
    uint64_t number = planner->own;
    planner->source.key_test = rule->is_labelled && input->key_test.keyring ? &input->key_test : NULL;
    if (!rule->per_key_alone || (rule->is_labelled && kind == PRINCIPAL_SUBJECT)) {
        subject = subject_of(rule->limit, &planner->source, planner->scratch);
        if (planner->scratch[0].failed || planner->scratch[1].failed)
            planner->fault = PLAN_NO_MEMORY;
        else if (subject.repeated && !rule->shadow)
            planner->fault = PLAN_REPEATED_VALUE;
        if (subject.text.len == 0)
            return false;
        number = subject_number(planner->policy->limiter, rule->limit, planner->source.principal, subject);
    }
    if (planned_before(planner, rule, number))
        return subject.in_query;
    if (planner->plan->count - planner->first == CONFIG_LIMITS_PER_REQUEST) {
        planner->fault = PLAN_TOO_MANY_LIMITS;
        return false;
    }
    if (subject.holds_key)
        subject.text = subject_label(rule->limit, &planner->source, planner->scratch);
    if (input->bans)
        planner->plan->ban = ban_longer(planner->plan->ban, ban_set_find_subject(input->bans, subject.text));
    uint64_t cost = rule->unit == UNIT_REQUESTS ? 1 : input->cost;
    if (input->read_only || unit_is_metered(rule->unit)) /* reserve.c prices those */
        cost = 0;
    append(planner->plan, rule, number, subject.text, cost, room_flags(planner, rule, &subject));
    planner->plan->marks[planner->plan->count - 1] =
        (rule->per_key_alone && planner->first == 0 ? CHARGE_OWN : 0) |
        (subject.of_principal && kind == PRINCIPAL_CREDENTIAL ? CHARGE_OF_CREDENTIAL : 0);
    return subject.in_query;
}

static void add_charge(struct planner *planner, const struct rule *rule)
{
    if (!add_subject(planner, rule))
        return;
    planner->source.query_for_body = true;
    add_subject(planner, rule);
    planner->source.query_for_body = false;
}

/* NULL if none of the overrides applies. */
static const struct rule *own_rule(const struct policy *policy, const struct limit *limit,
                                   const struct allowance *usual, const struct limit_override *overrides,
                                   size_t count)
{
    for (size_t at = 0; at < count; at++) {
        struct allowance own = *usual;
        if (override_apply(&overrides[at], limit, &own))
            return policy_rule(policy, limit, &own);
    }
    return NULL;
}

const struct rule *plan_rule(const struct policy *policy, const struct limit *limit,
                             const struct principal *principal)
{
    const struct allowance *usual = limit_allowance(limit, principal->tier);
    const struct key_attrs *account = principal->account_record;
    const struct rule *rule = own_rule(policy, limit, usual, principal->overrides, principal->override_count);
    if (!rule && account)
        rule = own_rule(policy, limit, usual, account->overrides, account->override_count);
    if (!account || !limit_follows_account(limit))
        return rule ? rule : policy_rule(policy, limit, usual);
    const struct calendar calendar = {account->zone, MAX(account->billing_day, 1)};
    const struct rule *dated = policy_rule_on(policy, limit, rule ? &rule->allowance : usual, calendar);
    return dated ? dated : policy_rule(policy, limit, usual);
}

/* As plan_rule, given the tier's. */
static const struct rule *rule_for(const struct policy *policy, const struct rule *usual,
                                   const struct principal *principal)
{
    if (usual->kind != WEIR_FIXED_WINDOW && !principal_has_overrides(principal))
        return usual;
    return plan_rule(policy, usual->limit, principal);
}

static void add_principal(struct planner *planner, const struct principal *principal)
{
    const struct policy *policy = planner->policy;
    const struct route_settings *settings = planner->input->settings;
    const struct tier_rules *common = &policy->tiers[principal->tier->index];
    const bool has_own_rules = principal->override_count || principal->account_record;
    planner->source.principal = principal;
    planner->source.route = NULL;
    planner->first = planner->plan->count;
    planner->own_text = principal->kind == PRINCIPAL_ADDRESS
                            ? address_subject(&planner->input->caller->address, planner->address_text)
                            : principal->subject;
    planner->own = number_of(policy, planner->own_text);
    weir_prefetch(policy->limiter, planner->own);
    for (size_t at = 0; at < common->count; at++)
        add_charge(planner, has_own_rules ? rule_for(policy, common->at[at], principal) : common->at[at]);
    for (size_t at = 0; settings && at < settings->limit_count; at++) {
        planner->source.route = &settings->limits[at];
        add_charge(planner, plan_rule(policy, settings->limits[at].limit, principal));
    }
}

enum plan_fault plan_add_request(struct plan *plan, const struct policy *policy,
                                 const struct plan_input *input, struct buf scratch[2])
{
    const struct caller *caller = input->caller;
    char address_text[SUBJECT_TEXT_SIZE];
    struct planner planner = {
        .plan = plan,
        .policy = policy,
        .input = input,
        .scratch = scratch,
        .address_text = address_text,
        .source = {.config = policy->config,
                   .address = input->request ? &caller->address : NULL,
                   .request = input->request,
                   .body = input->body},
    };
    scratch[0].failed = scratch[1].failed = false;
    for (size_t at = 0; at < caller->principal_count; at++)
        add_principal(&planner, &caller->principals[at]);
    return planner.fault;
}

void plan_add_address(struct plan *plan, const struct policy *policy, const struct rule *rule,
                      const struct ip *address, uint64_t cost, uint32_t flags)
{
    char text[SUBJECT_TEXT_SIZE];
    if (!rule)
        return;
    const struct span subject = address_subject(address, text);
    if (rule == policy->failed_auth)
        flags |= CHARGE_UNAUTHENTICATED;
    append(plan, rule, number_of(policy, subject), subject, cost, flags | CHARGE_FAVOURED);
}

static enum body_need need_of(const struct limit *limit, enum body_need so_far)
{
    for (size_t at = 0; at < limit->per_count; at++)
        if (limit->per[at].kind == PER_BODY)
            return limit->shadow && so_far != BODY_NEEDED ? BODY_OBSERVED : BODY_NEEDED;
    return so_far;
}

enum body_need plan_needs_body(const struct policy *policy, const struct caller *caller,
                               const struct route_settings *settings)
{
    enum body_need need = BODY_UNNEEDED;
    for (size_t principal = 0; principal < caller->principal_count; principal++) {
        const struct tier_rules *common = &policy->tiers[caller->principals[principal].tier->index];
        for (size_t at = 0; at < common->count; at++)
            if (!common->at[at]->per_key_alone)
                need = need_of(common->at[at]->limit, need);
    }
    for (size_t at = 0; at < settings->limit_count; at++)
        need = need_of(settings->limits[at].limit, need);
    return need;
}
