#include "store/store.h"

#include <errno.h>
#include <unistd.h>

#include "budgets/budgets.h"
#include "config/config.h"
#include "db/data_dir.h"
#include "keys/account.h"
#include "policy/subject.h"
#include "store/clock_watcher.h"
#include "store/in_use.h"

static struct store *open_backend(const struct config *config, enum store_role role, struct error *error)
{
    if (config->store.kind == STORE_EMBEDDED)
        return store_open_embedded(config, role, error);
    return store_open_shared(config, role, error);
}

static struct store *open_for_gateway(const struct config *config, struct error *error)
{
    const bool shared = config->store.kind != STORE_EMBEDDED;
    const int lock = data_dir_lock(config->data_dir, error);
    if (lock < 0)
        return NULL;
    struct clock_watcher *clock = clock_watcher_new(config->data_dir, shared, error);
    struct store *store = clock ? open_backend(config, STORE_GATEWAY, error) : NULL;
    if (!store) {
        clock_watcher_free(clock);
        close(lock);
        return NULL;
    }
    store_note_use(config);
    store->lock = lock;
    store->clock = clock;
    if (clock_watcher_start(clock, store, error))
        return store;
    store_close(store);
    return NULL;
}

struct store *store_open(const struct config *config, enum store_role role, struct error *error)
{
    const bool needs_folder = role == STORE_GATEWAY || config->store.kind == STORE_EMBEDDED;
    if (needs_folder && !data_dir_prepare(config->data_dir, error))
        return NULL;
    if (role == STORE_GATEWAY)
        return open_for_gateway(config, error);
    if (!store_check_use(config, error))
        return NULL;
    clock_watcher_consult(config->data_dir);
    return open_backend(config, role, error);
}

bool store_exists(const struct config *config)
{
    return config->store.kind != STORE_EMBEDDED || access(config->data_dir, F_OK) == 0 || errno != ENOENT;
}

/* The budgets come first, as they can be refilled even when the disk is full. */
enum key_result store_reset_key(struct store *store, uint64_t id, json_t **json, struct error *error)
{
    const enum key_result found = key_show(store->keys, id, json, error);
    if (found != KEY_OK)
        return found;
    json_decref(*json);
    *json = NULL;
    if (!budgets_reset_key(store->budgets, id, error))
        return KEY_FAILED;
    return key_count_reset(store->keys, id, json, error);
}

enum key_result store_reset_account(struct store *store, struct span name, json_t **json, struct error *error)
{
    *json = NULL;
    if (!account_check_name(name, error))
        return KEY_INVALID;
    struct buf subject = {0};
    account_subject(&subject, name);
    const bool refilled = subject.failed ? error_set(error, "out of memory")
                                         : budgets_reset_subject(store->budgets, buf_span(&subject), error);
    buf_fini(&subject);
    return refilled ? account_count_reset(store->keys, name, json, error) : KEY_FAILED;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    const int lock = store->clock ? store->lock : -1;
    clock_watcher_free(store->clock);
    store->close(store);
    if (lock >= 0)
        close(lock);
}
