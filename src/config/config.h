/* Everything that a configuration says, validated and with its defaults filled in. It never changes once
 * loaded, so any thread may read it. All that it points to is its own, and goes with config_free.
 * An unset string is NULL, and paths are ready to open. */
#pragma once

#include <weir/limiter.h>

#include "base/ip.h"
#include "base/units.h"
#include "config/admin_token.h"
#include "config/capacity.h"
#include "config/issuer.h"
#include "http/origin.h"

enum {
    CONFIG_NAME_MAX = 64,           /* bytes in the name of a tier or a limit: letters, digits, - _ . */
    CONFIG_PER_MAX = 4,             /* parts in a limit's subject */
    CONFIG_SEGMENTS_MAX = 32,       /* in a route's pattern */
    CONFIG_LIMITS_PER_REQUEST = 14, /* of the tier, the top level and the routes together */
    CONFIG_LISTENERS_MAX = 32,
    CONFIG_NOTIFY_MAX = 8, /* thresholds of one limit */
    CONFIG_STATUS_END = 600,
};

/* Limits */

enum per_kind { PER_KEY, PER_ACCOUNT, PER_IP, PER_GLOBAL, PER_HEADER, PER_PARAM, PER_BODY, PER_CLAIM };

/* `param:NAME` is the {NAME} segment of the route's pattern if it has one, and else a query parameter. */
struct per {
    enum per_kind kind;
    struct span name; /* of the header (in lower case), parameter, field or claim */
};

/* What a limit counts. Money is in millionths. */
enum limit_unit { UNIT_COST, UNIT_REQUESTS, UNIT_TOKENS, UNIT_INPUT_TOKENS, UNIT_OUTPUT_TOKENS, UNIT_MONEY };

/* Whether it is read from what a language model is asked and answers. */
static inline bool unit_is_metered(enum limit_unit unit)
{
    return unit >= UNIT_TOKENS;
}

/* How much a limit allows. */
struct allowance {
    struct rate rate; /* for `concurrent`, the count alone */
    uint64_t size;    /* a token bucket's burst, a leaky bucket's queue, and otherwise the count */
};

struct ban_rule {
    uint32_t after; /* 0 for a limit that never bans */
    uint64_t within_ns, for_ns, max_ns;
};

#define OVER_ALLOW UINT32_MAX

/* A budget is a subject and a limit's name. Routes that declare the same limit point to one `struct limit`:
 * charge it once. Tiers share budgets by name. Any other reuse of a name is told apart by `origin`. */
struct limit {
    struct span name;          /* followed by a NUL */
    size_t index;              /* in config.all_limits */
    const struct limit *model; /* the first of the tiers' limits of this name, for one of them; else itself */
    uint32_t origin;           /* 0 unless it reuses a name; then it stands for where it is declared */
    bool outranked;            /* a route's, with the name of a tier's or top-level limit */
    enum weir_kind kind;
    enum limit_unit unit;
    struct allowance allowance;
    const struct allowance *by_tier; /* indexed by tier.index, every one filled in; or NULL */
    bool burst_given;                /* so it stays when the rate is replaced */
    bool shadow;                     /* set on every limit when config.shadow is */
    bool hidden;                     /* from callers, until it refuses them */
    bool refunds;
    size_t per_count; /* at least 1 */
    struct per per[CONFIG_PER_MAX];
    struct ban_rule ban;
    uint32_t over_percent;                       /* how far past its count it admits; or OVER_ALLOW */
    uint32_t notify_percents[CONFIG_NOTIFY_MAX]; /* and then zeroes */
    uint64_t refund_statuses[CONFIG_STATUS_END / 64 + 1]; /* read with limit_refunds */
};

struct limits {
    const struct limit *const *at;
    size_t count;
};

struct tier {
    struct span name; /* followed by a NUL */
    size_t index;     /* in config.tiers */
    struct limits limits;
};

static inline const struct allowance *limit_allowance(const struct limit *limit, const struct tier *tier)
{
    return limit->by_tier ? &limit->by_tier[tier->index] : &limit->allowance;
}

