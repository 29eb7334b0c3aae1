/* Describes a finished request to usage. */
#include "base/clock.h"
#include "config/limit.h"
#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "limiter/table.h"
#include "policy/account.h"
#include "policy/answer.h"
#include "policy/budget_refs.h"
#include "policy/reserve.h"

_Static_assert((int)WEIR_MAX_CHARGES <= USAGE_CHARGES_MOST, "an event has room for a plan");

void describe_caller(struct usage_event *event, const struct decision *decision)
{
    const struct principal *principal = decision->caller.principals;
    event->address = decision->caller.address;
    if (principal->kind == PRINCIPAL_KEY) {
        event->caller_kind = USAGE_KEY;
        event->caller = principal_name(principal);
    } else if (principal->kind == PRINCIPAL_USER) {
        event->caller_kind = USAGE_USER;
        event->caller = principal->subject;
    } else if (principal->kind != PRINCIPAL_ADDRESS) {
        event->caller_kind = principal->kind == PRINCIPAL_CREDENTIAL ? USAGE_CREDENTIAL : USAGE_SUBJECT;
        event->caller = principal->subject;
    }
}

static unsigned spent_permille(const struct weir_outcome *outcome)
{
    const uint64_t spent = outcome->limit - MIN(outcome->remaining, outcome->limit);
    return (unsigned)divide_up(spent * 1000, MAX(outcome->limit, 1));
}

static void describe_spending(struct usage_event *event, const struct plan *plan)
{
    for (size_t at = 0; at < plan->count; at++) {
        const struct weir_outcome *outcome = &plan->charges[at].outcome;
        if (outcome->refused && event->limit.len == 0)
            event->limit = rule_name(plan->rules[at]);
        if (!(plan->marks[at] & CHARGE_OWN) || plan->rules[at]->kind == WEIR_CONCURRENT)
            continue;
        const unsigned permille = spent_permille(outcome);
        if (permille > event->spent_permille) {
            event->spent_permille = permille;
            event->spent_reset_s = (uint32_t)divide_up(outcome->reset_ns, NS_PER_S);
        }
    }
}

/* Whether all of the caller's requests spend this budget, and no others do, so that its spending can be
 * read from the caller's requests and units. */
static bool is_by_all_traffic(const struct decision *decision, size_t at)
{
    return decision->plan.marks[at] & CHARGE_OWN && !unit_is_metered(decision->plan.rules[at]->unit) &&
           at < decision->policy->tiers[decision->caller.principals->tier->index].count;
}

/* Whether usage must be told of the charge. Most budgets can be found from the caller, and their spenders in
 * the caller's traffic, so their charges are left out. */
static bool is_reported(const struct decision *decision, size_t at)
{
    const struct weir_charge *charge = &decision->plan.charges[at];
    if (charge->flags & WEIR_SHADOW)
        return false;
    if (!decision->query.verdict.allowed)
        return charge->outcome.refused;
    if (charge->cost == 0 || charge->flags & WEIR_PEEK)
        return false;
    if (charge->outcome.remaining < charge->cost || !is_by_all_traffic(decision, at))
        return true;
    /* The tier of a user, or of a subject of /v1/decide, cannot be looked up later. */
    const struct principal *principal = decision->caller.principals;
    if (principal->kind == PRINCIPAL_USER)
        return at == 0 || spent_permille(&charge->outcome) >= USAGE_NEAR_PERMILLE;
    return principal->kind == PRINCIPAL_SUBJECT &&
           ((at == 0 && principal->tier != decision->config->default_tier) ||
            spent_permille(&charge->outcome) >= USAGE_NEAR_PERMILLE);
}

static uint64_t stamp_of(const struct decision *decision, size_t at)
{
    const struct rule *rule = decision->plan.rules[at];
    const struct principal *principal = decision->caller.principals;
    const uint8_t marks = decision->plan.marks[at];
    bool of_second = principal->kind == PRINCIPAL_KEY && (marks & CHARGE_OF_CREDENTIAL);
    if (rule->per_key_alone)
        of_second = !(marks & CHARGE_OWN);
    if (of_second && decision->caller.principal_count > 1)
        return budget_stamp(rule->limit, &principal[1], true);
    if (principal->kind == PRINCIPAL_SUBJECT || principal->kind == PRINCIPAL_USER)
        return budget_stamp(rule->limit, principal, true);
    return rule->per_key_alone ? STAMP_PER_KEY : budget_stamp(rule->limit, principal, false);
}

static uint32_t lapse_s(const struct rule *rule, const struct weir_outcome *outcome)
{
    const uint64_t least_s = 60;
    uint64_t longest_ns = MAX(outcome->reset_ns, outcome->wait_ns == WEIR_NEVER ? 0 : outcome->wait_ns);
    if (rule->bans)
        longest_ns = MAX(longest_ns, rule->limit->ban.for_ns);
    return (uint32_t)MAX(MAX(least_s, rule->window_s), longest_ns / NS_PER_S) + 1;
}

