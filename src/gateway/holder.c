/* Lets a key's holder reach admin/holder.h. Nothing here is charged, recorded or forwarded. */
#include "admin/holder.h"

#include "gateway/call.h"
#include "gateway/worker.h"
#include "policy/answer.h"

/* A credential of the upstream's counts only once the upstream has accepted it, or anything would. */
static enum identity find_holder(struct call *call)
{
    const enum identity identity =
        call_find_caller(call, call->config->auth == AUTH_UPSTREAM ? AUTH_UPSTREAM : AUTH_REQUIRED);
    if (identity != IDENTITY_ACCEPTED)
        return identity;
    if (call->caller.parties->kind == PARTY_ADDRESS)
        return IDENTITY_MISSING;
    return call->unproven ? IDENTITY_UNKNOWN : IDENTITY_ACCEPTED;
}

/* The page sends its key as a bearer token, wherever `key_from` has the API's clients send theirs. */
static enum identity find_bearer(struct call *call)
{
    const struct config *config = call->config;
    struct config bearer_only = *config;
    bearer_only.key_from[0] = (struct key_source){.place = KEY_IN_BEARER};
    bearer_only.key_from_count = 1;
    call->config = &bearer_only;
    const enum identity identity = find_holder(call);
    call->config = config;
    return identity;
}

static void send_usage(struct call *call)
{
    struct buf *fields = call_budget_fields(call);
    answer_put_cors(fields, call->config, call->request);
    if (fields->failed)
        exchange_abort(call_exchange(call));
    else
        holder_serve_usage(call->worker->admin, call_exchange(call), call->policy, call->caller.parties,
                           buf_span(fields));
}

static void answer_usage(struct call *call)
{
    const bool has_bearer = bearer_token(http_value(call->request, FIELD_AUTHORIZATION)).len;
    enum identity identity = has_bearer ? find_bearer(call) : IDENTITY_MISSING;
    if (identity == IDENTITY_MISSING || identity == IDENTITY_UNKNOWN || identity == IDENTITY_UNSURE) {
        const enum identity elsewhere = find_holder(call);
        identity = elsewhere == IDENTITY_MISSING ? identity : elsewhere;
    }
    if (identity != IDENTITY_ACCEPTED) {
        call_turn_away(call, identity);
        return;
    }
    call_plan(call, true);
    if (call_decide(call, send_usage))
        send_usage(call);
}

/* With `detail`, a problem. */
static void answer_anyone(struct call *call, unsigned status, struct span added, const char *detail)
{
    struct exchange *exchange = call_exchange(call);
    struct buf *fields = exchange_scratch(exchange);
    answer_put_cors(fields, call->config, call->request);
    buf_add(fields, added);
    if (fields->failed)
        exchange_abort(exchange);
    else if (detail)
        exchange_reply_problem(exchange, status, buf_span(fields), detail);
    else
        exchange_reply(exchange, status, buf_span(fields), (struct span){0});
}

bool call_answer_holder(struct call *call)
{
    const struct span path = call->request->path;
    if (!span_starts(path, SPAN(HOLDER_PREFIX "/")) && !span_equal(path, SPAN(HOLDER_PREFIX)))
        return false;
    if (request_is_preflight(call->request)) /* the Fetch standard's * does not cover Authorization */
        answer_anyone(call, 204, SPAN("Access-Control-Allow-Headers: Authorization, X-API-Key, *\r\n"), NULL);
    else if (call->request->method != METHOD_GET && call->request->method != METHOD_HEAD)
        answer_anyone(call, 405, SPAN("Allow: GET, HEAD\r\n"), "This path can only be read. Use GET.");
    else if (span_equal(path, SPAN(HOLDER_USAGE_PATH)))
        answer_usage(call);
    else if (!holder_serve_page(call_exchange(call)))
        answer_anyone(call, 404, (struct span){0}, "Weir has nothing at this path.");
    return true;
}
