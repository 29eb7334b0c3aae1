/* Who gives way when something runs out. A census of all that is held goes in, and a verdict for each entry
 * comes out; there is no I/O and no clock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

/* The name in metrics, and the advice in the log. Sockets are those of clients and of upstreams together. */
#define RESOURCES(X)                                                                                         \
    X(RESOURCE_SOCKETS, "sockets", "the limit on open files")                                                \
    X(RESOURCE_CONNECTIONS, "connections", "max_connections")                                                \
    X(RESOURCE_BUFFERS, "buffers", "max_buffered")

#define RESOURCE_NAME(name, label, setting) name,
enum resource { RESOURCES(RESOURCE_NAME) RESOURCE_COUNT };

/* Of one tenant's holdings, those further down give way first. */
enum holding_state {
    HOLDING_BUSY,    /* an upstream has the request, or the client is being answered */
    HOLDING_UNSENT,  /* a request that can still be refused without harm */
    HOLDING_WAITING, /* one that goes on only if there is room for its connections and sockets */
    HOLDING_NEW,     /* a connection that has had no time to say whose it is */
    HOLDING_IDLE,
    HOLDING_SPARE, /* nobody's: a pooled connection */
};

enum census_verdict { CENSUS_STAYS, CENSUS_GOES_ON, CENSUS_GIVES_WAY };

struct census_entry {
    uint64_t tenant;
    uint64_t since_ms;
    uint64_t held[RESOURCE_COUNT];
    uint64_t wanted_bytes; /* of buffers, which it waits for */
    bool verified;
    bool unused;   /* a connection that has asked for nothing yet, so no request gives way to it */
    uint8_t state; /* enum holding_state */

    /* Set by allot. */
    uint8_t verdict;  /* enum census_verdict */
    uint8_t short_of; /* the resource that it gives way for */
};

/* One resource, from one census to the next. */
struct allotment {
    uint64_t cap;
    uint64_t short_until_ms; /* it ran out a short while before this */

    /* How things stand once the verdicts are carried out. */
    uint64_t held, held_unverified;
    bool blocks_verified, blocks_unverified; /* such a caller is left waiting */
};

/* What waiting bodies may fill of a cap on buffers. The rest is for bytes that arrive unasked: a body that
 * waits holds what has come of it so far, up to about 300 KB. */
static inline uint64_t allot_claimable(uint64_t cap)
{
    return cap - cap / 4;
}

/* So many new connections may stay over a cap, in case they turn out to be a probe's or another tenant's. */
static inline uint64_t allot_spared(enum resource resource, uint64_t cap)
{
    return resource == RESOURCE_CONNECTIONS ? MAX(cap / 16, 256) : cap / 16;
}

/* False without memory, and then no verdict may be acted on. */
bool allot(struct allotment allotments[RESOURCE_COUNT], struct census_entry *entries, size_t count,
           uint64_t now_ms);
