/* The event loop of `weir pace`: it listens, and on a signal lets the requests in flight finish. */
#include <signal.h>

#include "base/file.h"
#include "net/listener.h"
#include "pace/front.h"
#include "proxy/proxy.h"

enum { IDLE_MS = 600000, DRAIN_MS = 10000, DRAIN_CHECK_MS = 10 };

static const int stop_signals[] = {SIGINT, SIGTERM};

struct pace {
    struct front *front;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    uv_timer_t drain;
    uint64_t stop_by_ms; /* 0 while it runs */
    struct proxy *proxy;
};

static void check_drain(uv_timer_t *timer)
{
    struct pace *pace = CONTAINER_OF(timer, struct pace, drain);
    if (!proxy_busy(pace->proxy) || uv_now(&pace->loop) >= pace->stop_by_ms)
        uv_stop(&pace->loop);
}

/* A second signal does not wait for requests in flight. */
static void on_signal(uv_signal_t *signal, int number)
{
    (void)number;
    struct pace *pace = signal->data;
    pace->stop_by_ms = uv_now(&pace->loop) + (pace->stop_by_ms ? 0 : DRAIN_MS);
    proxy_stop_listening(pace->proxy);
    proxy_drain(pace->proxy, DRAIN_GRACE_MS);
    for (size_t i = 0; i < pace->front->relay_count; i++)
        relay_stop(&pace->front->relays[i]);
    uv_timer_start(&pace->drain, check_drain, 0, DRAIN_CHECK_MS);
}

static void on_child_signal(uv_signal_t *signal, int number)
{
    (void)number;
    struct pace *pace = signal->data;
    if (child_has_ended(pace->front->child))
        uv_stop(&pace->loop);
}

static void announce(struct front *front)
{
    for (struct relay *relay = front->relays; relay < front->relays + front->relay_count; relay++) {
        struct buf line = {0};
        buf_printf(&line, "pacing %s at %s%s%s%.*s", buf_text(&relay->copies.base),
                   front->listen.is_unix ? "" : "http://", front->address, relay->name.len ? "/" : "",
                   SPAN_ARG(relay->name));
        if (relay->options.on_notice)
            relay->options.on_notice(relay->options.context, buf_text(&line));
        buf_fini(&line);
    }
}

static bool run(struct pace *pace, struct error *error)
{
    struct front *front = pace->front;
    endpoint_format(&front->listen, front->address);
    if (front->child && !child_start(front->child, front->address, front->token, error))
        return false;
    if (!front->child)
        announce(front);
    uv_run(&pace->loop, UV_RUN_DEFAULT);
    return true;
}

static bool serve(struct pace *pace, struct error *error)
{
    struct front *front = pace->front;
    struct proxy_limits limits = proxy_default_limits;
    limits.response_ms = IDLE_MS;
    /* Each client may need a second descriptor for the API, and the cache a few more. */
    limits.connections = (uint32_t)MIN(limits.connections, file_raise_limit() * 2 / 5);
    proxy_set_limits(pace->proxy, &limits);
    uv_timer_init(&pace->loop, &pace->drain);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(&pace->loop, &pace->signals[i]);
        pace->signals[i].data = pace;
        if (!front->child)
            uv_signal_start(&pace->signals[i], on_signal, stop_signals[i]);
    }
    if (front->child) /* which may need us while it stops */
        uv_signal_start(&pace->signals[0], on_child_signal, SIGCHLD);
    int fd;
    const bool listening =
        listener_bind(&front->listen, &fd, 1, error) &&
        proxy_listen(pace->proxy, fd, &(struct listener_options){.handler = &relay_handler, .context = front},
                     error);
    const bool served = listening && run(pace, error);
    if (listening) {
        uv_timer_stop(&pace->drain);
        proxy_stop_listening(pace->proxy);
        proxy_end(pace->proxy);
        listener_unbind(&front->listen);
    }
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        uv_close((uv_handle_t *)&pace->signals[i], NULL);
    uv_close((uv_handle_t *)&pace->drain, NULL);
    return served;
}

static bool open_and_serve(struct pace *pace, struct error *error)
{
    struct relay *const relays = pace->front->relays, *const end = relays + pace->front->relay_count;
    bool ready = true;
    for (struct relay *relay = relays; ready && relay < end; relay++) {
        relay->upstream = upstream_new(pace->proxy, &relay->origin, 1, error);
        ready = relay->upstream && relay_init(relay, &pace->loop, error);
    }
    const bool served = ready && serve(pace, error);
    for (struct relay *relay = relays; relay < end && relay->upstream; relay++) {
        uv_close((uv_handle_t *)&relay->timer, NULL);
        uv_close((uv_handle_t *)&relay->copies.timer, NULL);
        upstream_free(relay->upstream);
    }
    uv_run(&pace->loop, UV_RUN_NOWAIT); /* their connections close */
    return served;
}

bool pace_serve(struct front *front, struct error *error)
{
    struct pace pace = {.front = front};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct net *net = uv_loop_init(&pace.loop) == 0 ? net_new(&pace.loop) : NULL;
    struct shares *shares = shares_new();
    pace.proxy = net ? proxy_new(net, shares) : NULL;
    if (!pace.proxy) {
        shares_free(shares);
        return error_set(error, "out of memory or file descriptors");
    }
    const bool served = open_and_serve(&pace, error);
    proxy_free(pace.proxy);
    shares_free(shares);
    net_free(net);
    uv_run(&pace.loop, UV_RUN_DEFAULT);
    uv_loop_close(&pace.loop);
    for (size_t i = 0; i < front->relay_count; i++)
        relay_fini(&front->relays[i]);
    return served;
}
