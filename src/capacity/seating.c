#include "capacity/seating.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"

#define NEVER UINT64_MAX
#define STALL_NS NS_PER_S
#define LEAST_FLEET_WAIT_NS (50 * NS_PER_MS) /* even a free seat may take a few syncs to get */

struct orphan {
    struct list link;
    struct queue_tenant *tenant;
    uint64_t until_ns;
};

static struct orphan *orphan_of(struct list *link)
{
    return CONTAINER_OF(link, struct orphan, link);
}

static struct ticket *ticket_of(struct queue_entry *entry)
{
    return CONTAINER_OF(entry, struct ticket, entry);
}

static struct ticket *oldest_waiting(const struct seating *seating)
{
    return ticket_of(CONTAINER_OF(seating->queue.entries.next, struct queue_entry, in_queue));
}

void seating_init(struct seating *seating, uint64_t now_ns)
{
    memset(seating, 0, sizeof *seating);
    seating->now_ns = now_ns;
    fair_queue_init(&seating->queue);
    list_init(&seating->orphans);
}

void seating_join_fleet(struct seating *seating, uint64_t id, uint32_t gateways)
{
    seating->in_fleet = true;
    fleet_share_init(&seating->share, id, gateways);
}

static void end_orphans(struct seating *seating, uint64_t now_ns)
{
    while (!list_empty(&seating->orphans) && orphan_of(seating->orphans.next)->until_ns <= now_ns) {
        struct orphan *orphan = orphan_of(list_shift(&seating->orphans));
        fair_queue_finish(&seating->queue, orphan->tenant, 0);
        free(orphan);
    }
}

void seating_fini(struct seating *seating)
{
    end_orphans(seating, NEVER);
    fair_queue_fini(&seating->queue);
    fleet_share_fini(&seating->share);
}

/* What may start */

uint32_t seating_limit(const struct seating *seating)
{
    return seating->settings.is_auto ? seating->automatic.limit : seating->settings.seats;
}

static struct fleet_terms terms_of(const struct seating *seating)
{
    const struct seating_settings *settings = &seating->settings;
    return (struct fleet_terms){seating_limit(seating), settings->interval_ns, settings->wait_ns,
                                settings->deny_on_failure};
}

static bool has_free_seat(const struct seating *seating)
{
    const uint32_t limit = seating_limit(seating), running = seating->queue.running;
    return !limit || (running < limit && (!seating->in_fleet || running < seating->share.seats));
}

static uint32_t all_running(const struct seating *seating)
{
    return (uint32_t)MIN(seating->queue.running + seating->share.others_running, UINT32_MAX);
}

static uint64_t own_interval(const struct seating *seating)
{
    return seating->settings.interval_ns * (seating->share.alone ? seating->share.gateways : 1);
}

/* The rate allows no start before this. */
static uint64_t earliest_start(const struct seating *seating)
{
    return seating->settings.interval_ns ? MAX(seating->next_start_ns, seating->share.starts_from_ns) : 0;
}

static uint64_t next_start(const struct seating *seating)
{
    const struct fleet_share *share = &seating->share;
    const bool lacks_slice =
        seating->settings.interval_ns && seating->in_fleet && !share->alone && !share->starts;
    if (!seating->queue.waiting || !has_free_seat(seating) || lacks_slice)
        return NEVER;
    return earliest_start(seating);
}

uint64_t seating_slack_ns(uint64_t interval_ns)
{
    return interval_ns < 50 * NS_PER_MS ? 4 * NS_PER_MS : 0;
}

/* Accounts for the time since the last call. Only time that another request waited for is charged. */
static uint64_t advance(struct seating *seating, uint64_t now_ns)
{
    struct fair_queue *queue = &seating->queue;
    now_ns = MAX(now_ns, seating->now_ns);
    const uint64_t elapsed_ns = now_ns - seating->now_ns;
    const bool lacks_seats = queue->waiting && !has_free_seat(seating);
    seating->now_ns = now_ns;
    if (lacks_seats)
        fair_queue_charge(queue, elapsed_ns);
    if (seating->settings.is_auto) {
        const bool is_full = all_running(seating) >= seating->automatic.limit;
        auto_limit_observe(&seating->automatic, elapsed_ns, queue->running, all_running(seating),
                           is_full && (lacks_seats || seating->share.others_waiting));
    }
    if (seating->in_fleet)
        fleet_share_observe(&seating->share, queue, terms_of(seating), elapsed_ns, now_ns);
    return now_ns;
}

