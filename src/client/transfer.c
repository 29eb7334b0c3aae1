#include "client/transfer.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/delivery.h"
#include "client/freshness.h"

enum {
    MOST_DISCARDED_BYTES = 1 << 20, /* are read to keep a connection */
    CONNECTIONS_PER_HANDLE = 4,
    READ_BYTES = 100 << 10,
};

/* ---- Receiving ---- */

static bool is_redirect(const struct http_head *head)
{
    const unsigned status = head->status;
    return (status == 301 || status == 302 || status == 303 || status == 307 || status == 308) &&
           http_value(head, FIELD_LOCATION).len;
}

static void decide(struct job *job)
{
    struct session *session = job->session;
    const struct http_head *head = &job->response.head;
    struct attempt_result result;
    attempt_read(&result, head, buf_span(&job->held), clock_wall_ns());
    scheduler_report(&session->scheduler, &job->paced, &result);
    const bool not_modified =
        reuse_invalidate(&job->reuse, &job->request.headers.head, buf_span(&job->request.url.text), head);
    job->allowance = quota_headers_allowance(&result.quotas);
    if (scheduler_retries(&session->scheduler, &job->paced, &result, NULL, &job->error))
        job->action = ACTION_RETRY;
    else if (not_modified)
        job->action = ACTION_NOT_MODIFIED;
    else if (session->options.follow_redirects && is_redirect(head))
        job->action = ACTION_REDIRECT;
    else
        job->action = ACTION_DELIVER;
}

static bool end_head(struct job *job)
{
    const struct http_head *head = &job->response.head;
    if (!header_block_index(&job->response))
        return false;
    if (head->status < 200) {
        header_block_fini(&job->response);
        return true;
    }
    job->head_at_ns = clock_monotonic_ns();
    if (!attempt_body_wanted(head, job->paced.graphql))
        decide(job);
    const bool events = span_istarts(http_value(head, FIELD_CONTENT_TYPE), SPAN("text/event-stream"));
    if (job->action == ACTION_DELIVER && events)
        return delivery_release(job);
    return true;
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    struct job *job = context;
    const struct span line = {bytes, size * count};
    if (job->head_at_ns) /* a trailer */
        return line.len;
    buf_add(&job->response.text, line);
    if (job->response.text.len > HEADER_BLOCK_MOST_BYTES)
        return error_set(&job->error, "the response's headers exceed %d KiB", HEADER_BLOCK_MOST_BYTES >> 10);
    const bool last = span_equal(line, SPAN("\r\n")) || span_equal(line, SPAN("\n"));
    if (last && !end_head(job))
        return 0;
    return line.len;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct job *job = context;
    const struct span piece = {bytes, size * count};
    if (job->action == ACTION_DELIVER)
        return delivery_write(job, piece) ? piece.len : 0;
    if (job->action != ACTION_UNDECIDED)
        return (job->discarded += piece.len) <= MOST_DISCARDED_BYTES ? piece.len : 0;
    buf_add(&job->held, piece);
    if (job->held.len >= attempt_body_wanted(&job->response.head, job->paced.graphql))
        decide(job);
    return job->head_at_ns && !job->held.failed ? piece.len : 0;
}

