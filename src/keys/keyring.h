/* Every issued key and account's record, in memory, for the workers to read on each request. A thread of its
 * own follows the store ten times a second, and sooner when asked.
 *
 * Reading is safe from any thread, takes no lock and writes nothing. What a lookup points to never changes
 * and lasts as long as the keyring, so a request may keep it for as long as it runs. */
#pragma once

#include "base/clock.h"
#include "keys/key_store.h"

enum { KEYRING_MOST = 1 << 26 }; /* keys and records */
enum { KEYRING_LONGEST_NOTED = 255 };

/* What a secret entitles its holder to, or what an account's record says. Keys with the same attrs share one
 * copy, which so stays in cache. */
struct key_attrs {
    /* A command may have read a newer file than the gateway has: treat an unknown tier as the default one,
     * and ignore an override of an unknown limit. */
    struct span tier;
    struct span account; /* may be empty; fit for a header's value */
    union {
        struct span scopes;    /* a key's */
        struct span time_zone; /* an account's */
    };
    /* The Unix time from which the secret is refused: the key's expiry or the end of a rotation's grace.
     * 0 if it is revoked, and UINT64_MAX for never. */
    uint64_t until_s;
    bool revoked, suspended;
    uint8_t billing_day, override_count;
    uint32_t resets;
    const struct limit_override *overrides;
    const struct time_zone *zone;        /* an account's, if it has one that this machine knows */
    const struct billing_cycle *changed; /* an account's, or NULL */
};

struct issued_key {
    uint64_t id;
    const struct key_attrs *attrs;
};

/* A secret that is known but not usable gets 401 in every mode. */
static inline bool issued_key_usable(const struct issued_key *key, uint64_t wall_s)
{
    return wall_s + clock_uncounted_ns() / NS_PER_S < key->attrs->until_s;
}

struct keyring;

/* Loads every key before it returns. If the store cannot be read, it logs why, starts with what it could
 * read, and keeps trying. */
struct keyring *keyring_new(struct key_store *store, struct error *error);
void keyring_free(struct keyring *keyring);

/* Looks up the digest_of a secret, current or former. */
bool keyring_find(const struct keyring *keyring, const struct digest *digest, struct issued_key *key);

/* NULL if it has no record. Next to free while no account has one. */
const struct key_attrs *keyring_find_account(const struct keyring *keyring, struct span name);

/* For an account that a token names and that has no record: see keys/new_accounts.h. It does not block. */
void keyring_note_account(struct keyring *keyring, struct span name);

/* False until it has once had every key, from the store or from a saved copy. Till then any secret that is
 * not found may be a key's, even a revoked one's. */
bool keyring_complete(const struct keyring *keyring);

/* Whether a key has been rotated so often that it may have forgotten secrets, all of them generated ones. */
bool keyring_forgets_secrets(const struct keyring *keyring);

/* The times that follow are steady ones, as in struct weir_time. */

/* When the latest catch-up that succeeded began, or 0. A later lookup sees all that was stored by then. */
uint64_t keyring_read_ns(const struct keyring *keyring);

/* The same for the latest that has ended in any way. */
uint64_t keyring_tried_ns(const struct keyring *keyring);

/* A change that has been acknowledged is here already, or has been in the store for this long. */
uint64_t keyring_lag_ns(const struct keyring *keyring);

/* Has a catch-up begin at `since_ns` or later, which is not in the future. It does not block, and however
 * often it is called, there are at most 500 a second. */
void keyring_ask(struct keyring *keyring, uint64_t since_ns);

/* Whether the catch-up under way has found changes. */
bool keyring_is_loading(const struct keyring *keyring);

/* True from a failed catch-up, or from keyring_note_lag, until one succeeds within keyring_lag_ns. */
bool keyring_is_lagging(const struct keyring *keyring);
void keyring_note_lag(struct keyring *keyring);

/* Revoked and expired keys count too. */
uint32_t keyring_count(const struct keyring *keyring);
uint32_t keyring_count_records(const struct keyring *keyring);

/* Notes an imported secret's length, which formats before 3 do not store. Cheap if it is known. */
void keyring_note_length(struct keyring *keyring, size_t len);

/* The least length above `len` that an imported secret has, up to KEYRING_LONGEST_NOTED; or 0. */
size_t keyring_next_length(const struct keyring *keyring, size_t len);

/* A key with the attrs of its current secret. Its name is in the store: see key_show. */
bool keyring_find_id(const struct keyring *keyring, uint64_t id, struct issued_key *key);

/* False, and why, if accounts or keys that still work are in a tier that `config` lacks. Only to confirm that
 * does it read the store, and block. */
bool keyring_fits(const struct keyring *keyring, const struct config *config, struct error *error);

/* Catches up with the store now, and blocks meanwhile. For whoever has just changed a key in this process.
 */
void keyring_refresh(struct keyring *keyring);
