/* What the streams of one libuv loop share: a read buffer, spare buffers, deadlines, and deferred work. */
#pragma once

#include <assert.h>
#include <uv.h>

#include "base/buf.h"
#include "base/list.h"
#include "net/tls.h"

enum { NET_READ_BYTES = 128 << 10, NET_SPARE_BYTES = 2048, NET_SPARE_BUFFERS = 1024, NET_WHEEL_SLOTS = 128 };

enum { NET_GROWTH_BYTES = 256 << 10, STREAM_WINDOW = 64 << 10 };

struct net {
    uv_loop_t *loop;
    struct list tasks;  /* run before the loop next waits */
    struct list writes; /* run after those */
    bool thrifty;
    uint32_t read_bytes; /* the most that one read takes */
    uint32_t window;     /* so much unsent output is congestion */
    size_t spare_count;
    size_t deadline_count;
    int highest_fd; /* that has been watched */
    uint64_t tick;  /* the last one that the wheel has passed */
    /* If set, it is called after a turn in which buf_growth has reached NET_GROWTH_BYTES. */
    void (*grew)(void *context);
    void *grew_context;
    uv_prepare_t prepare;
    uv_timer_t ticker;
    struct list wheel[NET_WHEEL_SLOTS];
    char *spare[NET_SPARE_BUFFERS];
    char read_buffer[NET_READ_BYTES];
    char plain_buffer[NET_READ_BYTES + TLS_RECORD_BYTES];
};

/* NULL without memory. It does not keep the loop running. */
struct net *net_new(uv_loop_t *loop);

/* Its streams must be closed. The memory goes when the loop next runs. */
void net_free(struct net *net);

/* A `thrifty` loop moves bodies in small pieces. That takes more time, and a slow peer far less memory. */
void net_set_thrifty(struct net *net, bool thrifty);

/* As uv_poll_init_socket, but it also fails where libuv would abort for want of memory. */
int net_watch(struct net *net, uv_poll_t *poll, int fd);

/* net_borrow gives `buf` a spare buffer if it has no memory. net_return takes its memory, and empties it. */
void net_borrow(struct net *net, struct buf *buf);
void net_return(struct net *net, struct buf *buf);

/* Work for later in this turn of the loop. Queuing it twice runs it once; list_remove of `link` cancels. */
struct task {
    struct list link;
    void (*run)(struct task *task);
};

static inline void task_init(struct task *task, void (*run)(struct task *task))
{
    list_init(&task->link);
    task->run = run;
}

static inline void task_queue(struct task *task, struct list *queue)
{
    if (list_empty(&task->link))
        list_append(queue, &task->link);
}

/* A coarse timer that fires up to 50 ms late. Postponing it only writes `due_ms`. */
struct deadline {
    struct list link;
    uint64_t due_ms;
    uint64_t filed_ms; /* when the wheel will next look at it */
    void (*expired)(struct deadline *deadline);
};

void deadline_init(struct deadline *deadline, void (*expired)(struct deadline *deadline));
void deadline_set(struct deadline *deadline, struct net *net, uint64_t after_ms);
void deadline_clear(struct deadline *deadline, struct net *net);
