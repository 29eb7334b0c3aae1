/* A fleet of real engines around a simulated store and network, on a simulated clock. Every gateway has a
 * clock of its own. Messages are delayed, and may be lost, repeated, or arrive after their sender has given
 * up. */
#pragma once

#include <stdlib.h>

#include "base/buf.h"
#include "base/clock.h"
#include "budgets/lease/engine.h"
#include "budgets/lease/state.h"

#include "limiter_fixture.h"

#define MS NS_PER_MS
#define TIMEOUT (250 * MS)
#define SIM_STEP (MS / 2)

enum { MOST_GATEWAYS = 4, SUBJECTS = 8, MOST_LIMITS = 3 };

struct gateway {
    struct weir_limiter *limiter;
    struct engine *engine;
    struct inbox inbox;
    uint64_t life; /* changes when it crashes */
    int64_t steady_error_ns, wall_error_ns;
    uint64_t least_delay_ns, delay_ns; /* each way: the first, and up to the second more */
    bool is_cut_off;
    struct buf disk; /* saved states, each after its length */
    uint64_t tick_ns, heartbeat_ns;
};

struct message {
    struct list link;
    struct gateway *gateway;
    uint64_t life;
    struct swap *reply_to; /* NULL once the gateway has been told that it failed */
    struct swap swap;
    struct buf bytes;
    uint64_t arrives_ns, fails_ns;
    bool is_reply;
    enum swap_result result;
};

struct stored {
    struct buf value;
    uint64_t expires_ns;
    uint64_t reserved_by, reserved_since_ms, reserved_until_ns;
};

struct request {
    struct list link;
    struct gateway *gateway;
    struct budget_query query;
    struct weir_charge charges[MOST_LIMITS];
    uint64_t asked_ns, answered_ns;
};

static struct {
    uint64_t seed, now_ns, lives;
    size_t gateway_count;
    struct gateway gateways[MOST_GATEWAYS];
    struct list messages, waiting;
    struct stored store[SUBJECTS];
    int64_t store_error_ns, skew_ns;
    bool denies, is_silent;
    uint64_t mishaps; /* in 10,000 messages */
    uint64_t swaps, bans_announced;
    void (*answered)(struct request *request); /* takes the request over */
} sim;

static inline uint64_t below(uint64_t bound)
{
    return test_random(&sim.seed) % bound;
}

static inline struct weir_time local_time(const struct gateway *gateway)
{
    return (struct weir_time){sim.now_ns + (uint64_t)gateway->steady_error_ns,
                              sim.now_ns + (uint64_t)gateway->wall_error_ns};
}

static inline bool is_heard(const struct gateway *gateway)
{
    return !sim.is_silent && !gateway->is_cut_off;
}

static inline void gateway_save(struct gateway *gateway)
{
    struct buf state = {0};
    engine_save_changes(gateway->engine, 1, &state);
    codec_put_text(&gateway->disk, buf_span(&state));
    buf_fini(&state);
}

/* As the driver does before it gives an answer or sends a swap. */
static inline void gateway_save_if_it_must(struct gateway *gateway)
{
    if (engine_must_save(gateway->engine))
        gateway_save(gateway);
}

static inline void heartbeat(struct gateway *gateway)
{
    const struct fleet_clock *clock = engine_clock(gateway->engine);
    const uint64_t out_ns = below(gateway->delay_ns);
    const uint64_t back_ns = below(gateway->delay_ns);
    const uint64_t received_ns = local_time(gateway).steady_ns;

    if (clock->is_set && clock->skew_ns == sim.skew_ns)
        sim.skew_ns = clock->wanted_skew_ns;
    engine_heartbeat(gateway->engine,
                     (struct clock_sample){received_ns - back_ns - out_ns, received_ns,
                                           sim.now_ns + (uint64_t)sim.store_error_ns - back_ns, sim.skew_ns,
                                           local_time(gateway).wall_ns},
                     sim.gateway_count);
    gateway->heartbeat_ns = sim.now_ns + 500 * MS;
}

static inline void ignore_wake(struct inbox *inbox)
{
    (void)inbox;
}

static inline void count_announcement(void *context, uint64_t subject, uint64_t until_wall_ns)
{
    (void)context, (void)subject, (void)until_wall_ns;
    sim.bans_announced++;
}

