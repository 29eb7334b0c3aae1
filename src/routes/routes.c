#include "routes/routes.h"

#include "config/pattern.h"
#include "routes/method.h"
#include "routes/path_decode.h"
#include "routes/search.h"

enum { MAX_SUFFIXES = 4 };

/* Rails, Django REST framework and Spring read /login.json as /login. A route for /report.csv itself says
 * that it is no spelling of /report. */
static void guess_without_suffix(struct search *search, struct path *path)
{
    const size_t count = path->count;
    for (int dropped = 0; dropped < MAX_SUFFIXES && search->has_near_miss && !search->names_last; dropped++) {
        if (path->count != count || !path_drop_suffix(path))
            return;
        search_reading(search, path, true);
    }
}

/* /public/index.php/login may run /public/login, /login, or just /public/index.php. */
static void guess_around_script(struct search *search, const struct path *path)
{
    const size_t script = path_find_script(path);
    if (script == path->count)
        return;
    const struct {
        size_t from, count;
    } removals[] = {{script, 1}, {0, script + 1}, {script + 1, path->count - script - 1}};
    const bool is_last = script + 1 == path->count;
    for (size_t at = 0; at < (is_last ? 1 : COUNT_OF(removals)); at++) {
        struct path shorter = *path;
        path_remove(&shorter, removals[at].from, removals[at].count);
        search->reading.removed_from = (uint8_t)removals[at].from;
        /* Removing what follows the script moves no parameter, and may be more segments than fit a byte. */
        search->reading.removed_count = removals[at].from > script ? 0 : (uint8_t)removals[at].count;
        search_reading(search, &shorter, true);
        guess_without_suffix(search, &shorter);
    }
    search->reading.removed_from = search->reading.removed_count = 0;
}

static void match_readings(struct search *search, struct span text, struct path_traits traits)
{
    const unsigned possible = traits.quirks;
    if (possible || !search->is_own || search->reading.decoded) {
        search->work += text.len << __builtin_popcount(possible);
        search->overflowed |= search->work > ROUTES_MAX_WORK;
    }
    /* Each subset of the quirks, from all of them down to none. */
    for (unsigned quirks = possible; !search->overflowed; quirks = (quirks - 1) & possible) {
        struct path path;
        path_read(&path, text, quirks);
        search->reading.quirks = (uint8_t)quirks;
        /* A twice-encoded .. could lead out of an exempt folder, to a path that no route names. */
        search_reading(search, &path, search->reading.decoded && !(quirks & PATH_DOTS));
        if (UNLIKELY(traits.has_dot)) {
            const bool names_last = search->names_last, has_near_miss = search->has_near_miss;
            guess_around_script(search, &path);
            search->names_last = names_last;
            search->has_near_miss = has_near_miss;
            guess_without_suffix(search, &path);
            /* With another method the last segment may go unnamed, and the guesses go further. */
            search->settings->override_matters |= search->names_last && search->settings->by_method;
        }
        if (quirks == 0)
            return;
    }
}

static void match_path(struct search *search, struct span path)
{
    const struct path_traits traits = path_traits(path);
    search->reading = (struct path_reading){.path = path};
    search->as_written = (struct first_routes){0};
    search->matched_count = search->doubtful.len = 0;
    match_readings(search, path, traits);
    search_tighten(search, &search->as_written, 0);
    if (!UNLIKELY(traits.needs_decoding))
        return;
    buf_clear(search->scratch);
    const struct span decoded = path_decode(path, search->scratch);
    search->overflowed |= search->scratch->failed;
    search->reading.decoded = true;
    if (!span_equal(decoded, path))
        match_readings(search, decoded, path_traits(decoded));
}

/* The path and query that a header names, as they stand or within a whole URL. */
static struct span override_target(struct span value)
{
    if (!span_istarts(value, SPAN("http://")) && !span_istarts(value, SPAN("https://")))
        return value;
    span_cut(&value, ':');
    value = span_skip(value, strlen("//"));
    while (value.len && value.ptr[0] != '/' && value.ptr[0] != '?')
        value = span_skip(value, 1);
    return value;
}

