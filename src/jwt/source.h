/* Where one issuer's keys come from. A source has a thread that fetches them, or reads their file, and it
 * keeps the last good set: in memory across reloads, and in the data folder across restarts.
 *
 * Times are steady ones. Any thread may call what takes a source. */
#pragma once

#include <stdatomic.h>

#include "base/list.h"
#include "config/issuer.h"
#include "jwt/jwks.h"

/* X(constant, metric, help) */
#define JWT_COUNTERS(X)                                                                                      \
    X(JWTS_VERIFIED, "jwt_verified_total", "New tokens that were checked and found good.")                   \
    X(JWTS_FAILED, "jwt_failed_total", "Checks of a token that it failed.")                                  \
    X(JWKS_FETCHES, "jwks_fetches_total", "Attempts to fetch an issuer's keys.")                             \
    X(JWKS_FAILURES, "jwks_failures_total", "Attempts to fetch or read an issuer's keys that failed.")

#define X(constant, metric, help) constant,
enum jwt_counter { JWT_COUNTERS(X) JWT_COUNTER_COUNT };
#undef X

/* All of a gateway's sources. One thread at a time may call what takes this. */
struct jwks_sources {
    struct list all;
    _Atomic uint64_t counters[JWT_COUNTER_COUNT];
};

void jwks_sources_init(struct jwks_sources *sources);
void jwks_sources_fini(struct jwks_sources *sources); /* every source must have been released */

struct jwks_source;

/* The source that the issuer has had, or a new one. Either way its keys are read afresh: a file's at once. */
struct jwks_source *jwks_source_open(struct jwks_sources *sources, const struct issuer *issuer,
                                     const char *data_dir, struct error *error);
void jwks_source_release(struct jwks_source *source); /* never waits; accepts NULL */

/* Changes with the keys, so what was checked under another epoch must be checked again. */
uint32_t jwks_source_epoch(const struct jwks_source *source);

/* The keys, to be released, and their epoch. NULL if there have never been any. */
struct jwks *jwks_source_keys(struct jwks_source *source, uint32_t *epoch);

/* The set from before a key was last withdrawn, to be released; or NULL. */
struct jwks *jwks_source_former_keys(struct jwks_source *source);

/* How things stand for a token whose key is unknown. */
enum fetch_outlook {
    FETCH_DONE,    /* the keys have been fetched since it came, or that was tried */
    FETCH_AT_ONCE, /* that is under way, or about to be */
    FETCH_LATER,   /* in a few seconds, since the last was so recent */
};

/* Asks for a fetch that begins at `since_ns` or later. Ask again until it is done. */
enum fetch_outlook jwks_source_ask(struct jwks_source *source, uint64_t since_ns, uint64_t now_ns);

struct jwks_status {
    size_t keys;
    uint64_t read_wall_ns; /* when they were last fetched or read; 0 if not since the start */
    struct error failure;  /* of the latest attempt; empty if it succeeded */
};

void jwks_source_status(struct jwks_source *source, struct jwks_status *status);
