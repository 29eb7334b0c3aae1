/* Drives the aggregator from two threads: one counts, and one waits for the store. */
#include "usage/usage.h"

#include <unistd.h>

#include "base/clock.h"
#include "usage/aggregator.h"

enum { SAVE_PAUSE_US = 5000, SAVE_PAUSES = 2000 };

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

bool usage_save(struct usage *usage, struct error *error)
{
    const uint64_t mark = aggregator_flush(usage);
    periodic_wake(&usage->saver);
    for (unsigned pauses = 0; !aggregator_has_saved(usage, mark); pauses++) {
        if (pauses == SAVE_PAUSES)
            return error_set(error, "it cannot save its usage, and its log says why");
        usleep(SAVE_PAUSE_US);
    }
    return true;
}

void usage_free(struct usage *usage)
{
    if (!usage)
        return;
    periodic_stop(&usage->counter);
    periodic_stop(&usage->saver);
    aggregator_free(usage, now_s());
}
