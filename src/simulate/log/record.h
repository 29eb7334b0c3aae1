/* One request, as a log tells of it. */
#pragma once

#include "base/ip.h"
#include "simulate/log/line.h"
#include "simulate/log/times.h"
#include "usage/usage.h"

/* It is one block with its texts, and is shared by counting references. */
struct log_record {
    struct log_record *next; /* for whoever queues it */
    uint32_t references, size;
    uint64_t began_ns, duration_ns;
    const char *file;
    uint64_t line;
    const struct log_traits *traits;
    struct ip address;
    uint16_t status; /* 0 if there was none */
    bool has_fraction, has_duration;
    bool has_key_field; /* the line has the field that --key names, even if it is empty */
    struct span key;    /* the caller; empty for one known only by its address */
    struct span client; /* the client's host name, where that was logged in place of an address */

    /* Only from Weir's log. */
    bool is_weirs;
    uint8_t outcome; /* enum usage_outcome */
    uint64_t cost;
    struct span tier, account, model, replay;

    struct http_head request;
    struct http_field fields[];
};

/* Judges a line that has been taken apart. On SKIP_NONE the caller has a reference to `*made`. */
enum skip log_record_new(const struct log_line *line, struct minute_cache *minutes, struct log_record **made);

/* Accepts NULL. */
void log_record_release(struct log_record *record);
