#include "db/redis/topology.h"

#include <assert.h>
#include <stdlib.h>

#include "base/log.h"
#include "db/redis/async.h"
#include "db/redis/resp.h"

enum {
    SERVERS_MOST = 1024,
    NOWHERE = SERVERS_MOST,
    ASK_SENTINEL_EVERY_MS = 250,
    ASK_CLUSTER_EVERY_MS = 5000,
    ASK_WHILE_FAILING_MS = 100,
    ANSWER_MS_LEAST = 1000,
};

struct redis_topology {
    struct redis_env *env;
    enum store_kind kind;
    bool kind_known;

    struct redis_server *servers[SERVERS_MOST + 1]; /* the configured ones first; NULL where one has gone */
    size_t configured, end;
    uint16_t owners[REDIS_SLOTS]; /* indexes in `servers` */
    bool owning[SERVERS_MOST + 1];
    struct error trouble; /* why a slot has no owner; empty until a query has failed */

    struct redis_request query;
    struct redis_server *asked;
    size_t source;
    bool doubts_source;
    struct deadline deadline; /* to ask, or to give up on the answer */
    uint64_t next_ask_ms;
    struct task review, prune;
};

static size_t index_of(struct redis_topology *topology, const struct endpoint *endpoint)
{
    size_t vacant = topology->end;
    for (size_t i = 0; i < topology->end; i++) {
        const struct redis_server *server = topology->servers[i];
        if (!server)
            vacant = i;
        else if (!server->is_sentinel && endpoint_equal(&server->endpoint, endpoint))
            return i;
    }
    if (vacant < NOWHERE)
        topology->servers[vacant] = redis_server_new(topology->env, false, endpoint);
    if (!topology->servers[vacant])
        return NOWHERE;
    topology->end = MAX(topology->end, vacant + 1);
    return vacant;
}

static void assign(struct redis_topology *topology, size_t first, size_t last, size_t index)
{
    for (size_t slot = first; slot <= last; slot++)
        topology->owners[slot] = (uint16_t)index;
    topology->owning[index] = true;
}

static void forget_routes(struct redis_topology *topology)
{
    memset(topology->owning, 0, sizeof topology->owning);
    assign(topology, 0, REDIS_SLOTS - 1, NOWHERE);
}

/* An address as a server gives it, where no host means the sender's own. */
static bool read_endpoint(struct span host, uint64_t port, const struct redis_server *sender,
                          struct endpoint *endpoint)
{
    if (!host.len)
        host = span_of(sender->endpoint.host);
    if (host.len >= HOST_SIZE || !port || port > UINT16_MAX)
        return false;
    for (size_t i = 0; i < host.len; i++)
        if (host.ptr[i] <= ' ' || host.ptr[i] > '~')
            return false;
    *endpoint = (struct endpoint){.port = (uint16_t)port};
    put_span(endpoint->host, host);
    return true;
}

bool redis_redirection(struct span text, const struct redis_server *sender, struct endpoint *endpoint)
{
    span_cut(&text, ' ');
    const char *colon = text.len ? memrchr(text.ptr, ':', text.len) : NULL;
    const size_t host_len = colon ? (size_t)(colon - text.ptr) : 0;
    uint64_t port;
    return colon && span_to_u64(span_skip(text, host_len + 1), &port) &&
           read_endpoint(span_take(text, host_len), port, sender, endpoint);
}

/* Answers */

/* Of an array that starts with a host and a port. */
static size_t index_named(struct redis_topology *topology, const redisReply *address)
{
    struct endpoint endpoint;
    return read_endpoint(redis_span(redis_at(address, 0)), redis_u64(redis_at(address, 1)), topology->asked,
                         &endpoint)
               ? index_of(topology, &endpoint)
               : NOWHERE;
}

static void learn_primary(struct redis_topology *topology, const redisReply *address)
{
    const size_t index = index_named(topology, address), before = topology->owners[0];
    if (index == NOWHERE) {
        error_format(&topology->trouble, "the sentinel at %s knows no primary named \"%s\"; check the URL",
                     topology->asked->name, topology->env->settings.master);
    } else if (index != before) {
        if (before != NOWHERE && topology->env->logs)
            log_warn("the store's primary is now %s", topology->servers[index]->name);
        forget_routes(topology);
        assign(topology, 0, REDIS_SLOTS - 1, index);
        topology->owning[NOWHERE] = false;
    }
}

