#include "http/origin.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <sys/un.h>

#include "http/message.h"

static void copy_text(char *out, size_t size, struct span text)
{
    snprintf(out, size, "%.*s", SPAN_ARG(text));
}

static bool parse_socket_path(struct span path, struct endpoint *endpoint, struct error *error)
{
    const size_t most = sizeof((struct sockaddr_un){0}).sun_path - 1;
    if (span_starts(path, SPAN("///")))
        path = span_skip(path, 2);
    if (!path.len || path.len > most || !http_is_value(path))
        return error_set(error, "a socket's path takes 1 to %zu bytes; write unix:/run/api.sock", most);
    copy_text(endpoint->host, sizeof endpoint->host, path);
    endpoint->is_unix = true;
    return true;
}

static bool is_host_name(struct span host)
{
    for (size_t i = 0; i < host.len; i++)
        if (!isalnum((unsigned char)host.ptr[i]) && host.ptr[i] != '.' && host.ptr[i] != '-' &&
            host.ptr[i] != '_')
            return false;
    return true;
}

/* Takes the host from the front of `rest`, which is left empty or starting with a colon. */
static bool take_host(struct span *rest, char host[HOST_SIZE])
{
    const bool bracketed = span_starts(*rest, SPAN("["));
    const char *end = memchr(rest->ptr, bracketed ? ']' : ':', rest->len);
    if (bracketed && !end)
        return false;
    const size_t len = end ? (size_t)(end - rest->ptr) : rest->len;
    const struct span name = span_skip(span_take(*rest, len), bracketed);
    *rest = span_skip(*rest, len + bracketed);
    copy_text(host, HOST_SIZE, name);
    if (!bracketed)
        return is_host_name(name);
    struct in6_addr address;
    return strlen(host) == name.len && inet_pton(AF_INET6, host, &address) == 1 &&
           (!rest->len || rest->ptr[0] == ':');
}

bool endpoint_parse(struct span text, uint16_t default_port, struct endpoint *endpoint, struct error *error)
{
    *endpoint = (struct endpoint){.port = default_port};
    text = span_trim(text);
    if (span_istarts(text, SPAN("unix:")))
        return parse_socket_path(span_skip(text, strlen("unix:")), endpoint, error);

    if (span_cut(&(struct span){text.ptr, text.len}, ':').len >= HOST_SIZE)
        return error_set(error, "a host's name takes at most %d bytes", HOST_SIZE - 1);

    uint64_t port;
    struct span rest = text;
    if (span_to_u64(text, &port))
        copy_text(endpoint->host, HOST_SIZE, SPAN("127.0.0.1"));
    else if (!text.len || !take_host(&rest, endpoint->host) ||
             (rest.len ? !span_to_u64(span_skip(rest, 1), &port) : !default_port))
        return error_set(error,
                         "\"%.*s\" is not an address; write HOST:PORT, as in 127.0.0.1:8080 or [::1]:8080",
                         SPAN_ARG(span_take(text, 100)));
    if (!rest.len)
        return true;
    if (port > UINT16_MAX)
        return error_set(error, "port %llu is too high; use one up to 65535", (unsigned long long)port);
    if (!endpoint->host[0])
        copy_text(endpoint->host, HOST_SIZE, SPAN("0.0.0.0"));
    endpoint->port = (uint16_t)port;
    return true;
}

const char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE])
{
    if (endpoint->is_unix)
        snprintf(text, ENDPOINT_TEXT_SIZE, "unix:%s", endpoint->host);
    else if (strchr(endpoint->host, ':'))
        snprintf(text, ENDPOINT_TEXT_SIZE, "[%s]:%u", endpoint->host, endpoint->port);
    else
        snprintf(text, ENDPOINT_TEXT_SIZE, "%s:%u", endpoint->host, endpoint->port);
    return text;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->is_unix == b->is_unix && a->port == b->port && strcmp(a->host, b->host) == 0;
}

bool endpoint_is_local(const struct endpoint *endpoint)
{
    struct in_addr v4;
    struct in6_addr v6;
    return endpoint->is_unix || span_iequal(span_of(endpoint->host), SPAN("localhost")) ||
           (inet_pton(AF_INET, endpoint->host, &v4) == 1 && ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET) ||
           (inet_pton(AF_INET6, endpoint->host, &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

static bool set_prefix(struct origin *origin, struct span path, struct error *error)
{
    while (path.len && path.ptr[path.len - 1] == '/')
        path.len--;
    for (size_t i = 0; i < path.len; i++)
        if ((unsigned char)path.ptr[i] <= ' ' || strchr("?#\x7f", path.ptr[i]))
            return error_set(error, "an upstream's URL takes a path, but no query, fragment or blank");
    if (path.len + 2 > PREFIX_SIZE)
        return error_set(error, "the path in an upstream's URL takes at most %d bytes", PREFIX_SIZE - 1);
    if (path.len)
        snprintf(origin->prefix, PREFIX_SIZE, "/%.*s", SPAN_ARG(path));
    return true;
}

bool origin_parse(struct span url, struct origin *origin, struct error *error)
{
    *origin = (struct origin){.verify = true, .keep_host = true, .authority = "localhost"};
    url = span_trim(url);
    if (span_istarts(url, SPAN("unix:")))
        return endpoint_parse(url, 0, &origin->endpoint, error);

    struct span rest = url;
    const struct span scheme = span_cut(&rest, ':');
    origin->tls = span_iequal(scheme, SPAN("https"));
    origin->http2 = span_iequal(scheme, SPAN("h2c"));
    origin->negotiates = origin->tls;
    origin->keep_host = !origin->tls;
    if (!(origin->tls || origin->http2 || span_iequal(scheme, SPAN("http"))) ||
        !span_starts(rest, SPAN("//")))
        return error_set(error, "an upstream starts with http://, https://, h2c:// or unix:, as in "
                                "http://127.0.0.1:3000");
    rest = span_skip(rest, 2);
    const struct span authority = span_trim(span_cut(&rest, '/'));
    if (memchr(authority.ptr, '@', authority.len))
        return error_set(error, "an upstream's URL takes no user name or password; remove them");
    uint64_t number;
    if (!authority.len || authority.ptr[0] == ':' || span_to_u64(authority, &number) ||
        span_istarts(authority, SPAN("unix:")))
        return error_set(error, "the upstream's URL names no host; write one, as in http://127.0.0.1:3000");
    if (!endpoint_parse(authority, origin->tls ? 443 : 80, &origin->endpoint, error))
        return false;
    if (!origin->endpoint.port)
        return error_set(error, "no server listens on port 0; write the upstream's port");
    copy_text(origin->authority, sizeof origin->authority, authority);
    return set_prefix(origin, rest, error);
}

bool origin_equal(const struct origin *a, const struct origin *b)
{
    return endpoint_equal(&a->endpoint, &b->endpoint) && strcmp(a->authority, b->authority) == 0 &&
           strcmp(a->prefix, b->prefix) == 0 && a->tls == b->tls && a->http2 == b->http2 &&
           a->negotiates == b->negotiates && a->keep_host == b->keep_host && a->verify == b->verify &&
           span_equal(span_of(a->ca_file), span_of(b->ca_file)) &&
           span_equal(span_of(a->server_name), span_of(b->server_name)) &&
           span_equal(a->set_fields, b->set_fields);
}
