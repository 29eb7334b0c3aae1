/* The request's body on its way in, and the upstream's response on its way to the handler. Each side is read
 * only while the other has room, so a body of any size takes constant memory. */
#include "proxy/internal.h"
#include "proxy/pool.h"
#include "proxy/protocol.h"

/* A gathered body may be this large without a reservation. It has `body_ms` to arrive, and a millisecond more
 * for each byte that has come. */
enum { UNRESERVED_BYTES = 64 << 10 };

enum { MOST_PASSES = 8 };

static void tell_body(struct exchange *exchange, struct span piece, bool last)
{
    if (!exchange->handler->request_body || exchange->last_told)
        return;
    exchange->last_told = last;
    exchange->handler->request_body(exchange, piece, last);
}

/* The downstream side is asked for a body that it may have been holding back. */
static void start_reading(struct exchange *exchange, enum body_use use)
{
    exchange->body_use = use;
    if (exchange->request_ended) {
        tell_body(exchange, (struct span){0}, true);
    } else if (!exchange->downstream_ops->resume(exchange)) {
        exchange->downstream_ops->abort(exchange);
        exchange_client_left(exchange);
    } else if (use != BODY_USE_FORWARD && exchange->request.expects_continue && !exchange->continued) {
        exchange->continued = true;
        exchange->downstream_ops->send_head(exchange, &(struct http_head){.status = 100}, 0,
                                            (struct span){0});
    }
}

static void end_gathering(struct exchange *exchange, bool whole)
{
    exchange->body_use = BODY_USE_HOLD;
    if (exchange->body_reserved)
        exchange_unreserve(exchange, exchange->body.len);
    exchange->gathered(exchange, buf_span(&exchange->body), whole);
}

static void go_on_gathering(struct exchange *exchange)
{
    exchange->gather_began_ms = uv_now(exchange_loop(exchange));
    start_reading(exchange, BODY_USE_GATHER);
    if (!exchange->over && exchange->request_ended)
        end_gathering(exchange, true);
}

/* All that the body may need is reserved in one step, so half-read bodies never wait for one another. */
static void reserve_for_body(struct exchange *exchange, size_t most)
{
    exchange->body_use = BODY_USE_HOLD;
    exchange->body_reserved = true;
    exchange_reserve(exchange, most, go_on_gathering);
}

static void gather(struct exchange *exchange, uint64_t length, size_t most, exchange_gathered *done)
{
    if (exchange->over)
        return;
    exchange_hold(exchange);
    exchange->gathered = done;
    exchange->gather_most = most;
    exchange->body_reserved = false;
    if (!exchange->replayable || MAX(length, exchange->body.len) > most) {
        end_gathering(exchange, false);
    } else if (length > UNRESERVED_BYTES && !exchange->request_ended) {
        reserve_for_body(exchange, length);
    } else {
        if (!exchange->body_arrived)
            buf_growth += sizeof *exchange + exchange->state_size; /* see exchange_measure */
        go_on_gathering(exchange);
    }
    exchange_release(exchange);
}

/* After a piece that leaves the body unfinished, as far as is known. */
static void check_gathering(struct exchange *exchange)
{
    const size_t len = exchange->body.len;
    const uint64_t due_ms = exchange->gather_began_ms + exchange->proxy->limits.body_ms + len;
    if (len > exchange->gather_most)
        end_gathering(exchange, false);
    else if (exchange->handler->has_tenants && uv_now(exchange_loop(exchange)) > due_ms)
        exchange_fail(exchange, PROBLEM_CLIENT_SLOW);
    else if (len > UNRESERVED_BYTES && !exchange->body_reserved)
        reserve_for_body(exchange, exchange->gather_most);
}

void exchange_gather(struct exchange *exchange, size_t most, exchange_gathered *done)
{
    gather(exchange, exchange->request.length, most, done);
}

void exchange_peek(struct exchange *exchange, size_t most, exchange_gathered *done)
{
    gather(exchange, 0, most, done);
}

void exchange_skim(struct exchange *exchange)
{
    if (exchange->over)
        return;
    exchange_hold(exchange);
    start_reading(exchange, BODY_USE_SKIM);
    exchange_release(exchange);
}

void exchange_grow_impatient(struct exchange *exchange)
{
    exchange->impatient = true;
    if (exchange->downstream_side)
        exchange->downstream_ops->resume(exchange); /* which tells of an end again */
}

bool exchange_wants_request(struct exchange *exchange)
{
    if (exchange->body_use != BODY_USE_FORWARD)
        return exchange->body_use != BODY_USE_HOLD;
    return exchange->upstream_side && !exchange->feeding && !exchange->upstream_ops->congested(exchange);
}

bool exchange_client_owes_body(struct exchange *exchange)
{
    return !exchange->request_ended && exchange_wants_request(exchange) &&
           (exchange->continued || !exchange->request.expects_continue);
}

