/* One line of a log, taken apart but not yet judged. Every format is read into this. */
#pragma once

#include "http/message.h"

enum { LINE_MAX_BYTES = 256 << 10, LINE_MAX_HEADERS = 100 };

/* X(constant, name in JSON, cause) */
#define SKIPS(X)                                                                                             \
    X(SKIP_FORMAT, "unknown_format", "not in a known format")                                                \
    X(SKIP_CUT, "cut", "cut short")                                                                          \
    X(SKIP_NOTICE, "not_a_request", "JSON that describes no request")                                        \
    X(SKIP_JUNK, "junk_request", "the client sent no valid request")                                         \
    X(SKIP_TIME, "bad_time", "no valid time, with its zone, from 1971 to 2199")                              \
    X(SKIP_ADDRESS, "bad_address", "no client address")                                                      \
    X(SKIP_NUMBER, "bad_number", "a status or a duration is not a valid number")                             \
    X(SKIP_LONG, "too_long", "longer than 256 KiB")                                                          \
    X(SKIP_DAMAGED, "damaged", "the compressed file is cut or damaged from here on")                         \
    X(SKIP_ORDER, "out_of_order", "too far out of order; name each file, in place of joining them")

#define X(constant, name, cause) constant,
enum skip { SKIP_NONE, SKIPS(X) SKIP_NO_MEMORY };
#undef X

enum part {
    PART_NONE,
    PART_CLIENT, /* its address, as a server that knows its proxies has found it */
    PART_PEER,
    PART_SOCKET, /* address:port, with no brackets around an IPv6 address */
    PART_USER,
    PART_MORE, /* fields after those of a known format */
    PART_BEGAN,
    PART_ENDED,
    PART_REQUEST, /* GET /path HTTP/1.1 */
    PART_METHOD,
    PART_TARGET,
    PART_PATH,
    PART_QUERY,
    PART_HOST,
    PART_STATUS,
    PART_SIZE,
    PART_KEY, /* what --key names */
    /* The duration is the sum of these. */
    PART_SECONDS,
    PART_SECONDS_BEFORE,
    PART_SECONDS_AFTER,
    PART_MILLISECONDS,
    PART_MICROSECONDS,
    PART_NANOSECONDS,
    /* Weir's own */
    PART_EVENT,
    PART_ENDPOINT,
    PART_CALLER,
    PART_TIER,
    PART_ACCOUNT,
    PART_MODEL,
    PART_COST,
    PART_REPLAY,
    PART_COUNT,
};

/* What a format would show if a request had it. */
struct log_traits {
    bool has_query, has_all_headers;
    const struct span *headers; /* otherwise these */
    size_t header_count;
};

/* A part that the line lacks has a NULL `ptr`. Text is unescaped, and lies in the line or in `store`. */
struct log_line {
    const struct log_traits *traits;
    struct span parts[PART_COUNT];
    size_t header_count;
    struct line_header {
        struct span name, value;
    } headers[LINE_MAX_HEADERS];
    struct buf store; /* has room for the whole line twice, so it does not move */
};

static inline void line_clear(struct log_line *line)
{
    memset(line->parts, 0, sizeof line->parts);
    line->header_count = 0;
    line->store.len = 0;
}

static inline void line_add_header(struct log_line *line, struct span name, struct span value)
{
    if (value.len && line->header_count < LINE_MAX_HEADERS)
        line->headers[line->header_count++] = (struct line_header){name, value};
}
