/* libweir-client, from several threads, against a server that answers each request with its own first line.
 */
#include "folder.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include <weir/client.h>

#include "base/clock.h"
#include "client/delivery.h"

enum { THREADS = 4, EACH = 10, PER_SECOND = 200 };

static int listener;
static pthread_t server;
static char base_url[32];

static void *serve(void *unused)
{
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
        char request[1024] = "";
        size_t len = 0;
        for (ssize_t got;
             !strstr(request, "\r\n\r\n") && (got = read(fd, request + len, sizeof request - 1 - len)) > 0;)
            len += (size_t)got;
        dprintf(fd,
                "HTTP/1.1 %d X\r\nConnection: close\r\nRateLimit: a;r=900;t=9\r\n"
                "Link: <http://other.invalid/>; rel=next\r\n\r\n%.*s",
                strstr(request, "/missing") ? 404 : 200, (int)strcspn(request, "\r"), request);
    }
    return unused;
}

static int listen_on_loopback(char url[32])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_false(fd < 0 || bind(fd, (struct sockaddr *)&address, size) || listen(fd, 64) ||
                 getsockname(fd, (struct sockaddr *)&address, &size));
    snprintf(url, 32, "http://127.0.0.1:%d", ntohs(address.sin_port));
    return fd;
}

static int start_server(void **state)
{
    (void)state;
    listener = listen_on_loopback(base_url);
    return pthread_create(&server, NULL, serve, NULL);
}

static int stop_server(void **state)
{
    (void)state;
    return shutdown(listener, SHUT_RDWR) || pthread_join(server, NULL) || close(listener);
}

/* Returns its argument if every response was its own. */
static void *fetch_some(void *client)
{
    bool good = true;
    for (int i = 0; i < EACH; i++) {
        char url[96];
        struct weir_response response;
        snprintf(url, sizeof url, "%s/%d/%d", base_url, i, i % 2 ? gettid() : 0);
        good &= weir_fetch(client, &(struct weir_request){.url = url}, &response) == 0 &&
                strstr(response.body, url + strlen(base_url));
        weir_response_free(&response);
    }
    return good ? client : NULL;
}

TEST(threads_share_a_client_and_its_rate)
{
    struct weir_client *client =
        weir_client_new(&(struct weir_client_options){"200/s", .unshared = true}, NULL);
    pthread_t threads[THREADS];
    const uint64_t start_ns = clock_monotonic_ns();
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, fetch_some, client), 0);
    for (int i = 0; i < THREADS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_true(clock_monotonic_ns() - start_ns >= THREADS * EACH / 2 * NS_PER_S / PER_SECOND);
    weir_client_free(client);
}

static void *fetch_alone(void *good)
{
    struct weir_client *client = weir_client_new(&(struct weir_client_options){.rate = "200/s"}, NULL);
    *(bool *)good = client && fetch_some(client);
    weir_client_free(client);
    return NULL;
}

TEST(threads_start_clients_of_their_own_on_one_shared_rate)
{
    setenv("WEIR_STATE_DIR", *state, 1);
    pthread_t threads[THREADS];
    bool good[THREADS];
    const uint64_t start_ns = clock_monotonic_ns();
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, fetch_alone, &good[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_true(good[i]);
    }
    assert_true(clock_monotonic_ns() - start_ns >= THREADS * EACH / 2 * NS_PER_S / PER_SECOND);
}

static bool accept_head(struct job *job)
{
    return job;
}

static bool accept_piece(struct job *job, struct span piece)
{
    return job && piece.len;
}

TEST(a_get_after_a_write_joins_no_earlier_one)
{
    const struct sink sink = {accept_head, accept_piece, .rewind = accept_head};
    const struct weir_request read = {.url = base_url}, write = {.url = base_url, .method = "PUT"};
    struct session session;
    struct job before, writer, after;
    struct error error;
    assert_true(session_init(&session, &(struct weir_client_options){.unshared = true}, &error));
    session_start(&session, &before, &read, &sink);
    session_step(&session);
    session_start(&session, &writer, &write, &sink);
    assert_true(header_block_assign(&writer.response, SPAN("HTTP/1.1 200 OK\r\n\r\n")));
    reuse_invalidate(&writer.reuse, &writer.request.headers.head, span_of(base_url), &writer.response.head);
    session_start(&session, &after, &read, &sink);
    assert_true(list_empty(&before.reuse.followers));
    job_fini(&after);
    job_fini(&writer);
    job_fini(&before);
    session_fini(&session);
}

