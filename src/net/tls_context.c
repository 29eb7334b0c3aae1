#include "net/tls_context.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

#include "base/crypto.h"
#include "base/lock.h"

struct tls_certificates {
    SSL_CTX *holder; /* of one certificate, its chain and its key */
    struct tls_certificates *earlier;
};

const char *tls_take_error(void)
{
    const unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "TLS failed";
}

bool tls_certificates_add(struct tls_certificates **set, const char *cert_path, const char *key_path,
                          struct error *error)
{
    struct tls_certificates *added = malloc(sizeof *added);
    if (!added)
        return error_set(error, "out of memory");
    *added = (struct tls_certificates){SSL_CTX_new(TLS_server_method()), *set};
    *set = added;
    if (!added->holder || SSL_CTX_use_certificate_chain_file(added->holder, cert_path) != 1)
        return error_set(error, "cannot use the certificate %s: %s; it must be a PEM file", cert_path,
                         tls_take_error());
    SSL_CTX_set_default_passwd_cb_userdata(added->holder, ""); /* or OpenSSL would ask at the terminal */
    if (SSL_CTX_use_PrivateKey_file(added->holder, key_path, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(added->holder) != 1)
        return error_set(error, "cannot use the key %s: %s; it must be the PEM key of %s, with no passphrase",
                         key_path, tls_take_error(), cert_path);
    return true;
}

void tls_certificates_free(struct tls_certificates *set)
{
    for (struct tls_certificates *earlier; set; set = earlier) {
        earlier = set->earlier;
        SSL_CTX_free(set->holder);
        free(set);
    }
}

static bool use_certificate(SSL *ssl, SSL_CTX *holder)
{
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(holder, &chain);
    return SSL_use_cert_and_key(ssl, SSL_CTX_get0_certificate(holder), SSL_CTX_get0_privatekey(holder), chain,
                                1) == 1;
}

/* Uses every certificate that matches the name, or else the first one configured. OpenSSL keeps one for each
 * type of key, such as RSA and ECDSA, and the list runs backwards so that the earliest wins. */
static int choose_certificate(SSL *ssl, void *argument)
{
    struct tls_context *context = argument;
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    bool chosen = false;
    lock_take(&context->lock);
    for (const struct tls_certificates *each = context->certificates; each; each = each->earlier)
        if ((!each->earlier && !chosen) ||
            (name && X509_check_host(SSL_CTX_get0_certificate(each->holder), name, 0, 0, NULL) == 1))
            chosen |= use_certificate(ssl, each->holder);
    lock_release(&context->lock);
    return chosen;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offered, unsigned offered_len, void *unused)
{
    static const unsigned char ours[] = ALPN_HTTP2 ALPN_HTTP1 "\010http/1.0";
    (void)ssl;
    (void)unused;
    const int result = SSL_select_next_proto((unsigned char **)chosen, chosen_len, ours, sizeof ours - 1,
                                             offered, offered_len);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK
                                            : SSL_TLSEXT_ERR_ALERT_FATAL; /* RFC 7301 3.2 */
}

static SSL_CTX *common_settings(const SSL_METHOD *method)
{
    SSL_CTX *ssl = SSL_CTX_new(method);
    if (!ssl)
        return NULL;
    SSL_CTX_set_min_proto_version(ssl, MAX(SSL_CTX_get_min_proto_version(ssl), TLS1_2_VERSION));
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF); /* clients resume by ticket */
    return ssl;
}

/* Each has a random key of its own for tickets. */
static SSL_CTX *server_settings(struct tls_context *context)
{
    SSL_CTX *ssl = common_settings(TLS_server_method());
    if (!ssl)
        return NULL;
    SSL_CTX_set_cipher_list(ssl, "ECDHE+AESGCM:ECDHE+CHACHA20"); /* RFC 9113 9.2.2 */
    SSL_CTX_set_num_tickets(ssl, 1);
    SSL_CTX_set_cert_cb(ssl, choose_certificate, context);
    SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, NULL);
    return ssl;
}

static struct tls_context *context_new(bool is_server, struct error *error)
{
    struct tls_context *context = malloc(sizeof *context);
    SSL_CTX *ssl = NULL;
    crypto_load_algorithms();
    if (context)
        ssl = is_server ? server_settings(context) : common_settings(TLS_client_method());
    if (!ssl) {
        error_format(error, "cannot set up TLS: %s", tls_take_error());
        free(context);
        return NULL;
    }
    *context = (struct tls_context){.ssl = ssl, .lock = LOCK_INIT(LOCK_TLS)};
    return context;
}

