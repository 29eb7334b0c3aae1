#include "gateway/listeners.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "gateway/transaction.h"
#include "net/listener.h"

static const struct {
    const char *setting;
    const struct exchange_handler *handler;
} KINDS[] = {
    [LISTENER_ADMIN] = {"admin", &admin_handler},
    [LISTENER_DECISIONS] = {"decisions", &decisions_handler},
    [LISTENER_GATEWAY] = {"listen", &gateway_handler},
};

static size_t loop_count(const struct listeners *listeners, const struct server_listener *listener)
{
    return listener->kind == LISTENER_ADMIN ? 1 : listeners->worker_count;
}

/* Preparing */

static bool has_port(const struct listen_address *other, const struct listen_address *address)
{
    return other && other != address && other->endpoint.port == address->endpoint.port;
}

/* [::] takes IPv4 too, unless another listener has its port. */
static bool needs_ipv6_only(const struct config *config, const struct listen_address *address)
{
    bool shared = has_port(config->admin, address) || has_port(config->decisions, address);
    for (size_t i = 0; i < config->listen_count; i++)
        shared |= has_port(&config->listen[i], address);
    return shared && address->endpoint.port && strcmp(address->endpoint.host, "::") == 0;
}

static struct server_listener *find_open(struct listeners *listeners, enum listener_kind kind,
                                         const struct endpoint *endpoint)
{
    EACH_LISTENER (listener, listeners) {
        struct endpoint asked = listener->endpoint;
        asked.port = listener->asked_port;
        if (listener->open && !listener->wanted && listener->kind == kind &&
            endpoint_equal(&asked, endpoint) && asked.ipv6_alone == endpoint->ipv6_alone)
            return listener;
    }
    return NULL;
}

static bool may_overlap(const struct endpoint *a, const struct endpoint *b)
{
    return a->is_unix || b->is_unix ? endpoint_equal(a, b) : a->port == b->port;
}

static bool explain_bind_failure(struct listeners *listeners, const struct server_listener *failed,
                                 struct error *error)
{
    char text[ENDPOINT_TEXT_SIZE], held[ENDPOINT_TEXT_SIZE];
    const bool in_use = errno == EADDRINUSE; /* for any other cause, a restart would fail too */
    EACH_LISTENER (listener, listeners)
        if (in_use && listener->open && may_overlap(&listener->endpoint, &failed->endpoint))
            return error_set(
                error,
                "\"%s\" cannot take %s while \"%s\" has %s; restart the gateway, or use another address",
                KINDS[failed->kind].setting, endpoint_format(&failed->endpoint, text),
                KINDS[listener->kind].setting, endpoint_format(&listener->endpoint, held));
    return error_set(error, "%s (the setting is \"%s\")", error->text, KINDS[failed->kind].setting);
}

static struct server_listener *bind_new(struct listeners *listeners, enum listener_kind kind,
                                        const struct endpoint *endpoint, struct error *error)
{
    struct server_listener *listener = listeners->at;
    while (listener->open || listener->wanted)
        listener++;
    assert(listener < listeners->at + COUNT_OF(listeners->at));
    *listener = (struct server_listener){
        .kind = kind, .endpoint = *endpoint, .asked_port = endpoint->port, .tls = listener->tls};
    listener->socket_count = loop_count(listeners, listener);
    listener->sockets =
        socket_store_bind(&listeners->store, &listener->endpoint, &listener->socket_count, error);
    if (listener->sockets)
        return listener;
    explain_bind_failure(listeners, listener, error);
    return NULL;
}

/* Accepts NULL for `address`. */
static bool prepare(struct listeners *listeners, const struct config *config, enum listener_kind kind,
                    const struct listen_address *address, struct error *error)
{
    if (!address)
        return true;
    struct endpoint endpoint = address->endpoint;
    endpoint.ipv6_alone = needs_ipv6_only(config, address);
    struct server_listener *listener = find_open(listeners, kind, &endpoint);
    if (!listener && !(listener = bind_new(listeners, kind, &endpoint, error)))
        return false;
    listener->wanted = true;
    for (size_t i = 0; i < address->certificate_count; i++)
        if (!tls_certificates_add(&listener->certificates, address->certificates[i].cert_path,
                                  address->certificates[i].key_path, error))
            return false;
    return !listener->certificates || listener->tls || (listener->tls = tls_server_new(error));
}

