#include "config/describe.h"

#include "base/clock.h"
#include "base/time_zone.h"
#include "config/condition.h"
#include "config/limit.h"
#include "config/pattern.h"
#include "http/message.h"

/* 10,000 */
static void add_count(struct buf *out, uint64_t count)
{
    char digits[U64_DIGITS];
    size_t len = (size_t)(put_u64(digits, count) - digits);
    for (size_t i = 0; i < len; i++) {
        if (i && (len - i) % 3 == 0)
            buf_add_char(out, ',');
        buf_add_char(out, digits[i]);
    }
}

/* "15 minutes"; and for just one, `one` and then "minute". */
static void add_amount(struct buf *out, uint64_t count, const char *one, const char *unit)
{
    if (count == 1) {
        buf_printf(out, "%s%s", one, unit);
    } else {
        add_count(out, count);
        buf_printf(out, " %ss", unit);
    }
}

static void add_time(struct buf *out, uint64_t ns, const char *one)
{
    static const struct {
        const char *name;
        uint64_t ns;
    } UNITS[] = {{"day", 86400 * NS_PER_S}, {"hour", 3600 * NS_PER_S},  {"minute", 60 * NS_PER_S},
                 {"second", NS_PER_S},      {"millisecond", NS_PER_MS}, {"nanosecond", 1}};
    size_t i = 0;
    while (ns % UNITS[i].ns)
        i++;
    add_amount(out, ns / UNITS[i].ns, one, UNITS[i].name);
}

/* COUNT, `between`, PERIOD. */
/* "30,000 input tokens" */
static void add_units(struct buf *out, const struct limit *limit, uint64_t count)
{
    static const char *const WORDS[] = {[UNIT_TOKENS] = " tokens",
                                        [UNIT_INPUT_TOKENS] = " input tokens",
                                        [UNIT_OUTPUT_TOKENS] = " output tokens",
                                        [UNIT_MONEY] = " in money"};
    if (limit->unit == UNIT_MONEY)
        money_format(out, count);
    else
        add_count(out, count);
    buf_add(out, span_of(WORDS[limit->unit]));
}

static void add_rate(struct buf *out, const struct limit *limit, struct rate rate, const char *between)
{
    add_units(out, limit, rate.count);
    buf_printf(out, " %s ", between);
    add_time(out, rate.period_ns, "");
}

static void add_allowance(struct buf *out, const struct config *config, const struct limit *limit,
                          const struct allowance *allowance)
{
    const enum weir_kind kind = limit->kind;
    const struct rate rate = allowance->rate;
    if (kind != WEIR_TOKEN_BUCKET && kind != WEIR_LEAKY_BUCKET && !limit->over_percent)
        buf_printf(out, "at most ");
    switch (kind) {
    case WEIR_TOKEN_BUCKET:
        add_rate(out, limit, rate, "every");
        buf_printf(out, ", in bursts of up to ");
        add_units(out, limit, allowance->size);
        break;
    case WEIR_SLIDING_WINDOW:
        add_rate(out, limit, rate, "in any");
        break;
    case WEIR_FIXED_WINDOW:
        add_units(out, limit, rate.count);
        buf_printf(out, " in each ");
        if (rate.months)
            add_amount(out, rate.months, "", "month");
        else
            add_time(out, rate.period_ns, "");
        buf_printf(out, " of the %s calendar", time_zone_name(config->time_zone));
        break;
    case WEIR_LEAKY_BUCKET:
        add_rate(out, limit, rate, "every");
        buf_printf(out, ", evenly spaced, with up to ");
        add_units(out, limit, allowance->size);
        buf_printf(out, " waiting");
        break;
    case WEIR_CONCURRENT:
        add_count(out, rate.count);
        buf_printf(out, " in flight at once");
        break;
    }
}