/* When a reused connection dies unanswered, libcurl sends any request again, even a POST. */
static int on_sending(void *context, char *remote, char *local, int remote_port, int local_port)
{
    (void)remote, (void)local, (void)remote_port, (void)local_port;
    struct job *job = context;
    job->resent = !retry_wanted(&job->paced.attempt, &no_response);
    job->paced.attempt.sent = true;
    if (job->paced.declared)
        job->paced.connected_ns = clock_monotonic_ns();
    return job->resent ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

/* ---- Sending ---- */

static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* The variables are those of the curl program, which libcurl itself does not read. */
static void set_authorities(CURL *easy, const char *ca_file)
{
    const char *bundle = variable("CURL_CA_BUNDLE"), *file = variable("SSL_CERT_FILE"),
               *folder = variable("SSL_CERT_DIR");
    if (ca_file) {
        libcurl.easy_setopt(easy, CURLOPT_CAINFO, ca_file);
        libcurl.easy_setopt(easy, CURLOPT_CAPATH, NULL);
        return;
    }
    if (bundle || file)
        libcurl.easy_setopt(easy, CURLOPT_CAINFO, bundle ? bundle : file);
    if (folder && !bundle)
        libcurl.easy_setopt(easy, CURLOPT_CAPATH, folder);
}

/* Left alone, libcurl searches the environment several times for each request. */
static const char *proxy_of(const struct transport *transport)
{
    if (transport->proxy)
        return transport->proxy;
    for (char **entry = environ; entry && *entry; entry++)
        if (strcasestr(*entry, "_proxy="))
            return NULL;
    return "";
}

static void set_transport(CURL *easy, const struct transport *transport, void *context)
{
    libcurl.easy_setopt(easy, CURLOPT_PROXY, proxy_of(transport));
    libcurl.easy_setopt(easy, CURLOPT_PROXYUSERPWD, transport->proxy_login);
    libcurl.easy_setopt(easy, CURLOPT_NOPROXY, transport->no_proxy);
    libcurl.easy_setopt(easy, CURLOPT_SSLCERT, transport->cert);
    libcurl.easy_setopt(easy, CURLOPT_SSLKEY, transport->key);
    libcurl.easy_setopt(easy, CURLOPT_KEYPASSWD, transport->key_password);
    const struct span extension = span_of(transport->cert ? strrchr(transport->cert, '.') : NULL);
    if (span_iequal(extension, SPAN(".p12")) || span_iequal(extension, SPAN(".pfx")))
        libcurl.easy_setopt(easy, CURLOPT_SSLCERTTYPE, "P12");
    libcurl.easy_setopt(easy, CURLOPT_DEBUGFUNCTION, transport->debug);
    libcurl.easy_setopt(easy, CURLOPT_DEBUGDATA, context);
    libcurl.easy_setopt(easy, CURLOPT_VERBOSE, (long)(transport->debug != NULL));
}

static CURL *new_handle(struct session *session)
{
    const struct weir_client_options *options = &session->options;
    CURL *easy = libcurl.easy_init();
    if (!easy)
        return NULL;
    /* Left alone, libcurl counts only the transfers under way, and so closes most connections at each wait.
     */
    libcurl.multi_setopt(session->multi, CURLMOPT_MAXCONNECTS,
                         CONNECTIONS_PER_HANDLE * ++session->handle_count);
    libcurl.easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    libcurl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    libcurl.easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_sending);
    libcurl.easy_setopt(easy, CURLOPT_USERAGENT, "weir/" WEIR_VERSION);
    libcurl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    libcurl.easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    libcurl.easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    libcurl.easy_setopt(easy, CURLOPT_BUFFERSIZE,
                        session->small_answers ? CURL_MAX_WRITE_SIZE : (long)READ_BYTES);
    libcurl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)options->connect_timeout_ms);
    libcurl.easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, options->compressed ? "" : NULL);
    libcurl.easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, options->insecure ? 0L : 1L);
    libcurl.easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, options->insecure ? 0L : 2L);
    set_authorities(easy, options->ca_file);
    set_transport(easy, &session->transport, options->context);
    return easy;
}

static CURL *take_spare(struct session *session)
{
    CURL *easy = NULL;
    if (session->spare_handles.len) {
        session->spare_handles.len -= sizeof easy;
        memcpy(&easy, session->spare_handles.ptr + session->spare_handles.len, sizeof easy);
    }
    return easy;
}

static void keep_spare(struct session *session, CURL *easy)
{
    if (buf_reserve(&session->spare_handles, sizeof easy))
        buf_add(&session->spare_handles, (struct span){(const char *)&easy, sizeof easy});
    else
        libcurl.easy_cleanup(easy);
}

void transfer_free_spares(struct session *session)
{
    for (CURL *easy; (easy = take_spare(session));)
        libcurl.easy_cleanup(easy);
    buf_fini(&session->spare_handles);
}

/* Appends each line with a NUL, and counts it. To libcurl, "Name;" is an empty field, and "Name:" removes one
 * of its own. */
static void put_lines(struct buf *out, size_t *count, struct span lines, struct span if_empty)
{
    for (struct span name, value; http_next_line(&lines, &name, &value); ++*count) {
        buf_add(out, name);
        buf_add(out, value.len ? SPAN(": ") : if_empty);
        buf_add(out, value);
        buf_add_char(out, '\0');
    }
}

/* libcurl only reads the list, so it is one block: the links, and then their text. */
static bool make_list(struct job *job, struct span extra)
{
    struct buf text = {0};
    size_t count = 0;
    put_lines(&text, &count, buf_span(&job->request.headers.text), SPAN(";"));
    put_lines(&text, &count, buf_span(&job->request.removed), SPAN(":"));
    put_lines(&text, &count, extra, SPAN(":"));
    struct curl_slist *links = count && !text.failed ? malloc(count * sizeof *links + text.len) : NULL;
    char *line = links ? memcpy(links + count, text.ptr, text.len) : NULL;
    for (size_t i = 0; links && i < count; i++, line += strlen(line) + 1)
        links[i] = (struct curl_slist){line, i + 1 < count ? &links[i + 1] : NULL};
    buf_fini(&text);
    job->lines = links;
    return links || !count;
}

