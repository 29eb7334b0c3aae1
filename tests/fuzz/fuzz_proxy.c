/* A whole proxy between a client and an upstream that the input plays, over Unix sockets. The first byte
 * chooses the upstream's protocol and the handler's way; then each move is a byte, a length and that many
 * bytes. However the talk goes, every exchange must finish once, and nothing may be left over. */
#include "fuzz.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "net/address.h"
#include "net/listener.h"
#include "proxy/proxy.h"
#include "proxy/upstream.h"

enum { HTTP2 = 1, GATHERS = 2, OUTLIVES = 4, REFUSES = 8, MOST_MOVES = 24, TURNS = 4 };
enum move { CLIENT_SENDS, UPSTREAM_SENDS, CLIENT_ENDS, UPSTREAM_CLOSES, CLIENT_CLOSES, DRAIN, MOVE_COUNT };

static uv_loop_t loop;
static struct net *net;
static struct upstream *upstream;
static char folder[] = "/tmp/weir-fuzz-XXXXXX";
static struct endpoint front = {.is_unix = true};
static struct origin back = {.endpoint.is_unix = true, .authority = "a"};
static unsigned way, unfinished;

static void forward(struct exchange *exchange, struct span body, bool whole)
{
    (void)body, (void)whole;
    exchange->outlives_client = way & OUTLIVES;
    exchange_forward(exchange, upstream);
}

static void on_request(struct exchange *exchange)
{
    if (unfinished++ % 2 == 0 && (way & REFUSES))
        exchange_reply_problem(exchange, 429, SPAN("Retry-After: 1\r\n"), "No.");
    else if (way & GATHERS)
        exchange_gather(exchange, 8, forward);
    else
        forward(exchange, (struct span){0}, false);
}

static void on_finished(struct exchange *exchange)
{
    assert(exchange->over && unfinished > 0);
    unfinished--;
}

static void remove_folder(void)
{
    listener_unbind(&front);
    listener_unbind(&back.endpoint);
    rmdir(folder);
}

static void set_up(void)
{
    struct error error;
    if (!mkdtemp(folder) || uv_loop_init(&loop) != 0)
        abort();
    snprintf(front.host, sizeof front.host, "%s/front", folder);
    snprintf(back.endpoint.host, sizeof back.endpoint.host, "%s/back", folder);
    atexit(remove_folder);
    log_notices_to(log_new("/dev/null", &error));
    net = net_new(&loop);
}

static int listen_on(struct endpoint *endpoint)
{
    int fd;
    if (!listener_bind(endpoint, &fd, 1, &(struct error){0}))
        abort();
    return fd;
}

static int connect_to_front(void)
{
    struct address address;
    address_resolve(&front, true, &address, 1, NULL);
    const int fd = address_socket(&address);
    if (fd < 0 || connect(fd, address_raw(&address), address.len) != 0)
        abort();
    return fd;
}

static void run_turns(void)
{
    for (int turn = 0; turn < TURNS; turn++)
        uv_run(&loop, UV_RUN_NOWAIT);
}

static void hang_up(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void play(struct proxy *proxy, int listener, struct span moves)
{
    int client = connect_to_front(), server = -1;
    for (int count = 0; count < MOST_MOVES && moves.len >= 2; count++) {
        const enum move move = (uint8_t)moves.ptr[0] % MOVE_COUNT;
        const struct span bytes = span_take(span_skip(moves, 2), (uint8_t)moves.ptr[1]);
        moves = span_skip(moves, 2 + bytes.len);
        if (server < 0)
            server = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
        const int fd = move == UPSTREAM_SENDS ? server : client;
        if (move == UPSTREAM_CLOSES || move == CLIENT_CLOSES)
            hang_up(move == CLIENT_CLOSES ? &client : &server);
        else if (move == DRAIN)
            proxy_drain(proxy, DRAIN_GRACE_MS);
        else if (fd >= 0 && move == CLIENT_ENDS)
            shutdown(fd, SHUT_WR);
        else if (fd >= 0)
            send(fd, bytes.ptr, bytes.len, MSG_NOSIGNAL);
        run_turns();
    }
    hang_up(&client);
    hang_up(&server);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct exchange_handler handler = {.request = on_request, .finished = on_finished};
    struct error error;
    if (!size)
        return 0;
    if (!net)
        set_up();
    way = data[0];
    back.http2 = way & HTTP2;
    struct shares *shares = shares_new();
    struct proxy *proxy = proxy_new(net, shares);
    upstream = upstream_new(proxy, &back, 1, &error);
    proxy_listen(proxy, listen_on(&front), &(struct listener_options){.handler = &handler}, &error);
    const int listener = listen_on(&back.endpoint);
    play(proxy, listener, (struct span){(const char *)data + 1, size - 1});
    close(listener);

    proxy_end(proxy);
    upstream_free(upstream);
    run_turns();
    proxy_free(proxy);
    shares_free(shares);
    run_turns();
    assert(unfinished == 0 && net->deadline_count == 0 && !uv_loop_alive(&loop));
    return 0;
}