static void match_method(struct search *search, struct span method, const struct http_head *request)
{
    search->method = method;
    match_path(search, request->path);
    search->is_own = false;
    if (!http_has(request, FIELD_PATH_OVERRIDE))
        return;
    HTTP_EACH_FIELD (field, request) {
        if (field->id != FIELD_PATH_OVERRIDE || field->value.len == 0)
            continue;
        struct span target = override_target(field->value);
        const struct span path = span_cut(&target, '?');
        if (!span_equal(path, request->path))
            match_path(search, path.len ? path : SPAN("/"));
    }
}

static void match_overrides(struct search *search, const struct http_head *request, unsigned methods)
{
    static const struct span NAMES[] = {
#define X(name) [METHOD_##name] = SPAN_INIT(#name),
        HTTP_METHODS(X)
#undef X
    };
    for (unsigned method = 0; methods >> method; method++)
        if ((methods & METHOD_BIT(method)) && (method != request->method || method == METHOD_OTHER))
            match_method(search, NAMES[method], request);
}

static bool other_method_is_stricter(const struct search *search)
{
    const struct route_settings *settings = search->settings;
    const struct config *config = search->config;
    return (config->has_llm && !settings->llm) || settings->limited_methods || settings->exempt ||
           search->any_denies || MAX(search->highest_cost, config->cost) > settings->cost ||
           MAX(search->strictest_idempotency, config->idempotency) > settings->idempotency ||
           stricter_auth(stricter_auth(search->strictest_auth, config->auth), settings->auth) !=
               settings->auth;
}

static void match_request(struct search *search)
{
    const struct http_head *request = search->facts->request;
    struct route_settings *settings = search->settings;
    match_method(search, request->method_text, request);
    settings->override_matters |= settings->by_method && other_method_is_stricter(search);
    if (settings->override_matters)
        match_overrides(search, request, method_overrides(request) | search->facts->body_methods);
}

static void match_with_judge(struct search *search)
{
    static _Thread_local struct judge
        judge; /* on the stack, it would push every call below onto cold pages */
    judge_init(&judge, search->config, search->facts, &search->scratch[1]);
    search->judge = &judge;
    match_request(search);
    search->judge = NULL;
    search->overflowed |= !judge_fini(&judge) || search->doubtful.failed;
    buf_fini(&search->doubtful);
}

bool routes_match(const struct config *config, const struct request_facts *facts,
                  struct route_settings *settings, struct buf scratch[2])
{
    bool judged = true;
    memset(settings, 0, offsetof(struct route_settings, limits));
    settings->exempt = true;
    if (config->route_count == 0) {
        settings_tighten(settings, &(struct first_routes){0}, config);
    } else {
        struct search search;
        memset(&search, 0, offsetof(struct search, matched));
        search.config = config;
        search.facts = facts;
        search.settings = settings;
        search.scratch = scratch;
        search.is_own = true;
        if (config->route_tree->has_groups)
            match_with_judge(&search);
        else
            match_request(&search);
        judged = !search.overflowed;
    }
    settings->exempt &= judged;
    settings_fill_in(settings, config);
    return judged;
}

bool route_parameter(const struct route_limit *limit, struct span name, struct span *value,
                     struct buf *scratch)
{
    const struct path_reading *reading = &limit->reading;
    const struct segment *placeholder = pattern_placeholder(limit->pattern, name);
    if (!placeholder)
        return false;
    struct path path;
    path_read(&path, reading->decoded ? path_decode(reading->path, scratch) : reading->path, reading->quirks);
    *value = (struct span){0};
    if (scratch->failed)
        return true;
    path_remove(&path, reading->removed_from, reading->removed_count);
    const size_t at = (size_t)(placeholder - limit->pattern->segments);
    const bool ends_path = at + 1 == path.count;
    struct span segment = path_segment(&path, at);
    /* The match may have been a guess, without a format suffix. */
    while (!segment_fits(placeholder, &segment) && ends_path && path_drop_suffix(&path) && at < path.count)
        segment = path_segment(&path, at);
    *value = path_decode_parameter(segment, ends_path && placeholder->suffix.len == 0, scratch);
    return true;
}
