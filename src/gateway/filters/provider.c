/* For an upstream with `set_headers`, whose account is the operator's and not the caller's: keeps its
 * budgets, its organisation and its credentials out of the response.
 *
 * A credential in a body is overwritten. So the body is passed on decompressed, and one that cannot be
 * decompressed is not passed on at all. */
#include <stdlib.h>

#include "base/log.h"
#include "gateway/filters/decoder.h"
#include "gateway/filters/filter.h"
#include "http/websocket.h"
#include "policy/merge.h"

/* Between pieces, a buffer has the end of its text so far if a credential may begin there. */
struct provider_response {
    struct decoder decoder;
    struct buf text; /* the body, or a WebSocket's frame */
    struct websocket_reader frames;
    struct buf message; /* one that comes in fragments, which other frames may come between */
    uint8_t opcode;     /* of that message, until its first fragment is passed on */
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

/* False if the exchange has failed. */
static bool begin_search(struct transaction *txn, const struct http_head *head)
{
    struct provider_response *response = txn->from_provider = calloc(1, sizeof *response);
    if (!response) {
        exchange_abort(transaction_exchange(txn));
        return false;
    }
    decoder_init(&response->decoder, head);
    decoder_bound_output(&response->decoder, transaction_exchange(txn));
    /* A range of compressed bytes cannot be decompressed. */
    if (!response->decoder.failed && !(response->decoder.inflater && head->status == 206))
        return true;
    log_warn("an upstream with set_headers answered in a Content-Encoding that was not asked for");
    exchange_fail(transaction_exchange(txn), PROBLEM_UPSTREAM_CODING);
    return false;
}

static void on_head(struct transaction *txn, const struct http_head *head)
{
    const bool has_secrets = group_of(txn)->secret_count > 0;
    struct http_head shown = *head;
    if (holds_secret(group_of(txn), shown.reason))
        shown.reason = http_reason(shown.status);
    if (has_secrets && (head->body != BODY_NONE || head->status == 101) && !begin_search(txn, head))
        return;
    /* With no body too, since the answer to a HEAD and a 304 describe that of a GET. */
    const bool is_recoded = has_secrets && http_content_coding(head).len;
    filter_pass_fields(txn, FILTER_PROVIDER, shown, is_recoded, is_private);
}

typedef void pass_text(struct transaction *txn, struct span text, bool is_last);

/* Gives `pass` the next part of a text, less its secrets and whatever has to wait in `held`. */
static void conceal(struct transaction *txn, struct buf *held, struct span part, bool is_last,
                    pass_text *pass)
{
    const struct upstream_group *group = group_of(txn);
    if (!held->len && (!part.len || (!holds_secret(group, part) && !unsure_length(group, part)))) {
        pass(txn, part, is_last);
        return;
    }
    buf_add(held, part);
    if (held->failed) {
        exchange_abort(transaction_exchange(txn));
        return;
    }
    overwrite_secrets(group, held);
    const size_t ready = held->len - (is_last ? 0 : unsure_length(group, buf_span(held)));
    pass(txn, span_take(buf_span(held), ready), is_last);
    buf_consume(held, ready);
    if (held->len == 0)
        buf_fini(held);
}

static void pass_bytes(struct transaction *txn, struct span bytes, bool is_last)
{
    (void)is_last;
    if (bytes.len)
        filter_after(txn, FILTER_PROVIDER)->body(txn, bytes);
}

/* What is held back changes the lengths of a message's fragments, so they get new heads (RFC 6455 5.4). */
static void pass_fragment(struct transaction *txn, struct span payload, bool is_last)
{
    if (!payload.len && !is_last)
        return;
    uint8_t room[WEBSOCKET_HEAD_MAX];
    const uint8_t flags = txn->from_provider->opcode | (is_last ? WEBSOCKET_FINAL : 0);
    txn->from_provider->opcode = 0;
    pass_bytes(txn, websocket_head(room, flags, payload.len), false);
    pass_bytes(txn, payload, is_last);
}

static void read_frames(struct transaction *txn, struct span piece)
{
    struct provider_response *response = txn->from_provider;
    for (struct websocket_part part; websocket_next(&response->frames, &piece, &part);) {
        if (!part.is_fragment) {
            pass_bytes(txn, part.head, false);
            conceal(txn, &response->text, part.payload, part.ends_frame, pass_bytes);
            continue;
        }
        if (part.head.len)
            response->opcode |= part.flags & WEBSOCKET_OPCODE;
        const bool is_last = part.ends_frame && (part.flags & WEBSOCKET_FINAL);
        conceal(txn, &response->message, part.payload, is_last, pass_fragment);
    }
}

static void read_part(struct transaction *txn, struct span part)
{
    if (transaction_exchange(txn)->tunnel)
        read_frames(txn, part);
    else
        conceal(txn, &txn->from_provider->text, part, false, pass_bytes);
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
    /* Only the gateway can still see that a compressed body is cut short. */
    if (response && response->decoder.inflater && inflater_is_midway(response->decoder.inflater)) {
        exchange_abort(transaction_exchange(txn));
        return;
    }
    if (response)
        pass_bytes(txn, buf_span(&response->text), true);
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
    buf_fini(&txn->from_provider->message);
    free(txn->from_provider);
}

const struct filter provider_filter = {applies, on_head, on_body, on_end, on_failed};
