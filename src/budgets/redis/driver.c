#include "budgets/redis/driver.h"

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
    struct driver *driver;
    uint64_t now_ms;
    size_t count;
    bool spans_slots;
    struct swap *swaps[];
};

static void tick(uv_timer_t *timer);

/* The connection logs outages. This is for a store that answers, but with an error. */
static void note_failure(struct driver *driver, const struct redis_answer *answer)
{
    if (!answer->reply && !driver->is_closing && !redis_async_is_failing(driver->redis) &&
        budgets_warning_is_due(&driver->refusals, driver->refusals.count + 1))
        log_warn("the shared store did not take budgets: %s", answer->failure);
}

static void report(struct driver *driver, struct swap *const *swaps, size_t count, const redisReply *reply)
{
    lock_take(&driver->lock);
    const struct weir_time now = weir_now();
    for (size_t i = 0; i < count; i++) {
        struct span value;
        const enum swap_result result = swap_result_at(reply, i, &value);
        engine_swapped(driver->engine, swaps[i], result, value, now);
    }
    driver_unlock(driver);
}

/* Replies come in crowds, so the swaps that they lead to wait until the loop has read them all. */
static void tick_soon(struct driver *driver)
{
    if (!driver->is_closing)
        uv_timer_start(&driver->timer, tick, 0, 0);
}

static void send_swaps(struct driver *driver, struct swap *const *swaps, size_t count, uint64_t now_ms);

static void on_swapped(void *context, struct redis_answer *answer)
{
    struct batch *batch = context;
    struct driver *driver = batch->driver;
    if (!answer->reply && !driver->is_closing && batch->spans_slots && redis_async_has_slots(driver->redis)) {
        /* The store has turned out to keep its keys in slots. */
        send_swaps(driver, batch->swaps, batch->count, batch->now_ms);
    } else {
        note_failure(driver, answer);
        swap_note_memory(&driver->scripts, answer->reply, batch->count, batch->now_ms);
        report(driver, batch->swaps, batch->count, answer->reply);
    }
    free(batch);
    tick_soon(driver);
}

static bool send_eval(struct driver *driver, const struct redis_eval *eval, redis_done *done, void *context)
{
    return eval && !driver->is_closing && redis_async_send(driver->redis, eval, done, context);
}

static void send_batch(struct driver *driver, struct swap *const *swaps, size_t count, uint64_t now_ms)
{
    struct batch *batch = malloc(sizeof *batch + count * sizeof(struct swap *));
    if (batch) {
        *batch = (struct batch){driver, now_ms, count, !driver->scripts.has_slots};
        memcpy((void *)batch->swaps, (const void *)swaps, count * sizeof(struct swap *));
    }
    if (batch && send_eval(driver, script_swap(&driver->scripts, swaps, count, now_ms), on_swapped, batch))
        return;
    free(batch);
    report(driver, swaps, count, NULL);
}

static void send_swaps(struct driver *driver, struct swap *const *swaps, size_t count, uint64_t now_ms)
{
    driver->scripts.has_slots = redis_async_has_slots(driver->redis);
    const size_t each = driver->scripts.has_slots ? 1 : count;
    for (size_t first = 0; first < count; first += each)
        send_batch(driver, swaps + first, each, now_ms);
}

/* Workers wait only while a few swaps are drafted, and not while they are sent. True if there may be more. */
static bool send_some(struct driver *driver)
{
    struct swap *swaps[SWAPS_AT_ONCE];
    size_t count = 0;
    lock_take(&driver->lock);
    const struct weir_time now = weir_now();
    while (count < SWAPS_AT_ONCE && (swaps[count] = engine_next_swap(driver->engine, now)))
        count++;
    const uint64_t now_ms = fleet_clock_now(engine_clock(driver->engine), now).steady_ns / NS_PER_MS;
    driver_unlock(driver);

    send_swaps(driver, swaps, count, now_ms);
    return count == SWAPS_AT_ONCE;
}

static void on_noted(void *context, struct redis_answer *answer)
{
    note_failure(context, answer);
}

static void note_ban(void *context, uint64_t subject, uint64_t until_wall_ns)
{
    struct driver *driver = context;
    send_eval(driver, script_note_ban(&driver->scripts, subject, until_wall_ns, clock_wall_ns()), on_noted,
              driver);
}

static void on_swept(void *context, struct redis_answer *answer);

static void sweep(struct driver *driver, const redisReply *ended)
{
    lock_take(&driver->lock);
    const struct weir_time now = weir_now();
    const uint64_t now_ms = fleet_clock_now(engine_clock(driver->engine), now).steady_ns / NS_PER_MS;
    lock_release(&driver->lock);
    const bool is_sent = send_eval(driver, script_sweep(&driver->scripts, ended, now_ms), on_swept, driver);
    driver->sweep_ns = is_sent ? WEIR_NEVER : now.steady_ns + SWEEP_EVERY_NS;
}