static void step_until_looked(struct session *session)
{
    for (const uint64_t before_ns = session->looked_ns; session->looked_ns == before_ns;)
        session_step(session);
}

TEST(one_byte_in_ten_minutes_keeps_a_stream_alive)
{
    char url[32];
    const int quiet = listen_on_loopback(url);
    const struct sink sink = {accept_head, accept_piece, .rewind = accept_head};
    struct session session;
    struct job job;
    struct error error;
    assert_true(
        session_init(&session, &(struct weir_client_options){.attempts = 1, .unshared = true}, &error));
    session_start(&session, &job, &(struct weir_request){.url = url}, &sink);
    while (!job.paced.attempt.sent)
        session_step(&session);
    const int peer = accept(quiet, NULL, NULL);
    dprintf(peer, "HTTP/1.1 200 OK\r\n\r\n");
    while (!job.released)
        session_step(&session);

    dprintf(peer, "\n");
    assert_int_equal(libcurl.multi_poll(session.multi, NULL, 0, 60000, NULL), CURLM_OK);
    job.still_ns = 600 * NS_PER_S;
    step_until_looked(&session);
    assert_null(session_take_finished(&session));

    job.still_ns = 600 * NS_PER_S;
    step_until_looked(&session);
    assert_ptr_equal(session_take_finished(&session), &job);
    assert_int_equal(job.code, CURLE_OPERATION_TIMEDOUT);
    assert_non_null(strstr(job.error.text, "silent"));
    job_fini(&job);
    session_fini(&session);
    close(peer);
    close(quiet);
}

static bool count_bytes(void *count, const void *bytes, size_t len)
{
    *(size_t *)count += len;
    return bytes;
}

TEST(a_response_comes_whole_or_with_a_reason)
{
    struct weir_client *client =
        weir_client_new(&(struct weir_client_options){.max_body = 24, .unshared = true}, NULL);
    struct weir_response response;
    char url[96];
    snprintf(url, sizeof url, "%s/missing", base_url);
    assert_int_equal(weir_fetch(client, &(struct weir_request){.url = url}, &response), 22);
    assert_string_equal(response.body, "GET /missing HTTP/1.1");
    assert_string_equal(weir_response_header(&response, "CONNECTION"), "close");
    assert_int_equal(response.allowance.remaining, 900);
    weir_response_free(&response);

    snprintf(url, sizeof url, "%s/longer-than-the-limit", base_url);
    assert_int_equal(weir_fetch(client, &(struct weir_request){.url = url}, &response), 63);
    assert_non_null(strstr(response.error, "max_body"));
    weir_response_free(&response);

    size_t count = 0;
    assert_int_equal(
        weir_fetch(client, &(struct weir_request){url, .on_body = count_bytes, .context = &count}, &response),
        0);
    assert_int_equal(count, strlen("GET /longer-than-the-limit HTTP/1.1"));
    assert_null(response.next_url);
    weir_response_free(&response);
    weir_client_free(client);
}

TEST(a_bad_option_is_explained)
{
    char error[WEIR_ERROR_SIZE];
    assert_null(weir_client_new(&(struct weir_client_options){.rate = "fast"}, error));
    assert_non_null(strstr(error, "10/s"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(
            threads_start_clients_of_their_own_on_one_shared_rate), /* first, so that they load libcurl */
        cmocka_unit_test(threads_share_a_client_and_its_rate),
        cmocka_unit_test(a_response_comes_whole_or_with_a_reason),
        cmocka_unit_test(a_get_after_a_write_joins_no_earlier_one),
        cmocka_unit_test(one_byte_in_ten_minutes_keeps_a_stream_alive),
        cmocka_unit_test(a_bad_option_is_explained),
    };
    return cmocka_run_group_tests(tests, start_server, stop_server);
}