static void add_subject(struct buf *out, const struct limit *limit)
{
    static const char *const WORDS[] = {
        [PER_KEY] = "key",        [PER_ACCOUNT] = "account",  [PER_IP] = "address",
        [PER_HEADER] = "header ", [PER_PARAM] = "parameter ", [PER_BODY] = "body field ",
        [PER_CLAIM] = "claim ",
    };
    if (limit->per[0].kind == PER_GLOBAL) {
        buf_printf(out, ", for all callers together");
        return;
    }
    for (size_t i = 0; i < limit->per_count; i++)
        buf_printf(out, "%s%s%.*s", i ? " and " : ", per ", WORDS[limit->per[i].kind],
                   SPAN_ARG(limit->per[i].name));
}

static void add_refunds(struct buf *out, const struct limit *limit)
{
    const char *before = "    refunded on ";
    for (unsigned status = 0; status < CONFIG_STATUS_END; status++) {
        unsigned run = 0;
        while (run < 100 && limit_refunds(limit, status + run))
            run++;
        if (!run)
            continue;
        bool whole_class = run == 100 && status % 100 == 0;
        buf_printf(out, "%s%u%s", before, whole_class ? status / 100 : status, whole_class ? "xx" : "");
        status += whole_class ? 99 : 0;
        before = ", ";
    }
    buf_add_char(out, '\n');
}

static void add_ban(struct buf *out, const struct ban_rule *ban)
{
    buf_printf(out, "    a ban follows ");
    add_amount(out, ban->after, "1 ", "refusal");
    buf_printf(out, " within ");
    add_time(out, ban->within_ns, "1 ");
    buf_printf(out, "; it lasts ");
    add_time(out, ban->for_ns, "1 ");
    buf_printf(out, ", and doubles on a repeat up to ");
    add_time(out, ban->max_ns, "1 ");
    buf_add_char(out, '\n');
}

static void add_billing(struct buf *out, const struct config *config, const struct limit *limit)
{
    if (limit->allowance.rate.months && limit_follows_account(limit))
        buf_printf(out, "    an account's billing day and time zone come first, if it has them\n");
    if (limit->over_percent == OVER_ALLOW)
        buf_printf(out, "    allows any amount more, and counts it as overage\n");
    else if (limit->over_percent)
        buf_printf(out, "    allows %u%% more, and counts it as overage\n", limit->over_percent);
    for (size_t i = 0; i < CONFIG_NOTIFY_MAX && limit->notify_percents[i]; i++)
        buf_printf(out, "%s%u%%", i ? ", " : "    notifies at ", limit->notify_percents[i]);
    if (*limit->notify_percents)
        buf_printf(out, "%s\n", config->webhook ? "" : " (but there is no webhook to send to)");
}

void limit_describe(struct buf *out, const struct config *config, const struct limit *limit)
{
    add_allowance(out, config, limit, &limit->allowance);
    add_subject(out, limit);
    buf_printf(out, "%s%s\n", limit->unit == UNIT_REQUESTS ? ", each request counting 1" : "",
               limit->shadow ? " (shadow: refuses nobody)" : "");
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++) {
        if (allowance_same(limit_allowance(limit, tier), &limit->allowance))
            continue;
        buf_printf(out, "    for the tier %s: ", tier->name.ptr);
        add_allowance(out, config, limit, limit_allowance(limit, tier));
        buf_add_char(out, '\n');
    }
    if (limit->origin)
        buf_printf(out, "    its budget is separate from that of the other \"%s\"\n", limit->name.ptr);
    if (limit->hidden)
        buf_printf(out, "    hidden from callers until it refuses\n");
    if (limit->refunds)
        add_refunds(out, limit);
    if (limit->ban.after)
        add_ban(out, &limit->ban);
    add_billing(out, config, limit);
}

static void add_limit(struct buf *out, const struct config *config, const struct limit *limit)
{
    buf_printf(out, "  %s: ", limit->name.ptr);
    limit_describe(out, config, limit);
}

static void add_limits(struct buf *out, const struct config *config, struct limits limits)
{
    for (size_t i = 0; i < limits.count; i++)
        add_limit(out, config, limits.at[i]);
}

