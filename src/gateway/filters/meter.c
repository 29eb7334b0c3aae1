/* Reads a request's tokens, or its cost, from the answer, and settles its charges to that.
 *
 * A short answer that is no stream is held until its end, so that its budget headers tell what was settled.
 */
#include "llm/meter.h"

#include <stdlib.h>

#include "gateway/filters/decoder.h"
#include "gateway/filters/filter.h"

enum { HELD_MAX = 256 << 10 };

struct metered_response {
    struct http_head head; /* without its fields */
    bool is_held;
    struct buf held; /* the fields as lines, and then the body */
    size_t fields_len;
    struct decoder decoder;
    struct meter meter;
};

static bool applies(const struct transaction *txn)
{
    return txn->decision.is_metered || txn->decision.settings.cost_from;
}

void meter_prepare_request(struct transaction *txn)
{
    struct exchange *exchange = transaction_exchange(txn);
    const struct prompt *prompt = &txn->decision.metering.prompt;
    exchange_edit_body(exchange, prompt->for_usage);
    /* A stream that its client leaves is broken off, which stops the model, and is charged by an estimate.
     * Where none can be made, the gateway reads on to the usage. */
    exchange->outlives_client |= !prompt->streams || model_hides_tokens(prompt);
}

/* Settling */

/* False if that cannot be told. */
static bool find_tokens_used(struct transaction *txn, struct tokens *used)
{
    const struct metered_response *response = txn->metered;
    *used = (struct tokens){0};
    if (!response) {
        used->input = transaction_exchange(txn)->sent ? txn->decision.metering.prompt.input : 0;
        return true;
    }
    const bool succeeded = response->head.status / 100 == 2;
    if (response->meter.has_counts || (succeeded && response->meter.is_events && !response->decoder.failed)) {
        *used = meter_tokens(&response->meter);
        return true;
    }
    return !succeeded;
}

static void settle(struct transaction *txn)
{
    struct decision *decision = &txn->decision;
    struct metered_response *response = txn->metered;
    struct tokens used;
    if (decision->is_metered && !decision->metering.is_settled)
        decision_settle_tokens(decision, find_tokens_used(txn, &used) ? &used : NULL,
                               transaction_read_clock(txn));
    if (response && response->meter.has_cost) {
        decision_settle_cost(decision, response->meter.cost, transaction_read_clock(txn));
        response->meter.has_cost = false;
    }
}

void meter_finish(struct transaction *txn)
{
    struct metered_response *response = txn->metered;
    settle(txn);
    if (!response)
        return;
    meter_fini(&response->meter);
    decoder_fini(&response->decoder);
    buf_fini(&response->held);
    free(response);
}

/* The response */

static bool is_worth_holding(const struct metered_response *response)
{
    if (response->meter.is_events || response->head.body == BODY_NONE)
        return false;
    /* Another API's answer of unknown length may be a stream of JSON. */
    return response->head.body == BODY_SIZED ? response->head.length <= HELD_MAX
                                             : response->meter.prompt != NULL;
}

static bool is_edited(const struct metered_response *response)
{
    return meter_edits(&response->meter) && (response->decoder.inflater || !response->decoder.failed);
}

static void on_head(struct transaction *txn, const struct http_head *head)
{
    const struct decision *decision = &txn->decision;
    const struct prompt *prompt = decision->is_metered ? &decision->metering.prompt : NULL;
    const struct span type = http_value(head, FIELD_CONTENT_TYPE);
    const bool is_json = span_icontains(type, SPAN("json"));
    const struct cost_from *cost_from = is_json ? decision->settings.cost_from : NULL;
    if (!prompt && !cost_from) {
        txn->filters &= (uint8_t) ~(1U << FILTER_METER);
        filter_after(txn, FILTER_METER)->head(txn, head);
        return;
    }
    struct metered_response *response = txn->metered = malloc(sizeof *response);
    if (!response) {
        exchange_abort(transaction_exchange(txn));
        return;
    }
    *response = (struct metered_response){
        .head = {.status = head->status, .body = head->body, .length = head->length}};
    const bool is_events = span_icontains(type, SPAN("event-stream")) ||
                           (prompt && prompt->streams && !is_json && head->status == 200);
    meter_init(&response->meter, prompt, cost_from ? cost_from->path : NULL, is_events);
    decoder_init(&response->decoder, head);
    /* A client could take most of an answer, and leave before the figure that it is charged by. */
    transaction_exchange(txn)->outlives_client |= !is_events;
    response->is_held = is_worth_holding(response);
    if (response->is_held) {
        http_put_fields(&response->held, head, 0);
        response->fields_len = response->held.len;
    } else if (is_edited(response)) {
        filter_pass_fields(txn, FILTER_METER, *head, true, NULL);
    } else {
        filter_after(txn, FILTER_METER)->head(txn, head);
    }
}

static void pass_what_was_held(struct transaction *txn)
{
    struct metered_response *response = txn->metered;
    const struct span held = buf_span(&response->held);
    response->is_held = false;
    if (response->held.failed) {
        exchange_abort(transaction_exchange(txn));
        return;
    }
    filter_pass_lines(txn, FILTER_METER, response->head, span_take(held, response->fields_len));
    filter_after(txn, FILTER_METER)->body(txn, span_skip(held, response->fields_len));
    buf_fini(&response->held);
}

static void pass_edited(struct transaction *txn)
{
    struct buf *edited = txn->decision.scratch;
    if (edited->failed || txn->metered->decoder.failed)
        exchange_abort(transaction_exchange(txn));
    else
        filter_after(txn, FILTER_METER)->body(txn, buf_span(edited));
}

static void read_part(struct transaction *txn, struct span part)
{
    meter_add(&txn->metered->meter, part, txn->decision.scratch);
}

/* Some servers send blanks until they have the answer, to keep the connection alive. */
static bool is_keep_alive(const struct metered_response *response, struct span piece)
{
    return response->head.body != BODY_SIZED && response->held.len == response->fields_len && piece.len &&
           strchr(" \r\n", piece.ptr[0]);
}

static void on_body(struct transaction *txn, struct span piece)
{
    struct metered_response *response = txn->metered;
    buf_clear(txn->decision.scratch);
    decoder_add(&response->decoder, piece, txn, read_part);
    transaction_exchange(txn)->outlives_client |= response->meter.has_finished;
    if (response->is_held &&
        (response->held.len + piece.len > response->fields_len + HELD_MAX || is_keep_alive(response, piece)))
        pass_what_was_held(txn);
    if (response->is_held)
        buf_add(&response->held, piece);
    else if (is_edited(response))
        pass_edited(txn);
    else
        filter_after(txn, FILTER_METER)->body(txn, piece);
}

static void on_end(struct transaction *txn, struct span trailers)
{
    struct metered_response *response = txn->metered;
    buf_clear(txn->decision.scratch);
    meter_end(&response->meter, txn->decision.scratch);
    settle(txn);
    if (response->is_held)
        pass_what_was_held(txn);
    else if (is_edited(response))
        pass_edited(txn);
    filter_after(txn, FILTER_METER)->end(txn, trailers);
}

static void on_failed(struct transaction *txn, enum problem problem)
{
    settle(txn);
    filter_after(txn, FILTER_METER)->failed(txn, problem);
}

const struct filter meter_filter = {applies, on_head, on_body, on_end, on_failed};
