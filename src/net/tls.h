/* TLS 1.2 and later, on OpenSSL. A session turns bytes into bytes; its stream does the I/O. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Certificates with their keys. */
struct tls_certificates;

/* NULL is an empty set. On failure `*set` is still the caller's to free. */
bool tls_certificates_add(struct tls_certificates **set, const char *cert_path, const char *key_path,
                          struct error *error);
void tls_certificates_free(struct tls_certificates *set);

/* What sessions are made from. It must outlive their handshakes. Threads may share a server's. */
struct tls_context;

/* Offers HTTP/2 and HTTP/1.1. It needs certificates before its first session. */
struct tls_context *tls_server_new(struct error *error);

/* Takes over `set`, for handshakes from now on. The name that a client asks for chooses, or else the first.
 */
void tls_server_use(struct tls_context *context, struct tls_certificates *set);

/* A NULL `ca_file` means the system's authorities. */
struct tls_context *tls_client_new(const char *ca_file, bool verify, struct error *error);

/* Later sessions resume an earlier one. Only for a context whose sessions all have the same server. */
void tls_client_resume(struct tls_context *context);

void tls_context_free(struct tls_context *context);

struct config;

/* Whether every certificate and authority that `config` names can be loaded. If not, it adds a line to
 * `faults`. */
bool tls_check_files(const struct config *config, struct buf *faults);

struct tls;

/* A key that seals session tickets would open past sessions if it leaked, so it is replaced this often. */
enum { TLS_TICKET_KEY_MS = 2 * 3600 * 1000 };

/* Protocols as ALPN lists them. */
#define ALPN_HTTP2 "\002h2"
#define ALPN_HTTP1 "\010http/1.1"

/* NULL without memory. `now_ms` is monotonic. A client checks the certificate against `server_name`, a name
 * or an address, and offers the list of `protocols`, which may be empty. */
struct tls *tls_accept(struct tls_context *context, uint64_t now_ms);
struct tls *tls_connect(struct tls_context *context, const char *server_name, struct span protocols);
void tls_free(struct tls *tls);

enum tls_state { TLS_HANDSHAKING, TLS_OPEN, TLS_PEER_CLOSED, TLS_FAILED };

enum { TLS_RECORD_BYTES = 16 << 10 };

enum tls_state tls_state(const struct tls *tls);

/* What ALPN chose, such as "h2"; empty if either side did without it. */
struct span tls_protocol(const struct tls *tls);

/* Why it failed, as constant text. */
const char *tls_failure(const struct tls *tls);

/* Whether a server's first bytes from its client are plainly not TLS. */
bool tls_is_plain(const struct tls *tls, struct span received);

/* Takes all of `received`, and returns how much plain text it put in `plain`, which has room for
 * TLS_RECORD_BYTES more than that. These three append what must be sent to `ciphertext`. */
size_t tls_read(struct tls *tls, struct span received, char *plain, struct buf *ciphertext);

/* Advances the handshake, and after it takes all of `plain`. Returns how much it took. */
size_t tls_write(struct tls *tls, struct span plain, struct buf *ciphertext);

void tls_close(struct tls *tls, struct buf *ciphertext);
