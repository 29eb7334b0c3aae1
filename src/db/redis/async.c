/* An EVAL waits in `waiting` until its server is ready, and returns there whenever it must be sent again. It
 * is in `all`, oldest first, until its `done` has run. One that times out on a live connection stays
 * allocated until its reply comes, since replies are matched by their order. */
#include "db/redis/async.h"

#include <assert.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/digest.h"
#include "config/arena.h"
#include "db/redis/resp.h"
#include "db/redis/topology.h"
#include "db/stall_timeout.h"

enum { SCRIPTS_MOST = 64, BYTES_MOST = 64 << 20, PROMPT_TRIES = 4, TRY_AGAIN_MS = 10 };

struct script {
    const char *source;
    char sha[2 * SHA_DIGEST_LENGTH + 1];
};

struct redis_async {
    struct redis_env env;
    struct arena *arena; /* for its settings */
    struct redis_topology *topology;
    struct list all, waiting;
    size_t bytes;
    uv_timer_t timer;
    struct stall_timeout stall_timeout;
    bool polled_again; /* at the sockets, since the oldest EVAL fell due */
    bool met_crossslot;
    size_t script_count;
    struct script scripts[SCRIPTS_MOST];
};

struct pending {
    struct redis_request request; /* `queued` is in `waiting`, or in its server's queue */
    struct list by_age;
    struct redis_async *async;
    redis_done *done; /* NULL once it has run */
    void *context;

    const struct script *script;
    size_t arg_count;
    struct buf args; /* as they are sent, from the number of keys on */
    unsigned slot, tries;
    bool with_source;
    uint64_t began_ms, not_before_ms;
    struct redis_server *server; /* while it is in that queue */
    struct redirect *redirect;
};

/* An ASK redirection: the slot is moving, and this EVAL's keys have moved already. */
struct redirect {
    struct endpoint endpoint;
    struct redis_request asking;
};

static uint64_t now_ms(const struct redis_async *async)
{
    return uv_now(async->env.net->loop);
}

static struct pending *pending_of(struct redis_request *request)
{
    return CONTAINER_OF(request, struct pending, request);
}

/* These two need an EVAL to be under way. */

static uint64_t first_began_ms(const struct redis_async *async)
{
    return CONTAINER_OF(async->all.next, struct pending, by_age)->began_ms;
}

static struct pending *take_oldest(struct redis_async *async)
{
    return CONTAINER_OF(list_shift(&async->all), struct pending, by_age);
}

static void pending_free(struct pending *pending)
{
    assert(!pending->server);
    pending->async->bytes -= pending->args.cap;
    list_remove(&pending->request.queued);
    buf_fini(&pending->args);
    free(pending->redirect);
    free(pending);
}

/* Takes over `reply`. */
static void finish(struct pending *pending, redisReply *reply, const char *failure)
{
    assert(pending->done && !reply != !failure);
    redis_done *done = pending->done;
    void *context = pending->context;
    pending->done = NULL;
    list_remove(&pending->by_age);
    if (!pending->server)
        pending_free(pending);
    struct redis_answer answer = {reply, failure};
    done(context, &answer);
    freeReplyObject(answer.reply);
}

static void enqueue(struct pending *pending)
{
    list_append(&pending->async->waiting, &pending->request.queued);
    task_queue(&pending->async->env.dispatch, &pending->async->env.net->tasks);
}

/* Replies */

static void ignore_reply(struct redis_request *request, redisReply *reply)
{
    (void)request;
    freeReplyObject(reply);
}

