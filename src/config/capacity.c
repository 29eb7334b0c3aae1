#include "config/capacity.h"

#include <stdio.h>

#include "config/sections.h"

#define DEFAULT_WAIT_NS (10 * NS_PER_S)
#define LONGEST_WAIT_NS (3600 * NS_PER_S)
#define LEAST_INTERVAL_NS NS_PER_US

static bool read_requests(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct capacity *capacity = setting->into;
    uint64_t requests = 0;
    capacity->is_auto = node_is_word(r, node, "auto");
    if (!capacity->is_auto && !read_number(r, node, 1, CAPACITY_MOST_REQUESTS, &requests))
        return reader_fail(r, node, "write auto, or a number from 1 to %d; a rate goes in a map: {rate: 5/s}",
                           CAPACITY_MOST_REQUESTS);
    capacity->requests = (uint32_t)requests;
    return true;
}

static bool read_pace(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct rate *rate = setting->into;
    struct span text;
    struct error why;
    if (!read_text(r, node, &text))
        return false;
    if (!rate_parse(text, rate, &why))
        return reader_fail(r, node, "%s", why.text);
    if (rate->count == 0 || rate->period_ns / rate->count < LEAST_INTERVAL_NS)
        return reader_fail(r, node, "write a rate above 0, and of at most 1M/s");
    return rate->period_ns / rate->count <= 24 * LONGEST_WAIT_NS ||
           reader_fail(r, node, "this is too slow for requests to wait for; write at least 1/day");
}

static bool read_weights(struct reader *r, const struct node *node, const struct setting *setting)
{
    uint32_t *weights = setting->into;
    if (!expect_map(r, node, "{production: 10}"))
        return false;
    NODE_EACH (entry, node) {
        const struct tier *tier = find_tier(r, entry->name_place, entry->name, entry->name);
        uint64_t weight;
        if (!tier || !read_number(r, entry, 1, CAPACITY_MOST_WEIGHT, &weight))
            return false;
        weights[tier->index] = (uint32_t)weight;
    }
    return true;
}

static struct capacity *read_terms(struct reader *r, const struct node *node)
{
    struct capacity *capacity = reader_alloc(r, node, 1, sizeof *capacity);
    uint32_t *weights = reader_alloc(r, node, r->config->tier_count, sizeof *weights);
    if (!capacity || !weights)
        return NULL;
    for (size_t i = 0; i < r->config->tier_count; i++)
        weights[i] = 1;
    *capacity = (struct capacity){.name = "default", .wait_ns = DEFAULT_WAIT_NS, .weights = weights};
    const struct setting table[] = {
        SETTING("requests", read_requests, capacity),
        SETTING("rate", read_pace, &capacity->rate),
        RANGED("wait", read_duration, &capacity->wait_ns, 0, LONGEST_WAIT_NS),
        SETTING("weights", read_weights, weights),
        {0},
    };
    if (!(node->kind == NODE_MAP ? read_settings(r, node, table) : read_requests(r, node, table)))
        return NULL;
    if (capacity->requests || capacity->is_auto || capacity->rate.count)
        return capacity;
    reader_format(r, node, "this says nothing of how much the upstream takes; add \"requests\" or \"rate\"");
    return NULL;
}

static bool same_terms(const struct config *config, const struct capacity *a, const struct capacity *b)
{
    return a->requests == b->requests && a->is_auto == b->is_auto && a->rate.count == b->rate.count &&
           a->rate.period_ns == b->rate.period_ns && a->wait_ns == b->wait_ns &&
           memcmp(a->weights, b->weights, config->tier_count * sizeof *a->weights) == 0;
}

static bool name_is_taken(const struct reader *r, const char *name)
{
    const struct upstream_group *const *groups = (const void *)r->upstreams.ptr;
    for (size_t i = 0; i < r->upstreams.len / sizeof(void *); i++)
        if (groups[i]->capacity && strcmp(groups[i]->capacity->name, name) == 0)
            return true;
    return false;
}

