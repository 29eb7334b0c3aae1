/* OpenSSL reads from a span and writes to a buffer, so it never waits to write, and however many records
 * there are, the stream makes one system call. */
#include <assert.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

#include "base/lock.h"
#include "net/tls_context.h"

struct tls {
    SSL *ssl;
    struct span received; /* these two during a call */
    struct buf *ciphertext;
    const char *failure;
    uint8_t state;
    bool closed;
};

static int bio_read(BIO *bio, char *out, size_t room, size_t *got)
{
    struct tls *tls = BIO_get_data(bio);
    const struct span piece = span_take(tls->received, room);
    put_span(out, piece);
    tls->received = span_skip(tls->received, piece.len);
    *got = piece.len;
    BIO_clear_retry_flags(bio);
    if (!piece.len)
        BIO_set_retry_read(bio);
    return piece.len > 0;
}

static int bio_write(BIO *bio, const char *bytes, size_t len, size_t *written)
{
    struct tls *tls = BIO_get_data(bio);
    buf_add(tls->ciphertext, (struct span){bytes, len});
    *written = len;
    return !tls->ciphertext->failed;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Made on first use. Without memory it is NULL, and the next connection tries again. */
static const BIO_METHOD *bio_method(void)
{
    static struct lock lock = LOCK_INIT(LOCK_TLS_DEFAULTS);
    static BIO_METHOD *method;
    lock_take(&lock);
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "weir"))) {
        BIO_meth_set_read_ex(method, bio_read);
        BIO_meth_set_write_ex(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    const BIO_METHOD *made = method;
    lock_release(&lock);
    return made;
}

/* Takes over `ssl`; NULL is a failure. */
static struct tls *tls_new(SSL *ssl)
{
    const BIO_METHOD *method = bio_method();
    struct tls *tls = calloc(1, sizeof *tls);
    BIO *bio = tls && ssl && method ? BIO_new(method) : NULL;
    if (!bio) {
        SSL_free(ssl);
        free(tls);
        ERR_clear_error();
        return NULL;
    }
    tls->ssl = ssl;
    BIO_set_data(bio, tls);
    SSL_set_bio(tls->ssl, bio, bio);
    return tls;
}

struct tls *tls_accept(struct tls_context *context, uint64_t now_ms)
{
    struct tls *tls = tls_new(tls_server_session(context, now_ms));
    if (tls)
        SSL_set_accept_state(tls->ssl);
    return tls;
}

struct tls *tls_connect(struct tls_context *context, const char *server_name, struct span protocols)
{
    struct tls *tls = tls_new(tls_client_session(context));
    if (!tls)
        return NULL;
    SSL_set_connect_state(tls->ssl);
    SSL_set_hostflags(tls->ssl,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS); /* by default w*.a.test matches www.a.test */
    /* RFC 6066 3: an address is checked, and not sent as a name. */
    const bool named =
        X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls->ssl), server_name) == 1 ||
        (SSL_set1_host(tls->ssl, server_name) == 1 && SSL_set_tlsext_host_name(tls->ssl, server_name) == 1);
    ERR_clear_error();
    if (named && SSL_set_alpn_protos(tls->ssl, (const unsigned char *)protocols.ptr, protocols.len) == 0)
        return tls;
    tls_free(tls);
    return NULL;
}

void tls_free(struct tls *tls)
{
    if (tls)
        SSL_free(tls->ssl);
    free(tls);
}

enum tls_state tls_state(const struct tls *tls)
{
    return tls->state;
}

struct span tls_protocol(const struct tls *tls)
{
    const unsigned char *protocol;
    unsigned len;
    SSL_get0_alpn_selected(tls->ssl, &protocol, &len);
    return (struct span){(const char *)protocol, len};
}

const char *tls_failure(const struct tls *tls)
{
    return tls->failure ? tls->failure : "the connection ended during the TLS handshake";
}

bool tls_is_plain(const struct tls *tls, struct span received)
{
    return tls->state == TLS_HANDSHAKING && SSL_is_server(tls->ssl) && SSL_in_before(tls->ssl) &&
           received.ptr[0] != SSL3_RT_HANDSHAKE;
}

/* After a call that did not succeed. */
static void note_result(struct tls *tls, int result)
{
    assert(tls->state == TLS_HANDSHAKING || tls->state == TLS_OPEN);
    const int error = SSL_get_error(tls->ssl, result);
    if (error == SSL_ERROR_WANT_READ)
        return;
    if (error == SSL_ERROR_ZERO_RETURN && tls->state != TLS_HANDSHAKING) {
        tls->state = TLS_PEER_CLOSED;
        return;
    }
    const bool distrusted = ERR_GET_REASON(ERR_peek_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED;
    tls->failure = tls_take_error();
    if (distrusted)
        tls->failure = X509_verify_cert_error_string(SSL_get_verify_result(tls->ssl));
    tls->state = TLS_FAILED;
}

static void shake_hands(struct tls *tls)
{
    assert(tls->state == TLS_HANDSHAKING);
    ERR_clear_error(); /* SSL_get_error would take anything left over for ours */
    const int result = SSL_do_handshake(tls->ssl);
    if (result != 1) {
        note_result(tls, result);
        return;
    }
    ERR_clear_error(); /* once for all the reads that follow */
    tls->state = TLS_OPEN;
}

size_t tls_read(struct tls *tls, struct span received, char *plain, struct buf *ciphertext)
{
    const size_t room = received.len + TLS_RECORD_BYTES;
    size_t len = 0;
    tls->received = received;
    tls->ciphertext = ciphertext;
    if (tls->state == TLS_HANDSHAKING)
        shake_hands(tls);
    /* OpenSSL does not read ahead, and each call has room for a whole record, so nothing stays inside it. */
    for (size_t got; tls->state == TLS_OPEN && tls->received.len;) {
        if (SSL_read_ex(tls->ssl, plain + len, room - len, &got) == 1)
            len += got;
        else
            note_result(tls, 0);
    }
    tls->received = (struct span){0};
    return len;
}

size_t tls_write(struct tls *tls, struct span plain, struct buf *ciphertext)
{
    size_t written = 0;
    tls->ciphertext = ciphertext;
    if (tls->state == TLS_HANDSHAKING && !SSL_is_server(tls->ssl) && SSL_in_before(tls->ssl))
        shake_hands(tls);
    if (plain.len && (tls->state == TLS_OPEN || tls->state == TLS_PEER_CLOSED) &&
        SSL_write_ex(tls->ssl, plain.ptr, plain.len, &written) != 1) {
        tls->failure = tls_take_error();
        tls->state = TLS_FAILED;
    }
    return written;
}

void tls_close(struct tls *tls, struct buf *ciphertext)
{
    tls->ciphertext = ciphertext;
    if (!tls->closed && (tls->state == TLS_OPEN || tls->state == TLS_PEER_CLOSED) &&
        SSL_shutdown(tls->ssl) < 0)
        ERR_clear_error();
    tls->closed = true;
}
