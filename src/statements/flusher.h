/* Flushes a gateway's statements. One thread appends what has been counted to the spool, four times a second.
 * Another applies the spool to the store, and deletes the months that are too old. */
#pragma once

#include "statements/backlog.h"

enum { FLUSHER_SAVE_MS = 250 };

struct statement_source {
    /* Swaps the empty `sums` for all that has been counted. It is called from any thread. */
    void (*take)(void *context, struct sums *sums);
    void *context;
    /* Blocks until `take` would have all that finished requests have spent. */
    void (*wait)(void *wait_context);
    void *wait_context;
};

struct flusher;

/* All three must outlast it. */
struct flusher *flusher_new(struct statement_source source, struct spool *spool,
                            struct statement_store *store, struct error *error);

/* Saves and applies what is left. Accepts NULL. */
void flusher_free(struct flusher *flusher);

/* Brings the store up to the last request that has finished here. It blocks, and is safe from any thread. */
bool flusher_catch_up(struct flusher *flusher, struct error *error);

/* As statements_export, with every request that has finished here. Unless it `must`, it leaves out the latest
 * where applying them would take over a twentieth of the time. It blocks, and is safe from any thread. */
bool flusher_export(struct flusher *flusher, bool must, const struct statement_query *query,
                    export_sink *sink, void *context, struct error *error);

/* How often saving or applying has failed. */
uint64_t flusher_failures(const struct flusher *flusher);
