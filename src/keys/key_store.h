/* What a backend implements for keys. It keeps keys, and accounts' records as if they were keys, and
 * knows none of their rules.
 * Commands and the admin API use keys/ops.h, and workers keys/keyring.h.
 *
 * Every call blocks, and is safe from any thread. A key passed to a callback lasts until it returns, and a
 * callback does not call the store. Keys are never deleted. */
#pragma once

#include "keys/key.h"

enum key_result {
    KEY_OK,
    KEY_NOT_FOUND,
    KEY_INVALID,  /* the request is mistaken */
    KEY_CONFLICT, /* the secret is already stored, or the key's state forbids the change */
    KEY_FAILED,   /* the store could not do it */
};

/* As error_set, but it is `result`. */
#define key_error(result, error, ...) (error_format(error, __VA_ARGS__), result)

struct key_visitor {
    bool (*visit)(void *context, const struct key *key); /* false stops the walk, which is no failure */
    void *context;
};

/* Keys to add together. Each is fetched by its position, perhaps more than
 * once, so that a million of them need not be laid out at once. */
struct key_batch {
    size_t count;
    void (*fetch)(void *context, size_t position, struct key *key);
    void *context;
    bool generated; /* Weir made their secrets, so a gateway that lacks one asks the store */
    bool rotated;   /* they may have former secrets, as those from a backup do */
};

/* A `fetch` whose context is an array of keys. */
static inline void key_fetch_from_array(void *keys, size_t position, struct key *key)
{
    *key = ((const struct key *)keys)[position];
}

/* Changes a key in place, with spans that last until `update` returns. Anything but KEY_OK abandons the
 * change. It runs again, on a fresh copy, if the backend lost a race. */
struct key_editor {
    enum key_result (*edit)(void *context, struct key *key, struct error *error);
    void *context;
};

struct key_store {
    /* Adds all or none. On KEY_CONFLICT, `*taken` is the position of a key whose secret is already stored or
     * comes earlier in the batch. */
    enum key_result (*add)(struct key_store *store, const struct key_batch *batch, size_t *taken,
                           struct error *error);

    /* Reads, edits and writes one key as a single step. */
    enum key_result (*update)(struct key_store *store, uint64_t id, struct key_editor editor,
                              struct error *error);

    enum key_result (*get)(struct key_store *store, uint64_t id, struct key_visitor visitor,
                           struct error *error);

    /* The id of the key that has, or once had, this secret. */
    enum key_result (*identify)(struct key_store *store, const struct digest *digest, uint64_t *id,
                                struct error *error);

    /* Visits keys from the newest to the oldest. `*cursor` starts at 0. If the visitor stops, it is left
     * where a later call resumes with the key that was refused; at the end it is 0. A store that is
     * being followed may show the keys as of the latest `changes`. */
    bool (*scan)(struct key_store *store, uint64_t *cursor, struct key_visitor visitor, struct error *error);

    /* Visits every key added or changed since `*revision`, which starts at 0, and advances it unless the
     * walk was cut short. A key may be visited again unchanged. Cheap when nothing has changed. A store
     * has one such follower. */
    bool (*changes)(struct key_store *store, uint64_t *revision, struct key_visitor visitor,
                    struct error *error);

    bool (*count)(struct key_store *store, uint64_t *count, struct error *error);

    /* A change is acknowledged only after this long in the store, or once the gateway has read it. So a
     * gateway whose `changes` began less than this long ago has every change that was acknowledged. */
    unsigned lag_ms;

    /* `changes` has visited a saved copy of every key, even if it then failed. */
    bool resumed;
};
