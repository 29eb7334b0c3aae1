/* A call waits in `waiting` until its server is ready, and returns there whenever it must be sent again. It
 * is in `calls`, oldest first, until its `done` has run. One that times out on a live connection stays
 * allocated until its reply comes, since replies are matched by their order. */
#include "db/redis/link.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/digest.h"
#include "db/redis/resp.h"
#include "db/redis/topology.h"
#include "db/vigil.h"

enum { SCRIPTS_MOST = 64, BYTES_MOST = 64 << 20, PROMPT_TRIES = 4, TRY_AGAIN_MS = 10 };

struct script {
    const char *source;
    char sha[2 * SHA_DIGEST_LENGTH + 1];
};

struct redis_link {
    struct redis_site site;
    struct redis_topology *topology;
    struct list calls, waiting;
    size_t bytes;
    uv_timer_t timer;
    struct vigil vigil;
    bool looked_again; /* at the sockets, since the oldest call fell due */
    bool met_crossslot;
    size_t script_count;
    struct script scripts[SCRIPTS_MOST];
};

struct call {
    struct redis_request request; /* `queued` is in `waiting`, or in its server's queue */
    struct list by_age;
    struct redis_link *link;
    redis_done *done; /* NULL once it has run */
    void *context;

    const struct script *script;
    size_t word_count;
    struct buf words; /* as they are sent, from the number of keys on */
    unsigned slot, tries;
    bool with_source;
    uint64_t began_ms, not_before_ms;
    struct redis_server *server; /* while it is in that queue */
    struct detour *detour;
};

/* An ASK redirection: the slot is moving, and this call's keys have gone ahead. */
struct detour {
    struct endpoint endpoint;
    struct redis_request asking;
};

static uint64_t now_ms(const struct redis_link *link)
{
    return uv_now(link->site.net->loop);
}

static struct call *call_of(struct redis_request *request)
{
    return CONTAINER_OF(request, struct call, request);
}

/* These two need a call to be under way. */

static uint64_t first_began_ms(const struct redis_link *link)
{
    return CONTAINER_OF(link->calls.next, struct call, by_age)->began_ms;
}

static struct call *take_oldest(struct redis_link *link)
{
    return CONTAINER_OF(list_shift(&link->calls), struct call, by_age);
}

static void call_free(struct call *call)
{
    call->link->bytes -= call->words.cap;
    list_remove(&call->request.queued);
    buf_fini(&call->words);
    free(call->detour);
    free(call);
}

/* Takes over `reply`. */
static void finish(struct call *call, redisReply *reply, const char *failure)
{
    redis_done *done = call->done;
    void *context = call->context;
    call->done = NULL;
    list_remove(&call->by_age);
    if (!call->server)
        call_free(call);
    struct redis_answer answer = {reply, failure};
    done(context, &answer);
    freeReplyObject(answer.reply);
}

static void enqueue(struct call *call)
{
    list_append(&call->link->waiting, &call->request.queued);
    task_queue(&call->link->site.dispatch, &call->link->site.net->tasks);
}

/* Replies */

static void ignore_reply(struct redis_request *request, redisReply *reply)
{
    (void)request;
    freeReplyObject(reply);
}

/* Does what an error asks for. False if sending the call again would not help. */
static bool remedy(struct call *call, struct redis_server *server, const char *error)
{
    struct span rest = span_of(error);
    const struct span code = span_cut(&rest, ' ');
    struct endpoint endpoint;
    if (span_equal(code, SPAN("NOSCRIPT"))) {
        call->with_source = true;
        return true;
    }
    free(call->detour);
    call->detour = NULL;
    if (span_equal(code, SPAN("MOVED")) && redis_redirection(rest, server, &endpoint)) {
        redis_topology_moved(call->link->topology, call->slot, &endpoint);
    } else if (span_equal(code, SPAN("ASK")) && redis_redirection(rest, server, &endpoint)) {
        call->detour = malloc(sizeof *call->detour);
        if (call->detour)
            *call->detour = (struct detour){endpoint, {.replied = ignore_reply}};
    } else if (span_equal(code, SPAN("LOADING")) || span_equal(code, SPAN("BUSY")) ||
               span_equal(code, SPAN("MASTERDOWN")) || strstr(error, "READONLY ")) {
        redis_server_reconnect(server, error);
    } else {
        /* A primary on the smaller side of a partition says so, and its guide may be there with it. */
        if (span_equal(code, SPAN("CLUSTERDOWN")) || strstr(error, "NOREPLICAS "))
            redis_topology_doubt(call->link->topology);
        return span_equal(code, SPAN("TRYAGAIN"));
    }
    return true;
}

