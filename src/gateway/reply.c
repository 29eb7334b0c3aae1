#include "gateway/call.h"
#include "policy/answer.h"
#include "policy/merge.h"

struct buf *call_budget_fields(struct call *call)
{
    struct buf *fields = exchange_scratch(call_exchange(call));
    if (call_has_budgets(call))
        answer_put_budgets(fields, call->config, &call->plan, call->query.decided_at, call_elapsed_ns(call));
    return fields;
}

static void send_rejection(struct call *call)
{
    struct buf *fields = call_budget_fields(call);
    answer_put_cors(fields, call->config, call->request);
    if (call->rejection == 401)
        buf_add(fields, SPAN("WWW-Authenticate: Bearer\r\n"));
    else if (call->rejection == 409 || call->rejection == 503)
        buf_add(fields, SPAN("Retry-After: 1\r\n"));
    if (fields->failed)
        exchange_abort(call_exchange(call));
    else
        exchange_reply_problem(call_exchange(call), call->rejection, buf_span(fields), call->detail);
}

void call_reject(struct call *call, unsigned status, const char *detail)
{
    call->rejection = (uint16_t)status;
    call->detail = detail;
    if (!call->has_verdict) {
        call_read_clock(call);
        call_plan(call, true);
        if (!call_decide(call, send_rejection))
            return;
    }
    send_rejection(call);
}

void call_refuse(struct call *call)
{
    if (call->query.unavailable) {
        call_reject(call, 503, STORE_UNAVAILABLE);
        return;
    }
    const uint64_t retry_after_s = answer_retry_after_s(call->query.verdict.retry_ns);
    call->outcome = USAGE_REFUSED;
    struct buf *out = call_budget_fields(call);
    answer_put_cors(out, call->config, call->request);
    answer_put_refusal_fields(out, retry_after_s);
    const size_t fields_len = out->len;
    answer_put_refusal_body(out, call->config, &call->plan, retry_after_s);
    if (out->failed)
        exchange_abort(call_exchange(call));
    else
        exchange_reply(call_exchange(call), 429, span_take(buf_span(out), fields_len),
                       span_skip(buf_span(out), fields_len));
}

/* Returns the fields of the response that `fields` now stand for. */
static uint64_t merge_with_upstreams(struct call *call, struct buf *fields, const struct http_head *head)
{
    const int shown = answer_shown(&call->plan);
    const struct merge_input input = {
        .response = head,
        .is_replay = !call_exchange(call)->sent,
        .now_ns = call->now.wall_ns,
        .outcome = shown < 0 ? NULL : &call->plan.charges[shown].outcome,
        .window_s = shown < 0 ? 0 : call->plan.meters[shown]->window_s,
        .decided_at = call->query.decided_at,
        .families = call->config->headers,
    };
    return merge_budgets(fields, &input);
}

void call_send_head(struct call *call, const struct http_head *head, struct span added)
{
    struct buf *fields = call_budget_fields(call);
    uint64_t replaced = 0;
    if (fields->len && merge_is_needed(head))
        replaced = merge_with_upstreams(call, fields, head);
    if (fields->len || added.len)
        replaced |= answer_put_exposed(fields, head);
    buf_add(fields, added);
    if (fields->failed)
        exchange_abort(call_exchange(call));
    else
        exchange_send_head(call_exchange(call), head, replaced, buf_span(fields));
}
