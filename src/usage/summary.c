#include "usage/summary.h"

#include <stdlib.h>

typedef uint64_t scorer(const struct item *item);

static uint64_t by_requests(const struct item *item)
{
    return counts_requests(&item->counts);
}

static uint64_t by_peak(const struct item *item)
{
    return item->counts.peak;
}

static uint64_t by_units(const struct item *item)
{
    return item->counts.units;
}

static uint64_t by_time(const struct item *item)
{
    return item->time_s;
}

static uint64_t by_measure(const struct item *item)
{
    return item->measure;
}

bool item_is_of_key(const struct item *item)
{
    return span_starts(item->name, SPAN("k_"));
}

/* So that a flood of addresses cannot push a customer off a list. */
static uint64_t keys_first(const struct item *item, uint64_t score)
{
    return (uint64_t)item_is_of_key(item) << 63 | score;
}

static uint64_t by_key_and_time(const struct item *item)
{
    return keys_first(item, by_time(item));
}

static uint64_t by_key_and_requests(const struct item *item)
{
    return keys_first(item, by_requests(item));
}

/* Budgets that refused, then the most spent, then the latest met. */
static uint64_t by_nearness(const struct item *item)
{
    enum { TIME_BITS = 52 };
    return (item->counts.peak + (item->counts.refused > 0)) << TIME_BITS | item->measure;
}

static uint64_t by_key_and_nearness(const struct item *item)
{
    return keys_first(item, by_nearness(item));
}

/* The thousandths of a budget that were spent. */
static uint64_t by_share(const struct item *item)
{
    return item->counts.units * 1000 / MAX(item->measure, 1);
}

/* A cut keeps the best by the first criterion, the best of the rest by the second, and so on. Keeping the
 * highest peaks is what lets a short spike be traced in an hour of other traffic. */
static const struct criterion {
    scorer *score;
    size_t keep[2]; /* for a caller, and for the whole gateway */
} CRITERIA[TOP_KINDS][TOP_CRITERIA] = {
    [TOP_ENDPOINTS] = {{by_requests, {16, 50}}, {by_peak, {2, 10}}, {by_units, {2, 10}}},
    [TOP_CALL_SITES] = {{by_requests, {16, 50}}, {by_peak, {2, 10}}, {by_units, {2, 10}}},
    [TOP_CALLERS] = {{by_requests, {1, 50}}, {by_peak, {1, 10}}, {by_units, {1, 10}}},
    [TOP_NEAREST] = {{by_measure, {1, 100}}},
    [TOP_REFUSALS] = {{by_time, {10, 50}}, {by_key_and_time, {0, 20}}},
    [TOP_SHADOW] = {{by_requests, {10, 50}}},
    [TOP_ADVICE] = {{by_requests, {8, 30}}, {by_time, {2, 10}}},
    [TOP_LIMITS] = {{by_key_and_requests, {32, 40}}, {by_requests, {0, 20}}, {by_key_and_time, {0, 10}}},
    [TOP_BUDGETS] = {{by_key_and_nearness, {12, 50}}, {by_nearness, {0, 20}}, {by_measure, {12, 0}}},
    [TOP_SPENDING] = {{by_share, {20, 50}}, {by_units, {4, 10}}},
};

enum { OFFERS_BETWEEN_CUTS = 512 };

void counts_add(struct counts *to, const struct counts *from)
{
    to->admitted += from->admitted;
    to->refused += from->refused;
    to->rejected += from->rejected;
    to->units += from->units;
    to->peak = MAX(to->peak, from->peak);
}

void summary_fini(struct summary *summary)
{
    for (size_t kind = 0; kind < TOP_KINDS; kind++)
        buf_fini(&summary->tops[kind].items);
}

void summary_clear(struct summary *summary)
{
    summary->counts = (struct counts){0};
    for (struct top *top = summary->tops; top < summary->tops + TOP_KINDS; top++) {
        buf_clear(&top->items);
        top->error = 0;
        memset(top->bars, 0, sizeof top->bars);
    }
}

static int compare_names(const void *left, const void *right)
{
    const struct span a = ((const struct item *)left)->name, b = ((const struct item *)right)->name;
    if (a.len != b.len)
        return a.len < b.len ? -1 : 1;
    return a.len ? memcmp(a.ptr, b.ptr, a.len) : 0;
}

/* Ties go by name, so that every gateway computes the same sums. */
static int compare_scores(const void *left, const void *right, void *criterion)
{
    scorer *score = ((const struct criterion *)criterion)->score;
    const uint64_t a = score(left), b = score(right);
    if (a != b)
        return a > b ? -1 : 1;
    return compare_names(left, right);
}

