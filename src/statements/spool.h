/* A gateway's batches on their way to the store, in a file of its data_dir. Appending to it is cheap however
 * many rows the store has, and works while a shared store is down.
 *
 * Every call blocks, and is safe from any thread and beside other processes. */
#pragma once

#include "statements/store.h"
#include "statements/sums.h"

struct spool;

/* Touches no file yet, unless `serving`. `store` must outlast it. */
struct spool *spool_new(const char *data_dir, struct statement_store *store, bool serving,
                        struct error *error);

/* Accepts NULL. */
void spool_free(struct spool *spool);

/* Saves the sums, whose days are those of the month, as this process's next batches. For one thread at a
 * time. */
bool spool_append(struct spool *spool, const struct sums *sums, struct error *error);

/* Adds to the store every batch that it lacks. It then deletes those that were saved over `kept_s` ago. */
bool spool_apply(struct spool *spool, uint64_t kept_s, struct error *error);

/* Counts every batch that the store lacks into `sums`, and writes nothing. For each writer it appends a
 * struct batch_sum to `marks`, whose `after` is what the store had. */
bool spool_sum_waiting(struct spool *spool, struct sums *sums, struct buf *marks, struct error *error);
