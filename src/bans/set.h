/* The bans of one list, ready to be looked up. It never changes, so any thread that has a hold may read it.
 */
#pragma once

#include <stdatomic.h>

#include "bans/list.h"
#include "base/ip_set.h"

struct ban_set {
    struct ban *bans; /* those that were in force when it was made, the latest edit first */
    size_t count;
    uint64_t until_ms; /* the latest of their ends */
    bool has_names;    /* some are of other subjects than networks */

    /* The rest belongs to set.c. */
    atomic_uint holds;
    char *text;
    const struct ip_set *networks;
    uint32_t *network_bans; /* for each network's position, that of its ban */
    struct ban_name *names; /* an open-addressed table */
    size_t name_slots;
};

/* Copies `lines`, and comes with one hold. NULL without memory. */
struct ban_set *ban_set_new(struct span lines, uint64_t now_ms);

/* Both accept NULL. */
struct ban_set *ban_set_hold(struct ban_set *set);
void ban_set_release(struct ban_set *set);

/* Each lookup gives the ban that ends last, which may have ended since the set was made; or NULL. */
const struct ban *ban_set_find_address(const struct ban_set *set, const struct ip *address);
const struct ban *ban_set_find_named(const struct ban_set *set, struct span kind, struct span value);

/* For KIND:VALUE. A network is looked up as a name, and so is not found. */
static inline const struct ban *ban_set_find_subject(const struct ban_set *set, struct span subject)
{
    const struct span kind = span_cut(&subject, ':');
    return ban_set_find_named(set, kind, subject);
}

/* Either may be NULL. */
static inline const struct ban *ban_longer(const struct ban *a, const struct ban *b)
{
    return !a || (b && b->until_ms > a->until_ms) ? b : a;
}
