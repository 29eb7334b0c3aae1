/* A client and a server that shake hands in memory. */
#include <openssl/pem.h>

#include "folder.h"
#include "net/tls.h"

static void write_certificate(const char *path)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    X509_set_pubkey(certificate, key);
    assert_true(X509_sign(certificate, key, EVP_sha256()) > 0);
    FILE *file = fopen(path, "w");
    assert_true(PEM_write_X509(file, certificate) &&
                PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    fclose(file);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

static void deliver(struct tls *to, struct buf *sent, struct buf *answer)
{
    static char plain[2 * TLS_RECORD_BYTES];
    tls_read(to, buf_span(sent), plain, answer);
    buf_clear(sent);
}

/* Returns the length of the server's first answer, which in a resumed handshake has no certificate. */
static size_t shake_hands(struct tls_context *clients, struct tls_context *servers, uint64_t now_ms)
{
    struct tls *client = tls_connect(clients, "api.test", SPAN("")), *server = tls_accept(servers, now_ms);
    struct buf up = {0}, down = {0};
    tls_write(client, (struct span){0}, &up);
    deliver(server, &up, &down);
    const size_t len = down.len;
    deliver(client, &down, &up);
    deliver(server, &up, &down);
    deliver(client, &down, &up);
    assert_true(tls_state(client) == TLS_OPEN && tls_state(server) == TLS_OPEN);
    tls_free(client);
    tls_free(server);
    buf_fini(&up);
    buf_fini(&down);
    return len;
}

static void a_ticket_resumes_until_its_key_is_replaced(void **state)
{
    char path[256];
    snprintf(path, sizeof path, "%s/server.pem", (const char *)*state);
    write_certificate(path);
    struct error error;
    struct tls_certificates *set = NULL;
    assert_true(tls_certificates_add(&set, path, path, &error));
    struct tls_context *servers = tls_server_new(&error), *clients = tls_client_new(NULL, false, &error);
    tls_server_use(servers, set);
    tls_client_resume(clients);

    const size_t between = shake_hands(clients, servers, 0) - 100;
    assert_true(shake_hands(clients, servers, 1) < between);
    assert_true(shake_hands(clients, servers, TLS_TICKET_KEY_MS - 1) < between);
    assert_true(shake_hands(clients, servers, TLS_TICKET_KEY_MS) > between);
    assert_true(shake_hands(clients, servers, TLS_TICKET_KEY_MS + 1) < between);
    tls_context_free(servers);
    tls_context_free(clients);
}

int main(void)
{
    const struct CMUnitTest tests[] = {FOLDER_TEST(a_ticket_resumes_until_its_key_is_replaced)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
