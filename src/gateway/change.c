/* Putting a configuration in force. All that can fail is done before anything changes. */
#include <stdlib.h>

#include "base/log.h"
#include "budgets/budgets.h"
#include "config/describe.h"
#include "gateway/server.h"
#include "store/store.h"
#include "usage/usage.h"
#include "webhooks/notifier.h"

bool change_prepare(struct change *change, struct server *server, struct loaded_config *loaded,
                    struct error *error)
{
    *change = (struct change){loaded_config_hold(loaded),
                              calloc(server->worker_count, sizeof(struct generation *))};
    loaded->series = usage_number_series(server->services.usage, loaded->config);
    bool ready = change->generations && loaded->series;
    if (!ready)
        error_format(error, "out of memory");
    for (size_t i = 0; ready && i < server->worker_count; i++)
        ready = (change->generations[i] = generation_new(loaded, server->workers[i]->proxy, error));
    if (ready && listeners_prepare(&server->listeners, loaded->config, error))
        return true;
    change_abandon(change, server);
    return false;
}

void change_abandon(struct change *change, struct server *server)
{
    listeners_abandon(&server->listeners);
    for (size_t i = 0; change->generations && i < server->worker_count; i++)
        generation_release(change->generations[i]);
    free(change->generations);
    loaded_config_release(change->loaded);
}

static bool open_access_log(struct server *server, const char *path, struct error *error)
{
    /* Only at start-up may a pipe be waited for, as log_new does. */
    if (path && !server->access_log &&
        !(server->access_log = log_new(server->loaded ? "/dev/null" : path, error)))
        return false;
    return !server->access_log || log_reopen(server->access_log, path ? path : "/dev/null", error);
}

/* Opening them again is also how they are rotated. */
static bool open_logs(struct server *server, const struct config *config, struct error *error)
{
    if (!open_access_log(server, config->access_log_path, error))
        return false;
    if (log_reopen(server->log, config->log_path, error))
        return true;
    if (server->loaded)
        open_access_log(server, server->loaded->config->access_log_path, &(struct error){0});
    return false;
}

/* Takes over the generation. */
static void adopt(struct worker *worker, void *generation)
{
    flood_release_all(&worker->flood); /* while the limits that refused them are still in force */
    generation_inherit(generation, worker->generation);
    generation_release(worker->generation);
    worker->generation = generation;
    proxy_set_limits(worker->proxy, &worker->generation->loaded->limits);
}

bool change_commit(struct change *change, struct server *server, struct error *error)
{
    const struct config *config = change->loaded->config;
    struct gates *gates = &server->services.gates;
    if (!gates_hold(gates, config, server->services.store, &change->loaded->gates, error) ||
        !open_logs(server, config, error)) {
        change_abandon(change, server);
        return false;
    }
    gates_configure(gates, config, change->loaded->gates);
    notifier_configure(server->services.notifier, config->webhook);
    for (size_t i = 0; i < server->worker_count; i++)
        worker_run(server->workers[i], adopt, change->generations[i]);
    free(change->generations);
    weir_limiter_set_memory(server->services.store->budgets->limiter, config->memory_bytes);
    usage_log_to(server->services.usage, server->log, config->access_log_path ? server->access_log : NULL);
    if (server->loaded)
        server->token_digest = admin_read_token(server->services.admin, config);
    if (config_believes_no_proxy(config))
        log_warn(NO_TRUSTED_PROXIES);
    listeners_commit(&server->listeners);
    loaded_config_release(server->loaded);
    server->loaded = change->loaded;
    return true;
}
