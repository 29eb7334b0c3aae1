#include "keys/keyring.h"

#include <stdlib.h>
#include <weir/limiter.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/periodic.h"
#include "keys/new_accounts.h"
#include "keys/ops.h"
#include "keys/table.h"

#define FOLLOW_EVERY_NS (100 * NS_PER_MS)
#define SHORTEST_GAP_NS (2 * NS_PER_MS)
/* A failed catch-up may have read every key, so the pause after it is ten times its length, up to this. */
#define LONGEST_PAUSE_NS (900 * NS_PER_MS)

struct keyring {
    struct key_table table;
    _Atomic uint64_t read_ns, tried_ns; /* written after the table, and read before it */
    uint64_t lag_ns;
    atomic_bool complete, forgets, loading, lagging;
    _Atomic uint8_t next_length[KEYRING_LONGEST_NOTED + 1]; /* what keyring_next_length returns */

    struct key_store *store;
    struct new_accounts *new_accounts;
    struct periodic follower;
    _Atomic uint64_t asked_ns; /* the latest time that was passed to keyring_ask */
    atomic_bool woken;
    struct lock lock; /* held to write the table, and for everything below */
    uint64_t revision;
    uint64_t not_before_ns; /* no catch-up that was asked for begins earlier */
    bool full, failing;
};

void keyring_note_length(struct keyring *keyring, size_t len)
{
    for (size_t below = len; len <= KEYRING_LONGEST_NOTED && below-- > 0;) {
        uint8_t next = keyring->next_length[below];
        do {
            if (next != 0 && next <= len)
                return;
        } while (!atomic_compare_exchange_weak(&keyring->next_length[below], &next, (uint8_t)len));
    }
}

static bool learn(void *context, const struct key *key)
{
    struct keyring *keyring = context;
    keyring_note_length(keyring, key->imported_len);
    if (!keyring->loading && !keyring->failing)
        keyring->loading = true;
    if (key->former_count == KEY_FORMER_MOST)
        keyring->forgets = true;
    keyring->full = !key_table_put(&keyring->table, key);
    return !keyring->full;
}

static void publish(struct keyring *keyring, uint64_t began_ns)
{
    const uint64_t took_ns = weir_now().steady_ns - began_ns;
    if (!keyring->failing)
        keyring->read_ns = began_ns;
    keyring->tried_ns = began_ns;
    if (keyring->failing || took_ns < keyring->lag_ns)
        keyring->lagging = keyring->failing;
    keyring->loading = false;
    keyring->not_before_ns = began_ns + SHORTEST_GAP_NS;
    if (keyring->failing)
        keyring->not_before_ns += took_ns + MIN(10 * took_ns, LONGEST_PAUSE_NS);
}

static void catch_up(struct keyring *keyring)
{
    LOCK_ASSERT_HELD(&keyring->lock);
    struct error error;
    const uint64_t began_ns = weir_now().steady_ns;
    keyring->full = false;
    bool ok = keyring->store->changes(keyring->store, &keyring->revision,
                                      (struct key_visitor){learn, keyring}, &error);
    key_table_flush(&keyring->table);
    if (keyring->full)
        ok = error_set(&error, "there is no memory for more of them");
    if (ok || keyring->store->resumed)
        keyring->complete = true;
    if (ok && keyring->failing)
        log_info("the keys can be read again");
    if (!ok && !keyring->failing)
        log_error("cannot read the keys, and going on with the %u already known: %s", keyring_count(keyring),
                  error.text);
    keyring->failing = !ok;
    publish(keyring, began_ns);
}

static uint64_t next_due_ns(const struct keyring *keyring)
{
    LOCK_ASSERT_HELD(&keyring->lock);
    if (keyring->asked_ns > keyring->tried_ns)
        return keyring->not_before_ns;
    return MAX(keyring->not_before_ns, keyring->tried_ns + FOLLOW_EVERY_NS);
}

