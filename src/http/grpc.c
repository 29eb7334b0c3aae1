#include "http/grpc.h"

#include <jansson.h>
#include <stdlib.h>

/* The statuses in the order of their numbers, each with its name in Connect, and its HTTP status in
 * google/rpc/code.proto. */
#define CODES(X)                                                                                             \
    X(OK, "ok", 200)                                                                                         \
    X(CANCELLED, "canceled", 499)                                                                            \
    X(UNKNOWN, "unknown", 500)                                                                               \
    X(INVALID_ARGUMENT, "invalid_argument", 400)                                                             \
    X(DEADLINE_EXCEEDED, "deadline_exceeded", 504)                                                           \
    X(NOT_FOUND, "not_found", 404)                                                                           \
    X(ALREADY_EXISTS, "already_exists", 409)                                                                 \
    X(PERMISSION_DENIED, "permission_denied", 403)                                                           \
    X(RESOURCE_EXHAUSTED, "resource_exhausted", 429)                                                         \
    X(FAILED_PRECONDITION, "failed_precondition", 400)                                                       \
    X(ABORTED, "aborted", 409)                                                                               \
    X(OUT_OF_RANGE, "out_of_range", 400)                                                                     \
    X(UNIMPLEMENTED, "unimplemented", 501)                                                                   \
    X(INTERNAL, "internal", 500)                                                                             \
    X(UNAVAILABLE, "unavailable", 503)                                                                       \
    X(DATA_LOSS, "data_loss", 500)                                                                           \
    X(UNAUTHENTICATED, "unauthenticated", 401)

enum code {
#define X(code, name, status) code,
    CODES(X)
#undef X
};

static const struct {
    const char *name;
    unsigned http_status;
} codes[] = {
#define X(code, name, status) {name, status},
    CODES(X)
#undef X
};

bool grpc_is(const struct http_head *head)
{
    const struct span type = http_value(head, FIELD_CONTENT_TYPE);
    return span_istarts(type, SPAN("application/grpc")) && !span_istarts(type, SPAN("application/grpc-"));
}

bool grpc_has_status(const struct http_head *response)
{
    return span_istarts(http_value(response, FIELD_CONTENT_TYPE), SPAN("application/grpc"));
}

unsigned grpc_http_status(struct span grpc_status)
{
    uint64_t code;
    if (!span_to_u64(grpc_status, &code))
        return 0;
    return codes[code < COUNT_OF(codes) ? code : UNKNOWN].http_status;
}

static enum code code_for(unsigned status)
{
    static const enum code BY_STATUS[] = {
        [400] = INTERNAL,           [401] = UNAUTHENTICATED,    [403] = PERMISSION_DENIED,
        [404] = UNIMPLEMENTED,      [408] = DEADLINE_EXCEEDED,  [409] = ABORTED,
        [413] = RESOURCE_EXHAUSTED, [429] = RESOURCE_EXHAUSTED, [431] = RESOURCE_EXHAUSTED,
        [502] = UNAVAILABLE,        [503] = UNAVAILABLE,        [504] = UNAVAILABLE,
    };
    return status < COUNT_OF(BY_STATUS) && BY_STATUS[status] ? BY_STATUS[status] : UNKNOWN;
}

/* Copies the lines but for Content-Type. With `for_scripts`, it adds the status to what a browser shows. */
static void put_metadata(struct buf *out, struct span lines, bool for_scripts)
{
    for (struct span name, value; http_next_line(&lines, &name, &value);) {
        const enum http_field_id id = http_field_id(name);
        uint64_t seconds;
        if (id == FIELD_CONTENT_TYPE)
            continue;
        if (for_scripts && id == FIELD_ACCESS_CONTROL_EXPOSE_HEADERS)
            buf_printf(out, "%.*s: %.*s, Grpc-Status, Grpc-Message, Grpc-Retry-Pushback-Ms\r\n",
                       SPAN_ARG(name), SPAN_ARG(value));
        else
            http_put_field(out, name, value);
        if (id == FIELD_RETRY_AFTER && span_to_u64(value, &seconds) && seconds <= INT32_MAX / 1000)
            buf_printf(out, "grpc-retry-pushback-ms: %d\r\n", (int)seconds * 1000);
    }
}

