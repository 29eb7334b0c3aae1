#include "gateway/server.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>

#include "admin/admin.h"
#include "admin/waiting.h"
#include "base/file.h"
#include "base/log.h"
#include "budgets/budgets.h"
#include "gateway/control.h"
#include "gateway/waiting.h"
#include "keys/keyring.h"
#include "net/net.h"
#include "statements/flusher.h"
#include "store/store.h"
#include "usage/usage.h"
#include "webhooks/notifier.h"

/* Left to itself, the C library raises both of these to keep tens of megabytes that were once in use. */
enum { MAPPED_BYTES = 384 << 10, KEPT_FREE_BYTES = 4 << 20 };

static struct admin_view acquire_view(void *context)
{
    struct loaded_config *loaded = loaded_config_hold(((struct server *)context)->loaded);
    return (struct admin_view){loaded->config, loaded->policy, loaded};
}

static void release_view(void *context, struct admin_view view)
{
    (void)context;
    loaded_config_release(view.generation);
}

static void reload(void *context, struct exchange *exchange, reload_answer *answer,
                   const struct audit_actor *actor)
{
    reload_ask(context, exchange, answer, actor);
}

static struct admin_host_stats read_stats(void *context)
{
    struct server *server = context;
    return (struct admin_host_stats){
        .shares = shares_stats(server->services.shares),
        .deferred = atomic_load(&server->services.floods.deferred),
        .deferrals = atomic_load(&server->services.floods.deferrals),
        .reloads = server->reloader.successes,
        .idempotent = server->services.idempotent,
        .jwt = server->services.jwks.counters,
        .failed_reloads = server->reloader.failures,
        .log_lines_dropped =
            log_dropped(server->log) + (server->access_log ? log_dropped(server->access_log) : 0),
    };
}

static struct capacity_state read_capacity(const struct admin_view *view, size_t upstream)
{
    return gate_read(((struct loaded_config *)view->generation)->gates[upstream]);
}

static void count_waiting(void *context, struct waiting_tally *tally)
{
    struct server *server = context;
    for (size_t i = 0; i < server->worker_count; i++)
        worker_run(server->workers[i], worker_count_waiting, tally);
}

static void on_signal(uv_signal_t *handle, int number)
{
    if (number == SIGHUP)
        reload_ask(handle->data, NULL, NULL, NULL);
    else
        server_drain(handle->data);
}

/* A signal that comes during start-up is acted on once the loop runs. */
static void watch_signals(struct server *server)
{
    static const int numbers[COUNT_OF(server->signals)] = {SIGHUP, SIGTERM, SIGINT};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
}

static void wait_for_overage(void *context)
{
    const struct services *services = context;
    totals_catch_up(services->totals);
}

static bool open_services(struct server *server, struct error *error)
{
    struct services *services = &server->services;
    if (!(services->usage = usage_new(services->store->history, services->keyring, error)))
        return false;
    const struct statement_source source = {usage_take_statements, services->usage, wait_for_overage,
                                            services};
    if (!(services->flusher =
              flusher_new(source, services->store->spool, services->store->statements, error)))
        return false;
    services->bans =
        ban_follower_new(services->store->bans, services->store->ban_copy, services->keyring, error);
    if (!services->bans)
        return false;
    const struct store *store = services->store;
    services->notifier = notifier_new(
        (struct notifier_sources){store->outbox, store->spare_outbox, store->keys, services->bans}, error);
    if (services->notifier)
        services->totals = totals_new(services, server->first->config->data_dir, error);
    if (!services->totals)
        return false;
    if (!(server->auditor = auditor_new(store->trail, server->log, server->first->config->data_dir, error)))
        return false;
    const struct admin_host host = {
        .store = services->store,
        .keyring = services->keyring,
        .bans = services->bans,
        .usage = services->usage,
        .webhook_stats = notifier_stats(services->notifier),
        .flusher = services->flusher,
        .log = server->log,
        .context = server,
        .acquire = acquire_view,
        .release = release_view,
        .reload = reload,
        .stats = read_stats,
        .read_capacity = read_capacity,
        .count_waiting = count_waiting,
    };
    services->admin = admin_new(&host, error);
    return services->admin;
}

