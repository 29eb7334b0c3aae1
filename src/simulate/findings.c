#include "simulate/findings.h"

#include <inttypes.h>

#include "base/printable.h"
#include "config/limit.h"

#define EACH_ROUTE(route, config)                                                                            \
    for (const struct route *(route) = (config)->routes;                                                     \
         (route) && (route) < (config)->routes + (config)->route_count; (route)++)

static bool has_limit(struct limits limits, const struct limit *limit)
{
    for (size_t at = 0; at < limits.count; at++)
        if (limits.at[at] == limit)
            return true;
    return false;
}

static const struct variable *find_unseen_in(const struct log_survey *survey, struct conditions conditions)
{
    EACH_CONDITION (condition, conditions) {
        size_t at = 0;
        while (at < survey->sample_count && !record_shows(survey->samples[at], condition))
            at++;
        if (at == survey->sample_count)
            return condition->variable;
    }
    return NULL;
}

/* Something that the route's conditions look at and the log lacks, or NULL. */
static const struct variable *find_unseen(const struct log_survey *survey, const struct route *route)
{
    if (!route->conditions)
        return NULL;
    const struct variable *unseen = find_unseen_in(survey, route->conditions->when);
    return unseen ? unseen : find_unseen_in(survey, route->conditions->unless);
}

static void explain_unmet(struct buf *out, const struct simulation *simulation, const struct limit *limit)
{
    const struct config *config = simulation->options.main.config;
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count; tier++) {
        if (has_limit(tier->limits, limit)) {
            buf_printf(out, "no request was counted in its tier; --tier %s puts every caller there",
                       tier->name.ptr);
            return;
        }
    }
    EACH_ROUTE(route, config)
    {
        const struct variable *unseen =
            has_limit(route->limits, limit) ? find_unseen(&simulation->survey, route) : NULL;
        if (unseen) {
            buf_add(out, SPAN("its route has a condition on "));
            variable_describe(out, unseen);
            buf_add(out, SPAN(", which the log does not have"));
            return;
        }
    }
    buf_add(out, SPAN("it applies to no request in the log"));
}

bool findings_explain_limit(struct buf *out, const struct simulation *simulation, const struct limit_row *row)
{
    /* Weir logs the tokens of every request that has any. */
    const bool has_gap = row->missed && (row->gap.kind != GAP_TOKENS || !row->row.requests);
    if (has_gap) {
        if (row->row.requests)
            buf_printf(out, "for %" PRIu64 " of its requests, ", row->missed);
        buf_add(out, SPAN("the log does not have "));
        gap_describe(out, row->gap);
    } else if (row->limit && row->row.requests == 0) {
        explain_unmet(out, simulation, row->limit);
    } else {
        return false;
    }
    return true;
}

/* Notes */

/* Whether it could refuse requests that came at one instant, and admit them if they were spread over a
 * second. */
static bool is_finer_than_a_second(const struct limit *limit)
{
    const struct allowance *allowance = &limit->allowance;
    if (limit->kind == WEIR_CONCURRENT)
        return true;
    return (unsigned __int128)allowance->size * allowance->rate.period_ns <
           (unsigned __int128)allowance->rate.count * NS_PER_S;
}

static void note_limit(struct buf *out, const struct simulation *simulation, const struct limit_row *row)
{
    const struct limit *limit = row->limit;
    const uint64_t span_ns = simulation->scores.last_ns - simulation->scores.first_ns;
    if (simulation->survey.has_whole_seconds && row->row.refused && is_finer_than_a_second(limit))
        buf_printf(out,
                   "The log has whole seconds, so a second's requests come at once, and \"%s\" may refuse "
                   "fewer than this. "
                   "nginx logs milliseconds as $msec.\n",
                   limit->name.ptr);
    if (!row->row.refused && !row->shadowed && limit->allowance.rate.period_ns / 2 > MAX(span_ns, NS_PER_S))
        buf_printf(out,
                   "The log covers less than half of the period of \"%s\", which may refuse more over a "
                   "whole one.\n",
                   limit->name.ptr);
    if (simulation->survey.has_keys && limit_is_per(limit, PER_ACCOUNT))
        buf_printf(out, "The log has no accounts, so \"%s\" counts each key as an account of its own.\n",
                   limit->name.ptr);
}

static void note_routes(struct buf *out, const struct simulation *simulation)
{
    const struct config *config = simulation->options.main.config;
    bool settles_cost = config->cost_header.len || config->cost_from;
    EACH_ROUTE(route, config)
    {
        settles_cost |= route->cost_header.len || route->cost_from;
        const struct variable *unseen = find_unseen(&simulation->survey, route);
        if (!unseen || !simulation->survey.has_others)
            continue;
        buf_add(out, SPAN("The log does not have "));
        variable_describe(out, unseen);
        buf_add(out, SPAN(", so no request meets that condition of the route "));
        text_add_printable(out, route->patterns->path);
        buf_add(out, SPAN(".\n"));
    }
    if (settles_cost && simulation->survey.has_others)
        buf_add(out, SPAN("The log does not have the costs in responses, so each request is charged its "
                          "route's cost.\n"));
}

void findings_add_notes(struct buf *out, const struct simulation *simulation)
{
    const struct log_survey *survey = &simulation->survey;
    const struct name_table *limits = &simulation->scores.limits;
    const uint64_t late = merge_counts(simulation->merge)->late;
    if (survey->replayed)
        buf_printf(out, "Of the %" PRIu64 " verdicts that Weir logged, %" PRIu64 " would be different.\n",
                   survey->replayed, survey->changed);
    if (simulation->options.main.config->shadow)
        buf_add(out,
                SPAN("Every limit is in shadow. Take out `shadow: true` to see whom they would refuse.\n"));
    if (simulator_stand_ins(simulation->simulator))
        buf_add(out, SPAN("Requests need a key, and the log has none, so each address stands for one. --key "
                          "names a field that has it.\n"));
    if (late)
        buf_printf(
            out,
            "%" PRIu64
            " requests were logged over %d lines from their place, and were decided later than they came.\n",
            late, MERGE_WINDOW_LINES);
    for (size_t at = 0; at < limits->count; at++) {
        const struct limit_row *row = name_table_at(limits, at);
        if (row->limit && row->row.requests)
            note_limit(out, simulation, row);
    }
    note_routes(out, simulation);
}
