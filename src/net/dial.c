#include "net/dial.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/address.h"

enum { MOST_ADDRESSES = 8, FRESH_MS = 2000 };

struct addresses {
    struct address at[MOST_ADDRESSES];
    size_t count;
};

struct dialer {
    struct net *net;
    uint32_t epoch;
    uint64_t fresh_until_ms;
    bool resolving;
    bool freed;          /* while resolving */
    size_t preferred;    /* the address that answered last */
    struct list waiting; /* dials that need the lookup under way */
    struct addresses known;
    /* The thread pool's, while resolving. */
    uv_work_t work;
    struct endpoint endpoint;
    struct addresses found;
    const char *cause;
};

/* One try at one address. It is allocated apart, since libuv needs `poll` until its close callback. */
struct attempt {
    uv_poll_t poll;
    struct dial *dial;
    int fd;
    size_t index;
};

struct dial {
    struct dialer *dialer;
    struct task step; /* queued on the loop, or among the dialer's waiting */
    struct deadline deadline;
    uint64_t give_up_ms;
    struct attempt *attempt;
    size_t first, tried;
    int error;
    dial_done *done;
    void *context;
};

static bool holds_address(const struct addresses *list, const struct address *address)
{
    for (size_t i = 0; i < list->count; i++)
        if (memcmp(&list->at[i].storage, &address->storage, address->len) == 0)
            return true;
    return false;
}

static void look_up(uv_work_t *work)
{
    struct dialer *dialer = work->data;
    dialer->found.count =
        address_resolve(&dialer->endpoint, false, dialer->found.at, MOST_ADDRESSES, &dialer->cause);
}

static void looked_up(uv_work_t *work, int status)
{
    struct dialer *dialer = work->data;
    (void)status;
    assert(dialer->resolving);
    if (dialer->freed) {
        free(dialer);
        return;
    }
    dialer->resolving = false;
    dialer->fresh_until_ms = uv_now(dialer->net->loop) + FRESH_MS;
    /* When the name server fails, the last addresses are a better guess than none. */
    if (dialer->found.count) {
        for (size_t i = 0; i < dialer->known.count; i++)
            if (!holds_address(&dialer->found, &dialer->known.at[i]))
                dialer->epoch++;
        dialer->known = dialer->found;
    }
    for (struct list *next; (next = list_shift(&dialer->waiting));)
        list_append(&dialer->net->tasks, next);
}

static void refresh(struct dialer *dialer)
{
    if (dialer->resolving || uv_now(dialer->net->loop) < dialer->fresh_until_ms)
        return;
    dialer->resolving = true;
    uv_queue_work(dialer->net->loop, &dialer->work, look_up, looked_up);
}

struct dialer *dialer_new(struct net *net, const struct endpoint *endpoint)
{
    struct dialer *dialer = calloc(1, sizeof *dialer);
    if (!dialer)
        return NULL;
    dialer->net = net;
    dialer->endpoint = *endpoint;
    dialer->work.data = dialer;
    list_init(&dialer->waiting);
    dialer->known.count = address_resolve(endpoint, true, dialer->known.at, MOST_ADDRESSES, &dialer->cause);
    dialer->fresh_until_ms = dialer->known.count ? UINT64_MAX : 0;
    return dialer;
}

void dialer_free(struct dialer *dialer)
{
    assert(!dialer || list_empty(&dialer->waiting));
    if (dialer && dialer->resolving) {
        dialer->freed = true;
        uv_cancel((uv_req_t *)&dialer->work);
    } else {
        free(dialer);
    }
}

uint32_t dialer_epoch(struct dialer *dialer)
{
    refresh(dialer);
    return dialer->epoch;
}

void dialer_next_epoch(struct dialer *dialer)
{
    dialer->epoch++;
}

static void free_attempt(uv_handle_t *poll)
{
    free(poll->data);
}

