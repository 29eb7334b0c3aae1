/* Callers of a simulated fleet of three, and what they were told. */
#pragma once

#include "fleet_sim.h"

#define LIMIT(kind_, count_, period_, ...)                                                                   \
    (&(struct rationed){                                                                                     \
        {.name = "limit", .kind = kind_, .count = count_, .period_ns = period_, __VA_ARGS__}, 2})

static struct request last;
static uint64_t passed, passed_at[MOST_GATEWAYS];
static uint64_t refused, unavailable; /* as with 429, and as with 503 */

static inline void keep_last(struct request *request)
{
    last = *request;
    passed += last.query.verdict.allowed;
    passed_at[last.gateway - sim.gateways] += last.query.verdict.allowed;
    refused += !last.query.verdict.allowed && !last.query.unavailable;
    unavailable += last.query.unavailable;
    free(request);
}

static inline int fleet_up(void **state)
{
    (void)state;
    sim_start(1, 3, false);
    sim.answered = keep_last;
    /* Away from the turn of the year, and past what gateways do as they start. */
    sim.now_ns += MINUTE;
    sim_run(200 * MS);
    passed = refused = unavailable = 0;
    memset(passed_at, 0, sizeof passed_at);
    return 0;
}

static inline int fleet_down(void **state)
{
    (void)state;
    sim_end();
    return 0;
}

#define WITH_FLEET(test) cmocka_unit_test_setup_teardown(test, fleet_up, fleet_down)

static inline bool call_with(size_t gateway, const struct rationed *limits, size_t count, uint64_t cost)
{
    sim_ask(&sim.gateways[gateway], limits, count, cost);
    while (!list_empty(&sim.waiting))
        sim_run(SIM_STEP);
    return last.query.verdict.allowed;
}

static inline bool call(size_t gateway, const struct rationed *limit)
{
    return call_with(gateway, limit, 1, 1);
}

static inline int calls(size_t gateway, const struct rationed *limit, int tries)
{
    int allowed = 0;
    for (int i = 0; i < tries; i++)
        allowed += call(gateway, limit);
    return allowed;
}

static inline uint64_t left_at(size_t gateway, const struct rationed *limit)
{
    sim_run(SECOND);
    call_with(gateway, limit, 1, 0);
    return last.charges[0].outcome.remaining;
}

/* `each` requests on every gateway at every step. */
static inline void flood(const struct rationed *limit, uint64_t ns, int each)
{
    for (uint64_t step = 0; step < ns / SIM_STEP; step++, sim_run(SIM_STEP))
        for (size_t i = 0; i < sim.gateway_count * (size_t)each; i++)
            sim_ask(&sim.gateways[i % sim.gateway_count], limit, 1, 1);
    sim_run(TIMEOUT);
}

static inline void set_round_trip(uint64_t least_ns, uint64_t most_ns)
{
    for (size_t i = 0; i < sim.gateway_count; i++) {
        sim.gateways[i].least_delay_ns = least_ns / 2;
        sim.gateways[i].delay_ns = (most_ns - least_ns) / 2 + 1;
    }
}

static inline void kill_and_restart(size_t gateway)
{
    gateway_crash(&sim.gateways[gateway]);
    gateway_resume(&sim.gateways[gateway]);
}

static inline void empty_the_store(void)
{
    for (size_t i = 0; i < SUBJECTS; i++)
        buf_clear(&sim.store[i].value);
}
