/* Keeps a caller's credentials from an upstream that is given the operator's instead. */
#include "base/digest.h"
#include "gateway/transaction.h"
#include "routes/field.h"

/* Besides those of `key_from`: where the SDKs put a key, or choose among the operator's projects. */
static bool is_always_withheld(const struct http_field *field)
{
    static const struct span NAMES[] = {SPAN_INIT("api-key"),        SPAN_INIT("x-api-key"),
                                        SPAN_INIT("x-goog-api-key"), SPAN_INIT("openai-organization"),
                                        SPAN_INIT("openai-project"), SPAN_INIT("anthropic-workspace-id")};
    for (size_t at = 0; at < COUNT_OF(NAMES); at++)
        if (field_is_header(field->name, NAMES[at]))
            return true;
    return field->id == FIELD_AUTHORIZATION;
}

static bool is_withheld(const struct config *config, const struct http_field *field)
{
    for (const struct key_source *from = config->key_from; from < config->key_from + config->key_from_count;
         from++)
        if ((from->place == KEY_IN_HEADER && field_is_header(field->name, from->name)) ||
            (from->place == KEY_IN_COOKIE && field->id == FIELD_COOKIE))
            return true;
    return is_always_withheld(field);
}

static bool holds_key(const struct config *config, struct span parameter, struct buf *scratch)
{
    for (const struct key_source *from = config->key_from; from < config->key_from + config->key_from_count;
         from++) {
        struct span rest = parameter, value;
        if (from->place == KEY_IN_QUERY && form_next(&rest, from->name, &value, scratch))
            return true;
    }
    return false;
}

static void withhold_parameters(struct exchange *exchange, const struct decision *decision)
{
    struct buf *kept = exchange_scratch(exchange);
    bool is_changed = false;
    for (struct span rest = exchange->request.query; rest.len;) {
        const struct span parameter = span_cut(&rest, '&');
        if (holds_key(decision->config, parameter, decision->scratch)) {
            is_changed = true;
            continue;
        }
        if (kept->len)
            buf_add_char(kept, '&');
        buf_add(kept, parameter);
    }
    exchange->added.failed |= kept->failed || decision->scratch->failed;
    if (is_changed)
        exchange_shorten_query(exchange, buf_span(kept));
}

/* The upstream sees one account, so it would answer one caller's "order-1" with another's reply. This gives
 * it a UUID made from the caller and the key, which is the same for a retry through any gateway. */
static void put_callers_own_key(struct buf *out, const struct decision *decision,
                                const struct http_field *field)
{
    char subject[SUBJECT_TEXT_SIZE], hex[2 * DIGEST_SIZE + 1];
    const bool has_name = principal_is_verified(decision->caller.principals) || !decision->credentials.count;
    const struct digest caller =
        has_name ? digest_of(caller_subject(&decision->caller, subject)) : decision->credentials.digests[0];
    struct digester digester;
    digester_init(&digester);
    digester_add(&digester, digest_span(&caller));
    digester_add(&digester, field->value);
    hex_format(hex, digester_end(&digester).bytes, DIGEST_SIZE);
    const char *quote = span_starts(field->value, SPAN("\"")) ? "\"" : "";
    buf_printf(out, "%.*s: %s%.8s-%.4s-4%.3s-8%.3s-%.12s%s\r\n", SPAN_ARG(field->name), quote, hex, hex + 8,
               hex + 12, hex + 15, hex + 18, quote);
}

void transaction_withhold_credentials(struct transaction *txn)
{
    struct exchange *exchange = transaction_exchange(txn);
    struct http_head *request = &exchange->request;
    for (struct http_field *field = request->fields; field < request->fields + request->field_count;
         field++) {
        field->hop |= is_withheld(txn->decision.config, field);
        if (!field->hop &&
            (field->id == FIELD_IDEMPOTENCY_KEY || field->id == FIELD_IDEMPOTENCY_KEY_RESPELLED)) {
            put_callers_own_key(&exchange->added, &txn->decision, field);
            field->hop = true;
        }
    }
    withhold_parameters(exchange, &txn->decision);
}
