/* Fetches a list of URLs, several at once, and writes their bodies in the list's order. */
#pragma once

#include <weir/client.h>

#include "cli/fetch/urls.h"
#include "client/terms.h"

enum { MOST_PARALLEL = 500 };

struct batch_plan {
    struct weir_client_options options;
    struct terms terms;
    struct weir_request request; /* all but its URL */
    struct urls *urls;           /* batch_run takes them */
    const char *const *outputs;  /* none, one for all, or one for each URL */
    size_t output_count;
    unsigned parallel;
    bool paginate, include, fail, silent, show_errors;
};

/* Returns the exit status: that of the first URL that failed. It ends early once stop_signal says so. */
int batch_run(const struct batch_plan *plan);
