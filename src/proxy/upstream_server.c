/* A server's life, which may span several configurations. */
#include <stdlib.h>

#include "proxy/internal.h"
#include "proxy/pool.h"

static bool own_text(const char **text)
{
    return !*text || (*text = strdup(*text));
}

static bool server_init(struct upstream_server *server, struct error *error)
{
    struct origin *origin = &server->origin;
    const bool owns_ca = own_text(&origin->ca_file), owns_name = own_text(&origin->server_name);
    server->dialer = dialer_new(server->proxy->net, &origin->endpoint);
    if (!owns_ca || !owns_name || !server->dialer)
        return error_set(error, "out of memory");
    if (origin->tls && !(server->tls = tls_client_new(origin->ca_file, origin->verify, error)))
        return false;
    if (server->tls)
        tls_client_resume(server->tls);
    return true;
}

struct upstream_server *upstream_server_new(struct proxy *proxy, const struct origin *origin,
                                            struct error *error)
{
    struct upstream_server *server = malloc(sizeof *server);
    if (!server) {
        error_format(error, "out of memory");
        return NULL;
    }
    *server = (struct upstream_server){
        .proxy = proxy, .most_streams = USUAL_STREAMS, .holds = 1, .origin = *origin};
    server->prefix = span_of(server->origin.prefix);
    list_init(&server->idle);
    list_init(&server->shared);
    list_init(&server->openings);
    if (server_init(server, error))
        return server;
    upstream_server_release(server);
    return NULL;
}

struct upstream_server *upstream_server_renew(struct upstream_server *server, struct upstream_server *fresh)
{
    /* The file has been read again, and may no longer vouch for the connections that are open. */
    if (server->origin.ca_file) {
        tls_context_free(server->tls);
        server->tls = fresh->tls;
        fresh->tls = NULL;
        dialer_next_epoch(server->dialer);
    }
    upstream_server_release(fresh);
    server->holds++;
    return server;
}

void upstream_server_release(struct upstream_server *server)
{
    assert(server->holds > 0);
    if (--server->holds)
        return;
    h1_upstream_close_idle(server);
    h2_upstream_close_all(server);
    dialer_free(server->dialer);
    tls_context_free(server->tls);
    free((void *)server->origin.ca_file);
    free((void *)server->origin.server_name);
    free(server);
}
