#include "routes/routes.h"

#include "config/pattern.h"
#include "routes/conditions.h"
#include "routes/method.h"
#include "routes/path.h"
#include "routes/path_decode.h"

_Static_assert((int)CONFIG_SEGMENTS_MAX <= (int)PATH_MAX_SEGMENTS,
               "a reading keeps all that a pattern can match");

/* For each setting, the first route in one reading that has it. */
struct first_routes {
    const struct route *auth, *idempotency, *cost, *exempt, *deny, *llm, *max_body_read;
};

enum { MAX_REMEMBERED = 32, MAX_SUFFIXES = 4 };

struct search {
    const struct config *config;
    struct route_settings *settings;
    struct buf *scratch;
    const struct request_facts *facts;
    struct judge *judge; /* NULL if the tree has no groups */
    size_t work;
    bool overflowed;

    struct span method; /* empty for any uncommon one */
    struct path_reading reading;
    bool is_own;        /* neither the method nor the path is from an override */
    bool is_literal;    /* the reading has no quirk and is no guess, so the path may match as written */
    bool found_new;     /* it matched a pattern that no earlier reading of this method and path did */
    bool names_last;    /* it matched a pattern that spells out its last segment */
    bool has_near_miss; /* another last segment, or none, could match other patterns */
    struct first_routes in_reading, as_written;
    /* None can be called stricter in one reading, so each comes from the most normalised that has it. */
    const struct route *cost_header, *cost_from, *upstream;
    const struct route *upstream_by_body; /* the first that a body which cannot be read might have chosen */
    struct buf doubtful;                  /* pointers to the routes that may or may not match this path */
    const struct path *path;              /* while a group is searched */
    const struct route_entry *first;
    /* The strictest that any route for this path has, whatever its method. */
    enum auth_mode strictest_auth;
    enum idempotency_mode strictest_idempotency;
    uint32_t highest_cost;
    bool any_denies;

    size_t matched_count;
    const struct route_entry *matched[MAX_REMEMBERED];
};

static bool method_matches(struct span wanted, struct span method, bool (*equal)(struct span, struct span))
{
    return wanted.len == 0 || equal(wanted, method) ||
           (span_equal(wanted, SPAN("GET")) && equal(method, SPAN("HEAD")));
}

/* "%20" is the only way to write a space, so it is not a respelling. "%6c" for "l" is one. */
static bool literal_as_written(struct span literal, struct span text)
{
    for (size_t at = 0; at < literal.len; at++) {
        if (text.len == 0)
            return false;
        const size_t before = text.len;
        const uint8_t c = (uint8_t)percent_next(&text);
        const bool needless_escape = before - text.len > 1 && c > ' ' && c < 0x7f && c != '%';
        if (c != (uint8_t)literal.ptr[at] || needless_escape)
            return false;
    }
    return text.len == 0;
}

static bool placeholder_as_written(const struct segment *placeholder, struct span text)
{
    struct span value = text;
    if (!segment_has_fixed_part(placeholder) || !segment_fits(placeholder, &value))
        return !segment_has_fixed_part(placeholder) && text.len;
    const size_t before = (size_t)(value.ptr - text.ptr);
    return value.len && literal_as_written(placeholder->prefix, span_take(text, before)) &&
           literal_as_written(placeholder->suffix, span_skip(text, before + value.len));
}

static bool matches_as_written(const struct pattern *pattern, struct span path)
{
    for (size_t at = 0; at < pattern->segment_count; at++) {
        const struct segment *segment = &pattern->segments[at];
        if (!span_starts(path, SPAN("/")))
            return false;
        if (segment->kind == SEGMENT_REST)
            return true;
        struct span rest = span_skip(path, 1);
        const struct span text = span_cut(&rest, '/');
        if (segment->kind == SEGMENT_LITERAL ? !literal_as_written(segment->text, text)
                                             : !placeholder_as_written(segment, text))
            return false;
        path = span_skip(path, 1 + text.len);
    }
    return span_equal(path, pattern->path.ptr[pattern->path.len - 1] == '/' ? SPAN("/") : SPAN(""));
}

static void keep_first(const struct route **first, const struct route *route, bool has_setting)
{
    if (has_setting && (!*first || route < *first))
        *first = route;
}

static void note_settings(struct first_routes *firsts, const struct route *route)
{
    keep_first(&firsts->auth, route, route->auth != AUTH_UNSET);
    keep_first(&firsts->idempotency, route, route->idempotency != IDEMPOTENCY_UNSET);
    keep_first(&firsts->cost, route, route->has_cost);
    keep_first(&firsts->exempt, route, route->has_exempt);
    keep_first(&firsts->deny, route, route->has_deny);
    keep_first(&firsts->llm, route, route->llm);
    keep_first(&firsts->max_body_read, route, route->max_body_read);
}

