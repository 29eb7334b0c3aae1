/* The event loop of `weir pace`: it listens, and on a signal lets the requests in flight finish. */
#include <signal.h>

#include "base/file.h"
#include "net/listener.h"
#include "pace/relay.h"
#include "proxy/proxy.h"

enum { IDLE_MS = 600000, DRAIN_MS = 10000, DRAIN_CHECK_MS = 10 };

static const int stop_signals[] = {SIGINT, SIGTERM};

struct pace {
    struct relay *relay;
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
    proxy_drain(pace->proxy);
    relay_stop(pace->relay);
    uv_timer_start(&pace->drain, check_drain, 0, DRAIN_CHECK_MS);
}

static bool serve(struct pace *pace, struct error *error)
{
    struct relay *relay = pace->relay;
    struct proxy_limits limits = proxy_default_limits;
    limits.response_ms = IDLE_MS;
    /* Each client may need a second descriptor for the API, and the cache a few more. */
    limits.connections = (uint32_t)MIN(limits.connections, file_raise_limit() * 2 / 5);
    proxy_set_limits(pace->proxy, &limits);
    uv_timer_init(&pace->loop, &pace->drain);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(&pace->loop, &pace->signals[i]);
        pace->signals[i].data = pace;
        uv_signal_start(&pace->signals[i], on_signal, stop_signals[i]);
    }
    int fd;
    const bool listening =
        listener_bind(&relay->listen, &fd, 1, error) &&
        proxy_listen(pace->proxy, fd, &(struct listener_options){.handler = &relay_handler, .context = relay},
                     error);
    if (listening) {
        endpoint_format(&relay->listen, relay->address);
        struct buf line = {0};
        buf_printf(&line, "pacing %s at %s%s", buf_text(&relay->copies.base),
                   relay->listen.is_unix ? "" : "http://", relay->address);
        if (relay->options.on_notice)
            relay->options.on_notice(relay->options.context, buf_text(&line));
        buf_fini(&line);
        uv_run(&pace->loop, UV_RUN_DEFAULT);
        uv_timer_stop(&pace->drain);
        proxy_end(pace->proxy);
        listener_unbind(&relay->listen);
    }
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        uv_close((uv_handle_t *)&pace->signals[i], NULL);
    uv_close((uv_handle_t *)&pace->drain, NULL);
    return listening;
}

bool pace_serve(struct relay *relay, struct error *error)
{
    struct pace pace = {.relay = relay};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct net *net = uv_loop_init(&pace.loop) == 0 ? net_new(&pace.loop) : NULL;
    struct shares *shares = shares_new();
    pace.proxy = net ? proxy_new(net, shares) : NULL;
    if (!pace.proxy) {
        shares_free(shares);
        return error_set(error, "out of memory or file descriptors");
    }
    bool served = false;
    relay->upstream = upstream_new(pace.proxy, &relay->origin, 1, error);
    if (relay->upstream) {
        served = relay_init(relay, &pace.loop, error) && serve(&pace, error);
        uv_close((uv_handle_t *)&relay->timer, NULL);
        uv_close((uv_handle_t *)&relay->copies.timer, NULL);
        upstream_free(relay->upstream);
        uv_run(&pace.loop, UV_RUN_NOWAIT); /* its connections close */
    }
    proxy_free(pace.proxy);
    shares_free(shares);
    net_free(net);
    uv_run(&pace.loop, UV_RUN_DEFAULT);
    uv_loop_close(&pace.loop);
    relay_fini(relay);
    return served;
}
