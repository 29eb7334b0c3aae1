/* Clients, gateways, a store and an upstream in simulated time. Everything is counted at the upstream. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "capacity/seating.h"
#include "unit.h"

#define MS NS_PER_MS
#define SECOND NS_PER_S
#define STEP_NS (250 * NS_PER_US)

enum { SIM_CLIENTS = 700, SIM_GATEWAYS = 3, SIM_TENANTS = 320, SIM_STARTS = 1 << 16 };

/* Clients that each send one request after another. */
struct crowd {
    uint64_t tenant;
    uint32_t clients, weight;
    size_t gateway;
    uint64_t service_ns;
    uint64_t pause_ns; /* between requests, on average */
    uint64_t endpoint; /* 0 stands for 1 */
    bool is_uneven;    /* service times are exponential */
    bool skips_queue;  /* of the upstream */
    bool is_anonymous; /* each request is a new tenant's */
    bool is_unverified;
    bool is_always_shed;
    unsigned fast_share; /* in a hundred requests, those that take 2 ms */
};

enum sim_place { AT_CLIENT, AT_GATEWAY, IN_UPSTREAMS_QUEUE, IN_SERVICE, BEING_SHED };

struct sim_client {
    struct crowd crowd;
    enum sim_place place;
    bool has_stopped;
    uint64_t until_ns, sent_ns;
    uint64_t counted_ns; /* its time in service has been counted up to this */
    struct list link;
    struct ticket ticket;
};

struct sim_tenant {
    uint64_t served, refused, shed, service_ns, worst_ns, latency_ns;
};

struct sim_gateway {
    struct seating seating;
    bool is_dead, is_cut_off;
    /* A sync under way. */
    uint64_t arrives_ns, returns_ns;
    struct sync_request request;
    struct sync_reply reply;
    struct sync_peer peers[SIM_GATEWAYS];
    struct buf peer_reports[SIM_GATEWAYS];
    /* What the store has. */
    uint32_t held;
    uint64_t seen_ns;
    struct buf report;
};

struct sim {
    uint64_t now_ns, seed;
    uint64_t due_ns; /* no client does anything before this */
    size_t gateway_count, client_count;
    struct sim_gateway gateways[SIM_GATEWAYS];
    struct sim_client clients[SIM_CLIENTS];
    uint64_t store_next_ns;

    uint32_t upstream_seats; /* 0 for any number */
    bool sheds;              /* what it has no seat for */
    double slowness;
    unsigned overtaking; /* in a hundred requests, those that go to the front of its queue */
    uint32_t in_service, in_flight;
    struct list upstream_queue;

    /* Since sim_measure began. */
    uint64_t measured_ns, syncs;
    uint32_t most_in_flight;
    double in_service_ns, in_flight_ns;
    struct sim_tenant tenants[SIM_TENANTS];
    size_t start_count;
    uint64_t starts[SIM_STARTS];
};

static inline void sim_configure(struct sim *sim, struct seating_settings settings)
{
    if (!settings.wait_ns)
        settings.wait_ns = 60 * SECOND;
    for (size_t i = 0; i < sim->gateway_count; i++)
        seating_configure(&sim->gateways[i].seating, settings, sim->now_ns);
}

static inline struct sim *sim_new(uint64_t seed, size_t gateways, struct seating_settings settings)
{
    struct sim *sim = calloc(1, sizeof *sim);
    assert_non_null(sim);
    sim->seed = seed;
    sim->now_ns = 1000 * SECOND;
    sim->gateway_count = gateways;
    sim->slowness = 1;
    list_init(&sim->upstream_queue);
    for (size_t i = 0; i < gateways; i++) {
        seating_init(&sim->gateways[i].seating, sim->now_ns);
        if (gateways > 1)
            seating_join_fleet(&sim->gateways[i].seating, test_random(&sim->seed), 1);
    }
    sim_configure(sim, settings);
    return sim;
}

