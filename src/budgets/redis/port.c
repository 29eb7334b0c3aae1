/* The ways in to a node's engine from other threads. */
#include <stdlib.h>

#include "budgets/redis/node.h"

struct port {
    struct budget_port port;
    struct budget_node *node;
    struct inbox inbox;
    uv_async_t answered;
    uv_idle_t turn_ended; /* the node's thread is woken once for all that a turn of the loop has asked */
};

static struct port *enter(struct budget_port *public)
{
    struct port *port = CONTAINER_OF(public, struct port, port);
    pthread_mutex_lock(&port->node->lock);
    return port;
}

static void on_turn_ended(uv_idle_t *idle)
{
    uv_idle_stop(idle);
    uv_async_send(&CONTAINER_OF(idle, struct port, turn_ended)->node->wake);
}

static void leave(struct port *port)
{
    const bool urgent = engine_is_urgent(port->node->engine);
    budget_node_unlock(port->node);
    if (urgent)
        uv_idle_start(&port->turn_ended, on_turn_ended);
}

static bool decide(struct budget_port *public, struct budget_query *query, struct weir_time now)
{
    struct port *port = enter(public);
    const bool answered = engine_decide(port->node->engine, query, &port->inbox, now);
    leave(port);
    return answered;
}

static void cancel(struct budget_port *public, struct budget_query *query)
{
    struct port *port = enter(public);
    engine_cancel(port->node->engine, query, weir_now());
    leave(port);
}

static void settle(struct budget_port *public, struct weir_charge *charge, uint64_t cost,
                   struct weir_time now)
{
    struct port *port = enter(public);
    engine_settle(port->node->engine, charge, cost, now);
    leave(port);
}

static struct budget_query *collect(struct budget_node *node, struct inbox *inbox)
{
    pthread_mutex_lock(&node->lock);
    struct budget_query *query = engine_collect(inbox);
    pthread_mutex_unlock(&node->lock);
    return query;
}

/* One at a time, since acting on one answer may cancel the next. */
static void on_answered(uv_async_t *async)
{
    struct port *port = CONTAINER_OF(async, struct port, answered);
    for (struct budget_query *query; (query = collect(port->node, &port->inbox));)
        query->answered(query);
}

static void wake_port(struct inbox *inbox)
{
    uv_async_send(&CONTAINER_OF(inbox, struct port, inbox)->answered);
}

static void free_port(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct port, answered));
}

static void close_answered(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct port, turn_ended)->answered, free_port);
}

static void close_port(struct budget_port *public)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(public, struct port, port)->turn_ended, close_answered);
}

static bool is_ready(struct budget_port *public)
{
    struct budget_node *node = CONTAINER_OF(public, struct port, port)->node;
    pthread_mutex_lock(&node->lock);
    const bool knows_fleet = engine_clock(node->engine)->is_set;
    pthread_mutex_unlock(&node->lock);
    return knows_fleet;
}

struct budget_port *budget_node_open_port(struct budget_node *node, uv_loop_t *loop)
{
    struct port *port = malloc(sizeof *port);
    if (!port)
        return NULL;
    *port = (struct port){
        .port = {decide, cancel, settle, close_port, is_ready}, .node = node, .inbox.wake = wake_port};
    list_init(&port->inbox.answers);
    if (uv_async_init(loop, &port->answered, on_answered) != 0) {
        free(port);
        return NULL;
    }
    uv_idle_init(loop, &port->turn_ended);
    return &port->port;
}

struct reading {
    struct inbox inbox;
    uv_sem_t answered;
};

static void wake_reader(struct inbox *inbox)
{
    uv_sem_post(&CONTAINER_OF(inbox, struct reading, inbox)->answered);
}

void budget_node_read(struct budget_node *node, struct weir_charge *charges, size_t count)
{
    struct reading reading = {.inbox.wake = wake_reader};
    list_init(&reading.inbox.answers);
    uv_sem_init(&reading.answered, 0);

    for (size_t done = 0; done < count; done += WEIR_MAX_CHARGES) {
        struct budget_query query = {.charges = charges + done, .count = MIN(count - done, WEIR_MAX_CHARGES)};
        pthread_mutex_lock(&node->lock);
        const bool answered = engine_decide(node->engine, &query, &reading.inbox, weir_now());
        pthread_mutex_unlock(&node->lock);
        if (answered)
            continue;
        uv_async_send(&node->wake);
        uv_sem_wait(&reading.answered);
        collect(node, &reading.inbox);
    }
    uv_sem_destroy(&reading.answered);
}
