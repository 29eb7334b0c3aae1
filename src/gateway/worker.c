#include "gateway/worker.h"

#include <pthread.h>
#include <stdlib.h>

#include "budgets/budgets.h"
#include "net/net.h"
#include "replies/records.h"
#include "store/store.h"
#include "usage/usage.h"

static void on_wake(uv_async_t *wake)
{
    struct worker *worker = CONTAINER_OF(wake, struct worker, wake);
    void (*task)(struct worker *, void *) = atomic_exchange(&worker->task, NULL); /* pairs with worker_run */
    if (!task)
        return;
    task(worker, worker->argument);
    uv_sem_post(&worker->done);
}

void worker_run(struct worker *worker, void (*task)(struct worker *worker, void *argument), void *argument)
{
    assert(worker->running && !atomic_load(&worker->task));
    worker->argument = argument;
    atomic_store(&worker->task, task);
    uv_async_send(&worker->wake);
    uv_sem_wait(&worker->done);
}

/* Closes all that is on the loop, in the order of who uses whom. */
static void close_all(struct worker *worker)
{
    proxy_end(worker->proxy);
    generation_release(worker->generation);
    ban_set_release(worker->bans.set);
    if (worker->budgets)
        worker->budgets->close(worker->budgets);
    if (worker->records)
        record_client_close(worker->records);
    flood_close(&worker->flood);
    queue_close(&worker->queue);
    mailbox_close(&worker->mailbox);
    key_waits_close(&worker->key_waits);
    jwt_waits_close(&worker->jwt_waits);
    uv_close((uv_handle_t *)&worker->wake, NULL);
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    proxy_free(worker->proxy);
    net_free(worker->net);
    uv_run(&worker->loop, UV_RUN_DEFAULT);
}

static void run(void *argument)
{
    struct worker *worker = argument;
    pthread_setname_np(pthread_self(), "weir-worker");
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    close_all(worker);
}

static bool open_loop(struct worker *worker, struct error *error)
{
    int status = uv_loop_init(&worker->loop);
    if (status == 0 && (status = uv_async_init(&worker->loop, &worker->wake, on_wake)) != 0)
        uv_loop_close(&worker->loop);
    return status == 0 || error_set(error, "cannot start a worker: %s", uv_strerror(status));
}

struct worker *worker_new(struct services *services, struct error *error)
{
    struct worker *worker = calloc(1, sizeof *worker);
    error_format(error, "cannot start a worker: out of memory or threads");
    if (!worker || !open_loop(worker, error)) {
        free(worker);
        return NULL;
    }
    const struct store *store = services->store;
    uv_sem_init(&worker->done, 0);
    flood_init(&worker->flood, &worker->loop, &services->floods);
    queue_init(&worker->queue, &worker->loop, &services->waitlist);
    mailbox_init(&worker->mailbox, &worker->loop, &services->gates);
    key_waits_init(&worker->key_waits, &worker->loop, services->keyring);
    jwt_waits_init(&worker->jwt_waits, &worker->loop);
    worker->totals = services->totals;
    worker->notifier = services->notifier;
    worker->keyring = services->keyring;
    worker->bans.follower = services->bans;
    worker->admin = services->admin;
    worker->idempotent = services->idempotent;
    worker->net = net_new(&worker->loop);
    worker->proxy = worker->net ? proxy_new(worker->net, services->shares) : NULL;
    worker->budgets = store->budgets->ops->open_client(store->budgets, &worker->loop);
    worker->records = store->records->open_client(store->records, &worker->loop);
    worker->recorder = usage_recorder_new(services->usage);
    worker->running = worker->proxy && worker->budgets && worker->records && worker->recorder &&
                      uv_thread_create(&worker->thread, run, worker) == 0;
    if (worker->running)
        return worker;
    worker_free(worker);
    return NULL;
}

static void stop(struct worker *worker, void *unused)
{
    (void)unused;
    uv_stop(&worker->loop);
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    if (worker->running) {
        worker_run(worker, stop, NULL);
        uv_thread_join(&worker->thread);
    } else {
        close_all(worker);
    }
    uv_loop_close(&worker->loop);
    uv_sem_destroy(&worker->done);
    for (size_t i = 0; i < COUNT_OF(worker->scratch); i++)
        buf_fini(&worker->scratch[i]);
    for (size_t i = 0; i < COUNT_OF(worker->spare); i++)
        buf_fini(&worker->spare[i]);
    free(worker);
}
