#include "db/redis/client.h"

#include <stdlib.h>
#include <uv.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/lock.h"
#include "config/config.h"

#define TIMEOUT_LEAST_NS (2 * NS_PER_S)

struct redis_client {
    uv_loop_t loop;
    uv_async_t wake;
    uv_thread_t thread;
    struct redis_async *async;
    struct lock lock; /* for what follows, and each waiter's `done` */
    uv_cond_t answered;
    struct list waiters;
    bool stopping;
};

/* On its caller's stack. */
struct waiter {
    struct list queued;
    struct redis_client *client;
    const struct redis_eval *eval;
    struct buf *slots; /* to fill, in place of an EVAL */
    struct error *error;
    redisReply *reply;
    bool done;
};

static void release_waiter(struct waiter *waiter)
{
    struct redis_client *client = waiter->client;
    lock_take(&client->lock);
    waiter->done = true;
    uv_cond_broadcast(&client->answered);
    lock_release(&client->lock);
}

static void on_answer(void *context, struct redis_answer *answer)
{
    struct waiter *waiter = context;
    if (!answer->reply)
        error_format(waiter->error, "%s", answer->failure);
    waiter->reply = answer->reply;
    answer->reply = NULL;
    release_waiter(waiter);
}

static void close_handles(struct redis_client *client)
{
    redis_async_free(client->async);
    uv_close((uv_handle_t *)&client->wake, NULL);
}

static void on_wake(uv_async_t *wake)
{
    struct redis_client *client = wake->data;
    struct list waiters;
    lock_take(&client->lock);
    list_move(&waiters, &client->waiters);
    const bool stopping = client->stopping;
    lock_release(&client->lock);
    for (struct list *next; (next = list_shift(&waiters));) {
        struct waiter *waiter = CONTAINER_OF(next, struct waiter, queued);
        if (waiter->slots) {
            redis_async_list_primaries(client->async, waiter->slots);
            release_waiter(waiter);
        } else if (!redis_async_send(client->async, waiter->eval, on_answer, waiter)) {
            on_answer(waiter, &(struct redis_answer){.failure = "too much is waiting for the store"});
        }
    }
    if (stopping)
        close_handles(client);
}

static void submit_and_wait(struct waiter *waiter)
{
    struct redis_client *client = waiter->client;
    lock_take(&client->lock);
    list_append(&client->waiters, &waiter->queued);
    uv_async_send(&client->wake);
    while (!waiter->done)
        uv_cond_wait(&client->answered, &client->lock.mutex);
    lock_release(&client->lock);
}

redisReply *redis_client_run(struct redis_client *client, const struct redis_eval *eval, struct error *error)
{
    struct waiter waiter = {.client = client, .eval = eval, .error = error};
    submit_and_wait(&waiter);
    return waiter.reply;
}

void redis_client_list_primaries(struct redis_client *client, struct buf *slots)
{
    submit_and_wait(&(struct waiter){.client = client, .slots = slots});
}

static void run(void *context)
{
    struct redis_client *client = context;
    pthread_setname_np(pthread_self(), "weir-store");
    uv_run(&client->loop, UV_RUN_DEFAULT);
}

static void release(struct redis_client *client)
{
    uv_loop_close(&client->loop);
    uv_cond_destroy(&client->answered);
    lock_fini(&client->lock);
    free(client);
}

static bool start(struct redis_client *client, struct store_settings settings, struct error *error)
{
    settings.timeout_ns = MAX(settings.timeout_ns, TIMEOUT_LEAST_NS);
    client->async = redis_async_new(&client->loop, &settings, error);
    if (!client->async)
        return false;
    const int code = uv_thread_create(&client->thread, run, client);
    return code == 0 || error_set(error, "cannot start the store's thread: %s", uv_strerror(code));
}

struct redis_client *redis_client_new(const struct store_settings *settings, struct error *error)
{
    struct redis_client *client = calloc(1, sizeof *client);
    const int code = client ? uv_loop_init(&client->loop) : UV_ENOMEM;
    if (!client || code) {
        error_format(error, "cannot start the store's loop: %s", uv_strerror(code));
        free(client);
        return NULL;
    }
    lock_init(&client->lock, LOCK_REDIS);
    uv_cond_init(&client->answered);
    list_init(&client->waiters);
    uv_async_init(&client->loop, &client->wake, on_wake);
    client->wake.data = client;
    if (start(client, *settings, error))
        return client;
    close_handles(client);
    uv_run(&client->loop, UV_RUN_DEFAULT);
    release(client);
    return NULL;
}

void redis_client_free(struct redis_client *client)
{
    if (!client)
        return;
    lock_take(&client->lock);
    client->stopping = true;
    uv_async_send(&client->wake);
    lock_release(&client->lock);
    uv_thread_join(&client->thread);
    release(client);
}