static inline bool limit_refunds(const struct limit *limit, unsigned status)
{
    return status < CONFIG_STATUS_END && (limit->refund_statuses[status / 64] >> (status % 64) & 1);
}

/* The limit as the limiter takes it. The name is the configuration's. */
struct weir_limit limit_for_limiter(const struct limit *limit, const struct allowance *allowance);

/* The name of the budgets that the limit keeps at this allowance: its own, and where limits of one name must
 * not share their state, "@" and what tells them apart. */
void limit_budget_name(const struct limit *limit, const struct allowance *allowance,
                       char name[WEIR_MAX_NAME + 1]);

/* The limit's name in the name of a budget. */
struct span limit_name_in(const char *budget_name);

/* The setting that declares a kind: "token_bucket". */
const char *limit_kind_name(enum weir_kind kind);

/* The value of `counts`: "input_tokens". */
const char *limit_unit_name(enum limit_unit unit);

/* Listeners and upstreams */

struct certificate {
    const char *cert_path, *key_path;
    unsigned line, column; /* where the file names them */
};

struct listen_address {
    struct endpoint endpoint;
    const struct certificate *certificates; /* none for plain HTTP; SNI chooses, and else the first serves */
    size_t certificate_count;
};

struct tls_trust {
    const char *ca_path;     /* NULL for the system's authorities */
    const char *server_name; /* NULL for the host's own */
    bool verify;
};

/* Servers to balance among. Routes that name the same ones share a group. */
struct upstream_group {
    size_t index; /* in config.all_upstreams */
    const struct origin *origins;
    size_t count;
    bool sets_headers;          /* any of the origins does */
    const struct span *secrets; /* the credentials among those headers */
    size_t secret_count;
    const struct capacity *capacity; /* or NULL */
};

/* Bodies */

enum llm_api { LLM_OPENAI = 1, LLM_ANTHROPIC, LLM_OFF };

struct llm {
    enum llm_api api;
    uint32_t max_output; /* tokens to reserve for a request that names no maximum */
};

/* In millionths, for a million tokens. */
struct price {
    struct span model; /* in lower case; may have wildcards */
    uint64_t input, cached_input, cache_write, output;
};

struct cost_from {
    struct span field; /* as written: usage.credits */
    const struct json_watch *path;
};

/* The defaults of `max_body_read`. */
enum { BODY_READ_BYTES = 64 << 10, PROMPT_READ_BYTES = 32 << 20 };

/* Routes */

enum auth_mode { AUTH_UNSET, AUTH_OPTIONAL, AUTH_REQUIRED, AUTH_UPSTREAM };
enum idempotency_mode { IDEMPOTENCY_UNSET, IDEMPOTENCY_OFF, IDEMPOTENCY_OPTIONAL, IDEMPOTENCY_REQUIRED };

/* SEGMENT_REST comes only last, and stands for any number of segments, or none. */
enum segment_kind { SEGMENT_LITERAL, SEGMENT_PARAM, SEGMENT_REST };

struct segment {
    enum segment_kind kind;
    struct span text; /* a literal, percent-decoded and in its written case; or the name within {} */
    struct span prefix, suffix; /* what stands before and after the {}, in the same form as a literal */
};

struct pattern {
    struct span method;             /* in upper case; empty for any */
    struct span path;               /* as written: /v1/reports/{id} */
    const struct segment *segments; /* none for "/"; never empty, "." or ".."; a trailing slash adds none */
    size_t segment_count;
    size_t index; /* below config.pattern_count */
};

/* What a route does not say is UNSET, NULL or has_... false: the next match decides, and at last the top. */
struct route {
    const struct pattern *patterns;
    size_t pattern_count;
    const struct route_conditions *conditions; /* NULL without `when` or `unless` */
    const struct span *scopes;                 /* the caller needs any one of them */
    size_t scope_count;
    const char *scope_refusal; /* what a caller with none of them is told */
    struct limits limits;
    enum auth_mode auth;
    enum idempotency_mode idempotency;
    bool has_cost, has_exempt;
    bool has_deny;
    bool exempt, deny;
    bool hidden; /* from key holders */
    uint32_t cost;
    struct span cost_header; /* in lower case, or empty */
    const struct cost_from *cost_from;
    const struct llm *llm;
    uint64_t max_body_read; /* 0 if unset */
    const struct upstream_group *upstream;
};

