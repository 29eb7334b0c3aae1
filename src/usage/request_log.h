/* The refusal log and the access log, as JSON lines. */
#pragma once

#include "usage/hashed_event.h"

enum { REFUSAL_LINES_PER_S = 500 }; /* of refusals; the rest are counted in one more line */

/* All zeroes is one that logs nothing. */
struct request_log {
    struct log *refusals, *access;
    struct buf lines, scratch;

    /* This second's refusals. Those that are alike share a line in `starts`, which lacks only their count. */
    struct buf starts;
    struct refusal_group {
        uint64_t key;
        uint32_t count, end;
    } groups[REFUSAL_LINES_PER_S];
    uint16_t slots[2048]; /* a hash table of places in `groups`, plus 1 */
    uint16_t group_count;
    uint64_t unlogged, unlogged_ms;
};

void request_log_fini(struct request_log *log);
void request_log_add(struct request_log *log, const struct hashed_event *event);

/* Hands the access log its lines. */
void request_log_write_out(struct request_log *log);

/* Hands the refusal log its lines. */
void request_log_end_second(struct request_log *log);
