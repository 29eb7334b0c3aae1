#include "client/session.h"

#include <assert.h>
#include <stdlib.h>

#include "client/delivery.h"
#include "client/transfer.h"

#define LOOK_NS (250 * NS_PER_MS)
/* A body of unknown length that is still coming after this long is a stream, and is no longer held back. */
#define STREAM_NS (2 * LOOK_NS)
#define STALL_NS (600 * NS_PER_S)
#define LONGEST_TIME_MS ((uint64_t)INT32_MAX)

enum { DEFAULT_CONNECT_TIMEOUT_MS = 30000, DEFAULT_MAX_BODY = 64 << 20, FOLLOWING_SHARE = 10 };
enum { MOST_REDIRECTS = 20 };

/* ---- One job ---- */

/* Answers the job's current request from the cache, or else queues it. */
static void lead(struct job *job)
{
    list_append(&job->session->running, &job->link);
    if (reuse_look_up(&job->reuse, buf_span(&job->request.url.text))) {
        delivery_from_cache(job, NULL);
        return;
    }
    reuse_lead(&job->reuse);
    scheduler_enqueue(&job->session->scheduler, &job->paced);
}

static bool is_sent(struct reuse *leader)
{
    return CONTAINER_OF(leader, struct job, reuse)->easy;
}

/* This may run inside a callback of libcurl's, so the job waits for the session's next step. */
static void dismiss(struct reuse *follower)
{
    struct job *job = CONTAINER_OF(follower, struct job, reuse);
    list_append(&job->session->dismissed, &job->link);
}

static void dispatch(struct job *job, uint64_t deadline_ns)
{
    const struct http_head *head = &job->request.headers.head;
    const struct span variant = job->session->options.compressed ? SPAN(" compressed\n") : SPAN("\n");
    const bool eligible = !job->request.body.ptr;
    struct digest key = {0};
    if (eligible)
        key = reuse_key(buf_span(&job->request.url.text), variant, buf_span(&job->request.removed), head, 0);
    reuse_end(&job->reuse);
    reuse_begin(&job->reuse, key, head, eligible);
    scheduler_prepare(&job->session->scheduler, &job->paced, url_origin(&job->request.url), head->path, head,
                      job->request.body);
    job->paced.deadline_ns = deadline_ns;
    list_remove(&job->link);
    if (job->redirects || !reuse_follow(&job->reuse))
        lead(job);
}

static void redirect(struct job *job)
{
    const struct http_head *head = &job->response.head;
    reuse_stop_merging(&job->reuse);
    CURLcode code = CURLE_TOO_MANY_REDIRECTS;
    if (++job->redirects > MOST_REDIRECTS)
        error_format(&job->error, "more than %d redirects", MOST_REDIRECTS);
    else
        code = request_redirect(&job->request, http_value(head, FIELD_LOCATION), head->status, &job->error);
    if (code)
        delivery_finish(job, code);
    else
        dispatch(job, job->paced.deadline_ns);
}

/* Whether a later attempt might not fail like this. */
static bool is_transient(CURLcode code)
{
    switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return true;
    default:
        return false;
    }
}

/* Credentials that a proxy or a TLS server has turned down will not be right next time. */
static bool was_denied(const struct job *job)
{
    const struct span cause = span_of(job->curl_error);
    return (job->proxy_status >= 400 && job->proxy_status < 500 && job->proxy_status != 408 &&
            job->proxy_status != 429) ||
           (span_contains(cause, " alert ") &&
            (span_contains(cause, "certificate") || span_contains(cause, "unknown ca")));
}

static void enqueue_again(struct job *job)
{
    if (job->sink->retrying)
        job->sink->retrying(job);
    scheduler_enqueue(&job->session->scheduler, &job->paced);
}

static void after_failure(struct job *job, CURLcode code)
{
    struct scheduler *scheduler = &job->session->scheduler;
    if (job->resent)
        code = CURLE_GOT_NOTHING;
    const char *cause = *job->curl_error && !job->resent ? job->curl_error : libcurl.easy_strerror(code);
    struct error why_not = job->error;
    scheduler_report(scheduler, &job->paced, &no_response);
    if (delivery_rewind(job) && is_transient(code) && !was_denied(job) &&
        scheduler_retries(scheduler, &job->paced, &no_response, cause, &why_not)) {
        enqueue_again(job);
        return;
    }
    if (job->proxy_status == 407)
        error_format(&why_not, "the proxy wants a valid user and password");
    if (!retry_wanted(&job->paced.attempt, &no_response))
        error_format(&why_not, MAY_HAVE_RUN);
    error_format(&job->error, "%s%s%s", cause, *why_not.text ? "; " : "", why_not.text);
    delivery_finish(job, code);
}

