/* Routes the requests that come to the admin address. */
#include "admin/admin.h"

#include <stdlib.h>

#include "admin/holder.h"
#include "admin/operations.h"
#include "admin/state.h"
#include "admin/waiting.h"
#include "base/clock.h"
#include "policy/fingerprint/key.h"
#include "policy/policy.h"
#include "store/store.h"

enum { BODY_MOST = 64 << 10, IMPORT_BODY_MOST = 64 << 20 };

static const struct api_route {
    const char *method;
    const char *path;         /* a * stands for one segment */
    enum admin_role role;     /* the least that may use it */
    enum audit_action action; /* what it changes; the gateway records a reload itself */
    operation *operation;     /* NULL for those of serve_on_loop */
    struct api_inputs inputs;
} ROUTES[] = {
    {"GET", "/v1/status", ROLE_READ, AUDIT_NONE, api_status, {0}},
    {"GET", "/v1/usage", ROLE_READ, AUDIT_NONE, api_usage, {.parameters = RANGE_PARAMETERS ", caller"}},
    {"GET",
     "/v1/statements",
     ROLE_READ,
     AUDIT_NONE,
     api_statements,
     {.parameters = STATEMENT_PARAMETERS ", account, key, top"}},
    {"GET", "/v1/ranking", ROLE_READ, AUDIT_NONE, api_ranking, {.parameters = "limit"}},
    {"GET", "/v1/waiting", ROLE_READ, AUDIT_NONE, NULL, {0}},
    {"GET",
     "/v1/keys",
     ROLE_READ,
     AUDIT_NONE,
     api_list_keys,
     {.parameters = "search, tier, account, status, limit, cursor"}},
    {"POST", "/v1/keys", ROLE_KEYS, AUDIT_KEY_CREATE, api_create_key, {.body = true}},
    {"POST",
     "/v1/keys/import",
     ROLE_KEYS,
     AUDIT_KEY_IMPORT,
     api_import_keys,
     {.parameters = "skip_unknown_columns", .body = true}},
    {"POST", "/v1/key-search", ROLE_READ, AUDIT_NONE, api_search_keys, {.body = true}},
    {"POST", "/v1/key-preview", ROLE_READ, AUDIT_NONE, api_preview_key, {.parameters = "id", .body = true}},
    {"GET", "/v1/keys/*", ROLE_READ, AUDIT_NONE, api_show_key, {.key = true}},
    {"PATCH", "/v1/keys/*", ROLE_KEYS, AUDIT_KEY_UPDATE, api_update_key, {.key = true, .body = true}},
    {"DELETE", "/v1/keys/*", ROLE_KEYS, AUDIT_KEY_REVOKE, api_revoke_key, {.key = true}},
    {"POST", "/v1/keys/*/rotate", ROLE_KEYS, AUDIT_KEY_ROTATE, api_rotate_key, {.key = true, .body = true}},
    {"POST", "/v1/keys/*/revoke", ROLE_KEYS, AUDIT_KEY_REVOKE, api_revoke_key, {.key = true}},
    {"POST", "/v1/keys/*/reset", ROLE_KEYS, AUDIT_KEY_RESET, api_reset_key, {.key = true}},
    {"GET",
     "/v1/keys/*/usage",
     ROLE_READ,
     AUDIT_NONE,
     api_key_usage,
     {.key = true, .parameters = RANGE_PARAMETERS}},
    {"GET",
     "/v1/accounts",
     ROLE_READ,
     AUDIT_NONE,
     api_list_accounts,
     {.parameters = "search, tier, status, limit, cursor"}},
    {"GET", "/v1/accounts/*", ROLE_READ, AUDIT_NONE, api_show_account, {.account = true}},
    {"PATCH",
     "/v1/accounts/*",
     ROLE_KEYS,
     AUDIT_ACCOUNT_UPDATE,
     api_update_account,
     {.account = true, .body = true}},
    {"POST",
     "/v1/accounts/*/suspend",
     ROLE_KEYS,
     AUDIT_ACCOUNT_SUSPEND,
     api_suspend_account,
     {.account = true}},
    {"POST", "/v1/accounts/*/resume", ROLE_KEYS, AUDIT_ACCOUNT_RESUME, api_resume_account, {.account = true}},
    {"POST", "/v1/accounts/*/reset", ROLE_KEYS, AUDIT_ACCOUNT_RESET, api_reset_account, {.account = true}},
    {"GET",
     "/v1/accounts/*/usage",
     ROLE_READ,
     AUDIT_NONE,
     api_account_usage,
     {.account = true, .parameters = RANGE_PARAMETERS}},
    {"GET", "/v1/callers/*/usage", ROLE_READ, AUDIT_NONE, api_caller_usage, {.parameters = RANGE_PARAMETERS}},
    {"GET", "/v1/bans", ROLE_READ, AUDIT_NONE, api_list_bans, {.parameters = "search"}},
    {"POST", "/v1/bans", ROLE_ADMIN, AUDIT_BAN_ADD, api_add_bans, {.body = true}},
    {"GET", "/v1/bans/*", ROLE_READ, AUDIT_NONE, api_show_ban, {0}},
    {"DELETE", "/v1/bans/*", ROLE_ADMIN, AUDIT_BAN_LIFT, api_lift_bans, {0}},
    {"GET", "/v1/audit", ROLE_READ, AUDIT_NONE, api_list_audit, {.parameters = AUDIT_PARAMETERS}},
    {"POST", "/v1/reload", ROLE_ADMIN, AUDIT_NONE, NULL, {0}},
};