static unsigned follow(void *context)
{
    struct keyring *keyring = context;
    keyring->woken = false; /* before `asked_ns` is read, as keyring_ask sets it after */
    lock_take(&keyring->lock);
    if (next_due_ns(keyring) <= weir_now().steady_ns)
        catch_up(keyring);
    const uint64_t due_ns = next_due_ns(keyring), now_ns = weir_now().steady_ns;
    lock_release(&keyring->lock);
    return (unsigned)divide_up(due_ns - MIN(due_ns, now_ns), NS_PER_MS);
}

void keyring_ask(struct keyring *keyring, uint64_t since_ns)
{
    uint64_t asked_ns = keyring->asked_ns;
    while (asked_ns < since_ns && !atomic_compare_exchange_weak(&keyring->asked_ns, &asked_ns, since_ns))
        continue;
    if (!atomic_exchange(&keyring->woken, true))
        periodic_wake(&keyring->follower);
}

void keyring_refresh(struct keyring *keyring)
{
    lock_take(&keyring->lock);
    catch_up(keyring);
    lock_release(&keyring->lock);
}

struct keyring *keyring_new(struct key_store *store, struct error *error)
{
    struct keyring *keyring = calloc(1, sizeof *keyring);
    if (!keyring) {
        error_format(error, "out of memory");
        return NULL;
    }
    keyring->store = store;
    keyring->lag_ns = store->lag_ms * NS_PER_MS;
    lock_init(&keyring->lock, LOCK_KEYRING);
    /* If either of these fails, so will catching up, which says why. */
    uint64_t count;
    if (store->count(store, &count, error))
        key_table_reserve(&keyring->table, MIN(count, KEYRING_MOST));
    keyring_refresh(keyring);
    keyring->new_accounts = new_accounts_new(store, keyring);
    if (!keyring->new_accounts || !periodic_start(&keyring->follower, follow, keyring)) {
        error_format(error, "cannot start following the keys: out of threads or memory");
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
    new_accounts_free(keyring->new_accounts);
    periodic_stop(&keyring->follower);
    lock_fini(&keyring->lock);
    key_table_fini(&keyring->table);
    free(keyring);
}

bool keyring_find(const struct keyring *keyring, const struct digest *digest, struct issued_key *key)
{
    return key_table_find(&keyring->table, digest, key);
}

const struct key_attrs *keyring_find_account(const struct keyring *keyring, struct span name)
{
    return key_table_find_account(&keyring->table, name);
}

void keyring_note_account(struct keyring *keyring, struct span name)
{
    if (keyring->table.account_count < NEW_ACCOUNTS_MOST)
        new_accounts_note(keyring->new_accounts, name);
}

bool keyring_complete(const struct keyring *keyring)
{
    return keyring->complete;
}

bool keyring_forgets_secrets(const struct keyring *keyring)
{
    return keyring->forgets;
}

uint64_t keyring_read_ns(const struct keyring *keyring)
{
    return keyring->read_ns;
}

uint64_t keyring_tried_ns(const struct keyring *keyring)
{
    return keyring->tried_ns;
}

uint64_t keyring_lag_ns(const struct keyring *keyring)
{
    return keyring->lag_ns;
}

bool keyring_is_loading(const struct keyring *keyring)
{
    return keyring->loading;
}

bool keyring_is_lagging(const struct keyring *keyring)
{
    return keyring->lagging;
}

void keyring_note_lag(struct keyring *keyring)
{
    keyring->lagging = true;
}

uint32_t keyring_count(const struct keyring *keyring)
{
    return keyring->table.count;
}

uint32_t keyring_count_records(const struct keyring *keyring)
{
    return keyring->table.account_count;
}

size_t keyring_next_length(const struct keyring *keyring, size_t len)
{
    return keyring->next_length[len];
}

bool keyring_find_id(const struct keyring *keyring, uint64_t id, struct issued_key *key)
{
    return !id_is_account(id) && key_table_find_id(&keyring->table, id, key);
}

bool keyring_fits(const struct keyring *keyring, const struct config *config, struct error *error)
{
    if (key_table_fits(&keyring->table, config, clock_wall_ns() / NS_PER_S))
        return true;
    const enum key_result result = key_check_tiers(keyring->store, config, error);
    if (result == KEY_FAILED)
        error_format(error, "keys or accounts use a tier that this drops, as far as is known: %s",
                     error->text);
    return result == KEY_OK;
}