/* It starts from whatever is on its disk. */
static inline void gateway_resume(struct gateway *gateway)
{
    gateway->life = ++sim.lives;
    gateway->engine = engine_new(&(struct engine_settings){gateway->limiter, test_random(&sim.seed), TIMEOUT,
                                                           sim.denies, count_announcement, NULL});
    for (struct reader disk = {.rest = buf_span(&gateway->disk)}; disk.rest.len;)
        assert_true(engine_load(gateway->engine, codec_get_span(&disk, codec_get(&disk, UINT32_MAX)), 1,
                                local_time(gateway)));
    gateway->inbox.wake = ignore_wake;
    list_init(&gateway->inbox.answers);
    if (is_heard(gateway))
        heartbeat(gateway);
}

/* On a new machine. */
static inline void gateway_start(struct gateway *gateway)
{
    gateway->steady_error_ns = (int64_t)below(DAY) - (int64_t)(DAY / 2);
    gateway->wall_error_ns = (int64_t)below(4 * SECOND) - (int64_t)(2 * SECOND);
    buf_clear(&gateway->disk);
    gateway_resume(gateway);
}

/* Nothing that it does from here on reaches the store. */
static inline void gateway_crash(struct gateway *gateway)
{
    LIST_EACH (link, &sim.waiting) {
        struct request *request = CONTAINER_OF(link, struct request, link);
        if (request->gateway != gateway)
            continue;
        engine_cancel(gateway->engine, &request->query, local_time(gateway));
        list_remove(link);
        free(request);
    }
    engine_free(gateway->engine);
    gateway->life = 0;
}

static inline void sim_start(uint64_t seed, size_t gateway_count, bool denies)
{
    memset(&sim, 0, sizeof sim);
    sim.seed = seed;
    sim.now_ns = START;
    sim.gateway_count = gateway_count;
    sim.denies = denies;
    list_init(&sim.messages);
    list_init(&sim.waiting);
    for (size_t i = 0; i < gateway_count; i++) {
        const struct weir_options options = {.seed = i + 1};
        sim.gateways[i] = (struct gateway){.limiter = weir_limiter_new(&options), .delay_ns = MS};
        gateway_start(&sim.gateways[i]);
    }
}

static inline void message_free(struct message *message)
{
    list_remove(&message->link);
    buf_fini(&message->bytes);
    free(message);
}

static inline void sim_end(void)
{
    for (size_t i = 0; i < sim.gateway_count; i++) {
        gateway_crash(&sim.gateways[i]);
        weir_limiter_free(sim.gateways[i].limiter);
        buf_fini(&sim.gateways[i].disk);
    }
    LIST_EACH (link, &sim.messages)
        message_free(CONTAINER_OF(link, struct message, link));
    for (size_t i = 0; i < SUBJECTS; i++)
        buf_fini(&sim.store[i].value);
}

/* What the store's script does. Subjects here are small numbers. */
static inline enum swap_result store_swap(const struct message *message)
{
    const struct swap *swap = &message->swap;
    struct stored *stored = &sim.store[swap->subject];
    if (stored->expires_ns <= sim.now_ns)
        buf_clear(&stored->value);
    const bool outranked = stored->reserved_until_ns > sim.now_ns && stored->reserved_by != message->life &&
                           stored->reserved_since_ms <= swap->since_ms;

    if (state_token(buf_span(&stored->value)) != swap->expected) {
        if (swap->insists && !outranked && stored->value.len) {
            stored->reserved_by = message->life;
            stored->reserved_since_ms = swap->since_ms;
            stored->reserved_until_ns = sim.now_ns + SWAP_RESERVED_MS * MS;
        }
        return SWAP_DIFFERS;
    }
    if (message->bytes.len == 0)
        return SWAP_DONE;
    if (outranked)
        return SWAP_RESERVED;
    buf_clear(&stored->value);
    buf_add(&stored->value, buf_span(&message->bytes));
    stored->expires_ns = sim.now_ns + swap->life_ms * MS;
    stored->reserved_until_ns = 0;
    return SWAP_DONE;
}

static inline uint64_t arrival(const struct gateway *gateway)
{
    if (below(10000) >= sim.mishaps)
        return sim.now_ns + gateway->least_delay_ns + below(gateway->delay_ns);
    return below(2) ? WEIR_NEVER : sim.now_ns + TIMEOUT + below(SECOND);
}