void exchange_got_request_body(struct exchange *exchange, struct span piece)
{
    assert(!exchange->over);
    const bool gathers = exchange->body_use == BODY_USE_GATHER;
    exchange_hold(exchange);
    exchange->request_bytes += piece.len;
    exchange->continued = true; /* the client is not waiting for it */
    if (!gathers && (exchange->status || exchange->body.len + piece.len > REPLAY_BYTES))
        exchange->replayable = false;
    if (exchange->replayable || exchange->feeding)
        buf_add(&exchange->body, piece);
    tell_body(exchange, piece, false);
    if (exchange->body.failed && !exchange->over)
        exchange_fail(exchange, PROBLEM_OVERLOADED);
    else if (exchange->upstream_side && !exchange->feeding)
        exchange->upstream_ops->send_body(exchange, piece);
    else if (exchange->body_use == BODY_USE_GATHER)
        check_gathering(exchange);
    exchange_release(exchange);
}

void exchange_got_request_end(struct exchange *exchange)
{
    assert(!exchange->over && !exchange->request_ended);
    exchange_hold(exchange);
    exchange->request_ended = true;
    tell_body(exchange, (struct span){0}, true); /* first, so that the handler can still stop the request */
    if (exchange->upstream_side && !exchange->feeding)
        exchange->upstream_ops->send_end(exchange);
    if (exchange->body_use == BODY_USE_GATHER && !exchange->over)
        end_gathering(exchange, true);
    exchange_release(exchange);
}

/* RFC 9110 7.6. Gateways may stand behind one another, but not this deep. */
static bool is_looping(const struct http_head *request)
{
    size_t passes = 0;
    if (http_has(request, FIELD_VIA))
        HTTP_EACH_FIELD (field, request)
            for (struct span hops = field->value; field->id == FIELD_VIA && hops.len;) {
                struct span hop = span_trim(span_cut(&hops, ','));
                span_cut(&hop, ' ');
                passes += span_equal(hop, SPAN(VIA_NAME));
            }
    return passes >= MOST_PASSES;
}

/* RFC 9110 7.6.2. False if the request has gone as far as it may. */
static bool count_hop(struct exchange *exchange)
{
    const struct http_head *request = &exchange->request;
    uint64_t hops;
    if ((request->method != METHOD_OPTIONS && request->method != METHOD_TRACE) ||
        (exchange->drop & FIELD_BIT(FIELD_MAX_FORWARDS)) ||
        !span_to_u64(http_value(request, FIELD_MAX_FORWARDS), &hops))
        return true;
    if (hops == 0)
        return false;
    exchange->drop |= FIELD_BIT(FIELD_MAX_FORWARDS);
    buf_printf(&exchange->added, "Max-Forwards: %llu\r\n", (unsigned long long)hops - 1);
    return true;
}

/* TRACE is not echoed, since that would show credentials to a script. */
static void answer_as_last_hop(struct exchange *exchange)
{
    if (exchange->request.method == METHOD_TRACE) {
        exchange_fail(exchange, PROBLEM_NO_TRACE);
        return;
    }
    exchange_got_response(exchange, &(struct http_head){.version = 11, .status = 200});
    if (exchange->body_use == BODY_USE_FORWARD)
        exchange_got_response_end(exchange, (struct span){0});
}

static void send_upstream(struct exchange *exchange)
{
    exchange->over_cap = false;
    upstream_send(exchange, NULL);
}

void exchange_forward(struct exchange *exchange, struct upstream *upstream)
{
    if (exchange->over)
        return;
    exchange_hold(exchange);
    exchange->upstream = upstream;
    exchange->unreachable = exchange->attempts = exchange->refusals = 0;
    exchange->resent = false;
    start_reading(exchange, BODY_USE_FORWARD);
    if (exchange->body_use == BODY_USE_FORWARD) {
        if (!count_hop(exchange))
            answer_as_last_hop(exchange);
        else if (is_looping(&exchange->request))
            exchange_fail(exchange, PROBLEM_LOOP);
        else if (exchange->added.failed)
            exchange_fail(exchange, PROBLEM_OVERLOADED);
        else if (exchange->over_cap)
            exchange_await_room(exchange, RESOURCE_CONNECTIONS, 0, send_upstream);
        else
            upstream_send(exchange, NULL);
    }
    exchange_release(exchange);
}

void exchange_cancel_forward(struct exchange *exchange)
{
    if (exchange->upstream_side)
        exchange->upstream_ops->cancel(exchange);
    exchange->upstream_side = NULL;
    exchange->body_use = BODY_USE_HOLD;
    exchange->feeding = false;
    exchange->go_on = NULL;
    exchange->wanted_bytes = 0;
}

static void drop_body(struct exchange *exchange)
{
    exchange->replayable = false;
    buf_fini(&exchange->body);
}

/* A large body is not copied whole into the upstream's output. */
static void feed_body(struct exchange *exchange)
{
    const struct upstream_ops *ops = exchange->upstream_ops;
    while (exchange->body_fed < exchange->body.len) {
        if (ops->congested(exchange))
            return;
        const struct span piece =
            span_take(span_skip(buf_span(&exchange->body), exchange->body_fed), STREAM_WINDOW);
        exchange->body_fed += piece.len;
        ops->send_body(exchange, piece);
    }
    exchange->feeding = false;
    if (exchange->handler->has_tenants) {
        drop_body(exchange);
        exchange_unreserve(exchange, 0);
    }
    if (exchange->request_ended)
        ops->send_end(exchange);
}