static bool is_same_reading(const struct path_reading *a, const struct path_reading *b)
{
    return a->quirks == b->quirks && a->decoded == b->decoded && a->removed_from == b->removed_from &&
           a->removed_count == b->removed_count;
}

/* A proxy that sends X-Original-URI may have passed /ann%40example.com on as /ann@example.com. Escapes that
 * could change a path's segments, or be decoded twice, do make a difference. */
static bool is_same_path(struct span a, struct span b)
{
    while (a.len && b.len) {
        const size_t a_before = a.len, b_before = b.len;
        const char c = percent_next(&a);
        if (c != percent_next(&b) || (a_before - a.len != b_before - b.len && strchr("/\\;#?.%", c)))
            return false;
    }
    return a.len == b.len;
}

static void add_limit(struct search *search, struct route_limit added)
{
    struct route_settings *settings = search->settings;
    for (struct route_limit *held = settings->limits; held < settings->limits + settings->limit_count;
         held++) {
        if (held->limit != added.limit)
            continue;
        if (held->reading.path.ptr != added.reading.path.ptr)
            held->disputed |= !is_same_path(held->reading.path, added.reading.path);
        else if (is_same_reading(&held->reading, &added.reading) && added.order < held->order)
            held->pattern = added.pattern;
        return;
    }
    if (settings->limit_count == COUNT_OF(settings->limits)) {
        search->overflowed = true;
        return;
    }
    size_t at = settings->limit_count++;
    for (; at > 0 && settings->limits[at - 1].order > added.order; at--)
        settings->limits[at] = settings->limits[at - 1];
    settings->limits[at] = added;
}

/* `upstream` is the weakest: it gives any credential a budget of its own. */
static enum auth_mode stricter_auth(enum auth_mode a, enum auth_mode b)
{
    static const uint8_t rank[] = {[AUTH_UPSTREAM] = 1, [AUTH_OPTIONAL] = 2, [AUTH_REQUIRED] = 3};
    return rank[a] > rank[b] ? a : b;
}

/* Whether the entry is for the method being tried. Notes what another method would change. */
static bool takes_method(struct search *search, const struct route_entry *entry)
{
    const struct route *route = entry->route;
    search->strictest_auth = stricter_auth(search->strictest_auth, route->auth);
    search->strictest_idempotency = MAX(search->strictest_idempotency, route->idempotency);
    search->highest_cost = MAX(search->highest_cost, route->cost);
    const struct span wanted = entry->pattern->method;
    if (wanted.len == 0)
        return true;
    struct route_settings *settings = search->settings;
    const bool takes = search->method.len ? method_matches(wanted, search->method, span_iequal)
                                          : http_method_of(wanted) == METHOD_OTHER;
    settings->by_method = true;
    if (!takes && (route->limits.count || route->deny || route->scope_count))
        settings->limited_methods |= METHOD_BIT(http_method_of(wanted));
    return takes;
}

static void remember(struct search *search, const struct route_entry *entry)
{
    for (size_t at = 0; at < search->matched_count; at++)
        if (search->matched[at] == entry)
            return;
    search->found_new = true;
    if (search->matched_count < MAX_REMEMBERED)
        search->matched[search->matched_count++] = entry;
}

static void note_certain(struct search *search, const struct route_entry *entry)
{
    const struct pattern *pattern = entry->pattern;
    search->names_last |=
        pattern->segment_count && pattern->segments[pattern->segment_count - 1].kind == SEGMENT_LITERAL;
    note_settings(&search->in_reading, entry->route);
    if (search->is_literal && method_matches(pattern->method, search->method, span_equal) &&
        matches_as_written(pattern, search->reading.path))
        note_settings(&search->as_written, entry->route);
}

/* For an entry whose path and method match, and whose conditions might hold. */
static void add_match(struct search *search, const struct route_entry *entry, enum truth truth)
{
    const struct route *route = entry->route;
    const struct pattern *pattern = entry->pattern;
    remember(search, entry);
    if (truth == TRUTH_YES)
        note_certain(search, entry);
    else
        buf_add(&search->doubtful, (struct span){(const char *)&route, sizeof(struct route *)});
    keep_first(&search->cost_header, route, route->cost_header.len);
    keep_first(&search->cost_from, route, route->cost_from);
    keep_first(&search->upstream, route, route->upstream && truth >= TRUTH_LIKELY);
    /* A catch-all with conditions is about callers or hosts, and would give all their endpoints one name. */
    if ((!search->first || entry->order < search->first->order) &&
        (!route->conditions || pattern_length(pattern)))
        search->first = entry;
    for (size_t at = 0; at < route->limits.count; at++)
        add_limit(search,
                  (struct route_limit){route->limits.at[at], pattern, search->reading, entry->order, false});
}

