/* A browser's WebSocket can set no header, so it offers its key as one of its subprotocols. */
#include "base/secret.h"
#include "gateway/transaction.h"

struct offer {
    const struct http_head *request;
    size_t next_field;
    struct span rest;
};

static bool next_entry(struct offer *offer, struct span *entry)
{
    for (;;) {
        while (offer->rest.len)
            if ((*entry = span_trim(span_cut(&offer->rest, ','))).len)
                return true;
        if (offer->next_field == offer->request->field_count)
            return false;
        const struct http_field *field = &offer->request->fields[offer->next_field++];
        if (field->id == FIELD_SEC_WEBSOCKET_PROTOCOL)
            offer->rest = field->value;
    }
}

/* Servers log and echo subprotocols, which they do not take for secrets. An imported key stays, as the API
 * may check it too. */
static bool is_withheld(const struct decision *decision, struct span entry)
{
    const int at = credentials_in_subprotocol(&decision->credentials, entry);
    if (at >= 0 && decision->settings.upstream->sets_headers)
        return true;
    return at >= 0 && decision->credentials.generated[at] &&
           decision->caller.principals->kind == PRINCIPAL_KEY;
}

void transaction_forward_subprotocols(struct transaction *txn)
{
    struct exchange *exchange = transaction_exchange(txn);
    struct offer offer = {.request = &exchange->request};
    size_t kept = 0;
    for (struct span entry; next_entry(&offer, &entry);) {
        if (is_withheld(&txn->decision, entry))
            continue;
        buf_add(&exchange->added, kept++ ? SPAN(", ") : SPAN("Sec-WebSocket-Protocol: "));
        buf_add(&exchange->added, entry);
    }
    if (kept)
        buf_add(&exchange->added, SPAN("\r\n"));
    exchange->drop |= FIELD_BIT(FIELD_SEC_WEBSOCKET_PROTOCOL);
}

void transaction_choose_subprotocol(struct buf *fields, const struct transaction *txn)
{
    struct offer offer = {.request = txn->decision.request};
    struct span key = {0}, other = {0};
    for (struct span entry; next_entry(&offer, &entry);) {
        if (span_contains(entry, SECRET_PREFIX) ||
            credentials_in_subprotocol(&txn->decision.credentials, entry) >= 0)
            key = entry;
        else if (!other.len)
            other = entry;
    }
    if (key.len)
        http_put_field(fields, SPAN("Sec-WebSocket-Protocol"), other.len ? other : key);
}