static void sort_best_first(struct item *items, size_t count, struct criterion criterion)
{
    if (count > 1)
        qsort_r(items, count, sizeof *items, compare_scores, &criterion);
}

static void drop(struct top *top, const struct item *item)
{
    top->error = MAX(top->error, by_requests(item) + item->error);
}

static void cut(struct summary *summary, enum top_kind kind)
{
    struct top *top = &summary->tops[kind];
    struct item *items = top_items(top);
    const size_t count = top_count(top);
    size_t kept = 0;
    for (size_t i = 0; i < TOP_CRITERIA && CRITERIA[kind][i].score; i++) {
        const struct criterion criterion = CRITERIA[kind][i];
        const size_t keep = criterion.keep[summary->whole_gateway];
        if (count - kept <= keep)
            return;
        if (keep == 0) {
            top->bars[i] = UINT64_MAX;
            continue;
        }
        sort_best_first(items + kept, count - kept, criterion);
        kept += keep;
        top->bars[i] = criterion.score(&items[kept - 1]) + 1;
    }
    for (size_t i = kept; i < count; i++)
        drop(top, &items[i]);
    top->items.len = kept * sizeof *items;
}

void summary_cut(struct summary *summary)
{
    for (enum top_kind kind = 0; kind < TOP_KINDS; kind++)
        if (top_count(&summary->tops[kind]) > 1)
            cut(summary, kind);
}

void top_append(struct top *top, const struct item *item)
{
    buf_add(&top->items, (struct span){(const char *)item, sizeof *item});
}

void summary_offer(struct summary *summary, enum top_kind kind, const struct item *item)
{
    struct top *top = &summary->tops[kind];
    for (size_t i = 0; i < TOP_CRITERIA && CRITERIA[kind][i].score; i++) {
        if (CRITERIA[kind][i].score(item) >= top->bars[i]) {
            top_append(top, item);
            if (top_count(top) >= OFFERS_BETWEEN_CUTS)
                cut(summary, kind);
            return;
        }
    }
    drop(top, item);
}

static void add_item(struct item *to, const struct item *from)
{
    counts_add(&to->counts, &from->counts);
    to->error += from->error;
    to->list_error += from->list_error;
    to->time_s = MAX(to->time_s, from->time_s);
    to->measure = MAX(to->measure, from->measure);
}

/* Sums each run of equal names. */
static void sum_neighbours(struct top *top)
{
    struct item *items = top_items(top);
    size_t count = 0;
    for (size_t i = 0; i < top_count(top); i++) {
        if (count && span_equal(items[count - 1].name, items[i].name))
            add_item(&items[count - 1], &items[i]);
        else
            items[count++] = items[i];
    }
    top->items.len = count * sizeof *items;
}

static void sum_equal_names(struct top *top)
{
    sum_neighbours(top); /* for a caller with one endpoint and call site, this leaves nothing to sort */
    if (top_count(top) > 1) {
        qsort(top_items(top), top_count(top), sizeof(struct item), compare_names);
        sum_neighbours(top);
    }
    /* An item's error grows by the errors of the lists that lacked it. MIN is for a name that one list had
     * twice, as when a tab and "%09" are printed alike. */
    for (size_t i = 0; i < top_count(top); i++)
        top_items(top)[i].error += top->error - MIN(top->error, top_items(top)[i].list_error);
}

static void forget_lapsed(struct top *top, uint64_t now_s)
{
    struct item *items = top_items(top);
    size_t count = 0;
    for (size_t i = 0; i < top_count(top); i++)
        if (items[i].time_s >= now_s)
            items[count++] = items[i];
    top->items.len = count * sizeof *items;
}

void summary_merge(struct summary *summary, uint64_t now_s)
{
    forget_lapsed(&summary->tops[TOP_NEAREST], now_s);
    forget_lapsed(&summary->tops[TOP_BUDGETS], now_s);
    for (size_t kind = 0; kind < TOP_KINDS; kind++)
        if (summary->tops[kind].items.len)
            sum_equal_names(&summary->tops[kind]);
    summary_cut(summary);
}

void summary_sort(struct summary *summary)
{
    for (size_t kind = 0; kind < TOP_KINDS; kind++)
        sort_best_first(top_items(&summary->tops[kind]), top_count(&summary->tops[kind]), CRITERIA[kind][0]);
}
