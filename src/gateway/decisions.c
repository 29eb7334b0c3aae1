#include "gateway/decisions.h"

static bool is_token(struct decisions_call *asking, struct span offered)
{
    if (offered.len == 0)
        return false;
    const struct digest digest = digest_of(offered);
    return digest_equal(&digest, &asking->token);
}

/* X-Weir-Token is for /forward-auth, where Authorization is the caller's. */
static bool may_ask(struct decisions_call *asking)
{
    struct call *call = &asking->call;
    if (!call->config->decisions_token)
        return true;
    asking->token = digest_of(span_of(call->config->decisions_token));
    call->not_callers = &asking->token;
    return is_token(asking, http_value_named(call->request, SPAN("x-weir-token"))) ||
           is_token(asking, bearer_token(http_value(call->request, FIELD_AUTHORIZATION)));
}

static void on_request(struct exchange *exchange)
{
    struct call *call = call_begin(exchange);
    struct decisions_call *asking = decisions_call_of(call);
    const struct span path = call->request->path;
    asking->questions = asking->answers = (struct buf){0};
    if (call_answer_probe(call))
        return;
    if (!may_ask(asking))
        exchange_reply_problem(
            exchange, 401, SPAN(ANY_ORIGIN_FIELD "WWW-Authenticate: Bearer\r\n"),
            "Send decisions_token as X-Weir-Token: TOKEN, or as Authorization: Bearer TOKEN.");
    else if (span_equal(path, SPAN("/forward-auth")))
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

static void on_finished(struct exchange *exchange)
{
    decide_finish(decisions_call_of(call_of(exchange)));
    call_finished(exchange);
}

const struct exchange_handler decisions_handler = {
    .state_size = sizeof(struct decisions_call),
    .request = on_request,
    .abandoned = call_abandoned,
    .finished = on_finished,
};
