/* The head of a request or response, in any version of HTTP. All text is viewed, not owned. */
#pragma once

#include "base/buf.h"

/* Fields that are recognised once, while parsing. With those of the enum below, at most 64. */
#define HTTP_FIELDS(X)                                                                                       \
    X(HOST, "host")                                                                                          \
    X(CONTENT_LENGTH, "content-length")                                                                      \
    X(CONTENT_TYPE, "content-type")                                                                          \
    X(CONTENT_ENCODING, "content-encoding")                                                                  \
    X(TRANSFER_ENCODING, "transfer-encoding")                                                                \
    X(CONNECTION, "connection")                                                                              \
    X(PROXY_CONNECTION, "proxy-connection")                                                                  \
    X(PROXY_AUTHORIZATION, "proxy-authorization")                                                            \
    X(KEEP_ALIVE, "keep-alive")                                                                              \
    X(UPGRADE, "upgrade")                                                                                    \
    X(SEC_WEBSOCKET_PROTOCOL, "sec-websocket-protocol")                                                      \
    X(TE, "te")                                                                                              \
    X(EXPECT, "expect")                                                                                      \
    X(MAX_FORWARDS, "max-forwards")                                                                          \
    X(VIA, "via")                                                                                            \
    X(DATE, "date")                                                                                          \
    X(AUTHORIZATION, "authorization")                                                                        \
    X(X_API_KEY, "x-api-key")                                                                                \
    X(COOKIE, "cookie")                                                                                      \
    X(SET_COOKIE, "set-cookie")                                                                              \
    X(USER_AGENT, "user-agent")                                                                              \
    X(X_CALL_SITE, "x-call-site")                                                                            \
    X(TRACEPARENT, "traceparent")                                                                            \
    X(IDEMPOTENCY_KEY, "idempotency-key")                                                                    \
    X(CONNECT_PROTOCOL_VERSION, "connect-protocol-version")                                                  \
    X(ORIGIN, "origin")                                                                                      \
    X(LINK, "link")                                                                                          \
    X(LOCATION, "location")                                                                                  \
    X(ACCESS_CONTROL_REQUEST_METHOD, "access-control-request-method")                                        \
    X(ACCESS_CONTROL_ALLOW_ORIGIN, "access-control-allow-origin")                                            \
    X(ACCESS_CONTROL_EXPOSE_HEADERS, "access-control-expose-headers")                                        \
    X(FORWARDED, "forwarded")                                                                                \
    X(X_REAL_IP, "x-real-ip")                                                                                \
    X(X_FORWARDED_FOR, "x-forwarded-for")                                                                    \
    X(X_FORWARDED_PROTO, "x-forwarded-proto")                                                                \
    X(X_FORWARDED_HOST, "x-forwarded-host")                                                                  \
    X(X_FORWARDED_METHOD, "x-forwarded-method")                                                              \
    X(X_FORWARDED_URI, "x-forwarded-uri")                                                                    \
    X(X_RATELIMIT_LIMIT, "x-ratelimit-limit")                                                                \
    X(X_RATELIMIT_REMAINING, "x-ratelimit-remaining")                                                        \
    X(X_RATELIMIT_RESET, "x-ratelimit-reset")                                                                \
    X(X_RATELIMIT_WINDOW, "x-ratelimit-window")                                                              \
    X(RATELIMIT, "ratelimit")                                                                                \
    X(RATELIMIT_POLICY, "ratelimit-policy")                                                                  \
    X(RETRY_AFTER, "retry-after")

enum http_field_id {
    FIELD_OTHER,
    /* What only a gateway may say: any X-Weir-*, and X-Weir-* or X-Forwarded-* spelled with underscores,
     * which CGI and its heirs read as the same name. */
    FIELD_RESERVED,
    /* Any other that tells of a rate limit: see http_budget_suffix. */
    FIELD_BUDGET,
    /* X-Idempotency-Key, Idempotency_Key, Idempotence-Key, Idempotency-Token and so on. */
    FIELD_IDEMPOTENCY_KEY_RESPELLED,
    FIELD_METHOD_OVERRIDE, /* X-HTTP-Method-Override and its like */
    FIELD_PATH_OVERRIDE,   /* X-Original-URL and its like */
    FIELD_CLIENT_ADDRESS,  /* CF-Connecting-IP and its like */
#define X(id, name) FIELD_##id,
    HTTP_FIELDS(X)
#undef X
};

/* Sets of fields are masks of these. */
#define FIELD_BIT(id) (UINT64_C(1) << (id))

struct http_field {
    struct span name;  /* in the sender's letter case */
    struct span value; /* trimmed; holds no control character but tab */
    uint8_t id;        /* enum http_field_id */
    bool hop;          /* about this connection or the framing, so never passed on */
};

