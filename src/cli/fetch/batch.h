/* Fetches a list of URLs, several at once, and writes their bodies in the list's order. */
#pragma once

#include <weir/client.h>

#include "cli/fetch/pages.h"
#include "cli/fetch/progress.h"
#include "cli/fetch/urls.h"
#include "client/session.h"

enum { MOST_PARALLEL = 500 };

struct batch_plan {
    struct weir_client_options options;
    struct terms terms;
    struct transport transport;
    struct paging paging;
    struct span write_out;       /* the format of -w; or empty */
    struct weir_request request; /* all but its URL */
    struct urls *urls;           /* batch_run takes them */
    const char *const *outputs;  /* none, one for all, or one for each URL */
    size_t output_count;
    unsigned parallel;
    bool paginate, include, fail, silent, show_errors, verbose;
};

/* Whatever it returns, call session_fini. */
bool batch_open_session(const struct batch_plan *plan, struct session *session, struct progress *progress,
                        struct error *error);

/* Returns the exit status: that of the first URL that failed. It ends early once stop_signal says so. */
int batch_run(const struct batch_plan *plan);
