/* libweir: exact rate limits inside one process. Link with `pkg-config --libs weir`.
 *
 * A limit is a name and a rate. A subject is whoever is being limited. A budget is what one subject has spent
 * of one limit's name, so it outlives a change of rate. A decision charges several budgets, or none of them.
 *
 * Every function but weir_limiter_free may be called from any number of threads at once. The library starts
 * no thread, does no I/O, never prints and never exits. Only weir_now reads a clock. */
#ifndef WEIR_LIMITER_H
#define WEIR_LIMITER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define WEIR_SECOND UINT64_C(1000000000)
#define WEIR_MAX_COUNT UINT64_C(1000000000000)       /* of a count, a burst, a queue or a cost */
#define WEIR_MAX_PERIOD (WEIR_SECOND * 86400 * 3660) /* of a period, a ban, or a bucket's time to fill */
#define WEIR_NEVER UINT64_MAX

enum {
    WEIR_MAX_CHARGES = 32,  /* in one decision */
    WEIR_MAX_NAME = 128,    /* bytes in a limit's name */
    WEIR_MAX_LABEL = 255,   /* bytes of a subject's text that a ban keeps */
    WEIR_MAX_RULES = 65535, /* different limits in one limiter's life; one with a ban takes four */
};

/* Both in nanoseconds since 1970. Threads may pass times slightly out of order: the later one holds. */
struct weir_time {
    uint64_t steady_ns; /* never steps; for buckets, sliding windows and bans */
    uint64_t wall_ns;   /* for calendar windows */
};

/* The present. Steady time is the wall time of the process's first call, plus the time since. */
struct weir_time weir_now(void);

/* ---- The limiter ---- */

struct weir_limiter;

struct weir_options {
    /* Bytes for budgets; 0 is no cap. At the cap nothing is forgotten: new subjects share overflow
     * budgets, which may refuse them early, and what they spend there also counts against their own later. */
    size_t memory;
    /* For hashing subjects; 0 picks one at random. Saved budgets load only under the seed that saved them. */
    uint64_t seed;
};

/* `options` may be NULL. Returns NULL without memory or randomness. */
struct weir_limiter *weir_limiter_new(const struct weir_options *options);
void weir_limiter_free(struct weir_limiter *limiter);

void weir_limiter_set_memory(struct weir_limiter *limiter, size_t memory);
uint64_t weir_limiter_seed(const struct weir_limiter *limiter);

/* ---- Limits ---- */

enum weir_kind {
    WEIR_TOKEN_BUCKET,
    WEIR_SLIDING_WINDOW,
    WEIR_FIXED_WINDOW,
    WEIR_LEAKY_BUCKET,
    WEIR_CONCURRENT
};

/* `after` refusals `within_ns` shut the subject out `for_ns`. A repeat doubles that, up to `max_ns`. */
struct weir_ban_terms {
    uint64_t after; /* 0 for no ban */
    uint64_t within_ns;
    uint64_t for_ns;
    uint64_t max_ns; /* 0 for no doubling */
};

struct weir_limit {
    const char *name;
    enum weir_kind kind;
    uint32_t months;    /* for a fixed window of calendar months, with `period_ns` at 30 days each */
    uint64_t count;     /* in each period; or at once, for WEIR_CONCURRENT */
    uint64_t period_ns; /* unused by WEIR_CONCURRENT */
    uint64_t burst;     /* a token bucket's size; 0 for ten seconds of refill, or `count` if that is more */
    uint64_t queue;     /* how many units may wait at a leaky bucket */
    struct weir_ban_terms ban;
};

/* NULL for a valid limit; otherwise constant text that says what is wrong. */
const char *weir_limit_check(const struct weir_limit *limit);

/* The whole budget: a bucket's size, a window's count, a queue's length (at least 1). */
uint64_t weir_limit_size(const struct weir_limit *limit);

/* A limit made ready for decisions. It belongs to its limiter, and lasts as long. */
struct weir_rule;

/* Copies `limit`. Equal limits give the same rule, so asking again costs no memory. Returns NULL for an
 * invalid limit, past WEIR_MAX_RULES, or without memory. */
const struct weir_rule *weir_rule(struct weir_limiter *limiter, const struct weir_limit *limit);

/* The rule's copy of its limit, with defaults filled in. */
const struct weir_limit *weir_rule_limit(const struct weir_rule *rule);

/* ---- Decisions ---- */

