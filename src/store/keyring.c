#include "store/keyring.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/chore.h"
#include "base/clock.h"
#include "base/log.h"
#include "store/key_ops.h"
#include "store/key_table.h"

enum { FOLLOW_EVERY_MS = 100, RETRY_EVERY_MS = 900 };

struct keyring {
    struct key_table table;
    atomic_bool complete;
    _Atomic uint8_t next_length[KEYRING_LONGEST_NOTED + 1]; /* what keyring_next_length returns */

    struct key_store *store;
    struct chore follower;
    pthread_mutex_t lock; /* held to write the table, and for everything below */
    uint64_t revision;
    bool full, failing;
};

static void note_length(struct keyring *keyring, size_t len)
{
    for (size_t below = len; len <= KEYRING_LONGEST_NOTED && below-- > 0;) {
        const size_t next = keyring->next_length[below];
        if (next != 0 && next <= len)
            return;
        keyring->next_length[below] = (uint8_t)len;
    }
}

static bool learn(void *context, const struct key *key)
{
    struct keyring *keyring = context;
    note_length(keyring, key->imported_len);
    keyring->full = !key_table_put(&keyring->table, key);
    return !keyring->full;
}

static void catch_up(struct keyring *keyring)
{
    struct error error;
    keyring->full = false;
    bool ok = keyring->store->changes(keyring->store, &keyring->revision,
                                      (struct key_visitor){learn, keyring}, &error);
    key_table_flush(&keyring->table);
    if (keyring->full)
        ok = error_set(&error, "there is no memory for more of them");
    if (ok && !keyring->complete)
        keyring->complete = true;
    if (ok && keyring->failing)
        log_info("the keys can be read again");
    if (!ok && !keyring->failing)
        log_error("cannot read the keys, and going on with the %u already known: %s", keyring_count(keyring),
                  error.text);
    keyring->failing = !ok;
}

static unsigned follow(void *context)
{
    struct keyring *keyring = context;
    pthread_mutex_lock(&keyring->lock);
    catch_up(keyring);
    const bool failing = keyring->failing;
    pthread_mutex_unlock(&keyring->lock);
    return failing ? RETRY_EVERY_MS : FOLLOW_EVERY_MS;
}

void keyring_refresh(struct keyring *keyring)
{
    follow(keyring);
}

struct keyring *keyring_new(struct key_store *store, struct error *error)
{
    struct keyring *keyring = calloc(1, sizeof *keyring);
    if (!keyring) {
        error_format(error, "out of memory");
        return NULL;
    }
    keyring->store = store;
    pthread_mutex_init(&keyring->lock, NULL);
    /* If either of these fails, so will catching up, which says why. */
    uint64_t count;
    if (store->count(store, &count, error))
        key_table_reserve(&keyring->table, MIN(count, KEYRING_MOST));
    catch_up(keyring);
    if (!chore_start(&keyring->follower, follow, keyring)) {
        error_format(error, "cannot start following the keys: out of threads");
        keyring_free(keyring);
        return NULL;
    }
    pthread_setname_np(keyring->follower.thread, "weir-keys");
    return keyring;
}

void keyring_free(struct keyring *keyring)
{
    if (!keyring)
        return;
    chore_stop(&keyring->follower);
    pthread_mutex_destroy(&keyring->lock);
    key_table_fini(&keyring->table);
    free(keyring);
}

bool keyring_find(const struct keyring *keyring, const struct digest *digest, struct issued_key *key)
{
    return key_table_find(&keyring->table, digest, key);
}

bool keyring_complete(const struct keyring *keyring)
{
    return keyring->complete;
}

uint32_t keyring_count(const struct keyring *keyring)
{
    return keyring->table.count;
}

size_t keyring_next_length(const struct keyring *keyring, size_t len)
{
    return keyring->next_length[len];
}

bool keyring_find_id(const struct keyring *keyring, uint64_t id, struct issued_key *key)
{
    return key_table_find_id(&keyring->table, id, key);
}

bool keyring_fits(const struct keyring *keyring, const struct config *config, struct error *error)
{
    if (key_table_fits(&keyring->table, config, clock_wall_ns() / NS_PER_S))
        return true;
    const enum key_result result = key_check_tiers(keyring->store, config, error);
    if (result == KEY_FAILED)
        error_format(error, "keys use a tier that this drops, as far as is known: %s", error->text);
    return result == KEY_OK;
}