static void on_swept(void *context, struct redis_answer *answer)
{
    struct driver *driver = context;
    driver->sweep_ns = weir_now().steady_ns + SWEEP_EVERY_NS;
    if (redis_count(answer->reply))
        sweep(driver, answer->reply);
}

static void take_fleet_state(struct driver *driver, struct fleet_state state, struct weir_time now)
{
    const struct clock_sample sample = {driver->heartbeat_ns, now.steady_ns, state.store_ns, state.skew_ns,
                                        now.wall_ns};

    lock_take(&driver->lock);
    if (state.seed != driver->limiter->seed) {
        engine_forget(driver->engine);
        driver->limiter->seed = state.seed;
    }
    const bool was_set = engine_clock(driver->engine)->is_set && !engine_clock(driver->engine)->is_guess;
    engine_heartbeat(driver->engine, sample, state.gateways);
    engine_set_store_memory(driver->engine, state.maxmemory);
    /* The store may have restarted, or been replaced. */
    if (driver->missed_ns || !state.knew_gateway)
        engine_resync(driver->engine);
    const struct fleet_clock clock = *engine_clock(driver->engine);
    driver_unlock(driver);

    driver->missed_ns = driver->scripts.former_gateway = 0;
    /* The first also waited for the connection, which makes it a poor reading of the clock. */
    if (!was_set || clock.wanted_skew_ns != clock.skew_ns)
        driver->heartbeat_ns = 0;
    else if (now.steady_ns >= driver->sweep_ns)
        sweep(driver, NULL);
}

/* A gateway that has never met the store has no share to serve from, so it gives a slow one more tries. */
static bool waits_to_start(const struct driver *driver, uint64_t now_ns)
{
    const bool was_turned_away = driver->missed_ns && now_ns - driver->heartbeat_ns < EARLY_HEARTBEAT_NS;
    return driver->heartbeat_ns == 0 || (!engine_clock(driver->engine)->is_set && !was_turned_away &&
                                         now_ns - driver->started_ns < START_NS);
}

static void on_heartbeat(void *context, struct redis_answer *answer)
{
    struct driver *driver = context;
    const struct fleet_state state = fleet_state_of(answer->reply);
    const struct weir_time now = weir_now();

    note_failure(driver, answer);
    driver->heartbeat_in_flight = false;
    if (!answer->reply) {
        driver->missed_ns = now.steady_ns;
        lock_take(&driver->lock);
        engine_miss_heartbeat(driver->engine);
        lock_release(&driver->lock);
    }
    if (state.seed)
        take_fleet_state(driver, state, now);
    if (!driver->has_joined && !waits_to_start(driver, now.steady_ns)) {
        driver->has_joined = true;
        uv_sem_post(&driver->joined);
    }
    tick_soon(driver);
}

static void send_heartbeat(struct driver *driver, enum presence presence)
{
    const struct fleet_clock *clock = engine_clock(driver->engine);
    driver->heartbeat_ns = weir_now().steady_ns;
    /* A store that comes back empty should get its seed from a gateway that remembers subjects by it. */
    const bool defers =
        !clock->is_set && driver->has_joined && driver->heartbeat_ns - driver->missed_ns < SEED_DELAY_NS;
    const struct redis_eval *eval =
        script_heartbeat(&driver->scripts, presence, defers ? 0 : driver->limiter->seed, clock);
    driver->heartbeat_in_flight = send_eval(driver, eval, on_heartbeat, driver);
}

/* Gateways often start together, and one that has not heard of the others would take too large a share. */
static bool heartbeat_is_due(const struct driver *driver, uint64_t now_ns)
{
    const bool is_early = now_ns - driver->started_ns < EARLY_NS || driver->missed_ns;
    const uint64_t every_ns = is_early ? EARLY_HEARTBEAT_NS : HEARTBEAT_NS;
    return !driver->stop_by_ns && !driver->heartbeat_in_flight && now_ns - driver->heartbeat_ns >= every_ns;
}

static void warn(struct driver *driver)
{
    const struct engine_stats stats = engine_stats(driver->engine);
    if (stats.is_slow && !driver->was_slow)
        log_error(
            "cannot use the store for budgets: it answers too slowly for a decision to fit in `timeout`; "
            "move it nearer, or raise that");
    if (!stats.is_slow && driver->was_slow)
        log_info("requests no longer time out on the store's budgets");
    driver->was_slow = stats.is_slow;
    if (budgets_warning_is_due(&driver->restored, stats.restored))
        log_warn("the store has lost budgets; writing back what this gateway had seen of them");
    budgets_warn_of_overflow(&driver->overflows, stats.budgets.table.overflows);
    if (budgets_warning_is_due(&driver->unreadable, stats.unreadable))
        log_error(
            "the shared store has budgets that this version cannot read, and treats as it would an outage; "
            "upgrade this gateway, or give the fleet a `prefix` of its own");
}