/* Does what an error asks for. False if sending the EVAL again would not help. */
static bool handle_error(struct pending *pending, struct redis_server *server, const char *error)
{
    struct span rest = span_of(error);
    const struct span code = span_cut(&rest, ' ');
    struct endpoint endpoint;
    if (span_equal(code, SPAN("NOSCRIPT"))) {
        pending->with_source = true;
        return true;
    }
    free(pending->redirect);
    pending->redirect = NULL;
    if (span_equal(code, SPAN("MOVED")) && redis_redirection(rest, server, &endpoint)) {
        redis_topology_moved(pending->async->topology, pending->slot, &endpoint);
    } else if (span_equal(code, SPAN("ASK")) && redis_redirection(rest, server, &endpoint)) {
        pending->redirect = malloc(sizeof *pending->redirect);
        if (pending->redirect)
            *pending->redirect = (struct redirect){endpoint, {.replied = ignore_reply}};
    } else if (span_equal(code, SPAN("LOADING")) || span_equal(code, SPAN("BUSY")) ||
               span_equal(code, SPAN("MASTERDOWN")) || strstr(error, "READONLY ")) {
        redis_server_reconnect(server, error);
    } else {
        /* A primary on the smaller side of a partition says so, and the topology's source may be cut off with
         * it. */
        if (span_equal(code, SPAN("CLUSTERDOWN")) || strstr(error, "NOREPLICAS "))
            redis_topology_doubt(pending->async->topology);
        return span_equal(code, SPAN("TRYAGAIN"));
    }
    return true;
}

static void on_reply(struct redis_request *request, redisReply *reply)
{
    struct pending *pending = pending_of(request);
    struct redis_server *server = pending->server;
    const char *error = reply ? resp_error(reply) : NULL;
    pending->server = NULL;
    if (!pending->done) {
        pending_free(pending);
    } else if (reply && !error) {
        finish(pending, reply, NULL);
        return;
    } else if (!reply || handle_error(pending, server, error)) {
        if (++pending->tries > PROMPT_TRIES)
            pending->not_before_ms = now_ms(pending->async) + TRY_AGAIN_MS;
        enqueue(pending);
    } else {
        struct error failure;
        pending->async->met_crossslot |= strstr(error, "CROSSSLOT") != NULL;
        error_format(&failure, "the store at %s answers: %s", server->name, error);
        finish(pending, NULL, failure.text);
    }
    freeReplyObject(reply);
}

/* Sending */

static void transmit(struct pending *pending, struct redis_server *server)
{
    assert(pending->done && !pending->server);
    if (pending->redirect)
        resp_add_command(redis_server_ask(server, &pending->redirect->asking), "ASKING");
    list_remove(&pending->request.queued);
    pending->server = server;
    struct buf *out = redis_server_ask(server, &pending->request);
    if (pending->script) {
        resp_add_count(out, 3 + pending->arg_count);
        resp_add_arg(out, pending->with_source ? SPAN("EVAL") : SPAN("EVALSHA"));
        resp_add_arg(out, span_of(pending->with_source ? pending->script->source : pending->script->sha));
    } else {
        resp_add_count(out, pending->arg_count - 1);
    }
    buf_add(out, buf_span(&pending->args));
}

static struct redis_server *destination(const struct pending *pending)
{
    struct redis_topology *topology = pending->async->topology;
    return pending->redirect ? redis_topology_server(topology, &pending->redirect->endpoint)
                             : redis_topology_route(topology, pending->slot);
}

static const char *trouble_of(const struct pending *pending)
{
    const struct redis_server *server = destination(pending);
    if (server)
        return server->down ? server->trouble.text : NULL;
    return redis_topology_trouble(pending->async->topology, pending->slot);
}

static void on_timer(uv_timer_t *timer);

static void wake_by(struct redis_async *async, uint64_t due_ms)
{
    const uint64_t in_ms = due_ms > now_ms(async) ? due_ms - now_ms(async) : 1;
    if (!uv_is_active((uv_handle_t *)&async->timer) || uv_timer_get_due_in(&async->timer) > in_ms)
        uv_timer_start(&async->timer, on_timer, in_ms, 0);
}

/* Failures are left to the timer, so that a `done` that sends again cannot keep the loop from waiting. */
static void dispatch(struct task *task)
{
    struct redis_async *async = CONTAINER_OF(task, struct redis_async, env.dispatch);
    LIST_EACH (member, &async->waiting) {
        struct pending *pending = CONTAINER_OF(member, struct pending, request.queued);
        struct redis_server *server = destination(pending);
        if (pending->not_before_ms > now_ms(async))
            wake_by(async, pending->not_before_ms);
        else if (server && server->ready)
            transmit(pending, server);
        else if (trouble_of(pending))
            wake_by(async, 0);
    }
    if (!list_empty(&async->all))
        wake_by(async, stall_timeout_next(&async->stall_timeout, first_began_ms(async)));
}

