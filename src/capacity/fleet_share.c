#include "capacity/fleet_share.h"

#include <assert.h>

#include "base/clock.h"

/* The times between syncs. */
#define URGENT_NS (2 * NS_PER_MS)
#define BUSY_NS (10 * NS_PER_MS)
#define FAILING_NS (100 * NS_PER_MS)
#define IDLE_NS (500 * NS_PER_MS)

#define ACTIVE_NS NS_PER_S  /* how long a gateway counts as busy after its last request */
#define CAREFUL_NS NS_PER_S /* how long the others may take to notice that an outage has begun or ended */
#define SLICE_NS (40 * NS_PER_MS)
#define HORIZON_NS (100 * NS_PER_MS)
#define MOST_CREDIT_NS 1e15
#define CREDIT_FADES_NS 60e9
#define CREDIT_SETTLES_NS 500e6
#define CREDIT_RESETS_NS 100e6

void fleet_share_init(struct fleet_share *share, uint64_t id, uint32_t gateways)
{
    gateways = MAX(gateways, 1);
    *share = (struct fleet_share){.self.id = id,
                                  .gateways = gateways,
                                  .rank = gateways - 1,
                                  .leads = true,
                                  .tokens = 1,
                                  .rate_part = 1};
}

void fleet_share_fini(struct fleet_share *share)
{
    buf_fini(&share->members);
    buf_fini(&share->flows);
    buf_fini(&share->report);
}

static bool is_active(const struct fleet_share *share, uint64_t now_ns)
{
    return share->active_ns && now_ns < share->active_ns + ACTIVE_NS;
}

/* Time passing */

/* Credit is what the gateway's target came to, less what it really had. With no requests here, it returns to
 * just enough for the first claim on a seat. */
static void update_credit(struct fleet_share *share, const struct fair_queue *queue, double elapsed_ns)
{
    if (queue->waiting || (queue->running && share->others_waiting)) {
        share->credit_ns += (share->self.target - share->loss - queue->running) * elapsed_ns;
        share->credit_ns -= share->credit_ns * MIN(elapsed_ns / CREDIT_FADES_NS, 1);
    } else {
        const double rest_ns = queue->running ? 0 : APPORTION_STICKINESS_NS;
        share->credit_ns += (rest_ns - share->credit_ns) * MIN(elapsed_ns / CREDIT_RESETS_NS, 1);
    }
}

static uint32_t starts_in_slice(struct fleet_terms terms)
{
    return (uint32_t)MAX(SLICE_NS / terms.interval_ns, 1);
}

void fleet_share_observe(struct fleet_share *share, const struct fair_queue *queue, struct fleet_terms terms,
                         uint64_t elapsed_ns, uint64_t now_ns)
{
    if (queue->waiting || queue->running)
        share->active_ns = now_ns;
    update_credit(share, queue, (double)elapsed_ns);
    if (now_ns >= share->starts_until_ns)
        share->starts = 0;
    if (terms.interval_ns) {
        share->tokens += share->rate_part * (double)elapsed_ns / (double)terms.interval_ns;
        share->tokens = MIN(share->tokens, 2.0 * starts_in_slice(terms));
    }
}

/* The gateway's part of the whole */

static void add_flow(struct fleet_share *share, struct report_tenant tenant, size_t member)
{
    const struct flow flow = {.tenant = tenant, .member = member};
    buf_add(&share->flows, (struct span){(const char *)&flow, sizeof flow});
}

