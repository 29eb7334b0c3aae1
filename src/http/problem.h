/* The ways in which a request fails before or behind a handler, and their RFC 9457 bodies. */
#pragma once

#include "base/buf.h"

#define PROBLEMS(X)                                                                                          \
    X(BAD_START_LINE, 400, "The request line must be METHOD TARGET HTTP/1.1, with single spaces.")           \
    X(BAD_TARGET, 400,                                                                                       \
      "The request target must be a path, an http(s) URL without a user name, or *, and have no #.")         \
    X(BAD_LINE_END, 400, "Each line must end with CR LF, and hold no other control character.")              \
    X(BAD_FIELD, 400, "A header line must be Name: value, with no folding and no space before the colon.")   \
    X(BAD_HOST, 400, "The request needs exactly one Host header, with a valid host name.")                   \
    X(BAD_LENGTH, 400, "Content-Length must appear once, as a decimal number.")                              \
    X(BAD_FRAMING, 400,                                                                                      \
      "Transfer-Encoding needs HTTP/1.1, must end in chunked, and excludes Content-Length.")                 \
    X(BAD_CHUNK, 400, "The chunked body is malformed, or its extensions or trailers are too long.")          \
    X(PATH_CLIMBS, 400, "The path has a \"..\" that leads above its root.")                                  \
    X(LATE_METHOD, 400,                                                                                      \
      "_method must come in the first 64 KiB of a body that is no stream, and a compressed body must "       \
      "inflate.")                                                                                            \
    X(UPSTREAM_REFUSED, 400, "The upstream server refused the request as malformed.")                        \
    X(NOT_TLS, 400, "This port speaks TLS. Use an https:// URL.")                                            \
    X(CLIENT_SLOW, 408, "The request did not arrive in time.")                                               \
    X(TARGET_TOO_LONG, 414, "The request target is longer than this server accepts.")                        \
    X(HEAD_TOO_LARGE, 431, "The headers are larger, or more numerous, than this server accepts.")            \
    X(UNKNOWN_CODING, 501, "The only transfer coding supported is chunked.")                                 \
    X(NO_CONNECT, 501, "This is not a forward proxy: CONNECT is not supported.")                             \
    X(NO_TRACE, 501, "Max-Forwards ran out at this gateway, which does not echo TRACE.")                     \
    X(UPSTREAM_UNREACHABLE, 502, "The upstream server could not be reached.")                                \
    X(UPSTREAM_CLOSED, 502, "The upstream server closed the connection without answering.")                  \
    X(UPSTREAM_MALFORMED, 502, "The upstream server's answer was not valid HTTP.")                           \
    X(UPSTREAM_TOO_LARGE, 502, "The upstream server's headers were too large or too numerous.")              \
    X(UPSTREAM_CODING, 502, "The upstream server's answer had a Content-Encoding that was not asked for.")   \
    X(OVERLOADED, 503, "The server is out of connections or memory. Try again shortly.")                     \
    X(UPSTREAM_SLOW, 504, "The upstream server did not answer in time.")                                     \
    X(BAD_VERSION, 505, "This server speaks HTTP/1.0, HTTP/1.1 and HTTP/2.")                                 \
    X(LOOP, 508, "The request keeps coming back to this gateway. Its upstream must not lead to it.")

enum problem {
    PROBLEM_NONE,
#define X(name, status, detail) PROBLEM_##name,
    PROBLEMS(X)
#undef X
};

/* What every problem carries, and what lets any browser script read one. */
#define PROBLEM_FIELDS "Content-Type: application/problem+json\r\nCache-Control: no-store\r\n"
#define ANY_ORIGIN_FIELD "Access-Control-Allow-Origin: *\r\n"

unsigned problem_status(enum problem problem);
const char *problem_detail(enum problem problem);

/* Appends a body with `type`, `title`, `status` and `detail`, which is any UTF-8 text. */
void problem_put_body(struct buf *out, unsigned status, const char *detail);
void problem_put_typed_body(struct buf *out, struct span type, unsigned status, const char *detail);
