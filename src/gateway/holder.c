/* Lets a key's holder reach admin/holder.h. Nothing here is charged, recorded or forwarded. */
#include "admin/holder.h"

#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "policy/answer.h"

/* A credential of the upstream's counts only once the upstream has accepted it, or anything would. */
static enum identity find_holder(struct transaction *txn)
{
    const enum identity identity =
        transaction_find_caller(txn, txn->config->auth == AUTH_UPSTREAM ? AUTH_UPSTREAM : AUTH_REQUIRED);
    if (identity != IDENTITY_ACCEPTED)
        return identity;
    if (txn->caller.principals->kind == PRINCIPAL_ADDRESS)
        return IDENTITY_MISSING;
    return txn->unproven ? IDENTITY_UNKNOWN : IDENTITY_ACCEPTED;
}

/* The page sends its key as a bearer token, wherever `key_from` has the API's clients send theirs. */
static enum identity find_bearer(struct transaction *txn)
{
    const struct config *config = txn->config;
    struct config bearer_only = *config;
    bearer_only.key_from[0] = (struct key_source){.place = KEY_IN_BEARER};
    bearer_only.key_from_count = 1;
    txn->config = &bearer_only;
    const enum identity identity = find_holder(txn);
    txn->config = config;
    return identity;
}

static void send_usage(struct transaction *txn)
{
    struct buf *fields = transaction_budget_fields(txn);
    answer_put_cors(fields, txn->config, txn->request);
    if (fields->failed)
        exchange_abort(transaction_exchange(txn));
    else
        holder_serve_usage(txn->worker->admin, transaction_exchange(txn), txn->policy, txn->caller.principals,
                           buf_span(fields));
}

static void answer_usage(struct transaction *txn)
{
    const bool has_bearer = bearer_token(http_value(txn->request, FIELD_AUTHORIZATION)).len;
    enum identity identity = has_bearer ? find_bearer(txn) : IDENTITY_MISSING;
    if (identity == IDENTITY_MISSING || identity == IDENTITY_UNKNOWN || identity == IDENTITY_UNSURE) {
        const enum identity elsewhere = find_holder(txn);
        identity = elsewhere == IDENTITY_MISSING ? identity : elsewhere;
    }
    if (identity != IDENTITY_ACCEPTED) {
        transaction_turn_away(txn, identity);
        return;
    }
    transaction_plan(txn, true);
    if (transaction_decide(txn, send_usage))
        send_usage(txn);
}

/* With `detail`, a problem. */
static void answer_anyone(struct transaction *txn, unsigned status, struct span added, const char *detail)
{
    struct exchange *exchange = transaction_exchange(txn);
    struct buf *fields = exchange_scratch(exchange);
    answer_put_cors(fields, txn->config, txn->request);
    buf_add(fields, added);
    if (fields->failed)
        exchange_abort(exchange);
    else if (detail)
        exchange_reply_problem(exchange, status, buf_span(fields), detail);
    else
        exchange_reply(exchange, status, buf_span(fields), (struct span){0});
}

bool transaction_answer_holder(struct transaction *txn)
{
    const struct span path = txn->request->path;
    if (!span_starts(path, SPAN(HOLDER_PREFIX "/")) && !span_equal(path, SPAN(HOLDER_PREFIX)))
        return false;
    if (request_is_preflight(txn->request)) /* the Fetch standard's * does not cover Authorization */
        answer_anyone(txn, 204, SPAN("Access-Control-Allow-Headers: Authorization, X-API-Key, *\r\n"), NULL);
    else if (txn->request->method != METHOD_GET && txn->request->method != METHOD_HEAD)
        answer_anyone(txn, 405, SPAN("Allow: GET, HEAD\r\n"), "This path can only be read. Use GET.");
    else if (span_equal(path, SPAN(HOLDER_USAGE_PATH)))
        answer_usage(txn);
    else if (!holder_serve_page(transaction_exchange(txn)))
        answer_anyone(txn, 404, (struct span){0}, "Weir has nothing at this path.");
    return true;
}
