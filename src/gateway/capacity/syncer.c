/* The gates' thread. It ends waits that are due, makes the syncs of a fleet, and frees gates. */
#include <stdlib.h>

#include "base/clock.h"
#include "config/config.h"
#include "db/redis/keyspace.h"
#include "gateway/capacity/gates.h"
#include "gateway/capacity/script.h"
#include "store/store.h"

static void tick(uv_timer_t *timer);

static void on_synced(void *context, struct redis_answer *answer)
{
    struct gate *gate = context;
    struct gates *gates = gate->gates;
    struct sync_reply reply;
    const bool is_read = capacity_script_reply(answer->reply, &gates->peers, &reply);
    lock_take(&gates->lock);
    gate->is_syncing = false;
    gates->armed_ns = 0;
    const uint64_t now_ns = clock_monotonic_ns();
    seating_end_sync(&gate->seating, is_read ? &reply : NULL, now_ns);
    gate_dispatch(gate, now_ns);
    lock_release(&gates->lock);
    uv_timer_start(&gates->timer, tick, 0, 0);
}

/* This only queues the script, which leaves when the loop next runs. */
static void begin_sync(struct gate *gate, uint64_t now_ns)
{
    struct gates *gates = gate->gates;
    struct sync_request request = seating_begin_sync(&gate->seating, now_ns);
    if (gate->is_leaving)
        request.report = SPAN("");
    struct redis_eval eval;
    gate->is_syncing = gates->keyspace->checked &&
                       capacity_script(&gates->args, gates->keyspace->prefix, gate->name,
                                       gate->seating.share.self.id, &request, &eval) &&
                       redis_async_send(gates->redis, &eval, on_synced, gate);
    if (!gate->is_syncing)
        seating_end_sync(&gate->seating, NULL, now_ns);
}

/* In a fleet it says goodbye first, so that its seats are free at once. */
static void retire(struct gate *gate, uint64_t now_ns)
{
    if (!gate->is_leaving && gate->seating.in_fleet) {
        gate->is_leaving = true;
        begin_sync(gate, now_ns);
    }
    if (gate->is_syncing)
        return;
    list_remove(&gate->link);
    seating_fini(&gate->seating);
    free(gate);
}

/* Returns when the gate next needs the thread. */
static uint64_t tend(struct gate *gate, uint64_t now_ns)
{
    if (atomic_load(&gate->holds) == 0) {
        if (!gate->is_syncing)
            retire(gate, now_ns);
        return UINT64_MAX;
    }
    gate_dispatch(gate, now_ns);
    if (seating_sync_due(&gate->seating) <= now_ns)
        begin_sync(gate, now_ns);
    return MIN(seating_due(&gate->seating), seating_sync_due(&gate->seating));
}

static void close_handles(struct gates *gates)
{
    redis_async_free(gates->redis);
    gates->redis = NULL;
    uv_close((uv_handle_t *)&gates->wake, NULL);
    uv_close((uv_handle_t *)&gates->timer, NULL);
}

static void tick(uv_timer_t *timer)
{
    struct gates *gates = CONTAINER_OF(timer, struct gates, timer);
    lock_take(&gates->lock);
    const uint64_t now_ns = clock_monotonic_ns();
    uint64_t due_ns = UINT64_MAX;
    gates->armed_ns = 0; /* so that it does not wake itself */
    LIST_EACH (link, &gates->all) {
        const uint64_t next_ns = tend(CONTAINER_OF(link, struct gate, link), now_ns);
        due_ns = MIN(due_ns, next_ns);
    }
    gates->armed_ns = due_ns;
    const bool is_done = gates->stopping && list_empty(&gates->all);
    lock_release(&gates->lock);

    uv_update_time(&gates->loop);
    if (is_done)
        close_handles(gates);
    else if (due_ns != UINT64_MAX)
        uv_timer_start(timer, tick, MAX(divide_up(due_ns - MIN(due_ns, now_ns), NS_PER_MS), 1), 0);
}

static void on_wake(uv_async_t *wake)
{
    tick(&CONTAINER_OF(wake, struct gates, wake)->timer);
}

static void run(void *argument)
{
    struct gates *gates = argument;
    pthread_setname_np(pthread_self(), "weir-capacity");
    uv_run(&gates->loop, UV_RUN_DEFAULT);
}

bool gates_start(struct gates *gates, const struct config *config, const struct store *store,
                 struct error *error)
{
    error_format(error, "cannot start to keep `capacity`: out of memory, files or threads");
    gates->keyspace = store->keyspace;
    gates->armed_ns = UINT64_MAX;
    if (uv_loop_init(&gates->loop) != 0)
        return false;
    if (uv_async_init(&gates->loop, &gates->wake, on_wake) == 0) {
        uv_timer_init(&gates->loop, &gates->timer);
        if (!store->keyspace || (gates->redis = redis_async_new(&gates->loop, &config->store, error)))
            gates->running = uv_thread_create(&gates->thread, run, gates) == 0;
        if (gates->running)
            return true;
        close_handles(gates);
        uv_run(&gates->loop, UV_RUN_DEFAULT);
    }
    uv_loop_close(&gates->loop);
    return false;
}

void gates_stop(struct gates *gates)
{
    if (!gates->running)
        return;
    lock_take(&gates->lock);
    gates->stopping = true;
    uv_async_send(&gates->wake);
    lock_release(&gates->lock);
    uv_thread_join(&gates->thread);
    uv_loop_close(&gates->loop);
    redis_args_fini(&gates->args);
    buf_fini(&gates->peers);
}