void exchange_attach_upstream(struct exchange *exchange, const struct upstream_ops *ops, void *upstream_side)
{
    assert(!exchange->over && !exchange->upstream_side);
    exchange->upstream_ops = ops;
    exchange->upstream_side = upstream_side;
    exchange->sent = true;
    exchange->feeding = exchange->body.len > REPLAY_BYTES;
    exchange->body_fed = 0;
    if (exchange->body.len && !exchange->feeding)
        ops->send_body(exchange, buf_span(&exchange->body));
    if (exchange->request_ended && !exchange->feeding)
        ops->send_end(exchange);
    else
        exchange_upstream_drained(exchange);
}

void exchange_upstream_drained(struct exchange *exchange)
{
    if (exchange->feeding)
        feed_body(exchange);
    if (exchange->downstream_side && !exchange->request_ended)
        exchange->downstream_ops->resume(exchange);
}

void exchange_downstream_drained(struct exchange *exchange)
{
    exchange->held_back = false;
    if (exchange->upstream_side)
        exchange->upstream_ops->resume(exchange);
}

bool exchange_wants_response(struct exchange *exchange)
{
    if (!exchange->downstream_side || !exchange->downstream_ops->congested(exchange))
        return true;
    exchange->held_back = true;
    return false;
}

bool exchange_response_is_paused(struct exchange *exchange)
{
    return !exchange_wants_response(exchange) || exchange->held_back;
}

bool exchange_waits_for_client(struct exchange *exchange)
{
    return exchange->upstream_side &&
           (exchange_client_owes_body(exchange) || !exchange_wants_response(exchange));
}

/* No handler sees it, so it is passed on bare if it could repeat a credential that we sent. */
static void relay_interim(struct exchange *exchange, const struct http_head *head)
{
    const struct http_head bare = {.status = head->status, .reason = http_reason(head->status)};
    exchange->continued |= head->status == 100;
    if (exchange->server->origin.set_fields.len)
        head = &bare;
    if (exchange->downstream_side && !exchange->status)
        exchange->downstream_ops->send_head(exchange, head, 0, (struct span){0});
}

static void keep_hop_names(struct exchange *exchange, const struct http_head *head)
{
    buf_clear(&exchange->hop_names);
    if (head->names_hops)
        HTTP_EACH_FIELD (field, head)
            if (field->id == FIELD_CONNECTION)
                buf_printf(&exchange->hop_names, "%.*s,", SPAN_ARG(field->value));
}

void exchange_got_response(struct exchange *exchange, const struct http_head *head)
{
    assert(!exchange->over);
    exchange_hold(exchange);
    keep_hop_names(exchange, head);
    /* The response may be a stream that lasts for minutes. */
    if (head->body == BODY_CHUNKED && exchange->handler->has_tenants && !exchange->feeding)
        drop_body(exchange);
    if (head->status < 200 && head->status != 101)
        relay_interim(exchange, head);
    else if (exchange->handler->response)
        exchange->handler->response(exchange, head);
    else
        exchange_send_head(exchange, head, 0, (struct span){0});
    exchange_release(exchange);
}

void exchange_got_response_body(struct exchange *exchange, struct span piece)
{
    exchange_hold(exchange);
    if (exchange->handler->response_body)
        exchange->handler->response_body(exchange, piece);
    else
        exchange_send_body(exchange, piece);
    exchange_release(exchange);
}

/* A client may wait for the end of the response before it ends its request. */
void exchange_got_early_end(struct exchange *exchange)
{
    if (exchange->sealed || exchange->outlives_client || !exchange->downstream_side || !exchange->status)
        return;
    exchange->sealed = true;
    exchange->downstream_ops->seal(exchange);
}

/* RFC 9110 7.6.1. In HTTP/2 a hop-by-hop field would even make the whole message malformed. */
static struct span end_to_end(struct exchange *exchange, struct span trailers)
{
    struct buf *kept = &exchange->proxy->trailers;
    buf_clear(kept);
    for (struct span name, value; http_next_line(&trailers, &name, &value);)
        if (!http_is_hop(http_field_id(name)) && !http_list_has(buf_span(&exchange->hop_names), name))
            http_put_field(kept, name, value);
    return buf_span(kept);
}

void exchange_got_response_end(struct exchange *exchange, struct span trailers)
{
    assert(!exchange->over);
    exchange->upstream_side = NULL;
    if (trailers.len) {
        trailers = end_to_end(exchange, trailers);
        if (exchange->proxy->trailers.failed || exchange->hop_names.failed) {
            exchange_fail(exchange, PROBLEM_OVERLOADED);
            return;
        }
    }
    exchange_hold(exchange);
    exchange->body_use = BODY_USE_HOLD;
    if (exchange->handler->response_end)
        exchange->handler->response_end(exchange, trailers);
    else
        exchange_send_end(exchange, trailers);
    exchange_release(exchange);
}
