#include "pace/relay.h"

#include <assert.h>
#include <inttypes.h>

#include "client/request.h"
#include "pace/front.h"
#include "pace/rewrite.h"

/* A body is kept for retries up to these sizes. Beyond either it streams, and has one attempt. */
enum { MOST_KEPT_BYTES = 16 << 20, MOST_KEPT_IN_ALL = 256 << 20 };

/* One request. It goes from gathering its body, through copy_begin, to the scheduler's queue and the API, and
 * back to the queue for each retry. */
struct relayed {
    struct paced_request paced;
    struct copy copy;
    struct relay *relay;
    struct entrance entrance;
    size_t kept_bytes;
    bool repeatable;   /* its whole body is in memory */
    bool may_have_run; /* on any attempt so far */
    bool given_key;    /* we added an Idempotency-Key */
    bool queued;       /* and so it holds the exchange */
    /* A response that cannot be told from a refusal without the start of its body. */
    struct header_block pending;
    struct buf pending_body;
};

static void run_queue(uv_timer_t *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, timer);
    const uint64_t sleep_ns = scheduler_run(&relay->scheduler);
    if (sleep_ns == UINT64_MAX)
        return;
    uv_update_time(timer->loop);
    uv_timer_start(timer, run_queue, divide_up(sleep_ns, NS_PER_MS), 0);
}

static void run_queue_soon(struct relay *relay)
{
    if (!list_empty(&relay->scheduler.waiting))
        uv_timer_start(&relay->timer, run_queue, 0, 0);
}

static void enqueue(struct exchange *exchange)
{
    struct relayed *relayed = exchange_state(exchange);
    assert(!relayed->queued && !relayed->copy.following);
    exchange_hold(exchange);
    exchange->impatient = relayed->queued = true;
    scheduler_enqueue(&relayed->relay->scheduler, &relayed->paced);
}

/* The caller releases the exchange once it has acted. */
static struct exchange *dequeue(struct paced_request *paced)
{
    struct relayed *relayed = CONTAINER_OF(paced, struct relayed, paced);
    struct exchange *exchange = exchange_of_state(relayed);
    assert(relayed->queued);
    list_remove(&paced->link);
    exchange->impatient = relayed->queued = false;
    return exchange;
}

static void put_retry_after(struct buf *lines, uint64_t wait_ns)
{
    buf_printf(lines, "Retry-After: %" PRIu64 "\r\n", MAX(1, divide_up(wait_ns, NS_PER_S)));
}

/* Answers for a write whose outcome is unknown, unless the client can repeat it safely. The client must not
 * then get a response that invites a retry: its second request would not have the key that we gave the first.
 */
static bool reply_if_in_doubt(struct exchange *exchange, unsigned status)
{
    const struct relayed *relayed = exchange_state(exchange);
    if (!relayed->may_have_run || relayed->paced.attempt.idempotent ||
        http_value(&exchange->request, FIELD_IDEMPOTENCY_KEY).len)
        return false;
    exchange_cancel_forward(exchange);
    exchange_reply_problem(exchange, status, SPAN("X-Should-Retry: false\r\n"),
                           "The API may have carried this request out, but did not give its result.");
    return true;
}

static void reject(struct paced_request *paced, unsigned status, uint64_t wait_ns, const char *detail)
{
    struct exchange *exchange = dequeue(paced);
    struct buf *fields = exchange_scratch(exchange);
    put_retry_after(fields, wait_ns);
    if (!reply_if_in_doubt(exchange, 502))
        exchange_reply_problem(exchange, status, buf_span(fields), detail);
    exchange_release(exchange);
}

static void on_expire(struct paced_request *paced, uint64_t wait_ns)
{
    reject(paced, 429, wait_ns,
           "The API's rate limit would keep this request waiting in weir pace past --max-wait.");
}

