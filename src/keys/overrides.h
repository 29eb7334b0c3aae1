/* Changes the list of a key's or an account's own limits. */
#pragma once

#include "keys/key.h"

struct override_edit {
    const struct config *config;
    const struct tier *tier;   /* NULL if it may be any */
    enum per_kind owner;       /* PER_KEY or PER_ACCOUNT */
    const char *const *limits; /* each as override_parse reads it, or NAME=default to drop the override */
    size_t limit_count;
};

/* Replaces `*overrides` with a view of `room`. */
bool overrides_edit(const struct override_edit *edit, struct span *overrides, struct buf *room,
                    struct error *error);
