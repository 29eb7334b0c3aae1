/* Reading the configuration again. A thread does the reading, which may wait for files, names and the store,
 * so the main loop goes on serving the admin address and taking signals. Those who ask meanwhile share the
 * next reading, since the one under way may have begun before their edit. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/log.h"
#include "budgets/budgets.h"
#include "gateway/server.h"
#include "keys/keyring.h"
#include "store/store.h"

struct asker {
    struct list link;
    struct exchange *exchange;
    reload_answer *answer;
    struct audit_actor actor;
};

static bool same_text(const char *a, const char *b)
{
    return span_equal(span_of(a), span_of(b));
}

static bool same_store(const struct store_settings *a, const struct store_settings *b)
{
    bool same = a->kind == b->kind && a->node_count == b->node_count && a->tls == b->tls && a->db == b->db &&
                a->timeout_ns == b->timeout_ns && a->trust.verify == b->trust.verify &&
                same_text(a->trust.ca_path, b->trust.ca_path) &&
                same_text(a->trust.server_name, b->trust.server_name) &&
                same_text(a->sentinel_user, b->sentinel_user) &&
                same_text(a->sentinel_password, b->sentinel_password) && same_text(a->user, b->user) &&
                same_text(a->password, b->password) && same_text(a->master, b->master) &&
                same_text(a->prefix, b->prefix);
    for (size_t i = 0; same && i < a->node_count; i++)
        same = same_text(a->nodes[i].host, b->nodes[i].host) && a->nodes[i].port == b->nodes[i].port;
    return same;
}

/* The name of a setting that differs and that a running gateway cannot change, or NULL. */
static const char *fixed_change(const struct config *was, const struct config *now)
{
    if (!same_text(was->data_dir, now->data_dir))
        return "data_dir";
    if (was->workers != now->workers)
        return "workers";
    if (!same_store(&was->store, &now->store))
        return "store";
    return was->store.deny_on_failure != now->store.deny_on_failure ? "on_store_failure" : NULL;
}

static bool acceptable(struct server *server, const struct config *config, struct error *error)
{
    const char *fixed = fixed_change(server->loaded->config, config);
    if (fixed)
        return error_set(
            error, "\"%s\" cannot change while the gateway runs; restart it, or put the setting back", fixed);
    return keyring_fits(server->services.keyring, config, error);
}

/* A pipe that has been read would look like an empty file, which stands for the defaults. */
static bool can_read_again(const char *path, struct error *error)
{
    struct stat file;
    return !path || stat(path, &file) != 0 || S_ISREG(file.st_mode) ||
           error_set(error, "%s is not a file that can be read again; restart the gateway", path);
}

static bool prepare(struct server *server, struct error *error)
{
    struct config *config =
        can_read_again(server->source.path, error) ? config_load(&server->source, error) : NULL;
    if (!config || !acceptable(server, config, error)) {
        config_free(config);
        return false;
    }
    struct loaded_config *loaded =
        loaded_config_new(config, server->services.store->budgets->limiter, &server->services.jwks, error);
    const bool prepared = loaded && change_prepare(&server->reloader.change, server, loaded, error);
    loaded_config_release(loaded);
    return prepared;
}

static void read_again(void *argument)
{
    struct server *server = argument;
    struct reloader *reloader = &server->reloader;
    pthread_setname_np(pthread_self(), "weir-reload");
    reloader->prepared = prepare(server, &reloader->error);
    uv_async_send(&reloader->read);
}

/* Everyone who asked gets an entry, and the first has the settings that changed. A signal that changed
 * nothing gets none, since that is how logs are rotated. */
static void record(void *argument)
{
    struct server *server = argument;
    const struct config *config = server->loaded->config;
    LIST_EACH (link, &server->reloader.askers)
        auditor_record_config(server->auditor, config, server->token_digest,
                              CONTAINER_OF(link, struct asker, link)->actor, true);
    auditor_record_config(server->auditor, config, server->token_digest,
                          audit_local_actor("signal", SPAN(""), SPAN("")), false);
    uv_async_send(&server->reloader.read);
}

/* Tells the log and the askers how it went. `failure` may be NULL. */
static void report(struct reloader *reloader, const char *failure)
{
    if (failure) {
        reloader->failures++;
        log_error("reload failed, and the old configuration stays in force: %s", failure);
    } else {
        reloader->successes++;
        log_info("reloaded the configuration");
    }
    for (struct list *link; (link = list_shift(&reloader->askers));) {
        struct asker *asker = CONTAINER_OF(link, struct asker, link);
        asker->answer(asker->exchange, failure);
        exchange_release(asker->exchange);
        free(asker);
    }
}

#define STOPPING "the gateway is stopping"

static void begin(struct server *server)
{
    struct reloader *reloader = &server->reloader;
    assert(!reloader->reading && list_empty(&reloader->askers));
    list_move(&reloader->askers, &reloader->next_askers);
    reloader->asked_again = false;
    reloader->reading = !server->stopping && uv_thread_create(&reloader->thread, read_again, server) == 0;
    if (!reloader->reading)
        report(reloader, server->stopping ? STOPPING : "the gateway is out of threads");
}

static bool commit(struct server *server)
{
    struct reloader *reloader = &server->reloader;
    if (reloader->prepared && server->stopping) {
        change_abandon(&reloader->change, server);
        return error_set(&reloader->error, STOPPING);
    }
    return reloader->prepared && change_commit(&reloader->change, server, &reloader->error);
}

/* Runs when the thread has read the configuration, and again when it has recorded the change. */
static void finish(uv_async_t *read)
{
    struct server *server = CONTAINER_OF(read, struct server, reloader.read);
    struct reloader *reloader = &server->reloader;
    if (!reloader->reading)
        return;
    uv_thread_join(&reloader->thread); /* also what makes its writes visible */
    const bool done = reloader->recording || commit(server);
    reloader->recording =
        done && !reloader->recording && uv_thread_create(&reloader->thread, record, server) == 0;
    if (reloader->recording)
        return;
    report(reloader, done ? NULL : reloader->error.text);
    reloader->reading = false;
    if (reloader->asked_again)
        begin(server);
}

void reload_ask(struct server *server, struct exchange *exchange, reload_answer *answer,
                const struct audit_actor *actor)
{
    struct reloader *reloader = &server->reloader;
    if (exchange) {
        struct asker *asker = malloc(sizeof *asker);
        if (!asker) {
            answer(exchange, "out of memory");
            return;
        }
        *asker = (struct asker){.exchange = exchange, .answer = answer, .actor = *actor};
        list_append(&reloader->next_askers, &asker->link);
        exchange_hold(exchange);
    }
    reloader->asked_again = true;
    if (!reloader->reading)
        begin(server);
}

void reload_init(struct server *server)
{
    list_init(&server->reloader.askers);
    list_init(&server->reloader.next_askers);
    uv_async_init(&server->loop, &server->reloader.read, finish); /* a loop has its eventfd from the start */
}

void reload_close(struct server *server)
{
    while (server->reloader.reading)
        finish(&server->reloader.read);
    assert(server->stopping && !server->reloader.reading && list_empty(&server->reloader.next_askers));
    uv_close((uv_handle_t *)&server->reloader.read, NULL);
}
