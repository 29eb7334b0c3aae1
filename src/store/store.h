/* Everything that outlives the process, behind four facets. Each facet is a small table of functions with a
 * header of its own, and each backend implements all four in a folder of its own. Nothing above store/ knows
 * which backend is in use. */
#pragma once

#include "base/error.h"

struct config;

enum store_role {
    /* Holds data_dir until closed, so that a second gateway on it is refused. A damaged file or a full disk
     * does not fail the opening: it is logged, and what needs that file fails until it is mended. */
    STORE_GATEWAY,
    /* Works whether or not a gateway runs, and touches only the files that it uses. */
    STORE_COMMAND,
};

struct store {
    struct key_store *keys;       /* store/keys.h */
    struct budgets *budgets;      /* store/budgets.h */
    struct record_store *records; /* store/records.h; NULL in a command */
    struct history *history;      /* store/history.h */
    void (*close)(struct store *store);

    /* store_open's. */
    int lock;                   /* the descriptor that holds data_dir, or -1 */
    struct clock_keeper *clock; /* NULL in a command */
};

/* Opens the backend that `config` names, creating data_dir if need be. Keeps no pointer into `config`.
 * It also sets this process's clocks: see store/clock_keeper.h. */
struct store *store_open(const struct config *config, enum store_role role, struct error *error);

/* Whether there may be anything stored. Lets a command that only reads avoid creating data_dir. */
bool store_exists(const struct config *config);

/* Saves and frees every facet. Their ports and the keyring must be gone by then. Accepts NULL. */
void store_close(struct store *store);
