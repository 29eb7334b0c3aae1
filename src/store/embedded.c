/* The embedded backend: a file or two for each kind of data, in data_dir. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "audit/sqlite/trail.h"
#include "bans/sqlite/store.h"
#include "budgets/budgets.h"
#include "db/sqlite/sql.h"
#include "keys/sqlite/key_store.h"
#include "replies/sqlite/records.h"
#include "statements/spool.h"
#include "statements/sqlite/store.h"
#include "store/store.h"
#include "usage/sqlite/history.h"
#include "webhooks/sqlite/outbox.h"

static void close_store(struct store *store)
{
    if (store->budgets)
        store->budgets->ops->close(store->budgets);
    if (store->history)
        sqlite_history_free(store->history);
    spool_free(store->spool);
    sqlite_statements_free(store->statements);
    sqlite_records_free(store->records);
    sqlite_outbox_free(store->outbox);
    sqlite_trail_free(store->trail);
    sqlite_bans_free(store->bans);
    sqlite_keys_free(store->keys);
    free(store);
}

static bool open_backends(struct store *store, const struct config *config, bool serving, struct error *error)
{
    const char *folder = config->data_dir;
    store->keys = sqlite_keys_new(folder, serving, error);
    if (!store->keys)
        return false;
    store->bans = sqlite_bans_new(folder, serving, error);
    if (!store->bans)
        return false;
    store->trail = sqlite_trail_new(folder, serving, error);
    if (!store->trail)
        return false;
    store->history = sqlite_history_new(folder, serving, error);
    if (!store->history)
        return false;
    store->statements = sqlite_statements_new(folder, serving, error);
    store->spool = store->statements ? spool_new(folder, store->statements, serving, error) : NULL;
    if (!store->spool)
        return false;
    store->records = serving ? sqlite_records_new(folder, error) : NULL;
    if (serving && !store->records)
        return false;
    if (!(store->outbox = sqlite_outbox_new(folder, error)))
        return false;
    store->budgets = budgets_open_embedded(folder, serving, config->memory_bytes, error);
    return store->budgets != NULL;
}

bool store_is_half_restored(const char *data_dir)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" STORE_RESTORE_FOLDER, data_dir);
    return access(path, F_OK) == 0;
}

struct store *store_open_embedded(const struct config *config, enum store_role role, struct error *error)
{
    if (store_is_half_restored(config->data_dir)) {
        error_format(error,
                     "a restore into %s has not finished; if it was interrupted, run weir restore again",
                     config->data_dir);
        return NULL;
    }
    if (role == STORE_BACKUP || role == STORE_RESTORE)
        sql_keep_formats();
    struct store *store = calloc(1, sizeof *store);
    if (!store) {
        error_format(error, "out of memory");
        return NULL;
    }
    store->close = close_store;
    if (open_backends(store, config, role == STORE_GATEWAY, error))
        return store;
    close_store(store);
    return NULL;
}
