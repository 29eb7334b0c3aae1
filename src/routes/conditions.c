#include "routes/conditions.h"

#include "base/hash.h"
#include "config/pattern.h"

/* Clearing what is remembered costs more than judging this many routes. */
enum { JUDGED_BEFORE_REMEMBERING = 8, NOT_REMEMBERED = 0xff };

void judge_init(struct judge *judge, const struct config *config, const struct request_facts *facts,
                struct buf *scratch)
{
    memset(judge, 0, offsetof(struct judge, values));
    judge->config = config;
    judge->facts = facts;
    judge->store.records = scratch;
    buf_clear(scratch);
}

bool judge_fini(struct judge *judge)
{
    const bool failed = judge->store.scratch.failed || judge->store.records->failed;
    buf_fini(&judge->store.scratch);
    return !failed;
}

unsigned judge_awaits(const struct judge *judge, const struct variable *variable)
{
    if (variable->kind == VARIABLE_BODY)
        return values_await_body(judge->facts) ? AWAITS_BODY : 0;
    return variable_is_callers(variable) && !judge->facts->caller ? AWAITS_CALLER : 0;
}

static const struct values *values_of(struct judge *judge, const struct variable *variable)
{
    const struct request_facts *facts = judge->facts;
    struct values *values = &judge->values[variable->index];
    uint64_t *word = &judge->is_read[variable->index / 64];
    const uint64_t bit = UINT64_C(1) << variable->index % 64;
    if (*word & bit)
        return values;
    *word |= bit;
    values_begin(values, &judge->store, variable->kind);
    if (variable->kind == VARIABLE_BODY)
        values_of_body(values, variable->name, facts);
    else if (variable_is_callers(variable))
        facts->caller_ops->read(facts->caller, variable, values);
    else
        values_of_head(values, variable, facts);
    return values;
}

/* For a pattern that matches once both are folded. Often folding has changed neither. */
static bool matches_as_written(const struct value_pattern *pattern, struct value value)
{
    if (value.role == VALUE_LOOSE || value.text.len == 0)
        return false;
    return (value.text.ptr == value.folded.ptr && pattern->written.ptr == pattern->folded.ptr) ||
           value_matches(pattern, value.text);
}

/* TRUTH_YES if a pattern matches the value as written, and TRUTH_MAYBE if one does once both are folded. */
static enum truth truth_of_value(const struct condition *condition, struct value value)
{
    enum truth truth = TRUTH_NO;
    struct value_lookup lookup = value_lookup(&condition->index, value.folded);
    for (const struct value_member *member; (member = value_lookup_next(&lookup));) {
        if (matches_as_written(&member->pattern, value))
            return TRUTH_YES;
        truth = TRUTH_MAYBE;
    }
    return truth;
}

/* What the readings so far come to. */
struct readings {
    bool any_might, has_usual, usual_fails, side_fails;
    bool is_open, is_side, holds; /* of the latest */
};

static void close_reading(struct readings *readings)
{
    if (!readings->is_open)
        return;
    readings->has_usual |= !readings->is_side;
    readings->usual_fails |= !readings->holds && !readings->is_side;
    readings->side_fails |= !readings->holds && readings->is_side;
}

static enum truth truth_of(struct judge *judge, const struct condition *condition,
                           const struct values *values)
{
    judge->work += values->count;
    if (values->unknown)
        return TRUTH_MAYBE;
    struct readings readings = {0};
    for (uint32_t at = values->start; at < values->end;) {
        const struct value value = values_next(values, &at);
        const enum truth truth = truth_of_value(condition, value);
        readings.any_might |= truth != TRUTH_NO;
        if (value.role == VALUE_LOOSE || (value.role == VALUE_ELEMENT && condition->has_comma))
            continue;
        if (value.role != VALUE_ALSO) {
            close_reading(&readings);
            readings.is_open = true;
            readings.is_side = value.role == VALUE_SIDE_READING;
            readings.holds = false;
        }
        readings.holds |= truth == TRUTH_YES;
    }
    close_reading(&readings);
    if (!readings.any_might)
        return TRUTH_NO;
    if (!readings.has_usual || readings.usual_fails)
        return TRUTH_MAYBE;
    return readings.side_fails || values->respelled ? TRUTH_LIKELY : TRUTH_YES;
}

/* A segment differs from one reading of the path to the next, so its values are not kept. */
static enum truth truth_of_segment(struct judge *judge, const struct condition *condition,
                                   const struct pattern *pattern, const struct segment *placeholder,
                                   const struct path *path)
{
    const size_t at = (size_t)(placeholder - pattern->segments);
    struct span value = path_segment(path, at);
    struct values values;
    judge->work += value.len;
    segment_fits(placeholder, &value);
    values_begin(&values, &judge->store, VARIABLE_PARAM);
    values_of_segment(&values, value, at + 1 == path->count && placeholder->suffix.len == 0);
    const enum truth truth = truth_of(judge, condition, &values);
    judge->store.records->len = values.start;
    return truth;
}

