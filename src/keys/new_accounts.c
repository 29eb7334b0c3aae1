#include "keys/new_accounts.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/periodic.h"
#include "keys/account.h"

enum { SLOTS = 1024, PROBES = 16, IDLE_MS = 60000, RETRY_MS = 1000 };

struct new_accounts {
    struct key_store *store;
    struct keyring *keyring;
    struct periodic writer;
    atomic_bool woken;
    /* A worker takes a slot by setting its hash, and hands it over by setting the length. The writer frees it
     * in the opposite order. */
    _Atomic uint64_t hashes[SLOTS];
    _Atomic uint8_t lengths[SLOTS];
    char names[SLOTS][KEY_TEXT_MOST];

    /* The writer's. */
    uint16_t batch[SLOTS];
};

void new_accounts_note(struct new_accounts *accounts, struct span name)
{
    const uint64_t hash = hash_span(name, hash_seed) | 1;
    struct error unfit;
    for (size_t probe = 0; probe < PROBES; probe++) {
        const size_t slot = ((hash >> 1) + probe) % SLOTS;
        uint64_t held = accounts->hashes[slot];
        if (!held && !account_check_name(name, &unfit))
            return;
        if (!held && atomic_compare_exchange_strong(&accounts->hashes[slot], &held, hash)) {
            put_span(accounts->names[slot], name);
            accounts->lengths[slot] = (uint8_t)name.len;
            if (!atomic_exchange(&accounts->woken, true))
                periodic_wake(&accounts->writer);
            return;
        }
        if (held == hash)
            return;
    }
}

static struct span name_in(const struct new_accounts *accounts, size_t slot)
{
    return (struct span){accounts->names[slot], accounts->lengths[slot]};
}

static void free_slot(struct new_accounts *accounts, size_t slot)
{
    accounts->lengths[slot] = 0;
    accounts->hashes[slot] = 0;
}

static void fetch(void *context, size_t position, struct key *record)
{
    const struct new_accounts *accounts = context;
    *record = account_blank_record(name_in(accounts, accounts->batch[position]));
}

/* Frees the slots of the accounts that have a record by now, and returns how many others there are. */
static size_t gather(struct new_accounts *accounts)
{
    size_t count = 0;
    for (size_t slot = 0; slot < SLOTS; slot++) {
        if (!accounts->lengths[slot])
            continue;
        if (keyring_find_account(accounts->keyring, name_in(accounts, slot)))
            free_slot(accounts, slot);
        else
            accounts->batch[count++] = (uint16_t)slot;
    }
    return count;
}

static unsigned write_batch(void *context)
{
    struct new_accounts *accounts = context;
    accounts->woken = false; /* before the slots are read, as a worker sets it after */
    const struct key_batch batch = {gather(accounts), fetch, accounts, .generated = true};
    if (!batch.count)
        return IDLE_MS;
    struct error ignored; /* whoever else uses the store logs its failures */
    size_t taken;
    const enum key_result result = accounts->store->add(accounts->store, &batch, &taken, &ignored);
    if (result == KEY_FAILED) {
        accounts->woken = true;
        return RETRY_MS;
    }
    keyring_refresh(accounts->keyring);
    for (size_t i = 0; i < batch.count; i++)
        if (result == KEY_OK || i == taken) /* else another gateway was first with one, and none was added */
            free_slot(accounts, accounts->batch[i]);
    return 0;
}

struct new_accounts *new_accounts_new(struct key_store *store, struct keyring *keyring)
{
    struct new_accounts *accounts = calloc(1, sizeof *accounts);
    if (!accounts)
        return NULL;
    accounts->store = store;
    accounts->keyring = keyring;
    if (periodic_start(&accounts->writer, write_batch, accounts)) {
        pthread_setname_np(accounts->writer.thread, "weir-accounts");
        return accounts;
    }
    free(accounts);
    return NULL;
}

void new_accounts_free(struct new_accounts *accounts)
{
    if (accounts)
        periodic_stop(&accounts->writer);
    free(accounts);
}