#define HTTP_METHODS(X)                                                                                      \
    X(GET) X(POST) X(HEAD) X(PUT) X(DELETE) X(PATCH) X(OPTIONS) X(TRACE) X(QUERY) X(CONNECT)

enum http_method {
    METHOD_OTHER,
#define X(name) METHOD_##name,
    HTTP_METHODS(X)
#undef X
};

enum http_body {
    BODY_NONE,
    BODY_SIZED,       /* `length` bytes, at least one */
    BODY_CHUNKED,     /* its end is marked, and its length not known ahead */
    BODY_UNTIL_CLOSE, /* a response that ends with its connection, or either half of a tunnel */
};

struct http_head {
    struct http_field *fields;
    uint32_t field_count;
    uint8_t version; /* 10, 11 or 20 */
    uint8_t method;  /* enum http_method */
    uint8_t body;    /* enum http_body */
    bool keep_alive;
    uint64_t present; /* FIELD_BIT of each field in `fields` */
    uint64_t length;  /* Content-Length, if present; a reply to HEAD has one and no body */

    /* Requests */
    struct span method_text;
    struct span target;    /* path and query as they came, or "*" */
    struct span path;      /* `target` up to any "?" */
    struct span query;     /* what follows the "?" */
    struct span authority; /* Host; empty if HTTP/1.0 sent none */
    bool websocket;        /* asks for the upgrade; no other upgrade is passed on */
    bool expects_continue;

    /* Responses */
    uint16_t status;
    bool names_hops; /* Connection lists fields, and those may be trailers too */
    struct span reason;
};

/* Replaces some bytes of a body. All zeroes changes nothing. */
struct body_edit {
    size_t at, removed;
    struct span inserted;
};

#define HTTP_EACH_FIELD(field, head)                                                                         \
    for (const struct http_field *(field) = (head)->fields;                                                  \
         (field) && (field) < (head)->fields + (head)->field_count; (field)++)

static inline bool http_has(const struct http_head *head, enum http_field_id id)
{
    return head->present & FIELD_BIT(id);
}

/* The value of the first such field. Its `ptr` is NULL if there is none. */
struct span http_value(const struct http_head *head, enum http_field_id id);
struct span http_value_named(const struct http_head *head, struct span name);

/* The body's Content-Encoding: empty for none or identity, and "*" if several lines each name one. */
struct span http_content_coding(const struct http_head *head);

/* Names a field, marks it if it is hop-by-hop, and appends it. `head->fields` must have room. */
void http_add_field(struct http_head *head, struct span name, struct span value);

enum http_field_id http_field_id(struct span name);

/* What follows the prefix of a field that tells of a rate limit, in any dialect: "Used" for X-RateLimit-Used.
 * Empty for other fields. */
struct span http_budget_suffix(struct span name);

#define SHOPIFY_BUDGET_PREFIX "x-shopify-shop-api-call-"

bool http_is_hop(enum http_field_id id);
enum http_method http_method_of(struct span text);
bool http_method_idempotent(enum http_method method);

/* Sets `target`, `path` and `query`. */
void http_set_target(struct http_head *head, struct span target);

/* Appends the target as it goes to an origin with that path prefix. */
void http_put_target(struct buf *out, struct span prefix, const struct http_head *head);

/* A path with any query and no fragment, or the "*" of OPTIONS. Blanks and controls are not looked for. */
bool http_is_target(struct span text, enum http_method method);

/* Whether any server could read the path as leading above its root, and so out of a prefix put before it. */
bool http_path_climbs(struct span path);

/* A host with an optional port, or nothing. */
bool http_is_authority(struct span text);

static inline bool http_response_has_body(enum http_method method, unsigned status)
{
    return method != METHOD_HEAD && status >= 200 && status != 204 && status != 304;
}

/* Whether a comma-separated value holds `token`, in any letter case. */
bool http_list_has(struct span list, struct span token);

/* Whether it says so; `expects_continue` tells whether that means anything. */
static inline bool http_awaits_continue(const struct http_head *request)
{
    return http_has(request, FIELD_EXPECT) &&
           http_list_has(http_value(request, FIELD_EXPECT), SPAN("100-continue"));
}

/* RFC 9110 5.6.2 and 5.5: fit to be a method or field name, and fit to be a field value. */
bool http_is_token(struct span text);
bool http_is_value(struct span text);

/* Appends "name: value\r\n". Fields that are added to a message travel as such lines. */
void http_put_field(struct buf *lines, struct span name, struct span value);

/* Appends the lines of the fields that may be passed on, but for those in the set `drop`. */
void http_put_fields(struct buf *lines, const struct http_head *head, uint64_t drop);

/* Takes the first of some well-formed lines. False when none is left. */
bool http_next_line(struct span *lines, struct span *name, struct span *value);

/* "Not Found" for 404; empty for an uncommon status. */
struct span http_reason(unsigned status);
