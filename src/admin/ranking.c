/* The callers that most need looking at. Usage names the candidates, and their budgets put them in order. */
#include <stdlib.h>

#include "admin/caller_status.h"
#include "admin/operations.h"

enum { RANKED_MOST = 50 };

struct candidate {
    struct span caller;
    uint64_t refusals; /* recent ones */
    bool was_refused;  /* recently, or by a budget that still refuses it */
    bool is_key, is_refused, has_ended;
    double spent; /* as last seen, until its budgets are read */
    size_t order; /* settles ties */
};

struct ranking {
    struct api_request *request;
    struct usage_sum week, recent;
    struct candidate *candidates;
    size_t count;
};

static void add_candidates(struct ranking *ranking, const struct summary *summary, enum top_kind kind)
{
    const struct top *top = &summary->tops[kind];
    for (size_t i = 0; i < top_count(top); i++) {
        const struct item *item = &top_items(top)[i];
        struct span rest = item->name;
        const struct span caller = span_cut(&rest, NAME_SEPARATOR);
        struct candidate *at = ranking->candidates, *end = at + ranking->count;
        while (at < end && !span_equal(at->caller, caller))
            at++;
        if (at == end && caller.len)
            *at = (struct candidate){
                .caller = caller, .is_key = item_is_of_key(item), .order = ranking->count++};
        if (kind == TOP_NEAREST)
            at->spent = (double)item->measure / 1000;
        if (kind == TOP_LIMITS)
            at->refusals += item->counts.refused;
    }
}

/* Those that were near a limit when last seen, were refused, or were the week's busiest. */
static bool find_candidates(struct ranking *ranking)
{
    struct api_request *request = ranking->request;
    const struct usage_query week = caller_query(request, (struct span){0}, USAGE_KEPT_S);
    const unsigned lists = TOP_BIT(TOP_NEAREST) | TOP_BIT(TOP_BUDGETS) | TOP_BIT(TOP_CALLERS);
    if (!usage_sum_init(&ranking->week, request->host->usage, &week, lists, &request->error) ||
        !caller_sum_refusals(request, (struct span){0}, &ranking->recent))
        return false;
    size_t room = top_count(&ranking->recent.summary.tops[TOP_LIMITS]) + 1;
    for (size_t kind = 0; kind < TOP_KINDS; kind++)
        room += top_count(&ranking->week.summary.tops[kind]);
    if (!(ranking->candidates = calloc(room, sizeof *ranking->candidates)))
        return error_set(&request->error, "out of memory");
    add_candidates(ranking, &ranking->week.summary, TOP_NEAREST);
    add_candidates(ranking, &ranking->recent.summary, TOP_LIMITS);
    add_candidates(ranking, &ranking->week.summary, TOP_BUDGETS);
    add_candidates(ranking, &ranking->week.summary, TOP_CALLERS);
    return true;
}

static bool weigh(struct ranking *ranking, struct candidate *candidate)
{
    struct verdict verdict;
    const struct verdict_input input = {candidate->caller, .met = {&ranking->week.summary.tops[TOP_BUDGETS]}};
    const bool read = verdict_init(&verdict, ranking->request, &input);
    const struct budget_view *lead = verdict_lead(&verdict);
    candidate->is_refused = lead && lead->state >= STATE_REFUSED;
    candidate->was_refused = candidate->refusals > 0 || (candidate->is_refused && lead->has_refused);
    candidate->has_ended = verdict.has_ended;
    candidate->spent = verdict_spent(&verdict, candidate->spent);
    verdict_fini(&verdict);
    return read;
}

/* Among the refused, issued keys come before the rest: a flood of addresses must not hide a customer. */
static unsigned priority(const struct candidate *candidate)
{
    unsigned group = 0;
    if (candidate->was_refused)
        group = candidate->is_key ? 4 : 2;
    return candidate->is_refused ? group + 1 : group;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->has_ended != b->has_ended)
        return a->has_ended ? 1 : -1;
    if (priority(a) != priority(b))
        return priority(a) > priority(b) ? -1 : 1;
    if (a->refusals != b->refusals)
        return a->refusals > b->refusals ? -1 : 1;
    if (a->spent != b->spent)
        return a->spent > b->spent ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static json_t *candidate_json(struct ranking *ranking, const struct candidate *candidate)
{
    const struct gateway_lists lists = {&ranking->week.summary.tops[TOP_BUDGETS],
                                        &ranking->recent.summary.tops[TOP_LIMITS], candidate->spent};
    return json_with_caller(ranking->request, candidate->caller,
                            caller_status_json(ranking->request, candidate->caller, NULL, &lists));
}

static json_t *ranked_json(struct ranking *ranking, size_t most)
{
    for (size_t i = 0; i < ranking->count; i++)
        if (!weigh(ranking, &ranking->candidates[i]))
            return NULL;
    qsort(ranking->candidates, ranking->count, sizeof *ranking->candidates, compare_candidates);
    json_t *list = json_array();
    for (size_t i = 0; list && i < MIN(ranking->count, most); i++)
        list = json_with_element(list, candidate_json(ranking, &ranking->candidates[i]));
    return json_pack("{so}", "callers", list);
}

json_t *api_ranking(struct api_request *request)
{
    uint64_t most = 20;
    if (!api_number(request, "limit", 1, RANKED_MOST, &most))
        return NULL;
    struct ranking ranking = {.request = request};
    json_t *json = find_candidates(&ranking) ? ranked_json(&ranking, most) : NULL;
    free(ranking.candidates);
    usage_sum_fini(&ranking.week);
    usage_sum_fini(&ranking.recent);
    return json;
}
