/* Keeps a caller's credentials from an upstream that is given the operator's instead. */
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

void transaction_withhold_credentials(struct transaction *txn)
{
    struct exchange *exchange = transaction_exchange(txn);
    struct http_head *request = &exchange->request;
    for (struct http_field *field = request->fields; field < request->fields + request->field_count; field++)
        field->hop |= is_withheld(txn->decision.config, field);
    withhold_parameters(exchange, &txn->decision);
}