/* The notes, if conditions on the variable belong there. */
static struct condition_notes *notes_on(const struct judge *judge, const struct variable *variable)
{
    const enum variable_kind kind = variable->kind;
    return kind == VARIABLE_IP || kind == VARIABLE_TIER || kind == VARIABLE_ACCOUNT ? NULL
                                                                                    : judge->facts->notes;
}

/* Notes the truth that was found, or replaces it with the one that is given. */
static enum truth use_notes(struct condition_notes *notes, const struct condition *condition,
                            enum truth truth)
{
    if (notes->count == 0 && truth == TRUTH_NO)
        return truth;
    const struct variable *variable = condition->variable;
    const uint32_t id = (uint32_t)hash_span(condition->shown, hash_span(variable->name, variable->kind));
    size_t at = 0;
    while (at < notes->count && notes->at[at].id != id)
        at++;
    if (notes->are_given)
        return at < notes->count ? notes->at[at].truth : truth;
    if (at == notes->count && truth != TRUTH_NO && at < COUNT_OF(notes->at))
        notes->count++;
    if (at < notes->count)
        notes->at[at] = (struct condition_note){id, (uint8_t)truth};
    return truth;
}

static struct judgement judge_all(struct judge *judge, struct conditions conditions,
                                  const struct pattern *pattern, const struct path *path)
{
    struct judgement all = {TRUTH_YES, 0};
    EACH_CONDITION (condition, conditions) {
        const struct variable *variable = condition->variable;
        const struct segment *placeholder =
            condition->in_path ? pattern_placeholder(pattern, variable->name) : NULL;
        const unsigned awaits = judge_awaits(judge, variable);
        enum truth truth = TRUTH_YES;
        if (placeholder)
            truth = truth_of_segment(judge, condition, pattern, placeholder, path);
        else if (!awaits)
            truth = truth_of(judge, condition, values_of(judge, variable));
        if (UNLIKELY(notes_on(judge, variable)) && !placeholder && !awaits)
            truth = use_notes(judge->facts->notes, condition, truth);
        if (truth == TRUTH_NO)
            return (struct judgement){TRUTH_NO, 0};
        all = (struct judgement){(uint8_t)MIN(all.truth, truth), (uint8_t)(all.awaits | awaits)};
    }
    return all;
}

static struct judgement judge_route(struct judge *judge, const struct route_entry *entry,
                                    const struct path *path)
{
    const struct route_conditions *conditions = entry->route->conditions;
    const struct judgement when = judge_all(judge, conditions->when, entry->pattern, path);
    if (when.truth == TRUTH_NO || conditions->unless.count == 0)
        return when;
    const struct judgement unless = judge_all(judge, conditions->unless, entry->pattern, path);
    if (unless.awaits)
        return (struct judgement){when.truth, (uint8_t)(when.awaits | unless.awaits)};
    if (unless.truth == TRUTH_YES)
        return (struct judgement){TRUTH_NO, 0};
    return (struct judgement){(uint8_t)MIN(when.truth, TRUTH_YES - unless.truth), when.awaits};
}

struct judgement judge_entry(struct judge *judge, const struct route_entry *entry, const struct path *path)
{
    const struct route *route = entry->route;
    if (route->conditions->in_path || ++judge->judged < JUDGED_BEFORE_REMEMBERING)
        return judge_route(judge, entry, path);
    if (judge->judged == JUDGED_BEFORE_REMEMBERING)
        memset(judge->remembered, NOT_REMEMBERED, judge->config->route_count * sizeof *judge->remembered);
    struct judgement *remembered = &judge->remembered[route - judge->config->routes];
    if (remembered->truth == NOT_REMEMBERED)
        *remembered = judge_route(judge, entry, path);
    return *remembered;
}

void judge_each_candidate(struct judge *judge, const struct route_group *group, entry_visitor *visit,
                          void *context)
{
    const struct condition_notes *notes = group->variable ? notes_on(judge, group->variable) : NULL;
    const bool is_indexed =
        group->variable && !judge_awaits(judge, group->variable) && !(notes && notes->are_given);
    const struct values *values = is_indexed ? values_of(judge, group->variable) : NULL;
    if (!values || values->unknown) {
        for (const struct route_entry *entry = group->entries; entry && visit(context, entry, false);)
            entry = entry->next;
        return;
    }
    judge->work += values->count;
    for (uint32_t next = values->start; next < values->end;) {
        const uint32_t at = next;
        struct value value = values_next(values, &next);
        const bool is_plain =
            values->count == 1 && !values->respelled && value.role == VALUE_READING && !notes;
        struct value_lookup lookup = value_lookup(&group->index, value.folded);
        for (const struct value_member *member; (member = value_lookup_next(&lookup));) {
            const struct route_entry *entry = member->item;
            if (!visit(context, entry,
                       is_plain && entry->key_decides && matches_as_written(&member->pattern, value)))
                return;
            value = values_next(values, &(uint32_t){at}); /* the store may have moved */
            lookup.folded = value.folded;
        }
    }
}
