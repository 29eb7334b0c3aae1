#include "db/redis/scan.h"

enum { KEYS_LOOKED_AT = 1000 }; /* by one SCAN */

struct scan {
    struct redis_keyspace *keyspace;
    const char *glob;
    redis_names_visitor *visit;
    void *context;
    struct error *error;
};

/* Some text that has this slot, with which a command finds the slot's server. */
static struct span route_to(unsigned slot, char text[U64_DIGITS])
{
    struct span route = {text, 0};
    for (uint64_t number = 0; !route.len || redis_slot(route) != slot; number++)
        route.len = (size_t)(put_u64(text, number) - text);
    return route;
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
    char text[U64_DIGITS];
    const struct span route = route_to(slot, text);
    uint64_t cursor = 0;
    bool ok;
    do {
        struct redis_args args = {0};
        redis_args_add(&args, route);
        args.key_count = 1;
        redis_args_add(&args, SPAN("SCAN"));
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

bool redis_keyspace_scan(struct redis_keyspace *keyspace, const char *glob, redis_names_visitor *visit,
                         void *context, struct error *error)
{
    const struct scan scan = {keyspace, glob, visit, context, error};
    struct buf slots = {0};
    redis_client_list_primaries(keyspace->client, &slots);
    bool ok = !slots.failed || error_set(error, "out of memory");
    for (size_t i = 0; ok && i < slots.len / sizeof(unsigned); i++)
        ok = scan_server(&scan, ((const unsigned *)(void *)slots.ptr)[i]);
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
