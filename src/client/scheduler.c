#include "client/scheduler.h"

#include <assert.h>
#include <inttypes.h>

#include "base/hash.h"
#include "client/identity.h"
#include "http/idempotence.h"
#include "llm/prompt.h"

/* Another process may shorten a wait at any time, by learning more of the budget. */
#define LONGEST_SLEEP_NS NS_PER_S
#define NOTABLE_WAIT_NS (3 * NS_PER_S)
#define NOTICE_GAP_NS (60 * NS_PER_S)

#define STARVED_NS (200 * NS_PER_MS)

/* Servers keep an idle connection at least this long, and opening one seldom takes longer than this. */
#define KEPT_ALIVE_NS (5 * NS_PER_S)
#define CONNECTING_NS NS_PER_S
#define NOTABLY_LATE_NS (10 * NS_PER_MS)

enum { LOW_SHARE = 10, WAITS_KEPT = 8, MOST_TOKENS = 1 << 28 };

static void notify(const struct scheduler *scheduler, const struct error *line)
{
    if (scheduler->notice)
        scheduler->notice(scheduler->context, line->text);
}

bool scheduler_init(struct scheduler *scheduler, const struct weir_client_options *options,
                    struct error *error)
{
    if (options->rate && !rate_cap_parse_rate(options->rate, &scheduler->terms.rate, error))
        return false;
    scheduler->most_attempts = options->attempts ? options->attempts : DEFAULT_ATTEMPTS;
    scheduler->attempts_chosen = options->attempts;
    scheduler->notice = options->on_notice;
    scheduler->context = options->context;
    list_init(&scheduler->waiting);
    list_init(&scheduler->seated);
    scheduler->allowance = (struct weir_allowance){UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
    scheduler->random = clock_wall_ns() ^ (uintptr_t)scheduler;
    scheduler->table = pacer_table_open(!options->unshared, error);
    return scheduler->table;
}

void scheduler_fini(struct scheduler *scheduler)
{
    pacer_table_close(scheduler->table);
}

void paced_request_init(struct paced_request *paced)
{
    *paced = (struct paced_request){0};
    list_init(&paced->link);
    list_init(&paced->seat_link);
}

/* Searching for these costs far less than reading the JSON of every other write. */
static bool may_be_prompt(struct span body)
{
    return span_contains(body, "\"model") || span_contains(body, "\"messages\"") ||
           span_contains(body, "\"input") || span_contains(body, "\"prompt") ||
           span_contains(body, "\"contents\"");
}

static void read_demand(struct paced_request *paced, struct span method, struct span path, struct span body)
{
    struct prompt prompt;
    struct buf scratch = {0};
    const bool is_prompt =
        may_be_prompt(body) && !prompt_read(&prompt, &(struct llm){0}, path, body, &scratch);
    buf_fini(&scratch);
    const struct span model = is_prompt ? prompt_model(&prompt) : SPAN("");
    paced->ticket.demand = (struct demand){.route = route_key_of(method, path, model)};
    if (is_prompt) {
        paced->ticket.demand.input = (uint32_t)MIN(prompt.input, MOST_TOKENS);
        paced->ticket.demand.output = (uint32_t)MIN(prompt.output, MOST_TOKENS);
    }
    paced->label = route_label_of(method, path, model);
}

void scheduler_prepare(const struct scheduler *scheduler, struct paced_request *paced, struct span origin,
                       struct span path, const struct http_head *request, struct span body)
{
    assert(list_empty(&paced->link) && list_empty(&paced->seat_link) && !paced->in_flight);
    paced->attempt = (struct attempt){.idempotent = http_request_idempotent(request),
                                      .keyed = http_value(request, FIELD_IDEMPOTENCY_KEY).len > 0};
    paced->identity = identity_of(origin, request);
    paced->origin = origin;
    paced->not_before_ns = 0;
    paced->graphql = span_icontains(path, SPAN("graphql"));
    paced->declared = terms_match(&scheduler->terms, request->method_text, path);
    if (!priority_parse(http_value_named(request, SPAN(PRIORITY_FIELD)), &paced->priority))
        paced->priority = scheduler->terms.priority;
    read_demand(paced, request->method_text, path, body);
}

static struct paced_request *paced_at(struct list *link)
{
    return CONTAINER_OF(link, struct paced_request, link);
}

/* A retry goes to the front of its priority, since it has waited once already. */
static void insert(struct list *queue, struct paced_request *paced)
{
    struct list *before = queue;
    if (paced->attempt.number) {
        for (before = queue->next; before != queue && paced_at(before)->priority > paced->priority;)
            before = before->next;
    } else {
        while (before->prev != queue && paced_at(before->prev)->priority < paced->priority)
            before = before->prev;
    }
    list_append(before, &paced->link);
}

void scheduler_enqueue(struct scheduler *scheduler, struct paced_request *paced)
{
    assert(list_empty(&paced->link) && !paced->in_flight);
    scheduler_unseat(scheduler, paced);
    paced->lacked_seat = false;
    paced->queued_ns = clock_monotonic_ns();
    insert(&scheduler->waiting, paced);
}

/* ---- A declared concurrency ---- */

/* Sets `alone` if no other request of ours has one of the identity's seats. */
static bool take_seat(struct scheduler *scheduler, struct paced_request *paced, bool *alone)
{
    bool ours[MOST_CONCURRENCY] = {0};
    *alone = true;
    LIST_EACH (link, &scheduler->seated) {
        const struct paced_request *other = CONTAINER_OF(link, struct paced_request, seat_link);
        if (digest_equal(&other->identity, &paced->identity)) {
            ours[other->seat] = true;
            *alone = false;
        }
    }
    for (paced->seat = 0; paced->seat < scheduler->terms.concurrency; paced->seat++) {
        if (!ours[paced->seat] && pacer_table_take_seat(scheduler->table, &paced->identity, paced->seat)) {
            list_append(&scheduler->seated, &paced->seat_link);
            return true;
        }
    }
    return false;
}

void scheduler_unseat(struct scheduler *scheduler, struct paced_request *paced)
{
    if (list_empty(&paced->seat_link))
        return;
    list_remove(&paced->seat_link);
    pacer_table_leave_seat(scheduler->table, &paced->identity, paced->seat);
}

/* ---- Letting requests go ---- */

static uint64_t time_left_ns(const struct paced_request *paced, uint64_t now_ns)
{
    return MIN(paced->deadline_ns - MIN(paced->deadline_ns, now_ns), LONGEST_WAIT_NS);
}

/* The latest requests that had to wait, in one pass over the queue. Those behind them on the same route need
 * not ask the table. */
struct waits {
    size_t count;
    struct wait {
        struct digest identity;
        uint32_t route, declared;
        struct delay delay;
    } at[WAITS_KEPT];
};

static struct delay ask_table(struct scheduler *scheduler, struct paced_request *paced, uint64_t yields,
                              uint64_t now_ns)
{
    struct ask ask = {&scheduler->terms, paced->declared, paced->priority, .yields = yields};
    if (scheduler->terms.concurrency) {
        bool alone;
        ask.seatless = !take_seat(scheduler, paced, &alone);
        paced->lacked_seat |= ask.seatless;
        ask.starved = alone && paced->lacked_seat && now_ns >= paced->queued_ns + STARVED_NS;
    }
    const struct delay delay =
        pacer_table_acquire(scheduler->table, &paced->identity, paced->origin, &paced->ticket, &ask);
    if (delay.ns)
        scheduler_unseat(scheduler, paced);
    return delay;
}

static struct delay delay_of(struct scheduler *scheduler, struct paced_request *paced, struct waits *waits,
                             uint64_t now_ns)
{
    if (now_ns < paced->not_before_ns)
        return (struct delay){.ns = paced->not_before_ns - now_ns};
    const uint32_t route = route_leaf(&paced->ticket.demand.route);
    uint64_t yields = 0;
    for (const struct wait *wait = waits->at; wait < waits->at + MIN(waits->count, WAITS_KEPT); wait++) {
        if (!digest_equal(&wait->identity, &paced->identity))
            continue;
        if (wait->route == route && wait->declared == paced->declared)
            return wait->delay;
        yields |= wait->delay.queues;
    }
    const struct delay delay = ask_table(scheduler, paced, yields, now_ns);
    if (delay.ns && delay.ns <= time_left_ns(paced, now_ns))
        waits->at[waits->count++ % WAITS_KEPT] =
            (struct wait){paced->identity, route, paced->declared, delay};
    if (delay.ns >= NOTABLE_WAIT_NS && delay.ns <= time_left_ns(paced, now_ns) &&
        now_ns >= scheduler->next_wait_notice_ns) {
        scheduler->next_wait_notice_ns = now_ns + MAX(delay.ns, NOTICE_GAP_NS);
        struct error line;
        error_format(&line, "waiting %.0f s for the rate limit", in_seconds(delay.ns));
        notify(scheduler, &line);
    }
    return delay;
}

uint64_t scheduler_run(struct scheduler *scheduler)
{
    if (list_empty(&scheduler->waiting))
        return UINT64_MAX;
    const uint64_t now_ns = clock_monotonic_ns();
    uint64_t sleep_ns = LONGEST_SLEEP_NS;
    struct waits waits;
    waits.count = 0;
    struct list unseen, kept; /* the callbacks may enqueue and withdraw */
    list_init(&unseen);
    list_init(&kept);
    list_move(&unseen, &scheduler->waiting);
    for (struct list *link; (link = list_shift(&unseen));) {
        struct paced_request *paced = paced_at(link);
        const struct delay delay = delay_of(scheduler, paced, &waits, now_ns);
        if (!delay.ns) {
            paced->attempt.number++;
            paced->attempt.sent = paced->retriable = false;
            paced->in_flight = true;
            paced->connected_ns = 0;
            paced->connects = now_ns >= scheduler->answered_ns + KEPT_ALIVE_NS;
            scheduler->go(paced);
        } else if (delay.ns > time_left_ns(paced, now_ns)) {
            scheduler->expire(paced, delay.ns);
        } else {
            list_append(&kept, link);
            sleep_ns = MIN(sleep_ns, delay.ns);
        }
    }
    if (!list_empty(&scheduler->waiting))
        sleep_ns = 0;
    for (struct list *link; (link = list_shift(&scheduler->waiting));)
        insert(&kept, paced_at(link));
    list_move(&scheduler->waiting, &kept);
    return sleep_ns;
}

static void warn_if_low(struct scheduler *scheduler)
{
    const struct weir_allowance *left = &scheduler->allowance;
    if (left->remaining == UNKNOWN || left->remaining > left->limit / LOW_SHARE)
        return;
    const uint64_t now_ns = clock_monotonic_ns();
    if (now_ns < scheduler->next_warning_ns)
        return;
    scheduler->next_warning_ns = now_ns + NOTICE_GAP_NS;
    struct error of = {""}, reset = {""}, line;
    if (left->limit != UNKNOWN)
        error_format(&of, " of %" PRId64, left->limit);
    if (left->reset_ns != UNKNOWN)
        error_format(&reset, "; it resets in %.1f s", in_seconds((uint64_t)left->reset_ns));
    error_format(&line, "the rate limit is running low: %" PRId64 "%s remaining%s", left->remaining, of.text,
                 reset.text);
    notify(scheduler, &line);
}

/* A request that opens a connection arrives late. One that leaves a period after it, on that connection,
 * would arrive within the server's period. */
static void allow_for_connecting(struct scheduler *scheduler, const struct paced_request *paced)
{
    scheduler->answered_ns = clock_monotonic_ns();
    const uint64_t sent_ns = paced->ticket.sent_ns;
    uint64_t late_ns = 0;
    if (paced->connected_ns)
        late_ns = paced->connected_ns - sent_ns;
    else if (paced->connects)
        late_ns = MIN(scheduler->answered_ns - sent_ns, CONNECTING_NS);
    if (late_ns > NOTABLY_LATE_NS)
        pacer_table_postpone(scheduler->table, &paced->identity, &paced->ticket, late_ns);
}

void scheduler_report(struct scheduler *scheduler, struct paced_request *paced,
                      const struct attempt_result *result)
{
    if (!paced->in_flight)
        return;
    paced->in_flight = false;
    if (paced->declared && result->status)
        allow_for_connecting(scheduler, paced);
    paced->timer =
        pacer_table_observe(scheduler->table, &paced->identity, &paced->ticket, &paced->label, result);
    if (result->quotas.count) {
        scheduler->allowance = quota_headers_allowance(&result->quotas);
        warn_if_low(scheduler);
    }
}

bool scheduler_retries(struct scheduler *scheduler, struct paced_request *paced,
                       const struct attempt_result *result, const char *cause, struct error *why_not)
{
    assert(paced->attempt.number > 0 && !paced->in_flight);
    paced->retriable = retry_wanted(&paced->attempt, result);
    if (!paced->retriable) {
        if (result->advice == RETRY_FORBIDDEN && result->status >= 400)
            error_format(why_not, "the server says not to retry");
        else if (retry_wanted(&(struct attempt){.idempotent = true}, result) && !result->refused)
            error_format(why_not, MAY_HAVE_RUN);
        return false;
    }
    /* The search ends within a minute or so, which is longer than the usual retries last. */
    if (paced->timer == TIMER_WINDOW_SEARCH && !scheduler->attempts_chosen)
        paced->attempt.number = 1;
    if (paced->attempt.number >= scheduler->most_attempts)
        return false;
    const uint64_t now_ns = clock_monotonic_ns(), left_ns = time_left_ns(paced, now_ns);
    scheduler->random = hash_span(SPAN("jitter"), scheduler->random);
    const bool at_pace = paced->timer != TIMER_BACKOFF && paced->attempt.number == 1;
    const uint64_t wait_ns = at_pace ? 0 : retry_wait_ns(&paced->attempt, result, left_ns, scheduler->random);
    if (wait_ns >= left_ns)
        return error_set(why_not, "a retry would have to wait %.0f s, but only %.0f s are allowed",
                         in_seconds(wait_ns), in_seconds(left_ns));
    paced->not_before_ns = now_ns + wait_ns;
    scheduler->retries++;
    struct error status, line, when = {"when the limit allows"};
    error_format(&status, "HTTP %u", result->status);
    if (!at_pace)
        error_format(&when, "in %.1f s", in_seconds(wait_ns));
    error_format(&line, "%s; attempt %u of %u follows %s", result->status ? status.text : cause,
                 paced->attempt.number + 1, scheduler->most_attempts, when.text);
    notify(scheduler, &line);
    return true;
}

void scheduler_withdraw(struct scheduler *scheduler, struct paced_request *paced)
{
    list_remove(&paced->link);
    scheduler_unseat(scheduler, paced);
    scheduler_report(scheduler, paced, &no_response);
}