static void learn_slots(struct redis_topology *topology, const redisReply *ranges)
{
    forget_routes(topology);
    for (size_t i = 0; i < redis_count(ranges); i++) {
        const redisReply *range = redis_at(ranges, i);
        const uint64_t last = redis_u64(redis_at(range, 1));
        if (last < REDIS_SLOTS)
            assign(topology, redis_u64(redis_at(range, 0)), last, index_named(topology, redis_at(range, 2)));
    }
    topology->owning[NOWHERE] = false;
    for (size_t slot = 0; slot < REDIS_SLOTS; slot++)
        topology->owning[NOWHERE] |= topology->owners[slot] == NOWHERE;
    error_format(&topology->trouble, "the cluster at %s has slots that no primary serves",
                 topology->asked->name);
}

static void plan_query(struct redis_topology *topology)
{
    const uint64_t usual_ms = topology->kind == STORE_SENTINEL ? ASK_SENTINEL_EVERY_MS : ASK_CLUSTER_EVERY_MS;
    /* Sources learn of a failover at different times, so keep to one while all is well. */
    topology->doubts_source |= topology->owning[NOWHERE] || redis_topology_is_failing(topology);
    deadline_set(&topology->deadline, topology->env->net,
                 topology->doubts_source ? ASK_WHILE_FAILING_MS : usual_ms);
}

static void on_answer(struct redis_request *query, redisReply *reply)
{
    struct redis_topology *topology = CONTAINER_OF(query, struct redis_topology, query);
    const char *error = reply ? resp_error(reply) : NULL;
    if (error) {
        error_format(&topology->trouble, "%s does not say where the store's data is: %s",
                     topology->asked->name, error);
    } else if (reply) {
        if (topology->kind == STORE_SENTINEL)
            learn_primary(topology, reply);
        else
            learn_slots(topology, reply);
        task_queue(&topology->prune, &topology->env->net->tasks);
    }
    freeReplyObject(reply);
    topology->asked = NULL;
    plan_query(topology);
    task_queue(&topology->env->dispatch, &topology->env->net->tasks);
}

static void prune(struct task *task)
{
    struct redis_topology *topology = CONTAINER_OF(task, struct redis_topology, prune);
    for (size_t i = topology->configured; i < topology->end; i++) {
        struct redis_server *server = topology->servers[i];
        if (server && !topology->owning[i]) {
            topology->servers[i] = NULL;
            redis_server_free(server);
        }
    }
}

/* Queries */

static struct redis_server *choose_source(struct redis_topology *topology)
{
    const size_t count = topology->kind == STORE_SENTINEL ? topology->configured : topology->end;
    bool all_down = true;
    for (size_t tried = 0; tried < count; tried++, topology->source++) {
        struct redis_server *server = topology->servers[topology->source % count];
        if (server && server->ready)
            return server;
        all_down &= !server || server->down;
    }
    if (all_down)
        topology->trouble = topology->servers[0]->trouble;
    return NULL;
}

static void ask(struct redis_topology *topology)
{
    struct net *net = topology->env->net;
    assert(!topology->asked && topology->kind != STORE_REDIS);
    if (topology->doubts_source)
        topology->source++;
    topology->doubts_source = false;
    topology->asked = choose_source(topology);
    if (!topology->asked) {
        plan_query(topology);
        task_queue(&topology->env->dispatch, &net->tasks);
        return;
    }
    struct buf *out = redis_server_ask(topology->asked, &topology->query);
    if (topology->kind == STORE_SENTINEL)
        resp_add_command(out, "SENTINEL", "get-master-addr-by-name", topology->env->settings.master);
    else
        resp_add_command(out, "CLUSTER", "SLOTS");
    topology->next_ask_ms = uv_now(net->loop) + ASK_WHILE_FAILING_MS;
    deadline_set(&topology->deadline, net, MAX(topology->env->timeout_ms, ANSWER_MS_LEAST));
}

static void on_deadline(struct deadline *deadline)
{
    struct redis_topology *topology = CONTAINER_OF(deadline, struct redis_topology, deadline);
    if (topology->asked)
        redis_server_overdue(topology->asked);
    else
        ask(topology);
}

/* A redis:// URL may name a node of a cluster. */
static void learn_kind(struct redis_topology *topology)
{
    topology->kind_known = true;
    if (topology->servers[0]->in_cluster) {
        topology->kind = STORE_CLUSTER;
        forget_routes(topology);
    }
}

