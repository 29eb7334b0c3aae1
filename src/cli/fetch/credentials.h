/* Keeps the command line's credentials to one origin, whatever others a file of requests names. That origin
 * is the one of --base, or else of the first line. No I/O. */
#pragma once

#include "cli/fetch/entry.h"
#include "client/url.h"

/* All zeroes guards nothing. */
struct credentials {
    const char *in_header; /* the name of one that has some; or NULL */
    bool in_query;
    struct weir_request without; /* the command line's request, less them */
    struct weir_header headers[MOST_HEADERS];
    struct span base;
    struct url home;
    struct buf latest; /* origin, as it was written */
    enum { PLACE_HOME, PLACE_SAME_HOST, PLACE_OTHER_HOST } latest_place;
    size_t withheld; /* lines that were checked, and go without */
};

/* It views its arguments. `query` is what -G adds to each URL. */
void credentials_init(struct credentials *credentials, const struct weir_request *given, struct span query,
                      struct span base);
void credentials_fini(struct credentials *credentials);

/* Call it for every line, in order, before any is sent. */
bool credentials_check(struct credentials *credentials, struct span url, struct error *error);

/* `given`, or that request without its credentials. */
const struct weir_request *credentials_for(struct credentials *credentials, struct span url,
                                           const struct weir_request *given);
