/* Tells flood.h who is refused and who is admitted, and keeps a flood's transaction waiting. */
#include "proxy/defer.h"
#include "base/clock.h"
#include "base/hash.h"
#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "limiter/outcome.h"
#include "policy/answer.h"

static uint64_t now_ms_of(const struct transaction *txn)
{
    return txn->now.steady_ns / NS_PER_MS;
}

static bool has_own_identity(const struct decision *decision)
{
    return decision->caller.principals->subject.len && !decision->unproven;
}

/* Credentials that anyone could have invented count as their address, apart from its anonymous callers. */
static uint64_t caller_id(const struct decision *decision)
{
    if (has_own_identity(decision))
        return hash_span(decision->caller.principals->subject, hash_seed);
    const struct ip network = ip_subscriber(&decision->caller.address);
    return hash_span((struct span){(const char *)&network, sizeof network},
                     hash_seed + (decision->credentials.count > 0));
}

/* Refusals are counted for each budget. Its requests to others, like those of users behind one address, are
 * apart.
 */
static uint64_t id_at_budget(uint64_t caller, const struct weir_charge *charge)
{
    const uint64_t budget[] = {charge->subject, charge->rule->name_id};
    return hash_span((struct span){(const char *)budget, sizeof budget}, caller);
}

static uint64_t kind_of(uint64_t caller, const struct plan *plan)
{
    for (size_t at = 0; at < plan->count; at++)
        caller += plan->charges[at].subject * (plan->charges[at].rule->name_id + 1);
    return caller;
}

static struct front *front_of(struct transaction *txn)
{
    const struct ip *peer = &transaction_exchange(txn)->peer.address;
    const uint64_t hash = hash_span((struct span){(const char *)peer, sizeof *peer}, hash_seed);
    return &txn->worker->flood.fronts[hash % FRONT_SLOTS];
}

void transaction_note_admitted(struct transaction *txn)
{
    struct flood *flood = &txn->worker->flood;
    const uint64_t now_ms = now_ms_of(txn);
    if (now_ms >= flood->watch_until_ms)
        return;
    const struct plan *plan = &txn->decision.plan;
    const uint64_t caller = caller_id(&txn->decision);
    bool is_flood = refusals_forgive(&flood->refusals, caller, now_ms);
    for (size_t at = 0; at < plan->count; at++)
        is_flood |= refusals_forgive(&flood->refusals, id_at_budget(caller, &plan->charges[at]), now_ms);
    txn->is_flood |= is_flood;
    if (txn->is_flood)
        return;
    flood_note_other(flood, kind_of(caller, plan), now_ms);
    front_note_other(front_of(txn), now_ms);
    exchange_make_room(transaction_exchange(txn));
}

void transaction_note_transfer(struct transaction *txn)
{
    struct flood *flood = &txn->worker->flood;
    if (now_ms_of(txn) >= flood->watch_until_ms || txn->is_flood || txn->outcome == USAGE_REJECTED)
        return;
    transaction_read_clock(txn);
    if (now_ms_of(txn) > flood->other_ms) /* once a millisecond is enough */
        flood_note_other(flood, kind_of(caller_id(&txn->decision), &txn->decision.plan), now_ms_of(txn));
}

static const struct weir_charge *refusing_charge(const struct decision *decision)
{
    for (size_t at = 0; decision_has_budgets(decision) && at < decision->plan.count; at++)
        if (charge_refuses(&decision->plan.charges[at]))
            return &decision->plan.charges[at];
    return NULL;
}

/* When the request might pass. */
static uint64_t retry_ms_of(const struct decision *decision)
{
    if (!refusing_charge(decision) || decision->query.verdict.retry_ns == WEIR_NEVER)
        return WEIR_NEVER;
    return divide_up(decision->query.decided_at.steady_ns + decision->query.verdict.retry_ns, NS_PER_MS);
}

/* Where a field of the request spells out its caller's own credential, or nothing. */
static struct span credential_text(const struct decision *decision)
{
    if (!has_own_identity(decision) || decision->credentials.count == 0)
        return (struct span){0};
    const struct needle *needle = decision->credentials.needles;
    HTTP_EACH_FIELD (field, decision->request) {
        const struct span end =
            span_skip(field->value, field->value.len - MIN(field->value.len, needle->len));
        if (end.len == needle->len && needle_of(end).hash == needle->hash)
            return end;
    }
    return (struct span){0};
}

static void hurry(struct exchange *exchange)
{
    struct transaction *txn = transaction_of(exchange);
    flood_hurry(&txn->worker->flood, &txn->deferral);
}

static void deferral_due(struct deferral *deferral)
{
    struct transaction *txn = CONTAINER_OF(deferral, struct transaction, deferral);
    exchange_end_deferral(transaction_exchange(txn));
    transaction_read_clock(txn);
    transaction_end_wait(txn, WAITING_DEFERRED);
}

static bool begin_deferral(struct transaction *txn, struct refusal_count *refused)
{
    struct flood *flood = &txn->worker->flood;
    struct exchange *exchange = transaction_exchange(txn);
    const struct decision *decision = &txn->decision;
    const uint64_t now_ms = now_ms_of(txn), began_ms = decision->began_ns / NS_PER_MS;
    txn->deferral = (struct deferral){
        .due = deferral_due, .front = front_of(txn), .bytes = exchange_most_bytes(exchange)};
    if (txn->worker->draining || now_ms >= began_ms + FLOOD_DEFER_MS ||
        front_is_spared(txn->deferral.front, now_ms) || !flood_has_room(flood, txn->deferral.bytes))
        return false;
    if (!exchange_defer(exchange, credential_text(decision), hurry))
        return false;
    flood_add(flood, &txn->deferral,
              flood_choose_due(flood, refused, began_ms, retry_ms_of(decision), now_ms), now_ms);
    return true;
}

bool transaction_defer(struct transaction *txn, transaction_stage *later)
{
    if (txn->refusal_counted)
        return false;
    txn->refusal_counted = true;
    struct flood *flood = &txn->worker->flood;
    struct decision *decision = &txn->decision;
    const uint64_t now_ms = now_ms_of(txn), caller = caller_id(decision);
    const struct weir_charge *refusing = refusing_charge(decision);
    struct refusal_count *refused =
        flood_count_refusal(flood, refusing ? id_at_budget(caller, refusing) : caller, now_ms);
    if (!refused || !flood_has_others(flood, kind_of(caller, &decision->plan), now_ms) ||
        !begin_deferral(txn, refused))
        return false;
    txn->is_flood = true;
    decision_free_slots(decision, txn->now);
    transaction_begin_wait(txn, WAITING_DEFERRED, later);
    return true;
}

void transaction_cancel_deferral(struct transaction *txn)
{
    transaction_read_clock(txn);
    flood_remove(&txn->worker->flood, &txn->deferral, now_ms_of(txn));
    exchange_end_deferral(transaction_exchange(txn));
    if (refusing_charge(&txn->decision)) { /* usage counts the refusal that the client did not wait for */
        txn->outcome = USAGE_REFUSED;
        txn->shown = answer_shown(&txn->decision.plan);
    }
}