struct handler_state {
    struct admin_view view;
    const struct admin_token *token; /* which the request has shown */
    union {
        struct api_request request;
        struct idempotent_request once; /* which starts with it */
    };
};

struct admin *admin_new(const struct admin_host *host, struct error *error)
{
    struct admin *admin = calloc(1, sizeof *admin);
    if (!admin || !(admin->holders = holders_new())) {
        free(admin);
        error_format(error, "out of memory");
        return NULL;
    }
    admin->host = *host;
    admin->started_ns = clock_wall_ns();
    return admin;
}

void admin_free(struct admin *admin)
{
    if (!admin)
        return;
    holders_free(admin->holders);
    account_pager_fini(&admin->account_pager);
    free(admin);
}

static bool path_matches(struct span pattern, struct span path, struct span *argument)
{
    while (pattern.len && path.len) {
        const struct span wanted = span_cut(&pattern, '/'), segment = span_cut(&path, '/');
        if (span_equal(wanted, SPAN("*")) && segment.len)
            *argument = segment;
        else if (!span_equal(wanted, segment))
            return false;
    }
    return !pattern.len && !path.len;
}

/* NULL if it has answered 404 or 405. */
static const struct api_route *find_route(struct exchange *exchange, struct span *argument)
{
    const struct http_head *request = &exchange->request;
    const struct span method = request->method == METHOD_HEAD ? SPAN("GET") : request->method_text;
    struct buf *allow = exchange_scratch(exchange);
    for (const struct api_route *route = ROUTES; route < ROUTES + COUNT_OF(ROUTES); route++) {
        if (!path_matches(span_of(route->path), request->path, argument))
            continue;
        if (span_equal(method, span_of(route->method)))
            return route;
        buf_printf(allow, "%s%s%s", allow->len ? ", " : "Allow: ", route->method,
                   strcmp(route->method, "GET") == 0 ? ", HEAD" : "");
    }
    if (allow->len)
        buf_add(allow, SPAN("\r\n"));
    if (allow->len && !allow->failed)
        exchange_reply_problem(exchange, 405, buf_span(allow), "This path takes other methods: see Allow.");
    else
        exchange_reply_problem(exchange, 404, (struct span){0},
                               "The API has no such path: see /openapi.json.");
    return NULL;
}

static void reloaded(struct exchange *exchange, const char *failure)
{
    if (!failure)
        exchange_reply(exchange, 200, SPAN(JSON_FIELDS), SPAN("{\"reloaded\":true}\n"));
    else
        exchange_reply_problem(exchange, 422, (struct span){0}, failure);
}

/* These give tasks to the workers, which only the admin's own loop may do. */
static void serve_on_loop(const struct handler_state *state, struct exchange *exchange)
{
    const struct admin_host *host = state->request.host;
    if (exchange->request.method == METHOD_POST)
        host->reload(host->context, exchange, reloaded, &state->request.audit.actor);
    else
        waiting_serve(host, &state->view, exchange);
}

