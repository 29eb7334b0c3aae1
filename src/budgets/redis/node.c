#include "budgets/redis/node.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/log.h"
#include "config/config.h"
#include "limiter/table.h"

#define HEARTBEAT_NS (500 * NS_PER_MS)
#define EARLY_HEARTBEAT_NS (50 * NS_PER_MS)
#define EARLY_NS (3 * NS_PER_S)
#define SWEEP_EVERY_NS (2 * NS_PER_S)
#define START_NS (2 * NS_PER_S)
#define SEED_DELAY_NS (3 * HEARTBEAT_NS)
#define STOP_NS NS_PER_S

struct batch {
    struct budget_node *node;
    uint64_t now_ms;
    size_t count;
    bool spans_slots;
    struct swap *swaps[];
};

static void pump(uv_timer_t *timer);

/* The link logs outages. This is for a store that answers, but with an error. */
static void note_failure(struct budget_node *node, const struct redis_answer *answer)
{
    if (!answer->reply && !node->is_closing && !redis_link_is_failing(node->link) &&
        budgets_warning_is_due(&node->refusals, node->refusals.count + 1))
        log_warn("the shared store did not take budgets: %s", answer->failure);
}

static void report(struct budget_node *node, struct swap *const *swaps, size_t count, const redisReply *reply)
{
    pthread_mutex_lock(&node->lock);
    const struct weir_time now = weir_now();
    for (size_t i = 0; i < count; i++) {
        struct span value;
        const enum swap_result result = swap_result_at(reply, i, &value);
        engine_swapped(node->engine, swaps[i], result, value, now);
    }
    budget_node_unlock(node);
}

/* Replies come in crowds, so the swaps that they lead to wait until the loop has read them all. */
static void pump_soon(struct budget_node *node)
{
    if (!node->is_closing)
        uv_timer_start(&node->timer, pump, 0, 0);
}

static void send_swaps(struct budget_node *node, struct swap *const *swaps, size_t count, uint64_t now_ms);

static void on_swapped(void *context, struct redis_answer *answer)
{
    struct batch *batch = context;
    struct budget_node *node = batch->node;
    if (!answer->reply && !node->is_closing && batch->spans_slots && redis_link_has_slots(node->link)) {
        /* The store has turned out to keep its keys in slots. */
        send_swaps(node, batch->swaps, batch->count, batch->now_ms);
    } else {
        note_failure(node, answer);
        swap_note_memory(&node->caller, answer->reply, batch->count, batch->now_ms);
        report(node, batch->swaps, batch->count, answer->reply);
    }
    free(batch);
    pump_soon(node);
}

static bool send_call(struct budget_node *node, const struct redis_call *call, redis_done *done,
                      void *context)
{
    return call && !node->is_closing && redis_link_send(node->link, call, done, context);
}

static void send_batch(struct budget_node *node, struct swap *const *swaps, size_t count, uint64_t now_ms)
{
    struct batch *batch = malloc(sizeof *batch + count * sizeof(struct swap *));
    if (batch) {
        *batch = (struct batch){node, now_ms, count, !node->caller.has_slots};
        memcpy((void *)batch->swaps, (const void *)swaps, count * sizeof(struct swap *));
    }
    if (batch && send_call(node, call_to_swap(&node->caller, swaps, count, now_ms), on_swapped, batch))
        return;
    free(batch);
    report(node, swaps, count, NULL);
}

static void send_swaps(struct budget_node *node, struct swap *const *swaps, size_t count, uint64_t now_ms)
{
    node->caller.has_slots = redis_link_has_slots(node->link);
    const size_t each = node->caller.has_slots ? 1 : count;
    for (size_t first = 0; first < count; first += each)
        send_batch(node, swaps + first, each, now_ms);
}

/* Workers wait only while a few swaps are drafted, and not while they are sent. True if there may be more. */
static bool send_some(struct budget_node *node)
{
    struct swap *swaps[SWAPS_AT_ONCE];
    size_t count = 0;
    pthread_mutex_lock(&node->lock);
    const struct weir_time now = weir_now();
    while (count < SWAPS_AT_ONCE && (swaps[count] = engine_next_swap(node->engine, now)))
        count++;
    const uint64_t now_ms = fleet_clock_now(engine_clock(node->engine), now).steady_ns / NS_PER_MS;
    budget_node_unlock(node);

    send_swaps(node, swaps, count, now_ms);
    return count == SWAPS_AT_ONCE;
}

static void on_noted(void *context, struct redis_answer *answer)
{
    note_failure(context, answer);
}

static void note_ban(void *context, uint64_t subject, uint64_t until_wall_ns)
{
    struct budget_node *node = context;
    send_call(node, call_to_note_ban(&node->caller, subject, until_wall_ns, clock_wall_ns()), on_noted, node);
}

static void on_swept(void *context, struct redis_answer *answer);

