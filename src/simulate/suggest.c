#include "simulate/suggest.h"

#include "limiter/budget.h"

#define NO_LIMIT UINT64_MAX

static const struct weir_rule *window(struct weir_limiter *limiter, const char *name, uint64_t count,
                                      uint64_t seconds)
{
    return weir_rule(limiter, &(struct weir_limit){.name = name,
                                                   .kind = WEIR_SLIDING_WINDOW,
                                                   .count = count,
                                                   .period_ns = seconds * WEIR_SECOND});
}

bool gauge_init(struct gauge *gauge, const struct config *config)
{
    struct weir_limiter *limiter = weir_limiter_new(NULL);
    if (!limiter)
        return false;
    *gauge = (struct gauge){
        .limiter = limiter,
        .exact = {window(limiter, "second", BUDGET_EXACT_COUNT, 1),
                  window(limiter, "hour", BUDGET_EXACT_COUNT, 3600)},
        .rough = {window(limiter, "seconds", WEIR_MAX_COUNT, 1),
                  window(limiter, "hours", WEIR_MAX_COUNT, 3600)},
    };
    gauge->least = MAX(config->cost, 1);
    for (size_t at = 0; at < config->route_count; at++)
        gauge->least = MAX(gauge->least, config->routes[at].cost);
    return gauge->exact[PERIOD_SECOND] && gauge->exact[PERIOD_HOUR] && gauge->rough[PERIOD_SECOND] &&
           gauge->rough[PERIOD_HOUR];
}

void gauge_fini(struct gauge *gauge)
{
    weir_limiter_free(gauge->limiter);
    buf_fini(&gauge->peaks);
}

static void raise_peak(uint64_t *peak, const struct weir_outcome *outcome)
{
    *peak = MAX(*peak, outcome->refused ? outcome->limit + 1 : outcome->limit - outcome->remaining);
}

bool gauge_add(struct gauge *gauge, size_t caller, uint64_t cost, uint64_t now_ns)
{
    while (gauge->peaks.len <= caller * sizeof(struct peaks) && !gauge->peaks.failed)
        buf_add(&gauge->peaks,
                (struct span){(const char *)&(struct peaks){.exact = {0}}, sizeof(struct peaks)});
    if (gauge->peaks.failed)
        return false;
    struct peaks *peaks = (struct peaks *)(void *)gauge->peaks.ptr + caller;
    const uint64_t subject = weir_subject(gauge->limiter, &caller, sizeof caller);
    struct weir_charge charges[2 * PERIOD_COUNT];
    for (size_t at = 0; at < COUNT_OF(charges); at++)
        charges[at] = (struct weir_charge){.rule = (at % 2 ? gauge->rough : gauge->exact)[at / 2],
                                           .subject = subject,
                                           .cost = cost,
                                           .flags = WEIR_SHADOW};
    weir_decide(gauge->limiter, charges, COUNT_OF(charges), (struct weir_time){now_ns, now_ns});
    for (size_t at = 0; at < COUNT_OF(charges); at++)
        raise_peak(&(at % 2 ? peaks->rough : peaks->exact)[at / 2], &charges[at].outcome);
    return true;
}

static bool exceeds(const struct peaks *peaks, enum period period, uint64_t count)
{
    return (count <= BUDGET_EXACT_COUNT ? peaks->exact : peaks->rough)[period] > count;
}

static uint64_t count_refused(const struct gauge *gauge, const uint64_t counts[PERIOD_COUNT])
{
    const struct peaks *all = (const void *)gauge->peaks.ptr;
    uint64_t refused = 0;
    for (size_t at = 0; at < gauge->peaks.len / sizeof *all; at++)
        refused += exceeds(&all[at], PERIOD_SECOND, counts[PERIOD_SECOND]) ||
                   exceeds(&all[at], PERIOD_HOUR, counts[PERIOD_HOUR]);
    return refused;
}

/* The least count for one period that refuses at most `most` callers, beside `other` for the other. */
static uint64_t least_count(const struct gauge *gauge, enum period period, uint64_t other, uint64_t most)
{
    uint64_t counts[PERIOD_COUNT] = {other, other}, low = gauge->least, high = MAX(low, BUDGET_EXACT_COUNT);
    for (counts[period] = high; count_refused(gauge, counts) > most && high <= WEIR_MAX_COUNT;
         counts[period] = high) {
        low = high + 1;
        high *= 2;
    }
    while (low < high) {
        counts[period] = low + (high - low) / 2;
        if (count_refused(gauge, counts) <= most)
            high = counts[period];
        else
            low = counts[period] + 1;
    }
    return MIN(high, WEIR_MAX_COUNT);
}

/* The pair in which each limit, were it alone, would refuse at most `each` callers. */
static void find_pair(const struct gauge *gauge, uint64_t each, uint64_t counts[PERIOD_COUNT])
{
    counts[PERIOD_SECOND] = least_count(gauge, PERIOD_SECOND, NO_LIMIT, each);
    counts[PERIOD_HOUR] = least_count(gauge, PERIOD_HOUR, NO_LIMIT, each);
}

/* One limit could always be lower if the other were higher. They first get equal shares of the callers that
 * may be refused, and then each is lowered as far as it goes. */
struct suggestion gauge_suggest(const struct gauge *gauge, uint32_t spared_ppm)
{
    struct suggestion found = {.callers = count_refused(gauge, (uint64_t[]){0, 0})};
    uint64_t *counts = found.counts;
    const uint64_t most = found.callers * (1000000 - spared_ppm) / 1000000;
    uint64_t low = most / 2, high = most;
    while (low < high) {
        const uint64_t each = high - (high - low) / 2;
        find_pair(gauge, each, counts);
        if (count_refused(gauge, counts) <= most)
            low = each;
        else
            high = each - 1;
    }
    find_pair(gauge, low, counts);
    counts[PERIOD_SECOND] = least_count(gauge, PERIOD_SECOND, counts[PERIOD_HOUR], most);
    counts[PERIOD_HOUR] = least_count(gauge, PERIOD_HOUR, counts[PERIOD_SECOND], most);
    found.refused_callers = count_refused(gauge, counts);
    return found;
}