/* Lists each tenant that has enough of the demand, and sums up the rest. */
static void write_report(struct fleet_share *share, struct fair_queue *queue, struct fleet_terms terms)
{
    const bool counts_running = terms.seats || !terms.interval_ns;
    const uint64_t total = queue->waiting + (uint64_t)(counts_running ? queue->running : 0);
    const struct report_head head = {queue->running,
                                     queue->waiting,
                                     share->auto_limit,
                                     share->auto_epoch,
                                     share->shed,
                                     share->set_auto_limit,
                                     (int64_t)MAX(MIN(share->credit_ns, MOST_CREDIT_NS), -MOST_CREDIT_NS)};
    buf_clear(&share->report);
    report_put_head(&share->report, head);
    struct report_tenant rest = {0};
    LIST_EACH (link, &queue->active) {
        struct queue_tenant *tenant = CONTAINER_OF(link, struct queue_tenant, link);
        const uint32_t demand = tenant->waiting + (counts_running ? tenant->running : 0);
        if (demand == 0)
            continue;
        if (queue->active_tenants <= REPORT_MOST_TENANTS || (uint64_t)demand * REPORT_MOST_TENANTS >= total) {
            report_put_tenant(&share->report, (struct report_tenant){tenant->id, tenant->weight, demand});
        } else {
            rest.weight = (uint32_t)MIN((uint64_t)rest.weight + tenant->weight, UINT32_MAX);
            rest.demand += demand;
            if (tenant->part != 1) /* seldom, and there may be thousands of these at every sync */
                fair_queue_set_part(queue, tenant, 1);
        }
    }
    if (rest.demand)
        report_put_tenant(&share->report, rest);
}

/* A report that cannot be read leaves a member that asks for nothing. */
static void add_member(struct fleet_share *share, struct sync_peer peer)
{
    struct member member = {.id = peer.id, .held = peer.held};
    const size_t index = share->members.len / sizeof member;
    if (report_take_head(&peer.report, &member.head))
        for (struct report_tenant tenant; report_take_tenant(&peer.report, &tenant);)
            add_flow(share, tenant, index);
    buf_add(&share->members, (struct span){(const char *)&member, sizeof member});
}

/* The view is the others as they last reported, and then the gateway itself as it is now. */
static bool put_self_in_view(struct fleet_share *share)
{
    struct flow *flows = (void *)share->flows.ptr;
    const size_t others = share->other_count;
    size_t kept = 0;
    for (size_t i = 0; i < share->flows.len / sizeof *flows; i++)
        if (flows[i].member < others)
            flows[kept++] = flows[i];
    share->flows.len = kept * sizeof *flows;
    share->members.len = MIN(share->members.len, others * sizeof(struct member));
    add_member(share, (struct sync_peer){share->self.id, share->self.held, buf_span(&share->report)});
    return !share->members.failed && !share->flows.failed && !share->report.failed;
}

/* Any gateway may be the one that sees a queue first, as some never knew the upstream without it. The one
 * that has set a limit goes on leading while it has samples enough, and then one of the busiest takes over.
 */
static bool is_leader(const struct member *self, const struct member *members, size_t count)
{
    uint64_t most_demand = 0;
    for (size_t i = 0; i < count; i++)
        most_demand = MAX(most_demand, members[i].demand);
    const struct member *leader = NULL;
    for (const struct member *member = members; member < members + count; member++) {
        const bool has_set = member->head.set_auto_limit;
        if (member->demand * (has_set ? 4 : 2) < most_demand)
            continue;
        if (!leader || (has_set == leader->head.set_auto_limit ? member->id < leader->id : has_set))
            leader = member;
    }
    return !self->head.auto_limit || leader == self;
}

/* While there are seats to spare, busy gateways divide most of them, so that a request seldom waits for a
 * sync. The rest stays in the store for a gateway that has been idle. */
static void read_own_part(struct fleet_share *share, const struct member *members, size_t count,
                          uint32_t seats)
{
    const struct member *self = &members[count - 1];
    double targets = self->target, credits_ns = (double)self->head.credit_ns, others_weight = 0;
    uint32_t spare = seats - self->seats, busy = 1;
    for (const struct member *other = members; other < self; other++) {
        spare -= other->seats;
        targets += other->target;
        if (other->demand)
            credits_ns += (double)other->head.credit_ns;
        busy += other->held || other->demand;
        if (other->head.waiting)
            others_weight += other->weight;
    }
    const double weight = self->demand ? self->weight : 1;
    share->self = *self;
    share->wanted = self->seats + spare / (busy + 1);
    share->loss = targets > 0 ? credits_ns / CREDIT_SETTLES_NS * self->target / targets : 0;
    share->rate_part = weight / (weight + others_weight);
    share->leads = is_leader(self, members, count);
}