/* Returns its socket. */
static int end_attempt(struct dial *dial)
{
    struct attempt *attempt = dial->attempt;
    dial->attempt = NULL;
    uv_close((uv_handle_t *)&attempt->poll, free_attempt);
    return attempt->fd;
}

void dial_cancel(struct dial *dial)
{
    if (dial->attempt)
        close(end_attempt(dial));
    list_remove(&dial->step.link);
    deadline_clear(&dial->deadline, dial->dialer->net);
    free(dial);
}

static void finish(struct dial *dial, int fd, int error, const char *cause)
{
    dial_done *done = dial->done;
    void *context = dial->context;
    dial_cancel(dial);
    done(context, fd, error, cause);
}

static void try_next(struct dial *dial);

static void on_writable(uv_poll_t *poll, int status, int events)
{
    struct attempt *attempt = poll->data;
    struct dial *dial = attempt->dial;
    assert(dial->attempt == attempt);
    const size_t index = attempt->index;
    const int fd = end_attempt(dial);
    (void)events;
    dial->error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &dial->error, &(socklen_t){sizeof dial->error});
    if (!dial->error && status == 0) {
        dial->dialer->preferred = index;
        finish(dial, fd, 0, NULL);
        return;
    }
    close(fd);
    if (!dial->error)
        dial->error = ECONNRESET;
    try_next(dial);
}

/* Returns 0 or an errno. */
static int start_attempt(struct dial *dial, size_t index)
{
    const struct address *address = &dial->dialer->known.at[index];
    struct attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return ENOMEM;
    const int fd = address_socket(address);
    const bool started =
        fd >= 0 && (connect(fd, address_raw(address), address->len) == 0 || errno == EINPROGRESS);
    const int error = started ? -net_watch(dial->dialer->net, &attempt->poll, fd) : errno;
    if (!started || error) {
        if (fd >= 0)
            close(fd);
        free(attempt);
        return error;
    }
    attempt->dial = dial;
    attempt->fd = fd;
    attempt->index = index;
    attempt->poll.data = dial->attempt = attempt;
    uv_poll_start(&attempt->poll, UV_WRITABLE, on_writable);
    return 0;
}

static void try_next(struct dial *dial)
{
    assert(!dial->attempt);
    struct dialer *dialer = dial->dialer;
    const size_t count = dialer->known.count;
    const uint64_t now_ms = uv_now(dialer->net->loop);
    while (dial->tried < count && now_ms < dial->give_up_ms) {
        /* A silent address may use only its share of the time. */
        deadline_set(&dial->deadline, dialer->net, (dial->give_up_ms - now_ms) / (count - dial->tried));
        dial->error = start_attempt(dial, (dial->first + dial->tried++) % count);
        if (!dial->error)
            return;
    }
    if (!count && !dialer->resolving)
        finish(dial, -1, EHOSTUNREACH, dialer->cause);
    else
        finish(dial, -1, dial->error, strerror(dial->error));
}

static void run_step(struct task *step)
{
    try_next(CONTAINER_OF(step, struct dial, step));
}

static void on_timeout(struct deadline *deadline)
{
    struct dial *dial = CONTAINER_OF(deadline, struct dial, deadline);
    if (dial->attempt)
        close(end_attempt(dial));
    dial->error = ETIMEDOUT;
    try_next(dial);
}

struct dial *dial_start(struct dialer *dialer, uint32_t timeout_ms, dial_done *done, void *context)
{
    struct dial *dial = malloc(sizeof *dial);
    if (!dial)
        return NULL;
    *dial = (struct dial){
        .dialer = dialer, .first = dialer->preferred, .error = ETIMEDOUT, .done = done, .context = context};
    dial->give_up_ms = uv_now(dialer->net->loop) + timeout_ms;
    task_init(&dial->step, run_step);
    deadline_init(&dial->deadline, on_timeout);
    deadline_set(&dial->deadline, dialer->net, timeout_ms);
    refresh(dialer);
    task_queue(&dial->step,
               !dialer->known.count && dialer->resolving ? &dialer->waiting : &dialer->net->tasks);
    return dial;
}
