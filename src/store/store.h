/* Everything that outlives the process: each kind of data, opened together on one backend, embedded or
 * shared. Each kind is a small table of functions, and nothing above store/ knows which backend fills it. */
#pragma once

#include "keys/ops.h"

struct config;

enum store_role {
    /* Holds data_dir until closed, so that a second gateway on it is refused. A damaged file or a full disk
     * does not fail the opening: it is logged, and what needs that file fails until it is mended. */
    STORE_GATEWAY,
    /* Works whether or not a gateway runs, and touches only the files that it uses. */
    STORE_COMMAND,
    /* As a command, but what an older version stored stays in its format. */
    STORE_BACKUP,
    /* The same, and it also opens a shared store whose restore was interrupted. */
    STORE_RESTORE,
};

/* Each kind of data is also a part in backup/parts.h. */
struct store {
    struct key_store *keys;             /* keys/key_store.h */
    struct ban_store *bans;             /* bans/store.h */
    struct trail *trail;                /* audit/trail.h */
    struct budgets *budgets;            /* budgets/budgets.h */
    struct record_store *records;       /* replies/records.h; NULL in a command */
    struct history *history;            /* usage/history.h */
    struct statement_store *statements; /* statements/store.h */
    struct spool *spool;                /* statements/spool.h; NULL in a fleet's command */
    struct outbox *outbox;              /* webhooks/outbox.h */
    void (*close)(struct store *store);
    struct redis_keyspace *keyspace; /* NULL in an embedded store */

    /* A gateway's. */
    struct clock_watcher *clock; /* NULL in a command */
    struct ban_store *ban_copy;  /* in a fleet; else NULL */
    struct outbox *spare_outbox; /* in a fleet, the one in data_dir; else NULL */
    int lock;                    /* the descriptor that holds data_dir */
};

/* Opens the backend that `config` names, creating data_dir if need be. Keeps no pointer into `config`.
 * It also sets this process's clocks: see store/clock_watcher.h. */
struct store *store_open(const struct config *config, enum store_role role, struct error *error);

/* Whether there may be anything stored. Lets a command that only reads avoid creating data_dir. */
bool store_exists(const struct config *config);

/* Refills a key's budgets and lifts the bans that its limits set. The results are as in keys/ops.h. */
enum key_result store_reset_key(struct store *store, uint64_t id, json_t **json, struct error *error);

/* The same for the budgets and bans that are counted by an account. */
enum key_result store_reset_account(struct store *store, struct span name, json_t **json,
                                    struct error *error);

/* Saves and frees them all. Their clients and the keyring must be gone by then. Accepts NULL. */
void store_close(struct store *store);

/* In data_dir while a restore puts its files in place. */
#define STORE_RESTORE_FOLDER "restore.unfinished"

/* Whether that was interrupted. The embedded store then does not open. */
bool store_is_half_restored(const char *data_dir);

/* The backends, for store/ and backup/. A shared store that is down opens only for a gateway. */
struct store *store_open_embedded(const struct config *config, enum store_role role, struct error *error);
struct store *store_open_shared(const struct config *config, enum store_role role, struct error *error);
