/* The ways in to a driver's engine from other threads. */
#include <stdlib.h>

#include "budgets/redis/driver.h"

struct client {
    struct budget_client client;
    struct driver *driver;
    struct inbox inbox;
    uv_async_t answered;
    uv_idle_t turn_ended; /* the driver's thread is woken once for all that a turn of the loop has asked */
};

static struct client *enter(struct budget_client *public)
{
    struct client *client = CONTAINER_OF(public, struct client, client);
    lock_take(&client->driver->lock);
    return client;
}

static void on_turn_ended(uv_idle_t *idle)
{
    uv_idle_stop(idle);
    uv_async_send(&CONTAINER_OF(idle, struct client, turn_ended)->driver->wake);
}

static void leave(struct client *client)
{
    const bool wake = engine_wants_wake(client->driver->engine);
    driver_unlock(client->driver);
    if (wake)
        uv_idle_start(&client->turn_ended, on_turn_ended);
}

static bool decide(struct budget_client *public, struct budget_query *query, struct weir_time now)
{
    struct client *client = enter(public);
    const bool answered = engine_decide(client->driver->engine, query, &client->inbox, now);
    leave(client);
    return answered;
}

static void cancel(struct budget_client *public, struct budget_query *query)
{
    struct client *client = enter(public);
    engine_cancel(client->driver->engine, query, weir_now());
    leave(client);
}

static void settle(struct budget_client *public, struct weir_charge *charge, uint64_t cost,
                   struct weir_time now)
{
    struct client *client = enter(public);
    engine_settle(client->driver->engine, charge, cost, now);
    leave(client);
}

static struct budget_query *collect(struct driver *driver, struct inbox *inbox)
{
    lock_take(&driver->lock);
    struct budget_query *query = engine_collect(inbox);
    lock_release(&driver->lock);
    return query;
}

/* One at a time, since acting on one answer may cancel the next. */
static void on_answered(uv_async_t *async)
{
    struct client *client = CONTAINER_OF(async, struct client, answered);
    for (struct budget_query *query; (query = collect(client->driver, &client->inbox));)
        query->answered(query);
}

static void wake_client(struct inbox *inbox)
{
    uv_async_send(&CONTAINER_OF(inbox, struct client, inbox)->answered);
}

static void free_client(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct client, answered));
}

static void close_answered(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct client, turn_ended)->answered, free_client);
}

static void close_client(struct budget_client *public)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(public, struct client, client)->turn_ended, close_answered);
}

static bool is_ready(struct budget_client *public)
{
    struct driver *driver = CONTAINER_OF(public, struct client, client)->driver;
    lock_take(&driver->lock);
    const bool knows_fleet = engine_clock(driver->engine)->is_set;
    lock_release(&driver->lock);
    return knows_fleet;
}

struct budget_client *driver_open_client(struct driver *driver, uv_loop_t *loop)
{
    struct client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (struct client){.client = {decide, cancel, settle, close_client, is_ready},
                              .driver = driver,
                              .inbox.wake = wake_client};
    list_init(&client->inbox.answers);
    if (uv_async_init(loop, &client->answered, on_answered) != 0) {
        free(client);
        return NULL;
    }
    uv_idle_init(loop, &client->turn_ended);
    return &client->client;
}

struct blocking_query {
    struct inbox inbox;
    uv_sem_t answered;
};

static void wake_reader(struct inbox *inbox)
{
    uv_sem_post(&CONTAINER_OF(inbox, struct blocking_query, inbox)->answered);
}

void driver_read(struct driver *driver, struct weir_charge *charges, size_t count)
{
    struct blocking_query blocking = {.inbox.wake = wake_reader};
    list_init(&blocking.inbox.answers);
    uv_sem_init(&blocking.answered, 0);

    for (size_t done = 0; done < count; done += WEIR_MAX_CHARGES) {
        uint64_t unsettled[WEIR_MAX_CHARGES] = {0};
        struct budget_query query = {
            .charges = charges + done, .count = MIN(count - done, WEIR_MAX_CHARGES), .unsettled = unsettled};
        lock_take(&driver->lock);
        const bool answered = engine_decide(driver->engine, &query, &blocking.inbox, weir_now());
        lock_release(&driver->lock);
        if (!answered) {
            uv_async_send(&driver->wake);
            uv_sem_wait(&blocking.answered);
            collect(driver, &blocking.inbox);
        }
        for (size_t at = 0; at < query.count; at++)
            query.charges[at].outcome.receipt = unsettled[at];
    }
    uv_sem_destroy(&blocking.answered);
}
