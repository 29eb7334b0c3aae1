#include "policy/llm_answer.h"

#include "base/clock.h"
#include "base/json_reader.h"
#include "llm/dialect.h"
#include "policy/answer.h"

/* False if the response's budget of that name has less left than ours. */
static bool outrank(const struct http_head *response, enum llm_api api, struct span budget,
                    uint64_t remaining)
{
    char text[LLM_FIELD_NAME_SIZE];
    uint64_t theirs;
    if (span_to_u64(http_value_named(response, llm_field_name(api, budget, LLM_REMAINING, text)), &theirs) &&
        theirs < remaining)
        return false;
    for (enum llm_figure figure = 0; figure < LLM_FIGURES; figure++) {
        const struct span name = llm_field_name(api, budget, figure, text);
        for (size_t at = 0; at < response->field_count; at++)
            response->fields[at].hop |= span_iequal(response->fields[at].name, name);
    }
    return true;
}

void llm_answer_put_budgets(struct buf *out, const struct decision *decision,
                            const struct http_head *response, struct weir_time now)
{
    const enum llm_api api = decision->settings.llm->api;
    const struct plan *plan = &decision->plan;
    struct span before = {0};
    for (enum limit_unit unit = UNIT_COST; decision_has_budgets(decision) && unit < UNIT_MONEY; unit++) {
        const struct span budget = llm_budget_name(api, unit);
        if (span_equal(budget, before))
            continue;
        before = budget;
        unsigned units = 0;
        for (enum limit_unit alike = unit; span_equal(llm_budget_name(api, alike), budget); alike++)
            units |= 1U << alike;
        const int shown = answer_tightest(plan, units);
        if (shown < 0)
            continue;
        const struct weir_outcome *outcome = &plan->charges[shown].outcome;
        if (!response || outrank(response, api, budget, outcome->remaining))
            llm_put_budget(out, api, budget, outcome, clock_to_system_ns(decision->query.decided_at.wall_ns),
                           decision_elapsed_ns(decision, now));
    }
}

static struct span detail_of(struct span problem)
{
    struct json_reader reader = {.rest = problem};
    struct span name;
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return (struct span){0};
    for (json_read_enter(&reader); json_read_member(&reader, &name); json_read_skip(&reader))
        if (span_equal(name, SPAN("detail")))
            return json_read_string(&reader);
    return (struct span){0};
}

void llm_answer_put_error(struct buf out[2], const struct decision *decision, unsigned status,
                          struct span fields, struct span problem)
{
    struct llm_error error = {.status = status, .message = detail_of(problem)};
    buf_clear(&out[0]);
    buf_clear(&out[1]);
    for (struct span name, value; http_next_line(&fields, &name, &value);) {
        const enum http_field_id id = http_field_id(name);
        if (id != FIELD_CONTENT_TYPE)
            http_put_field(&out[0], name, value);
        if (id == FIELD_RETRY_AFTER && span_to_u64(value, &error.wait_ns))
            error.wait_ns *= NS_PER_S;
    }
    const int shown = status == 429 && decision_has_budgets(decision) ? answer_shown(&decision->plan) : -1;
    if (shown >= 0 && !decision->query.verdict.allowed) {
        error.unit = decision->plan.rules[shown]->unit;
        error.wait_ns = MIN(error.wait_ns, decision->query.verdict.retry_ns);
    }
    llm_put_error(&out[0], &out[1], decision->settings.llm->api, &error);
}
