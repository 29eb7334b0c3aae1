/* Reads a request's tokens, or its cost, from the answer, and settles its charges to that.
 *
 * A short answer that is no stream is held until its end, so that its budget headers tell what was settled.
 *
 * When a client leaves, the gateway reads on to the usage. It breaks a stream off, which stops the model,
 * only if the stream shows all that is billed. Work that it does not show, such as reasoning or reading a
 * long prompt, takes time: so a model that is slow to begin is read to its end, whatever its name. */
#include "llm/meter.h"

#include <stdlib.h>

#include "gateway/filters/decoder.h"
#include "gateway/filters/filter.h"

enum { HELD_MAX = 256 << 10 };

/* How long any stream is read after its client has left, and the silence that makes a model slow to begin.
 * An ordinary answer often takes a second, and its caller expects leaving to stop it. */
enum { GRACE_MS = 250, SLOW_START_MS = 2000 };

struct metered_response {
    struct http_head head; /* without its fields; its status is 0 until it comes */
    uint64_t asked_ms;     /* on the loop's clock */
    uint64_t silent_ms;    /* from then to the first output, once that has come */
    uv_timer_t *grace;     /* NULL while the client is there */
    bool may_break_off, has_ended;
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

static uint64_t now_ms(struct transaction *txn)
{
    return uv_now(exchange_loop(transaction_exchange(txn)));
}

/* NULL without memory. */
static struct metered_response *begin_response(struct transaction *txn)
{
    if (!txn->metered && (txn->metered = calloc(1, sizeof *txn->metered)))
        txn->metered->asked_ms = now_ms(txn);
    return txn->metered;
}

void meter_prepare_request(struct transaction *txn)
{
    struct exchange *exchange = transaction_exchange(txn);
    const struct prompt *prompt = &txn->decision.metering.prompt;
    struct metered_response *response = begin_response(txn);
    if (!response) {
        exchange->added.failed = true;
        return;
    }
    meter_init(&response->meter, prompt, NULL, prompt->streams);
    exchange_edit_body(exchange, prompt->for_usage);
    response->may_break_off = !exchange->outlives_client;
    exchange->outlives_client = true;
}

/* A client that leaves */

static uint64_t elapsed_ms(struct transaction *txn)
{
    return now_ms(txn) - txn->metered->asked_ms;
}

static uint64_t silence_ms(struct transaction *txn)
{
    return txn->metered->meter.has_output ? txn->metered->silent_ms : elapsed_ms(txn);
}

static void end_grace(uv_timer_t *timer)
{
    struct transaction *txn = timer->data;
    const struct meter *meter = &txn->metered->meter;
    if (meter->is_events && !meter->hides_tokens && !meter->has_finished && silence_ms(txn) < SLOW_START_MS &&
        !txn->decision.cost_in_trailer)
        exchange_abort(transaction_exchange(txn));
}

void meter_abandoned(struct transaction *txn)
{
    struct exchange *exchange = transaction_exchange(txn);
    struct metered_response *response = txn->metered;
    if (exchange->over || !response->may_break_off || !(response->grace = malloc(sizeof *response->grace)))
        return;
    uv_timer_init(exchange_loop(exchange), response->grace);
    response->grace->data = txn;
    uv_timer_start(response->grace, end_grace, exchange->sent ? GRACE_MS : 0, 0);
}

static void free_timer(uv_handle_t *timer)
{
    free(timer);
}

/* Settling */

/* False if that cannot be told. */
static bool find_tokens_used(struct transaction *txn, struct tokens *used)
{
    const struct metered_response *response = txn->metered;
    *used = (struct tokens){0};
    if (!response || !transaction_exchange(txn)->sent)
        return true;
    const struct meter *meter = &response->meter;
    if (response->head.status && !meter->has_counts) {
        if (response->head.status / 100 != 2)
            return true;
        if (!meter->is_events || response->decoder.failed)
            return false;
    }
    if (response->has_ended && (!meter->hides_tokens || (meter->has_finished && meter->has_counts)))
        *used = meter_tokens(meter);
    else
        *used = meter_tokens_when_cut(meter, silence_ms(txn), elapsed_ms(txn));
    return true;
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
    if (response->grace)
        uv_close((uv_handle_t *)response->grace, free_timer);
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
    struct metered_response *response = begin_response(txn);
    if (!response) {
        exchange_abort(transaction_exchange(txn));
        return;
    }
    response->head = (struct http_head){.status = head->status, .body = head->body, .length = head->length};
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
        decoder_bound_output(&response->decoder, transaction_exchange(txn));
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
    const bool was_silent = !response->meter.has_output;
    buf_clear(txn->decision.scratch);
    decoder_add(&response->decoder, piece, txn, read_part);
    if (was_silent)
        response->silent_ms = elapsed_ms(txn);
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
    response->has_ended = true;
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