static void on_go(struct paced_request *paced)
{
    struct exchange *exchange = dequeue(paced);
    struct relayed *relayed = exchange_state(exchange);
    relayed->copy.reuse.asked_ns = clock_wall_ns();
    exchange_forward(exchange, relayed->relay->upstream);
    exchange_release(exchange);
}

/* ---- The request ---- */

static void ask(struct exchange *exchange)
{
    if (exchange->over)
        return;
    enqueue(exchange);
    run_queue_soon(exchange->context);
}

static void on_gathered(struct exchange *exchange, struct span body, bool whole)
{
    struct relayed *relayed = exchange_state(exchange);
    struct relay *relay = relayed->relay;
    if (whole) {
        relay->kept_bytes -= relayed->kept_bytes - body.len;
        relayed->kept_bytes = body.len;
    }
    relayed->repeatable = whole;
    struct buf *path = exchange_scratch(exchange);
    buf_add(path, span_of(relay->origin.prefix));
    buf_add(path, exchange->request.path);
    scheduler_prepare(&relay->scheduler, &relayed->paced, url_origin(&relay->url), buf_span(path),
                      &exchange->request, whole ? body : SPAN(""));
    relayed->paced.attempt.keyed |= relayed->given_key;
    relayed->paced.deadline_ns = clock_monotonic_ns() + relay->max_wait_ns;
    copy_begin(&relayed->copy);
}

static struct relay *begin(struct exchange *exchange, struct entrance entrance)
{
    struct relayed *relayed = exchange_state(exchange);
    *relayed = (struct relayed){.relay = entrance.relay, .entrance = entrance};
    exchange->context = entrance.relay;
    copy_init(&relayed->copy, &entrance.relay->copies, exchange);
    paced_request_init(&relayed->paced);
    return entrance.relay;
}

/* The priority is for us alone. And a refusal may only show in its body, which we can read in gzip, so a
 * client that takes gzip is not sent anything newer. */
static void adjust_fields(struct exchange *exchange)
{
    struct http_head *request = &exchange->request;
    for (struct http_field *field = request->fields; field < request->fields + request->field_count;
         field++) {
        if (span_iequal(field->name, SPAN(PRIORITY_FIELD)))
            field->hop = true;
        if (span_iequal(field->name, SPAN("accept-encoding")) && http_list_has(field->value, SPAN("gzip")) &&
            (span_icontains(field->value, SPAN("br")) || span_icontains(field->value, SPAN("zstd"))))
            field->value = SPAN("gzip");
    }
}

static void on_request(struct exchange *exchange)
{
    const struct http_head *request = &exchange->request;
    struct relayed *relayed = exchange_state(exchange);
    const struct front *front = exchange->context;
    struct entrance entrance = {.relay = front->relays};
    begin(exchange, entrance); /* the other hooks run for a refused request too */
    if (!front_admit(front, exchange, &entrance))
        return;
    struct relay *relay = begin(exchange, entrance);
    const struct span priority = http_value_named(request, SPAN(PRIORITY_FIELD));
    if (priority.len && !priority_parse(priority, &relayed->paced.priority)) {
        exchange_reply_problem(exchange, 400, SPAN(""), PRIORITY_FIELD " must be high, normal or low.");
        return;
    }
    if (relay->options.idempotent)
        request_put_idempotency_key(&exchange->added, request);
    relayed->given_key = exchange->added.len > 0;
    adjust_fields(exchange);
    if (relay->options.call_site && !http_has(request, FIELD_X_CALL_SITE))
        http_put_field(&exchange->added, SPAN("X-Call-Site"), span_of(relay->options.call_site));

    const size_t room = MIN(MOST_KEPT_BYTES, MOST_KEPT_IN_ALL - relay->kept_bytes);
    if (request->body == BODY_CHUNKED)
        relayed->kept_bytes = room;
    else if (request->body == BODY_SIZED && request->length <= room)
        relayed->kept_bytes = request->length;
    relay->kept_bytes += relayed->kept_bytes;
    exchange_gather(exchange, relayed->kept_bytes, on_gathered);
}