static void after_attempt(struct job *job, CURLcode code)
{
    transfer_end(job);
    scheduler_unseat(&job->session->scheduler, &job->paced);
    if (job->action == ACTION_RETRY)
        enqueue_again(job);
    else if (job->action == ACTION_REDIRECT)
        redirect(job);
    else if (job->action == ACTION_NOT_MODIFIED)
        delivery_from_cache(job, &job->response.head);
    else if (job->action == ACTION_DELIVER && !code)
        delivery_finish(job, CURLE_OK);
    else
        after_failure(job, code ? code : CURLE_WEIRD_SERVER_REPLY);
}

static void on_go(struct paced_request *paced)
{
    struct job *job = CONTAINER_OF(paced, struct job, paced);
    list_remove(&job->link);
    list_append(&job->session->ready, &job->link);
}

static void send_ready(struct session *session)
{
    while (!list_empty(&session->ready) && session->transfers < session->most_transfers) {
        struct job *job = CONTAINER_OF(list_shift(&session->ready), struct job, link);
        list_append(&session->running, &job->link);
        job->attempts++;
        if (job->sink->leaving)
            job->sink->leaving(job);
        const CURLcode code = transfer_begin(job);
        if (code)
            after_attempt(job, code);
    }
}

static void on_expire(struct paced_request *paced, uint64_t wait_ns)
{
    struct job *job = CONTAINER_OF(paced, struct job, paced);
    error_format(&job->error, "%s: the rate limit would make it wait %.1f s, past the time allowed",
                 paced->attempt.number ? "not sent again" : "not sent", in_seconds(wait_ns));
    delivery_finish(job, CURLE_OPERATION_TIMEDOUT);
}

/* Clears everything but the request. */
static void reset(struct job *job, struct session *session, const struct sink *sink, struct request request)
{
    *job = (struct job){.request = request,
                        .allowance = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN},
                        .sink = sink,
                        .session = session};
    list_init(&job->link);
    reuse_init(&job->reuse, &session->reuse);
    paced_request_init(&job->paced);
}

static void launch(struct job *job, CURLcode code)
{
    const uint64_t allowed_ms = job->session->options.max_time_ms;
    if (code)
        delivery_finish(job, code);
    else
        dispatch(job, allowed_ms ? clock_monotonic_ns() + allowed_ms * NS_PER_MS : UINT64_MAX);
}

void session_start(struct session *session, struct job *job, const struct weir_request *request,
                   const struct sink *sink)
{
    reset(job, session, sink, (struct request){0});
    launch(job, request_init(&job->request, request, &session->options, &session->latest_url, &job->error));
}

void session_start_next_page(struct job *job)
{
    assert(list_empty(&job->link) && job->code == CURLE_OK);
    struct buf target = job->next_page;
    const unsigned status = job->response.head.status;
    header_block_fini(&job->response);
    reset(job, job->session, job->sink, job->request);
    launch(job, request_next_page(&job->request, buf_span(&target), status, &job->error));
    buf_fini(&target);
}

void job_fini(struct job *job)
{
    job->head_at_ns = 0;
    transfer_end(job);
    scheduler_withdraw(&job->session->scheduler, &job->paced);
    list_remove(&job->link);
    reuse_end(&job->reuse);
    request_fini(&job->request);
    header_block_fini(&job->response);
    buf_fini(&job->next_page);
    buf_fini(&job->held);
}

/* ---- The session ---- */

static bool copy_options(struct weir_client_options *to, const struct weir_client_options *from,
                         struct error *error)
{
    *to = *from;
    to->rate = to->cache_dir = NULL;
    to->call_site = from->call_site ? strdup(from->call_site) : NULL;
    to->ca_file = from->ca_file ? strdup(from->ca_file) : NULL;
    to->max_time_ms = MIN(from->max_time_ms, LONGEST_TIME_MS);
    to->connect_timeout_ms = from->connect_timeout_ms ? MIN(from->connect_timeout_ms, LONGEST_TIME_MS)
                                                      : DEFAULT_CONNECT_TIMEOUT_MS;
    to->max_body = from->max_body ? from->max_body : DEFAULT_MAX_BODY;
    if ((from->call_site && !to->call_site) || (from->ca_file && !to->ca_file))
        return error_set(error, "out of memory");
    if (!http_is_value(span_of(from->call_site)))
        return error_set(error, "the call site must not hold a control character");
    return true;
}

