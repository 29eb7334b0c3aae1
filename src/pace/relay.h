/* The handler behind `weir pace`: holds each request until its budget allows it, and forwards it again
 * instead of passing on a response that deserves a retry. */
#pragma once

#include "client/scheduler.h"
#include "client/url.h"
#include "pace/copy.h"
#include "proxy/upstream.h"

/* One API. It becomes the `context` of each exchange that is for it. */
struct relay {
    /* From the command line. */
    struct weir_client_options options;
    struct terms terms;
    uint64_t max_wait_ns;
    struct span name; /* of the segment that its paths begin with; or empty */
    struct origin origin;
    struct url url; /* the origin again, in the form that `weir fetch` shares budgets by */

    /* From the server. */
    struct upstream *upstream;

    struct scheduler scheduler;
    struct copy_pool copies;
    uv_timer_t timer;
    size_t kept_bytes; /* of request bodies */
};

/* Its listener's `context` is the front. */
extern const struct exchange_handler relay_handler;

/* Whatever it returns, the owner closes `timer` and that of `copies`, and calls relay_fini. */
bool relay_init(struct relay *relay, uv_loop_t *loop, struct error *error);
void relay_fini(struct relay *relay);

/* Answers those that wait with 503, and holds nothing from now on. */
void relay_stop(struct relay *relay);
