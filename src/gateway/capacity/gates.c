#include "gateway/capacity/gates.h"

#include <stdlib.h>

#include "admin/waiting.h"
#include "base/clock.h"
#include "base/digest.h"
#include "budgets/budgets.h"
#include "config/config.h"
#include "store/store.h"

void gates_init(struct gates *gates)
{
    *gates = (struct gates){0};
    lock_init(&gates->lock, LOCK_GATES);
    list_init(&gates->all);
}

void gates_fini(struct gates *gates)
{
    gates_stop(gates);
    assert(list_empty(&gates->all));
    lock_fini(&gates->lock);
}

static struct gate *add_gate(struct gates *gates, const char *name, uint32_t gateways)
{
    uint64_t id;
    struct gate *gate = calloc(1, sizeof *gate + strlen(name) + 1);
    if (!gate || !random_fill(&id, sizeof id)) {
        free(gate);
        return NULL;
    }
    gate->gates = gates;
    put_span(gate->name, span_of(name));
    seating_init(&gate->seating, clock_monotonic_ns());
    if (gates->keyspace)
        seating_join_fleet(&gate->seating, id, gateways);
    list_append(&gates->all, &gate->link);
    return gate;
}

static struct gate *find_gate(const struct gates *gates, const char *name)
{
    LIST_EACH (link, &gates->all) {
        struct gate *gate = CONTAINER_OF(link, struct gate, link);
        if (!gate->is_leaving && strcmp(gate->name, name) == 0)
            return gate;
    }
    return NULL;
}

static struct gate *hold_gate(struct gates *gates, const char *name, const struct store *store)
{
    const uint32_t gateways = store->budgets->ops->stats(store->budgets).gateways;
    lock_take(&gates->lock);
    struct gate *gate = find_gate(gates, name);
    if (gate || (gate = add_gate(gates, name, gateways)))
        atomic_fetch_add(&gate->holds, 1);
    lock_release(&gates->lock);
    return gate;
}

bool gates_hold(struct gates *gates, const struct config *config, const struct store *store,
                struct gate ***held, struct error *error)
{
    *held = NULL;
    for (size_t i = 0; i < config->all_upstream_count; i++) {
        const struct capacity *capacity = config->all_upstreams[i]->capacity;
        if (!capacity)
            continue;
        if (!gates->running && !gates_start(gates, config, store, error))
            return false;
        if (!*held)
            *held = (struct gate **)calloc(config->all_upstream_count, sizeof(struct gate *));
        if (!*held || !((*held)[i] = hold_gate(gates, capacity->name, store))) {
            gates_release(config, *held);
            *held = NULL;
            return error_set(error, "out of memory");
        }
    }
    return true;
}

/* The thread frees a gate once nothing holds it. */
void gates_release(const struct config *config, struct gate **held)
{
    for (size_t i = 0; held && i < config->all_upstream_count; i++) {
        if (!held[i])
            continue;
        struct gates *gates = held[i]->gates;
        if (atomic_fetch_sub(&held[i]->holds, 1) == 1)
            uv_async_send(&gates->wake);
    }
    free((void *)held);
}

static struct seating_settings settings_of(const struct gate *gate, const struct config *config,
                                           struct gate *const *held)
{
    for (size_t i = 0; held && i < config->all_upstream_count; i++) {
        if (held[i] != gate)
            continue;
        const struct capacity *capacity = config->all_upstreams[i]->capacity;
        const struct rate rate = capacity->rate;
        return (struct seating_settings){.seats = capacity->requests,
                                         .is_auto = capacity->is_auto,
                                         .comes_late = gate->gates->is_configured,
                                         .interval_ns =
                                             rate.count ? divide_up(rate.period_ns, rate.count) : 0,
                                         .wait_ns = capacity->wait_ns,
                                         .deny_on_failure = config->store.deny_on_failure};
    }
    return (struct seating_settings){0};
}

void gates_configure(struct gates *gates, const struct config *config, struct gate *const *held)
{
    lock_take(&gates->lock);
    const uint64_t now_ns = clock_monotonic_ns();
    LIST_EACH (link, &gates->all) {
        struct gate *gate = CONTAINER_OF(link, struct gate, link);
        seating_configure(&gate->seating, settings_of(gate, config, held), now_ns);
        gate_dispatch(gate, now_ns);
    }
    gates->is_configured = true;
    lock_release(&gates->lock);
}

struct capacity_state gate_read(struct gate *gate)
{
    const struct seating *seating = &gate->seating;
    lock_take(&gate->gates->lock);
    const struct capacity_state state = {.limit = seating_limit(seating),
                                         .in_flight = seating->queue.running,
                                         .waiting = seating->queue.waiting,
                                         .in_flight_elsewhere = seating->share.others_running,
                                         .waiting_elsewhere = seating->share.others_waiting,
                                         .counts = seating->counts};
    lock_release(&gate->gates->lock);
    return state;
}
