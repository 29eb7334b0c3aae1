/* Everything that outlives the process, behind four facets. Each facet is a small table of functions with a
 * header of its own, and each backend implements all four in a folder of its own. Nothing above store/ knows
 * which backend is in use. */
#pragma once

#include "keys/ops.h"

struct config;

enum store_role {
    /* Holds data_dir until closed, so that a second gateway on it is refused. A damaged file or a full disk
     * does not fail the opening: it is logged, and what needs that file fails until it is mended. */
    STORE_GATEWAY,
    /* Works whether or not a gateway runs, and touches only the files that it uses. */
    STORE_COMMAND,
};

struct store {
    struct key_store *keys;       /* keys/key_store.h */
    struct budgets *budgets;      /* budgets/budgets.h */
    struct record_store *records; /* replies/records.h; NULL in a command */
    struct history *history;      /* usage/history.h */
    void (*close)(struct store *store);

    /* store_open's. */
    int lock;                    /* the descriptor that holds data_dir, or -1 */
    struct clock_watcher *clock; /* NULL in a command */
};

/* Opens the backend that `config` names, creating data_dir if need be. Keeps no pointer into `config`.
 * It also sets this process's clocks: see store/clock_watcher.h. */
struct store *store_open(const struct config *config, enum store_role role, struct error *error);

/* Whether there may be anything stored. Lets a command that only reads avoid creating data_dir. */
bool store_exists(const struct config *config);

/* Refills a key's budgets and lifts its bans. The results are as in keys/ops.h. */
enum key_result store_reset_key(struct store *store, uint64_t id, json_t **json, struct error *error);

/* Saves and frees every base. Their ports and the keyring must be gone by then. Accepts NULL. */
void store_close(struct store *store);
