/* The refusal log and the access log, as JSON lines. */
#pragma once

#include "usage/hashed_event.h"

enum { REFUSAL_LINES_PER_S = 500 }; /* of refusals; the rest are counted in one more line */

/* All zeroes is one that logs nothing. */
struct request_log {
    struct log *refusals, *access;
    struct buf lines, scratch;

    /* This second's refusals. Each distinct one has a line in `starts` that lacks only its count. */
    struct buf starts;
    struct fold {
        uint64_t key;
        uint32_t count, end;
    } folds[REFUSAL_LINES_PER_S];
    uint16_t slots[2048]; /* a hash table of places in `folds`, plus 1 */
    uint16_t fold_count;
    uint64_t unlogged, unlogged_ms;
};

void request_log_fini(struct request_log *request_log);
void request_log_add(struct request_log *request_log, const struct hashed_event *event);

/* Hands the access log its lines. */
void request_log_write_out(struct request_log *request_log);

/* Hands the refusal log its lines. */
void request_log_end_second(struct request_log *request_log);