static bool must_run_once(const struct exchange *exchange, const struct api_request *request)
{
    return idempotency_key_present(&exchange->request) && request->audit.action != AUDIT_NONE;
}

static void on_body(struct exchange *exchange, struct span body, bool whole)
{
    struct admin *admin = exchange->context;
    struct handler_state *state = exchange_state(exchange);
    struct api_request *request = &state->request;
    request->body = body;
    if (!whole)
        exchange_reply_problem(
            exchange, 413, (struct span){0},
            "The admin API takes bodies of 64 KiB at most, or 64 MiB of keys to import or of bans.");
    else if (must_run_once(exchange, request))
        idempotent_request_start(&state->once, &admin->secrets, exchange);
    else if (request->operation)
        api_request_start(request, exchange, (struct span){0});
    else if (api_check_inputs(request, exchange->request.query))
        serve_on_loop(state, exchange);
    else
        api_refuse(request, exchange);
}

static bool check_role(const struct admin_token *token, const struct api_route *route,
                       struct exchange *exchange)
{
    assert(route->role >= ROLE_READ);
    if (token->role >= route->role)
        return true;
    struct error detail;
    error_format(&detail, "The token \"%s\" has the role %s, and this needs the role %s.", token->name.ptr,
                 admin_role_name(token->role), admin_role_name(route->role));
    exchange_reply_problem(exchange, 403, (struct span){0}, detail.text);
    return false;
}

static void serve_api(struct exchange *exchange)
{
    struct admin *admin = exchange->context;
    const struct admin_host *host = &admin->host;
    struct handler_state *state = exchange_state(exchange);
    struct span argument = {0};
    const struct api_route *route = find_route(exchange, &argument);
    if (!route || !check_role(state->token, route, exchange))
        return;
    const struct audit_actor actor = audit_api_actor(state->token->name, span_of(exchange->peer.text));
    state->request =
        (struct api_request){.host = host,
                             .policy = state->view.policy,
                             .stats = host->stats(host->context),
                             .started_ns = admin->started_ns,
                             .account_pager = &admin->account_pager,
                             .token = state->token,
                             .audit = {host->store->trail, route->action, actor, .log = host->log},
                             .argument = argument,
                             .inputs = route->inputs,
                             .operation = route->operation};
    const bool is_bulk = route->operation == api_import_keys || route->operation == api_add_bans;
    exchange_gather(exchange, is_bulk ? IMPORT_BODY_MOST : BODY_MOST, on_body);
}

static void serve_metrics(struct admin *admin, struct exchange *exchange, struct handler_state *state)
{
    state->request = (struct api_request){0};
    if (!pages_allow_reading(exchange))
        return;
    if (api_check_inputs(&state->request, exchange->request.query))
        metrics_serve(admin, state->view.config, exchange);
    else
        api_refuse(&state->request, exchange);
}

static void on_request(struct exchange *exchange)
{
    struct admin *admin = exchange->context;
    struct handler_state *state = exchange_state(exchange);
    const struct span path = exchange->request.path;
    state->view = admin->host.acquire(admin->host.context);
    if (span_starts(path, SPAN("/v1/"))) {
        auth_require_token(admin, state->view.config, exchange, &state->token, serve_api);
    } else if (span_equal(path, SPAN("/metrics"))) {
        serve_metrics(admin, exchange, state);
    } else if (span_equal(path, SPAN("/healthz"))) {
        if (pages_allow_reading(exchange))
            exchange_reply(exchange, 200, SPAN(JSON_FIELDS), SPAN("{\"status\":\"ok\"}\n"));
    } else {
        pages_serve(exchange, span_equal(path, SPAN("/")) ? SPAN("/index.html") : path);
    }
}

static void on_finished(struct exchange *exchange)
{
    const struct admin *admin = exchange->context;
    admin->host.release(admin->host.context, ((struct handler_state *)exchange_state(exchange))->view);
}

const struct exchange_handler admin_handler = {
    .state_size = sizeof(struct handler_state), .request = on_request, .finished = on_finished};
