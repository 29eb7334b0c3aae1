#include "gateway/doors.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "gateway/transaction.h"
#include "net/listener.h"

#define EACH_DOOR(door, doors)                                                                               \
    for (struct door * (door) = (doors)->at; (door) < (doors)->at + COUNT_OF((doors)->at); (door)++)

static const struct {
    const char *setting;
    const struct exchange_handler *handler;
} KINDS[] = {
    [DOOR_ADMIN] = {"admin", &admin_handler},
    [DOOR_DECISIONS] = {"decisions", &decisions_handler},
    [DOOR_LISTEN] = {"listen", &gateway_handler},
};

static size_t socket_count(const struct doors *doors, const struct door *door)
{
    return door->kind == DOOR_ADMIN ? 1 : doors->worker_count;
}

/* Preparing */

static bool has_port(const struct listen_address *other, const struct listen_address *address)
{
    return other && other != address && other->endpoint.port == address->endpoint.port;
}

/* [::] takes IPv4 too, unless another listener has its port. */
static bool leaves_ipv4(const struct config *config, const struct listen_address *address)
{
    bool shared = has_port(config->admin, address) || has_port(config->decisions, address);
    for (size_t i = 0; i < config->listen_count; i++)
        shared |= has_port(&config->listen[i], address);
    return shared && address->endpoint.port && strcmp(address->endpoint.host, "::") == 0;
}

static struct door *find_open(struct doors *doors, enum door_kind kind, const struct endpoint *endpoint)
{
    EACH_DOOR (door, doors) {
        struct endpoint asked = door->endpoint;
        asked.port = door->asked_port;
        if (door->open && !door->wanted && door->kind == kind && endpoint_equal(&asked, endpoint) &&
            asked.ipv6_alone == endpoint->ipv6_alone)
            return door;
    }
    return NULL;
}

static bool may_overlap(const struct endpoint *a, const struct endpoint *b)
{
    return a->is_unix || b->is_unix ? endpoint_equal(a, b) : a->port == b->port;
}

static bool fail_to_bind(struct doors *doors, const struct door *failed, struct error *error)
{
    char text[ENDPOINT_TEXT_SIZE], held[ENDPOINT_TEXT_SIZE];
    const bool in_use = errno == EADDRINUSE; /* for any other cause, a restart would fail too */
    EACH_DOOR (door, doors)
        if (in_use && door->open && may_overlap(&door->endpoint, &failed->endpoint))
            return error_set(
                error,
                "\"%s\" cannot take %s while \"%s\" has %s; restart the gateway, or use another address",
                KINDS[failed->kind].setting, endpoint_format(&failed->endpoint, text),
                KINDS[door->kind].setting, endpoint_format(&door->endpoint, held));
    return error_set(error, "%s (the setting is \"%s\")", error->text, KINDS[failed->kind].setting);
}

static struct door *bind_new(struct doors *doors, enum door_kind kind, const struct endpoint *endpoint,
                             struct error *error)
{
    struct door *door = doors->at;
    while (door->open || door->wanted)
        door++;
    *door =
        (struct door){.kind = kind, .endpoint = *endpoint, .asked_port = endpoint->port, .tls = door->tls};
    int *sockets = calloc(socket_count(doors, door), sizeof *sockets);
    if (sockets ? listener_bind(&door->endpoint, sockets, socket_count(doors, door), error) ||
                      fail_to_bind(doors, door, error)
                : error_set(error, "out of memory")) {
        door->sockets = sockets;
        return door;
    }
    free(sockets);
    return NULL;
}

/* Accepts NULL for `address`. */
static bool prepare(struct doors *doors, const struct config *config, enum door_kind kind,
                    const struct listen_address *address, struct error *error)
{
    if (!address)
        return true;
    struct endpoint endpoint = address->endpoint;
    endpoint.ipv6_alone = leaves_ipv4(config, address);
    struct door *door = find_open(doors, kind, &endpoint);
    if (!door && !(door = bind_new(doors, kind, &endpoint, error)))
        return false;
    door->wanted = true;
    for (size_t i = 0; i < address->certificate_count; i++)
        if (!tls_certificates_add(&door->certificates, address->certificates[i].cert_path,
                                  address->certificates[i].key_path, error))
            return false;
    return !door->certificates || door->tls || (door->tls = tls_server_new(error));
}

/* `listen` comes last, so that whoever waits for it finds the others open. */
bool doors_prepare(struct doors *doors, const struct config *config, struct error *error)
{
    bool ok = prepare(doors, config, DOOR_ADMIN, config->admin, error) &&
              prepare(doors, config, DOOR_DECISIONS, config->decisions, error);
    for (size_t i = 0; ok && i < config->listen_count; i++)
        ok = prepare(doors, config, DOOR_LISTEN, &config->listen[i], error);
    return ok;
}

static void forget_preparation(struct door *door)
{
    free(door->sockets);
    door->sockets = NULL;
    door->certificates = NULL;
    door->wanted = false;
}

void doors_abandon(struct doors *doors)
{
    EACH_DOOR (door, doors) {
        for (size_t i = 0; door->sockets && i < socket_count(doors, door); i++)
            close(door->sockets[i]);
        if (door->sockets)
            listener_unbind(&door->endpoint);
        tls_certificates_free(door->certificates);
        forget_preparation(door);
    }
}

/* Committing */

/* What one loop is to do about a door. */
struct order {
    const struct door *door;
    size_t loop;
};

static void carry_out(const struct order *order, struct proxy *proxy, void *context)
{
    const struct door *door = order->door;
    const struct site site = {KINDS[door->kind].handler, context, door->secure ? door->tls : NULL, door};
    struct error error;
    if (door->open)
        proxy_reassign(proxy, door, door->wanted ? &site : NULL);
    else if (!proxy_listen(proxy, door->sockets[order->loop], &site, &error))
        log_error("%s (the setting is \"%s\")", error.text, KINDS[door->kind].setting);
}

static void carry_out_in_worker(struct worker *worker, void *order)
{
    carry_out(order, worker->proxy, worker);
}

static void tell_loops(struct doors *doors, const struct door *door)
{
    for (struct order order = {door, 0}; order.loop < socket_count(doors, door); order.loop++) {
        if (door->kind == DOOR_ADMIN)
            carry_out(&order, doors->admin_proxy, doors->admin);
        else
            worker_run(doors->workers[order.loop], carry_out_in_worker, &order);
    }
}

void doors_commit(struct doors *doors)
{
    EACH_DOOR (door, doors) {
        const bool secure = door->certificates != NULL;
        const bool changes = door->open != door->wanted || door->secure != secure;
        if (secure)
            tls_server_use(door->tls, door->certificates);
        door->secure = secure;
        if (changes)
            tell_loops(doors, door);
        if (door->open && !door->wanted)
            listener_unbind(&door->endpoint);
        door->open = door->wanted;
        forget_preparation(door);
    }
}

void doors_fini(struct doors *doors)
{
    EACH_DOOR (door, doors) {
        if (door->open)
            listener_unbind(&door->endpoint);
        tls_context_free(door->tls);
    }
}
