#include "policy/unsettled.h"

#include "limiter/outcome.h"
#include "llm/dialect.h"
#include "policy/reserve.h"

uint64_t *decision_mark_reservations(struct decision *decision)
{
    uint64_t *unsettled = NULL;
    for (size_t at = 0; at < decision->plan.count; at++) {
        decision->metering.unsettled[at] = 0;
        if (decision->plan.rules[at]->awaits_settling) {
            decision->plan.charges[at].flags |= CHARGE_UNSETTLED;
            unsettled = decision->metering.unsettled;
        }
    }
    return unsettled;
}

static bool is_held_up(const struct weir_outcome *outcome, uint64_t cost, uint64_t unsettled)
{
    if (outcome->banned || outcome->overflow || outcome->wait_ns == WEIR_NEVER)
        return false;
    return outcome->refused ? fits_once_settled(cost, outcome->remaining, unsettled)
                            : outcome->remaining < unsettled;
}

/* An SDK retries only twice, so a wait that is sure to be enough serves it better. */
static bool is_too_long(const struct weir_outcome *outcome)
{
    return (outcome->refused ? outcome->wait_ns : outcome->reset_ns) > LLM_LONGEST_RETRY_NS;
}

uint64_t unsettled_wait_ns(const struct weir_charge *charge)
{
    const struct weir_outcome *outcome = &charge->outcome;
    const bool is_brief = is_held_up(outcome, charge->cost, outcome->receipt) && is_too_long(outcome);
    return is_brief ? MIN(outcome->wait_ns, WEIR_SECOND) : outcome->wait_ns;
}

void decision_shorten_wait(struct decision *decision, size_t at)
{
    struct weir_charge *charge = &decision->plan.charges[at];
    struct weir_outcome *outcome = &charge->outcome;
    const uint64_t own = charge->flags & CHARGE_UNSETTLED ? outcome->charged : 0;
    if (!is_held_up(outcome, decision_least_cost(decision, at), decision->metering.unsettled[at] + own))
        return;
    decision->plan.marks[at] |= CHARGE_HELD_UP;
    decision->metering.full_waits[at] = (struct full_wait){outcome->wait_ns, outcome->reset_ns};
    if (!is_too_long(outcome))
        return;
    outcome->reset_ns = WEIR_SECOND;
    outcome->wait_ns = MIN(outcome->wait_ns, WEIR_SECOND);
}

void decision_shorten_waits(struct decision *decision)
{
    if (decision->query.unavailable)
        return;
    for (size_t at = 0; at < decision->plan.count; at++)
        decision_shorten_wait(decision, at);
    if (!decision->query.verdict.allowed)
        decision->query.verdict = outcomes_verdict(decision->plan.charges, decision->plan.count);
}

void decision_restore_wait(struct decision *decision, size_t at)
{
    struct weir_outcome *outcome = &decision->plan.charges[at].outcome;
    if (!(decision->plan.marks[at] & CHARGE_HELD_UP))
        return;
    decision->plan.marks[at] &= (uint8_t)~CHARGE_HELD_UP;
    outcome->wait_ns = decision->metering.full_waits[at].wait_ns;
    outcome->reset_ns = decision->metering.full_waits[at].reset_ns;
}