static bool fixed_parts_match(struct search *search, const struct pattern *pattern)
{
    for (size_t at = 0; at < pattern_length(pattern); at++) {
        const struct segment *placeholder = &pattern->segments[at];
        if (placeholder->kind != SEGMENT_PARAM || !segment_has_fixed_part(placeholder))
            continue;
        struct span segment = path_segment(search->path, at);
        search->judge->work += segment.len / 8;
        if (!segment_fits(placeholder, &segment)) {
            search->has_near_miss |= at + 1 == search->path->count;
            return false;
        }
    }
    return true;
}

static void await(struct search *search, unsigned awaits, unsigned effects)
{
    search->settings->caller_effects |= awaits & AWAITS_CALLER ? effects : 0;
    search->settings->body_effects |= awaits & AWAITS_BODY ? effects : 0;
}

static void check_scope(struct search *search, const struct route *route)
{
    const struct request_facts *facts = search->facts;
    if (facts->caller)
        keep_first(&search->settings->missing_scope, route,
                   !facts->caller_ops->has_scope(facts->caller, route));
    else
        await(search, AWAITS_CALLER, EFFECT_ANY | EFFECT_ON_EXEMPT);
}

static void match_judged(struct search *search, const struct route_entry *entry, struct judgement judgement)
{
    const struct route *route = entry->route;
    search->any_denies |= route->deny;
    if (!takes_method(search, entry))
        return;
    if (judgement.awaits) {
        await(search, judgement.awaits, route_effects(route));
        return;
    }
    add_match(search, entry, judgement.truth);
    if (route->scope_count)
        check_scope(search, route);
    if (judgement.truth != TRUTH_YES && route->conditions->by_body && values_body_is_unknown(search->facts)) {
        search->settings->denial_needs_body |= route->has_deny;
        keep_first(&search->upstream_by_body, route, route->upstream);
    }
}

static bool match_candidate(void *context, const struct route_entry *entry, bool is_sure)
{
    struct search *search = context;
    struct judgement judgement = {TRUTH_YES, 0};
    if (entry->has_fixed_parts && !fixed_parts_match(search, entry->pattern))
        judgement.truth = TRUTH_NO;
    else if (!is_sure && entry->route->conditions)
        judgement = judge_entry(search->judge, entry, search->path);
    if (judgement.truth != TRUTH_NO)
        match_judged(search, entry, judgement);
    search->overflowed |= ++search->judge->work > ROUTES_MAX_WORK;
    return !search->overflowed;
}

static void match_groups(struct search *search, const struct route_group *group, const struct path *path)
{
    /* In a group this small, other conditions may well show that there is nothing to wait for. */
    enum { FEW = 8 };
    search->path = path;
    for (; group; group = group->next) {
        const unsigned awaits = group->variable ? judge_awaits(search->judge, group->variable) : 0;
        if (awaits && group->count > FEW)
            await(search, awaits, group->effects);
        else
            judge_each_candidate(search->judge, group, match_candidate, search);
    }
}

static inline void match_list(struct search *search, const struct route_list *list, const struct path *path)
{
    for (const struct route_entry *entry = list->plain; entry; entry = entry->next)
        if (takes_method(search, entry))
            add_match(search, entry, TRUTH_YES);
    if (UNLIKELY(list->groups))
        match_groups(search, list->groups, path);
}

/* Tries each pattern that matches `path`, whatever the method. */
static void match_tree(struct search *search, const struct route_tree *tree, const struct path *path)
{
    /* Each step down leaves at most one sibling behind. */
    struct step {
        const struct route_node *node;
        size_t depth;
    } pending[CONFIG_SEGMENTS_MAX + 1];
    size_t count = 0;
    pending[count++] = (struct step){&tree->root, 0};
    while (count) {
        const struct step step = pending[--count];
        match_list(search, &step.node->open, path);
        if (step.depth == path->count) {
            match_list(search, &step.node->ending, path);
            continue;
        }
        search->has_near_miss |= step.depth + 1 == path->count &&
                                 (step.node->literals || step.node->ending.plain || step.node->ending.groups);
        if (step.node->any)
            pending[count++] = (struct step){step.node->any, step.depth + 1};
        const struct route_node *child =
            step.node->literals ? route_tree_child(tree, step.node, path_segment(path, step.depth)) : NULL;
        if (child)
            pending[count++] = (struct step){child, step.depth + 1};
    }
}