static bool start_workers(struct server *server, struct error *error)
{
    const size_t count = config_worker_count(server->first->config);
    server->workers = calloc(count, sizeof(struct worker *));
    server->net = net_new(&server->loop);
    server->services.shares = shares_new();
    server->admin_shares = shares_new();
    server->proxy = server->net ? proxy_new(server->net, server->admin_shares) : NULL;
    if (!server->workers || !server->proxy)
        return error_set(error, "out of memory");
    struct proxy_limits admin_limits = proxy_default_limits;
    admin_limits.sockets = admin_sockets();
    proxy_set_limits(server->proxy, &admin_limits);
    for (; server->worker_count < count; server->worker_count++)
        if (!(server->workers[server->worker_count] = worker_new(&server->services, error)))
            return false;
    return true;
}

static bool start(struct server *server, struct config *config, bool *mistake, struct error *error)
{
    struct store *store = NULL;
    if ((server->log = log_new(config->log_path, error))) {
        log_notices_to(server->log);
        store = server->services.store = store_open(config, STORE_GATEWAY, error);
    }
    struct keyring *keyring = server->services.keyring = store ? keyring_new(store->keys, error) : NULL;
    *mistake = keyring && !keyring_fits(keyring, config, error);
    if (!keyring || *mistake) {
        config_free(config);
        return false;
    }
    server->first = loaded_config_new(config, store->budgets->limiter, &server->services.jwks, error);
    if (!server->first || !open_services(server, error) || !start_workers(server, error))
        return false;
    server->listeners = (struct listeners){server->workers, server->worker_count, server->proxy,
                                           .admin = server->services.admin};
    socket_store_init(&server->listeners.store);
    control_open(server);
    /* Before any port opens: whoever waits for one may then read the token's file. */
    server->token_digest = admin_read_token(server->services.admin, config);
    struct change change;
    if (!change_prepare(&change, server, server->first, error) || !change_commit(&change, server, error))
        return false;
    auditor_record_config(server->auditor, config, server->token_digest, audit_own_actor("start"), false);
    return true;
}

struct server *server_new(const struct config_source *source, struct config *config, bool *mistake,
                          struct error *error)
{
    file_raise_limit();
    mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_FREE_BYTES);
    *mistake = false;
    struct server *server = calloc(1, sizeof *server);
    const int status = server ? uv_loop_init(&server->loop) : UV_ENOMEM;
    if (status != 0) {
        error_format(error, "cannot start: %s", uv_strerror(status));
        config_free(config);
        free(server);
        return NULL;
    }
    server->source = *source;
    server->control_folder = -1;
    uv_timer_init(&server->loop, &server->drain.timer);
    waitlist_init(&server->services.waitlist);
    gates_init(&server->services.gates);
    jwks_sources_init(&server->services.jwks);
    reload_init(server);
    watch_signals(server);
    if (start(server, config, mistake, error))
        return server;
    server_free(server);
    return NULL;
}

void server_run(struct server *server)
{
    uv_run(&server->loop, UV_RUN_DEFAULT);
}

static void close_loop(struct server *server)
{
    proxy_free(server->proxy);
    net_free(server->net);
    for (size_t i = 0; i < COUNT_OF(server->signals); i++) {
        const int number = server->signals[i].signum;
        uv_close((uv_handle_t *)&server->signals[i], NULL);
        signal(number, SIG_IGN); /* libuv has restored the default, and the logs are not yet written */
    }
    uv_close((uv_handle_t *)&server->drain.timer, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
}

void server_free(struct server *server)
{
    struct services *services = &server->services;
    server->stopping = true;
    reload_close(server);
    proxy_end(server->proxy);
    control_close(server);
    while (server->worker_count)
        worker_free(server->workers[--server->worker_count]);
    listeners_fini(&server->listeners);
    admin_free(services->admin);
    auditor_free(server->auditor);
    totals_free(services->totals);
    flusher_free(services->flusher);
    usage_free(services->usage);
    waitlist_fini(&services->waitlist);
    notifier_free(services->notifier);
    ban_follower_free(services->bans);
    keyring_free(services->keyring);
    loaded_config_release(server->loaded);
    loaded_config_release(server->first);
    jwks_sources_fini(&services->jwks);
    gates_fini(&services->gates);
    store_close(services->store);
    close_loop(server);
    shares_free(services->shares);
    shares_free(server->admin_shares);
    log_notices_to(NULL);
    log_free(server->access_log);
    log_free(server->log);
    free(server->workers);
    free(server);
}
