/* Where statements are kept: the rows of row.h, in order of name.
 *
 * A gateway is a *writer*, with a random number that lasts until it stops, and numbers its batches from 1.
 * The store keeps the number of each writer's last batch, and changes that and the rows
 * together. So a batch can be offered any number of times, by any process, and counts once.
 *
 * Every call blocks, and is safe from any thread. */
#pragma once

#include "base/error.h"
#include "statements/row.h"

/* The sum of a writer's batches after `after`, up to and with `last`. */
struct batch_sum {
    uint64_t writer, after, last;
    struct span rows; /* each with one cell */
};

struct statement_store {
    /* 0 for a writer that it does not know. */
    bool (*last_batch)(struct statement_store *store, uint64_t writer, uint64_t *last_batch,
                       struct error *error);

    /* Does nothing, and succeeds, unless the writer's last batch is `after`. */
    bool (*add)(struct statement_store *store, const struct batch_sum *summed, struct error *error);

    /* Appends the first few hundred rows whose names come after `after` and before `before`. */
    bool (*read)(struct statement_store *store, struct span after, struct span before, struct buf *rows,
                 struct error *error);

    /* Deletes a few hundred rows whose names come before `before`, and says whether there were any. */
    bool (*prune)(struct statement_store *store, struct span before, bool *found, struct error *error);

    /* Stores a page of whole rows, in place of any with their names, and counts the new ones in `*added`. */
    bool (*put)(struct statement_store *store, struct span rows, uint64_t *added, struct error *error);

    size_t rows_at_once; /* a batch_sum takes no further batch once it has this many */
    /* Other gateways read it, so batches are applied at once. It may lose its latest writes, so they are also
     * kept for a while afterwards. */
    bool is_shared;
};

enum { STATEMENT_PAGE_ROWS = 500 };
