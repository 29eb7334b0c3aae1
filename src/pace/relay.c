#include "pace/relay.h"

#include <inttypes.h>

#include "client/request.h"
#include "pace/guard.h"
#include "pace/rewrite.h"

/* A body is kept for retries up to these sizes. Beyond either it streams, and has one attempt. */
enum { MOST_KEPT_BYTES = 16 << 20, MOST_KEPT_IN_ALL = 256 << 20 };

struct call {
    struct paced_request paced;
    struct copy copy;
    struct relay *relay;
    size_t kept_bytes;
    bool repeatable;   /* its body is at hand */
    bool may_have_run; /* on any attempt so far */
    bool names_api;    /* rather than the proxy */
    bool queued;       /* and so it holds the exchange */
    /* A response that cannot be judged without the start of its body. */
    struct header_block suspect;
    struct buf sniffed;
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
    struct call *call = exchange_state(exchange);
    exchange_hold(exchange);
    exchange->impatient = call->queued = true;
    scheduler_enqueue(&call->relay->scheduler, &call->paced);
}

/* The caller releases the exchange once it has acted. */
static struct exchange *dequeue(struct paced_request *paced)
{
    struct call *call = CONTAINER_OF(paced, struct call, paced);
    struct exchange *exchange = exchange_of_state(call);
    list_remove(&paced->link);
    exchange->impatient = call->queued = false;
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
    const struct call *call = exchange_state(exchange);
    if (!call->may_have_run || call->paced.idempotent ||
        http_value(&exchange->request, FIELD_IDEMPOTENCY_KEY).len)
        return false;
    exchange_cancel_forward(exchange);
    exchange_reply_problem(exchange, status, SPAN("X-Should-Retry: false\r\n"),
                           "The API may have carried this request out, but did not give its result.");
    return true;
}

static void turn_away(struct paced_request *paced, unsigned status, uint64_t wait_ns, const char *detail)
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
    turn_away(paced, 429, wait_ns,
              "The API's rate limit would keep this request waiting in weir pace past --max-wait.");
}

static void on_go(struct paced_request *paced)
{
    struct exchange *exchange = dequeue(paced);
    struct call *call = exchange_state(exchange);
    call->copy.reuse.asked_ns = clock_wall_ns();
    exchange_forward(exchange, call->relay->upstream);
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
    struct call *call = exchange_state(exchange);
    struct relay *relay = call->relay;
    if (whole) {
        relay->kept_bytes -= call->kept_bytes - body.len;
        call->kept_bytes = body.len;
    }
    call->repeatable = whole;
    call->paced.deadline_ns = clock_monotonic_ns() + relay->max_wait_ns;
    copy_begin(&call->copy);
}

static bool admit(struct exchange *exchange)
{
    struct call *call = exchange_state(exchange);
    const struct relay *relay = call->relay;
    const enum addressee addressee = guard_addressee(&exchange->request, &relay->listen, &relay->origin);
    call->names_api = addressee == ADDRESSEE_API;
    if (addressee == ADDRESSEE_OTHER)
        exchange_reply_problem(
            exchange, 421, SPAN(""),
            "This request is for another host. weir pace leads to one API: use its address as "
            "the base URL, not as a proxy. To call it by a name, give --listen that name.");
    else if (guard_is_cross_site(&exchange->request, &relay->origin))
        exchange_reply_problem(exchange, 403, SPAN(""), "weir pace does not answer the pages of web sites.");
    else
        return true;
    return false;
}

static void on_request(struct exchange *exchange)
{
    const struct http_head *request = &exchange->request;
    struct call *call = exchange_state(exchange);
    struct relay *relay = exchange->context;
    *call = (struct call){.relay = relay};
    copy_init(&call->copy, &relay->copies, exchange);
    paced_request_init(&call->paced, url_origin(&relay->url), request, 0);
    if (!admit(exchange))
        return;
    struct buf *path = exchange_scratch(exchange);
    buf_add(path, span_of(relay->origin.prefix));
    buf_add(path, request->path);
    call->paced.ticket.route = route_key_of(request->method_text, buf_span(path));

    if (relay->options.idempotent)
        request_put_idempotency_key(&exchange->added, request);
    call->paced.keyed |= exchange->added.len > 0;
    if (relay->options.call_site && !http_has(request, FIELD_X_CALL_SITE))
        http_put_field(&exchange->added, SPAN("X-Call-Site"), span_of(relay->options.call_site));

    const size_t room = MIN(MOST_KEPT_BYTES, MOST_KEPT_IN_ALL - relay->kept_bytes);
    const uint64_t wanted = request->body == BODY_CHUNKED ? room
                            : request->body == BODY_SIZED ? request->length
                                                          : 0;
    call->kept_bytes = wanted <= room ? wanted : 0;
    relay->kept_bytes += call->kept_bytes;
    exchange_gather(exchange, call->kept_bytes, on_gathered);
}

/* ---- The response ---- */

