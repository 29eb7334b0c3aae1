#include "policy/plan.h"

#include "limiter/rule.h"

/* Each party has its charges, and one more guards the address. */
_Static_assert(CALLER_MAX_PARTIES *CONFIG_LIMITS_PER_REQUEST + 1 <= WEIR_MAX_CHARGES,
               "a plan fits a decision");

/* Adds one party's charges. */
struct planner {
    struct plan *plan;
    const struct policy *policy;
    const struct plan_input *input;
    struct buf *scratch;
    struct subject_source source;
    char *address_text;
    struct span own_text; /* the subject of `per: key`, which most limits share */
    uint64_t own;
    size_t first; /* of this party's charges */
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

static void append(struct plan *plan, const struct meter *meter, uint64_t subject, struct span text,
                   uint64_t cost, uint32_t flags)
{
    const struct span label =
        span_take(text, meter->bans ? MIN(PLAN_LABEL_ROOM - plan->label_len, WEIR_MAX_LABEL) : 0);
    struct weir_charge *charge = &plan->charges[plan->count];
    charge->rule = meter->rule;
    charge->subject = subject;
    charge->cost = cost;
    charge->label = plan->labels + plan->label_len;
    charge->label_len = (uint32_t)label.len;
    charge->flags = flags | (meter->shadow ? WEIR_SHADOW : 0);
    put_span(plan->labels + plan->label_len, label);
    plan->label_len += label.len;
    plan->has_twins |= meter->reuses_name;
    plan->holds_slots |= meter->kind == WEIR_CONCURRENT;
    plan->may_queue |= meter->kind == WEIR_LEAKY_BUCKET;
    plan->may_refund |= meter->refunds;
    plan->marks[plan->count] = 0;
    plan->meters[plan->count++] = meter;
}

/* Whether the first party, or the body, has already named this budget. */
static bool planned_before(const struct planner *planner, const struct meter *meter, uint64_t subject)
{
    struct plan *plan = planner->plan;
    for (size_t at = 0; at < (planner->source.query_for_body ? plan->count : planner->first); at++) {
        if (!span_equal(meter_name(plan->meters[at]), meter_name(meter)))
            continue;
        if (plan->charges[at].subject == subject &&
            strcmp(weir_rule_limit(plan->meters[at]->rule)->name, weir_rule_limit(meter->rule)->name) == 0)
            return true;
        plan->has_twins = true;
    }
    return false;
}

/* Returns whether the query names a subject for the limit as well as the body. */
static bool add_subject(struct planner *planner, const struct meter *meter)
{
    const struct plan_input *input = planner->input;
    const enum party_kind kind = planner->source.party->kind;
    struct subject subject = {planner->own_text, .of_party = true, .issued = kind == PARTY_KEY};
    uint64_t number = planner->own;
    planner->source.key_test = meter->bans && input->key_test.finds ? &input->key_test : NULL;
    if (!meter->per_key_alone || (meter->bans && kind == PARTY_SUBJECT)) {
        subject = subject_of(meter->limit, &planner->source, planner->scratch);
        if (planner->scratch[0].failed || planner->scratch[1].failed)
            planner->fault = PLAN_NO_MEMORY;
        else if (subject.repeated && !meter->shadow)
            planner->fault = PLAN_REPEATED_VALUE;
        if (subject.text.len == 0)
            return false;
        number = subject_number(planner->policy->limiter, meter->limit, planner->source.party, subject);
    }
    if (planned_before(planner, meter, number))
        return subject.in_query;
    if (planner->plan->count - planner->first == CONFIG_LIMITS_PER_REQUEST) {
        planner->fault = PLAN_TOO_MANY_LIMITS;
        return false;
    }
    if (subject.holds_key)
        subject.text = subject_label(meter->limit, &planner->source, planner->scratch);
    const uint64_t cost = input->reading ? 0 : meter->counts_requests ? 1 : input->cost;
    append(planner->plan, meter, number, subject.text, cost, subject.issued ? WEIR_RESERVED : 0);
    planner->plan->marks[planner->plan->count - 1] =
        (meter->per_key_alone && planner->first == 0 ? CHARGE_OWN : 0) |
        (subject.of_party && kind == PARTY_CREDENTIAL ? CHARGE_OF_CREDENTIAL : 0);
    return subject.in_query;
}

static void add_charge(struct planner *planner, const struct meter *meter)
{
    if (!add_subject(planner, meter))
        return;
    planner->source.query_for_body = true;
    add_subject(planner, meter);
    planner->source.query_for_body = false;
}

const struct meter *plan_meter(const struct policy *policy, const struct limit *limit,
                               const struct party *party)
{
    const struct allowance *usual = limit_allowance(limit, party->tier);
    for (size_t at = 0; at < party->override_count; at++) {
        struct allowance own = *usual;
        const struct meter *meter =
            override_apply(&party->overrides[at], limit, &own) ? policy_meter(policy, limit, &own) : NULL;
        if (meter)
            return meter;
    }
    return policy_meter(policy, limit, usual);
}

static void add_party(struct planner *planner, const struct party *party)
{
    const struct policy *policy = planner->policy;
    const struct route_terms *terms = planner->input->terms;
    const struct tier_meters *common = &policy->tiers[party->tier->index];
    planner->source.party = party;
    planner->source.route = NULL;
    planner->first = planner->plan->count;
    planner->own_text = party->kind == PARTY_ADDRESS
                            ? address_subject(&planner->input->caller->address, planner->address_text)
                            : party->subject;
    planner->own = number_of(policy, planner->own_text);
    weir_prefetch(policy->limiter, planner->own);
    for (size_t at = 0; at < common->count; at++)
        add_charge(planner,
                   party->override_count ? plan_meter(policy, common->at[at]->limit, party) : common->at[at]);
    for (size_t at = 0; terms && at < terms->limit_count; at++) {
        planner->source.route = &terms->limits[at];
        add_charge(planner, plan_meter(policy, terms->limits[at].limit, party));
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
    for (size_t at = 0; at < caller->party_count; at++)
        add_party(&planner, &caller->parties[at]);
    return planner.fault;
}

void plan_add_address(struct plan *plan, const struct policy *policy, const struct meter *meter,
                      const struct ip *address, uint64_t cost, uint32_t flags)
{
    char text[SUBJECT_TEXT_SIZE];
    if (!meter)
        return;
    const struct span subject = address_subject(address, text);
    if (meter == policy->failed_auth)
        flags |= CHARGE_UNAUTHENTICATED;
    append(plan, meter, number_of(policy, subject), subject, cost, flags);
}

static enum body_need need_of(const struct limit *limit, enum body_need so_far)
{
    for (size_t at = 0; at < limit->per_count; at++)
        if (limit->per[at].kind == PER_BODY)
            return limit->shadow && so_far != BODY_NEEDED ? BODY_OBSERVED : BODY_NEEDED;
    return so_far;
}

enum body_need plan_needs_body(const struct policy *policy, const struct caller *caller,
                               const struct route_terms *terms)
{
    enum body_need need = BODY_UNNEEDED;
    for (size_t party = 0; party < caller->party_count; party++) {
        const struct tier_meters *common = &policy->tiers[caller->parties[party].tier->index];
        for (size_t at = 0; at < common->count; at++)
            if (!common->at[at]->per_key_alone)
                need = need_of(common->at[at]->limit, need);
    }
    for (size_t at = 0; at < terms->limit_count; at++)
        need = need_of(terms->limits[at].limit, need);
    return need;
}