void grpc_put_error(struct buf *out, unsigned status, struct span lines)
{
    buf_printf(out, "content-type: application/grpc\r\ngrpc-status: %d\r\ngrpc-message: %u %.*s\r\n",
               (int)code_for(status), status, SPAN_ARG(http_reason(status)));
    put_metadata(out, lines, false);
}

/* Connect's unary calls by GET have this in place of a header, which would cost a preflight. */
static bool has_connect_parameter(struct span query)
{
    while (query.len)
        if (span_equal(span_cut(&query, '&'), SPAN("connect=v1")))
            return true;
    return false;
}

enum rpc_protocol rpc_protocol_of(const struct http_head *request)
{
    const struct span type = http_value(request, FIELD_CONTENT_TYPE);
    if (type.len && span_istarts(type, SPAN("application/grpc-web")))
        return RPC_GRPC_WEB;
    if (type.len && span_istarts(type, SPAN("application/connect+")))
        return RPC_CONNECT_STREAM;
    if (http_has(request, FIELD_CONNECT_PROTOCOL_VERSION) ||
        (request->method == METHOD_GET && has_connect_parameter(request->query)))
        return RPC_CONNECT_UNARY;
    return RPC_NONE;
}

/* "Trailers-only": the status is in the head, and the body is empty, in binary and in text alike. */
static void put_web_status(struct buf *out, enum code code, struct span message)
{
    buf_printf(out, "grpc-status: %d\r\ngrpc-message: ", (int)code);
    for (size_t at = 0; at < message.len; at++) {
        const uint8_t byte = (uint8_t)message.ptr[at];
        if (byte < ' ' || byte > '~' || byte == '%')
            buf_printf(out, "%%%02X", byte);
        else
            buf_add_char(out, (char)byte);
    }
    buf_add(out, SPAN("\r\n"));
}

/* Takes `json`. In a stream it goes in an envelope: a byte of flags, and its length in four. */
static void put_json(struct buf *out, json_t *json, bool ends_stream)
{
    enum { END_STREAM = 2 };
    char *text = json_dumps(json, JSON_COMPACT);
    const size_t len = span_of(text).len;
    const char envelope[] = {END_STREAM, (char)(len >> 24), (char)(len >> 16), (char)(len >> 8), (char)len};
    buf_add(out, (struct span){envelope, ends_stream ? sizeof envelope : 0});
    buf_add(out, span_of(text));
    out->failed |= !text;
    free(text);
    json_decref(json);
}

void rpc_error_init(struct rpc_error *error, const struct http_head *request, unsigned status,
                    struct span lines, struct span problem)
{
    const enum rpc_protocol protocol = rpc_protocol_of(request);
    const enum code code = code_for(status);
    json_t *json = json_loadb(problem.ptr, problem.len, 0, NULL);
    const char *detail = json_string_value(json_object_get(json, "detail"));
    const char *message = detail ? detail : http_reason(status).ptr;
    *error = (struct rpc_error){.status = protocol == RPC_CONNECT_UNARY ? status : 200};
    http_put_field(&error->fields, SPAN("Content-Type"),
                   protocol == RPC_CONNECT_UNARY ? SPAN("application/json")
                                                 : http_value(request, FIELD_CONTENT_TYPE));
    put_metadata(&error->fields, lines, protocol == RPC_GRPC_WEB);
    if (protocol == RPC_GRPC_WEB)
        put_web_status(&error->fields, code, span_of(message));
    else if (protocol == RPC_CONNECT_UNARY)
        put_json(&error->body, json_pack("{ss ss*}", "code", codes[code].name, "message", message), false);
    else
        put_json(&error->body,
                 json_pack("{s{ss ss*}}", "error", "code", codes[code].name, "message", message), true);
    json_decref(json);
}

void rpc_error_fini(struct rpc_error *error)
{
    buf_fini(&error->fields);
    buf_fini(&error->body);
}