/* Time */

static void fail_unroutable(struct redis_async *async)
{
    struct list waiting;
    list_move(&waiting, &async->waiting);
    for (struct list *member; (member = list_shift(&waiting));) {
        struct pending *pending = CONTAINER_OF(member, struct pending, request.queued);
        const char *trouble = trouble_of(pending);
        if (trouble)
            finish(pending, NULL, trouble);
        else
            list_append(&async->waiting, member);
    }
}

static void time_out(struct pending *pending)
{
    struct redis_server *server = pending->server ? pending->server : destination(pending);
    if (!server)
        redis_topology_overdue(pending->async->topology);
    else if (now_ms(pending->async) - server->heard_ms >= pending->async->env.timeout_ms / 2)
        redis_server_overdue(server);
    const char *trouble = trouble_of(pending);
    finish(pending, NULL, trouble ? trouble : "the store does not answer in time");
}

static bool any_overdue(const struct redis_async *async)
{
    return !list_empty(&async->all) &&
           stall_timeout_due(&async->stall_timeout, first_began_ms(async)) <= now_ms(async);
}

/* Timers run before input is read. If this process stalled, the replies may be waiting in the sockets, so
 * nothing times out until the loop has polled once more. */
static void on_timer(uv_timer_t *timer)
{
    struct redis_async *async = timer->data;
    stall_timeout_tick(&async->stall_timeout, now_ms(async));
    while (async->polled_again && any_overdue(async))
        time_out(take_oldest(async));
    async->polled_again = any_overdue(async);
    fail_unroutable(async);
    task_queue(&async->env.dispatch, &async->env.net->tasks);
}

/* The interface */

static const struct script *find_script(struct redis_async *async, const char *source)
{
    for (size_t i = 0; i < async->script_count; i++)
        if (async->scripts[i].source == source)
            return &async->scripts[i];
    uint8_t sha[SHA_DIGEST_LENGTH];
    if (async->script_count == SCRIPTS_MOST || !SHA1((const uint8_t *)source, strlen(source), sha))
        return NULL;
    struct script *script = &async->scripts[async->script_count++];
    script->source = source;
    hex_format(script->sha, sha, sizeof sha);
    return script;
}

static struct buf encode_args(const struct redis_eval *eval)
{
    enum { FRAMING_BYTES = 16 };
    struct buf args = {0};
    size_t bytes = FRAMING_BYTES;
    for (size_t i = 0; i < eval->arg_count; i++)
        bytes += eval->args[i].len + FRAMING_BYTES;
    buf_reserve(&args, bytes);
    char number[U64_DIGITS];
    if (eval->script)
        resp_add_arg(&args, (struct span){number, (size_t)(put_u64(number, eval->key_count) - number)});
    for (size_t i = eval->script ? 0 : 1; i < eval->arg_count; i++)
        resp_add_arg(&args, eval->args[i]);
    return args;
}

bool redis_async_send(struct redis_async *async, const struct redis_eval *eval, redis_done *done,
                      void *context)
{
    assert(eval->key_count > 0 && eval->key_count <= eval->arg_count);
    const struct script *script = eval->script ? find_script(async, eval->script) : NULL;
    if ((eval->script && !script) || async->bytes >= BYTES_MOST)
        return false;
    struct pending *new = malloc(sizeof *new);
    if (!new)
        return false;
    *new = (struct pending){
        .request.replied = on_reply,
        .async = async,
        .done = done,
        .context = context,
        .script = script,
        .arg_count = eval->arg_count,
        .args = encode_args(eval),
        .slot = redis_slot(eval->args[0]),
        .began_ms = now_ms(async),
    };
    async->bytes += new->args.cap;
    enqueue(new);
    if (new->args.failed) {
        pending_free(new);
        return false;
    }
    stall_timeout_tick(&async->stall_timeout, new->began_ms);
    list_append(&async->all, &new->by_age);
    return true;
}

bool redis_async_has_slots(const struct redis_async *async)
{
    return async->met_crossslot || redis_topology_is_cluster(async->topology);
}