/* `listen` comes last, so that whoever waits for it finds the others open. */
bool listeners_prepare(struct listeners *listeners, const struct config *config, struct error *error)
{
    bool ok = prepare(listeners, config, LISTENER_ADMIN, config->admin, error) &&
              prepare(listeners, config, LISTENER_DECISIONS, config->decisions, error);
    for (size_t i = 0; ok && i < config->listen_count; i++)
        ok = prepare(listeners, config, LISTENER_GATEWAY, &config->listen[i], error);
    return ok;
}

static void forget_preparation(struct server_listener *listener)
{
    free(listener->sockets);
    listener->sockets = NULL;
    listener->certificates = NULL;
    listener->wanted = false;
}

void listeners_abandon(struct listeners *listeners)
{
    EACH_LISTENER (listener, listeners) {
        for (size_t i = 0; listener->sockets && i < listener->socket_count; i++)
            close(listener->sockets[i]);
        if (listener->sockets)
            listener_unbind(&listener->endpoint);
        tls_certificates_free(listener->certificates);
        forget_preparation(listener);
    }
}

/* Committing */

/* What one loop is to do about a listener. */
struct listener_update {
    const struct server_listener *listener;
    int socket; /* to listen on, if the listener is not yet open */
};

static void apply_update(const struct listener_update *update, struct proxy *proxy, void *context)
{
    const struct server_listener *listener = update->listener;
    const struct listener_options options = {KINDS[listener->kind].handler, context,
                                             listener->secure ? listener->tls : NULL, listener};
    struct error error;
    if (listener->open)
        proxy_reassign(proxy, listener, listener->wanted ? &options : NULL);
    else if (!proxy_listen(proxy, update->socket, &options, &error))
        log_error("%s (the setting is \"%s\")", error.text, KINDS[listener->kind].setting);
}

static void apply_update_in_worker(struct worker *worker, void *update)
{
    apply_update(update, worker->proxy, worker);
}

static void tell_loops(struct listeners *listeners, const struct server_listener *listener)
{
    const size_t loops = loop_count(listeners, listener);
    for (size_t i = 0; i < (listener->open ? loops : listener->socket_count); i++) {
        struct listener_update update = {listener, listener->open ? -1 : listener->sockets[i]};
        if (!listener->open)
            socket_store_add(&listeners->store, listener, update.socket);
        if (listener->kind == LISTENER_ADMIN)
            apply_update(&update, listeners->admin_proxy, listeners->admin);
        else
            worker_run(listeners->workers[i % loops], apply_update_in_worker, &update);
    }
}

void listeners_commit(struct listeners *listeners)
{
    EACH_LISTENER (listener, listeners) {
        assert((listener->sockets != NULL) == (listener->wanted && !listener->open));
        const bool secure = listener->certificates != NULL;
        const bool changes = listener->open != listener->wanted || listener->secure != secure;
        if (secure)
            tls_server_use(listener->tls, listener->certificates);
        listener->secure = secure;
        if (changes)
            tell_loops(listeners, listener);
        if (listener->open && !listener->wanted) {
            socket_store_retire(&listeners->store, listener);
            listener_unbind(&listener->endpoint);
        }
        listener->open = listener->wanted;
        forget_preparation(listener);
    }
    socket_store_retire(&listeners->store, NULL);
}

void listeners_fini(struct listeners *listeners)
{
    EACH_LISTENER (listener, listeners) {
        assert(!listener->wanted);
        if (listener->open && !listeners->store.in_use)
            listener_unbind(&listener->endpoint);
        tls_context_free(listener->tls);
    }
    socket_store_fini(&listeners->store);
}
