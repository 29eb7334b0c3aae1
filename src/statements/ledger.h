/* Where statements are kept: the rows of row.h, in order of name.
 *
 * A gateway is a *writer*, with a random number that lasts until it stops, and numbers its batches from 1.
 * The ledger keeps each writer's *mark*, the last batch that it has added, and changes the mark and the rows
 * together. So a batch can be offered any number of times, by any process, and counts once.
 *
 * Every call blocks, and is safe from any thread. */
#pragma once

#include "base/error.h"
#include "statements/row.h"

/* The sum of a writer's batches after `after`, up to and with `last`. */
struct posting {
    uint64_t writer, after, last;
    struct span rows; /* each with one cell */
};

struct ledger {
    /* 0 for a writer that it does not know. */
    bool (*mark)(struct ledger *ledger, uint64_t writer, uint64_t *mark, struct error *error);

    /* Does nothing, and succeeds, unless the writer's mark is `after`. */
    bool (*add)(struct ledger *ledger, const struct posting *posting, struct error *error);

    /* Appends the first few hundred rows whose names come after `after` and before `before`. */
    bool (*read)(struct ledger *ledger, struct span after, struct span before, struct buf *rows,
                 struct error *error);

    /* Deletes a few hundred rows whose names come before `before`, and says whether there were any. */
    bool (*prune)(struct ledger *ledger, struct span before, bool *found, struct error *error);

    size_t posting_rows; /* a posting takes no further batch once it has this many */
    /* Other gateways read it, so batches are posted at once. It may lose its latest writes, so they are also
     * kept for a while afterwards. */
    bool is_shared;
};

enum { LEDGER_PAGE_ROWS = 500 };
