/* Drives the aggregator from two threads: one counts, and one waits for the store. */
#include "usage/usage.h"

#include "base/clock.h"
#include "usage/aggregator.h"

static uint64_t now_s(void)
{
    return clock_wall_ns() / NS_PER_S;
}

static unsigned count_step(void *usage)
{
    return aggregator_count(usage, now_s()) ? 50 : 100;
}

static unsigned save_step(void *context)
{
    struct usage *usage = context;
    const uint64_t wall_s = now_s();
    for (unsigned level = 0; level < HISTORY_LEVELS; level++)
        usage->extra_s[level] =
            wall_s - MIN(wall_s, clock_expiry_ns(LEVELS[level].keep_s * NS_PER_S) / NS_PER_S);
    return aggregator_save(usage, wall_s) ? 500 : 5000;
}

struct usage *usage_new(struct history *history, const struct keyring *keyring, struct error *error)
{
    struct usage *usage = aggregator_new(history, keyring, error);
    if (!usage)
        return NULL;
    if (periodic_start(&usage->counter, count_step, usage) && periodic_start(&usage->saver, save_step, usage))
        return usage;
    error_format(error, "cannot start counting usage: out of threads");
    usage_free(usage);
    return NULL;
}

void usage_free(struct usage *usage)
{
    if (!usage)
        return;
    periodic_stop(&usage->counter);
    periodic_stop(&usage->saver);
    aggregator_free(usage, now_s());
}