static void on_reply(struct redis_request *request, redisReply *reply)
{
    struct call *call = call_of(request);
    struct redis_server *server = call->server;
    const char *error = reply ? resp_error(reply) : NULL;
    call->server = NULL;
    if (!call->done) {
        call_free(call);
    } else if (reply && !error) {
        finish(call, reply, NULL);
        return;
    } else if (!reply || remedy(call, server, error)) {
        if (++call->tries > PROMPT_TRIES)
            call->not_before_ms = now_ms(call->link) + TRY_AGAIN_MS;
        enqueue(call);
    } else {
        struct error failure;
        call->link->met_crossslot |= strstr(error, "CROSSSLOT") != NULL;
        error_format(&failure, "the store at %s answers: %s", server->name, error);
        finish(call, NULL, failure.text);
    }
    freeReplyObject(reply);
}

/* Sending */

static void transmit(struct call *call, struct redis_server *server)
{
    if (call->detour)
        resp_add_command(redis_server_ask(server, &call->detour->asking), "ASKING");
    list_remove(&call->request.queued);
    call->server = server;
    struct buf *out = redis_server_ask(server, &call->request);
    resp_add_count(out, 3 + call->word_count);
    resp_add_word(out, call->with_source ? SPAN("EVAL") : SPAN("EVALSHA"));
    resp_add_word(out, span_of(call->with_source ? call->script->source : call->script->sha));
    buf_add(out, buf_span(&call->words));
}

static struct redis_server *destination(const struct call *call)
{
    struct redis_topology *topology = call->link->topology;
    return call->detour ? redis_topology_server(topology, &call->detour->endpoint)
                        : redis_topology_route(topology, call->slot);
}

static const char *trouble_of(const struct call *call)
{
    const struct redis_server *server = destination(call);
    if (server)
        return server->down ? server->trouble.text : NULL;
    return redis_topology_trouble(call->link->topology, call->slot);
}

static void on_timer(uv_timer_t *timer);

static void wake_by(struct redis_link *link, uint64_t due_ms)
{
    const uint64_t in_ms = due_ms > now_ms(link) ? due_ms - now_ms(link) : 1;
    if (!uv_is_active((uv_handle_t *)&link->timer) || uv_timer_get_due_in(&link->timer) > in_ms)
        uv_timer_start(&link->timer, on_timer, in_ms, 0);
}

/* Failures are left to the timer, so that a `done` that sends again cannot keep the loop from waiting. */
static void dispatch(struct task *task)
{
    struct redis_link *link = CONTAINER_OF(task, struct redis_link, site.dispatch);
    LIST_EACH (member, &link->waiting) {
        struct call *call = CONTAINER_OF(member, struct call, request.queued);
        struct redis_server *server = destination(call);
        if (call->not_before_ms > now_ms(link))
            wake_by(link, call->not_before_ms);
        else if (server && server->ready)
            transmit(call, server);
        else if (trouble_of(call))
            wake_by(link, 0);
    }
    if (!list_empty(&link->calls))
        wake_by(link, vigil_next(&link->vigil, first_began_ms(link)));
}

/* Time */

static void fail_the_hopeless(struct redis_link *link)
{
    struct list waiting;
    list_move(&waiting, &link->waiting);
    for (struct list *member; (member = list_shift(&waiting));) {
        struct call *call = CONTAINER_OF(member, struct call, request.queued);
        const char *trouble = trouble_of(call);
        if (trouble)
            finish(call, NULL, trouble);
        else
            list_append(&link->waiting, member);
    }
}

static void time_out(struct call *call)
{
    struct redis_server *server = call->server ? call->server : destination(call);
    if (!server)
        redis_topology_overdue(call->link->topology);
    else if (now_ms(call->link) - server->heard_ms >= call->link->site.timeout_ms / 2)
        redis_server_overdue(server);
    const char *trouble = trouble_of(call);
    finish(call, NULL, trouble ? trouble : "the store does not answer in time");
}

static bool any_overdue(const struct redis_link *link)
{
    return !list_empty(&link->calls) && vigil_due(&link->vigil, first_began_ms(link)) <= now_ms(link);
}

/* Timers run before input is read. If it was this process that stalled, the replies are there by now, so
 * nothing times out until the loop has looked once more. */
static void on_timer(uv_timer_t *timer)
{
    struct redis_link *link = timer->data;
    vigil_look(&link->vigil, now_ms(link));
    while (link->looked_again && any_overdue(link))
        time_out(take_oldest(link));
    link->looked_again = any_overdue(link);
    fail_the_hopeless(link);
    task_queue(&link->site.dispatch, &link->site.net->tasks);
}

/* The interface */

