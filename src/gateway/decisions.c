#include "gateway/decisions.h"

#include "admin/guesses.h"

static bool is_token(struct decisions_transaction *asking, struct span offered)
{
    if (offered.len == 0)
        return false;
    const struct digest digest = digest_of(offered);
    return digest_equal(&digest, &asking->token);
}

static void serve(struct exchange *exchange)
{
    struct transaction *txn = transaction_of(exchange);
    struct decisions_transaction *asking = decisions_transaction_of(txn);
    const struct span path = exchange->request.path;
    /* Whoever may ask is a server of ours, and its connections carry every caller's questions. */
    exchange_set_tenant(exchange, tenant_of_address(&exchange->peer.address) + 1, true, true);
    if (span_equal(path, SPAN(FORWARD_AUTH_PATH)) || span_starts(path, SPAN(FORWARD_AUTH_PATH "/")))
        forward_auth_serve(asking);
    else if (!span_equal(path, SPAN("/v1/decide")))
        exchange_reply_problem(exchange, 404, SPAN(ANY_ORIGIN_FIELD),
                               "This listener answers at /forward-auth and /v1/decide.");
    else if (exchange->request.method != METHOD_POST)
        exchange_reply_problem(exchange, 405, SPAN(ANY_ORIGIN_FIELD "Allow: POST\r\n"),
                               "/v1/decide takes POST.");
    else if (exchange->request.query.len)
        exchange_reply_problem(exchange, 400, SPAN(ANY_ORIGIN_FIELD),
                               "/v1/decide takes no query parameters. Put the question in the body.");
    else
        decide_serve(asking);
}

static void token_passed(struct exchange *exchange)
{
    transaction_read_clock(transaction_of(exchange)); /* it may have waited */
    serve(exchange);
}

/* X-Weir-Token is for /forward-auth, where Authorization is the caller's. */
static void check_token(struct decisions_transaction *asking)
{
    struct transaction *txn = &asking->txn;
    asking->token = digest_of(span_of(txn->decision.config->decisions_token));
    txn->decision.not_callers = &asking->token;
    const struct span own = http_value_named(txn->decision.request, SPAN("x-weir-token"));
    const struct span bearer = bearer_token(http_value(txn->decision.request, FIELD_AUTHORIZATION));
    const bool own_is_right = is_token(asking, own);
    const struct token_attempt attempt = {
        .setting = "decisions_token",
        .offered_len = own_is_right || !bearer.len ? own.len : bearer.len,
        .is_right = own_is_right || is_token(asking, bearer),
        .fields = SPAN(ANY_ORIGIN_FIELD),
        .detail = "Send decisions_token as X-Weir-Token: TOKEN, or as Authorization: Bearer TOKEN.",
        .passed = token_passed,
    };
    guesses_judge(transaction_exchange(txn), &attempt);
}

static void on_request(struct exchange *exchange)
{
    struct transaction *txn = transaction_begin(exchange, false);
    struct decisions_transaction *asking = decisions_transaction_of(txn);
    asking->questions = asking->answers = (struct buf){0};
    if (transaction_answer_probe(txn))
        return;
    if (txn->decision.config->decisions_token)
        check_token(asking);
    else
        serve(exchange);
}

static void on_finished(struct exchange *exchange)
{
    decide_finish(decisions_transaction_of(transaction_of(exchange)));
    transaction_finished(exchange);
}

const struct exchange_handler decisions_handler = {
    .state_size = sizeof(struct decisions_transaction),
    .keeps_status = true,
    .has_tenants = true,
    .request = on_request,
    .abandoned = transaction_abandoned,
    .finished = on_finished,
};
