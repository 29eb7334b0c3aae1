#include "db/redis/server.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "db/redis/async.h"
#include "db/redis/resp.h"
#include "net/stream.h"

enum { PROBE_EVERY_MS = 100, CONNECT_MS_LEAST = 2000, RECONNECT_GAP_MS = 1000, REPLY_BYTES_MOST = 1 << 30 };

static const char NO_ANSWER[] = "it does not answer in time";

/* One connection. It is apart from its server because a stream's memory outlives its closing. */
struct redis_connection {
    struct stream stream;
    struct redis_server *server;
    redisReader *reader;
};

static struct redis_connection *connection_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct redis_connection, stream);
}

static void disconnect(struct redis_server *server)
{
    if (server->dial)
        dial_cancel(server->dial);
    if (server->connection)
        stream_close(&server->connection->stream);
    server->dial = NULL;
    server->connection = NULL;
    server->ready = false;
    deadline_clear(&server->deadline, server->env->net);
    for (struct list *next; (next = list_shift(&server->requests));) {
        struct redis_request *request = CONTAINER_OF(next, struct redis_request, queued);
        request->replied(request, NULL);
    }
}

static const char *kind_of(const struct redis_server *server)
{
    return server->is_sentinel ? "sentinel" : "store";
}

static void note_trouble(struct redis_server *server, const char *cause)
{
    error_format(&server->trouble, "cannot use the %s at %s: %s", kind_of(server), server->name, cause);
    if (server->down)
        return;
    if (server->env->logs)
        log_error("%s", server->trouble.text);
    server->down = true;
    server->env->changed(server->env);
}

static void mark_down(struct redis_server *server, const char *cause)
{
    note_trouble(server, cause);
    disconnect(server);
    deadline_set(&server->deadline, server->env->net, PROBE_EVERY_MS);
}

void redis_server_overdue(struct redis_server *server)
{
    if (server->ready)
        mark_down(server, NO_ANSWER);
    else
        note_trouble(server, NO_ANSWER);
}

/* Greeting */

/* Returns where to append its command. */
static struct buf *add_greeting(struct redis_server *server)
{
    server->greetings_due++;
    return stream_output(&server->connection->stream);
}

static void greet(struct redis_server *server)
{
    const struct store_settings *settings = &server->env->settings;
    const char *user = server->is_sentinel ? settings->sentinel_user : settings->user;
    const char *password = server->is_sentinel ? settings->sentinel_password : settings->password;
    assert(!server->ready && list_empty(&server->requests));
    server->probed_without_key = false;
    server->greetings_due = 0;
    if (password)
        resp_add_command(add_greeting(server), "AUTH", user ? user : "default", password);
    resp_add_command(add_greeting(server), "HELLO", "2");
    if (server->is_sentinel)
        return;
    if (settings->db) {
        char number[U64_DIGITS + 1];
        *put_u64(number, settings->db) = '\0';
        resp_add_command(add_greeting(server), "SELECT", number);
    }
    /* A server that is loading, busy or paused for writes still says hello, but runs no script. Some hosted
     * stores run only scripts that name a key. */
    resp_add_command(add_greeting(server), "EVAL", "return 1", "1", server->env->probe_key);
}

static bool hello_says(const redisReply *hello, const char *name, const char *value)
{
    for (size_t i = 0; i < redis_count(hello); i += 2)
        if (span_equal(redis_span(redis_at(hello, i)), span_of(name)))
            return span_equal(redis_span(redis_at(hello, i + 1)), span_of(value));
    return false;
}

static const char *judge_hello(struct redis_server *server, const redisReply *hello)
{
    server->in_cluster = hello_says(hello, "mode", "cluster");
    if (hello_says(hello, "mode", "sentinel") != server->is_sentinel)
        return server->is_sentinel ? "it is no sentinel; name the sentinels, or write redis://"
                                   : "it is a sentinel; write redis+sentinel://HOST,HOST/NAME";
    return !server->in_cluster && hello_says(hello, "role", "replica") ? "it is a replica, not the primary"
                                                                       : NULL;
}

/* NULL if the reply to a greeting is as it should be. */
static const char *judge_greeting(struct redis_server *server, redisReply *reply)
{
    const char *error = resp_error(reply);
    const struct span text = span_of(error);
    if (span_starts(text, SPAN("NOAUTH")))
        return server->is_sentinel ? "it needs a password; set sentinel_password"
                                   : "it needs a password; write redis://:PASSWORD@HOST";
    if (span_starts(text, SPAN("WRONGPASS")))
        return "it refuses the user or the password";
    /* Such an error quotes the command, which may hold the password. */
    if (span_starts(text, SPAN("ERR unknown command")) || span_starts(text, SPAN("ERR wrong number")))
        return "it lacks AUTH, HELLO, SELECT or EVAL; use Redis 6.2 or later, or Valkey";
    return reply->type == REDIS_REPLY_ARRAY ? judge_hello(server, reply) : error;
}

static void take_greeting(struct redis_server *server, redisReply *reply)
{
    assert(server->greetings_due > 0);
    const char *fault = judge_greeting(server, reply);
    if (fault && server->in_cluster && server->greetings_due == 1 && !server->probed_without_key) {
        /* The probe's key may belong to another node, so probe again without it. */
        resp_add_command(stream_output(&server->connection->stream), "EVAL", "return 1", "0");
        server->probed_without_key = true;
    } else if (fault) {
        mark_down(server, fault);
    } else if (--server->greetings_due == 0) {
        if (server->down && server->env->logs)
            log_info("the %s at %s answers again", kind_of(server), server->name);
        server->down = false;
        server->ready = true;
        deadline_clear(&server->deadline, server->env->net);
        server->env->changed(server->env);
    }
    freeReplyObject(reply);
}

