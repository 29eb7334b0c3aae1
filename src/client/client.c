/* The blocking interface. Callers queue their requests, and one of them at a time runs the session for all,
 * so threads share connections and identical requests without the library having a thread of its own. */
#include <weir/client.h>

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/lock.h"
#include "client/session.h"

struct weir_client {
    struct lock lock; /* over `arrivals`, `driven` and each call's `done` */
    pthread_cond_t changed;
    struct list arrivals;
    bool driven;
    struct session session; /* the driver's alone */
};

/* One call of weir_fetch. */
struct call {
    struct job job;
    struct list link;
    const struct weir_request *request;
    struct weir_response *response;
    struct buf body;
    bool too_large, done;
    int code;
};

struct weir_client *weir_client_new(const struct weir_client_options *options, char error[WEIR_ERROR_SIZE])
{
    struct error why = {"out of memory"};
    struct weir_client *client = malloc(sizeof *client);
    if (client) {
        *client = (struct weir_client){.lock = LOCK_INIT(LOCK_CLIENT), .changed = PTHREAD_COND_INITIALIZER};
        list_init(&client->arrivals);
        if (session_init(&client->session, options ? options : &(struct weir_client_options){0}, &why))
            return client;
    }
    weir_client_free(client);
    if (error)
        snprintf(error, WEIR_ERROR_SIZE, "%s", why.text);
    return NULL;
}

void weir_client_free(struct weir_client *client)
{
    if (!client)
        return;
    session_fini(&client->session);
    pthread_cond_destroy(&client->changed);
    lock_fini(&client->lock);
    free(client);
}

static bool begin_body(struct job *job)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    return call->request->on_body || buf_reserve(&call->body, 0);
}

static bool write_body(struct job *job, struct span piece)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    if (call->request->on_body)
        return call->request->on_body(call->request->context, piece.ptr, piece.len);
    call->too_large = piece.len > job->session->options.max_body - call->body.len;
    if (!call->too_large)
        buf_add(&call->body, piece);
    return !call->too_large && !call->body.failed;
}

static bool rewind_body(struct job *job)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    buf_clear(&call->body);
    return !call->request->on_body;
}

static const struct sink sink = {.begin = begin_body, .write = write_body, .rewind = rewind_body};

static const char *put_text(char **out, struct span text)
{
    char *start = *out;
    *out = put_span(start, text);
    *(*out)++ = '\0';
    return start;
}

/* The array and its strings are one allocation. */
static bool copy_headers(struct weir_response *response, const struct header_block *headers)
{
    const size_t count = headers->head.field_count;
    response->headers = malloc(count * (sizeof *response->headers + 2) + headers->text.len + 1);
    if (!response->headers)
        return false;
    char *out = (char *)(response->headers + count);
    HTTP_EACH_FIELD (field, &headers->head) {
        const char *name = put_text(&out, field->name);
        response->headers[response->header_count++] =
            (struct weir_header){name, put_text(&out, field->value)};
    }
    return true;
}

/* The caller will send its credentials there, so it must be where they went before. */
static bool copy_next_url(struct weir_response *response, const struct call *call)
{
    const struct span next = buf_span(&call->job.next_page);
    struct url home, url = {0};
    struct error ignored;
    if (!next.len)
        return true;
    const bool same_origin = !url_init(&home, NULL, span_of(call->request->url), &ignored) &&
                             !url_init(&url, NULL, next, &ignored) && url_same_origin(&home, &url);
    url_fini(&home);
    url_fini(&url);
    if (!same_origin)
        return true;
    response->next_url = span_dup(next);
    return response->next_url;
}

static void answer(struct call *call)
{
    struct job *job = &call->job;
    struct weir_response *response = call->response;
    buf_text(&call->body);
    *response = (struct weir_response){.status = job->response.head.status,
                                       .allowance = job->allowance,
                                       .attempts = job->attempts,
                                       .cached = job->cached};
    if (!call->request->on_body) {
        response->body = call->body.ptr;
        response->body_len = call->body.len;
        call->body = (struct buf){0};
    }
    call->code = job->code;
    if (call->too_large) {
        call->code = CURLE_FILESIZE_EXCEEDED;
        error_format(&job->error, "the body exceeds max_body; raise that, or take it through on_body");
    }
    if (!copy_headers(response, &job->response) || !copy_next_url(response, call)) {
        call->code = CURLE_OUT_OF_MEMORY;
        error_format(&job->error, "out of memory");
    }
    snprintf(response->error, sizeof response->error, "%s", call->code ? job->error.text : "");
    buf_fini(&call->body);
    job_fini(job);
}

/* Takes one step for everyone. The lock is held before and after, but not meanwhile. */
static void drive(struct weir_client *client)
{
    assert(client->driven);
    struct list calls;
    list_init(&calls);
    list_move(&calls, &client->arrivals);
    lock_release(&client->lock);
    for (struct list *link; (link = list_shift(&calls));) {
        struct call *call = CONTAINER_OF(link, struct call, link);
        session_start(&client->session, &call->job, call->request, &sink);
    }
    session_step(&client->session);
    for (struct job *job; (job = session_take_finished(&client->session));) {
        struct call *call = CONTAINER_OF(job, struct call, job);
        answer(call);
        list_append(&calls, &call->link);
    }
    lock_take(&client->lock);
    if (!list_empty(&calls))
        pthread_cond_broadcast(&client->changed);
    LIST_EACH (link, &calls)
        CONTAINER_OF(link, struct call, link)->done = true;
}

int weir_fetch(struct weir_client *client, const struct weir_request *request, struct weir_response *response)
{
    struct call call = {.request = request, .response = response};
    lock_take(&client->lock);
    list_append(&client->arrivals, &call.link);
    if (client->driven)
        libcurl.multi_wakeup(client->session.multi);
    while (!call.done && client->driven)
        pthread_cond_wait(&client->changed, &client->lock.mutex);
    if (!call.done) {
        client->driven = true;
        while (!call.done)
            drive(client);
        client->driven = false; /* those that the last step woke will see this */
    }
    lock_release(&client->lock);
    return call.code;
}

const char *weir_response_header(const struct weir_response *response, const char *name)
{
    for (size_t i = 0; i < response->header_count; i++)
        if (span_iequal(span_of(response->headers[i].name), span_of(name)))
            return response->headers[i].value;
    return NULL;
}

void weir_response_free(struct weir_response *response)
{
    free(response->headers);
    free(response->body);
    free(response->next_url);
    *response = (struct weir_response){0};
}
