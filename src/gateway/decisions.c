#include "gateway/decisions.h"

#include "admin/guesses.h"

static bool is_token(struct decisions_call *asking, struct span offered)
{
    if (offered.len == 0)
        return false;
    const struct digest digest = digest_of(offered);
    return digest_equal(&digest, &asking->token);
}

static void serve(struct exchange *exchange)
{
    struct call *call = call_of(exchange);
    struct decisions_call *asking = decisions_call_of(call);
    const struct span path = call->request->path;
    if (span_equal(path, SPAN("/forward-auth")))
        forward_auth_serve(asking);
    else if (!span_equal(path, SPAN("/v1/decide")))
        exchange_reply_problem(exchange, 404, SPAN(ANY_ORIGIN_FIELD),
                               "This listener answers at /forward-auth and /v1/decide.");
    else if (call->request->method != METHOD_POST)
        exchange_reply_problem(exchange, 405, SPAN(ANY_ORIGIN_FIELD "Allow: POST\r\n"),
                               "/v1/decide takes POST.");
    else if (call->request->query.len)
        exchange_reply_problem(exchange, 400, SPAN(ANY_ORIGIN_FIELD),
                               "/v1/decide takes no query parameters. Put the question in the body.");
    else
        decide_serve(asking);
}

static void token_passed(struct exchange *exchange)
{
    call_read_clock(call_of(exchange)); /* it may have waited */
    serve(exchange);
}

/* X-Weir-Token is for /forward-auth, where Authorization is the caller's. */
static void check_token(struct decisions_call *asking)
{
    struct call *call = &asking->call;
    asking->token = digest_of(span_of(call->config->decisions_token));
    call->not_callers = &asking->token;
    const struct span own = http_value_named(call->request, SPAN("x-weir-token"));
    const struct span bearer = bearer_token(http_value(call->request, FIELD_AUTHORIZATION));
    const bool own_is_right = is_token(asking, own);
    const struct token_attempt attempt = {
        .setting = "decisions_token",
        .offered_len = own_is_right || !bearer.len ? own.len : bearer.len,
        .is_right = own_is_right || is_token(asking, bearer),
        .fields = SPAN(ANY_ORIGIN_FIELD),
        .detail = "Send decisions_token as X-Weir-Token: TOKEN, or as Authorization: Bearer TOKEN.",
        .passed = token_passed,
    };
    guesses_judge(call_exchange(call), &attempt);
}

static void on_request(struct exchange *exchange)
{
    struct call *call = call_begin(exchange);
    struct decisions_call *asking = decisions_call_of(call);
    asking->questions = asking->answers = (struct buf){0};
    if (call_answer_probe(call))
        return;
    if (call->config->decisions_token)
        check_token(asking);
    else
        serve(exchange);
}

static void on_finished(struct exchange *exchange)
{
    decide_finish(decisions_call_of(call_of(exchange)));
    call_finished(exchange);
}

const struct exchange_handler decisions_handler = {
    .state_size = sizeof(struct decisions_call),
    .keeps_status = true,
    .request = on_request,
    .abandoned = call_abandoned,
    .finished = on_finished,
};
