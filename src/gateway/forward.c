#include "gateway/filters/decoder.h"
#include "gateway/filters/filter.h"
#include "gateway/worker.h"
#include "policy/address.h"
#include "routes/field.h"

static void put_user_fields(struct buf *out, const struct jwt *jwt)
{
    const struct span name = span_skip(jwt->subject, strlen(USER_PREFIX));
    buf_add(out, SPAN("X-Weir-Subject: "));
    buf_add(out, span_take(name, name.len - strlen("@") - jwt->issuer->label.len));
    buf_add(out, SPAN("\r\nX-Weir-Issuer: "));
    buf_add(out, jwt->issuer->name);
    buf_add(out, SPAN("\r\n"));
}

void transaction_put_key_fields(struct buf *out, const struct transaction *txn)
{
    const struct principal *principal = txn->decision.caller.principals;
    if (!principal_is_verified(principal))
        return;
    if (principal->kind == PRINCIPAL_KEY) {
        buf_add(out, SPAN("X-Weir-Key-Id: "));
        buf_add(out, principal_name(principal));
        buf_add(out, SPAN("\r\n"));
    }
    if (txn->decision.user)
        put_user_fields(out, txn->decision.user);
    if (principal->account.len) {
        buf_add(out, SPAN("X-Weir-Account: "));
        buf_add(out, principal->account);
        buf_add(out, SPAN("\r\n"));
    }
    buf_add(out, SPAN("X-Weir-Tier: "));
    buf_add(out, principal->tier->name);
    buf_add(out, SPAN("\r\n"));
}

/* What a trusted proxy said of the request stands; from anyone else, what we saw. */
static struct span believed(const struct decision *decision, enum http_field_id id, struct span seen)
{
    return decision->peer_trusted && http_has(decision->request, id) ? http_value(decision->request, id)
                                                                     : seen;
}

/* Under another `address_from`, a trusted proxy may have left the client's own X-Forwarded-For as it was. */
static void put_hops_before_peer(struct buf *out, const struct decision *decision, const struct peer *peer)
{
    if (decision->config->address_from == ADDRESS_FROM_X_FORWARDED_FOR) {
        HTTP_EACH_FIELD (field, decision->request)
            if (field->id == FIELD_X_FORWARDED_FOR && field->value.len) {
                buf_add(out, field->value);
                buf_add(out, SPAN(", "));
            }
    } else if (memcmp(&decision->caller.address, &peer->address, sizeof peer->address) != 0) {
        char text[IP_TEXT_SIZE];
        buf_add(out, ip_format(&decision->caller.address, text));
        buf_add(out, SPAN(", "));
    }
}

static struct span scheme_of(const struct decision *decision, const struct peer *peer)
{
    if (decision->peer_trusted && decision->config->address_from == ADDRESS_FROM_FORWARDED) {
        const struct hop client = address_behind(decision->config, &peer->address, decision->request);
        if (client.scheme.len)
            return client.scheme;
    }
    return believed(decision, FIELD_X_FORWARDED_PROTO,
                    peer->tls || peer->tls_at_balancer ? SPAN("https") : SPAN("http"));
}

/* The API may read the header of `address_from` too, in any spelling. */
static void drop_forged_address(struct http_head *request, const struct decision *decision)
{
    const struct span name = decision->config->address_header;
    for (struct http_field *field = request->fields; field < request->fields + request->field_count; field++)
        if (field_is_header(field->name, name) && !(decision->peer_trusted && span_iequal(field->name, name)))
            field->hop = true;
}

static void put_forwarded_fields(struct buf *out, const struct decision *decision, const struct peer *peer)
{
    buf_add(out, SPAN("X-Forwarded-For: "));
    if (decision->peer_trusted)
        put_hops_before_peer(out, decision, peer);
    buf_add(out, (struct span){peer->text, peer->text_len});
    buf_add(out, SPAN("\r\nX-Forwarded-Proto: "));
    buf_add(out, scheme_of(decision, peer));
    const struct span host = believed(decision, FIELD_X_FORWARDED_HOST, decision->request->authority);
    if (host.len) {
        buf_add(out, SPAN("\r\nX-Forwarded-Host: "));
        buf_add(out, host);
    }
    buf_add(out, SPAN("\r\n"));
}

/* For the filters that will read the response. A stream is asked for uncompressed, since a decoder would take
 * several times the memory of all else that an open stream needs. So is a body that is only searched for
 * secrets, which then keeps its length. */
static void prepare_for_filters(struct transaction *txn)
{
    struct exchange *exchange = transaction_exchange(txn);
    const struct decision *decision = &txn->decision;
    const struct upstream_group *upstream = decision->settings.upstream;
    if (upstream->sets_headers) {
        exchange->anonymous = decision->preflight;
        transaction_withhold_credentials(txn);
    }
    if (decision->is_metered)
        meter_prepare_request(txn);
    if (decision->is_metered || decision->settings.cost_from || upstream->secret_count)
        decoder_limit_codings(exchange, decision->is_metered ? !decision->metering.prompt.streams
                                                             : !upstream->secret_count);
}

void transaction_forward(struct transaction *txn)
{
    const uint64_t ours = FIELD_BIT(FIELD_RESERVED) | FIELD_BIT(FIELD_X_FORWARDED_FOR) |
                          FIELD_BIT(FIELD_X_FORWARDED_PROTO) | FIELD_BIT(FIELD_X_FORWARDED_HOST);
    const uint64_t proxies_only = FIELD_BIT(FIELD_FORWARDED) | FIELD_BIT(FIELD_X_REAL_IP) |
                                  FIELD_BIT(FIELD_X_FORWARDED_METHOD) | FIELD_BIT(FIELD_X_FORWARDED_URI);
    struct exchange *exchange = transaction_exchange(txn);
    exchange->drop |= txn->decision.peer_trusted ? ours : ours | proxies_only;
    if (txn->decision.config->address_from == ADDRESS_FROM_HEADER)
        drop_forged_address(&exchange->request, &txn->decision);
    if (http_has(&exchange->request, FIELD_SEC_WEBSOCKET_PROTOCOL))
        transaction_forward_subprotocols(txn);
    prepare_for_filters(txn);
    put_forwarded_fields(&exchange->added, &txn->decision, &exchange->peer);
    transaction_put_key_fields(&exchange->added, txn);
    if (exchange->added.failed)
        transaction_fail(txn, PROBLEM_OVERLOADED);
    else
        exchange_forward(exchange, txn->generation->upstreams[txn->decision.settings.upstream->index]);
}