void seating_configure(struct seating *seating, struct seating_settings settings, uint64_t now_ns)
{
    now_ns = advance(seating, now_ns);
    if (settings.is_auto && !seating->settings.is_auto)
        auto_limit_init(&seating->automatic, settings.comes_late, now_ns);
    if (seating->in_fleet)
        settings.wait_ns = MAX(settings.wait_ns, LEAST_FLEET_WAIT_NS);
    if (settings.interval_ns < seating->settings.interval_ns) {
        seating->next_start_ns = MIN(seating->next_start_ns, now_ns + settings.interval_ns);
        seating->share.starts_from_ns = MIN(seating->share.starts_from_ns, seating->next_start_ns);
    }
    seating->settings = settings;
}

/* Waiting */

/* How long the tenant's next request would wait if no more came. Nothing that waits now outlasts `wait`. */
static uint64_t expected_wait(const struct seating *seating, const struct queue_tenant *tenant)
{
    const struct fair_queue *queue = &seating->queue;
    const double own = tenant ? tenant->waiting : 0;
    const double ahead = MIN((own + 1) * (double)queue->waiting_tenants, queue->waiting);
    double queued_ns = ahead * (double)own_interval(seating);
    if (!has_free_seat(seating))
        queued_ns = MAX(queued_ns, (ahead + 1) * queue->mean_ns / MAX(queue->running, 1));
    const uint64_t until_start_ns = MAX(earliest_start(seating), seating->now_ns) - seating->now_ns;
    return until_start_ns + (uint64_t)MIN(queued_ns, MAX((double)seating->settings.wait_ns, queue->mean_ns));
}

static void refuse(struct seating *seating, struct ticket *ticket, const struct queue_tenant *tenant)
{
    ticket->state = TICKET_REFUSED;
    ticket->retry_ns = expected_wait(seating, tenant);
    seating->counts.refused++;
}

/* Under a rate, the tenant's own requests may be enough to show that the wait would be too long. */
static bool is_hopeless(const struct seating *seating, const struct queue_tenant *tenant)
{
    const uint32_t ahead = tenant ? tenant->waiting : 0;
    const double start_ns = (double)MAX(earliest_start(seating), seating->now_ns) +
                            (double)ahead * (double)seating->settings.interval_ns;
    const struct fair_queue *queue = &seating->queue;
    if (queue->waiting >= SEATING_MOST_WAITING && ahead * queue->waiting_tenants >= queue->waiting / 2)
        return true;
    return start_ns > (double)(seating->now_ns + seating->settings.wait_ns);
}

void seating_enter(struct seating *seating, struct ticket *ticket, uint64_t tenant, uint32_t weight,
                   uint64_t now_ns)
{
    assert(tenant != 0);
    *ticket = (struct ticket){.state = TICKET_WAITING, .since_ns = advance(seating, now_ns)};
    const struct queue_tenant *known = fair_queue_find(&seating->queue, tenant);
    if (is_hopeless(seating, known) || !fair_queue_add(&seating->queue, &ticket->entry, tenant, weight))
        refuse(seating, ticket, known);
}

/* A start costs its tenant the rate's time, unless it is seats that are scarce. */
static struct ticket *start(struct seating *seating, uint64_t now_ns)
{
    const uint64_t interval_ns = own_interval(seating);
    const uint32_t limit = seating_limit(seating);
    const bool rate_has_room = limit && now_ns > earliest_start(seating) + interval_ns;
    const uint64_t cost_ns = rate_has_room ? 0 : interval_ns * MAX(limit, 1);
    struct ticket *ticket = ticket_of(fair_queue_start(&seating->queue, cost_ns));
    const uint64_t paced_ns = now_ns - MIN(now_ns, seating_slack_ns(interval_ns));
    seating->next_start_ns = MAX(seating->next_start_ns, paced_ns) + interval_ns;
    seating->share.starts -= seating->share.starts > 0;
    seating->counts.started++;
    seating->counts.delayed += now_ns > ticket->since_ns;
    seating->counts.waited_ns += now_ns - ticket->since_ns;
    ticket->state = TICKET_RUNNING;
    ticket->since_ns = now_ns;
    ticket->load = all_running(seating);
    return ticket;
}

struct ticket *seating_next(struct seating *seating, uint64_t now_ns)
{
    now_ns = advance(seating, now_ns);
    end_orphans(seating, now_ns);
    if (next_start(seating) <= now_ns)
        return start(seating, now_ns);
    if (!seating->queue.waiting || now_ns - oldest_waiting(seating)->since_ns < seating->settings.wait_ns)
        return NULL;
    struct ticket *ticket = oldest_waiting(seating);
    const uint64_t tenant = ticket->entry.tenant->id;
    fair_queue_remove(&seating->queue, &ticket->entry);
    refuse(seating, ticket, fair_queue_find(&seating->queue, tenant));
    return ticket;
}

