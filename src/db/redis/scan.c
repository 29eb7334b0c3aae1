#include "db/redis/scan.h"

#include <inttypes.h>

enum { KEYS_LOOKED_AT = 1000 }; /* by one SCAN */

struct scan {
    struct redis_keyspace *keyspace;
    const char *glob;
    redis_names_visitor *visit;
    void *context;
    struct error *error;
};

/* Begins a command for a slot's server, which it finds by some text that has the slot. */
static struct redis_args command_for(unsigned slot, struct span name)
{
    char text[U64_DIGITS];
    struct span route = {text, 0};
    for (uint64_t number = 0; !route.len || redis_slot(route) != slot; number++)
        route.len = (size_t)(put_u64(text, number) - text);
    struct redis_args args = {0};
    redis_args_add(&args, route);
    args.key_count = 1;
    redis_args_add(&args, name);
    return args;
}

static void add_key(struct redis_args *args, const char *prefix, const char *name)
{
    buf_printf(&args->bytes, "%s:%s", prefix, name);
    redis_args_end(args);
}

static bool visit_page(const struct scan *scan, const redisReply *keys)
{
    const size_t skipped = strlen(scan->keyspace->prefix) + 1;
    for (size_t at = 0; at < redis_count(keys);) {
        const char *names[REDIS_NAMES_AT_ONCE];
        size_t count = 0;
        for (; at < redis_count(keys) && count < REDIS_NAMES_AT_ONCE; at++)
            if (redis_span(redis_at(keys, at)).len > skipped)
                names[count++] = redis_span(redis_at(keys, at)).ptr + skipped;
        if (count && !scan->visit(scan->context, names, count))
            return false;
    }
    return true;
}

static bool scan_server(const struct scan *scan, unsigned slot)
{
    uint64_t cursor = 0;
    bool ok;
    do {
        struct redis_args args = command_for(slot, SPAN("SCAN"));
        redis_args_add_u64(&args, cursor);
        redis_args_add(&args, SPAN("MATCH"));
        add_key(&args, scan->keyspace->prefix, scan->glob);
        redis_args_add(&args, SPAN("COUNT"));
        redis_args_add_u64(&args, KEYS_LOOKED_AT);
        redisReply *reply = redis_keyspace_run(scan->keyspace, NULL, &args, scan->error);
        cursor = redis_u64(redis_at(reply, 0));
        ok = reply && visit_page(scan, redis_at(reply, 1));
        freeReplyObject(reply);
    } while (ok && cursor);
    return ok;
}

/* SCAN misses keys that move between a cluster's nodes, and its cursor means nothing to a server that has
 * taken another's place. So the layout must be the same after a scan as before. */
struct layout {
    struct buf text; /* each primary's id for our connection, and its node's id, epoch and slots */
    uint64_t slots;  /* how many they hold */
    bool is_moving;
};

static const redisReply *hello_field(const redisReply *hello, struct span name)
{
    size_t at = 0;
    while (at < redis_count(hello) && !span_equal(redis_span(redis_at(hello, at)), name))
        at += 2;
    return redis_at(hello, at + 1);
}

/* A line of CLUSTER NODES is: id, address, flags, primary, ping, pong, epoch, link, and then any number of
 * FIRST-LAST, SLOT, or [a slot that is moving]. */
