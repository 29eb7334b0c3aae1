/* A turn of the loop has three phases: read every ready socket, handle every message, write every socket. The
 * set of polled sockets changes only under back-pressure. There is no io_uring back end: it does not shorten
 * the kernel's TCP path, which is most of a request's cost, and containers often block it. */
#include "net/net.h"

#include <stdlib.h>

enum { TICK_MS = 50, THRIFTY_READ_BYTES = 16 << 10, THRIFTY_WINDOW = 4 << 10 };

/* Writing after all of a turn's input has been handled puts a head and its body in one packet, keeps our
 * code and data in the cache between system calls, and wakes a peer once for many messages. */
static void run_queues(uv_prepare_t *prepare)
{
    struct net *net = prepare->data;
    for (struct list *next; (next = list_shift(&net->tasks)) || (next = list_shift(&net->writes));) {
        struct task *task = CONTAINER_OF(next, struct task, link);
        task->run(task);
    }
    if (UNLIKELY(buf_growth >= NET_GROWTH_BYTES) && net->grew)
        net->grew(net->grew_context);
}

struct net *net_new(uv_loop_t *loop)
{
    struct net *net = calloc(1, sizeof *net);
    if (!net)
        return NULL;
    net->loop = loop;
    net_set_thrifty(net, false);
    list_init(&net->tasks);
    list_init(&net->writes);
    for (size_t i = 0; i < NET_WHEEL_SLOTS; i++)
        list_init(&net->wheel[i]);
    uv_prepare_init(loop, &net->prepare);
    uv_timer_init(loop, &net->ticker);
    net->prepare.data = net->ticker.data = net;
    uv_prepare_start(&net->prepare, run_queues);
    uv_unref((uv_handle_t *)&net->prepare);
    return net;
}

void net_set_thrifty(struct net *net, bool thrifty)
{
    net->thrifty = thrifty;
    net->read_bytes = thrifty ? THRIFTY_READ_BYTES : NET_READ_BYTES;
    net->window = thrifty ? THRIFTY_WINDOW : STREAM_WINDOW;
}

static void free_memory(uv_handle_t *ticker)
{
    struct net *net = ticker->data;
    while (net->spare_count)
        free(net->spare[--net->spare_count]);
    free(net);
}

static void close_ticker(uv_handle_t *prepare)
{
    struct net *net = prepare->data;
    uv_close((uv_handle_t *)&net->ticker, free_memory);
}

void net_free(struct net *net)
{
    if (net)
        uv_close((uv_handle_t *)&net->prepare, close_ticker);
}

/* libuv doubles its table of descriptors as needed, and aborts if it cannot. So try that much memory first.
 */
int net_watch(struct net *net, uv_poll_t *poll, int fd)
{
    if (fd > net->highest_fd) {
        void *volatile room = malloc(2 * ((size_t)fd + 3) * sizeof(void *));
        if (!room)
            return UV_ENOMEM;
        free(room);
        net->highest_fd = fd;
    }
    return uv_poll_init_socket(net->loop, poll, fd);
}

void net_borrow(struct net *net, struct buf *buf)
{
    if (buf->ptr)
        return;
    buf->ptr = net->spare_count ? net->spare[--net->spare_count] : malloc(NET_SPARE_BYTES);
    buf->cap = buf->ptr ? NET_SPARE_BYTES : 0;
}

void net_return(struct net *net, struct buf *buf)
{
    if (buf->cap == NET_SPARE_BYTES && net->spare_count < NET_SPARE_BUFFERS)
        net->spare[net->spare_count++] = buf->ptr;
    else
        free(buf->ptr);
    *buf = (struct buf){0};
}

/* Deadlines hang in a wheel of ticks. Putting one off leaves it where it is; when the wheel gets there and
 * finds it not yet due, it is filed again. */

static void file_deadline(struct deadline *deadline, struct net *net)
{
    const uint64_t wanted = deadline->due_ms / TICK_MS + 1;
    const uint64_t tick = MIN(MAX(wanted, net->tick + 1), net->tick + NET_WHEEL_SLOTS);
    deadline->filed_ms = (tick - 1) * TICK_MS;
    list_append(&net->wheel[tick % NET_WHEEL_SLOTS], &deadline->link);
}

static void turn_wheel(uv_timer_t *ticker)
{
    struct net *net = ticker->data;
    const uint64_t now_ms = uv_now(net->loop);
    while (net->deadline_count && net->tick < now_ms / TICK_MS) {
        struct list slot;
        list_move(&slot, &net->wheel[++net->tick % NET_WHEEL_SLOTS]);
        for (struct list *next; (next = list_shift(&slot));) {
            struct deadline *deadline = CONTAINER_OF(next, struct deadline, link);
            if (deadline->due_ms > now_ms) {
                file_deadline(deadline, net);
            } else {
                net->deadline_count--;
                deadline->expired(deadline);
            }
        }
    }
    if (!net->deadline_count)
        uv_timer_stop(ticker);
}

void deadline_init(struct deadline *deadline, void (*expired)(struct deadline *deadline))
{
    list_init(&deadline->link);
    deadline->expired = expired;
}

void deadline_set(struct deadline *deadline, struct net *net, uint64_t after_ms)
{
    const uint64_t now_ms = uv_now(net->loop);
    deadline->due_ms = now_ms + after_ms;
    if (list_empty(&deadline->link))
        net->deadline_count++;
    else if (deadline->due_ms >= deadline->filed_ms)
        return;
    if (!uv_is_active((uv_handle_t *)&net->ticker)) {
        net->tick = now_ms / TICK_MS;
        uv_timer_start(&net->ticker, turn_wheel, TICK_MS - now_ms % TICK_MS, TICK_MS);
    }
    list_remove(&deadline->link);
    file_deadline(deadline, net);
}

void deadline_clear(struct deadline *deadline, struct net *net)
{
    if (list_empty(&deadline->link))
        return;
    assert(net->deadline_count > 0);
    list_remove(&deadline->link);
    if (--net->deadline_count == 0)
        uv_timer_stop(&net->ticker);
}
