/* The algorithms: pure functions over the state of one budget, with no locks, clocks or allocation.
 *
 * `limit` must pass weir_limit_check. `now_ns` is wall time for a fixed window and steady time for the rest,
 * and must not go backwards for one budget. Call budget_advance first: the others assume that it was called
 * with the same time. */
#pragma once

#include <weir/limiter.h>

/* With the oldest charge, which needs no mark, a sliding window keeps 64 charges apart. */
enum { BUDGET_MARKS = 63, BUDGET_EXACT_COUNT = BUDGET_MARKS + 1 };

/* A sixth kind, which only this module makes. Its period is how long an ended ban is remembered. */
#define BUDGET_BAN ((enum weir_kind)(WEIR_CONCURRENT + 1))

/* Debts stop growing here. */
#define BUDGET_MAX_UNITS ((UINT64_C(1) << 44) - 1)

struct budget_mark {
    uint64_t at_ns; /* of the latest charge that it holds */
    uint64_t units;
};

/* Holds no pointers, so it may be copied, or kept in shared memory. It starts as zeroes, but for `room`.
 *
 *                   at_ns                      units
 *   buckets         when it is full again      and this many `count`ths of a nanosecond
 *   sliding window  time of the oldest charge  spent, in all
 *   fixed window    the window's end           spent
 *   concurrent      0                          in flight
 *   ban             when it ends               strikes */
struct budget {
    uint64_t at_ns;
    uint64_t units;
    uint32_t len;  /* marks in use, or bytes of label */
    uint32_t room; /* marks that may be used; a window with no more merges into its newest */
    union {
        struct budget_mark marks[BUDGET_MARKS]; /* a sliding window's later charges, newest first */
        char label[WEIR_MAX_LABEL + 1];         /* a ban's subject, with a NUL */
    };
};

static inline void budget_clear(struct budget *budget)
{
    budget->at_ns = budget->units = budget->len = 0;
}

static inline bool budget_unspent(const struct budget *budget)
{
    return budget->at_ns == 0 && budget->units == 0;
}

/* Drops whatever has expired or refilled by now. */
void budget_advance(struct budget *budget, const struct weir_limit *limit, uint64_t now_ns);

/* The units spent and not yet back, rounded up. More than the capacity when there is a debt. */
uint64_t budget_used(const struct budget *budget, const struct weir_limit *limit, uint64_t now_ns);

/* As weir_limit_size, but inline: libweir.so reaches its own public functions only by an indirect call. */
static inline uint64_t budget_size(const struct weir_limit *limit)
{
    if (limit->kind == WEIR_TOKEN_BUCKET)
        return limit->burst ? limit->burst : weir_limit_size(limit);
    return limit->kind == WEIR_LEAKY_BUCKET ? weir_limit_size(limit) : limit->count;
}

/* The most that can be used: the limit's size, and at a leaky bucket also the one that does not wait. */
uint64_t budget_capacity(const struct weir_limit *limit);

/* The earliest time at which `cost` fits: `now_ns` if it does, WEIR_NEVER if it exceeds the capacity. Nobody
 * knows when a concurrency slot will be free, so that is a second ahead. */
uint64_t budget_fits_at(const struct budget *budget, const struct weir_limit *limit, uint64_t cost,
                        uint64_t now_ns);

/* When a bucket is full again or a window next releases a charge; `now_ns` if there is nothing to wait for.
 * At a leaky bucket this is also when the next request to be charged may leave. */
uint64_t budget_resets_at(const struct budget *budget, const struct weir_limit *limit, uint64_t now_ns);

/* When the budget will be unspent, if it is left alone. WEIR_NEVER while requests are in flight. */
uint64_t budget_idle_at(const struct budget *budget, const struct weir_limit *limit);

/* Whether a charge now would take a new mark, if there were room for one. */
bool budget_wants_mark(const struct budget *budget, const struct weir_limit *limit, uint64_t now_ns);

/* Spends `cost`, whether or not it fits. Returns a receipt for budget_refund. */
uint64_t budget_charge(struct budget *budget, const struct weir_limit *limit, uint64_t cost, uint64_t now_ns);

/* Gives back `units` of the charge with this receipt, or as much as has not expired. */
void budget_refund(struct budget *budget, const struct weir_limit *limit, uint64_t units, uint64_t receipt,
                   uint64_t now_ns);

/* Gives back units that have no receipt. A sliding window gives its oldest, which frees the least. */
void budget_take_back(struct budget *budget, const struct weir_limit *limit, uint64_t units, uint64_t now_ns);

/* Spends, `times` over, what is still spent in `from`, which need not be advanced. Of two bans it keeps the
 * later. */
void budget_absorb(struct budget *budget, const struct budget *from, const struct weir_limit *limit,
                   uint64_t times, uint64_t now_ns);

/* Carries what was spent under `from` over to `to`, advanced to `now`. False if it had to be charged afresh.
 */
bool budget_convert(struct budget *budget, const struct weir_limit *from, const struct weir_limit *to,
                    struct weir_time now);

/* Which of the two times a limit runs on. */
static inline uint64_t budget_clock(const struct weir_limit *limit, struct weir_time now)
{
    return limit->kind == WEIR_FIXED_WINDOW ? now.wall_ns : now.steady_ns;
}

/* The end of the fixed window that holds `wall_ns`, in UTC. */
uint64_t budget_window_end(const struct weir_limit *limit, uint64_t wall_ns);

/* How long a bucket takes to refill `units`, rounded down. */
uint64_t bucket_time_for(const struct weir_limit *limit, uint64_t units);

/* Whether two of a bucket's receipts differ only by rounding: by too little for a unit to lie between. */
bool bucket_same_receipt(const struct weir_limit *limit, uint64_t a_ns, uint64_t b_ns);
