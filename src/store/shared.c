/* The shared backend: Redis or Valkey. */
#include <stdlib.h>

#include "audit/redis/trail.h"
#include "bans/redis/store.h"
#include "bans/sqlite/store.h"
#include "base/log.h"
#include "budgets/redis/budgets.h"
#include "config/arena.h"
#include "keys/redis/key_store.h"
#include "replies/redis/records.h"
#include "statements/redis/store.h"
#include "statements/spool.h"
#include "store/replacement.h"
#include "store/store.h"
#include "usage/redis/history.h"
#include "webhooks/redis/outbox.h"
#include "webhooks/sqlite/outbox.h"

struct redis_store {
    struct store store;
    struct arena *arena; /* holds what `settings` points to */
    struct store_settings settings;
    struct redis_keyspace keyspace;
    struct redis_keys keys;
    struct redis_bans bans;
    struct redis_trail trail;
    struct redis_records records;
    struct redis_history history;
    struct redis_outbox outbox;
    struct redis_statements statements;
};

static void close_store(struct store *store)
{
    struct redis_store *self = CONTAINER_OF(store, struct redis_store, store);
    if (store->budgets)
        store->budgets->ops->close(store->budgets);
    spool_free(store->spool);
    redis_records_fini(&self->records);
    sqlite_outbox_free(store->spare_outbox);
    sqlite_bans_free(store->ban_copy);
    redis_keys_fini(&self->keys);
    redis_client_free(self->keyspace.client);
    arena_free(self->arena);
    free(self);
}

static bool open_keyspace(struct redis_store *self, bool serving, struct error *error)
{
    struct redis_keyspace *keyspace = &self->keyspace;
    if (!redis_settings_keep(&self->settings, self->arena))
        return error_set(error, "out of memory");
    keyspace->prefix = self->settings.prefix;
    keyspace->warns = serving;
    keyspace->client = redis_client_new(&self->settings, error);
    if (!keyspace->client)
        return false;
    const enum redis_check check = redis_keyspace_check(keyspace, error);
    if (check != REDIS_UNREACHABLE || !serving)
        return check == REDIS_OURS;
    log_error("starting without the store, and waiting for it: %s", error->text);
    return true;
}

static bool open_backends(struct redis_store *self, const struct config *config, bool serving,
                          struct error *error)
{
    struct store *store = &self->store;
    if (serving && self->keyspace.checked)
        replacement_follow(&self->keyspace, config->data_dir);
    redis_keys_init(&self->keys, &self->keyspace);
    redis_bans_init(&self->bans, &self->keyspace);
    redis_trail_init(&self->trail, &self->keyspace);
    redis_history_init(&self->history, &self->keyspace);
    redis_statements_init(&self->statements, &self->keyspace);
    redis_outbox_init(&self->outbox, &self->keyspace);
    store->outbox = &self->outbox.base;
    store->keys = &self->keys.base;
    store->bans = &self->bans.base;
    store->trail = &self->trail.base;
    store->records = serving ? &self->records.base : NULL;
    store->history = &self->history.base;
    store->statements = &self->statements.base;
    if (serving && !(store->spool = spool_new(config->data_dir, store->statements, true, error)))
        return false;
    if (serving && !key_copy_open(&self->keys.copy, config, error))
        return false;
    if (serving && !(store->ban_copy = sqlite_ban_copy_new(config->data_dir, self->keys.copy.store, error)))
        return false;
    if (serving && !(store->spare_outbox = sqlite_outbox_new(config->data_dir, error)))
        return false;
    store->budgets = redis_budgets_open(config, &self->keyspace, serving, error);
    return store->budgets &&
           (!serving || redis_records_init(&self->records, &self->keyspace, &self->settings, error));
}

struct store *store_open_shared(const struct config *config, enum store_role role, struct error *error)
{
    struct redis_store *self = calloc(1, sizeof *self);
    if (!self) {
        error_format(error, "out of memory");
        return NULL;
    }
    const bool serving = role == STORE_GATEWAY;
    self->store = (struct store){.close = close_store, .keyspace = &self->keyspace};
    self->arena = arena_new();
    self->settings = config->store;
    self->keyspace.keeps_format = role == STORE_BACKUP || role == STORE_RESTORE;
    self->keyspace.restores = role == STORE_RESTORE;
    if (open_keyspace(self, serving, error) && open_backends(self, config, serving, error))
        return &self->store;
    close_store(&self->store);
    return NULL;
}
