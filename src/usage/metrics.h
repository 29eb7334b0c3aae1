/* This process's counters since it started, in Prometheus's text format. Of the labels' values, only a
 * model's name comes from a caller, and only if statements give it a row. */
#pragma once

#include "config/config.h"
#include "statements/sums.h"
#include "usage/hashed_event.h"
#include "usage/labels.h"

enum { METRICS_LIMITS = 256, METRICS_MODELS = 100 };

/* All zeroes is a fresh set. */
struct metrics {
    uint64_t overage, overage_money;
    uint64_t failed_saves, lost_requests, unbilled_requests;
    struct sums models; /* their tokens and money */
    size_t limit_count;
    struct limit_metrics {
        uint64_t hash;
        uint64_t hits[2]; /* in shadow, and refused */
        char *name;
    } limits[METRICS_LIMITS];
    struct label labels[LABEL_COUNT];
};

void metrics_fini(struct metrics *metrics);
void metrics_count(struct metrics *metrics, const struct hashed_event *event);
void metrics_count_tokens(struct metrics *metrics, struct span model, const struct usage_amounts *amounts);
void metrics_write(const struct metrics *metrics, const struct limits *in_force, struct buf *out);

void metrics_write_head(struct buf *out, const char *name, const char *type, const char *help);

/* Writes weir_NAME, which has no labels: a counter if its name ends in _total, and else a gauge. */
void metrics_write_one(struct buf *out, const char *name, const char *help, uint64_t value);