/* Without memory it keeps to what it last worked out. */
static void work_out_part(struct fleet_share *share, struct fair_queue *queue, struct fleet_terms terms,
                          uint64_t now_ns)
{
    write_report(share, queue, terms);
    if (!put_self_in_view(share))
        return;
    struct member *members = (void *)share->members.ptr;
    struct flow *flows = (void *)share->flows.ptr;
    const size_t count = share->other_count + 1, flow_count = share->flows.len / sizeof *flows;
    apportion(members, count, flows, flow_count, terms.seats);
    read_own_part(share, members, count, terms.seats);
    if (!is_active(share, now_ns))
        share->wanted = 0;
    for (size_t i = 0; i < flow_count; i++)
        if (flows[i].member == count - 1 && flows[i].tenant.id)
            fair_queue_set_part(queue, fair_queue_find(queue, flows[i].tenant.id), flows[i].part);
}

/* Outages */

static uint32_t even_share(const struct fleet_share *share, struct fleet_terms terms)
{
    return MAX(terms.seats / share->gateways + (share->rank < terms.seats % share->gateways), 1);
}

/* A gateway that has more than its even share gives that up at once. One that has less waits until the others
 * must have done so too. */
static void go_on_alone(struct fleet_share *share, struct fleet_terms terms, uint64_t now_ns)
{
    const bool others_know = !share->answered_ns || now_ns - share->answered_ns >= CAREFUL_NS;
    share->seats = MIN(others_know ? UINT32_MAX : share->seats, even_share(share, terms));
    share->alone = !terms.deny_on_failure;
    if (terms.deny_on_failure)
        share->seats = 0;
    share->is_failing = true;
    share->starts = 0;
    share->others_running = share->others_waiting = share->others_shed = 0;
    share->leads = false;
}

/* Syncs */

static bool wants_slice(const struct fleet_share *share, const struct fair_queue *queue,
                        struct fleet_terms terms)
{
    return terms.interval_ns && queue->waiting && !share->starts && share->tokens >= 1 &&
           (!terms.seats || queue->running < share->seats);
}

static uint64_t time_between_syncs(const struct fleet_share *share, const struct fair_queue *queue,
                                   struct fleet_terms terms)
{
    const bool is_busy = queue->waiting || queue->running || share->self.held;
    if (share->is_failing)
        return FAILING_NS;
    const bool has_news = (queue->waiting && !share->told.waiting) ||
                          share->auto_epoch != share->told.auto_epoch ||
                          (terms.seats && share->self.held > MAX(queue->running, share->seats)) ||
                          (share->others_waiting && queue->running < share->seats && !queue->waiting);
    if (has_news || (wants_slice(share, queue, terms) && share->sent_ns >= share->next_slice_ns))
        return URGENT_NS;
    /* A seat is on its way from another gateway, once a request there has ended. */
    if (queue->waiting && share->seats < share->wanted)
        return MIN(MAX((uint64_t)queue->mean_ns / 8, URGENT_NS), BUSY_NS);
    return is_busy || is_active(share, share->sent_ns) ? BUSY_NS : IDLE_NS;
}

uint64_t fleet_share_sync_due(const struct fleet_share *share, const struct fair_queue *queue,
                              struct fleet_terms terms)
{
    if (share->is_syncing)
        return UINT64_MAX;
    return share->sent.sequence ? share->sent_ns + time_between_syncs(share, queue, terms) : 0;
}

/* A gateway whose wait has just begun may look further ahead, and so gets in before the busy ones. */
static void ask_for_slice(struct fleet_share *share, const struct fair_queue *queue, struct fleet_terms terms)
{
    share->asked_starts = MIN(MIN(queue->waiting, starts_in_slice(terms)), (uint32_t)share->tokens);
    share->sent.slice_ns = share->asked_starts * terms.interval_ns;
    share->sent.horizon_ns = HORIZON_NS;
    if (!share->had_slice)
        share->sent.horizon_ns += MIN(HORIZON_NS + terms.interval_ns, terms.wait_ns / 2);
}

