/* Lays the flags over the file and the file over the defaults, then reads the top level. */
#include "config/config.h"

#include <assert.h>

#include "base/file.h"
#include "base/processors.h"
#include "config/sections.h"

#define KIB UINT64_C(1024)
#define MIB (KIB << 10)
#define TIB (KIB << 30)

enum { MAX_WORKERS = 256, MAX_SESSION_COOKIES = 16, FLAG_COUNT = 7 };

/* A setting in the file replaces the whole of its entry here. */
static const char DEFAULTS[] = "listen: 127.0.0.1:8080\n"
                               "admin: 127.0.0.1:8081\n"
                               "data_dir: ./weir-data\n"
                               "memory: 256MB\n"
                               "max_head_size: 32KiB\n"
                               "max_head_fields: 100\n"
                               "max_connections: 65536\n"
                               "max_buffered: 128MiB\n"
                               "drain_timeout: 25s\n"
                               "forward_auth: x-forwarded\n"
                               "auth: optional\n"
                               "key_from: [bearer, 'header:X-API-Key']\n"
                               "address_from: x-forwarded-for\n"
                               "failed_auth: 60/min\n"
                               "preflight: 100/s\n"
                               "cost: 1\n"
                               "headers: [x-ratelimit, ietf]\n"
                               "tiers:\n"
                               "  starter:\n"
                               "    second: {token_bucket: 10/s}\n"
                               "    hour: {sliding_window: 10000/h}\n"
                               "  production:\n"
                               "    second: {token_bucket: 100/s}\n"
                               "    hour: {sliding_window: 100000/h}\n";

/* The defaults of settings that are nested, and so can be replaced one by one. */
static const struct config NESTED_DEFAULTS = {
    .timeouts = {.request_head_ns = 10 * NS_PER_S,
                 .connect_ns = 5 * NS_PER_S,
                 .response_ns = 60 * NS_PER_S,
                 .keep_alive_ns = 75 * NS_PER_S,
                 .request_body_ns = 60 * NS_PER_S,
                 .upstream_idle_ns = 30 * NS_PER_S,
                 .tunnel_ns = 3600 * NS_PER_S},
    .idempotency = IDEMPOTENCY_OPTIONAL,
    .idempotency_caps = {.keep_ns = NS_PER_S * 3600 * 24,
                         .max_reply_bytes = MIB,
                         .max_caller_bytes = TIB,
                         .max_total_bytes = 4096 * MIB},
    .store = {.trust.verify = true, .prefix = "weir", .timeout_ns = 250 * NS_PER_MS},
};

static bool read_workers(struct reader *r, const struct node *node, const struct setting *setting)
{
    return node_is_word(r, node, "auto") || read_count(r, node, setting) ||
           reader_fail(r, node, "write auto, or a number from 1 to %d", MAX_WORKERS);
}

static bool read_timeouts(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct timeouts *timeouts = setting->into;
    const struct setting table[] = {
        TIMEOUT_SETTING("request_head", &timeouts->request_head_ns),
        TIMEOUT_SETTING("connect", &timeouts->connect_ns),
        TIMEOUT_SETTING("response", &timeouts->response_ns),
        TIMEOUT_SETTING("keep_alive", &timeouts->keep_alive_ns),
        TIMEOUT_SETTING("request_body", &timeouts->request_body_ns),
        TIMEOUT_SETTING("upstream_idle", &timeouts->upstream_idle_ns),
        TIMEOUT_SETTING("tunnel", &timeouts->tunnel_ns),
        {0},
    };
    return read_settings(r, node, table);
}

static bool read_cookie_name(struct reader *r, const struct node *node, void *item)
{
    struct span *name = item;
    if (!read_text(r, node, name))
        return false;
    return !strpbrk(name->ptr, " =;,*") ||
           reader_fail(r, node, "this is not a cookie's name; write a list like [session, csrf]");
}

static bool read_session_cookies(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    config->session_cookies =
        read_array(r, node, node->kind == NODE_EMPTY, MAX_SESSION_COOKIES, read_cookie_name,
                   sizeof *config->session_cookies, &config->session_cookie_count);
    return config->session_cookies != NULL;
}

static bool read_idempotency(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    struct idempotency_caps *caps = &config->idempotency_caps;
    const struct setting table[] = {
        IDEMPOTENCY_SETTING("mode", &config->idempotency),
        DURATION_SETTING("keep", &caps->keep_ns),
        SETTING("cookies", read_session_cookies, config),
        SIZE_SETTING("max_reply", &caps->max_reply_bytes, 1, 64 * MIB),
        SIZE_SETTING("max_per_caller", &caps->max_caller_bytes, KIB, TIB),
        SIZE_SETTING("max_total", &caps->max_total_bytes, KIB, TIB),
        {0},
    };
    return node->kind == NODE_MAP ? read_settings(r, node, table) : read_choice(r, node, table);
}