static void sweep(struct budget_node *node, const redisReply *ended)
{
    pthread_mutex_lock(&node->lock);
    const struct weir_time now = weir_now();
    const uint64_t now_ms = fleet_clock_now(engine_clock(node->engine), now).steady_ns / NS_PER_MS;
    pthread_mutex_unlock(&node->lock);
    const bool is_sent = send_call(node, call_to_sweep(&node->caller, ended, now_ms), on_swept, node);
    node->sweep_ns = is_sent ? WEIR_NEVER : now.steady_ns + SWEEP_EVERY_NS;
}

static void on_swept(void *context, struct redis_answer *answer)
{
    struct budget_node *node = context;
    node->sweep_ns = weir_now().steady_ns + SWEEP_EVERY_NS;
    if (redis_count(answer->reply))
        sweep(node, answer->reply);
}

static void take_fleet_state(struct budget_node *node, struct fleet_state state, struct weir_time now)
{
    const struct clock_sample sample = {node->heartbeat_ns, now.steady_ns, state.store_ns, state.skew_ns,
                                        now.wall_ns};

    pthread_mutex_lock(&node->lock);
    if (state.seed != node->limiter->seed) {
        engine_forget(node->engine);
        node->limiter->seed = state.seed;
    }
    const bool was_set = engine_clock(node->engine)->is_set && !engine_clock(node->engine)->is_guess;
    engine_heartbeat(node->engine, sample, state.nodes);
    /* The store may have restarted, or been replaced. */
    if (node->missed_ns || !state.knew_caller)
        engine_audit(node->engine);
    const struct fleet_clock clock = *engine_clock(node->engine);
    budget_node_unlock(node);

    node->missed_ns = node->caller.former_node = 0;
    /* The first also waited for the connection, which makes it a poor reading of the clock. */
    if (!was_set || clock.wanted_skew_ns != clock.skew_ns)
        node->heartbeat_ns = 0;
    else if (now.steady_ns >= node->sweep_ns)
        sweep(node, NULL);
}

/* A gateway that has never met the store has no share to serve from, so it gives a slow one more tries. */
static bool waits_to_start(const struct budget_node *node, uint64_t now_ns)
{
    const bool was_turned_away = node->missed_ns && now_ns - node->heartbeat_ns < EARLY_HEARTBEAT_NS;
    return node->heartbeat_ns == 0 ||
           (!engine_clock(node->engine)->is_set && !was_turned_away && now_ns - node->started_ns < START_NS);
}

static void on_heartbeat(void *context, struct redis_answer *answer)
{
    struct budget_node *node = context;
    const struct fleet_state state = fleet_state_of(answer->reply);
    const struct weir_time now = weir_now();

    note_failure(node, answer);
    node->heartbeat_in_flight = false;
    if (!answer->reply) {
        node->missed_ns = now.steady_ns;
        pthread_mutex_lock(&node->lock);
        engine_miss_heartbeat(node->engine);
        pthread_mutex_unlock(&node->lock);
    }
    if (state.seed)
        take_fleet_state(node, state, now);
    if (!node->has_met && !waits_to_start(node, now.steady_ns)) {
        node->has_met = true;
        uv_sem_post(&node->met);
    }
    pump_soon(node);
}

static void send_heartbeat(struct budget_node *node, enum presence presence)
{
    const struct fleet_clock *clock = engine_clock(node->engine);
    node->heartbeat_ns = weir_now().steady_ns;
    /* A store that comes back empty should get its seed from a gateway that remembers subjects by it. */
    const bool defers =
        !clock->is_set && node->has_met && node->heartbeat_ns - node->missed_ns < SEED_DELAY_NS;
    const struct redis_call *call =
        call_to_meet(&node->caller, presence, defers ? 0 : node->limiter->seed, clock);
    node->heartbeat_in_flight = send_call(node, call, on_heartbeat, node);
}

/* Gateways often start together, and one that has not heard of the others would take too large a share. */
static bool heartbeat_is_due(const struct budget_node *node, uint64_t now_ns)
{
    const bool is_early = now_ns - node->started_ns < EARLY_NS || node->missed_ns;
    const uint64_t every_ns = is_early ? EARLY_HEARTBEAT_NS : HEARTBEAT_NS;
    return !node->stop_by_ns && !node->heartbeat_in_flight && now_ns - node->heartbeat_ns >= every_ns;
}

static void warn(struct budget_node *node)
{
    const struct engine_stats stats = engine_stats(node->engine);
    if (stats.is_slow && !node->was_slow)
        log_error(
            "cannot use the store for budgets: it answers too slowly for a decision to fit in `timeout`; "
            "move it nearer, or raise that");
    if (!stats.is_slow && node->was_slow)
        log_info("requests no longer time out on the store's budgets");
    node->was_slow = stats.is_slow;
    if (budgets_warning_is_due(&node->restored, stats.restored))
        log_warn("the store has lost budgets; writing back what this gateway had seen of them");
    budgets_warn_of_overflow(&node->overflows, stats.budgets.table.overflows);
    if (budgets_warning_is_due(&node->unreadable, stats.unreadable))
        log_error(
            "the shared store has budgets that this version cannot read, and treats as it would an outage; "
            "upgrade this gateway, or give the fleet a `prefix` of its own");
}

