/* The `replay` member of a line in the access log: what `weir simulate` needs, beyond the line's other
 * fields, to decide the request again. A member that does not apply is left out. It holds no secret. */
#pragma once

#include "policy/decision.h"
#include "usage/usage.h"

enum { REPLAY_MAX_BYTES = 4096 };

/* X(name) */
#define REPLAY_FLAGS(X)                                                                                      \
    X(preflight)                                                                                             \
    X(repeat)    /* of an idempotent request */                                                              \
    X(described) /* by a proxy, to /forward-auth */                                                          \
    X(banned)    /* by hand */                                                                               \
    X(bad_key)   /* its credential was turned down */                                                        \
    X(withdrawn) /* all of its charges were given back */                                                    \
    X(metered)                                                                                               \
    X(names_max)

#define REPLAY_NUMBERS(X)                                                                                    \
    X(asked)      /* the cost that /v1/decide was asked for */                                               \
    X(status)     /* what it was settled by */                                                               \
    X(settled_ns) /* since the decision, as is the next */                                                   \
    X(freed_ns)                                                                                              \
    X(reserved_input)                                                                                        \
    X(reserved_output)                                                                                       \
    X(input)                                                                                                 \
    X(cached_input)                                                                                          \
    X(cache_write)                                                                                           \
    X(cache_write_1h)                                                                                        \
    X(output)

struct replay_principal {
    struct span caller, tier, account;  /* of the second; the line has those of the first */
    struct span limits, account_limits; /* for key_override_next */
    struct span time_zone;
    uint64_t billing_day;
};

struct replay {
#define X(name) bool name;
    REPLAY_FLAGS(X)
#undef X
#define X(name) uint64_t name;
    REPLAY_NUMBERS(X)
#undef X
    struct replay_principal principals[CALLER_MAX_PRINCIPALS];
    struct span subjects; /* for replay_find_subject */
    struct condition_notes conditions;
};

/* Appends the members `tier`, `decided` and `replay` for an event with a `decision`. The last is left out if
 * it would be empty, or does not fit. */
void replay_write(struct buf *out, const struct usage_event *event);

/* `replay` points into `text`. What is missing or malformed is read as zero. */
void replay_read(struct span text, struct replay *replay);

/* Finds a number for the subject that the request had under a limit with this `per`. A request with two
 * principals can have two, so it passes over `earlier` of them. */
bool replay_find_subject(const struct replay *replay, const struct limit *limit, size_t earlier,
                         uint64_t *subject);