static void review(struct task *task)
{
    struct redis_topology *topology = CONTAINER_OF(task, struct redis_topology, review);
    struct net *net = topology->env->net;
    if (topology->kind == STORE_REDIS && topology->servers[0]->ready)
        learn_kind(topology);
    if (topology->kind == STORE_REDIS || topology->asked)
        return;
    if (uv_now(net->loop) >= topology->next_ask_ms)
        ask(topology);
    else if (topology->deadline.due_ms > topology->next_ask_ms)
        deadline_set(&topology->deadline, net, topology->next_ask_ms - uv_now(net->loop));
}

void redis_topology_review(struct redis_topology *topology)
{
    task_queue(&topology->review, &topology->env->net->tasks);
}

void redis_topology_doubt(struct redis_topology *topology)
{
    topology->doubts_source = true;
    redis_topology_review(topology);
}

/* Routes */

bool redis_topology_is_cluster(const struct redis_topology *topology)
{
    return topology->kind == STORE_CLUSTER || !topology->kind_known;
}

struct redis_server *redis_topology_route(const struct redis_topology *topology, unsigned slot)
{
    return topology->servers[topology->owners[slot]];
}

static const char *trouble_at(const struct redis_topology *topology, size_t index)
{
    const struct redis_server *server = topology->servers[index];
    if (server)
        return server->down ? server->trouble.text : NULL;
    return topology->trouble.text[0] ? topology->trouble.text : NULL;
}

const char *redis_topology_trouble(const struct redis_topology *topology, unsigned slot)
{
    return trouble_at(topology, topology->owners[slot]);
}

bool redis_topology_is_failing(const struct redis_topology *topology)
{
    for (size_t i = 0; i < topology->end; i++)
        if (topology->owning[i] && trouble_at(topology, i))
            return true;
    return topology->owning[NOWHERE] && trouble_at(topology, NOWHERE);
}

struct redis_server *redis_topology_server(struct redis_topology *topology, const struct endpoint *endpoint)
{
    return topology->servers[index_of(topology, endpoint)];
}

void redis_topology_moved(struct redis_topology *topology, unsigned slot, const struct endpoint *endpoint)
{
    if (topology->kind == STORE_CLUSTER)
        assign(topology, slot, slot, index_of(topology, endpoint));
    redis_topology_review(topology);
}

void redis_topology_overdue(struct redis_topology *topology)
{
    if (!topology->trouble.text[0])
        error_format(&topology->trouble, "cannot use the store: %s has not said where its data is in time",
                     topology->servers[0]->name);
}

/* Life cycle */

static bool add_configured_servers(struct redis_topology *topology, const struct store_settings *settings)
{
    for (size_t i = 0; i < settings->node_count; i++) {
        struct endpoint endpoint = {.port = settings->nodes[i].port};
        put_span(endpoint.host, span_take(span_of(settings->nodes[i].host), HOST_SIZE - 1));
        topology->servers[i] = redis_server_new(topology->env, settings->kind == STORE_SENTINEL, &endpoint);
        if (!topology->servers[i])
            return false;
        topology->end = ++topology->configured;
    }
    return true;
}

struct redis_topology *redis_topology_new(struct redis_env *env)
{
    const struct store_settings *settings = &env->settings;
    struct redis_topology *topology = calloc(1, sizeof *topology);
    if (!topology)
        return NULL;
    topology->env = env;
    topology->kind = settings->kind;
    topology->kind_known = settings->kind != STORE_REDIS;
    topology->query.replied = on_answer;
    deadline_init(&topology->deadline, on_deadline);
    task_init(&topology->review, review);
    task_init(&topology->prune, prune);
    assign(topology, 0, REDIS_SLOTS - 1, settings->kind == STORE_REDIS ? 0 : NOWHERE);
    if (add_configured_servers(topology, settings))
        return topology;
    redis_topology_free(topology);
    return NULL;
}

void redis_topology_free(struct redis_topology *topology)
{
    if (!topology)
        return;
    for (size_t i = 0; i < topology->end; i++) {
        struct redis_server *server = topology->servers[i];
        topology->servers[i] = NULL;
        if (server)
            redis_server_free(server);
    }
    deadline_clear(&topology->deadline, topology->env->net);
    list_remove(&topology->review.link);
    list_remove(&topology->prune.link);
    free(topology);
}
