#include "gateway/addition.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"
#include "config/limit.h"
#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "policy/redact.h"
#include "webhooks/notifier.h"

/* Tokens and costs seldom add up to the very last unit, so a budget that refuses now counts as all spent. */
static bool is_nearly_spent(const struct rule *rule, uint64_t used)
{
    return used * 10 >= rule->handle->limit.count * 9;
}

/* ---- Making one ---- */

/* A request that was never served may spend a budget, but must not push those that were into overage. */
static uint64_t final_cost(const struct plan *plan, size_t at, const struct usage_event *event)
{
    return event->statement.is_served || !plan->rules[at]->extra ? plan->charges[at].outcome.charged : 0;
}

static bool may_reach_threshold(const struct decision *decision, size_t at)
{
    const struct rule *rule = decision->plan.rules[at];
    const struct weir_outcome *outcome = &decision->plan.charges[at].outcome;
    return outcome->refused && !outcome->banned && !outcome->overflow &&
           !(decision->plan.marks[at] & CHARGE_HELD_UP) && *rule->limit->notify_percents &&
           decision->config->webhook &&
           is_nearly_spent(rule, rule->handle->limit.count - decision->plan.under_ceiling[at]);
}

static bool adds_to_total(const struct decision *decision, size_t at, const struct usage_event *event)
{
    const struct plan *plan = &decision->plan;
    const struct rule_variation *variation = &plan->charges[at].rule->variation;
    if (!variation->total)
        return false;
    if (!final_cost(plan, at, event) && !may_reach_threshold(decision, at))
        return false;
    return !variation->total_is_retired || plan->totals[at].first_end_s;
}

static struct span keep(char **end, struct span text)
{
    const struct span copy = {*end, text.len};
    *end = put_span(*end, text);
    return copy;
}

static void keep_statement(struct addition *addition, const struct usage_event *event,
                           const struct credentials *credentials, char **end)
{
    const struct usage_statement *statement = &event->statement;
    addition->event = (struct usage_event){
        .caller_kind = event->caller_kind,
        .statement = {statement->day, .stands_alone = true, .model_is_priced = statement->model_is_priced},
    };
    addition->event.caller = keep(end, event->caller);
    addition->event.statement.account = keep(end, statement->account);
    addition->event.statement.model = keep(end, statement->model);
    for (size_t i = 0; i < credentials->count; i++)
        if (credentials->needles[i].len <= statement->model.len)
            redact_presented(credentials->needles[i], *end - statement->model.len, statement->model.len);
}

static void add_part(struct addition *addition, const struct decision *decision, size_t at, uint64_t cost,
                     char **end)
{
    const struct weir_charge *charge = &decision->plan.charges[at];
    const struct total_reading *reading = &decision->plan.totals[at];
    const struct rule *rule = decision->plan.rules[at];
    struct part *part = &addition->parts[addition->count++];
    *part = (struct part){
        .addition = addition,
        .rule = rule,
        .included = rule->extra ? rule->allowance.rate.count : 0,
        .is_money = rule->unit == UNIT_MONEY,
        .reading = *reading,
        .window_ms = total_window_ms(charge->rule, reading),
        .ends_ns = decision->query.decided_at.steady_ns + reading->left_ns,
        .cost = cost,
        .was_refused = charge->outcome.refused,
        .subject = keep(end, (struct span){charge->label, charge->label_len}),
        .charge = {charge->rule->variation.total, charge->subject,
                   .flags = CHARGE_TOTAL | (charge->flags & (WEIR_RESERVED | CHARGE_FAVOURED))},
        .query = {&part->charge, 1, .occupant = decision->query.occupant, .window = &part->reading},
    };
}

/* The largest excess of a sum of requests is the sum of their largest ones, as long as each request costs the
 * same under all of its limits. */
static bool can_be_joined(const struct addition *addition)
{
    uint64_t costs[2] = {0};
    for (const struct part *part = addition->parts; part < addition->parts + addition->count; part++) {
        if (!part->included)
            continue;
        uint64_t *cost = &costs[part->is_money];
        if (*cost && *cost != part->cost)
            return false;
        *cost = part->cost;
    }
    return true;
}

static uint64_t hash_of(const struct addition *addition)
{
    const struct usage_statement *statement = &addition->event.statement;
    uint64_t hash = hash_span(addition->event.caller, hash_seed + statement->day);
    hash = hash_span(statement->model, hash_span(statement->account, hash));
    for (const struct part *part = addition->parts; part < addition->parts + addition->count; part++) {
        const uint64_t numbers[] = {part->charge.subject, (uintptr_t)part->rule, part->window_ms};
        hash = hash_span((struct span){(const char *)numbers, sizeof numbers}, hash);
    }
    return hash | 1;
}

/* `event` has the caller and the statement. NULL if the request adds to no total, or without memory. */
static struct addition *addition_new(const struct transaction *txn, const struct usage_event *event)
{
    const struct decision *decision = &txn->decision;
    uint32_t adding = 0;
    for (size_t at = 0; at < decision->plan.count; at++)
        adding |= (uint32_t)adds_to_total(decision, at, event) << at;
    if (!adding)
        return NULL;
    const size_t size = sizeof(struct addition) + (size_t)__builtin_popcount(adding) * sizeof(struct part);
    struct addition *addition = malloc(size + event->caller.len + event->statement.account.len +
                                       event->statement.model.len + decision->plan.label_len);
    if (!addition) {
        log_out_of_memory();
        return NULL;
    }
    *addition = (struct addition){.loaded = loaded_config_hold(txn->generation->loaded)};
    char *end = (char *)addition + size;
    keep_statement(addition, event, &decision->credentials, &end);
    for (size_t at = 0; at < decision->plan.count; at++)
        if (adding >> at & 1)
            add_part(addition, decision, at, final_cost(&decision->plan, at, event), &end);
    addition->hash = can_be_joined(addition) ? hash_of(addition) : 0;
    return addition;
}

