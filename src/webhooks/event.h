/* What is sent to the webhook: JSON with `type`, `timestamp` and `data`. An event's id follows from what it
 * tells of, so every gateway that notices the same thing makes the same event, and the outbox keeps one. */
#pragma once

#include "base/digest.h"
#include "base/list.h"
#include "config/config.h"

enum { EVENT_ID_LEN = sizeof "msg_" - 1 + 32 };

/* For how long delivery is tried. */
#define EVENT_LIFE_MS (UINT64_C(1000) * 3600 * 24)

/* It is one allocation, for `free`. */
struct webhook_event {
    struct list link;
    char id[EVENT_ID_LEN + 1];
    uint64_t keep_ms; /* the Unix time until which it could be noticed again */
    unsigned tries;   /* so far, with the one that it was claimed for */
    uint64_t age_ms;  /* since it was stored, when it was claimed */
    size_t len;
    char body[];
};

/* NULL without memory, as are those below. */
struct webhook_event *event_new(struct span id, struct span body);

/* Frees those in the list. */
void events_free(struct list *events);

/* Whose budget or ban it is. None holds a secret, and each may be empty. */
struct event_owner {
    struct span subject, account, key_id;
};

struct threshold {
    const struct limit *limit;
    uint64_t subject, count; /* of the budget */
    uint64_t window_ms;      /* tells its window from others, even if a new billing day moves the end */
    uint64_t end_ms, period_ms;
    uint64_t percent;
};

struct digest threshold_digest(const struct threshold *threshold);
struct webhook_event *threshold_event(const struct threshold *threshold, const struct event_owner *owner,
                                      uint64_t used);

/* `limit` is empty for a ban made by hand. */
struct digest ban_digest(struct span limit, struct span subject, uint64_t began_us);
struct webhook_event *ban_event(const struct digest *digest, struct span limit,
                                const struct event_owner *owner, uint64_t until_ms);

struct key;
struct digest expiry_digest(const struct key *key);
struct webhook_event *expiry_event(const struct key *key);
