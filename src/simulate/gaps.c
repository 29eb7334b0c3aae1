#include "simulate/gaps.h"

#include "routes/field.h"

static bool shows_header(const struct log_record *record, struct span name)
{
    const struct log_traits *traits = record->traits;
    for (size_t at = 0; at < traits->header_count; at++)
        if (field_is_header(traits->headers[at], name))
            return true;
    return traits->has_all_headers || field_in_headers(&record->request, name).count > 0;
}

static bool is_in_path(const struct decision *decision, const struct limit *limit, struct span name)
{
    const struct route_settings *settings = &decision->settings;
    struct span value;
    for (size_t at = 0; at < settings->limit_count; at++)
        if (settings->limits[at].limit == limit)
            return route_parameter(&settings->limits[at], name, &value, decision->scratch);
    return false;
}

static bool shows_part(const struct decision *decision, const struct log_record *record,
                       const struct limit *limit, const struct per *per)
{
    switch (per->kind) {
    case PER_HEADER:
        return shows_header(record, per->name);
    case PER_PARAM:
        return record->traits->has_query || is_in_path(decision, limit, per->name);
    case PER_BODY:
        return decision->is_metered && span_equal(per->name, SPAN("model"));
    default:
        return per->kind != PER_CLAIM;
    }
}

static size_t count_earlier_charges(const struct plan *plan, size_t index)
{
    size_t count = 0;
    for (size_t at = 0; at < index; at++)
        count += plan->rules[at]->limit == plan->rules[index]->limit;
    return count;
}

struct gap gap_fill(struct decision *decision, size_t index, const struct log_record *record,
                    const struct replay *replay)
{
    struct plan *plan = &decision->plan;
    const struct rule *rule = plan->rules[index];
    const struct limit *limit = rule->limit;
    if (rule->kind == WEIR_CONCURRENT && !record->has_duration)
        return (struct gap){.kind = GAP_DURATION};
    if (unit_is_metered(rule->unit) && !decision->is_metered)
        return (struct gap){.kind = GAP_TOKENS};
    if (rule->per_key_alone ||
        replay_find_subject(replay, limit, count_earlier_charges(plan, index), &plan->charges[index].subject))
        return (struct gap){0};
    for (const struct per *per = limit->per; per < limit->per + limit->per_count; per++)
        if (!shows_part(decision, record, limit, per))
            return (struct gap){GAP_VALUE, per};
    return (struct gap){0};
}

void gap_describe(struct buf *out, struct gap gap)
{
    static const char *const PREFIXES[] = {
        [PER_HEADER] = "header", [PER_PARAM] = "param", [PER_BODY] = "body", [PER_CLAIM] = "claim"};
    if (gap.kind == GAP_VALUE)
        buf_printf(out, "%s:%.*s", PREFIXES[gap.per->kind], SPAN_ARG(gap.per->name));
    else
        buf_add(out, gap.kind == GAP_DURATION ? SPAN("durations") : SPAN("counts of tokens"));
}

bool record_shows(const struct log_record *record, const struct condition *condition)
{
    const struct variable *variable = condition->variable;
    switch (variable->kind) {
    case VARIABLE_IP:
    case VARIABLE_TIER:
        return true;
    case VARIABLE_HOST:
        return record->request.authority.len > 0;
    case VARIABLE_HEADER:
        return shows_header(record, variable->name);
    case VARIABLE_PARAM:
        return record->traits->has_query || condition->in_path;
    case VARIABLE_ACCOUNT:
        return record->is_weirs || record->key.len > 0;
    default:
        return record->model.len > 0 && variable->kind == VARIABLE_BODY &&
               span_equal(variable->name, SPAN("model"));
    }
}

void variable_describe(struct buf *out, const struct variable *variable)
{
    static const char *const PREFIXES[] = {
        [VARIABLE_HOST] = "host",    [VARIABLE_IP] = "ip",     [VARIABLE_HEADER] = "header:",
        [VARIABLE_PARAM] = "param:", [VARIABLE_TIER] = "tier", [VARIABLE_ACCOUNT] = "account",
        [VARIABLE_CLAIM] = "claim:", [VARIABLE_BODY] = "body:"};
    buf_printf(out, "%s%.*s", PREFIXES[variable->kind], SPAN_ARG(variable->name));
}
