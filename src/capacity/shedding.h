/* `capacity: auto`, for an upstream that *sheds* what it has no room for, with a 503 or a 429, and so shows
 * no queue.
 *
 * The limit is cut to the requests that the upstream has been working on, and raised now and then until the
 * first is shed again. If shedding goes on under the limit, load was not its cause: the limit is lifted, and
 * the next try is put off. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts as zeroes. */
struct shedding {
    uint32_t limit; /* 0 for none */

    /* Its own. */
    uint32_t safe_limit; /* nothing was shed under it; below `limit` during a probe */
    uint32_t calm_rounds, bad_rounds, false_alarms;
    uint32_t deep_cuts; /* of over a quarter each, in a row from the first cut */
    uint64_t needed_ns, rests_until_ns;
    /* In this round. */
    uint32_t shed, least_load;
    double shed_ns;
    bool probe_failed;
};

/* What a round of auto_limit.h showed. */
struct shedding_round {
    uint32_t served;
    double load;    /* the mean number in flight */
    double busy_ns; /* that, times time, at this gateway */
    bool held_back;
};

/* For a request that began in this round, with `load` in flight. */
void shedding_note(struct shedding *self, uint32_t load, uint64_t latency_ns);

/* For a request that was shed at any gateway. True if that has taken back a raised limit. */
bool shedding_end_probe(struct shedding *self);

void shedding_end_round(struct shedding *self, struct shedding_round round, uint64_t now_ns);
