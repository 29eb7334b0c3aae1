/* What one response says of one budget. Serials number the requests to an origin. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct report {
    int64_t limit;
    int64_t remaining;
    uint64_t reset_at_ns;
    uint64_t dated_reset_at_ns; /* the same again, if it was also given as an instant */
    uint64_t reset_slack_ns;    /* how much later a reset may move once reported */
    uint64_t tick_at_ns;        /* when the server's clock should next pass a whole second; or 0 */
    uint64_t window_ns;         /* in which all of `limit` comes back, by the IETF's policy; or 0 */
    uint64_t server_date_ns;    /* Date, and a reset that was given as an instant, in Unix time; or both 0 */
    uint64_t server_reset_ns;
    uint64_t least_reset_ns; /* bounds on how far off the reset was, given its rounding; or both 0 */
    uint64_t most_reset_ns;
    bool reset_guessed;
    uint64_t sent_ns;
    uint64_t serial;
    uint64_t latest_serial;
    uint64_t overlap; /* requests that were in flight when it left */
    bool alone;       /* no other request on this budget was in flight when it left */
};