static void addition_free(struct addition *addition)
{
    loaded_config_release(addition->loaded);
    free(addition);
}

void addition_join(struct addition *addition, struct addition *other)
{
    assert(addition->hash && addition->hash == other->hash);
    for (size_t at = 0; at < MIN(addition->count, other->count); at++) {
        addition->parts[at].cost += other->parts[at].cost;
        addition->parts[at].was_refused |= other->parts[at].was_refused;
        addition->parts[at].reading = other->parts[at].reading;
    }
    addition_free(other);
}

/* ---- What follows from it ---- */

static struct event_owner owner_of(const struct usage_event *event, const struct rule *rule,
                                   struct span subject)
{
    const bool of_key = limit_is_per(rule->limit, PER_KEY);
    struct event_owner owner = {.subject = subject};
    if (of_key || limit_is_per(rule->limit, PER_ACCOUNT))
        owner.account = event->statement.account;
    if (of_key && event->caller_kind == USAGE_KEY)
        owner.key_id = event->caller;
    return owner;
}

/* Every gateway announces all thresholds that it finds passed, so none is lost with a gateway. */
static void announce_thresholds(const struct part *part, struct notifier *notifier)
{
    const struct rule *rule = part->rule;
    const uint32_t *percents = rule->limit->notify_percents;
    struct threshold threshold = {rule->limit,
                                  part->charge.subject,
                                  rule->allowance.rate.count,
                                  .window_ms = part->window_ms,
                                  .end_ms = part->reading.end_ns / NS_PER_MS,
                                  .period_ms = rule->window_s * 1000};
    uint64_t reached = part->spent;
    if (part->was_refused && is_nearly_spent(rule, reached))
        reached = MAX(reached, rule->handle->limit.count);
    for (size_t at = 0; at < CONFIG_NOTIFY_MAX && (threshold.percent = percents[at]); at++) {
        if (reached * 100 < threshold.count * threshold.percent)
            continue;
        const struct digest digest = threshold_digest(&threshold);
        const struct event_owner owner = owner_of(&part->addition->event, rule, part->subject);
        if (notifier_is_news(notifier, &digest))
            notifier_add(notifier, threshold_event(&threshold, &owner, part->spent));
    }
}

/* A request that is past several limits is billed once, by the largest excess. */
struct overage addition_overage(const struct addition *addition)
{
    struct overage overage = addition->billed;
    for (const struct part *part = addition->parts; part < addition->parts + addition->count; part++) {
        assert(part->stage == PART_ADDED);
        uint64_t *most = part->is_money ? &overage.money : &overage.units;
        if (part->included && part->spent > part->included)
            *most = MAX(*most, MIN(part->spent - part->included, part->cost));
    }
    return overage;
}

void addition_conclude(struct addition *addition, struct usage_recorder *recorder, struct notifier *notifier)
{
    const struct overage overage = addition_overage(addition);
    struct usage_amounts *amounts = &addition->event.statement.amounts;
    amounts->overage = overage.units - addition->billed.units;
    amounts->overage_money = overage.money - addition->billed.money;
    if (amounts->overage || amounts->overage_money) {
        addition->event.wall_ns = weir_now().wall_ns;
        usage_record(recorder, &addition->event);
    }
    for (size_t at = 0; addition->loaded && addition->loaded->config->webhook && at < addition->count; at++)
        announce_thresholds(&addition->parts[at], notifier);
    addition_free(addition);
}

static void announce_ban(const struct transaction *txn, size_t at, const struct usage_event *event)
{
    const struct rule *rule = txn->decision.plan.rules[at];
    const struct weir_charge *charge = &txn->decision.plan.charges[at];
    const uint64_t began_ns = txn->decision.query.decided_at.wall_ns;
    const struct event_owner owner = owner_of(event, rule, (struct span){charge->label, charge->label_len});
    const struct digest digest = ban_digest(rule_name(rule), owner.subject, began_ns / NS_PER_US);
    const uint64_t until_ms = clock_to_system_ns(began_ns + charge->outcome.receipt) / NS_PER_MS;
    notifier_add(txn->worker->notifier, ban_event(&digest, rule_name(rule), &owner, until_ms));
}

void transaction_watch(struct transaction *txn)
{
    const struct decision *decision = &txn->decision;
    struct worker *worker = txn->worker;
    if (!decision_has_budgets(decision))
        return;
    struct usage_event event = {0};
    describe_caller(&event, decision);
    describe_statement(&event, txn);
    for (size_t at = 0; decision->config->webhook && at < decision->plan.count; at++)
        if (decision->plan.charges[at].outcome.ban_began)
            announce_ban(txn, at, &event);
    struct addition *addition = addition_new(txn, &event);
    if (addition)
        totals_put(worker->totals, addition, worker->budgets, worker->recorder);
}