/* Whether a stop has gone far enough to close. */
static bool wind_down(struct driver *driver, uint64_t now_ns)
{
    if (!driver->has_left && !engine_is_swapping(driver->engine) && !driver->heartbeat_in_flight) {
        driver->has_left = true;
        send_heartbeat(driver, PRESENCE_LEAVING);
    }
    return (driver->has_left && !driver->heartbeat_in_flight) || now_ns >= driver->stop_by_ns;
}

static void close_handles(struct driver *driver)
{
    driver->is_closing = true;
    redis_async_free(driver->redis);
    uv_close((uv_handle_t *)&driver->wake, NULL);
    uv_close((uv_handle_t *)&driver->timer, NULL);
}

static void tick(uv_timer_t *timer)
{
    struct driver *driver = CONTAINER_OF(timer, struct driver, timer);
    lock_take(&driver->lock);
    engine_tick(driver->engine, weir_now());
    driver_unlock(driver);
    while (send_some(driver))
        continue;

    lock_take(&driver->lock);
    const struct weir_time now = weir_now();
    if (heartbeat_is_due(driver, now.steady_ns)) {
        warn(driver);
        send_heartbeat(driver, PRESENCE_SERVING);
    }
    driver->redis_is_failing = redis_async_is_failing(driver->redis);
    const bool is_done = driver->stop_by_ns && wind_down(driver, now.steady_ns);
    const uint64_t rest_ns = engine_rest_ns(driver->engine, now);
    lock_release(&driver->lock);

    if (is_done)
        close_handles(driver);
    else
        uv_timer_start(&driver->timer, tick, MAX(rest_ns / NS_PER_MS, 1), 0);
}

static void on_wake(uv_async_t *wake)
{
    tick_soon(CONTAINER_OF(wake, struct driver, wake));
}

static void run(void *argument)
{
    struct driver *driver = argument;
    pthread_setname_np(pthread_self(), "weir-budgets");
    tick_soon(driver);
    uv_run(&driver->loop, UV_RUN_DEFAULT);
}

static void release(struct driver *driver)
{
    budget_file_close(&driver->file);
    engine_free(driver->engine);
    weir_limiter_free(driver->limiter);
    redis_args_fini(&driver->scripts.args);
    uv_sem_destroy(&driver->joined);
    lock_fini(&driver->lock);
    free(driver);
}

static bool start_thread(struct driver *driver, const struct config *config, struct error *error)
{
    if (uv_loop_init(&driver->loop) != 0)
        return false;
    if (uv_async_init(&driver->loop, &driver->wake, on_wake) == 0) {
        uv_timer_init(&driver->loop, &driver->timer);
        if ((driver->redis = redis_async_new(&driver->loop, &config->store, error))) {
            redis_async_log_outages(driver->redis);
            if (uv_thread_create(&driver->thread, run, driver) == 0)
                return true;
        }
        close_handles(driver);
        uv_run(&driver->loop, UV_RUN_DEFAULT);
    }
    uv_loop_close(&driver->loop);
    return false;
}

struct driver *driver_new(const struct config *config, const char *prefix, struct error *error)
{
    error_format(error, "cannot start on the shared store: out of memory, files or threads");
    struct driver *driver = calloc(1, sizeof *driver);
    if (!driver)
        return NULL;
    lock_init(&driver->lock, LOCK_LEASES);
    uv_sem_init(&driver->joined, 0);
    driver->scripts.prefix = prefix;
    driver->limiter = weir_limiter_new(&(struct weir_options){.memory = config->memory_bytes});
    if (driver->limiter && random_fill(&driver->scripts.gateway, sizeof driver->scripts.gateway))
        driver->engine = engine_new(
            &(struct engine_settings){driver->limiter, driver->scripts.gateway, config->store.timeout_ns,
                                      config->store.deny_on_failure, note_ban, driver});
    driver->file =
        (struct budget_file){.engine = driver->engine, .limiter = driver->limiter, .lock = &driver->lock};
    const bool is_loaded = driver->engine && budget_file_open(&driver->file, config->data_dir, error);
    driver->scripts.former_gateway = is_loaded ? engine_former_gateway(driver->engine) : 0;
    driver->started_ns = weir_now().steady_ns;
    if (!is_loaded || !start_thread(driver, config, error)) {
        release(driver);
        return NULL;
    }
    uv_sem_wait(&driver->joined);
    return driver;
}

void driver_free(struct driver *driver)
{
    if (!driver)
        return;
    lock_take(&driver->lock);
    driver->stop_by_ns = weir_now().steady_ns + STOP_NS;
    engine_wind_down(driver->engine);
    uv_async_send(&driver->wake);
    lock_release(&driver->lock);

    uv_thread_join(&driver->thread);
    uv_loop_close(&driver->loop);
    release(driver);
}