static inline void sim_free(struct sim *sim)
{
    for (struct sim_client *client = sim->clients; client < sim->clients + sim->client_count; client++)
        seating_leave(&sim->gateways[client->crowd.gateway].seating, &client->ticket, false, sim->now_ns);
    for (struct sim_gateway *gateway = sim->gateways; gateway < sim->gateways + sim->gateway_count;
         gateway++) {
        seating_fini(&gateway->seating);
        buf_fini(&gateway->report);
        for (size_t i = 0; i < SIM_GATEWAYS; i++)
            buf_fini(&gateway->peer_reports[i]);
    }
    free(sim);
}

static inline double sim_uniform(struct sim *sim)
{
    return (double)(test_random(&sim->seed) >> 11) / (double)(UINT64_C(1) << 53);
}

static inline void sim_stay(struct sim *sim, struct sim_client *client, enum sim_place place, uint64_t for_ns)
{
    client->place = place;
    client->counted_ns = sim->now_ns;
    client->until_ns = sim->now_ns + for_ns;
    sim->due_ns = MIN(sim->due_ns, client->until_ns);
}

static inline void sim_pause(struct sim *sim, struct sim_client *client)
{
    sim_stay(sim, client, AT_CLIENT, (uint64_t)(2 * sim_uniform(sim) * (double)client->crowd.pause_ns));
}

static inline void sim_add(struct sim *sim, struct crowd crowd)
{
    assert_true(crowd.tenant < SIM_TENANTS && sim->client_count + crowd.clients <= SIM_CLIENTS);
    for (uint32_t i = 0; i < crowd.clients; i++) {
        sim->clients[sim->client_count] = (struct sim_client){.crowd = crowd};
        sim_pause(sim, &sim->clients[sim->client_count++]);
    }
}

static inline void sim_stop(struct sim *sim, uint64_t tenant)
{
    for (size_t i = 0; i < sim->client_count; i++)
        sim->clients[i].has_stopped |= sim->clients[i].crowd.tenant == tenant;
}

/* The upstream */

static inline void sim_serve(struct sim *sim, struct sim_client *client)
{
    double service_ns = (double)client->crowd.service_ns * sim->slowness * (0.98 + 0.04 * sim_uniform(sim));
    if (client->crowd.is_uneven)
        service_ns *= -log(1 - sim_uniform(sim));
    if (test_random(&sim->seed) % 100 < client->crowd.fast_share)
        service_ns = 2 * MS;
    sim_stay(sim, client, IN_SERVICE, (uint64_t)service_ns);
    sim->in_service += !client->crowd.skips_queue;
}

static inline void sim_forward(struct sim *sim, struct sim_client *client)
{
    sim->in_flight++;
    sim->most_in_flight = MAX(sim->most_in_flight, sim->in_flight);
    if (sim->start_count < SIM_STARTS)
        sim->starts[sim->start_count++] = sim->now_ns;
    client->place = IN_UPSTREAMS_QUEUE;
    if (client->crowd.is_always_shed || (sim->sheds && sim->in_service >= sim->upstream_seats)) {
        sim_stay(sim, client, BEING_SHED, MS);
        return;
    }
    if (client->crowd.skips_queue || sim->sheds)
        sim_serve(sim, client);
    else if (sim->overtaking && test_random(&sim->seed) % 100 < sim->overtaking)
        list_append(sim->upstream_queue.next, &client->link);
    else
        list_append(&sim->upstream_queue, &client->link);
}

/* The gateways */

static inline void sim_dispatch(struct sim *sim, struct sim_gateway *gateway)
{
    for (struct ticket *ticket;
         !gateway->is_dead && (ticket = seating_next(&gateway->seating, sim->now_ns));) {
        struct sim_client *client = CONTAINER_OF(ticket, struct sim_client, ticket);
        if (ticket->state == TICKET_RUNNING) {
            sim_forward(sim, client);
        } else {
            sim->tenants[client->crowd.tenant].refused++;
            sim_pause(sim, client);
        }
    }
}

