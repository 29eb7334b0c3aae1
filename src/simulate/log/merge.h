/* The requests of several logs, in the order in which they began.
 *
 * A server logs a request when it ends, so even one file is out of order. Records therefore wait in a window
 * of fixed size, from which the earliest leaves first. */
#pragma once

#include "simulate/log/parser.h"

enum { MERGE_WINDOW_LINES = 1 << 15, MERGE_WINDOW_BYTES = 64 << 20 };

struct merge;

struct merge_counts {
    uint64_t lines, skipped;
    uint64_t late; /* missed their place in the window, so they were given a later time */
    struct skipped_lines {
        uint64_t count;
        const char *file; /* of the first */
        uint64_t line;
    } skips[SKIP_NO_MEMORY];
};

/* The parser and the paths must outlive the result. */
struct merge *merge_new(struct log_parser *parser, char *const *paths, size_t count, struct error *error);
void merge_free(struct merge *merge);

/* Gives the caller a reference to the next record, or NULL after the last. A file that cannot be read, or
 * that is no log, is an error. */
bool merge_next(struct merge *merge, struct log_record **record, struct error *error);

/* The record that will most likely be next, or NULL. */
const struct log_record *merge_peek(const struct merge *merge);

const struct merge_counts *merge_counts(const struct merge *merge);

/* How much has been read, from 0 to 100; or -1 if a pipe makes that unknown. */
int merge_percent(const struct merge *merge);

const char *skip_name(enum skip skip);
const char *skip_cause(enum skip skip);
