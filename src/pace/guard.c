#include "pace/guard.h"

#include <arpa/inet.h>

static bool read_authority(struct span authority, uint16_t default_port, struct endpoint *endpoint)
{
    struct error ignored;
    uint64_t number; /* endpoint_parse would take it for a port on loopback */
    return !span_to_u64(authority, &number) && endpoint_parse(authority, default_port, endpoint, &ignored) &&
           !endpoint->is_unix;
}

static bool has_suffix(struct span text, struct span suffix)
{
    return text.len > suffix.len && span_iequal(span_skip(text, text.len - suffix.len), suffix);
}

/* Loopback, or a name that public DNS cannot have, so that no web site can point it here. Containers reach
 * their host by names such as host.docker.internal. */
static bool is_nearby(const struct endpoint *endpoint)
{
    static const struct span private_domains[] = {
        SPAN_INIT(".localhost"), SPAN_INIT(".localdomain"), SPAN_INIT(".local"), SPAN_INIT(".internal"),
        SPAN_INIT(".test"),      SPAN_INIT(".home.arpa"),   SPAN_INIT(".svc"),
    };
    for (size_t i = 0; i < COUNT_OF(private_domains); i++)
        if (has_suffix(span_of(endpoint->host), private_domains[i]))
            return true;
    return endpoint_is_local(endpoint) || !strpbrk(endpoint->host, ".:");
}

/* Whether a client that sent this as its Host meant to come here. An address needs no DNS, and may be that of
 * a container or a tunnel, as may the port. */
static bool leads_here(const struct endpoint *named, const struct endpoint *listener)
{
    struct in_addr v4;
    const bool is_address = strchr(named->host, ':') || inet_pton(AF_INET, named->host, &v4) == 1;
    return is_address || is_nearby(named) || span_iequal(span_of(named->host), span_of(listener->host));
}

static bool names_api(struct span authority, const struct origin *api)
{
    struct endpoint named;
    return read_authority(authority, api->endpoint.port, &named) && named.port == api->endpoint.port &&
           span_iequal(span_of(named.host), span_of(api->endpoint.host));
}

/* The parser takes `authority` from the target if that is a whole URL, and otherwise from Host. */
bool guard_has_absolute_target(const struct http_head *request)
{
    return request->authority.len && request->authority.ptr != http_value(request, FIELD_HOST).ptr;
}

static bool names_listener(const struct endpoint *named, const struct endpoint *listener)
{
    return endpoint_equal(named, listener) ||
           (named->port == listener->port && span_iequal(span_of(named->host), SPAN("localhost")));
}

enum addressee guard_addressee(const struct http_head *request, const struct endpoint *listener,
                               const struct origin *api)
{
    const bool absolute = guard_has_absolute_target(request);
    /* A whole URL has the upstream's path in it already, and would get it twice. */
    if (names_api(request->authority, api) && !(absolute && *api->prefix))
        return ADDRESSEE_API;
    if (!absolute && (!request->authority.len || listener->is_unix))
        return ADDRESSEE_PROXY;
    struct endpoint named;
    if (!read_authority(request->authority, 80, &named))
        return ADDRESSEE_OTHER;
    const bool ours = absolute ? names_listener(&named, listener) : leads_here(&named, listener);
    return ours ? ADDRESSEE_PROXY : ADDRESSEE_OTHER;
}

bool guard_is_cross_site(const struct http_head *request, const struct origin *api)
{
    struct span origin = http_value(request, FIELD_ORIGIN);
    if (!origin.ptr)
        return span_equal(http_value_named(request, SPAN("sec-fetch-site")), SPAN("cross-site"));
    span_cut(&origin, '/');
    span_cut(&origin, '/');
    struct endpoint page;
    return !names_api(origin, api) && !(origin.len && read_authority(origin, 80, &page) && is_nearby(&page));
}
