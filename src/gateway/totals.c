#include "gateway/totals.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"
#include "config/limit.h"
#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "policy/over.h"
#include "policy/redact.h"
#include "webhooks/notifier.h"

enum { SEND_AFTER_MS = 50, RETRY_AFTER_MS = 500, MOST_ADDITIONS = 1 << 16 };

/* What one caller has spent of one budget, on one model and day. */
struct addition {
    struct list link;
    struct worker *worker;
    struct generation *generation; /* held, for `rule` */
    const struct rule *rule;
    uint64_t hash;
    uint64_t end_ns;   /* of the window */
    uint64_t estimate; /* the overage by the budget itself, for when the total cannot be asked */
    bool was_refused;  /* a request was, with little left */
    struct budget_query query;
    struct weir_charge charge;
    struct usage_event event; /* only its caller and its statement, which point into `texts` */
    struct span subject;
    char texts[];
};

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

/* Tokens and costs seldom add up to the very last unit, so a budget that refuses now counts as all spent. */
static bool is_nearly_spent(const struct rule *rule, uint64_t used)
{
    return used * 10 >= rule->handle->limit.count * 9;
}

/* A read leaves no receipt, and the gateway's own time for the end may differ a little from another's. */
static uint64_t exact_end_ns(const struct addition *addition)
{
    const struct weir_charge *charge = &addition->charge;
    if (charge->cost)
        return charge->outcome.receipt;
    return rule_window_end(charge->rule, addition->end_ns - charge->rule->limit.period_ns / 100);
}

/* Every gateway announces all thresholds that it finds passed, so none is lost with a gateway. */
static void announce_thresholds(const struct addition *addition, uint64_t used)
{
    const struct rule *rule = addition->rule;
    const uint32_t *percents = rule->limit->notify_percents;
    struct notifier *notifier = addition->worker->notifier;
    struct threshold threshold = {rule->limit, addition->charge.subject, rule->allowance.rate.count,
                                  .end_ms = exact_end_ns(addition) / NS_PER_MS};
    const uint64_t reached =
        addition->was_refused && is_nearly_spent(rule, used) ? MAX(used, rule->handle->limit.count) : used;
    for (size_t at = 0; at < CONFIG_NOTIFY_MAX && (threshold.percent = percents[at]); at++) {
        if (reached * 100 < threshold.count * threshold.percent)
            continue;
        const struct digest digest = threshold_digest(&threshold);
        const struct event_owner owner = owner_of(&addition->event, rule, addition->subject);
        if (notifier_is_news(notifier, &digest))
            notifier_add(notifier, threshold_event(&threshold, &owner, used));
    }
}

static void conclude(struct addition *addition, uint64_t overage)
{
    struct usage_amounts *amounts = &addition->event.statement.amounts;
    overage = addition->rule->extra ? MIN(overage, addition->charge.cost) : 0;
    if (overage) {
        *(addition->rule->unit == UNIT_MONEY ? &amounts->overage_money : &amounts->overage) = overage;
        addition->event.wall_ns = weir_now().wall_ns;
        usage_record(addition->worker->recorder, &addition->event);
    }
    addition->worker->totals.count--;
    list_remove(&addition->link);
    generation_release(addition->generation);
    free(addition);
}

static void on_timer(uv_timer_t *timer);

static void send_later(struct addition *addition, uint64_t after_ms)
{
    struct totals *totals = &addition->worker->totals;
    list_remove(&addition->link);
    list_append(&totals->waiting, &addition->link);
    if (!uv_is_active((uv_handle_t *)&totals->timer))
        uv_timer_start(&totals->timer, on_timer, after_ms, 0);
}

static void answered(struct budget_query *query)
{
    struct addition *addition = CONTAINER_OF(query, struct addition, query);
    const struct weir_outcome *outcome = &addition->charge.outcome;
    if (query->unavailable) {
        send_later(addition, RETRY_AFTER_MS);
        return;
    }
    if (!query->verdict.allowed) {
        conclude(addition, addition->estimate);
        return;
    }
    const uint64_t used = MAX(outcome->limit - outcome->remaining, 1) - 1; /* see struct rule_variation */
    if (addition->generation->policy->config->webhook)
        announce_thresholds(addition, used);
    conclude(addition, used - MIN(used, addition->rule->allowance.rate.count));
}

static void send_now(struct addition *addition, struct weir_time now)
{
    struct budget_client *budgets = addition->worker->budgets;
    if (now.wall_ns >= addition->end_ns) {
        conclude(addition, addition->estimate);
        return;
    }
    list_remove(&addition->link);
    list_append(&addition->worker->totals.sent, &addition->link);
    if (budgets->decide(budgets, &addition->query, now))
        answered(&addition->query);
}

static void send_all(struct totals *totals)
{
    struct list due;
    list_move(&due, &totals->waiting);
    memset((void *)totals->recent, 0, sizeof totals->recent);
    const struct weir_time now = weir_now();
    for (struct list *link; (link = list_shift(&due));)
        send_now(CONTAINER_OF(link, struct addition, link), now);
}

static void on_timer(uv_timer_t *timer)
{
    send_all(CONTAINER_OF(timer, struct totals, timer));
}

static struct span keep(char **end, struct span text)
{
    const struct span copy = {*end, text.len};
    *end = put_span(*end, text);
    return copy;
}

