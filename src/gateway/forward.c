#include "gateway/transaction.h"
#include "gateway/worker.h"

void transaction_put_key_fields(struct buf *out, const struct transaction *txn)
{
    const struct principal *principal = txn->decision.caller.principals;
    if (principal->kind != PRINCIPAL_KEY)
        return;
    buf_add(out, SPAN("X-Weir-Key-Id: "));
    buf_add(out, principal_name(principal));
    if (principal->account.len) {
        buf_add(out, SPAN("\r\nX-Weir-Account: "));
        buf_add(out, principal->account);
    }
    buf_add(out, SPAN("\r\nX-Weir-Tier: "));
    buf_add(out, principal->tier->name);
    buf_add(out, SPAN("\r\n"));
}

/* What a trusted proxy said of the request stands; from anyone else, what we saw. */
static struct span believed(const struct decision *decision, enum http_field_id id, struct span seen)
{
    return decision->peer_trusted && http_has(decision->request, id) ? http_value(decision->request, id)
                                                                     : seen;
}

static void put_forwarded_fields(struct buf *out, const struct decision *decision, const struct peer *peer)
{
    buf_add(out, SPAN("X-Forwarded-For: "));
    if (decision->peer_trusted) {
        HTTP_EACH_FIELD (field, decision->request)
            if (field->id == FIELD_X_FORWARDED_FOR && field->value.len) {
                buf_add(out, field->value);
                buf_add(out, SPAN(", "));
            }
    }
    buf_add(out, (struct span){peer->text, peer->text_len});
    buf_add(out, SPAN("\r\nX-Forwarded-Proto: "));
    buf_add(out, believed(decision, FIELD_X_FORWARDED_PROTO, peer->tls ? SPAN("https") : SPAN("http")));
    const struct span host = believed(decision, FIELD_X_FORWARDED_HOST, decision->request->authority);
    if (host.len) {
        buf_add(out, SPAN("\r\nX-Forwarded-Host: "));
        buf_add(out, host);
    }
    buf_add(out, SPAN("\r\n"));
}

void transaction_forward(struct transaction *txn)
{
    const uint64_t ours = FIELD_BIT(FIELD_RESERVED) | FIELD_BIT(FIELD_X_FORWARDED_FOR) |
                          FIELD_BIT(FIELD_X_FORWARDED_PROTO) | FIELD_BIT(FIELD_X_FORWARDED_HOST);
    const uint64_t proxies_only = FIELD_BIT(FIELD_FORWARDED) | FIELD_BIT(FIELD_X_REAL_IP) |
                                  FIELD_BIT(FIELD_X_FORWARDED_METHOD) | FIELD_BIT(FIELD_X_FORWARDED_URI);
    struct exchange *exchange = transaction_exchange(txn);
    exchange->drop |= txn->decision.peer_trusted ? ours : ours | proxies_only;
    put_forwarded_fields(&exchange->added, &txn->decision, &exchange->peer);
    transaction_put_key_fields(&exchange->added, txn);
    if (exchange->added.failed)
        transaction_fail(txn, PROBLEM_OVERLOADED);
    else
        exchange_forward(exchange, txn->generation->upstreams[txn->decision.settings.upstream->index]);
}