static bool is_listed(const struct redis_topology *topology, const struct buf *slots, unsigned slot)
{
    const unsigned *listed = (const unsigned *)(void *)slots->ptr;
    for (size_t i = slots->len / sizeof slot; i-- > 0;)
        if (redis_topology_route(topology, listed[i]) == redis_topology_route(topology, slot))
            return true;
    return false;
}

void redis_async_list_primaries(const struct redis_async *async, struct buf *slots)
{
    for (unsigned slot = 0; slot < REDIS_SLOTS; slot++)
        if (!is_listed(async->topology, slots, slot))
            buf_add(slots, (struct span){(const char *)&slot, sizeof slot});
}

bool redis_async_is_down(const struct redis_async *async, struct span key)
{
    return redis_topology_trouble(async->topology, redis_slot(key)) != NULL;
}

bool redis_async_is_failing(const struct redis_async *async)
{
    return redis_topology_is_failing(async->topology);
}

void redis_async_log_outages(struct redis_async *async)
{
    async->env.logs = true;
}

static void on_change(struct redis_env *env)
{
    struct redis_async *async = CONTAINER_OF(env, struct redis_async, env);
    redis_topology_review(async->topology);
    task_queue(&async->env.dispatch, &env->net->tasks);
}

static bool keep_text(struct arena *arena, const char **text)
{
    return !*text || (*text = arena_copy(arena, span_of(*text)));
}

bool redis_settings_keep(struct store_settings *settings, struct arena *arena)
{
    struct store_node *nodes = arena ? arena_alloc(arena, settings->node_count, sizeof *nodes) : NULL;
    bool kept = nodes != NULL;
    for (size_t i = 0; kept && i < settings->node_count; i++) {
        nodes[i] = settings->nodes[i];
        kept = keep_text(arena, &nodes[i].host);
    }
    settings->nodes = nodes;
    const char **texts[] = {
        &settings->trust.ca_path, &settings->trust.server_name, &settings->user,   &settings->password,
        &settings->sentinel_user, &settings->sentinel_password, &settings->master, &settings->prefix};
    for (size_t i = 0; kept && i < COUNT_OF(texts); i++)
        kept = keep_text(arena, texts[i]);
    return kept;
}

static bool start(struct redis_async *async, const struct store_settings *settings, struct error *error)
{
    struct redis_env *env = &async->env;
    env->timeout_ms = (uint32_t)divide_up(settings->timeout_ns, NS_PER_MS);
    async->stall_timeout.timeout = env->timeout_ms;
    env->changed = on_change;
    if (settings->tls) {
        env->tls = tls_client_new(settings->trust.ca_path, settings->trust.verify, error);
        if (!env->tls)
            return false;
    }
    env->settings = *settings;
    async->arena = arena_new();
    if (asprintf(&env->probe_key, "%s:format", settings->prefix) < 0)
        env->probe_key = NULL;
    env->net = net_new(async->timer.loop);
    if (env->net && env->probe_key && redis_settings_keep(&env->settings, async->arena))
        async->topology = redis_topology_new(env);
    return async->topology || error_set(error, "out of memory");
}

struct redis_async *redis_async_new(uv_loop_t *loop, const struct store_settings *settings,
                                    struct error *error)
{
    struct redis_async *async = calloc(1, sizeof *async);
    if (!async) {
        error_format(error, "out of memory");
        return NULL;
    }
    list_init(&async->all);
    list_init(&async->waiting);
    task_init(&async->env.dispatch, dispatch);
    uv_timer_init(loop, &async->timer);
    async->timer.data = async;
    uv_update_time(loop);
    if (start(async, settings, error))
        return async;
    redis_async_free(async);
    return NULL;
}

static void free_memory(uv_handle_t *timer)
{
    struct redis_async *async = timer->data;
    tls_context_free(async->env.tls);
    arena_free(async->arena);
    free(async->env.probe_key);
    free(async);
}

void redis_async_free(struct redis_async *async)
{
    if (!async)
        return;
    redis_topology_free(async->topology);
    while (!list_empty(&async->all))
        finish(take_oldest(async), NULL, "the link to the store was closed");
    assert(async->bytes == 0 && list_empty(&async->waiting));
    list_remove(&async->env.dispatch.link);
    net_free(async->env.net);
    uv_close((uv_handle_t *)&async->timer, free_memory);
}