/* Callers */

enum address_source {
    ADDRESS_FROM_X_FORWARDED_FOR,
    ADDRESS_FROM_FORWARDED,
    ADDRESS_FROM_PROXY_PROTOCOL,
    ADDRESS_FROM_HEADER,
};

enum key_place {
    KEY_IN_BEARER,
    KEY_IN_HEADER,
    KEY_IN_COOKIE,
    KEY_IN_QUERY,
    KEY_IN_BASIC_USER,
    KEY_IN_BASIC_PASSWORD,
    KEY_IN_SCHEME,
    KEY_IN_SUBPROTOCOL,
};

struct key_source {
    enum key_place place;
    struct span name; /* of the header (in lower case), cookie, query parameter, scheme or subprotocol */
};

enum { KEY_SOURCES_MAX = 8 };

/* The rest */

enum { HEADERS_X_RATELIMIT = 1, HEADERS_IETF = 2 };

/* How the proxy that asks /forward-auth describes a request. */
enum forward_auth { FORWARD_AUTH_X_FORWARDED = 1, FORWARD_AUTH_INGRESS_NGINX, FORWARD_AUTH_ENVOY };

struct timeouts {
    uint64_t request_head_ns;   /* 10 s for a whole head */
    uint64_t connect_ns;        /* 5 s */
    uint64_t response_ns;       /* 60 s of silence from the upstream */
    uint64_t keep_alive_ns;     /* 75 s between a client's requests */
    uint64_t request_body_ns;   /* 60 s of silence from a client that is sending or being sent a body */
    uint64_t upstream_idle_ns;  /* 30 s in the pool */
    uint64_t tunnel_ns;         /* 1 h of silence on a WebSocket */
    uint64_t drain_ns;          /* 25 s: `drain_timeout` */
    uint64_t shutdown_delay_ns; /* 0 */
};

struct idempotency_caps {
    uint64_t keep_ns;          /* 24 h */
    uint64_t max_reply_bytes;  /* 1 MiB */
    uint64_t max_caller_bytes; /* 1 TiB, so that only its share holds a caller back */
    uint64_t max_total_bytes;  /* 4 GiB */
};

struct webhook {
    const char *url;
    const char *host; /* all of the URL that may be shown */
    struct span key;  /* the secret, decoded */
    const char *ca_path;
    uint64_t key_notice_ns; /* 7 days: how long before its expiry a key is announced */
};

enum store_kind { STORE_EMBEDDED, STORE_REDIS, STORE_SENTINEL, STORE_CLUSTER };

struct store_node {
    const char *host; /* a name or an address, without brackets */
    uint16_t port;
};

struct store_settings {
    enum store_kind kind;
    const struct store_node *nodes; /* the server, the sentinels, or the cluster's seeds */
    size_t node_count;
    bool tls;
    struct tls_trust trust;
    const char *user, *password;
    const char *master; /* the name that the sentinels know the primary by */
    const char *sentinel_user, *sentinel_password;
    uint32_t db;
    const char *prefix;   /* of every key in the store: "weir" */
    uint64_t timeout_ns;  /* 250 ms */
    bool deny_on_failure; /* on_store_failure: deny */
};

/* What tells whether a setting has changed. The digest is too short to give a secret away. */
struct setting_digest {
    const char *name; /* tiers.starter.hour, or routes[POST /v1/login] */
    uint32_t digest;
};

static inline uint32_t setting_digest_of(struct digest whole)
{
    uint32_t digest;
    memcpy(&digest, whole.bytes, sizeof digest);
    return digest;
}

struct config {
    const char *path; /* of the file, or NULL */

    const struct listen_address *listen; /* by default none, when there is no upstream */
    size_t listen_count;
    const struct listen_address *admin;     /* NULL when off */
    const struct listen_address *decisions; /* NULL when off */
    const char *admin_token, *decisions_token;
    const struct admin_token *admin_tokens;
    size_t admin_token_count;
    enum forward_auth forward_auth;

