/* Places on a network, as people write them. Nothing here resolves a name. */
#pragma once

#include "base/error.h"
#include "base/span.h"

enum { HOST_SIZE = 256, ENDPOINT_TEXT_SIZE = HOST_SIZE + 16, PREFIX_SIZE = 512 };

struct endpoint {
    char host[HOST_SIZE]; /* a name, an address without brackets, or the socket's path */
    uint16_t port;
    bool is_unix;
    bool ipv6_alone; /* of a listener on [::], which otherwise takes IPv4 too */
};

/* HOST:PORT, [::1]:PORT, unix:PATH, PORT alone (loopback) or :PORT (every interface). With a `default_port`
 * other than 0, a host alone will do. */
bool endpoint_parse(struct span text, uint16_t default_port, struct endpoint *endpoint, struct error *error);

/* Returns `text`. */
const char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE]);

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b);

/* Only this machine can reach it: localhost, a loopback address or a Unix socket. */
bool endpoint_is_local(const struct endpoint *endpoint);

/* Of those that share one upstream's requests. */
enum { MOST_ORIGINS = 64 };

/* A server that requests are forwarded to. */
struct origin {
    struct endpoint endpoint;
    char authority[ENDPOINT_TEXT_SIZE]; /* its own Host field */
    char prefix[PREFIX_SIZE];           /* the URL's path without a closing slash; goes before each target */
    bool tls;
    bool http2;      /* h2c://, or HTTP/2 over TLS */
    bool negotiates; /* ALPN chooses instead; by default, if `tls` */
    bool keep_host;  /* send the client's Host rather than `authority`; by default, unless `tls` */
    bool verify;     /* check its certificate; true by default */
    /* Whoever sets these owns them. NULL means the system's authorities, and the endpoint's host. */
    const char *ca_file;
    const char *server_name;
    struct span set_fields; /* lines that replace the request's fields of those names */
};

/* http://, https:// or h2c:// with HOST[:PORT][/PREFIX], or unix:PATH. */
bool origin_parse(struct span url, struct origin *origin, struct error *error);

bool origin_equal(const struct origin *a, const struct origin *b);
