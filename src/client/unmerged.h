/* Remembers the recent requests whose answers could not be shared, so that identical ones do not wait for
 * each other in vain. Forgetting one costs only that wait. */
#pragma once

#include "base/digest.h"

enum { UNMERGED_SLOTS = 256 }; /* one for each value of a key's first byte */

/* All zeroes is an empty one. */
struct unmerged {
    struct digest keys[UNMERGED_SLOTS];
};

static inline bool unmerged_has(const struct unmerged *unmerged, const struct digest *key)
{
    return digest_equal(&unmerged->keys[key->bytes[0]], key);
}

/* `merges` is what freshness_allows_merging says of the request's latest answer. */
static inline void unmerged_note(struct unmerged *unmerged, const struct digest *key, bool merges)
{
    if (!merges)
        unmerged->keys[key->bytes[0]] = *key;
    else if (unmerged_has(unmerged, key))
        unmerged->keys[key->bytes[0]] = (struct digest){0};
}
