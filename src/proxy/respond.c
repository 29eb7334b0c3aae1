/* The response's way to the client, and the other ways in which an exchange comes to be over. */
#include "http/grpc.h"
#include "proxy/internal.h"
#include "proxy/protocol.h"

/* Makes the exchange over. Its downstream side has already forgotten it. */
static void conclude(struct exchange *exchange)
{
    assert(!exchange->over);
    exchange->downstream_side = NULL;
    exchange_cancel_forward(exchange);
    exchange->over = true;
    list_remove(&exchange->link);
    list_remove(&exchange->holding.link);
    exchange_release(exchange);
}

void exchange_abort(struct exchange *exchange)
{
    if (exchange->over)
        return;
    if (exchange->downstream_side)
        exchange->downstream_ops->abort(exchange);
    conclude(exchange);
}

void exchange_client_left(struct exchange *exchange)
{
    assert(exchange->downstream_side && !exchange->client_gone);
    exchange_hold(exchange);
    exchange->downstream_side = NULL;
    exchange->client_gone = true;
    if ((exchange->outlives_client || exchange->sealed) && exchange->request_ended && !exchange->tunnel) {
        list_append(&exchange->proxy->orphans, &exchange->link);
        exchange_add_holding(exchange);
        exchange_downstream_drained(exchange);
    } else {
        conclude(exchange);
    }
    if (exchange->handler->abandoned)
        exchange->handler->abandoned(exchange);
    exchange_release(exchange);
}

void exchange_fail(struct exchange *exchange, enum problem problem)
{
    if (exchange->over)
        return;
    exchange_hold(exchange);
    exchange_cancel_forward(exchange);
    if (exchange->handler->failed)
        exchange->handler->failed(exchange, problem);
    else
        exchange_reply_problem(exchange, problem_status(problem), SPAN(ANY_ORIGIN_FIELD),
                               problem_detail(problem));
    exchange_release(exchange);
}

bool exchange_response_sized(const struct exchange *exchange, const struct http_head *head)
{
    if (head->status < 200 || head->status == 204)
        return false;
    return head->body == BODY_SIZED || http_has(head, FIELD_CONTENT_LENGTH) ||
           (head->body == BODY_NONE && http_response_has_body(exchange->request.method, head->status));
}

void exchange_put_response_fields(struct exchange *exchange, const struct http_head *head, uint64_t drop,
                                  struct span added, struct buf *lines)
{
    if (head->status >= 200 && !(head->present & ~drop & FIELD_BIT(FIELD_DATE)))
        proxy_put_date(exchange->proxy, lines);
    http_put_fields(lines, head, drop);
    buf_add(lines, added);
}

void exchange_send_head(struct exchange *exchange, const struct http_head *head, uint64_t drop,
                        struct span added)
{
    if (exchange->over)
        return;
    assert(!exchange->status);
    exchange->status = head->status;
    if (head->status == 101) {
        exchange->tunnel = true;
        exchange->request_ended = false;
    }
    if (exchange->downstream_side)
        exchange->downstream_ops->send_head(exchange, head, drop, added);
}

void exchange_send_body(struct exchange *exchange, struct span piece)
{
    if (!exchange->downstream_side || !piece.len ||
        !(exchange->tunnel || http_response_has_body(exchange->request.method, exchange->status)))
        return;
    exchange->response_bytes += piece.len;
    exchange->downstream_ops->send_body(exchange, piece);
}

void exchange_send_end(struct exchange *exchange, struct span trailers)
{
    if (exchange->over)
        return;
    exchange->complete = exchange->downstream_side != NULL;
    if (exchange->downstream_side)
        exchange->downstream_ops->send_end(exchange, trailers);
    conclude(exchange);
}

static void send_whole(struct exchange *exchange, unsigned status, struct span fields, struct span body)
{
    const struct http_head head = {
        .status = (uint16_t)status, .body = body.len ? BODY_SIZED : BODY_NONE, .length = body.len};
    exchange_send_head(exchange, &head, 0, fields);
    exchange_send_body(exchange, body);
    exchange_send_end(exchange, (struct span){0});
}

static bool wants_rpc_error(const struct exchange *exchange)
{
    const enum rpc_protocol protocol = rpc_protocol_of(&exchange->request);
    return protocol == RPC_CONNECT_UNARY || (protocol != RPC_NONE && !exchange->handler->keeps_status);
}

static void send_rpc_error(struct exchange *exchange, unsigned status, struct span fields,
                           struct span problem)
{
    struct rpc_error error;
    rpc_error_init(&error, &exchange->request, status, fields, problem);
    if (error.fields.failed || error.body.failed)
        exchange_abort(exchange);
    else
        send_whole(exchange, error.status, buf_span(&error.fields), buf_span(&error.body));
    rpc_error_fini(&error);
}

static void send_restated(struct exchange *exchange, unsigned status, struct span fields, struct span body)
{
    if (exchange->handler->restate_error(exchange, status, &fields, &body))
        send_whole(exchange, status, fields, body);
    else
        exchange_abort(exchange);
}

void exchange_reply(struct exchange *exchange, unsigned status, struct span fields, struct span body)
{
    if (exchange->status) {
        exchange_abort(exchange);
    } else if (status >= 400 && wants_rpc_error(exchange)) {
        exchange_hold(exchange);
        send_rpc_error(exchange, status, fields, body);
        if (exchange->status)
            exchange->status = (uint16_t)status; /* what the 200 stands for */
        exchange_release(exchange);
    } else if (status >= 400 && exchange->handler->restate_error) {
        send_restated(exchange, status, fields, body);
    } else {
        send_whole(exchange, status, fields, body);
    }
}

void exchange_reply_problem(struct exchange *exchange, unsigned status, struct span fields,
                            const char *detail)
{
    struct buf text = {0};
    buf_add(&text, SPAN(PROBLEM_FIELDS));
    buf_add(&text, fields);
    const size_t fields_len = text.len;
    problem_put_body(&text, status, detail);
    if (text.failed)
        exchange_abort(exchange);
    else
        exchange_reply(exchange, status, span_take(buf_span(&text), fields_len),
                       span_skip(buf_span(&text), fields_len));
    buf_fini(&text);
}
