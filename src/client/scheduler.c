#include "client/scheduler.h"

#include <assert.h>
#include <inttypes.h>

#include "base/hash.h"
#include "client/identity.h"
#include "http/idempotence.h"

/* Another process may shorten a wait at any time, by learning more of the budget. */
#define LONGEST_SLEEP_NS NS_PER_S
#define NOTABLE_WAIT_NS (3 * NS_PER_S)
#define NOTICE_GAP_NS (60 * NS_PER_S)

enum { LOW_SHARE = 10 };

static void notify(const struct scheduler *scheduler, const struct error *line)
{
    if (scheduler->notice)
        scheduler->notice(scheduler->context, line->text);
}

bool scheduler_init(struct scheduler *scheduler, const struct weir_client_options *options,
                    struct error *error)
{
    if (options->rate && !rate_cap_parse_rate(options->rate, &scheduler->rate, error))
        return false;
    scheduler->most_attempts = options->attempts ? options->attempts : DEFAULT_ATTEMPTS;
    scheduler->notice = options->on_notice;
    scheduler->context = options->context;
    list_init(&scheduler->waiting);
    scheduler->allowance = (struct weir_allowance){UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
    scheduler->random = clock_wall_ns() ^ (uintptr_t)scheduler;
    scheduler->table = pacer_table_open(!options->unshared, error);
    return scheduler->table;
}

void scheduler_fini(struct scheduler *scheduler)
{
    pacer_table_close(scheduler->table);
}

void paced_request_init(struct paced_request *paced, struct span origin, const struct http_head *request,
                        uint64_t deadline_ns)
{
    *paced = (struct paced_request){.attempt.idempotent = http_request_idempotent(request),
                                    .attempt.keyed = http_value(request, FIELD_IDEMPOTENCY_KEY).len > 0,
                                    .identity = identity_of(origin, request),
                                    .ticket.route = route_key_of(request->method_text, request->path),
                                    .deadline_ns = deadline_ns};
    list_init(&paced->link);
}

void scheduler_enqueue(struct scheduler *scheduler, struct paced_request *paced)
{
    assert(list_empty(&paced->link) && !paced->in_flight);
    /* A retry goes to the front, since it has waited once already. */
    list_append(paced->attempt.number ? scheduler->waiting.next : &scheduler->waiting, &paced->link);
}

static uint64_t time_left_ns(const struct paced_request *paced, uint64_t now_ns)
{
    return MIN(paced->deadline_ns - MIN(paced->deadline_ns, now_ns), LONGEST_WAIT_NS);
}

/* The last request that had to wait. If its delay holds for every route, those behind it with the same
 * identity need not ask the table. */
struct last_wait {
    struct digest identity;
    struct delay delay;
};

static struct delay ask(struct scheduler *scheduler, struct paced_request *paced, struct last_wait *last,
                        uint64_t now_ns)
{
    if (now_ns < paced->not_before_ns)
        return (struct delay){.ns = paced->not_before_ns - now_ns};
    if (last->delay.everyone && digest_equal(&last->identity, &paced->identity))
        return last->delay;
    const struct delay delay =
        pacer_table_acquire(scheduler->table, &paced->identity, &paced->ticket, scheduler->rate);
    if (delay.ns)
        *last = (struct last_wait){paced->identity, delay};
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
    struct last_wait last = {0};
    struct list unseen, kept; /* the callbacks may enqueue and withdraw */
    list_init(&unseen);
    list_init(&kept);
    list_move(&unseen, &scheduler->waiting);
    for (struct list *link; (link = list_shift(&unseen));) {
        struct paced_request *paced = CONTAINER_OF(link, struct paced_request, link);
        const struct delay delay = ask(scheduler, paced, &last, now_ns);
        if (!delay.ns) {
            paced->attempt.number++;
            paced->attempt.sent = false;
            paced->in_flight = true;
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
        list_append(&kept, link);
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

void scheduler_report(struct scheduler *scheduler, struct paced_request *paced,
                      const struct attempt_result *result)
{
    if (!paced->in_flight)
        return;
    paced->in_flight = false;
    pacer_table_observe(scheduler->table, &paced->identity, &paced->ticket, result);
    if (result->quotas.count) {
        scheduler->allowance = quota_headers_allowance(&result->quotas);
        warn_if_low(scheduler);
    }
}

bool scheduler_retries(struct scheduler *scheduler, struct paced_request *paced,
                       const struct attempt_result *result, const char *cause, struct error *why_not)
{
    assert(paced->attempt.number > 0 && !paced->in_flight);
    if (!retry_wanted(&paced->attempt, result)) {
        if (result->advice == RETRY_FORBIDDEN && result->status >= 400)
            error_format(why_not, "the server says not to retry");
        else if (retry_wanted(&(struct attempt){.idempotent = true}, result) && !result->refused)
            error_format(why_not, MAY_HAVE_RUN);
        return false;
    }
    if (paced->attempt.number >= scheduler->most_attempts)
        return false;
    const uint64_t now_ns = clock_monotonic_ns(), left_ns = time_left_ns(paced, now_ns);
    scheduler->random = hash_span(SPAN("jitter"), scheduler->random);
    const uint64_t wait_ns = retry_wait_ns(&paced->attempt, result, left_ns, scheduler->random);
    if (wait_ns >= left_ns)
        return error_set(why_not, "a retry would have to wait %.0f s, but only %.0f s are allowed",
                         in_seconds(wait_ns), in_seconds(left_ns));
    paced->not_before_ns = now_ns + wait_ns;
    scheduler->retries++;
    struct error status, line;
    error_format(&status, "HTTP %u", result->status);
    error_format(&line, "%s; attempt %u of %u follows in %.1f s", result->status ? status.text : cause,
                 paced->attempt.number + 1, scheduler->most_attempts, in_seconds(wait_ns));
    notify(scheduler, &line);
    return true;
}

void scheduler_withdraw(struct scheduler *scheduler, struct paced_request *paced)
{
    list_remove(&paced->link);
    scheduler_report(scheduler, paced, &no_response);
}