/* ---- The response ---- */

/* Reports an attempt's result, and queues the request again if it should be. */
static bool report_and_retry(struct exchange *exchange, const struct attempt_result *result,
                             const char *cause)
{
    struct relayed *relayed = exchange_state(exchange);
    struct scheduler *scheduler = &relayed->relay->scheduler;
    struct error ignored;
    relayed->paced.attempt.sent = exchange->sent;
    scheduler_report(scheduler, &relayed->paced, result);
    if (exchange->sent && !result->not_run && result->status != 403)
        relayed->may_have_run = true;
    const bool again =
        relayed->repeatable && scheduler_retries(scheduler, &relayed->paced, result, cause, &ignored);
    if (again) {
        exchange_cancel_forward(exchange);
        enqueue(exchange);
    }
    run_queue_soon(relayed->relay);
    return again;
}

/* Frees `added`. */
static void send_head(struct exchange *exchange, const struct http_head *head, struct buf added)
{
    const struct relay *relay = exchange->context;
    const struct relayed *relayed = exchange_state(exchange);
    const struct entrance *entrance = &relayed->entrance;
    const struct rewrite rewrite = {&relay->url,
                                    span_of(relay->origin.prefix),
                                    exchange->request.target,
                                    entrance->authority,
                                    entrance->mount,
                                    entrance->names_api ? relay->name : SPAN("")};
    rewrite_fields(&added, head, &rewrite);
    if (added.failed)
        exchange_abort(exchange);
    exchange_send_head(exchange, head, REWRITTEN_FIELDS, buf_span(&added));
    buf_fini(&added);
}

static void reply_with_copy(struct exchange *exchange, const struct http_head *head, struct span body)
{
    struct http_head framed = *head;
    framed.body = body.len ? BODY_SIZED : BODY_NONE;
    framed.length = body.len;
    exchange_cancel_forward(exchange);
    send_head(exchange, &framed, (struct buf){0});
    exchange_send_body(exchange, body);
    exchange_send_end(exchange, (struct span){0});
}

static void pass_body(struct exchange *exchange, struct span piece)
{
    struct relayed *relayed = exchange_state(exchange);
    copy_body(&relayed->copy, piece);
    exchange_send_body(exchange, piece);
}

static void decide(struct exchange *exchange, const struct http_head *head, struct span body)
{
    struct relayed *relayed = exchange_state(exchange);
    struct attempt_result result;
    attempt_read(&result, head, body, clock_wall_ns());
    if (report_and_retry(exchange, &result, NULL))
        return;
    if (result.not_run && reply_if_in_doubt(exchange, 502))
        return;
    if (copy_head(&relayed->copy, head))
        return;
    struct buf added = {0};
    /* On a 503, Retry-After would say that the request did not run. */
    if (result.refused && (result.not_run || head->status != 503) && !http_has(head, FIELD_RETRY_AFTER))
        put_retry_after(&added, result.wait_ns);
    send_head(exchange, head, added);
    pass_body(exchange, body);
}

static void drop_pending(struct relayed *relayed)
{
    header_block_fini(&relayed->pending);
    buf_fini(&relayed->pending_body);
}

static void on_response(struct exchange *exchange, const struct http_head *head)
{
    struct relayed *relayed = exchange_state(exchange);
    if (!attempt_body_wanted(head, relayed->paced.graphql)) {
        decide(exchange, head, (struct span){0});
        return;
    }
    struct header_block *copy = &relayed->pending;
    http_put_fields(&copy->text, head, 0);
    if (!header_block_index(copy)) {
        exchange_abort(exchange);
        return;
    }
    copy->head.status = head->status;
    copy->head.body = head->body;
    copy->head.length = head->length;
}

static void decide_pending(struct exchange *exchange)
{
    struct relayed *relayed = exchange_state(exchange);
    if (relayed->pending_body.failed)
        exchange_abort(exchange);
    else if (relayed->pending.head.status)
        decide(exchange, &relayed->pending.head, buf_span(&relayed->pending_body));
    drop_pending(relayed);
}

