/* The header of the PROXY protocol, versions 1 and 2, in which a balancer names the client of a connection.
 */
#pragma once

#include "base/ip.h"

enum proxy_header_kind {
    PROXY_HEADER_PARTIAL, /* more bytes are needed to tell */
    PROXY_HEADER_ABSENT,  /* the connection opens with something else */
    PROXY_HEADER_MALFORMED,
    PROXY_HEADER_WHOLE,
};

struct proxy_header {
    enum proxy_header_kind kind;
    size_t len;      /* of a whole one */
    bool has_client; /* false for the balancer's own connection, such as a health check */
    bool tls;        /* the client spoke TLS to the balancer */
    struct ip client;
};

/* Reads the first bytes of a connection. */
struct proxy_header proxy_header_parse(struct span bytes);
