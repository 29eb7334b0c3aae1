/* Between tls_context.c and tls.c. */
#pragma once

#include <openssl/ssl.h>

#include "base/lock.h"
#include "net/tls.h"

struct tls_context {
    struct lock lock; /* over all of a server's */
    SSL_CTX *ssl;
    struct tls_certificates *certificates;
    uint64_t renew_at_ms; /* when a server next replaces `ssl` */
    SSL_SESSION *ticket;  /* that a client resumes */
};

/* NULL without memory. */
SSL *tls_server_session(struct tls_context *context, uint64_t now_ms);
SSL *tls_client_session(struct tls_context *context);

/* The first cause in this thread's queue of OpenSSL errors, which it empties. */
const char *tls_take_error(void);