static void add_upstream(struct buf *out, const struct config *config, const char *before,
                         const struct upstream_group *group)
{
    for (size_t i = 0; group && i < group->count; i++) {
        const struct origin *origin = &group->origins[i];
        const char *plain = origin->http2 ? "h2c://" : "http://";
        const char *scheme = origin->tls ? "https://" : plain;
        char address[ENDPOINT_TEXT_SIZE];
        buf_printf(out, "%s%s%s%s%s\n", before, origin->endpoint.is_unix ? "" : scheme,
                   endpoint_format(&origin->endpoint, address), origin->prefix,
                   origin->verify ? "" : " (its certificate is not checked)");
        for (struct span lines = origin->set_fields, name, value; http_next_line(&lines, &name, &value);)
            buf_printf(out, "    sets the header %.*s\n", SPAN_ARG(name));
    }
    if (group && group->sets_headers)
        buf_printf(
            out,
            "    is not sent callers' credentials, and needs a key unless `auth: optional` is written\n");
    if (group)
        capacity_describe(out, config, group->capacity);
}

static void add_listener(struct buf *out, const char *what, const struct listen_address *listener)
{
    char address[ENDPOINT_TEXT_SIZE];
    if (listener)
        buf_printf(out, "  %s on %s%s\n", what, endpoint_format(&listener->endpoint, address),
                   listener->certificate_count ? ", with TLS" : "");
}

static void add_body_settings(struct buf *out, const struct route *route)
{
    if (route->cost_from)
        buf_printf(out, "  the cost is settled to %.*s in a JSON answer\n",
                   SPAN_ARG(route->cost_from->field));
    if (route->llm && route->llm->api == LLM_OFF) {
        buf_printf(out, "  tokens are not metered\n");
    } else if (route->llm) {
        buf_printf(out, "  tokens are metered as in %s's API; with no maximum, a request reserves ",
                   route->llm->api == LLM_OPENAI ? "OpenAI" : "Anthropic");
        add_count(out, route->llm->max_output);
        buf_printf(out, " for its output\n");
    }
    if (route->max_body_read) {
        buf_printf(out, "  a body that must be read can be up to ");
        size_format(out, route->max_body_read);
        buf_add_char(out, '\n');
    }
}

static void add_prices(struct buf *out, const struct config *config)
{
    for (size_t i = 0; i < config->price_count; i++) {
        const struct price *price = &config->prices[i];
        const uint64_t amounts[] = {price->input, price->cached_input, price->cache_write, price->output};
        static const char *const WORDS[] = {": input ", ", cached input ", ", cache write ", ", output "};
        buf_printf(out, "%s  %.*s", i ? "" : "\nPrices for a million tokens\n", SPAN_ARG(price->model));
        for (size_t at = 0; at < COUNT_OF(amounts); at++) {
            buf_add(out, span_of(WORDS[at]));
            money_format(out, amounts[at]);
        }
        buf_add_char(out, '\n');
    }
}

/* What a route and the top level can both say. */
static void add_settings(struct buf *out, const struct route *route)
{
    static const char *const AUTH[] = {
        [AUTH_OPTIONAL] = "a key is optional; callers without one are counted by address",
        [AUTH_REQUIRED] = "an issued key is required",
        [AUTH_UPSTREAM] = "the upstream checks keys; each credential has its own budgets",
    };
    if (route->has_exempt)
        buf_printf(out, "  %s\n", route->exempt ? "exempt: no key, no limits" : "not exempt");
    if (route->auth)
        buf_printf(out, "  %s\n", AUTH[route->auth]);
    if (route->has_cost) {
        buf_printf(out, "  a request costs ");
        add_count(out, route->cost);
        buf_add_char(out, '\n');
    }
    if (route->cost_header.len)
        buf_printf(out, "  the cost is settled to the response's %.*s\n", SPAN_ARG(route->cost_header));
    add_body_settings(out, route);
    if (route->idempotency == IDEMPOTENCY_OFF || route->idempotency == IDEMPOTENCY_REQUIRED)
        buf_printf(out, "  Idempotency-Key is %s\n",
                   route->idempotency == IDEMPOTENCY_OFF ? "ignored" : "required");
}

