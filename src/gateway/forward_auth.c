#include "config/route_tree.h"
#include "gateway/decisions.h"
#include "gateway/idempotent.h"
#include "gateway/warnings.h"
#include "gateway/worker.h"
#include "policy/address.h"
#include "routes/values.h"

static void allow(struct transaction *txn)
{
    struct buf *fields = transaction_budget_fields(txn);
    transaction_put_key_fields(fields, txn);
    buf_add(fields, SPAN("Cache-Control: no-store\r\n"));
    if (idempotency_key_present(txn->decision.request))
        buf_add(fields, IDEMPOTENCY_NOTICE("off"));
    decision_free_slots(&txn->decision, txn->now);
    if (fields->failed)
        exchange_abort(transaction_exchange(txn));
    else
        exchange_reply(transaction_exchange(txn), 200, buf_span(fields), (struct span){0});
}

/* Proxies that do not pass the client's method on ask with GET, so a GET says nothing of it. */
static bool lacks_method(const struct http_head *described, const struct config *config)
{
    return config->forward_auth == FORWARD_AUTH_X_FORWARDED && described->method == METHOD_GET &&
           !http_has(described, FIELD_X_FORWARDED_METHOD);
}

/* Some proxies pass the client's Host on, and others put their own name for this listener there. */
static bool lacks_host(const struct http_head *described, const struct config *config)
{
    if (config->forward_auth != FORWARD_AUTH_X_FORWARDED || http_value(described, FIELD_X_FORWARDED_HOST).len)
        return false;
    struct span port = described->authority;
    uint64_t number;
    span_cut(&port, ':');
    return host_is_internal(described->authority) ||
           (config->decisions && span_to_u64(port, &number) && number == config->decisions->endpoint.port);
}

/* Returns NULL, or what the routes need to know and were not told. */
static const char *check_complete(const struct decision *decision)
{
    const bool no_method = lacks_method(decision->request, decision->config);
    const bool no_host = decision->config->route_count && decision->config->route_tree->has_groups &&
                         lacks_host(decision->request, decision->config);
    if (!no_method && !no_host)
        return NULL;
    struct route_settings settings;
    decision_match(decision, &settings);
    if (no_method && settings.by_method) {
        warn_about_missing_header("X-Forwarded-Method");
        return "X-Forwarded-Method is missing, and a route for this path names a method. Have the proxy set "
               "it.";
    }
    if (no_host && settings.by_host) {
        warn_about_missing_header("X-Forwarded-Host");
        return "X-Forwarded-Host is missing, and a route for this path names a host. Have the proxy set it.";
    }
    return NULL;
}

static bool may_have_body(const struct http_head *described, const struct config *config)
{
    if (described->method == METHOD_GET)
        return lacks_method(described, config);
    return described->method != METHOD_HEAD && described->method != METHOD_OPTIONS;
}

static void adopt_description(struct decision *decision, const struct http_head *described)
{
    decision->request = described;
    /* Whoever may ask is a proxy of ours, listed or not. */
    if (!decision->peer_trusted)
        decision->caller.address =
            address_behind(decision->config, &decision->caller.address, decision->request).address;
    if (may_have_body(described, decision->config))
        decision->body_state = BODY_STATE_UNKNOWABLE;
}

void forward_auth_serve(struct decisions_transaction *asking)
{
    struct transaction *txn = &asking->txn;
    struct decision *decision = &txn->decision;
    const char *missing = NULL;
    asking->described = *decision->request;
    const char *mistake = description_read(&asking->described, decision->config->forward_auth, &missing);
    if (missing)
        warn_about_missing_header(missing);
    if (!mistake) {
        adopt_description(decision, &asking->described);
        mistake = check_complete(decision);
    }
    if (mistake) {
        exchange_reply_problem(transaction_exchange(txn), 400, SPAN(ANY_ORIGIN_FIELD), mistake);
        return;
    }
    warn_about_proxy(decision->config, decision->request, &transaction_exchange(txn)->peer, true);
    txn->admitted = allow;
    transaction_admit(txn);
}
