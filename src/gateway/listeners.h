/* The addresses that the gateway listens on. They change in two steps, of which only the first can fail:
 * listeners_prepare, on any thread, and then listeners_commit or listeners_abandon. */
#pragma once

#include "gateway/socket_store.h"
#include "gateway/worker.h"

enum listener_kind { LISTENER_ADMIN, LISTENER_DECISIONS, LISTENER_GATEWAY };

struct server_listener {
    enum listener_kind kind;
    struct endpoint endpoint; /* with the port that was chosen for a 0 */
    uint16_t asked_port;
    bool open, secure;
    struct tls_context *tls; /* once made it stays, since a connection may outlast its listener */

    /* From listeners_prepare. */
    bool wanted;
    struct tls_certificates *certificates;
    int *sockets; /* of a listener that is not yet open: at least one for each loop */
    size_t socket_count;
};

struct listeners {
    struct worker **workers;
    size_t worker_count;
    struct proxy *admin_proxy;
    struct admin *admin;
    struct socket_store store;
    struct server_listener at[2 * (CONFIG_LISTENERS_MAX + 2)]; /* room for those in force and those to come */
};

/* Also visits unused slots, which a reload may leave anywhere. */
#define EACH_LISTENER(listener, listeners)                                                                   \
    for (struct server_listener * (listener) = (listeners)->at;                                              \
         (listener) < (listeners)->at + COUNT_OF((listeners)->at); (listener)++)

/* Binds the addresses that `config` adds, and reads every certificate. */
bool listeners_prepare(struct listeners *listeners, const struct config *config, struct error *error);

/* On the admin's loop. A connection to a listener that goes is closed after its requests under way. */
void listeners_commit(struct listeners *listeners);
void listeners_abandon(struct listeners *listeners);

/* Once no connection is left. */
void listeners_fini(struct listeners *listeners);
