#include "gateway/call.h"
#include "gateway/worker.h"
#include "policy/field.h"
#include "usage/censor.h"

void call_resume(struct call *call, void (*stage)(struct call *call))
{
    struct exchange *exchange = call_exchange(call);
    call->waiting = WAITING_FOR_NOTHING;
    exchange_hold(exchange);
    stage(call);
    exchange_release(exchange);
}

static void store_answered(struct budget_query *query)
{
    struct call *call = CONTAINER_OF(query, struct call, query);
    call->has_verdict = true;
    call_read_clock(call);
    call_resume(call, call->decided);
}

bool call_decide(struct call *call, void (*later)(struct call *call))
{
    struct budget_port *port = call->worker->budgets;
    call->query = (struct budget_query){
        .charges = call->plan.charges,
        .count = call->plan.count,
        .answered = store_answered,
        .verdict = {.allowed = true},
        .decided_at = call->now,
    };
    call->has_verdict = call->plan.count == 0 || port->decide(port, &call->query, call->now);
    if (!call->has_verdict) {
        call->decided = later;
        call->waiting = WAITING_FOR_STORE;
    }
    return call->has_verdict;
}

bool call_finds_key(const void *context, struct span value)
{
    const struct call *call = context;
    return censor_would_hide(call->worker->keyring, call->credentials.traces, call->credentials.count, value);
}

enum plan_fault call_plan(struct call *call, bool reading)
{
    const struct policy *policy = call->policy;
    const struct ip *address = &call->caller.address;
    plan_clear(&call->plan);
    if (call->terms.exempt)
        return PLAN_SOUND;
    if (call->preflight) {
        plan_add_address(&call->plan, policy, policy->preflight, address, !reading, 0);
        return PLAN_SOUND;
    }
    const struct plan_input input = {&call->caller, &call->terms, call->request,         call->body,
                                     call->cost,    reading,      {call_finds_key, call}};
    const enum plan_fault fault = plan_add_request(&call->plan, policy, &input, call->worker->scratch);
    if (call->unproven && !reading)
        plan_add_address(&call->plan, policy, policy->failed_auth, address, 1, WEIR_PEEK);
    return fault;
}

static void pass(struct call *call)
{
    call->outcome = call->terms.exempt ? USAGE_EXEMPT : USAGE_ADMITTED;
    call->admitted(call);
}

static void turn_came(struct waiter *waiter)
{
    struct call *call = CONTAINER_OF(waiter, struct call, waiter);
    call_exchange(call)->impatient = false;
    call_resume(call, pass);
}

static void turn_given_up(struct waiter *waiter)
{
    call_refund(CONTAINER_OF(waiter, struct call, waiter));
}

static void act_on_verdict(struct call *call)
{
    if (!call->query.verdict.allowed) {
        call_refuse(call);
    } else if (!call->plan.may_queue) {
        pass(call);
    } else {
        call_exchange(call)->impatient = true;
        call->waiting = WAITING_IN_QUEUE;
        call->waiter.due_ns = call->query.decided_at.steady_ns + call->query.verdict.delay_ns;
        call->waiter.released = turn_came;
        call->waiter.gave_up = turn_given_up;
        queue_join(&call->worker->queue, &call->waiter, call->plan.charges, call->plan.count,
                   call->query.decided_at.steady_ns);
    }
}

static void charge(struct call *call)
{
    switch (call_plan(call, false)) {
    case PLAN_SOUND:
        if (call_decide(call, act_on_verdict))
            act_on_verdict(call);
        break;
    case PLAN_REPEATED_VALUE:
        call_reject(call, 400,
                    "A header, parameter or field that this endpoint is limited by has several values, "
                    "or is in JSON that is malformed or over 128 levels deep. Send one value.");
        break;
    case PLAN_TOO_MANY_LIMITS:
        call_reject(call, 400, AMBIGUOUS_PATH);
        break;
    case PLAN_NO_MEMORY:
        call_reject(call, problem_status(PROBLEM_OVERLOADED), problem_detail(PROBLEM_OVERLOADED));
        break;
    }
}

/* A body that the limit cannot read might still name a victim to the upstream. */
static void body_gathered(struct exchange *exchange, struct span body, bool whole)
{
    struct call *call = call_of(exchange);
    const struct span coding = http_value(call->request, FIELD_CONTENT_ENCODING);
    const bool readable =
        whole && (coding.len == 0 || span_iequal(coding, SPAN("identity"))) && !field_is_wide_json(body);
    call_read_clock(call);
    if (readable)
        call->body = body;
    if (readable || plan_needs_body(call->policy, &call->caller, &call->terms) == BODY_OBSERVED)
        charge(call);
    else if (whole)
        call_reject(call, 415,
                    "This endpoint cannot read the body. Send it in UTF-8, without Content-Encoding.");
    else
        call_reject(call, 413, "This endpoint takes a body of at most 64 KiB.");
}

void call_admit(struct call *call)
{
    if (call->scanning != SCAN_NOTHING && call_follow_body_method(call))
        return;
    if (call->request->body != BODY_NONE && !call->terms.exempt &&
        plan_needs_body(call->policy, &call->caller, &call->terms) != BODY_UNNEEDED)
        exchange_gather(call_exchange(call), FIELD_MAX_BODY, body_gathered);
    else
        charge(call);
}

void call_withdraw(struct call *call)
{
    if (call->waiting == WAITING_FOR_STORE) {
        call->worker->budgets->cancel(call->worker->budgets, &call->query);
    } else if (call->waiting == WAITING_FOR_KEYS) {
        key_wait_cancel(&call->key_waiter);
    } else if (call->waiting == WAITING_IN_QUEUE) {
        queue_give_up(&call->waiter);
    }
    call->waiting = WAITING_FOR_NOTHING;
}
