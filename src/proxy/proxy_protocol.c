/* Takes the PROXY protocol's header off the start of a client's connection, before TLS or HTTP see it. */
#include <errno.h>

#include "base/log.h"
#include "net/proxy_header.h"
#include "proxy/internal.h"

static bool is_from_balancer(const struct client *client)
{
    const struct proxy_limits *limits = &client->proxy->limits;
    return cidr_contains(limits->balancers, limits->balancer_count, &client->peer.address);
}

/* Closes the connection, and says why at most once in ten seconds. */
static struct span turn_down(struct client *client, const char *why)
{
    enum { NOTICE_EVERY_MS = 10000 };
    struct proxy *proxy = client->proxy;
    if (uv_now(proxy->net->loop) >= proxy->header_notice_ms) {
        proxy->header_notice_ms = uv_now(proxy->net->loop) + NOTICE_EVERY_MS;
        log_warn("closed a connection from %s: %s", client->peer.text, why);
    }
    client->stream.error = EPROTO;
    client->stream.ended = true;
    return (struct span){0};
}

static void believe(struct client *client, const struct proxy_header *header)
{
    struct peer *peer = &client->peer;
    if (!header->has_client)
        return;
    peer->address = header->client;
    peer->text_len = (uint8_t)ip_format(&peer->address, peer->text).len;
    peer->tls_at_balancer = header->tls;
}

static struct span read_header(struct stream *stream, struct span fresh)
{
    struct client *client = CONTAINER_OF(stream, struct client, stream);
    struct buf *held = &client->header_so_far;
    if (held->len)
        buf_add(held, fresh);
    const struct span bytes = held->len ? buf_span(held) : fresh;
    const struct proxy_header header = proxy_header_parse(bytes);
    if (header.kind == PROXY_HEADER_PARTIAL && !held->len)
        buf_add(held, fresh);
    if (held->failed)
        return turn_down(client, "out of memory");
    if (header.kind == PROXY_HEADER_PARTIAL)
        return (struct span){0};

    stream->preamble = NULL;
    if (header.kind == PROXY_HEADER_ABSENT) {
        client->peer.lacks_header = is_from_balancer(client);
        return bytes;
    }
    if (!is_from_balancer(client))
        return turn_down(client, "it sent a PROXY header; if it is your balancer, add it to trusted_proxies");
    if (header.kind == PROXY_HEADER_MALFORMED)
        return turn_down(client, "its PROXY header is malformed");
    believe(client, &header);
    const struct span rest = span_skip(fresh, fresh.len - (bytes.len - header.len));
    buf_fini(held);
    return rest;
}

void client_await_proxy_header(struct client *client)
{
    client->stream.preamble = read_header;
}

void client_note_stray_header(const struct client *client, struct span bytes)
{
    static atomic_bool said;
    if (!client->proxy->limits.proxy_protocol && proxy_header_parse(bytes).kind == PROXY_HEADER_WHOLE &&
        ip_is_private(&client->peer.address) && !atomic_exchange(&said, true))
        log_warn("%s sends a PROXY header; if it is your balancer, set address_from: proxy-protocol, and add "
                 "it to trusted_proxies",
                 client->peer.text);
}