static void add_address_source(struct buf *out, const struct config *config)
{
    const struct span source = config->address_from == ADDRESS_FROM_PROXY_PROTOCOL
                                   ? SPAN("the PROXY protocol")
                                   : config->address_header;
    if (config->trusted_proxy_count)
        buf_printf(out, "  a trusted proxy names its client in %.*s\n", SPAN_ARG(source));
    else if (config_believes_no_proxy(config))
        buf_printf(out, "  " NO_TRUSTED_PROXIES "\n");
}

bool config_believes_no_proxy(const struct config *config)
{
    return config->address_from != ADDRESS_FROM_X_FORWARDED_FOR && !config->trusted_proxy_count &&
           config->listen_count;
}

static void add_running(struct buf *out, const struct config *config)
{
    static const char *const DESCRIPTIONS[] = {
        [FORWARD_AUTH_X_FORWARDED] = "X-Forwarded-Method, X-Forwarded-Uri and X-Forwarded-Host",
        [FORWARD_AUTH_INGRESS_NGINX] = "X-Original-Method and X-Original-URL",
        [FORWARD_AUTH_ENVOY] = "its own method and Host, and the path that follows it"};
    if (config->decisions)
        buf_printf(out, "  /forward-auth reads %s\n", DESCRIPTIONS[config->forward_auth]);
    const uint32_t workers = config_worker_count(config);
    buf_printf(out, "  %u worker%s%s\n", workers, workers == 1 ? "" : "s",
               config->workers ? "" : ", by the processors and the CPU quota here");
    if (config->timeouts.shutdown_delay_ns) {
        buf_printf(out, "  after SIGTERM it keeps serving, unready, for ");
        add_time(out, config->timeouts.shutdown_delay_ns, "1 ");
        buf_add_char(out, '\n');
    }
}

static void add_gateway(struct buf *out, const struct config *config)
{
    static const char *const STORES[] = {
        [STORE_REDIS] = "server", [STORE_SENTINEL] = "sentinel", [STORE_CLUSTER] = "cluster"};
    buf_printf(out, "Gateway\n");
    for (size_t i = 0; i < config->listen_count; i++)
        add_listener(out, "listens", &config->listen[i]);
    add_address_source(out, config);
    add_upstream(out, config, "  forwards to ", config->upstream);
    add_listener(out, "dashboard and admin API", config->admin);
    for (size_t i = 0; i < config->admin_token_count; i++)
        buf_printf(out, "  the admin token \"%s\" has the role %s\n", config->admin_tokens[i].name.ptr,
                   admin_role_name(config->admin_tokens[i].role));
    add_listener(out, "decisions", config->decisions);
    add_running(out, config);
    buf_printf(out, "  tenants share %u connections and %llu MiB of buffered bodies\n",
               config->max_connections, (unsigned long long)config->max_buffered_bytes >> 20);
    buf_printf(out, "  data in %s\n", config->data_dir);
    if (config->webhook) {
        buf_printf(out, "  sends signed events to the webhook at %s, and announces a key's expiry ",
                   config->webhook->host);
        add_time(out, config->webhook->key_notice_ns, "1 ");
        buf_printf(out, " ahead\n");
    }
    for (size_t i = 0; i < config->store.node_count; i++)
        buf_printf(out, "  shared store: %s at %s, port %u\n", STORES[config->store.kind],
                   config->store.nodes[i].host, config->store.nodes[i].port);
}

static void add_access(struct buf *out, const struct config *config, const struct route *route)
{
    if (route->conditions && route->conditions->by_body && config->decisions)
        buf_printf(out,
                   "  /forward-auth sees no body, so it takes any request that may have one as ambiguous\n");
    if (route->has_deny)
        buf_printf(out, "  %s\n", route->deny ? "denied, with 403" : "not denied by any later route");
    for (size_t i = 0; i < route->scope_count; i++)
        buf_printf(out, "%s%.*s", i ? " or " : "  the caller needs the scope ", SPAN_ARG(route->scopes[i]));
    if (route->scope_count)
        buf_add_char(out, '\n');
}

