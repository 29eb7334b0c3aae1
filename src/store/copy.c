#include <unistd.h>

#include "bans/store.h"
#include "budgets/redis/budgets.h"
#include "db/data_dir.h"
#include "keys/redis/key_store.h"
#include "replies/redis/records.h"
#include "replies/sqlite/records.h"
#include "statements/redis/store.h"
#include "statements/spool.h"
#include "statements/sqlite/store.h"
#include "store/clock_watcher.h"
#include "store/store.h"
#include "usage/redis/history.h"

struct restoring {
    struct redis_keyspace *keyspace;
    uint64_t *added;
};

static bool restore_record(void *context, const struct record_query *record, struct error *error)
{
    const struct restoring *restoring = context;
    return redis_records_restore(restoring->keyspace, record, restoring->added, error);
}

static bool copy_bans(struct ban_store *from, struct ban_store *to, uint64_t *added, struct error *error)
{
    struct buf text = {0};
    struct span lines;
    size_t merged = 0;
    const bool ok = bans_read(from, &text, &lines, error) && bans_merge(to, lines, &merged, error);
    *added = merged;
    buf_fini(&text);
    return ok;
}

static bool copy_statements(struct store *from, struct redis_keyspace *to, uint64_t *added,
                            struct error *error)
{
    uint64_t origin;
    return spool_apply(from->spool, 0, error) && sqlite_statements_origin(from->statements, &origin, error) &&
           redis_statements_copy(to, from->statements, origin, added, error);
}

static bool copy_all(const struct config *config, struct store *from, struct redis_keyspace *to,
                     struct store_copied *copied, struct error *error)
{
    return redis_keys_copy(to, from->keys, false, &copied->keys, error) &&
           redis_keys_copy(to, from->keys, true, &copied->accounts, error) &&
           copy_statements(from, to, &copied->statements, error) &&
           redis_budgets_copy(to, config->data_dir, &copied->subjects, error) &&
           sqlite_records_each(config->data_dir, restore_record, &(struct restoring){to, &copied->records},
                               error) &&
           redis_history_copy(to, from->history, &copied->pages, error);
}

bool store_copy(const struct config *config, struct store_copied *copied, struct error *error)
{
    *copied = (struct store_copied){0};
    if (access(config->data_dir, F_OK) != 0)
        return error_set(error, "there is no folder %s to copy from; name the gateway's with --data-dir",
                         config->data_dir);
    const int lock = data_dir_lock(config->data_dir, error);
    if (lock < 0)
        return false;
    clock_watcher_consult(config->data_dir);
    struct store *from = store_open_embedded(config, STORE_COMMAND, error);
    struct store *to = from ? store_open_shared(config, STORE_COMMAND, error) : NULL;
    const bool ok = to && copy_bans(from->bans, to->bans, &copied->bans, error) &&
                    copy_all(config, from, to->keyspace, copied, error);
    store_close(to);
    store_close(from);
    close(lock);
    return ok;
}
