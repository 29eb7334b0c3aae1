/* Keeps a gateway's set of bans in step with the store, on a thread of its own.
 *
 * In a fleet it saves a copy of the list, from which it starts, and writes back what the store has lost. */
#pragma once

#include "bans/set.h"
#include "bans/store.h"
#include "base/lock.h"
#include "base/periodic.h"

struct keyring;

struct ban_follower {
    _Atomic(struct ban_set *) current; /* NULL while nobody is banned */

    /* The rest belongs to follower.c. */
    struct lock publishing; /* to replace `current`, or to take a hold on it */
    struct lock following;  /* for all below */
    struct ban_store *store, *copy;
    struct keyring *keyring;
    struct periodic thread;
    uint64_t version;
    struct buf text;
    struct span lines;
    bool trusts_store; /* what it lacks was removed on purpose */
    bool failing;
};

/* Reads the list before it returns. If it cannot, it logs why and keeps trying. `copy` is from
 * sqlite_ban_copy_new, or NULL. */
struct ban_follower *ban_follower_new(struct ban_store *store, struct ban_store *copy,
                                      struct keyring *keyring, struct error *error);

/* Accepts NULL. */
void ban_follower_free(struct ban_follower *follower);

/* Catches up with the store now, and blocks meanwhile. */
void ban_follower_refresh(struct ban_follower *follower);

/* The current set with a hold on it, or NULL. */
struct ban_set *ban_follower_hold(struct ban_follower *follower);

/* One thread's hold on the current set. Its owner releases `set` at the end. */
struct ban_reader {
    struct ban_follower *follower;
    struct ban_set *set;
};

/* The current set, which lasts until the next call; or NULL. It is one load while nothing changes. */
static inline const struct ban_set *ban_reader_set(struct ban_reader *reader)
{
    if (UNLIKELY(atomic_load(&reader->follower->current) != reader->set)) {
        ban_set_release(reader->set);
        reader->set = ban_follower_hold(reader->follower);
    }
    return reader->set;
}