/* Words that people write here must not become the names of files. */
static bool read_log(struct reader *r, const struct node *node, const struct setting *setting)
{
    const char **path = setting->into;
    bool main_log = path == &r->config->log_path;
    if (node_is_word(r, node, OFF_WORDS))
        *path = main_log ? "/dev/null" : NULL;
    else if (node_is_word(r, node, "stderr"))
        *path = main_log ? NULL : "/dev/stderr";
    else if (node_is_word(r, node, "stdout, -"))
        *path = "/dev/stdout";
    else if (node_is_word(r, node, "on, true, yes, debug, info, warn, warning, error, json, syslog"))
        return reader_fail(r, node, "this says where the log goes; write a file, stderr, stdout or off");
    else
        return read_path(r, node, setting);
    return true;
}

static bool choose_tiers(struct reader *r, const struct node *root)
{
    struct config *config = r->config;
    const struct node *tiers = node_get(root, SPAN("tiers"));
    assert(tiers && config->tiers); /* the defaults have some */
    struct place place = node_is_default(tiers) ? root->place : tiers->name_place;
    config->tiers_line = place.line;
    config->tiers_column = place.column;
    if (!config->default_tier)
        config->default_tier = config->tier_count == 1 ? config->tiers : config_tier(config, SPAN("starter"));
    if (!config->default_tier)
        return place_error(r->error, place,
                           "there are several tiers and none is the default; add default_tier: %s",
                           config->tiers[0].name.ptr);
    if (!config->anonymous_tier)
        config->anonymous_tier = config->default_tier;
    return true;
}

/* The order matters: shadow, key_from and tiers come before any limit, llm before routes, and every upstream
 * before listen. */
static bool read_root(struct reader *r, const struct node *root)
{
    struct config *c = r->config;
    unsigned on_store_failure = 0;
    uint64_t max_head_bytes = 0;
    const struct setting table[] = {
        SETTING("upstream", read_upstream, &c->upstream),
        SWITCH_SETTING("shadow", &c->shadow),
        SETTING("key_from", read_key_from, c),
        SETTING("jwt", read_jwt, c),
        SETTING("tiers", read_tiers, c),
        SETTING("limits", read_common_limits, &c->limits),
        SETTING("capacity", read_capacity, &c->upstream),
        SETTING("llm", read_llm, &c->llm),
        SETTING("routes", read_routes, c),
        SETTING("listen", read_listen, c),
        SETTING("admin", read_optional_listener, &c->admin),
        AUTH_SETTING(&c->auth),
        SETTING("default_tier", read_tier_choice, &c->default_tier),
        SETTING("anonymous_tier", read_tier_choice, &c->anonymous_tier),
        PATH_SETTING("data_dir", &c->data_dir),
        SETTING("store", read_store, &c->store),
        SETTING("trusted_proxies", read_trusted_proxies, c),
        SETTING("address_from", read_address_from, c),
        SETTING("failed_auth", read_failed_auth, &c->failed_auth),
        SETTING("preflight", read_preflight, &c->preflight),
        COST_SETTING(&c->cost),
        SETTING("cost_header", read_cost_header, &c->cost_header),
        SETTING("cost_from", read_cost_from, &c->cost_from),
        SETTING("prices", read_prices, c),
        MAX_BODY_READ_SETTING(&c->max_body_read),
        SETTING("idempotency", read_idempotency, c),
        SETTING("headers", read_header_families, &c->headers),
        SETTING("cors_origins", read_cors_origins, c),
        SETTING("support_url", read_support_url, &c->support_url),
        SETTING("time_zone", read_time_zone, &c->time_zone),
        SETTING("webhook", read_webhook, &c->webhook),
        SETTING("log", read_log, &c->log_path),
        SETTING("access_log", read_log, &c->access_log_path),
        RANGED("workers", read_workers, &c->workers, 1, MAX_WORKERS),
        SIZE_SETTING("memory", &c->memory_bytes, 16 * KIB, TIB),
        SETTING("timeouts", read_timeouts, &c->timeouts),
        RANGED("drain_timeout", read_duration, &c->timeouts.drain_ns, 0, LONGEST_TIMEOUT_NS),
        RANGED("shutdown_delay", read_duration, &c->timeouts.shutdown_delay_ns, 0, LONGEST_TIMEOUT_NS),
        SIZE_SETTING("max_head_size", &max_head_bytes, KIB, MIB),
        COUNT_SETTING("max_head_fields", &c->max_head_fields, 8, 4096),
        COUNT_SETTING("max_connections", &c->max_connections, 1, 10000000),
        SIZE_SETTING("max_buffered", &c->max_buffered_bytes, 8 * MIB, TIB),
        STRING_SETTING("admin_token", &c->admin_token),
        SETTING("decisions", read_optional_listener, &c->decisions),
        STRING_SETTING("decisions_token", &c->decisions_token),
        SETTING("admin_tokens", read_admin_tokens, c),
        CHOICE_SETTING("forward_auth", &c->forward_auth, "x-forwarded, ingress-nginx, envoy"),
        CHOICE_SETTING("on_store_failure", &on_store_failure, "deny, local"),
        {0},
    };
    if (!read_settings(r, root, table))
        return false;
    c->auth_given = !node_is_default(node_get(root, SPAN("auth")));
    c->max_head_bytes = (uint32_t)max_head_bytes;
    c->store.deny_on_failure = on_store_failure == 1;
    return choose_tiers(r, root) && list_all_limits(r, root) && list_all_upstreams(r, root) &&
           index_routes(r, root) && check_coverage(r, root) &&
           (!r->to_serve || (check_listeners(r, root) && list_digests(r, root)));
}