/* Makes each setting the stricter of what it is and what one reading gives. */
static void tighten(struct route_settings *settings, const struct first_routes *firsts,
                    const struct config *config)
{
    const enum idempotency_mode idempotency =
        firsts->idempotency ? firsts->idempotency->idempotency : config->idempotency;
    const uint32_t cost = firsts->cost ? firsts->cost->cost : config->cost;
    settings->auth = stricter_auth(settings->auth, firsts->auth ? firsts->auth->auth : config->auth);
    settings->idempotency = MAX(settings->idempotency, idempotency);
    settings->cost = MAX(settings->cost, cost);
    settings->exempt &= firsts->exempt && firsts->exempt->exempt;
    settings->denied |= firsts->deny && firsts->deny->deny;
    settings->auth_by_default |= !firsts->auth && !config->auth_given;
    const struct llm *llm = firsts->llm ? firsts->llm->llm : config->llm;
    if (llm && llm->api != LLM_OFF && !settings->llm)
        settings->llm = llm;
    settings->max_body_read =
        MAX(settings->max_body_read,
            firsts->max_body_read ? firsts->max_body_read->max_body_read : config->max_body_read);
}

/* Takes the strictest of what `certain` gives alone, and with any one of the doubtful routes that were found
 * from byte `from` on. Several of those together give nothing stricter, as the first of them decides. */
static inline void tighten_all(struct search *search, const struct first_routes *certain, size_t from)
{
    tighten(search->settings, certain, search->config);
    for (; UNLIKELY(from < search->doubtful.len); from += sizeof(struct route *)) {
        struct first_routes with = *certain;
        note_settings(&with, *(const struct route *const *)(const void *)(search->doubtful.ptr + from));
        tighten(search->settings, &with, search->config);
    }
}

static void match_segments(struct search *search, const struct path *path, bool is_guess)
{
    struct route_settings *settings = search->settings;
    search->in_reading = (struct first_routes){0};
    const size_t doubtful_before = search->doubtful.len;
    search->upstream = search->upstream_by_body = NULL;
    search->found_new = search->names_last = search->has_near_miss = false;
    search->is_literal = !is_guess && !search->reading.quirks && !search->reading.decoded;
    match_tree(search, search->config->route_tree, path);
    if (is_guess && !search->found_new)
        return;
    tighten_all(search, &search->in_reading, doubtful_before);
    if (search->first && !settings->pattern)
        settings->pattern = search->first->pattern;
    if (search->cost_header && settings->cost_header.len == 0)
        settings->cost_header = search->cost_header->cost_header;
    if (search->cost_from && !settings->cost_from)
        settings->cost_from = search->cost_from->cost_from;
    if (UNLIKELY(search->upstream_by_body))
        settings->upstream_needs_body |= !search->upstream || search->upstream_by_body <= search->upstream;
    /* Otherwise a client could send any path to the upstream of another. */
    if (search->upstream && !settings->upstream && search->is_own && !is_guess && !search->reading.decoded)
        settings->upstream = search->upstream->upstream;
}

/* Rails, Django REST framework and Spring read /login.json as /login. A route for /report.csv itself says
 * that it is no spelling of /report. */
static void guess_without_suffix(struct search *search, struct path *path)
{
    const size_t count = path->count;
    for (int dropped = 0; dropped < MAX_SUFFIXES && search->has_near_miss && !search->names_last; dropped++) {
        if (path->count != count || !path_drop_suffix(path))
            return;
        match_segments(search, path, true);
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
        match_segments(search, &shorter, true);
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
        match_segments(search, &path, search->reading.decoded && !(quirks & PATH_DOTS));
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
    tighten_all(search, &search->as_written, 0);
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

/* What no route has said. */
static void fill_in(struct route_settings *settings, const struct config *config)
{
    if (settings->cost_header.len == 0)
        settings->cost_header = config->cost_header;
    if (!settings->cost_from)
        settings->cost_from = config->cost_from;
    if (!settings->max_body_read)
        settings->max_body_read = settings->llm ? PROMPT_READ_BYTES : BODY_READ_BYTES;
    if (settings->body_effects)
        settings->max_body_read = MAX(settings->max_body_read, config->condition_body_read);
    if (!settings->upstream)
        settings->upstream = config->upstream;
    /* Such an upstream is called on the operator's account. */
    if (settings->upstream && settings->upstream->sets_headers &&
        (settings->auth != AUTH_OPTIONAL || settings->auth_by_default)) {
        settings->auth = AUTH_REQUIRED;
        settings->needs_key = true;
    }
}

bool routes_match(const struct config *config, const struct request_facts *facts,
                  struct route_settings *settings, struct buf scratch[2])
{
    bool judged = true;
    memset(settings, 0, offsetof(struct route_settings, limits));
    settings->exempt = true;
    if (config->route_count == 0) {
        tighten(settings, &(struct first_routes){0}, config);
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
    fill_in(settings, config);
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