uint64_t seating_due(const struct seating *seating)
{
    uint64_t due_ns = next_start(seating);
    if (seating->queue.waiting)
        due_ns = MIN(due_ns, oldest_waiting(seating)->since_ns + seating->settings.wait_ns);
    if (!list_empty(&seating->orphans))
        due_ns = MIN(due_ns, orphan_of(seating->orphans.next)->until_ns);
    return due_ns;
}

/* Running */

static void announce_limit(struct seating *seating)
{
    seating->share.auto_limit = seating->automatic.limit;
    seating->share.auto_epoch++;
    seating->share.set_auto_limit = true;
}

void seating_answered(struct seating *seating, struct ticket *ticket, uint64_t endpoint, uint64_t now_ns)
{
    assert(ticket->state == TICKET_RUNNING);
    now_ns = advance(seating, now_ns);
    ticket->answered = true;
    if (endpoint == ENDPOINT_FAILED)
        return;
    if (endpoint == ENDPOINT_SHED)
        seating->share.shed++;
    else
        seating->answer_ns = mean_with(seating->answer_ns, now_ns - ticket->since_ns);
    const struct auto_sample sample = {endpoint, ticket->since_ns, ticket->load};
    const bool leads = !seating->in_fleet || seating->share.leads;
    if (seating->settings.is_auto && auto_limit_sample(&seating->automatic, sample, leads, now_ns))
        announce_limit(seating);
}

static bool add_orphan(struct seating *seating, const struct ticket *ticket)
{
    struct orphan *orphan = malloc(sizeof *orphan);
    if (!orphan)
        return false;
    orphan->tenant = ticket->entry.tenant;
    orphan->until_ns = ticket->since_ns + (uint64_t)seating->answer_ns;
    struct list *next = &seating->orphans;
    while (next->prev != &seating->orphans && orphan_of(next->prev)->until_ns > orphan->until_ns)
        next = next->prev;
    list_append(next, &orphan->link);
    return true;
}

void seating_leave(struct seating *seating, struct ticket *ticket, bool abandoned, uint64_t now_ns)
{
    now_ns = advance(seating, now_ns);
    if (ticket->state == TICKET_WAITING) {
        fair_queue_remove(&seating->queue, &ticket->entry);
        seating->counts.left++;
    } else if (ticket->state == TICKET_RUNNING &&
               !(abandoned && !ticket->answered && add_orphan(seating, ticket))) {
        const bool is_timed = ticket->answered && seating_limit(seating);
        fair_queue_finish(&seating->queue, ticket->entry.tenant, is_timed ? now_ns - ticket->since_ns : 0);
    }
    ticket->state = TICKET_DONE;
}

bool seating_must_give_way(struct seating *seating, const struct ticket *ticket, uint64_t stalled_ns,
                           uint64_t now_ns)
{
    assert(ticket->state == TICKET_RUNNING);
    advance(seating, now_ns);
    struct fair_queue *queue = &seating->queue;
    const struct queue_tenant *holder = ticket->entry.tenant;
    const uint64_t patience_ns =
        holder->running > 1 ? STALL_NS : MAX(STALL_NS, seating->settings.wait_ns / 2);
    if (has_free_seat(seating) || stalled_ns < patience_ns)
        return false;
    const uint32_t margin = tenant_is_verified(holder->id) ? 2 : 1;
    if (seating->share.others_waiting && queue->running > seating->share.seats)
        return holder->running >= margin;
    return queue->waiting && fair_queue_first(queue)->running + margin <= holder->running;
}

/* The fleet */

uint64_t seating_sync_due(const struct seating *seating)
{
    return seating->in_fleet ? fleet_share_sync_due(&seating->share, &seating->queue, terms_of(seating))
                             : NEVER;
}

struct sync_request seating_begin_sync(struct seating *seating, uint64_t now_ns)
{
    now_ns = advance(seating, now_ns);
    return fleet_share_begin_sync(&seating->share, &seating->queue, terms_of(seating), now_ns);
}

void seating_end_sync(struct seating *seating, const struct sync_reply *reply, uint64_t now_ns)
{
    struct fleet_share *share = &seating->share;
    now_ns = advance(seating, now_ns);
    const uint32_t others_shed = share->others_shed;
    fleet_share_end_sync(share, &seating->queue, terms_of(seating), reply, now_ns);
    if (seating->settings.is_auto && share->auto_limit != seating->automatic.limit)
        auto_limit_follow(&seating->automatic, share->auto_limit, now_ns);
    if (seating->settings.is_auto && share->others_shed != others_shed &&
        auto_limit_shed_elsewhere(&seating->automatic))
        announce_limit(seating);
}