struct tls_context *tls_server_new(struct error *error)
{
    return context_new(true, error);
}

SSL *tls_server_session(struct tls_context *context, uint64_t now_ms)
{
    lock_take(&context->lock);
    assert(context->certificates);
    SSL_CTX *renewed = now_ms >= context->renew_at_ms ? server_settings(context) : NULL;
    if (renewed) {
        SSL_CTX_free(context->ssl); /* its sessions hold it for as long as they last */
        context->ssl = renewed;
        context->renew_at_ms = now_ms + TLS_TICKET_KEY_MS;
    }
    SSL *ssl = SSL_new(context->ssl);
    lock_release(&context->lock);
    return ssl;
}

void tls_server_use(struct tls_context *context, struct tls_certificates *set)
{
    lock_take(&context->lock);
    struct tls_certificates *old = context->certificates;
    context->certificates = set;
    lock_release(&context->lock);
    tls_certificates_free(old);
}

/* OpenSSL parses a certificate's extensions when it first needs them. Without memory then, it would take the
 * certificate for invalid from then on. */
static void parse_authorities(X509_STORE *store)
{
    const STACK_OF(X509_OBJECT) *objects = X509_STORE_get0_objects(store);
    for (int at = 0; at < sk_X509_OBJECT_num(objects); at++) {
        X509 *certificate = X509_OBJECT_get0_X509(sk_X509_OBJECT_value(objects, at));
        if (certificate)
            X509_check_purpose(certificate, -1, 0);
    }
    ERR_clear_error();
}

/* Reading them takes tens of milliseconds, so the process keeps them. NULL without memory. */
static X509_STORE *system_authorities(void)
{
    static struct lock lock = LOCK_INIT(LOCK_TLS_DEFAULTS);
    static X509_STORE *store;
    lock_take(&lock);
    if (!store && (store = X509_STORE_new())) {
        if (X509_STORE_set_default_paths(store) == 1) {
            parse_authorities(store);
        } else {
            X509_STORE_free(store);
            store = NULL;
        }
    }
    X509_STORE *read = store;
    lock_release(&lock);
    return read;
}

struct tls_context *tls_client_new(const char *ca_file, bool verify, struct error *error)
{
    struct tls_context *context = context_new(false, error);
    if (!context || !verify)
        return context;
    SSL_CTX_set_verify(context->ssl, SSL_VERIFY_PEER, NULL);
    if (ca_file) {
        if (SSL_CTX_load_verify_file(context->ssl, ca_file) == 1) {
            parse_authorities(SSL_CTX_get_cert_store(context->ssl));
            return context;
        }
        error_format(error, "cannot use the authorities in %s: %s; it must be a PEM file", ca_file,
                     tls_take_error());
    } else {
        X509_STORE *system = system_authorities();
        if (system && SSL_CTX_set1_verify_cert_store(context->ssl, system) == 1)
            return context;
        error_format(error, "cannot read the system's authorities: %s", tls_take_error());
    }
    tls_context_free(context);
    return NULL;
}

/* Only a full handshake's ticket is kept, so the certificate is checked again when that one expires (RFC 8446
 * 4.6.1). Sessions are copied in and out, since OpenSSL spoils one whose connection ends abruptly. */
static int keep_ticket(SSL *ssl, SSL_SESSION *session)
{
    struct tls_context *context = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    if (context && !SSL_session_reused(ssl)) {
        SSL_SESSION_free(context->ticket);
        context->ticket = SSL_SESSION_dup(session);
    }
    return 0;
}

void tls_client_resume(struct tls_context *context)
{
    SSL_CTX_set_app_data(context->ssl, context);
    SSL_CTX_set_session_cache_mode(context->ssl, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context->ssl, keep_ticket);
}

SSL *tls_client_session(struct tls_context *context)
{
    SSL *ssl = SSL_new(context->ssl);
    SSL_SESSION *ticket = ssl && context->ticket ? SSL_SESSION_dup(context->ticket) : NULL;
    if (ticket)
        SSL_set_session(ssl, ticket);
    SSL_SESSION_free(ticket);
    return ssl;
}

void tls_context_free(struct tls_context *context)
{
    if (!context)
        return;
    tls_certificates_free(context->certificates);
    SSL_CTX_set_app_data(context->ssl, NULL); /* a ticket may still arrive */
    SSL_SESSION_free(context->ticket);
    SSL_CTX_free(context->ssl);
    free(context);
}
