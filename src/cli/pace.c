/* weir pace: a local base URL in front of somebody else's API. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/pacing.h"
#include "net/listener.h"
#include "pace/relay.h"
#include "proxy/proxy.h"

enum { IDLE_MS = 600000, DRAIN_MS = 10000, DRAIN_CHECK_MS = 10 };

static const int stop_signals[] = {SIGINT, SIGTERM};

struct pace {
    struct relay relay;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    uv_timer_t drain;
    uint64_t stop_by_ms; /* 0 while it runs */
    struct proxy *proxy;
    atomic_uint connections;
};

static void print_notice(void *context, const char *text)
{
    (void)context;
    cli_fail(0, "%s", text);
}

static void read_command_line(struct pace *pace, int argc, char **argv)
{
    struct pacing_flags pacing = {0};
    const char *upstream = NULL, *listen = "127.0.0.1:9000", *max_wait = "5min";
    const struct flag flags[] = {
        {"upstream", 0, "URL", "the API, such as https://api.example.com", .text = &upstream},
        {"listen", 0, "ADDRESS", "where programs call instead (127.0.0.1:9000)", .text = &listen},
        {"max-wait", 0, "SECONDS", "answer 429 rather than hold a request longer (300)", .text = &max_wait},
        PACING_FLAGS(&pacing),
        {0},
    };
    args_parse(
        &(struct syntax){.usage = "pace --upstream URL [OPTIONS]",
                         .about = "Forwards requests to an API no faster than it allows, and retries them.\n"
                                  "Give your programs its address as their base URL.",
                         .flags = flags},
        argc, argv);
    pacing_finish(&pacing);
    struct relay *relay = &pace->relay;
    struct error error;
    if (!upstream)
        exit(cli_fail(EXIT_MISTAKE, "name the API, as in weir pace --upstream https://api.example.com"));
    if (url_init(&relay->url, NULL, span_of(upstream), &error) ||
        !origin_parse(span_of(upstream), &relay->origin, &error))
        exit(cli_fail(EXIT_MISTAKE, "--upstream: %s", error.text));
    if (!endpoint_parse(span_of(listen), 0, &relay->listen, &error))
        exit(cli_fail(EXIT_MISTAKE, "--listen: %s", error.text));
    if (!endpoint_is_local(&relay->listen))
        cli_fail(
            0,
            "warning: weir pace has no authentication, so whoever can reach %s can call the API through it",
            listen);
    relay->max_wait_ns = pacing_milliseconds("--max-wait", max_wait) * NS_PER_MS;
    relay->options = pacing.options;
    relay->options.on_notice = pacing.silent ? NULL : print_notice;
    relay->origin.keep_host = false;
    relay->origin.verify = !pacing.options.insecure;
    relay->origin.ca_file = pacing.options.ca_file;
}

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
    relay_stop(&pace->relay);
    uv_timer_start(&pace->drain, check_drain, 0, DRAIN_CHECK_MS);
}

static bool serve(struct pace *pace, struct error *error)
{
    struct relay *relay = &pace->relay;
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
        proxy_listen(pace->proxy, fd, &(struct site){.handler = &relay_handler, .context = relay}, error);
    if (listening) {
        endpoint_format(&relay->listen, relay->address);
        if (relay->options.on_notice)
            cli_fail(0, "pacing %.*s%s at %s%s", SPAN_ARG(url_origin(&relay->url)), relay->origin.prefix,
                     relay->listen.is_unix ? "" : "http://", relay->address);
        uv_run(&pace->loop, UV_RUN_DEFAULT);
        uv_timer_stop(&pace->drain);
        proxy_end(pace->proxy);
        listener_unbind(&relay->listen);
    }
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        uv_close((uv_handle_t *)&pace->signals[i], NULL);
    uv_close((uv_handle_t *)&pace->drain, NULL);
    uv_close((uv_handle_t *)&relay->timer, NULL);
    uv_close((uv_handle_t *)&relay->reuse.timer, NULL);
    return listening;
}

int pace_command(int argc, char **argv)
{
    struct pace pace = {0};
    struct relay *relay = &pace.relay;
    struct error error = {"out of memory or file descriptors"};
    read_command_line(&pace, argc, argv);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct net *net = uv_loop_init(&pace.loop) == 0 ? net_new(&pace.loop) : NULL;
    if (!net || !(pace.proxy = proxy_new(net, &pace.connections)))
        exit(cli_fail(1, "%s", error.text));
    relay->upstream = upstream_new(pace.proxy, &relay->origin, 1, &error);
    const bool served = relay->upstream && relay_init(relay, &pace.loop, &error) && serve(&pace, &error);
    if (relay->upstream)
        upstream_free(relay->upstream);
    proxy_free(pace.proxy);
    net_free(net);
    uv_run(&pace.loop, UV_RUN_DEFAULT);
    uv_loop_close(&pace.loop);
    relay_fini(relay);
    url_fini(&relay->url);
    return served ? 0 : cli_fail(1, "%s", error.text);
}
