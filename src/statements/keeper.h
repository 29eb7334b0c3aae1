/* Keeps a gateway's statements. One thread appends what has been tallied to the spool, four times a second.
 * Another posts the spool to the ledger, and deletes the months that are too old. */
#pragma once

#include "statements/spool.h"

enum { KEEPER_SAVE_MS = 250 };

struct statement_source {
    /* Swaps the empty `sums` for all that has been tallied. It is called from any thread. */
    void (*take)(void *context, struct sums *sums);
    void *context;
};

struct keeper;

/* All three must outlast it. */
struct keeper *keeper_new(struct statement_source source, struct spool *spool, struct ledger *ledger,
                          struct error *error);

/* Saves and posts what is left. Accepts NULL. */
void keeper_free(struct keeper *keeper);

/* Brings the ledger up to the last request that has finished here. Unless it `must`, it does nothing that
 * would make posting take over a twentieth of the time. It blocks, and is safe from any thread. */
bool keeper_catch_up(struct keeper *keeper, bool must, struct error *error);

/* How often saving or posting has failed. */
uint64_t keeper_failures(const struct keeper *keeper);
