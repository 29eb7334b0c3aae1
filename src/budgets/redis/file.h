/* An engine's checkpoints, in data_dir/shared-budgets: frames (budgets/journal/frame.h) that are only
 * appended.
 *
 * To compact it, the file becomes shared-budgets.old, and a new one takes the changes and, between them, a
 * copy of every subject. The old one is removed when that copy is on the disk. */
#pragma once

#include "base/lock.h"
#include "base/periodic.h"
#include "budgets/journal/journal.h"
#include "budgets/lease/engine.h"

#define BUDGET_FILE "shared-budgets"

/* Start it as {engine, limiter, lock}. That lock is the engine's, and guards the rest. */
struct budget_file {
    struct engine *engine;
    struct weir_limiter *limiter; /* for its seed */
    struct lock *lock;

    struct folder folder;
    int fd; /* -1 while there is no file to append to */
    uint64_t size;
    uint64_t compact_at; /* 0 while a copy is under way */
    size_t cursor;
    uint64_t boot_ns;
    struct buf frame;
    bool failing;
    uint64_t failures;
    struct periodic saver;
};

/* Loads what was saved into the engine, which nobody else may be using, and goes on saving in the background.
 * A damaged file or a full disk is logged, and is no failure. Close it even if this fails. */
bool budget_file_open(struct budget_file *file, const char *data_dir, struct error *error);

/* Appends what has changed, which from then on outlives the process. The caller holds the lock. */
void budget_file_save(struct budget_file *file);

/* Saves, and waits for the disk. The caller does not hold the lock. */
void budget_file_close(struct budget_file *file);