/* Reports an attempt's outcome, and queues the request again if it should be. */
static bool retries(struct exchange *exchange, const struct outcome *outcome, const char *cause)
{
    struct call *call = exchange_state(exchange);
    struct scheduler *scheduler = &call->relay->scheduler;
    struct error ignored;
    scheduler_report(scheduler, &call->paced, outcome);
    call->may_have_run |= exchange->sent && !outcome->not_run && outcome->status != 403;
    const bool again = call->repeatable &&
                       scheduler_retries(scheduler, &call->paced, outcome, exchange->sent, cause, &ignored);
    if (again) {
        exchange_cancel_forward(exchange);
        enqueue(exchange);
    }
    run_queue_soon(call->relay);
    return again;
}

/* `added` is used up. */
static void send_head(struct exchange *exchange, const struct http_head *head, struct buf added)
{
    const struct relay *relay = exchange->context;
    const struct call *call = exchange_state(exchange);
    const struct span host = call->names_api ? SPAN("") : exchange->request.authority;
    const struct rewrite rewrite = {&relay->url, span_of(relay->origin.prefix), exchange->request.target,
                                    host.len ? host : span_of(relay->address)};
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
    struct call *call = exchange_state(exchange);
    copy_body(&call->copy, piece);
    exchange_send_body(exchange, piece);
}

static void judge(struct exchange *exchange, const struct http_head *head, struct span body)
{
    struct call *call = exchange_state(exchange);
    struct outcome outcome;
    outcome_read(&outcome, head, body, clock_wall_ns());
    if (retries(exchange, &outcome, NULL))
        return;
    if (outcome.not_run && reply_if_in_doubt(exchange, 502))
        return;
    if (copy_head(&call->copy, head))
        return;
    struct buf added = {0};
    /* On a 503, Retry-After would say that the request did not run. */
    if (outcome.refused && (outcome.not_run || head->status != 503) && !http_has(head, FIELD_RETRY_AFTER))
        put_retry_after(&added, outcome.wait_ns);
    send_head(exchange, head, added);
    pass_body(exchange, body);
}

static void forget_suspect(struct call *call)
{
    header_block_fini(&call->suspect);
    buf_fini(&call->sniffed);
}

static void on_response(struct exchange *exchange, const struct http_head *head)
{
    struct call *call = exchange_state(exchange);
    if (!outcome_needs_body(head)) {
        judge(exchange, head, (struct span){0});
        return;
    }
    struct header_block *copy = &call->suspect;
    http_put_fields(&copy->text, head, 0);
    if (!header_block_index(copy)) {
        exchange_abort(exchange);
        return;
    }
    copy->head.status = head->status;
    copy->head.body = head->body;
    copy->head.length = head->length;
}

static void judge_suspect(struct exchange *exchange)
{
    struct call *call = exchange_state(exchange);
    if (call->sniffed.failed)
        exchange_abort(exchange);
    else if (call->suspect.head.status)
        judge(exchange, &call->suspect.head, buf_span(&call->sniffed));
    forget_suspect(call);
}

static void on_response_body(struct exchange *exchange, struct span piece)
{
    struct call *call = exchange_state(exchange);
    if (!call->suspect.head.status) {
        pass_body(exchange, piece);
        return;
    }
    buf_add(&call->sniffed, piece);
    if (call->sniffed.len >= REFUSAL_SNIFF_BYTES)
        judge_suspect(exchange);
}

static void on_response_end(struct exchange *exchange, struct span trailers)
{
    struct call *call = exchange_state(exchange);
    judge_suspect(exchange);
    if (call->queued)
        return;
    copy_end(&call->copy);
    exchange_send_end(exchange, trailers);
}

static void leave_queue(struct exchange *exchange)
{
    struct call *call = exchange_state(exchange);
    if (call->queued)
        exchange_release(dequeue(&call->paced));
}

static void on_abandoned(struct exchange *exchange)
{
    struct call *call = exchange_state(exchange);
    copy_drop(&call->copy);
    leave_queue(exchange);
}

static void on_failed(struct exchange *exchange, enum problem problem)
{
    const unsigned status = problem_status(problem);
    forget_suspect(exchange_state(exchange));
    leave_queue(exchange);
    const bool was_tried =
        status == 502 || status == 504 ||
        (problem == PROBLEM_OVERLOADED && ((struct call *)exchange_state(exchange))->paced.in_flight);
    if (!exchange->status && was_tried &&
        (retries(exchange, &no_response, "the connection to the API failed") ||
         reply_if_in_doubt(exchange, status)))
        return;
    exchange_reply_problem(exchange, status, SPAN(""), problem_detail(problem));
}

static void on_finished(struct exchange *exchange)
{
    struct call *call = exchange_state(exchange);
    if (call->paced.in_flight)
        run_queue_soon(call->relay);
    scheduler_withdraw(&call->relay->scheduler, &call->paced);
    call->relay->kept_bytes -= call->kept_bytes;
    copy_drop(&call->copy);
    forget_suspect(call);
}

const struct exchange_handler relay_handler = {
    .state_size = sizeof(struct call),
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
        turn_away(CONTAINER_OF(link, struct paced_request, link), 503, 0,
                  "weir pace is stopping, and has not carried this request out.");
}
