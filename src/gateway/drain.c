/* Stopping gracefully. The ports stay open while the connections of before the signal finish, so that a load
 * balancer sees readiness fail and is not refused meanwhile. Then they close, and the latecomers finish. */
#include "base/clock.h"
#include "base/log.h"
#include "gateway/server.h"

enum { CHECK_EVERY_MS = 10 };

static void begin_draining(struct worker *worker, void *unused)
{
    (void)unused;
    worker->draining = true;
    proxy_drain(worker->proxy);
    flood_release_all(&worker->flood);
}

static void close_ports(struct worker *worker, void *unused)
{
    proxy_stop_listening(worker->proxy);
    begin_draining(worker, unused);
}

static void ask_draining(struct worker *worker, void *any)
{
    *(bool *)any |= proxy_draining(worker->proxy);
}

static void ask_busy(struct worker *worker, void *any)
{
    *(bool *)any |= proxy_busy(worker->proxy);
}

/* Returns whether any worker said yes. */
static bool run_everywhere(struct server *server, void (*task)(struct worker *worker, void *any))
{
    bool any = false;
    for (size_t i = 0; i < server->worker_count; i++)
        worker_run(server->workers[i], task, &any);
    return any;
}

static void check(uv_timer_t *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, drain_timer);
    assert(server->stopping);
    if (server->listening && !run_everywhere(server, ask_draining)) {
        server->listening = false;
        run_everywhere(server, close_ports);
    }
    const bool busy = server->listening || run_everywhere(server, ask_busy);
    if (busy && uv_now(&server->loop) < server->drain_until_ms)
        return;
    if (busy)
        log_warn("stopping with %u connections still open",
                 (unsigned)shares_stats(server->services.shares).used[RESOURCE_CONNECTIONS]);
    uv_timer_stop(timer);
    uv_stop(&server->loop);
}

void server_drain(struct server *server)
{
    if (server->stopping) {
        server->drain_until_ms = 0;
        return;
    }
    server->stopping = true;
    server->drain_until_ms = uv_now(&server->loop) + server->loaded->config->timeouts.drain_ns / NS_PER_MS;
    log_info("stopping once the requests under way are done; a second signal stops at once");
    run_everywhere(server, begin_draining);
    uv_timer_start(&server->drain_timer, check, 0, CHECK_EVERY_MS);
}