static inline void sim_step_client(struct sim *sim, struct sim_client *client)
{
    struct sim_gateway *gateway = &sim->gateways[client->crowd.gateway];
    struct sim_tenant *tenant = &sim->tenants[client->crowd.tenant];
    if (client->place == IN_SERVICE)
        tenant->service_ns += sim->now_ns - client->counted_ns;
    client->counted_ns = sim->now_ns;
    if (client->until_ns > sim->now_ns) {
        sim->due_ns = MIN(sim->due_ns, client->until_ns);
        return;
    }
    if (client->place == IN_SERVICE || client->place == BEING_SHED) {
        const bool is_shed = client->place == BEING_SHED;
        sim->in_service -= !client->crowd.skips_queue && !is_shed;
        sim->in_flight--;
        tenant->served += !is_shed;
        tenant->shed += is_shed;
        tenant->latency_ns += sim->now_ns - client->sent_ns;
        tenant->worst_ns = MAX(tenant->worst_ns, sim->now_ns - client->sent_ns);
        const uint64_t endpoint = is_shed ? ENDPOINT_SHED : ENDPOINT_LEAST + MAX(client->crowd.endpoint, 1);
        seating_answered(&gateway->seating, &client->ticket, endpoint, sim->now_ns);
        seating_leave(&gateway->seating, &client->ticket, false, sim->now_ns);
        sim_pause(sim, client);
        sim_dispatch(sim, gateway);
    } else if (client->place == AT_CLIENT && !client->has_stopped && !gateway->is_dead) {
        uint64_t id = client->crowd.is_anonymous ? test_random(&sim->seed) >> 1 | 1 : client->crowd.tenant;
        if (client->crowd.is_unverified)
            id |= TENANT_UNVERIFIED;
        client->place = AT_GATEWAY;
        client->sent_ns = sim->now_ns;
        seating_enter(&gateway->seating, &client->ticket, id, MAX(client->crowd.weight, 1), sim->now_ns);
        if (client->ticket.state == TICKET_REFUSED) {
            tenant->refused++;
            sim_stay(sim, client, AT_CLIENT, client->ticket.retry_ns);
        }
        sim_dispatch(sim, gateway);
    }
}

/* What gateway/redis/capacity.lua does. */
static inline void sim_run_script(struct sim *sim, struct sim_gateway *gateway)
{
    const struct sync_request *request = &gateway->request;
    struct sync_reply *reply = &gateway->reply;
    *reply = (struct sync_reply){.was_known = sim->now_ns - gateway->seen_ns <= 2 * SECOND,
                                 .peers = gateway->peers};
    uint32_t free_seats = request->limit;
    for (struct sim_gateway *other = sim->gateways; other < sim->gateways + sim->gateway_count; other++) {
        if (other == gateway || sim->now_ns - other->seen_ns > 2 * SECOND)
            continue;
        struct buf *copy = &gateway->peer_reports[reply->peer_count];
        buf_clear(copy);
        buf_add(copy, buf_span(&other->report));
        gateway->peers[reply->peer_count++] =
            (struct sync_peer){other->seating.share.self.id, other->held, buf_span(copy)};
        free_seats -= MIN(free_seats, other->held);
    }
    gateway->held = reply->held = MAX(request->running, MIN(request->seats, free_seats));
    gateway->seen_ns = sim->now_ns;
    buf_clear(&gateway->report);
    buf_add(&gateway->report, request->report);
    const uint64_t from_ns = MAX(sim->store_next_ns, sim->now_ns - seating_slack_ns(request->interval_ns));
    reply->slice_in_ns = MAX(from_ns, sim->now_ns) - sim->now_ns;
    reply->has_slice = request->slice_ns && reply->slice_in_ns <= request->horizon_ns;
    if (reply->has_slice)
        sim->store_next_ns = from_ns + request->slice_ns;
}

