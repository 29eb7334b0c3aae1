/* Runs logs through one configuration, or two, and holds the results. It reads the logs, and nothing else.
 *
 *   log/          files    -> records, in the order of their times
 *   simulator.h   a record -> its verdict, from policy/
 *   scores.h      verdicts -> counts
 *   findings.h    counts   -> what the log could not show
 *   report/       all that -> text, JSON or a page */
#pragma once

#include <stdio.h>

#include "simulate/log/merge.h"
#include "simulate/scores.h"
#include "simulate/suggest.h"

/* All of it must outlive the simulation. */
struct simulation_options {
    struct simulator_options main;
    struct simulator_options against; /* its `config` is NULL for none */
    char *const *paths;
    size_t path_count;
    const char *format, *key;                      /* as for log_parser_new */
    uint32_t spared_ppm;                           /* of callers, for a suggestion; or 0 */
    FILE *verdicts;                                /* gets a JSON line for each request; or NULL */
    void (*progress)(uint64_t lines, int percent); /* called now and then; or NULL */
};

enum { SAMPLES_MAX = 16 };

/* What kinds of record there were. */
struct log_survey {
    struct log_record *samples[SAMPLES_MAX]; /* held: one of each */
    size_t sample_count;
    bool has_keys, has_key_field, has_whole_seconds, has_others; /* the last: records that are not Weir's */
    uint64_t replayed, changed; /* records of Weir's, and those with another verdict now */
};

struct simulation {
    struct simulation_options options;
    struct log_parser *parser;
    struct merge *merge;
    struct simulator *simulator, *against;
    struct gauge gauge;
    struct buf line;

    struct scores scores;
    struct log_survey survey;
    struct totals against_totals;
    const struct caller_row **changes; /* callers who fare otherwise: the greatest loss first, gain last */
    size_t change_count, loser_count;
    struct suggestion suggestion;
};

/* Fills in `simulation`, which needs simulation_fini whatever the result. */
bool simulation_run(struct simulation *simulation, const struct simulation_options *options,
                    struct error *error);
void simulation_fini(struct simulation *simulation);

/* Whether a file that starts so is one of `verdicts`. */
bool simulation_is_verdicts(struct span start);