/* The number that stands for a subject's text, such as "key:42". It may be kept for the limiter's life. */
uint64_t weir_subject(const struct weir_limiter *limiter, const void *text, size_t len);

enum weir_flag {
    WEIR_SHADOW = 1,   /* counts, and reports `refused`, but neither refuses, delays nor bans */
    WEIR_RESERVED = 2, /* has room even at the memory cap; for subjects that callers cannot invent */
    WEIR_PEEK = 4,     /* refuses if `cost` does not fit, but is never charged */
};

/* One budget as a decision left it. Durations count from the time that was passed in. */
struct weir_outcome {
    uint64_t limit;     /* weir_limit_size */
    uint64_t remaining; /* exactly this many charges of 1 would pass now */
    uint64_t reset_ns;  /* until a bucket is full, or a window next releases a charge */
    uint64_t wait_ns;   /* if refused, until `cost` fits (or WEIR_NEVER); if nothing remains, until 1 does */
    uint64_t charged;   /* the units that this charge holds */
    uint64_t receipt;   /* for weir_settle */
    bool refused;       /* `cost` did not fit, or the subject is banned */
    bool banned;
    bool ban_began; /* with this decision */
    bool repeated;  /* an earlier charge names the same budget, and holds the units */
    bool overflow;  /* the subject has no budget of its own, and there is or was no room for one */
};

struct weir_charge {
    const struct weir_rule *rule;
    uint64_t subject;
    uint64_t cost;     /* 0 reads, and only a ban refuses it. WEIR_CONCURRENT takes 1 for any other cost. */
    const char *label; /* the subject's text, copied if a ban begins; may be NULL */
    uint32_t label_len;
    uint32_t flags;
    struct weir_outcome outcome; /* written by weir_decide */
};

struct weir_verdict {
    bool allowed;
    /* The charge to tell the caller about, or -1: the refusal with the longest wait, or else the budget with
     * the least left. Never one in shadow, and a concurrency limit only when it refuses. */
    int shown;
    uint64_t retry_ns; /* if refused: the least wait after which the same charges pass */
    uint64_t delay_ns; /* if allowed: how long a leaky bucket holds the request before it may leave */
};

/* Makes every charge, or none, and fills in each outcome. A budget that is named twice is charged once, by
 * the first. More than WEIR_MAX_CHARGES are refused, with no outcomes. */
struct weir_verdict weir_decide(struct weir_limiter *limiter, struct weir_charge *charges, size_t count,
                                struct weir_time now);

/* Changes what an allowed charge holds to `cost`, and brings its outcome up to date. 0 is a refund, and is
 * how a WEIR_CONCURRENT slot is freed; doing it twice is harmless. What has expired is not given back, nor is
 * a place in a queue with others behind it. A higher cost is never refused, may leave a debt, and
 * cannot be lowered again. */
void weir_settle(struct weir_limiter *limiter, struct weir_charge *charge, uint64_t cost,
                 struct weir_time now);

/* Starts fetching a subject's budgets from memory, for a decision that will follow shortly. */
void weir_prefetch(const struct weir_limiter *limiter, uint64_t subject);

/* ---- Upkeep ---- */

/* Refills a subject's budgets and lifts its bans. Requests in flight keep their concurrency slots. */
void weir_reset(struct weir_limiter *limiter, uint64_t subject);

/* Lifts a subject's bans and forgets its offences. Its budgets stay as they are. */
void weir_lift(struct weir_limiter *limiter, uint64_t subject);

struct weir_ban {
    uint64_t subject;
    const char *label; /* the subject's text, which callers may have chosen: escape it */
    const char *limit; /* the limit's name */
    uint64_t left_ns;
    uint64_t strikes; /* 1 for a first ban */
};

/* Visits the bans in force. `ban` is good only during the call, and `visit` must not use the limiter. */
void weir_each_ban(struct weir_limiter *limiter, struct weir_time now,
                   void (*visit)(void *context, const struct weir_ban *ban), void *context);

/* Frees the idle budgets in the next 1/WEIR_PARTS of the table. Optional: a part that fills up does the same
 * before it grows, so this only returns memory sooner. */
enum { WEIR_PARTS = 512 };
void weir_expire(struct weir_limiter *limiter, struct weir_time now);

struct weir_stats {
    uint64_t subjects;
    uint64_t memory;    /* bytes in use */
    uint64_t overflows; /* charges that found no room for a budget of their own, ever */
    uint64_t bans;      /* begun, ever */
};

struct weir_stats weir_limiter_stats(struct weir_limiter *limiter);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
