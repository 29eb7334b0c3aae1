/* Stopping gracefully, in the stages of `enum drain_stage`. A timer moves from each to the next. */
#include "base/clock.h"
#include "base/log.h"
#include "gateway/server.h"
#include "gateway/systemd.h"

enum {
    CHECK_EVERY_MS = 10,
    ADMIN_PATIENCE_MS = 1000,
    /* A client that calls again within this time is told to reconnect, rather than finding its connection
     * closed. It is worth the wait where the next process will take the ports over. */
    RESTART_GRACE_MS = 2000,
};

static void fail_readiness(struct worker *worker, void *unused)
{
    (void)unused;
    worker->stopping = true;
}

static void begin_draining(struct worker *worker, void *grace_ms)
{
    worker->draining = true;
    proxy_drain(worker->proxy, *(uint32_t *)grace_ms);
    flood_release_all(&worker->flood);
}

static void close_ports(struct worker *worker, void *grace_ms)
{
    proxy_stop_listening(worker->proxy);
    begin_draining(worker, grace_ms);
}

static void ask_draining(struct worker *worker, void *any)
{
    *(bool *)any |= proxy_draining(worker->proxy);
}

static void ask_busy(struct worker *worker, void *any)
{
    *(bool *)any |= proxy_busy(worker->proxy);
}

static void run_everywhere(struct server *server, void (*task)(struct worker *, void *), void *argument)
{
    for (size_t i = 0; i < server->worker_count; i++)
        worker_run(server->workers[i], task, argument);
}

static bool any_worker(struct server *server, void (*ask)(struct worker *worker, void *any))
{
    bool any = false;
    run_everywhere(server, ask, &any);
    return any;
}

static void close_admin(struct server *server, uint64_t now_ms)
{
    if (any_worker(server, ask_busy))
        log_warn("stopping with %u connections still open",
                 (unsigned)shares_stats(server->services.shares).used[RESOURCE_CONNECTIONS]);
    proxy_stop_listening(server->proxy);
    proxy_drain(server->proxy, DRAIN_GRACE_MS);
    server->drain.until_ms = MIN(server->drain.until_ms, now_ms + ADMIN_PATIENCE_MS);
}

static void advance(uv_timer_t *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, drain.timer);
    struct drain *drain = &server->drain;
    const uint64_t now_ms = uv_now(&server->loop);
    uint32_t grace_ms = server->listeners.store.in_use ? RESTART_GRACE_MS : DRAIN_GRACE_MS;
    assert(server->stopping);
    if (drain->stage == DRAIN_DELAY) {
        run_everywhere(server, begin_draining, &grace_ms);
        drain->stage = DRAIN_OLD_CONNECTIONS;
    }
    if (drain->stage == DRAIN_OLD_CONNECTIONS &&
        (now_ms >= drain->listen_until_ms || !any_worker(server, ask_draining))) {
        run_everywhere(server, close_ports, &grace_ms);
        drain->stage = DRAIN_LATECOMERS;
    }
    if (drain->stage == DRAIN_LATECOMERS && (now_ms >= drain->until_ms || !any_worker(server, ask_busy))) {
        close_admin(server, now_ms);
        drain->stage = DRAIN_ADMIN;
    }
    if (drain->stage == DRAIN_ADMIN && (now_ms >= drain->until_ms || !proxy_busy(server->proxy))) {
        uv_timer_stop(timer);
        uv_stop(&server->loop);
    }
}

void server_drain(struct server *server)
{
    struct drain *drain = &server->drain;
    if (server->stopping) {
        drain->listen_until_ms = drain->until_ms = 0;
        uv_timer_start(&drain->timer, advance, 0, CHECK_EVERY_MS);
        return;
    }
    server->stopping = true;
    const struct timeouts *timeouts = &server->loaded->config->timeouts;
    const uint64_t delay_ms = timeouts->shutdown_delay_ns / NS_PER_MS;
    const uint64_t drain_ms = timeouts->drain_ns / NS_PER_MS;
    drain->until_ms = uv_now(&server->loop) + delay_ms + drain_ms;
    /* A WebSocket may stay to the very end. A request accepted just before that would be broken off. */
    drain->listen_until_ms = drain->until_ms - drain_ms / 10;
    run_everywhere(server, fail_readiness, NULL);
    systemd_report_stopping(delay_ms + drain_ms);
    log_info("stopping once %s; a second signal stops at once",
             delay_ms ? "shutdown_delay has passed and the requests under way are done"
                      : "the requests under way are done");
    uv_timer_start(&drain->timer, advance, delay_ms, CHECK_EVERY_MS);
}
