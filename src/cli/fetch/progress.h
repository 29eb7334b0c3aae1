/* Standard error: messages, and on a terminal one line of progress and budget that keeps out of their way. */
#pragma once

#include "client/scheduler.h"

struct progress {
    bool silent, show_errors;
    bool live;   /* standard error is a terminal */
    bool shared; /* and so is standard output */
    bool drawn;
    bool mid_line; /* a body left the cursor there */
    uint64_t next_ns;
    size_t total, done, failed;
    uint64_t bytes;
    size_t done_before; /* by earlier runs */
    uint64_t began_ns;
};

void progress_init(struct progress *progress, bool silent, bool show_errors);

/* Starts the clock. The last two are counts from earlier runs. */
void progress_begin(struct progress *progress, size_t total, size_t done, size_t failed);

/* A weir_client_options.on_notice, whose context is the progress. */
void progress_notice(void *context, const char *text);
void progress_error(struct progress *progress, const char *subject, const char *text);

/* Writes these to standard error, even with --silent. */
void progress_print(struct progress *progress, struct span bytes);

/* Call before writing these to standard output. */
void progress_yield(struct progress *progress, struct span bytes);

/* Redraws, a few times a second at most. The `last` line stays. */
void progress_show(struct progress *progress, const struct scheduler *scheduler, bool last);
