/* Moving all that a store holds: to a file, from one, or into a shared store. A `path` of "-" is standard
 * output or input. Each call blocks. */
#pragma once

#include "backup/parts.h"

struct config;

/* Has everything that was stored when it began. `gateways_saved` is how many running gateways have just been
 * made to store what they had in memory; the rest of a fleet is given the time to. */
bool backup_take(const struct config *config, const char *path, unsigned gateways_saved,
                 struct part_counts *counts, struct error *error);

/* The same for a store that is open, and with no wait. */
bool backup_write(struct store *store, const char *data_dir, const char *path, struct part_counts *counts,
                  struct error *error);

struct restored {
    struct part_counts counts;
    struct buf replaced; /* the path at which the former data is kept, if there was any; for buf_fini */
};

/* No gateway may be using the store, which must be empty unless `replaces`. */
bool backup_restore(const struct config *config, const char *path, bool replaces, struct restored *restored,
                    struct error *error);

/* Copies data_dir, which no gateway may be using, into the shared store that `config` names. What that holds
 * already is left as it is, so a copy can be repeated, or resumed after a failure. */
bool backup_copy(const struct config *config, struct part_counts *added, struct error *error);
