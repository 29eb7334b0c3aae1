/* The file of --results: a line of JSON for each request. It is also the record of which are finished. */
#pragma once

#include "cli/fetch/entry.h"
#include "cli/fetch/job_state.h"
#include "http/message.h"

struct result {
    const struct entry *entry;
    struct span id; /* as JSON */
    unsigned status, attempts;
    const struct http_head *head; /* or NULL */
    bool with_headers;
    struct span body;
    const char *error; /* in place of the body; or NULL */
    bool retry;        /* the next run sends it again, and replaces this line */
    bool unknown;      /* a write that may have run */
};

void result_put(struct buf *out, const struct result *result);

/* What earlier runs left of the lines that the job's state has rows for. */
struct earlier_results {
    size_t finished, refused,
        broken;         /* the last two are of the first: with an HTTP error, and with another */
    size_t correctable; /* of the refused: those that had no effect */
};

/* Marks the rows that have a result in the file as finished. Removes the results that are to be replaced, and
 * a last one that was cut short. */
bool results_recall(const char *path, struct job_state *state, struct earlier_results *earlier,
                    struct error *error);

/* Shows the id of each result that is an HTTP error or an unknown outcome, and is not to be retried. */
bool results_each_failure(const char *path, const struct job_state *state,
                          void (*visit)(void *context, uint64_t id), void *context, struct error *error);

/* By which the job's state knows an id, given as JSON. */
uint64_t results_hash_id(const struct job_state *state, struct span id);
