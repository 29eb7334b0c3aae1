#include "client/governor.h"

#include <inttypes.h>

#include "base/hash.h"
#include "client/identity.h"
#include "http/idempotence.h"

/* Another process may learn better at any time. */
#define LONGEST_SLEEP_NS NS_PER_S
#define NOTABLE_WAIT_NS (3 * NS_PER_S)
#define NOTICE_GAP_NS (60 * NS_PER_S)

enum { LOW_SHARE = 10 };

#define notify(governor, ...)                                                                                \
    do {                                                                                                     \
        struct error line_;                                                                                  \
        error_format(&line_, __VA_ARGS__);                                                                   \
        if ((governor)->notice)                                                                              \
            (governor)->notice((governor)->context, line_.text);                                             \
    } while (0)

bool governor_init(struct governor *governor, const struct weir_client_options *options, struct error *error)
{
    if (options->rate && !spacer_parse_rate(options->rate, &governor->rate, error))
        return false;
    governor->most_attempts = options->attempts ? options->attempts : DEFAULT_ATTEMPTS;
    governor->notice = options->on_notice;
    governor->context = options->context;
    list_init(&governor->waiting);
    governor->allowance = (struct weir_allowance){UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
    governor->random = clock_wall_ns() ^ (uintptr_t)governor;
    governor->ledger = ledger_open(!options->unshared, error);
    return governor->ledger;
}

void governor_fini(struct governor *governor)
{
    ledger_close(governor->ledger);
}

void turn_init(struct turn *turn, struct span origin, const struct http_head *request, uint64_t deadline_ns)
{
    *turn = (struct turn){.idempotent = http_request_idempotent(request),
                          .keyed = http_value(request, FIELD_IDEMPOTENCY_KEY).len > 0,
                          .identity = identity_of(origin, request),
                          .ticket.route = route_of(request->method_text, request->path),
                          .deadline_ns = deadline_ns};
    list_init(&turn->link);
}

static struct attempt attempt_of(const struct turn *turn, bool sent)
{
    return (struct attempt){turn->attempts, turn->idempotent, turn->keyed, sent};
}

bool turn_repeatable(const struct turn *turn, bool sent)
{
    const struct attempt attempt = attempt_of(turn, sent);
    return retry_wanted(&attempt, &no_response);
}

void governor_enqueue(struct governor *governor, struct turn *turn)
{
    /* A retry has queued once already. */
    list_append(turn->attempts ? governor->waiting.next : &governor->waiting, &turn->link);
}

static uint64_t time_left_ns(const struct turn *turn, uint64_t now_ns)
{
    return MIN(turn->deadline_ns - MIN(turn->deadline_ns, now_ns), LONGEST_WAIT_NS);
}

/* The last turn that had to wait, whose answer spares those behind it a look at the ledger. */
struct blockage {
    struct digest identity;
    struct delay delay;
};

static struct delay ask(struct governor *governor, struct turn *turn, struct blockage *last, uint64_t now_ns)
{
    if (now_ns < turn->not_before_ns)
        return (struct delay){.ns = turn->not_before_ns - now_ns};
    if (last->delay.everyone && memcmp(&last->identity, &turn->identity, sizeof last->identity) == 0)
        return last->delay;
    const struct delay delay =
        ledger_acquire(governor->ledger, &turn->identity, &turn->ticket, governor->rate);
    if (delay.ns)
        *last = (struct blockage){turn->identity, delay};
    if (delay.ns >= NOTABLE_WAIT_NS && delay.ns <= time_left_ns(turn, now_ns) &&
        now_ns >= governor->next_wait_notice_ns) {
        governor->next_wait_notice_ns = now_ns + MAX(delay.ns, NOTICE_GAP_NS);
        notify(governor, "waiting %.0f s for the rate limit", in_seconds(delay.ns));
    }
    return delay;
}

uint64_t governor_run(struct governor *governor)
{
    if (list_empty(&governor->waiting))
        return UINT64_MAX;
    const uint64_t now_ns = clock_monotonic_ns();
    uint64_t sleep_ns = LONGEST_SLEEP_NS;
    struct blockage last = {0};
    struct list unseen, kept; /* the callbacks may enqueue and withdraw */
    list_init(&unseen);
    list_init(&kept);
    list_move(&unseen, &governor->waiting);
    for (struct list *link; (link = list_shift(&unseen));) {
        struct turn *turn = CONTAINER_OF(link, struct turn, link);
        const struct delay delay = ask(governor, turn, &last, now_ns);
        if (!delay.ns) {
            turn->attempts++;
            turn->in_flight = true;
            governor->go(turn);
        } else if (delay.ns > time_left_ns(turn, now_ns)) {
            governor->expire(turn, delay.ns);
        } else {
            list_append(&kept, link);
            sleep_ns = MIN(sleep_ns, delay.ns);
        }
    }
    for (struct list *link; (link = list_shift(&governor->waiting)); sleep_ns = 0)
        list_append(&kept, link);
    list_move(&governor->waiting, &kept);
    return sleep_ns;
}

static void warn_if_low(struct governor *governor)
{
    const struct weir_allowance *left = &governor->allowance;
    if (left->remaining == UNKNOWN || left->remaining > left->limit / LOW_SHARE)
        return;
    const uint64_t now_ns = clock_monotonic_ns();
    if (now_ns < governor->next_warning_ns)
        return;
    governor->next_warning_ns = now_ns + NOTICE_GAP_NS;
    struct error of = {""}, reset = {""};
    if (left->limit != UNKNOWN)
        error_format(&of, " of %" PRId64, left->limit);
    if (left->reset_ns != UNKNOWN)
        error_format(&reset, "; it resets in %.1f s", in_seconds((uint64_t)left->reset_ns));
    notify(governor, "the rate limit is running low: %" PRId64 "%s remaining%s", left->remaining, of.text,
           reset.text);
}

void governor_report(struct governor *governor, struct turn *turn, const struct outcome *outcome)
{
    if (!turn->in_flight)
        return;
    turn->in_flight = false;
    ledger_observe(governor->ledger, &turn->identity, &turn->ticket, outcome);
    if (outcome->hints.count) {
        governor->allowance = hints_allowance(&outcome->hints);
        warn_if_low(governor);
    }
}

bool governor_retries(struct governor *governor, struct turn *turn, const struct outcome *outcome, bool sent,
                      const char *cause, struct error *why_not)
{
    const struct attempt attempt = attempt_of(turn, sent);
    if (!retry_wanted(&attempt, outcome)) {
        if (outcome->advice == RETRY_FORBIDDEN && outcome->status >= 400)
            error_format(why_not, "the server says not to retry");
        else if (retry_wanted(&(struct attempt){.idempotent = true}, outcome) && !outcome->refused)
            error_format(why_not, MAY_HAVE_RUN);
        return false;
    }
    if (turn->attempts >= governor->most_attempts)
        return false;
    const uint64_t now_ns = clock_monotonic_ns(), left_ns = time_left_ns(turn, now_ns);
    governor->random = hash_span(SPAN("jitter"), governor->random);
    const uint64_t wait_ns = retry_wait_ns(&attempt, outcome, left_ns, governor->random);
    if (wait_ns >= left_ns)
        return error_set(why_not, "a retry would have to wait %.0f s, but only %.0f s are allowed",
                         in_seconds(wait_ns), in_seconds(left_ns));
    turn->not_before_ns = now_ns + wait_ns;
    governor->retries++;
    struct error status;
    error_format(&status, "HTTP %u", outcome->status);
    notify(governor, "%s; attempt %u of %u follows in %.1f s", outcome->status ? status.text : cause,
           turn->attempts + 1, governor->most_attempts, in_seconds(wait_ns));
    return true;
}

void governor_withdraw(struct governor *governor, struct turn *turn)
{
    list_remove(&turn->link);
    governor_report(governor, turn, &no_response);
}