    const struct upstream_group *upstream;             /* or NULL */
    const struct upstream_group *const *all_upstreams; /* that one and the routes' */
    size_t all_upstream_count;

    const char *data_dir;
    uint32_t workers; /* 0 for auto */
    uint64_t memory_bytes;
    struct timeouts timeouts;
    uint32_t max_head_bytes, max_head_fields;
    uint32_t max_connections; /* over all workers, as is the next */
    uint64_t max_buffered_bytes;

    enum auth_mode auth;
    bool auth_given;                             /* the file or a flag says it */
    struct key_source key_from[KEY_SOURCES_MAX]; /* in order; by default Bearer, then X-API-Key */
    size_t key_from_count;
    const struct issuer *issuers; /* of `jwt` */
    size_t issuer_count;
    const struct cidr *trusted_proxies;
    size_t trusted_proxy_count;
    enum address_source address_from;
    struct span
        address_header; /* the header that is read, which under the PROXY protocol only /forward-auth does */

    const struct tier *tiers;
    size_t tier_count;                 /* at least 1 */
    unsigned tiers_line, tiers_column; /* in the file, for a message about a tier that is missing */
    const struct tier *default_tier, *anonymous_tier;
    struct limits limits;
    const struct limit *failed_auth; /* by address, named "failed-auth"; NULL when off */
    const struct limit *preflight;   /* by address, named "preflight"; NULL when off */
    struct limits all_limits;        /* each one anywhere in here, once */
    bool shadow;                     /* every limit is in shadow */

    const struct route *routes;
    size_t route_count, pattern_count;
    const struct route_tree *route_tree;
    uint32_t cost;                     /* where no route gives one: 1 */
    struct span cost_header;           /* likewise: empty */
    const struct cost_from *cost_from; /* NULL */
    const struct llm *llm;             /* NULL */
    uint64_t max_body_read;            /* 0, for its default */
    uint64_t condition_body_read;      /* the most that a route with a condition on the body may need */
    bool has_llm;                      /* the top level or any route meters tokens */
    const struct price *prices;
    size_t price_count;
    const struct value_index *price_index; /* each member's item is a price; NULL without prices */
    bool has_free_input;                   /* some model's `input` is 0 */
    enum idempotency_mode idempotency;
    struct idempotency_caps idempotency_caps;
    const struct span *session_cookies; /* those that a repeat must send unchanged; NULL for all */
    size_t session_cookie_count;

    unsigned headers;                /* HEADERS_... */
    const struct span *cors_origins; /* as browsers send them: https://app.example.com */
    size_t cors_origin_count;
    const char *support_url;     /* printable ASCII with no quote, backslash or angle bracket */
    const char *log_path;        /* NULL for standard error */
    const char *access_log_path; /* NULL for none */

    const struct time_zone *time_zone; /* of fixed windows; NULL for UTC */
    const struct webhook *webhook;     /* or NULL */

    struct store_settings store;

    const struct setting_digest *digests; /* only if it is loaded to serve */
    size_t digest_count;

    struct arena *arena;
};

/* Where a configuration comes from: a file, if any, and the flags that override it. Each may be NULL. */
struct config_source {
    const char *path;
    const char *upstream, *listen, *admin, *auth, *data_dir, *workers;
    bool shadow;
    bool to_serve; /* having neither an upstream nor `decisions` is then a mistake */
};

/* NULL after a mistake, which `error` gives as FILE:LINE:COLUMN: what is wrong; what to write instead. */
struct config *config_load(const struct config_source *source, struct error *error);

/* As config_load, with `text` for the contents of the file. */
struct config *config_parse(const struct config_source *source, struct span text, struct error *error);

void config_free(struct config *config);

/* `workers`, or what `auto` comes to in this process. */
uint32_t config_worker_count(const struct config *config);

/* The tier of exactly that name, or NULL. */
const struct tier *config_tier(const struct config *config, struct span name);