/* It has cost nothing yet. NULL without memory. */
static struct addition *addition_new(struct transaction *txn, size_t at, const struct usage_event *event)
{
    const struct decision *decision = &txn->decision;
    const struct weir_charge *charge = &decision->plan.charges[at];
    const struct usage_statement *statement = &event->statement;
    struct addition *addition = malloc(sizeof *addition + event->caller.len + statement->account.len +
                                       statement->model.len + charge->label_len);
    if (!addition)
        return NULL;
    *addition = (struct addition){
        .worker = txn->worker,
        .generation = txn->generation,
        .rule = decision->plan.rules[at],
        .end_ns = decision->query.decided_at.wall_ns + charge->outcome.reset_ns,
        .query = {&addition->charge, 1, decision->query.occupant, .answered = answered},
        .charge = {charge->rule->variation.total, charge->subject,
                   .flags = CHARGE_TOTAL | (charge->flags & (WEIR_RESERVED | CHARGE_FAVOURED))},
        .event = {.caller_kind = event->caller_kind,
                  .statement = {statement->day, .stands_alone = true,
                                .model_is_priced = statement->model_is_priced}},
    };
    char *end = addition->texts;
    addition->event.caller = keep(&end, event->caller);
    addition->event.statement.account = keep(&end, statement->account);
    addition->event.statement.model = keep(&end, statement->model);
    for (size_t i = 0; i < decision->credentials.count; i++)
        if (decision->credentials.needles[i].len <= statement->model.len)
            redact_presented(decision->credentials.needles[i], end - statement->model.len,
                             statement->model.len);
    addition->subject = keep(&end, (struct span){charge->label, charge->label_len});
    list_init(&addition->link);
    txn->generation->holds++;
    txn->worker->totals.count++;
    return addition;
}

/* A request that was never served may spend a budget, but must not push those that were into overage. */
static uint64_t final_cost(const struct plan *plan, size_t at, const struct usage_event *event)
{
    return event->statement.is_served || !plan->rules[at]->extra ? plan->charges[at].outcome.charged : 0;
}

static void add_to_total(struct transaction *txn, size_t at, const struct usage_event *event)
{
    const struct plan *plan = &txn->decision.plan;
    const struct weir_charge *charge = &plan->charges[at];
    struct totals *totals = &txn->worker->totals;
    const uint64_t numbers = charge->subject + (uintptr_t)plan->rules[at] + event->statement.day;
    const uint64_t hash = hash_span(event->statement.model, hash_span(event->caller, numbers));
    struct addition **recent = &totals->recent[hash % TOTALS_RECENT];
    const bool joins = *recent && (*recent)->hash == hash && txn->now.wall_ns < (*recent)->end_ns;
    struct addition *addition = joins ? *recent : addition_new(txn, at, event);
    if (!addition) {
        log_out_of_memory();
        return;
    }
    addition->hash = hash;
    const uint64_t cost = final_cost(plan, at, event);
    addition->charge.cost += cost;
    addition->was_refused |= charge->outcome.refused;
    addition->estimate += MIN(cost, rule_overage(plan->rules[at], plan->under_ceiling[at]));
    if (joins)
        return;
    if (!txn->worker->budgets->cancel) { /* it answers at once */
        send_now(addition, txn->now);
    } else if (totals->count > MOST_ADDITIONS) {
        conclude(addition, addition->estimate);
    } else {
        *recent = addition;
        send_later(addition, SEND_AFTER_MS);
    }
}

static void announce_ban(struct transaction *txn, size_t at, const struct usage_event *event)
{
    const struct rule *rule = txn->decision.plan.rules[at];
    const struct weir_charge *charge = &txn->decision.plan.charges[at];
    const uint64_t began_ns = txn->decision.query.decided_at.wall_ns;
    const struct event_owner owner = owner_of(event, rule, (struct span){charge->label, charge->label_len});
    const struct digest digest = ban_digest(rule_name(rule), owner.subject, began_ns / NS_PER_US);
    const uint64_t until_ms = clock_to_system_ns(began_ns + charge->outcome.receipt) / NS_PER_MS;
    notifier_add(txn->worker->notifier, ban_event(&digest, rule_name(rule), &owner, until_ms));
}

static bool may_reach_threshold(const struct decision *decision, size_t at)
{
    const struct rule *rule = decision->plan.rules[at];
    const struct weir_outcome *outcome = &decision->plan.charges[at].outcome;
    return outcome->refused && !outcome->banned && *rule->limit->notify_percents &&
           decision->config->webhook &&
           is_nearly_spent(rule, rule->handle->limit.count - decision->plan.under_ceiling[at]);
}

void transaction_watch(struct transaction *txn)
{
    const struct decision *decision = &txn->decision;
    if (!decision_has_budgets(decision))
        return;
    struct usage_event event = {0};
    describe_caller(&event, decision);
    describe_statement(&event, txn);
    for (size_t at = 0; at < decision->plan.count; at++) {
        const struct weir_charge *charge = &decision->plan.charges[at];
        if (charge->outcome.ban_began && decision->config->webhook)
            announce_ban(txn, at, &event);
        if (charge->rule->variation.total && !charge->outcome.overflow &&
            (final_cost(&decision->plan, at, &event) || may_reach_threshold(decision, at)))
            add_to_total(txn, at, &event);
    }
}

void totals_init(struct totals *totals, uv_loop_t *loop)
{
    list_init(&totals->waiting);
    list_init(&totals->sent);
    uv_timer_init(loop, &totals->timer);
}

void totals_close(struct totals *totals)
{
    send_all(totals);
    while (!list_empty(&totals->sent)) {
        uv_timer_stop(&totals->timer);
        uv_run(totals->timer.loop, UV_RUN_ONCE);
    }
    LIST_EACH (link, &totals->waiting) {
        struct addition *addition = CONTAINER_OF(link, struct addition, link);
        conclude(addition, addition->estimate);
    }
    uv_close((uv_handle_t *)&totals->timer, NULL);
}