static bool set_message(struct job *job)
{
    const struct request *request = &job->request;
    const enum http_method method = request->headers.head.method;
    const bool upload =
        request->body.ptr || method == METHOD_POST || method == METHOD_PUT || method == METHOD_PATCH;
    struct buf extra = {0};
    freshness_put_conditions(&extra, &job->reuse.stored.headers.head);
    libcurl.easy_setopt(job->easy, CURLOPT_HTTPGET, 1L);
    if (upload) {
        libcurl.easy_setopt(job->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.len);
        libcurl.easy_setopt(job->easy, CURLOPT_POSTFIELDS, request->body.ptr ? request->body.ptr : "");
        buf_add(&extra, request->body.ptr ? SPAN("Expect:\r\n") : SPAN("Content-Type:\r\n"));
    }
    if (method == METHOD_HEAD)
        libcurl.easy_setopt(job->easy, CURLOPT_NOBODY, 1L);
    const bool implied = method == (upload ? METHOD_POST : METHOD_GET);
    libcurl.easy_setopt(job->easy, CURLOPT_CUSTOMREQUEST, implied ? NULL : request->method);
    const bool added = !extra.failed && make_list(job, buf_span(&extra));
    buf_fini(&extra);
    libcurl.easy_setopt(job->easy, CURLOPT_HTTPHEADER, job->lines);
    return added;
}

static long timeout_ms(const struct job *job)
{
    const uint64_t deadline_ns = job->paced.deadline_ns;
    if (deadline_ns == UINT64_MAX)
        return 0;
    return (long)((deadline_ns - MIN(deadline_ns, clock_monotonic_ns())) / NS_PER_MS + 1);
}

CURLcode transfer_begin(struct job *job)
{
    struct session *session = job->session;
    assert(!job->easy && job->paced.in_flight && !job->released);
    job->action = ACTION_UNDECIDED;
    job->resent = false;
    job->head_at_ns = job->discarded = job->moved_bytes = job->still_ns = 0;
    job->reuse.asked_ns = clock_wall_ns();
    job->error.text[0] = job->curl_error[0] = '\0';
    buf_clear(&job->held);
    header_block_fini(&job->response);

    CURL *easy = take_spare(session);
    job->easy = easy = easy ? easy : new_handle(session);
    session->transfers += easy != NULL;
    if (!easy || !set_message(job))
        return CURLE_OUT_OF_MEMORY;
    libcurl.easy_setopt(easy, CURLOPT_CURLU, job->request.url.handle);
    /* Only TLS can turn out to be HTTP/2, whose connection is worth waiting for. */
    libcurl.easy_setopt(easy, CURLOPT_PIPEWAIT,
                        (long)span_starts(url_origin(&job->request.url), SPAN("https")));
    libcurl.easy_setopt(easy, CURLOPT_TIMEOUT_MS, timeout_ms(job));
    libcurl.easy_setopt(easy, CURLOPT_ERRORBUFFER, job->curl_error);
    libcurl.easy_setopt(easy, CURLOPT_PRIVATE, job);
    libcurl.easy_setopt(easy, CURLOPT_HEADERDATA, job);
    libcurl.easy_setopt(easy, CURLOPT_WRITEDATA, job);
    libcurl.easy_setopt(easy, CURLOPT_PREREQDATA, job);
    return libcurl.multi_add_handle(session->multi, easy) == CURLM_OK ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

void transfer_end(struct job *job)
{
    if (!job->easy)
        return;
    if (job->sink->ending)
        job->sink->ending(job);
    libcurl.easy_getinfo(job->easy, CURLINFO_HTTP_CONNECTCODE, &job->proxy_status);
    job->session->transfers--;
    libcurl.multi_remove_handle(job->session->multi, job->easy);
    libcurl.easy_setopt(job->easy, CURLOPT_ERRORBUFFER, NULL);
    keep_spare(job->session, job->easy);
    free(job->lines);
    job->easy = NULL;
    job->lines = NULL;
    if (job->head_at_ns && job->action == ACTION_UNDECIDED)
        decide(job);
}

/* CURLOPT_LOW_SPEED_LIMIT cannot go below a byte a second, which is more than a stream's heartbeats make. */
uint64_t transfer_still_ns(struct job *job, uint64_t passed_ns)
{
    curl_off_t sent = 0, received = 0;
    libcurl.easy_getinfo(job->easy, CURLINFO_SIZE_UPLOAD_T, &sent);
    libcurl.easy_getinfo(job->easy, CURLINFO_SIZE_DOWNLOAD_T, &received);
    const uint64_t moved_bytes = (uint64_t)(sent + received) + job->response.text.len;
    job->still_ns = moved_bytes == job->moved_bytes ? job->still_ns + passed_ns : 0;
    job->moved_bytes = moved_bytes;
    return job->still_ns;
}
