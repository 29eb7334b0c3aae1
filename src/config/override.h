/* One key's or one account's own rate for a limit, as given to `weir key update --limit`:
 *
 *     hour=50000/h    second=50/s,burst=200    mail=5/s,queue=50    running=8
 *
 * It is stored as text and laid over whatever the configuration says at the time. */
#pragma once

#include "config/config.h"

struct limit_override {
    struct span name; /* a view of the parsed text */
    struct rate rate; /* a bare count, for a `concurrent` limit, has no period */
    uint64_t size;    /* the burst or queue; 0 when not given */
    bool size_is_queue;
    bool in_millionths;  /* it was written as money, as in spend=0.50/day; a whole amount may be money too */
    enum per_kind owner; /* PER_KEY, as it is parsed, or PER_ACCOUNT */
};

bool override_parse(struct span text, struct limit_override *override, struct error *error);

/* The spelling that override_parse reads back. */
void override_format(struct buf *out, const struct limit_override *override);

/* Whether it names and suits a limit that a caller of `tier` meets, with the owner in its `per`. */
bool override_check(const struct limit_override *override, const struct config *config,
                    const struct tier *tier, struct error *error);

/* Replaces `*allowance`, which the owner would otherwise have under `limit`. False, with nothing changed, if
 * the override is for another limit or does not suit this one. Allocates and formats nothing. */
bool override_apply(const struct limit_override *override, const struct limit *limit,
                    struct allowance *allowance);
