/* Which lines of a job are still to be sent. It checks the whole file, and recalls what earlier runs did. */
#pragma once

#include "cli/fetch/credentials.h"
#include "cli/fetch/results.h"
#include "cli/fetch/source.h"
#include "cli/fetch/strays.h"

struct backlog {
    struct source *source;
    const struct weir_request *defaults;
    struct job_state state;
    struct strays strays;
    struct credentials credentials;
    size_t total, left;
    size_t renamed; /* lines that repeat a failed write under a new id */
    struct earlier_results earlier;
    bool has_writes;
    bool lost; /* there were results, and no state beside them */
};

/* One line. All zeroes is an empty one. */
struct listed {
    struct entry entry;
    struct span id; /* as JSON: the line's own, or its number */
    char number[U64_DIGITS];
    size_t line;
    struct mark mark; /* with its sending so far */
};

/* Its owner has set `source` and `defaults`. `results` is NULL if nothing is kept for a later run. Returns an
 * exit status, and `error` says why unless that is 0. Either way, call backlog_fini. */
int backlog_prepare(struct backlog *backlog, const char *results, struct error *error);
void backlog_fini(struct backlog *backlog);

/* The next line without a result. False at the end, and after setting the error of the source's lines. */
bool backlog_next(struct backlog *backlog, struct listed *listed);
