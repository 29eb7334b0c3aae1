/* Sends an admitted request on, once its upstream has a seat for it. An idempotent one claims its record only
 * then, so that a request that is refused or given up leaves none. */
#include "base/clock.h"
#include "gateway/idempotent.h"

#define NO_CAPACITY "The API is at its capacity, and this request would have waited too long. It was not run."

enum { FLEET_SEED = 0 }; /* a tenant has one id on every gateway */

static void go(struct transaction *txn)
{
    if (txn->idempotent)
        transaction_claim(txn);
    else
        transaction_forward(txn);
}

void transaction_leave_seat(struct transaction *txn)
{
    const struct exchange *exchange = transaction_exchange(txn);
    txn->has_seat = false;
    seat_leave(&txn->seat, exchange->sent && exchange->client_gone);
}

void transaction_give_up_seat(struct transaction *txn)
{
    transaction_leave_seat(txn);
    txn->outcome = USAGE_REJECTED;
    decision_refund(&txn->decision, transaction_read_clock(txn));
}

static void act_on_ticket(struct transaction *txn)
{
    const struct exchange *exchange = transaction_exchange(txn);
    const struct ticket *ticket = &txn->seat.ticket;
    if (ticket->state == TICKET_RUNNING) {
        go(txn);
        /* A client whose body was too long to be read ahead is only now found to have left. */
        if (txn->has_seat && exchange->over && exchange->client_gone && !exchange->sent)
            transaction_give_up_seat(txn);
        return;
    }
    assert(ticket->state == TICKET_REFUSED);
    txn->decision.rejection.is_over_capacity = true;
    txn->decision.rejection.retry_after_s =
        (uint32_t)MIN(MAX(divide_up(ticket->retry_ns, NS_PER_S), 1), UINT32_MAX);
    transaction_give_up_seat(txn);
    transaction_reject(txn, 503, NO_CAPACITY);
}

static void wait_ended(struct seat *seat)
{
    struct transaction *txn = CONTAINER_OF(seat, struct transaction, seat);
    transaction_exchange(txn)->impatient = false;
    transaction_read_clock(txn);
    transaction_end_wait(txn, WAITING_FOR_SEAT);
}

static bool waits_for_client(struct seat *seat, uint64_t *bytes)
{
    struct exchange *exchange = transaction_exchange(CONTAINER_OF(seat, struct transaction, seat));
    *bytes = exchange->request_bytes + exchange->response_bytes;
    return exchange_waits_for_client(exchange);
}

static void give_way(struct seat *seat)
{
    exchange_fail(transaction_exchange(CONTAINER_OF(seat, struct transaction, seat)), PROBLEM_CLIENT_SLOW);
}

static const struct seat_hooks SEAT_HOOKS = {wait_ended, waits_for_client, give_way};

/* Inlined, this would give its stack frame to every request. */
__attribute__((noinline)) static void ask_for_seat(struct transaction *txn, struct gate *gate,
                                                   const struct capacity *capacity)
{
    const struct caller *caller = &txn->decision.caller;
    const struct tenant tenant = caller_tenant(caller, txn->decision.unproven, FLEET_SEED);
    const uint64_t id =
        tenant.verified ? MAX(tenant.id & ~TENANT_UNVERIFIED, 1) : tenant.id | TENANT_UNVERIFIED;
    txn->has_seat = true;
    txn->seat.gate = gate;
    txn->seat.mailbox = &txn->worker->mailbox;
    txn->seat.hooks = &SEAT_HOOKS;
    if (seat_ask(&txn->seat, id, capacity->weights[caller->principals->tier->index])) {
        act_on_ticket(txn);
    } else {
        transaction_begin_wait(txn, WAITING_FOR_SEAT, act_on_ticket);
        exchange_grow_impatient(transaction_exchange(txn));
    }
}

void transaction_send(struct transaction *txn)
{
    const struct upstream_group *upstream = txn->decision.settings.upstream;
    if (upstream->capacity)
        ask_for_seat(txn, txn->generation->loaded->gates[upstream->index], upstream->capacity);
    else
        go(txn);
}