static const char *choose_name(struct reader *r, const struct node *node, const struct origin *first)
{
    char address[ENDPOINT_TEXT_SIZE], name[ENDPOINT_TEXT_SIZE + PREFIX_SIZE + U64_DIGITS];
    const int len =
        snprintf(name, sizeof name, "%s%s", endpoint_format(&first->endpoint, address), first->prefix);
    for (unsigned number = 2; name_is_taken(r, name); number++)
        snprintf(name + len, sizeof name - (size_t)len, "#%u", number);
    return reader_copy(r, node, span_of(name));
}

/* Routes that name the same servers share one capacity. A route that gives those servers another figure, or
 * gives one to the top level's, gets a group and a queue of its own. */
static bool give_to_route(struct reader *r, const struct node *node, struct capacity *capacity,
                          const struct upstream_group **chosen)
{
    struct upstream_group *const *groups = (const void *)r->upstreams.ptr;
    const size_t count = r->upstreams.len / sizeof(void *);
    struct upstream_group *group = groups[(*chosen)->index];
    for (size_t i = 0; i < count; i++) {
        if (groups[i]->origins == group->origins && groups[i]->capacity &&
            same_terms(r->config, groups[i]->capacity, capacity)) {
            *chosen = groups[i];
            return true;
        }
    }
    if (group->capacity || group == r->config->upstream) {
        if (!(group = reader_alloc(r, node, 1, sizeof *group)))
            return false;
        *group = **chosen;
        *chosen = group;
        if (!add_upstream_group(r, node, group))
            return false;
    }
    capacity->name = choose_name(r, node, group->origins);
    group->capacity = capacity;
    return capacity->name != NULL;
}

bool read_capacity(struct reader *r, const struct node *node, const struct setting *setting)
{
    const struct upstream_group **chosen = setting->into;
    const bool is_top = chosen == &r->config->upstream;
    if (is_top && node_is_word(r, node, OFF_WORDS))
        return true;
    struct capacity *capacity = read_terms(r, node);
    if (!capacity)
        return false;
    if (!*chosen && is_top && !r->to_serve) /* it may come from --upstream */
        return true;
    if (!*chosen)
        return reader_fail(r, node,
                           "a capacity is an upstream's, and there is none here; put it beside \"upstream\"");
    if (!is_top)
        return give_to_route(r, node, capacity, chosen);
    ((struct upstream_group **)(void *)r->upstreams.ptr)[(*chosen)->index]->capacity = capacity;
    return true;
}

static void describe_weights(struct buf *out, const struct config *config, const struct capacity *capacity)
{
    size_t listed = 0;
    for (size_t i = 0; i < config->tier_count; i++)
        if (capacity->weights[i] != 1)
            buf_printf(out, "%s%s %u", listed++ ? ", " : "by weight: ", config->tiers[i].name.ptr,
                       capacity->weights[i]);
    if (listed == 0)
        buf_printf(out, "equally");
    else if (listed < config->tier_count)
        buf_printf(out, ", others 1");
}

void capacity_describe(struct buf *out, const struct config *config, const struct capacity *capacity)
{
    if (!capacity)
        return;
    buf_printf(out, "  capacity: ");
    if (capacity->is_auto)
        buf_printf(out, "as many requests in flight as its latency shows that it can work on");
    else if (capacity->requests)
        buf_printf(out, "%u request%s in flight", capacity->requests, capacity->requests == 1 ? "" : "s");
    if (capacity->rate.count) {
        buf_printf(out, "%s", capacity->is_auto || capacity->requests ? ", and " : "");
        rate_format(out, capacity->rate);
        buf_printf(out, " at an even pace");
    }
    buf_printf(out, "%s\n    the rest wait up to ", config->store.node_count ? ", for the whole fleet" : "");
    duration_format(out, capacity->wait_ns);
    buf_printf(out, ", and then get 503; tenants share it ");
    describe_weights(out, config, capacity);
    buf_add_char(out, '\n');
}
