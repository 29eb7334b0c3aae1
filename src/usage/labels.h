/* The metrics of requests by route, by tier and by upstream.
 *
 * Each value of a label is given a series when a configuration is loaded, so a request only carries three
 * small numbers. A series is found by its value, and so goes on counting across reloads. */
#pragma once

#include "config/config.h"
#include "usage/recorder.h"

enum {
    LABEL_VALUES_MOST = 250, /* of one label, since the gateway started */
    DURATION_BUCKETS = 14,
    STATUS_CLASSES = 6,
};

enum { SERIES_NONE, SERIES_OTHER, SERIES_FIRST_NAMED, SERIES_MOST = SERIES_FIRST_NAMED + LABEL_VALUES_MOST };

struct series {
    uint64_t requests[USAGE_OUTCOME_COUNT];
    uint64_t responses[STATUS_CLASSES];
    uint64_t durations[DURATION_BUCKETS + 1], duration_us;
    uint64_t units;
};

/* All zeroes is one with no values. */
struct label {
    size_t value_count;
    char *values[LABEL_VALUES_MOST];
    struct series series[SERIES_MOST];
};

void labels_fini(struct label labels[LABEL_COUNT]);

/* As usage_number_series. */
struct series_numbers *labels_number(struct label labels[LABEL_COUNT], const struct config *config);

void labels_count(struct label labels[LABEL_COUNT], const struct packed_event *packed);

/* Writes the totals, and then the same metrics by each label. */
void labels_write(const struct label labels[LABEL_COUNT], struct buf *out);
