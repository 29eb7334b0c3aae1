#include "proxy/defer.h"

#include "proxy/h2.h"

enum { SHARED_CONNECTION_STREAMS = 1024 };

static bool is_http2(const struct exchange *exchange)
{
    return exchange->request.version == 20;
}

/* NULL once the client has left. */
static struct client *client_of(const struct exchange *exchange)
{
    if (!exchange->downstream_side || !is_http2(exchange))
        return exchange->downstream_side;
    const struct h2_session *session = ((struct h2_stream *)exchange->downstream_side)->session;
    return session ? CONTAINER_OF(session->transport, struct client, stream) : NULL;
}

size_t exchange_most_bytes(const struct exchange *exchange)
{
    const size_t kept = exchange->storage.cap + exchange->body.len;
    const struct h2_stream *stream = is_http2(exchange) ? exchange->downstream_side : NULL;
    if (exchange->request_ended)
        return kept;
    if (stream && stream->in_ended)
        return kept + stream->in.len;
    if (exchange->request.body == BODY_SIZED)
        return kept + MIN(exchange->request.length, H2_STREAM_WINDOW);
    return kept + H2_STREAM_WINDOW;
}

/* The credential, or else all of the request's fields. */
static struct span caller_mark(const struct exchange *exchange, struct span credential)
{
    const struct http_head *request = &exchange->request;
    if (credential.len)
        return credential;
    if (request->field_count == 0)
        return request->path;
    const char *start = request->fields[0].name.ptr;
    const struct span last = request->fields[request->field_count - 1].value;
    return (struct span){start, (size_t)(last.ptr + last.len - start)};
}

/* Whether each whole head in the connection's waiting input has the deferred request's mark. An empty line in
 * a body makes a head without it, which errs on the side of answering. */
static bool only_own_requests_wait(struct client *client, struct span waiting)
{
    struct h1_deferral *deferral = &client->h1.deferral;
    for (;;) {
        const struct span rest = span_skip(waiting, MIN(deferral->overdue, waiting.len));
        const char *end = rest.len ? memmem(rest.ptr, rest.len, "\r\n\r\n", 4) : NULL;
        if (!end)
            return rest.len < STREAM_WINDOW;
        const size_t len = (size_t)(end - rest.ptr) + 4;
        if (!memmem(rest.ptr, len, deferral->mark.ptr, deferral->mark.len))
            return false;
        deferral->overdue += (uint32_t)len;
    }
}

void h1_deferral_check(struct client *client, struct span waiting)
{
    struct exchange *exchange = client->h1.exchange;
    if (!exchange->request_ended) { /* its own body comes first, and only a declared length tells how far */
        const bool has_more = exchange->request.body == BODY_SIZED && client->h1.body.left < waiting.len;
        waiting = span_skip(waiting, has_more ? client->h1.body.left : waiting.len);
    }
    if (!only_own_requests_wait(client, waiting))
        client->h1.deferral.hurry(exchange);
}

bool exchange_defer(struct exchange *exchange, struct span credential,
                    void (*hurry)(struct exchange *exchange))
{
    struct client *client = client_of(exchange);
    const bool reads_body = exchange->body_use != BODY_USE_HOLD && !exchange->last_told;
    if (!client || exchange->status || reads_body || client_is_draining(client))
        return false;
    client->has_deferred = true;
    if (is_http2(exchange))
        return true;
    struct h1_deferral *deferral = &client->h1.deferral;
    if (deferral->is_late || client->stream.ended)
        return false;
    *deferral = (struct h1_deferral){.hurry = hurry, .mark = caller_mark(exchange, credential)};
    if (client->stream.in.len)
        stream_resume(&client->stream); /* leads to h1_deferral_check */
    return true;
}

void exchange_end_deferral(struct exchange *exchange)
{
    struct client *client = client_of(exchange);
    if (client)
        client->h1.deferral.hurry = NULL;
}

void exchange_make_room(struct exchange *exchange)
{
    struct client *client = is_http2(exchange) ? client_of(exchange) : NULL;
    if (!client || !client->has_deferred || client->has_more_streams)
        return;
    struct h2_session *session = ((struct h2_stream *)exchange->downstream_side)->session;
    if (session->stream_count < H2_MOST_STREAMS / 2)
        return;
    const nghttp2_settings_entry more = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, SHARED_CONNECTION_STREAMS};
    client->has_more_streams = nghttp2_submit_settings(session->nghttp2, NGHTTP2_FLAG_NONE, &more, 1) == 0;
    h2_session_wake(session);
}
