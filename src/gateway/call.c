#include "gateway/call.h"

#include "gateway/hints.h"
#include "gateway/idempotent.h"
#include "gateway/worker.h"

static void find_address(struct call *call, const struct peer *peer)
{
    struct ip *address = &call->caller.address;
    *address = peer->address;
    call->peer_trusted = address_trusted(call->config, address);
    if (call->peer_trusted && http_has(call->request, FIELD_X_FORWARDED_FOR))
        *address = address_behind(call->config, address, call->request);
}

void call_read_clock(struct call *call)
{
    call->now = weir_now();
}

struct call *call_begin(struct exchange *exchange)
{
    struct call *call = call_of(exchange);
    memset(call, 0, offsetof(struct call, query));
    call->worker = exchange->context;
    call->generation = worker_hold_generation(call->worker);
    call->policy = call->generation->policy;
    call->config = call->policy->config;
    call->request = &exchange->request;
    call_read_clock(call);
    call->began_ns = call->now.steady_ns;
    call->outcome = USAGE_REJECTED;
    call->credentials.count = 0;
    call->caller.party_count = 1;
    party_of_address(call->caller.parties, call->config);
    memset(&call->terms, 0, offsetof(struct route_terms, limits));
    plan_clear(&call->plan);
    find_address(call, &exchange->peer);
    return call;
}

void call_abandoned(struct exchange *exchange)
{
    call_withdraw(call_of(exchange));
}

void call_finished(struct exchange *exchange)
{
    struct call *call = call_of(exchange);
    call_withdraw(call);
    if (call->outcome != USAGE_REFUSED)
        call_read_clock(call);
    call_free_slots(call);
    if (call->recorded)
        call_record(call, exchange->status);
    if (call->idempotent)
        claim_finished(call);
    generation_release(call->generation);
}

bool call_answer_probe(struct call *call)
{
    const bool asks_readiness = span_equal(call->request->path, SPAN("/_weir/readyz"));
    if (!asks_readiness && !span_equal(call->request->path, SPAN("/_weir/healthz")))
        return false;
    if (asks_readiness && call->worker->draining)
        exchange_reply_problem(call_exchange(call), 503, SPAN(ANY_ORIGIN_FIELD),
                               "The gateway is shutting down.");
    else if (asks_readiness && !keyring_complete(call->worker->keyring))
        exchange_reply_problem(call_exchange(call), 503, SPAN(ANY_ORIGIN_FIELD),
                               "The gateway has not been able to read its keys.");
    else if (asks_readiness && !call->worker->budgets->is_ready(call->worker->budgets))
        exchange_reply_problem(call_exchange(call), 503, SPAN(ANY_ORIGIN_FIELD),
                               "The gateway has not been able to read its budgets.");
    else
        exchange_reply(call_exchange(call), 200,
                       SPAN("Content-Type: text/plain\r\nCache-Control: no-store\r\n"), SPAN("ok\n"));
    return true;
}

static void serve(struct call *call)
{
    if (call_answer_holder(call))
        return;
    call->admitted = call_forward;
    if (!call_identify(call))
        return;
    if (!call->terms.upstream)
        call_reject(call, 404, "No route for this path has an upstream.");
    else if (!call_recall(call))
        call_admit(call);
}

static void on_request(struct exchange *exchange)
{
    struct call *call = call_begin(exchange);
    if (call->peer_trusted || (call->request->present & ADDRESS_FIELDS))
        hint_proxy(call->request, &exchange->peer, call->peer_trusted);
    call->start = serve;
    if (!call_answer_probe(call))
        serve(call);
}

static void on_response(struct exchange *exchange, const struct http_head *head)
{
    struct call *call = call_of(exchange);
    call_settle(call, head->status, head);
    if (call->idempotent)
        claim_response(call, head);
    else
        call_send_head(call, head, recall_notice(call));
}

static void on_response_body(struct exchange *exchange, struct span piece)
{
    if (call_of(exchange)->settling == STATUS_MAY_TRAIL)
        call_settle_message(call_of(exchange));
    if (call_of(exchange)->idempotent)
        claim_response_body(call_of(exchange), piece);
    else
        exchange_send_body(exchange, piece);
}

/* Slots are freed before the client has its answer, so that its next request finds them free on any worker.
 */
static void on_response_end(struct exchange *exchange, struct span trailers)
{
    struct call *call = call_of(exchange);
    call_settle_trailers(call, trailers);
    call_free_slots(call);
    if (call->idempotent)
        claim_response_end(call, trailers);
    else
        exchange_send_end(exchange, trailers);
}

static void on_failed(struct exchange *exchange, enum problem problem)
{
    struct call *call = call_of(exchange);
    call_withdraw(call);
    call_settle(call, problem_status(problem), NULL);
    call_free_slots(call);
    if (!call->idempotent || !claim_failed(call, problem))
        call_reject(call, problem_status(problem), problem_detail(problem));
}

static void on_request_body(struct exchange *exchange, struct span piece, bool last)
{
    struct call *call = call_of(exchange);
    if (call->scanning == SCAN_NOTHING || call_scan_body(call, piece, last)) {
        recall_request_body(exchange, piece, last);
        return;
    }
    exchange_cancel_forward(exchange);
    on_failed(exchange, PROBLEM_LATE_METHOD);
}

const struct exchange_handler gateway_handler = {
    .state_size = sizeof(struct call),
    .request = on_request,
    .request_body = on_request_body,
    .response = on_response,
    .response_body = on_response_body,
    .response_end = on_response_end,
    .failed = on_failed,
    .abandoned = call_abandoned,
    .finished = call_finished,
};