/* Whether a stop has gone far enough to close. */
static bool wind_down(struct budget_node *node, uint64_t now_ns)
{
    if (!node->has_left && !engine_is_swapping(node->engine) && !node->heartbeat_in_flight) {
        node->has_left = true;
        send_heartbeat(node, PRESENCE_LEAVING);
    }
    return (node->has_left && !node->heartbeat_in_flight) || now_ns >= node->stop_by_ns;
}

static void close_handles(struct budget_node *node)
{
    node->is_closing = true;
    redis_link_free(node->link);
    uv_close((uv_handle_t *)&node->wake, NULL);
    uv_close((uv_handle_t *)&node->timer, NULL);
}

static void pump(uv_timer_t *timer)
{
    struct budget_node *node = CONTAINER_OF(timer, struct budget_node, timer);
    pthread_mutex_lock(&node->lock);
    engine_tick(node->engine, weir_now());
    budget_node_unlock(node);
    while (send_some(node))
        continue;

    pthread_mutex_lock(&node->lock);
    const struct weir_time now = weir_now();
    if (heartbeat_is_due(node, now.steady_ns)) {
        warn(node);
        send_heartbeat(node, PRESENCE_SERVING);
    }
    node->link_is_failing = redis_link_is_failing(node->link);
    const bool is_done = node->stop_by_ns && wind_down(node, now.steady_ns);
    const uint64_t rest_ns = engine_rest_ns(node->engine, now);
    pthread_mutex_unlock(&node->lock);

    if (is_done)
        close_handles(node);
    else
        uv_timer_start(&node->timer, pump, MAX(rest_ns / NS_PER_MS, 1), 0);
}

static void on_wake(uv_async_t *wake)
{
    pump_soon(CONTAINER_OF(wake, struct budget_node, wake));
}

static void run(void *argument)
{
    struct budget_node *node = argument;
    pthread_setname_np(pthread_self(), "weir-budgets");
    pump_soon(node);
    uv_run(&node->loop, UV_RUN_DEFAULT);
}

static void release(struct budget_node *node)
{
    budget_file_close(&node->file);
    engine_free(node->engine);
    weir_limiter_free(node->limiter);
    redis_words_fini(&node->caller.words);
    uv_sem_destroy(&node->met);
    pthread_mutex_destroy(&node->lock);
    free(node);
}

static bool start_thread(struct budget_node *node, const struct config *config, struct error *error)
{
    if (uv_loop_init(&node->loop) != 0)
        return false;
    if (uv_async_init(&node->loop, &node->wake, on_wake) == 0) {
        uv_timer_init(&node->loop, &node->timer);
        if ((node->link = redis_link_new(&node->loop, &config->store, error))) {
            redis_link_log_outages(node->link);
            if (uv_thread_create(&node->thread, run, node) == 0)
                return true;
        }
        close_handles(node);
        uv_run(&node->loop, UV_RUN_DEFAULT);
    }
    uv_loop_close(&node->loop);
    return false;
}

struct budget_node *budget_node_new(const struct config *config, const char *prefix, struct error *error)
{
    error_format(error, "cannot start on the shared store: out of memory, files or threads");
    struct budget_node *node = calloc(1, sizeof *node);
    if (!node)
        return NULL;
    pthread_mutex_init(&node->lock, NULL);
    uv_sem_init(&node->met, 0);
    node->caller.prefix = prefix;
    node->limiter = weir_limiter_new(&(struct weir_options){.memory = config->memory_bytes});
    if (node->limiter && random_fill(&node->caller.node, sizeof node->caller.node))
        node->engine =
            engine_new(&(struct engine_settings){node->limiter, node->caller.node, config->store.timeout_ns,
                                                 config->store.deny_on_failure, note_ban, node});
    node->file = (struct budget_file){.engine = node->engine, .limiter = node->limiter, .lock = &node->lock};
    const bool is_loaded = node->engine && budget_file_open(&node->file, config->data_dir, error);
    node->caller.former_node = is_loaded ? engine_former_node(node->engine) : 0;
    node->started_ns = weir_now().steady_ns;
    if (!is_loaded || !start_thread(node, config, error)) {
        release(node);
        return NULL;
    }
    uv_sem_wait(&node->met);
    return node;
}

void budget_node_free(struct budget_node *node)
{
    if (!node)
        return;
    pthread_mutex_lock(&node->lock);
    node->stop_by_ns = weir_now().steady_ns + STOP_NS;
    engine_wind_down(node->engine);
    uv_async_send(&node->wake);
    pthread_mutex_unlock(&node->lock);

    uv_thread_join(&node->thread);
    uv_loop_close(&node->loop);
    release(node);
}