/* The stream's events */

static void take_reply(struct redis_server *server, redisReply *reply)
{
    if (!server->ready) {
        take_greeting(server, reply);
    } else if (list_empty(&server->requests)) {
        freeReplyObject(reply);
        mark_down(server, "it sent a reply that nothing asked for");
    } else {
        struct redis_request *request =
            CONTAINER_OF(list_shift(&server->requests), struct redis_request, queued);
        request->replied(request, reply);
    }
}

static size_t on_input(struct stream *stream, struct span bytes)
{
    struct redis_connection *connection = connection_of(stream);
    struct redis_server *server = connection->server;
    server->heard_ms = uv_now(stream->net->loop);
    redisReaderFeed(connection->reader, bytes.ptr, bytes.len);
    for (void *reply; stream->state == STREAM_OPEN;) {
        if (redisReaderGetReply(connection->reader, &reply) != REDIS_OK ||
            connection->reader->len > REPLY_BYTES_MOST)
            mark_down(server, "it does not speak the Redis protocol; check the port");
        else if (reply)
            take_reply(server, reply);
        else
            break;
    }
    return bytes.len;
}

static void on_ended(struct stream *stream)
{
    struct redis_server *server = connection_of(stream)->server;
    if (stream->handshaking)
        mark_down(server, stream_handshake_failure(stream));
    else if (server->ready)
        redis_server_reconnect(server, "it keeps closing the connection");
    else if (server->heard_ms)
        mark_down(server, "it closed the connection");
    else
        mark_down(server, stream->tls ? "it closed the connection; it may want a client certificate"
                                      : "it closed the connection; if it speaks TLS, write rediss://");
}

static void on_closed(struct stream *stream)
{
    redisReaderFree(connection_of(stream)->reader);
    free(connection_of(stream));
}

/* Connecting */

static bool open_stream(const struct redis_server *server, struct stream *stream, int fd)
{
    static const struct stream_events events = {.input = on_input, .ended = on_ended, .closed = on_closed};
    const struct redis_env *env = server->env;
    const char *name =
        env->settings.trust.server_name ? env->settings.trust.server_name : server->endpoint.host;
    return env->tls ? stream_open_tls(stream, env->net, fd, &events, tls_connect(env->tls, name, SPAN("")))
                    : stream_open(stream, env->net, fd, &events);
}

static void on_dialed(void *context, int fd, int error, const char *cause)
{
    struct redis_server *server = context;
    (void)error;
    server->dial = NULL;
    if (fd < 0) {
        mark_down(server, cause);
        return;
    }
    struct redis_connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        close(fd);
    if (connection && open_stream(server, &connection->stream, fd)) {
        connection->server = server;
        connection->reader = redisReaderCreate();
        server->connection = connection;
    } else {
        free(connection);
    }
    if (server->connection && server->connection->reader)
        greet(server);
    else
        mark_down(server, "out of memory");
}

static void connect_now(struct redis_server *server)
{
    assert(!server->dial && !server->connection);
    const uint32_t most_ms = MAX(server->env->timeout_ms, CONNECT_MS_LEAST);
    deadline_set(&server->deadline, server->env->net, most_ms);
    server->dial = dial_start(server->dialer, most_ms, on_dialed, server);
}

static void on_deadline(struct deadline *deadline)
{
    struct redis_server *server = CONTAINER_OF(deadline, struct redis_server, deadline);
    if (server->connection && server->connection->stream.handshaking)
        mark_down(server, "the TLS handshake timed out; if it has no TLS, write redis://");
    else if (server->dial || server->connection)
        mark_down(server, NO_ANSWER);
    else
        connect_now(server);
}

void redis_server_reconnect(struct redis_server *server, const char *cause)
{
    const uint64_t now_ms = uv_now(server->env->net->loop);
    if (now_ms < server->next_reconnect_ms) {
        mark_down(server, cause);
    } else {
        disconnect(server);
        connect_now(server);
    }
    server->next_reconnect_ms = now_ms + RECONNECT_GAP_MS;
}

struct buf *redis_server_ask(struct redis_server *server, struct redis_request *request)
{
    assert(server->ready && !server->down);
    list_append(&server->requests, &request->queued);
    return stream_output(&server->connection->stream);
}

struct redis_server *redis_server_new(struct redis_env *env, bool is_sentinel,
                                      const struct endpoint *endpoint)
{
    struct redis_server *server = malloc(sizeof *server);
    struct dialer *dialer = server ? dialer_new(env->net, endpoint) : NULL;
    if (!dialer) {
        free(server);
        return NULL;
    }
    *server = (struct redis_server){
        .endpoint = *endpoint, .env = env, .is_sentinel = is_sentinel, .dialer = dialer};
    endpoint_format(endpoint, server->name);
    list_init(&server->requests);
    deadline_init(&server->deadline, on_deadline);
    connect_now(server);
    return server;
}

void redis_server_free(struct redis_server *server)
{
    disconnect(server);
    dialer_free(server->dialer);
    free(server);
}