struct sync_request fleet_share_begin_sync(struct fleet_share *share, struct fair_queue *queue,
                                           struct fleet_terms terms, uint64_t now_ns)
{
    assert(!share->is_syncing);
    work_out_part(share, queue, terms, now_ns);
    if (share->is_failing)
        share->wanted = share->seats;
    else if (now_ns < share->careful_until_ns)
        share->wanted = MIN(share->wanted, even_share(share, terms));
    share->seats = MIN(share->seats, share->wanted); /* before the store gives them to another */
    share->is_syncing = true;
    share->told = share->self.head;
    share->sent_ns = now_ns;
    share->sent = (struct sync_request){.sequence = share->sent.sequence + 1,
                                        .limit = terms.seats,
                                        .running = queue->running,
                                        .seats = share->wanted,
                                        .interval_ns = terms.interval_ns,
                                        .report = buf_span(&share->report)};
    share->had_slice &= queue->waiting > 0;
    if (wants_slice(share, queue, terms))
        ask_for_slice(share, queue, terms);
    return share->sent;
}

static void take_peers(struct fleet_share *share, const struct sync_reply *reply)
{
    buf_clear(&share->members);
    buf_clear(&share->flows);
    for (size_t i = 0; i < reply->peer_count; i++)
        add_member(share, reply->peers[i]);
    const struct member *members = (void *)share->members.ptr;
    share->other_count = share->members.len / sizeof *members;
    share->others_running = share->others_waiting = share->others_shed = 0;
    for (size_t i = 0; i < share->other_count; i++) {
        const struct member *other = &members[i];
        share->others_running += other->head.running;
        share->others_waiting += other->head.waiting;
        share->others_shed += other->head.shed;
        if (other->head.auto_epoch > share->auto_epoch ||
            (other->head.auto_epoch == share->auto_epoch && other->head.auto_limit > share->auto_limit)) {
            share->auto_epoch = other->head.auto_epoch;
            share->auto_limit = other->head.auto_limit;
            share->set_auto_limit = false;
        }
    }
}

/* Just after an outage or a step of its clock, the store does not know everyone yet. */
static void count_gateways(struct fleet_share *share, const struct sync_reply *reply, uint64_t now_ns)
{
    const bool was_forgotten = share->answered_ns && !reply->was_known;
    if (was_forgotten)
        share->no_new_seats_until_ns = now_ns + CAREFUL_NS;
    if (was_forgotten || share->is_failing)
        share->careful_until_ns = now_ns + CAREFUL_NS;
    if (now_ns < share->careful_until_ns && reply->peer_count + 1 < share->gateways)
        return;
    share->no_new_seats_until_ns = 0;
    share->gateways = (uint32_t)reply->peer_count + 1;
    share->rank = 0;
    for (size_t i = 0; i < reply->peer_count; i++)
        share->rank += reply->peers[i].id < share->self.id;
}

/* A start that is much later than its time would come too close to the next gateway's. */
static void take_slice(struct fleet_share *share, const struct sync_reply *reply, uint64_t now_ns)
{
    const uint64_t from_ns = now_ns + reply->slice_in_ns;
    share->starts_from_ns = from_ns;
    share->next_slice_ns = 0;
    if (!reply->has_slice) {
        share->next_slice_ns = from_ns - MIN(from_ns, share->sent.horizon_ns);
        return;
    }
    share->starts = share->asked_starts;
    share->starts_until_ns = from_ns + share->sent.slice_ns - share->sent.interval_ns / 2 + BUSY_NS;
    share->tokens -= share->asked_starts;
    share->had_slice = true;
}

void fleet_share_end_sync(struct fleet_share *share, struct fair_queue *queue, struct fleet_terms terms,
                          const struct sync_reply *reply, uint64_t now_ns)
{
    assert(share->is_syncing);
    share->is_syncing = false;
    if (!reply) {
        go_on_alone(share, terms, now_ns);
        return;
    }
    take_peers(share, reply);
    count_gateways(share, reply, now_ns);
    if (share->sent.slice_ns)
        take_slice(share, reply, now_ns);
    share->is_failing = share->alone = false;
    share->answered_ns = now_ns;
    share->self.held = reply->held;
    work_out_part(share, queue, terms, now_ns);
    const uint32_t most_seats = now_ns < share->no_new_seats_until_ns ? share->seats : share->sent.seats;
    share->seats = MIN(MIN(reply->held, most_seats), share->wanted);
}
