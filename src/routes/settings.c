#include "routes/settings.h"

void first_routes_note(struct first_routes *firsts, const struct route *route)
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

bool settings_add_limit(struct route_settings *settings, struct route_limit added)
{
    for (struct route_limit *held = settings->limits; held < settings->limits + settings->limit_count;
         held++) {
        if (held->limit != added.limit)
            continue;
        if (held->reading.path.ptr != added.reading.path.ptr)
            held->disputed |= !is_same_path(held->reading.path, added.reading.path);
        else if (is_same_reading(&held->reading, &added.reading) && added.order < held->order)
            held->pattern = added.pattern;
        return true;
    }
    if (settings->limit_count == COUNT_OF(settings->limits))
        return false;
    size_t at = settings->limit_count++;
    for (; at > 0 && settings->limits[at - 1].order > added.order; at--)
        settings->limits[at] = settings->limits[at - 1];
    settings->limits[at] = added;
    return true;
}

void settings_tighten(struct route_settings *settings, const struct first_routes *firsts,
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

void settings_fill_in(struct route_settings *settings, const struct config *config)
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
