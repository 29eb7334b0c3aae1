#include "usage/query.h"

#include "base/clock.h"
#include "keys/key.h"
#include "policy/caller.h"
#include "usage/aggregator.h"

bool usage_is_caller(struct span name)
{
    uint64_t id;
    return key_id_parse(name, &id) || span_starts(name, SPAN("ip:")) ||
           span_starts(name, SPAN(USER_PREFIX)) || span_starts(name, SPAN("credential:")) ||
           span_starts(name, SPAN(SUBJECT_PREFIX));
}

/* At the finest level that still has the start of the range. */
static struct history_range range_of(const struct usage_query *query)
{
    const uint64_t oldest_s = query->now_s - USAGE_KEPT_S;
    const uint64_t from_s = MIN(MAX(query->from_s, oldest_s), query->now_s);
    const uint64_t to_s = MIN(MAX(query->to_s, from_s + 1), query->now_s + 1);
    unsigned level = 0;
    while (query->now_s - from_s > LEVELS[level].keep_s + LEVELS[level].step_s ||
           LEVELS[level].step_s < query->least_step_s)
        level++;
    const uint64_t step_s = LEVELS[level].step_s;
    const uint64_t start_s = from_s - from_s % step_s;
    const bool outside = query->to_s <= start_s || query->from_s > query->now_s;
    return (struct history_range){level, 0, start_s, outside ? start_s : divide_up(to_s, step_s) * step_s};
}

static void add_to_point(void *context, uint64_t start_s, const struct counts *counts)
{
    struct usage_sum *sum = context;
    const uint64_t point = (start_s - sum->range.from_s) / sum->step_s;
    if (point < USAGE_POINTS_MOST)
        counts_add(&sum->points[point], counts);
}

void usage_sum_fini(struct usage_sum *sum)
{
    summary_fini(&sum->summary);
    page_set_fini(&sum->set);
    *sum = (struct usage_sum){0};
}

void usage_sum_begin(struct usage_sum *sum, const struct usage_query *query, unsigned lists)
{
    *sum = (struct usage_sum){.range = range_of(query), .summary.unwanted = ~lists};
    sum->step_s = LEVELS[sum->range.level].step_s;
}

bool usage_sum_add(struct usage_sum *sum, struct usage *usage, const struct usage_query *query,
                   struct error *error)
{
    struct page_set set = {.caller = query->caller.len ? caller_hash(query->caller, query->is_key) : 0};
    sum->summary.whole_gateway = !set.caller;
    sum->range.shard = page_shard(set.caller);
    bool ok = aggregator_gather(usage, set.caller, sum->range, query->now_s, &set, error);
    if (ok && !buf_reserve(&sum->set.pages, set.pages.len))
        ok = error_set(error, "out of memory while reading usage");
    if (ok) {
        page_set_sum(&set, set.caller, &sum->summary, add_to_point, sum);
        summary_merge(&sum->summary, query->now_s);
        summary_sort(&sum->summary);
        buf_add(&sum->set.pages, buf_span(&set.pages)); /* the summary borrows from them */
        set.pages.len = 0;
    }
    page_set_fini(&set);
    return ok;
}

bool usage_sum_init(struct usage_sum *sum, struct usage *usage, const struct usage_query *query,
                    unsigned lists, struct error *error)
{
    usage_sum_begin(sum, query, lists);
    if (usage_sum_add(sum, usage, query, error))
        return true;
    usage_sum_fini(sum);
    return false;
}

bool usage_sum_answers(const struct usage_sum *sum, const struct usage_query *query)
{
    const struct history_range range = range_of(query);
    return range.level == sum->range.level && range.from_s == sum->range.from_s &&
           range.to_s == sum->range.to_s;
}

static uint64_t take_number(struct span *rest)
{
    uint64_t number;
    return span_to_u64(span_cut(rest, NAME_SEPARATOR), &number) ? number : 0;
}

struct budget_fields item_budget_fields(const struct item *item, enum top_kind kind)
{
    struct span rest = item->name;
    struct budget_fields fields = {.caller = span_cut(&rest, NAME_SEPARATOR)};
    fields.budget = span_cut(&rest, NAME_SEPARATOR);
    fields.subject = take_number(&rest);
    if (kind == TOP_BUDGETS) {
        fields.stamp = take_number(&rest);
        fields.cost = take_number(&rest);
        fields.address = span_cut(&rest, NAME_SEPARATOR);
        fields.account = rest;
    } else {
        fields.endpoint = span_cut(&rest, NAME_SEPARATOR);
        fields.call_site = rest;
    }
    return fields;
}
