/* For an upstream with `set_headers`, whose account is the operator's and not the caller's: keeps its
 * budgets, its organisation and its credentials out of the response.
 *
 * A credential in a body is overwritten. So the body is passed on decompressed, and one that cannot be
 * decompressed is not passed on at all. */
#include <stdlib.h>

#include "base/log.h"
#include "gateway/filters/decoder.h"
#include "gateway/filters/filter.h"
#include "policy/merge.h"

/* A WebSocket's message may be the last for a while, so it is not held up for ending in fewer bytes of a
 * secret. */
enum { LEAST_HELD_IN_TUNNEL = 4 };

struct provider_response {
    struct decoder decoder;
    struct buf text; /* between pieces, the end of the body so far if a credential may begin there */
    size_t passed;   /* bytes of `text` that the client has already */
};

static const struct upstream_group *group_of(const struct transaction *txn)
{
    return txn->decision.settings.upstream;
}

static bool applies(const struct transaction *txn)
{
    return group_of(txn) && group_of(txn)->sets_headers;
}

static bool holds_secret(const struct upstream_group *group, struct span text)
{
    for (size_t at = 0; text.len && at < group->secret_count; at++)
        if (memmem(text.ptr, text.len, group->secrets[at].ptr, group->secrets[at].len))
            return true;
    return false;
}

static void overwrite_secrets(const struct upstream_group *group, struct buf *text)
{
    for (const struct span *secret = group->secrets; secret < group->secrets + group->secret_count; secret++)
        for (char *at = text->ptr;
             (at = memmem(at, text->len - (size_t)(at - text->ptr), secret->ptr, secret->len));
             at += secret->len)
            memset(at, '*', secret->len);
}

/* How many of the last bytes are the start of a secret. */
static size_t unsure_length(const struct upstream_group *group, struct span text)
{
    const char *end = text.ptr + text.len;
    size_t most = 0;
    for (const struct span *secret = group->secrets; secret < group->secrets + group->secret_count;
         secret++) {
        const char *at = end - MIN(text.len, secret->len - 1);
        while ((at = memchr(at, secret->ptr[0], (size_t)(end - at))) &&
               memcmp(at, secret->ptr, (size_t)(end - at)) != 0)
            at++;
        most = MAX(most, at ? (size_t)(end - at) : 0);
    }
    return most;
}

/* A field's name may have changed its letter case on the way. */
static bool names_secret(const struct upstream_group *group, struct span name)
{
    for (size_t at = 0; at < group->secret_count; at++)
        if (span_icontains(name, group->secrets[at]))
            return true;
    return false;
}

static bool is_private(const struct transaction *txn, const struct http_field *field)
{
    const uint64_t budgets = X_RATELIMIT_FIELDS | IETF_FIELDS | FIELD_BIT(FIELD_BUDGET);
    static const struct span SIGNS[] = {SPAN_INIT("organization"), SPAN_INIT("openai-project"),
                                        SPAN_INIT("workspace-id"), SPAN_INIT("anthropic-priority-")};
    for (size_t at = 0; at < COUNT_OF(SIGNS); at++)
        if (span_icontains(field->name, SIGNS[at]))
            return true;
    return (budgets & FIELD_BIT(field->id)) || holds_secret(group_of(txn), field->value) ||
           names_secret(group_of(txn), field->name);
}

static void on_head(struct transaction *txn, const struct http_head *head)
{
    struct http_head shown = *head;
    bool is_recoded = false;
    if (holds_secret(group_of(txn), shown.reason))
        shown.reason = http_reason(shown.status);
    if (group_of(txn)->secret_count && (head->body != BODY_NONE || head->status == 101)) {
        struct provider_response *response = txn->from_provider = calloc(1, sizeof *response);
        if (!response) {
            exchange_abort(transaction_exchange(txn));
            return;
        }
        decoder_init(&response->decoder, head);
        if (response->decoder.failed) {
            log_warn("an upstream with set_headers answered in a Content-Encoding that was not asked for");
            exchange_fail(transaction_exchange(txn), PROBLEM_UPSTREAM_CODING);
            return;
        }
        is_recoded = response->decoder.inflater != NULL;
    }
    filter_pass_fields(txn, FILTER_PROVIDER, shown, is_recoded, is_private);
}

static void read_part(struct transaction *txn, struct span part)
{
    const struct upstream_group *group = group_of(txn);
    struct provider_response *response = txn->from_provider;
    struct buf *text = &response->text;
    if (part.len == 0)
        return;
    if (!text->len && !holds_secret(group, part) && !unsure_length(group, part)) {
        filter_after(txn, FILTER_PROVIDER)->body(txn, part);
        return;
    }
    buf_add(text, part);
    if (text->failed) {
        exchange_abort(transaction_exchange(txn));
        return;
    }
    overwrite_secrets(group, text);
    const size_t unsure = unsure_length(group, buf_span(text));
    const bool holds_back = !transaction_exchange(txn)->tunnel || unsure >= LEAST_HELD_IN_TUNNEL;
    const size_t ready = MAX(text->len - (holds_back ? unsure : 0), response->passed);
    filter_after(txn, FILTER_PROVIDER)
        ->body(txn, span_skip(span_take(buf_span(text), ready), response->passed));
    response->passed = ready - (text->len - unsure);
    buf_consume(text, text->len - unsure);
    if (text->len == 0)
        buf_fini(text);
}

static void on_body(struct transaction *txn, struct span piece)
{
    struct provider_response *response = txn->from_provider;
    if (!response) {
        filter_after(txn, FILTER_PROVIDER)->body(txn, piece);
        return;
    }
    decoder_add(&response->decoder, piece, txn, read_part);
    if (response->decoder.failed)
        exchange_abort(transaction_exchange(txn));
}

static void on_end(struct transaction *txn, struct span trailers)
{
    const struct provider_response *response = txn->from_provider;
    if (response && response->text.len > response->passed)
        filter_after(txn, FILTER_PROVIDER)->body(txn, span_skip(buf_span(&response->text), response->passed));
    struct buf kept = {0};
    for (struct http_field field; http_next_line(&trailers, &field.name, &field.value);) {
        field.id = (uint8_t)http_field_id(field.name);
        if (!is_private(txn, &field))
            http_put_field(&kept, field.name, field.value);
    }
    if (kept.failed)
        exchange_abort(transaction_exchange(txn));
    else
        filter_after(txn, FILTER_PROVIDER)->end(txn, buf_span(&kept));
    buf_fini(&kept);
}

static void on_failed(struct transaction *txn, enum problem problem)
{
    filter_after(txn, FILTER_PROVIDER)->failed(txn, problem);
}

void provider_finish(struct transaction *txn)
{
    decoder_fini(&txn->from_provider->decoder);
    buf_fini(&txn->from_provider->text);
    free(txn->from_provider);
}

const struct filter provider_filter = {applies, on_head, on_body, on_end, on_failed};