static void add_claim(struct buf *out, const char *what, struct span claim)
{
    if (claim.len)
        buf_printf(out, "  the %s from the claim %s\n", what, claim.ptr);
}

/* Neither a secret nor a URL's password or query is shown. */
static void add_issuer(struct buf *out, const struct issuer *issuer)
{
    buf_printf(out, "\nTokens of %s\n", issuer->name.ptr);
    for (size_t i = 0; i < issuer->audience_count; i++)
        buf_printf(out, "%s%s", i ? " or " : "  for the audience ", issuer->audiences[i].ptr);
    if (issuer->place == JWKS_SECRET) {
        buf_printf(out, "\n  verified with a shared secret\n");
    } else if (issuer->place == JWKS_AT_URL) {
        const char *at = strrchr(issuer->jwks, '@');
        struct span url = span_of(at ? at + 1 : issuer->jwks);
        url = span_cut(&url, '?');
        buf_printf(out, "\n  verified with the keys at %.*s\n", SPAN_ARG(url));
    } else {
        buf_printf(out, "\n  verified with the keys %s %s\n",
                   issuer->place == JWKS_IN_FILE ? "in" : "found from", issuer->jwks);
    }
    add_claim(out, "user comes", issuer->subject);
    add_claim(out, "account comes", issuer->account);
    add_claim(out, "tier comes", issuer->tier);
    add_claim(out, "scopes come", issuer->scopes);
}

static void add_route(struct buf *out, const struct config *config, const struct route *route)
{
    for (size_t i = 0; i < route->pattern_count; i++) {
        buf_add(out, i ? SPAN(", ") : SPAN("\nRoute "));
        pattern_add_text(out, &route->patterns[i]);
    }
    if (route->conditions) {
        buf_printf(out, ", ");
        route_describe_conditions(out, route, false);
    }
    buf_add_char(out, '\n');
    add_access(out, config, route);
    add_settings(out, route);
    if (route->hidden)
        buf_printf(out, "  hidden from key holders\n");
    add_upstream(out, config, "  goes to ", route->upstream);
    add_limits(out, config, route->limits);
}

void config_describe(struct buf *out, const struct config *config)
{
    add_gateway(out, config);
    for (size_t i = 0; i < config->issuer_count; i++)
        add_issuer(out, &config->issuers[i]);
    buf_printf(out, "\nEvery request\n");
    const bool needs_key = config->upstream && config->upstream->sets_headers &&
                           (config->auth != AUTH_OPTIONAL || !config->auth_given);
    add_settings(out, &(struct route){.auth = needs_key ? AUTH_REQUIRED : config->auth,
                                      .idempotency = config->idempotency,
                                      .has_cost = config->cost != 1,
                                      .cost = config->cost,
                                      .cost_header = config->cost_header,
                                      .cost_from = config->cost_from,
                                      .llm = config->llm,
                                      .max_body_read = config->max_body_read});
    add_limits(out, config, config->limits);
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++) {
        buf_printf(out, "\nTier %s%s%s\n%s", tier->name.ptr, tier == config->default_tier ? " (default)" : "",
                   tier == config->anonymous_tier ? " (anonymous callers)" : "",
                   tier->limits.count ? "" : "  no limits of its own\n");
        add_limits(out, config, tier->limits);
    }
    for (size_t i = 0; i < config->route_count; i++)
        add_route(out, config, &config->routes[i]);
    add_prices(out, config);
    if (config->failed_auth || config->preflight)
        buf_printf(out, "\nFailed authentication and CORS preflights\n");
    if (config->failed_auth)
        add_limit(out, config, config->failed_auth);
    if (config->preflight)
        add_limit(out, config, config->preflight);
}