bool session_init(struct session *session, const struct weir_client_options *options, struct error *error)
{
    *session = (struct session){.most_transfers = SIZE_MAX,
                                .scheduler = {.go = on_go, .expire = on_expire},
                                .reuse = {.is_sent = is_sent, .dismiss = dismiss}};
    list_init(&session->running);
    list_init(&session->ready);
    list_init(&session->finished);
    list_init(&session->dismissed);
    if (!libcurl_load(error) || !copy_options(&session->options, options, error) ||
        !reuse_pool_init(&session->reuse, options, error) ||
        !scheduler_init(&session->scheduler, options, error))
        return false;
    session->multi = libcurl.multi_init();
    if (!session->multi)
        return error_set(error, "out of memory");
    return true;
}

void session_fini(struct session *session)
{
    assert(list_empty(&session->running) && list_empty(&session->finished) &&
           list_empty(&session->dismissed));
    transfer_free_spares(session);
    url_memo_fini(&session->latest_url);
    if (session->multi)
        libcurl.multi_cleanup(session->multi);
    scheduler_fini(&session->scheduler);
    cache_fini(&session->reuse.cache);
    free((char *)session->options.call_site);
    free((char *)session->options.ca_file);
}

static void abort_attempt(struct job *job, CURLcode code, const char *cause)
{
    snprintf(job->curl_error, sizeof job->curl_error, "%s", cause);
    after_attempt(job, code);
}

/* A follower may yet have to ask for itself, so it waits for only a small part of the time that it is
 * allowed. */
static void limit_following(struct job *leader, uint64_t now_ns)
{
    const uint64_t allowed_ns = leader->session->options.max_time_ms * NS_PER_MS;
    if (leader->released || list_empty(&leader->reuse.followers))
        return;
    const struct job *first = CONTAINER_OF(leader->reuse.followers.next, struct job, reuse.link);
    if (now_ns + allowed_ns - allowed_ns / FOLLOWING_SHARE > first->paced.deadline_ns)
        reuse_dismiss_followers(&leader->reuse);
}

static void look_at_transfers(struct session *session)
{
    const uint64_t now_ns = clock_monotonic_ns();
    if (now_ns < session->looked_ns + LOOK_NS)
        return;
    /* A longer gap was not the server's silence: we were blocked, as on a full pipe. */
    const uint64_t passed_ns = MIN(now_ns - session->looked_ns, NS_PER_S);
    session->looked_ns = now_ns;
    LIST_EACH (link, &session->running) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        limit_following(job, now_ns);
        if (!job->easy)
            continue;
        if (transfer_still_ns(job, passed_ns) >= STALL_NS)
            abort_attempt(job, CURLE_OPERATION_TIMEDOUT, "the server was silent for 10 minutes");
        else if (job->action == ACTION_DELIVER && now_ns >= job->head_at_ns + STREAM_NS &&
                 !http_has(&job->response.head, FIELD_CONTENT_LENGTH))
            delivery_release(job);
    }
}

/* After an error of the multi handle, none of its transfers can go on. */
static void fail_transfers(struct session *session, CURLMcode fault)
{
    LIST_EACH (link, &session->running) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        if (job->easy)
            abort_attempt(job, fault == CURLM_OUT_OF_MEMORY ? CURLE_OUT_OF_MEMORY : CURLE_UNRECOVERABLE_POLL,
                          libcurl.multi_strerror(fault));
    }
}

void session_step(struct session *session)
{
    for (struct list *link; (link = list_shift(&session->dismissed));)
        lead(CONTAINER_OF(link, struct job, link));
    const uint64_t sleep_ns = scheduler_run(&session->scheduler);
    const size_t transfers = session->transfers;
    send_ready(session);
    if (session->before_sending && !session->before_sending(session))
        return;
    int count;
    CURLMcode fault = CURLM_OK;
    if (list_empty(&session->finished) && session->transfers == transfers) /* a new one is due at once */
        fault = libcurl.multi_poll(session->multi, NULL, 0, (int)divide_up(MIN(sleep_ns, LOOK_NS), NS_PER_MS),
                                   NULL);
    if (!fault)
        fault = libcurl.multi_perform(session->multi, &count);
    for (const CURLMsg *message; (message = libcurl.multi_info_read(session->multi, &count));) {
        char *job;
        libcurl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &job);
        after_attempt((struct job *)job, message->data.result);
    }
    if (fault)
        fail_transfers(session, fault);
    look_at_transfers(session);
}

struct job *session_take_finished(struct session *session)
{
    struct list *link = list_shift(&session->finished);
    return link ? CONTAINER_OF(link, struct job, link) : NULL;
}