static inline void sim_step_gateway(struct sim *sim, struct sim_gateway *gateway)
{
    if (gateway->is_dead)
        return;
    if (gateway->arrives_ns == sim->now_ns && !gateway->is_cut_off)
        sim_run_script(sim, gateway);
    if (gateway->returns_ns == sim->now_ns) {
        seating_end_sync(&gateway->seating, gateway->is_cut_off ? NULL : &gateway->reply, sim->now_ns);
        sim_dispatch(sim, gateway);
    }
    if (seating_due(&gateway->seating) <= sim->now_ns)
        sim_dispatch(sim, gateway);
    if (seating_sync_due(&gateway->seating) <= sim->now_ns) {
        gateway->request = seating_begin_sync(&gateway->seating, sim->now_ns);
        gateway->arrives_ns = sim->now_ns + STEP_NS * (1 + test_random(&sim->seed) % 2);
        gateway->returns_ns = gateway->arrives_ns + STEP_NS * (1 + test_random(&sim->seed) % 2);
        sim->syncs++;
    }
}

static inline void sim_run(struct sim *sim, uint64_t for_ns)
{
    sim->due_ns = 0; /* the test may have changed anything */
    for (const uint64_t end_ns = sim->now_ns + for_ns; sim->now_ns < end_ns;) {
        sim->now_ns += STEP_NS;
        if (sim->now_ns >= sim->due_ns) {
            sim->due_ns = end_ns;
            for (size_t i = 0; i < sim->client_count; i++)
                sim_step_client(sim, &sim->clients[i]);
        }
        for (size_t i = 0; i < sim->gateway_count; i++)
            sim_step_gateway(sim, &sim->gateways[i]);
        while (!list_empty(&sim->upstream_queue) &&
               (!sim->upstream_seats || sim->in_service < sim->upstream_seats))
            sim_serve(sim, CONTAINER_OF(list_shift(&sim->upstream_queue), struct sim_client, link));
        sim->in_service_ns += (double)sim->in_service * STEP_NS;
        sim->in_flight_ns += (double)sim->in_flight * STEP_NS;
    }
}

static inline void sim_measure(struct sim *sim, uint64_t for_ns)
{
    memset(&sim->measured_ns, 0, offsetof(struct sim, starts) - offsetof(struct sim, measured_ns));
    sim->measured_ns = for_ns;
    sim->most_in_flight = sim->in_flight;
    sim_run(sim, for_ns);
}

/* These are averages over the latest measurement. */

static inline double sim_seats_of(const struct sim *sim, uint64_t tenant)
{
    return (double)sim->tenants[tenant].service_ns / (double)sim->measured_ns;
}

static inline double sim_in_service(const struct sim *sim)
{
    return sim->in_service_ns / (double)sim->measured_ns;
}

static inline double sim_in_flight(const struct sim *sim)
{
    return sim->in_flight_ns / (double)sim->measured_ns;
}

static inline size_t sim_most_starts_in(const struct sim *sim, uint64_t span_ns)
{
    size_t most = 0;
    for (size_t first = 0, last = 0; last < sim->start_count; last++) {
        while (sim->starts[last] - sim->starts[first] >= span_ns)
            first++;
        most = MAX(most, last - first + 1);
    }
    return most;
}

#define assert_between(value, least, most)                                                                   \
    do {                                                                                                     \
        const double got_ = (double)(value);                                                                 \
        if (!(got_ >= (double)(least) && got_ <= (double)(most)))                                            \
            fail_msg("%s is %g, not from %g to %g", #value, got_, (double)(least), (double)(most));          \
    } while (0)

#define assert_near(value, wanted, tolerance)                                                                \
    assert_between(value, (wanted) * (1 - (tolerance)), (wanted) * (1 + (tolerance)))

#define EACH_SEED(seed) for (uint64_t seed = 1; (seed) <= 2; (seed)++)