/* The address stands in for an account that the caller lacks. */
static bool is_by_address(const struct limit *limit, const struct principal *principal)
{
    return limit_is_per(limit, PER_IP) ||
           (principal->account.len == 0 && !principal_is_own_account(principal) &&
            limit_is_per(limit, PER_ACCOUNT));
}

static struct usage_charge charge_of(const struct decision *decision, size_t at)
{
    const struct rule *rule = decision->plan.rules[at];
    const struct weir_charge *charge = &decision->plan.charges[at];
    const struct weir_outcome *outcome = &charge->outcome;
    return (struct usage_charge){
        .budget = weir_rule_limit(charge->rule)->name,
        .subject = charge->subject,
        .stamp = stamp_of(decision, at),
        .cost = decision_least_cost(decision, at),
        .spent = rule->kind == WEIR_CONCURRENT ? !outcome->refused : outcome->charged,
        .size = outcome->limit,
        .wall_us = decision->query.decided_at.wall_ns / NS_PER_US,
        .lapse_s = lapse_s(rule, outcome),
        .spent_permille =
            outcome->refused || outcome->remaining < charge->cost ? 1000 : (uint16_t)spent_permille(outcome),
        .refused = outcome->refused,
        .by_address = !rule->per_key_alone && is_by_address(rule->limit, decision->caller.principals),
        .shared = !rule->per_key_alone && !limit_is_per(rule->limit, PER_KEY) &&
                  !(principal_is_own_account(decision->caller.principals) &&
                    limit_is_per(rule->limit, PER_ACCOUNT)),
        .by_all_traffic = is_by_all_traffic(decision, at),
    };
}

static void describe_refusal(struct usage_event *event, const struct decision *decision, int shown)
{
    const uint64_t minute_s = 60;
    const struct rule *rule = decision->plan.rules[shown];
    const struct weir_charge *charge = &decision->plan.charges[shown];
    event->limit = rule_name(rule);
    event->retry_after_s = (uint32_t)answer_retry_after_s(decision->query.verdict.retry_ns);
    if (rule->window_s <= minute_s && rule->kind != WEIR_CONCURRENT &&
        (decision->plan.marks[shown] & CHARGE_OWN) && !charge->outcome.banned) {
        const struct rate *rate = &rule->allowance.rate;
        const double per_minute =
            (double)rate->count * (double)(minute_s * NS_PER_S) / (double)rate->period_ns;
        event->limit_per_minute = (uint32_t)MIN(per_minute / (double)MAX(charge->cost, 1), UINT32_MAX);
    }
}

static void describe_series(struct usage_event *event, const struct decision *decision,
                            const struct series_numbers *numbers)
{
    const struct route_settings *settings = &decision->settings;
    event->series[LABEL_TIER] = numbers->of_tier[decision->caller.principals->tier->index];
    if (settings->pattern)
        event->series[LABEL_ROUTE] = numbers->of_pattern[settings->pattern->index];
    if (decision->forwards && settings->upstream)
        event->series[LABEL_UPSTREAM] = numbers->of_upstream[settings->upstream->index];
}

void transaction_report(struct transaction *txn, unsigned status)
{
    const struct decision *decision = &txn->decision;
    const struct http_head *request = decision->request;
    struct usage_charge charges[USAGE_CHARGES_MOST];
    struct usage_event event = {
        .wall_ns = txn->now.wall_ns,
        .duration_ns = txn->now.steady_ns - decision->began_ns,
        .outcome = txn->outcome,
        .status = status,
        .cost = txn->outcome == USAGE_ADMITTED && !decision->preflight ? decision->cost : 0,
        .method = request->method_text,
        .path = request->path,
        .query = request->query,
        .route = decision->settings.pattern ? decision->settings.pattern->path : (struct span){0},
        .call_site = http_value(request, FIELD_X_CALL_SITE),
        .user_agent = http_value(request, FIELD_USER_AGENT),
        .credentials = decision->credentials.needles,
        .credential_count = decision->credentials.count,
        .has_replay = decision->config->access_log_path != NULL,
    };
    describe_caller(&event, decision);
    describe_series(&event, decision, txn->generation->loaded->series);
    describe_statement(&event, txn);
    if (decision_has_budgets(decision)) {
        describe_spending(&event, &decision->plan);
        event.charges = charges;
        const bool took_effect = decision->query.verdict.allowed || txn->outcome == USAGE_REFUSED;
        for (size_t at = 0; took_effect && at < decision->plan.count; at++)
            if (is_reported(decision, at))
                charges[event.charge_count++] = charge_of(decision, at);
    }
    if (txn->outcome == USAGE_REFUSED)
        describe_refusal(&event, decision, txn->shown);
    else if (txn->outcome == USAGE_REJECTED)
        event.limit = (struct span){0};
    if (event.has_replay || event.limit.len)
        event.decision = decision;
    usage_record(txn->worker->recorder, &event);
}