static void on_response_body(struct exchange *exchange, struct span piece)
{
    struct relayed *relayed = exchange_state(exchange);
    if (!relayed->pending.head.status) {
        pass_body(exchange, piece);
        return;
    }
    buf_add(&relayed->pending_body, piece);
    if (relayed->pending_body.len >= attempt_body_wanted(&relayed->pending.head, relayed->paced.graphql))
        decide_pending(exchange);
}

static void on_response_end(struct exchange *exchange, struct span trailers)
{
    struct relayed *relayed = exchange_state(exchange);
    decide_pending(exchange);
    if (relayed->queued)
        return;
    copy_end(&relayed->copy);
    exchange_send_end(exchange, trailers);
}

static void leave_queue(struct relayed *relayed)
{
    if (relayed->queued)
        exchange_release(dequeue(&relayed->paced));
}

static void on_abandoned(struct exchange *exchange)
{
    struct relayed *relayed = exchange_state(exchange);
    copy_drop(&relayed->copy);
    leave_queue(relayed);
}

static void on_failed(struct exchange *exchange, enum problem problem)
{
    struct relayed *relayed = exchange_state(exchange);
    const unsigned status = problem_status(problem);
    drop_pending(relayed);
    leave_queue(relayed);
    const bool was_tried =
        status == 502 || status == 504 || (problem == PROBLEM_OVERLOADED && relayed->paced.in_flight);
    if (!exchange->status && was_tried &&
        (report_and_retry(exchange, &no_response, "the connection to the API failed") ||
         reply_if_in_doubt(exchange, status)))
        return;
    exchange_reply_problem(exchange, status, SPAN(""), problem_detail(problem));
}

static void on_finished(struct exchange *exchange)
{
    struct relayed *relayed = exchange_state(exchange);
    assert(!relayed->queued && relayed->relay->kept_bytes >= relayed->kept_bytes);
    if (relayed->paced.in_flight || !list_empty(&relayed->paced.seat_link))
        run_queue_soon(relayed->relay);
    scheduler_withdraw(&relayed->relay->scheduler, &relayed->paced);
    relayed->relay->kept_bytes -= relayed->kept_bytes;
    copy_drop(&relayed->copy);
    drop_pending(relayed);
}

const struct exchange_handler relay_handler = {
    .state_size = sizeof(struct relayed),
    .request = on_request,
    .response = on_response,
    .response_body = on_response_body,
    .response_end = on_response_end,
    .failed = on_failed,
    .abandoned = on_abandoned,
    .finished = on_finished,
};

bool relay_init(struct relay *relay, uv_loop_t *loop, struct error *error)
{
    relay->scheduler = (struct scheduler){.go = on_go, .expire = on_expire};
    struct copy_pool *copies = &relay->copies;
    *copies = (struct copy_pool){.ask = ask, .reply = reply_with_copy};
    uv_timer_init(loop, &relay->timer);
    if (!copy_pool_init(copies, loop, &relay->options, error))
        return false;
    buf_printf(&copies->base, "%.*s%s", SPAN_ARG(url_origin(&relay->url)), relay->origin.prefix);
    if (copies->base.failed)
        return error_set(error, "out of memory");
    relay->scheduler.terms = relay->terms;
    return scheduler_init(&relay->scheduler, &relay->options, error);
}

void relay_fini(struct relay *relay)
{
    scheduler_fini(&relay->scheduler);
    cache_fini(&relay->copies.reuse.cache);
    buf_fini(&relay->copies.base);
}

void relay_stop(struct relay *relay)
{
    relay->max_wait_ns = 0;
    relay->scheduler.most_attempts = 1;
    for (struct list *link; (link = list_shift(&relay->scheduler.waiting));)
        reject(CONTAINER_OF(link, struct paced_request, link), 503, 0,
               "weir pace is stopping, and has not carried this request out.");
}