static const struct script *find_script(struct redis_link *link, const char *source)
{
    for (size_t i = 0; i < link->script_count; i++)
        if (link->scripts[i].source == source)
            return &link->scripts[i];
    uint8_t sha[SHA_DIGEST_LENGTH];
    if (link->script_count == SCRIPTS_MOST || !SHA1((const uint8_t *)source, strlen(source), sha))
        return NULL;
    struct script *script = &link->scripts[link->script_count++];
    script->source = source;
    hex_format(script->sha, sha, sizeof sha);
    return script;
}

static struct buf encode_words(const struct redis_call *call)
{
    enum { FRAMING_BYTES = 16 };
    struct buf words = {0};
    size_t bytes = FRAMING_BYTES;
    for (size_t i = 0; i < call->word_count; i++)
        bytes += call->words[i].len + FRAMING_BYTES;
    buf_reserve(&words, bytes);
    char number[U64_DIGITS];
    resp_add_word(&words, (struct span){number, (size_t)(put_u64(number, call->key_count) - number)});
    for (size_t i = 0; i < call->word_count; i++)
        resp_add_word(&words, call->words[i]);
    return words;
}

bool redis_link_send(struct redis_link *link, const struct redis_call *call, redis_done *done, void *context)
{
    const struct script *script = find_script(link, call->script);
    struct call *new = script && link->bytes < BYTES_MOST ? malloc(sizeof *new) : NULL;
    if (!new)
        return false;
    *new = (struct call){
        .request.replied = on_reply,
        .link = link,
        .done = done,
        .context = context,
        .script = script,
        .word_count = call->word_count,
        .words = encode_words(call),
        .slot = redis_slot(call->words[0]),
        .began_ms = now_ms(link),
    };
    link->bytes += new->words.cap;
    enqueue(new);
    if (new->words.failed) {
        call_free(new);
        return false;
    }
    vigil_look(&link->vigil, new->began_ms);
    list_append(&link->calls, &new->by_age);
    return true;
}

bool redis_link_has_slots(const struct redis_link *link)
{
    return link->met_crossslot || redis_topology_is_cluster(link->topology);
}

bool redis_link_is_down(const struct redis_link *link, struct span key)
{
    return redis_topology_trouble(link->topology, redis_slot(key)) != NULL;
}

bool redis_link_is_failing(const struct redis_link *link)
{
    return redis_topology_is_failing(link->topology);
}

void redis_link_log_outages(struct redis_link *link)
{
    link->site.logs = true;
}

static void on_change(struct redis_site *site)
{
    struct redis_link *link = CONTAINER_OF(site, struct redis_link, site);
    redis_topology_review(link->topology);
    task_queue(&link->site.dispatch, &site->net->tasks);
}

static bool start(struct redis_link *link, const struct store_settings *settings, struct error *error)
{
    struct redis_site *site = &link->site;
    site->timeout_ms = (uint32_t)divide_up(settings->timeout_ns, NS_PER_MS);
    link->vigil.timeout = site->timeout_ms;
    site->changed = on_change;
    if (settings->tls) {
        site->tls = tls_client_new(settings->trust.ca_path, settings->trust.verify, error);
        if (!site->tls)
            return false;
    }
    const char *name = settings->trust.server_name;
    site->server_name = name ? strdup(name) : NULL;
    if (asprintf(&site->probe_key, "%s:format", settings->prefix) < 0)
        site->probe_key = NULL;
    site->net = net_new(link->timer.loop);
    if (site->net && site->probe_key && (!name || site->server_name))
        link->topology = redis_topology_new(site, settings);
    return link->topology || error_set(error, "out of memory");
}

struct redis_link *redis_link_new(uv_loop_t *loop, const struct store_settings *settings, struct error *error)
{
    struct redis_link *link = calloc(1, sizeof *link);
    if (!link) {
        error_format(error, "out of memory");
        return NULL;
    }
    list_init(&link->calls);
    list_init(&link->waiting);
    task_init(&link->site.dispatch, dispatch);
    uv_timer_init(loop, &link->timer);
    link->timer.data = link;
    uv_update_time(loop);
    if (start(link, settings, error))
        return link;
    redis_link_free(link);
    return NULL;
}

static void free_memory(uv_handle_t *timer)
{
    struct redis_link *link = timer->data;
    tls_context_free(link->site.tls);
    free(link->site.server_name);
    free(link->site.probe_key);
    free(link);
}

void redis_link_free(struct redis_link *link)
{
    if (!link)
        return;
    redis_topology_free(link->topology);
    while (!list_empty(&link->calls))
        finish(take_oldest(link), NULL, "the link to the store was closed");
    list_remove(&link->site.dispatch.link);
    net_free(link->site.net);
    uv_close((uv_handle_t *)&link->timer, free_memory);
}