static void add_missing(struct node *root, const struct node *entry)
{
    if (!node_get(root, entry->name))
        root->items[root->count++] = *entry;
}

static void add_flag(struct node *root, const char *flag, const char *name, const char *value)
{
    if (value)
        add_missing(root, &(struct node){NODE_TEXT, {flag, 0, 0}, span_of(name), .text = span_of(value)});
}

static bool read_layers(struct reader *r, struct arena *scratch, const struct config_source *source,
                        struct span text)
{
    struct node file;
    struct node defaults;
    if (!document_parse(scratch, source->path ? source->path : "weir", text, &file, r->error) ||
        !expect_map(r, &file, "upstream: http://127.0.0.1:3000") ||
        !document_parse(scratch, DEFAULTS_SOURCE, span_of(DEFAULTS), &defaults, r->error))
        return false;

    struct node root = {.kind = NODE_MAP, .place = source->path ? file.place : (struct place){"weir", 0, 0}};
    root.items = reader_alloc(r, &root, FLAG_COUNT + file.count + defaults.count, sizeof *root.items);
    if (!root.items)
        return false;
    add_flag(&root, "--upstream", "upstream", source->upstream);
    add_flag(&root, "--listen", "listen", source->listen);
    add_flag(&root, "--admin", "admin", source->admin);
    add_flag(&root, "--auth", "auth", source->auth);
    add_flag(&root, "--data-dir", "data_dir", source->data_dir);
    add_flag(&root, "--workers", "workers", source->workers);
    add_flag(&root, "--shadow", "shadow", source->shadow ? "true" : NULL);
    NODE_EACH (entry, &file)
        add_missing(&root, entry);
    NODE_EACH (entry, &defaults)
        add_missing(&root, entry);
    return read_root(r, &root);
}

static struct config *config_new(const char *path)
{
    struct arena *arena = arena_new();
    struct config *config = arena ? arena_alloc(arena, 1, sizeof *config) : NULL;
    if (config) {
        *config = NESTED_DEFAULTS;
        config->arena = arena;
        config->path = path ? arena_copy(arena, span_of(path)) : NULL;
        if (config->path || !path)
            return config;
    }
    arena_free(arena);
    return NULL;
}

struct config *config_parse(const struct config_source *source, struct span text, struct error *error)
{
    const char *slash = source->path ? strrchr(source->path, '/') : NULL;
    struct reader r = {
        .config = config_new(source->path),
        .error = error,
        .to_serve = source->to_serve,
        .folder = {source->path, slash ? (size_t)(slash + 1 - source->path) : 0},
    };
    struct arena *scratch = arena_new();
    bool ok = r.config && scratch ? read_layers(&r, scratch, source, text)
                                  : error_set(error, "there is not enough memory for the configuration");
    arena_free(scratch);
    buf_fini(&r.declared);
    buf_fini(&r.upstreams);
    buf_fini(&r.variables);
    buf_fini(&r.overlapping);
    if (ok)
        return r.config;
    config_free(r.config);
    return NULL;
}

struct config *config_load(const struct config_source *source, struct error *error)
{
    struct buf text = {0};
    bool read = !source->path || file_read(source->path, DOCUMENT_MAX_BYTES, &text, error);
    struct config *config = read ? config_parse(source, buf_span(&text), error) : NULL;
    buf_fini(&text);
    return config;
}

void config_free(struct config *config)
{
    if (config)
        arena_free(config->arena);
}

uint32_t config_worker_count(const struct config *config)
{
    return config->workers ? config->workers : MIN(processors_available(), MAX_WORKERS);
}

const struct tier *config_tier(const struct config *config, struct span name)
{
    for (size_t i = 0; i < config->tier_count; i++)
        if (span_equal(config->tiers[i].name, name))
            return &config->tiers[i];
    return NULL;
}
