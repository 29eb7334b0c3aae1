/* The one address of `weir pace`: who may call it, and which API a request is for. */
#pragma once

#include "pace/child.h"
#include "pace/relay.h"

enum { MOST_RELAYS = 64 };

struct front {
    struct relay *relays; /* one without a name, or any number with */
    size_t relay_count;
    struct endpoint listen;
    struct span token;   /* or empty */
    struct child *child; /* or NULL */

    char address[ENDPOINT_TEXT_SIZE]; /* that it listens at */
};

/* Runs until the child ends, or without one until SIGINT or SIGTERM. The caller sets the first fields of
 * `front` and of each relay, and zeroes the rest. */
bool pace_serve(struct front *front, struct error *error);

/* How a request came in. */
struct entrance {
    struct relay *relay;
    /* The client's base URL has this authority and path, which may hold the token and the API's name. */
    struct span authority, mount;
    bool names_api; /* as its host, so the mount lacks the API's name */
};

/* Takes the mount and the token out of the request; or answers it, and returns false. */
bool front_admit(const struct front *front, struct exchange *exchange, struct entrance *entrance);