static inline void send_swap(struct gateway *gateway, struct swap *swap)
{
    gateway_save_if_it_must(gateway);
    struct message *message = malloc(sizeof *message);
    *message = (struct message){.gateway = gateway,
                                .life = gateway->life,
                                .reply_to = swap,
                                .swap = *swap,
                                .arrives_ns = arrival(gateway),
                                .fails_ns = sim.now_ns + TIMEOUT};
    buf_add(&message->bytes, swap->value);
    list_append(&sim.messages, &message->link);
    sim.swaps++;
}

static inline void carry(struct message *message)
{
    struct gateway *gateway = message->gateway;
    if (message->life != gateway->life)
        message->reply_to = NULL;
    if (!message->is_reply && message->arrives_ns <= sim.now_ns && is_heard(gateway)) {
        /* A connection that breaks sends its commands again. */
        if (below(10000) < sim.mishaps)
            store_swap(message);
        message->result = store_swap(message);
        message->is_reply = true;
        message->arrives_ns = arrival(gateway);
        buf_clear(&message->bytes);
        buf_add(&message->bytes, buf_span(&sim.store[message->swap.subject].value));
    }
    const bool arrived = message->is_reply && message->arrives_ns <= sim.now_ns;
    if (message->reply_to && (arrived || message->fails_ns <= sim.now_ns)) {
        engine_swapped(gateway->engine, message->reply_to, arrived ? message->result : SWAP_FAILED,
                       buf_span(&message->bytes), local_time(gateway));
        message->reply_to = NULL;
    }
    if (!message->reply_to && (message->is_reply || message->arrives_ns == WEIR_NEVER))
        message_free(message);
}

static inline void deliver(struct request *request)
{
    gateway_save_if_it_must(request->gateway);
    list_remove(&request->link);
    request->answered_ns = sim.now_ns;
    assert_true(sim.now_ns - request->asked_ns <= TIMEOUT);
    sim.answered(request);
}

static inline void gateway_step(struct gateway *gateway)
{
    const struct weir_time time = local_time(gateway);
    const bool ticks = sim.now_ns >= gateway->tick_ns;
    if (sim.now_ns >= gateway->heartbeat_ns && is_heard(gateway))
        heartbeat(gateway);
    if (ticks)
        engine_tick(gateway->engine, time);
    if (ticks || engine_wants_wake(gateway->engine))
        for (struct swap *swap; (swap = engine_next_swap(gateway->engine, time));)
            send_swap(gateway, swap);
    gateway_save_if_it_must(gateway);
    const uint64_t next_ns = sim.now_ns + engine_rest_ns(gateway->engine, time);
    gateway->tick_ns = ticks ? next_ns : MIN(gateway->tick_ns, next_ns);
    for (struct budget_query *query; (query = engine_collect(&gateway->inbox));)
        deliver(CONTAINER_OF(query, struct request, query));
}

static inline void sim_run(uint64_t ns)
{
    for (const uint64_t end_ns = sim.now_ns + ns; sim.now_ns < end_ns;) {
        sim.now_ns += SIM_STEP;
        LIST_EACH (link, &sim.messages)
            carry(CONTAINER_OF(link, struct message, link));
        for (size_t i = 0; i < sim.gateway_count; i++)
            gateway_step(&sim.gateways[i]);
    }
}

/* A limit, and who it applies to: a subject from 2 up. */
struct rationed {
    struct weir_limit limit;
    uint64_t subject;
};

static inline void sim_ask(struct gateway *gateway, const struct rationed *limits, size_t count,
                           uint64_t cost)
{
    struct request *request = malloc(sizeof *request);
    *request = (struct request){
        .gateway = gateway, .query = {.charges = request->charges, .count = count}, .asked_ns = sim.now_ns};
    for (size_t i = 0; i < count; i++)
        request->charges[i] = (struct weir_charge){.rule = weir_rule(gateway->limiter, &limits[i].limit),
                                                   .subject = limits[i].subject,
                                                   .cost = cost};
    list_append(&sim.waiting, &request->link);
    if (engine_decide(gateway->engine, &request->query, &gateway->inbox, local_time(gateway)))
        deliver(request);
}

static inline void sim_settle(struct request *request, size_t index, uint64_t cost)
{
    engine_settle(request->gateway->engine, &request->charges[index], cost, local_time(request->gateway));
}
