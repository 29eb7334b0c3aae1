/* What happened in a stretch of time, to one caller or to the whole gateway: exact counts, and short lists of
 * the names that mattered most.
 *
 * Summaries add up. A list that is cut short keeps, as its `error`, the most requests that a dropped name
 * had. When lists are added, a name that is missing from one gets that list's error as its own. So an item's
 * counts are never too high, and are too low by at most its `error` requests. A cut of N requests to K names
 * adds at most N / (K + 1) to that error. */
#pragma once

#include "base/buf.h"

struct counts {
    uint64_t admitted, refused, rejected, units;
    uint64_t peak; /* the most requests in one second */
};

static inline uint64_t counts_requests(const struct counts *counts)
{
    return counts->admitted + counts->refused + counts->rejected;
}

void counts_add(struct counts *to, const struct counts *from);

/* Stored by number. A name of several fields has NAME_SEPARATOR between them. */
enum top_kind {
    TOP_ENDPOINTS,
    TOP_CALL_SITES,
    TOP_CALLERS,
    TOP_NEAREST,  /* callers: `measure` is the share spent in thousandths, and `time_s` is when that lapses */
    TOP_REFUSALS, /* caller, limit, endpoint, call site, address */
    TOP_SHADOW,   /* likewise */
    TOP_ADVICE,   /* caller, kind, endpoint, call site */
    /* caller, budget: the refusals by each limit */
    TOP_LIMITS,
    /* caller, budget, subject, stamp, cost, address, a user's account: the budgets that requests met. `peak`
     * is the highest share spent in thousandths, `measure` the latest request's time in microseconds, and
     * `time_s` when it lapses. */
    TOP_BUDGETS,
    /* caller, budget, subject, endpoint, call site: what spent them. `measure` is the budget's size. */
    TOP_SPENDING,
    TOP_KINDS
};

#define TOP_BIT(kind) (1U << (kind))

#define NAME_SEPARATOR '\n'

struct item {
    struct span name; /* borrowed */
    struct counts counts;
    uint64_t error;
    uint64_t list_error;      /* of the list that it came from */
    uint64_t time_s, measure; /* the largest of each is kept */
};

enum { TOP_CRITERIA = 3 };

struct top {
    struct buf items;
    uint64_t error; /* the most requests that an unlisted name can have */
    uint64_t
        bars[TOP_CRITERIA]; /* one more than the weakest score that the last cut kept, by each criterion */
};

/* All zeroes is an empty one about a caller. */
struct summary {
    bool whole_gateway; /* which keeps longer lists */
    unsigned unwanted;  /* a TOP_BIT for each list that is not to be read from pages */
    struct counts counts;
    struct top tops[TOP_KINDS];
};

void summary_fini(struct summary *summary);

/* Empties it, and keeps its memory. */
void summary_clear(struct summary *summary);

static inline struct item *top_items(const struct top *top)
{
    return (void *)top->items.ptr;
}

static inline size_t top_count(const struct top *top)
{
    return top->items.len / sizeof(struct item);
}

/* To build a summary from exact counts: offer each name once, in constant memory, and then cut. */
void summary_offer(struct summary *summary, enum top_kind kind, const struct item *item);
void summary_cut(struct summary *summary);

/* To add summaries up: add each list's error to the top's and append its items, and then merge. That sums
 * equal names, forgets the TOP_NEAREST and TOP_BUDGETS that have lapsed, and cuts. */
void top_append(struct top *top, const struct item *item);
void summary_merge(struct summary *summary, uint64_t now_s);

/* Whether an item's name begins with an issued key. */
bool item_is_of_key(const struct item *item);

/* Puts each list in the order in which it is shown. */
void summary_sort(struct summary *summary);
