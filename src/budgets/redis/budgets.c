#include "budgets/redis/budgets.h"

#include <stdlib.h>

#include "base/clock.h"
#include "budgets/redis/desk.h"
#include "budgets/redis/node.h"
#include "config/config.h"

enum { MOST_ATTEMPTS = 100, MOST_LISTED = 100000 };

struct shared {
    struct budgets budgets;
    char *prefix;
    struct redis_client *client;
    struct budget_node *node; /* NULL unless serving */
};

static struct shared *shared_of(struct budgets *budgets)
{
    return CONTAINER_OF(budgets, struct shared, budgets);
}

static bool begin(struct budget_desk *desk, struct budgets *budgets, struct error *error)
{
    return desk_begin(desk, shared_of(budgets)->client, shared_of(budgets)->prefix, 0, error);
}

static struct budget_port *open_port(struct budgets *budgets, struct uv_loop_s *loop)
{
    return budget_node_open_port(shared_of(budgets)->node, loop);
}

static bool read_budgets(struct budgets *budgets, struct weir_charge *charges, size_t count,
                         struct error *error)
{
    (void)error;
    budget_node_read(shared_of(budgets)->node, charges, count);
    return true;
}

/* The index only says where to look: the ban may have been lifted since. */
static bool visit_subject(struct budget_desk *desk, uint64_t subject, budgets_ban_visitor *visit,
                          void *context)
{
    const enum swap_result result = desk_swap(desk, &(struct swap){.subject = subject});
    const uint64_t now_ns = fleet_state_time(desk->fleet).steady_ns;
    EACH_ITEM (const struct line, line, desk->ledger.lines) {
        const struct budget *ban = &line->budget;
        if (result == SWAP_DIFFERS && line->rule->limit.kind == BUDGET_BAN && ban->at_ns > now_ns)
            visit(context, &(struct weir_ban){subject, ban->label, line->rule->name + 1, ban->at_ns - now_ns,
                                              ban->units});
    }
    return result != SWAP_FAILED;
}

static bool each_ban(struct budgets *budgets, budgets_ban_visitor *visit, void *context, struct error *error)
{
    struct budget_desk desk;
    bool ok = begin(&desk, budgets, error);
    /* Either clock may have stepped ahead. */
    const uint64_t now_ns = MIN(desk.fleet.store_ns, clock_wall_ns());

    for (size_t first = 0, count = SWAPS_AT_ONCE; ok && count == SWAPS_AT_ONCE && first < MOST_LISTED;
         first += count) {
        redisReply *page = desk_run(&desk, call_to_list_bans(&desk.caller, now_ns, first));
        count = redis_count(page);
        ok = page;
        for (size_t i = 0; ok && i < count; i++)
            ok = visit_subject(&desk, redis_u64(redis_at(page, i)), visit, context);
        if (page)
            freeReplyObject(page);
    }
    desk_end(&desk);
    return ok;
}

/* A `since_ms` of 0 outranks every node, so this gets its turn however busy the subject is. */
static bool forgive(struct budget_desk *desk, uint64_t subject, bool spending_too)
{
    struct swap swap = {.subject = subject, .insists = true};
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        const enum swap_result result = desk_swap(desk, &swap);
        if (result == SWAP_DONE || result == SWAP_FAILED)
            return result == SWAP_DONE;
        if (result == SWAP_RESERVED)
            continue;
        ledger_forgive(&desk->ledger, spending_too);
        if (!desk_draft(desk, &swap))
            return false;
    }
    return error_set(desk->error, "the subject's budgets kept changing; try again");
}

/* Other gateways find out within a lease's term; this one need not wait. */
static void refresh(struct budgets *budgets, uint64_t subject)
{
    struct budget_node *node = shared_of(budgets)->node;
    if (!node)
        return;
    pthread_mutex_lock(&node->lock);
    engine_refresh(node->engine, subject);
    pthread_mutex_unlock(&node->lock);
}

static bool lift(struct budgets *budgets, uint64_t subject, struct error *error)
{
    struct budget_desk desk;
    const bool ok = begin(&desk, budgets, error) && forgive(&desk, subject, false);
    refresh(budgets, subject);
    desk_end(&desk);
    return ok;
}

static bool reset(struct budgets *budgets, struct span subject, struct error *error)
{
    struct budget_desk desk;
    bool ok = begin(&desk, budgets, error);
    if (ok) {
        const uint64_t number = weir_subject(desk.limiter, subject.ptr, subject.len);
        ok = forgive(&desk, number, true);
        refresh(budgets, number);
    }
    desk_end(&desk);
    return ok;
}

static struct budgets_stats stats(struct budgets *budgets)
{
    struct budget_node *node = shared_of(budgets)->node;
    if (!node)
        return (struct budgets_stats){0};
    pthread_mutex_lock(&node->lock);
    struct budgets_stats result = engine_stats(node->engine).budgets;
    result.failing |= node->link_is_failing || node->file.failing;
    result.failures += node->file.failures;
    pthread_mutex_unlock(&node->lock);
    return result;
}

static void close_budgets(struct budgets *budgets)
{
    struct shared *shared = shared_of(budgets);
    budget_node_free(shared->node);
    free(shared->prefix);
    free(shared);
}

struct budgets *redis_budgets_open(const struct config *config, struct redis_client *client, bool serving,
                                   struct error *error)
{
    static const struct budgets_ops ops = {open_port, read_budgets, each_ban,     lift,
                                           reset,     stats,        close_budgets};

    struct shared *shared = calloc(1, sizeof *shared);
    if (!shared || !(shared->prefix = strdup(config->store.prefix))) {
        free(shared);
        error_format(error, "out of memory");
        return NULL;
    }
    shared->budgets.ops = &ops;
    shared->client = client;
    if (serving && !(shared->node = budget_node_new(config, shared->prefix, error))) {
        close_budgets(&shared->budgets);
        return NULL;
    }
    shared->budgets.limiter = serving ? shared->node->limiter : NULL;
    return &shared->budgets;
}