static void add_node_if_myself(struct layout *layout, struct span line)
{
    enum { ID, FLAGS = 2, EPOCH = 6, FIELDS = 8 };
    struct span fields[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = span_cut(&line, ' ');
    if (!span_starts(fields[FLAGS], SPAN("myself")))
        return;
    buf_printf(&layout->text, "%.*s %.*s %.*s\n", SPAN_ARG(fields[ID]), SPAN_ARG(fields[EPOCH]),
               SPAN_ARG(line));
    while (line.len) {
        struct span range = span_cut(&line, ' ');
        uint64_t first = 0, last = 0;
        if (span_to_u64(span_cut(&range, '-'), &first))
            layout->slots += span_to_u64(range, &last) ? last - first + 1 : 1;
        else
            layout->is_moving = true;
    }
}

static bool add_node(const struct scan *scan, unsigned slot, struct layout *layout)
{
    struct redis_args args = command_for(slot, SPAN("CLUSTER"));
    redis_args_add(&args, SPAN("NODES"));
    redisReply *nodes = redis_keyspace_run(scan->keyspace, NULL, &args, scan->error);
    if (!nodes)
        return false;
    for (struct span lines = redis_span(nodes); lines.len;)
        add_node_if_myself(layout, span_cut(&lines, '\n'));
    freeReplyObject(nodes);
    return true;
}

static bool add_server(const struct scan *scan, unsigned slot, struct layout *layout)
{
    struct redis_args args = command_for(slot, SPAN("HELLO"));
    redisReply *hello = redis_keyspace_run(scan->keyspace, NULL, &args, scan->error);
    if (!hello)
        return false;
    buf_printf(&layout->text, "%" PRIu64 "\n", redis_u64(hello_field(hello, SPAN("id"))));
    const bool is_node = span_equal(redis_span(hello_field(hello, SPAN("mode"))), SPAN("cluster"));
    freeReplyObject(hello);
    if (is_node)
        return add_node(scan, slot, layout);
    layout->slots = REDIS_SLOTS;
    return true;
}

/* Fails unless these primaries hold every slot, and none is moving. */
static bool read_layout(const struct scan *scan, const unsigned *primaries, size_t count,
                        struct layout *layout)
{
    for (size_t i = 0; i < count; i++)
        if (!add_server(scan, primaries[i], layout))
            return false;
    if (layout->text.failed)
        return error_set(scan->error, "out of memory");
    if (layout->is_moving || layout->slots != REDIS_SLOTS)
        return error_set(scan->error, "the cluster is moving a slot, so keys could be missed; try again "
                                      "when it has finished");
    return true;
}

bool redis_keyspace_scan(struct redis_keyspace *keyspace, const char *glob, redis_names_visitor *visit,
                         void *context, struct error *error)
{
    const struct scan scan = {keyspace, glob, visit, context, error};
    struct buf slots = {0};
    struct layout before = {0}, after = {0};
    redis_client_list_primaries(keyspace->client, &slots);
    const unsigned *primaries = (void *)slots.ptr; /* a slot of each */
    const size_t count = slots.len / sizeof *primaries;
    bool ok =
        slots.failed ? error_set(error, "out of memory") : read_layout(&scan, primaries, count, &before);
    for (size_t i = 0; ok && i < count; i++)
        ok = scan_server(&scan, primaries[i]);
    ok = ok && read_layout(&scan, primaries, count, &after);
    if (ok && !span_equal(buf_span(&before.text), buf_span(&after.text)))
        ok = error_set(error, "a slot moved or a connection to the store broke, so keys could have been "
                              "missed; try again");
    buf_fini(&after.text);
    buf_fini(&before.text);
    buf_fini(&slots);
    return ok;
}

struct clearing {
    struct redis_keyspace *keyspace;
    bool has_slots;
    struct error *error;
};

static bool unlink_together(const struct clearing *clearing, const char *const *names, size_t count)
{
    const char *prefix = clearing->keyspace->prefix;
    struct redis_args args = {0};
    redis_args_add_key(&args, prefix, names[0]);
    redis_args_add(&args, SPAN("UNLINK"));
    for (size_t i = 0; i < count; i++)
        add_key(&args, prefix, names[i]);
    return redis_keyspace_run_u64(clearing->keyspace, NULL, &args, &(uint64_t){0}, clearing->error);
}

static bool unlink_names(void *context, const char *const *found, size_t found_count)
{
    struct clearing *clearing = context;
    const char *names[REDIS_NAMES_AT_ONCE];
    size_t count = 0;
    for (size_t i = 0; i < found_count; i++)
        if (strcmp(found[i], "format") != 0)
            names[count++] = found[i];
    if (count && !clearing->has_slots) {
        if (unlink_together(clearing, names, count))
            return true;
        if (!strstr(clearing->error->text, "CROSSSLOT"))
            return false;
        clearing->has_slots = true;
    }
    for (size_t i = 0; i < count; i++)
        if (!unlink_together(clearing, &names[i], 1))
            return false;
    return true;
}

bool redis_keyspace_clear(struct redis_keyspace *keyspace, struct error *error)
{
    struct clearing clearing = {.keyspace = keyspace, .error = error};
    return redis_keyspace_scan(keyspace, "*", unlink_names, &clearing, error);
}
