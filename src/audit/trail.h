/* Where the audit trail is kept. A backend stores each entry as one JSON object under an id, and notes which
 * entries no gateway has written to its log yet. Every call blocks, and is safe from any thread.
 *
 * An id is a Unix time in microseconds, raised if need be to come after the newest. So ids are in the order
 * of the changes, and two trails can be merged. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/span.h"

enum {
    TRAIL_MOST = 100000, /* entries; the oldest give way */
    TRAIL_PAGE = 500,    /* entries in one call */
};

#define TRAIL_NEWEST UINT64_MAX

struct trail_row {
    uint64_t id;
    struct span text;
};

/* A row lasts until `visit` returns, and `visit` does not call the trail. */
struct trail_visitor {
    void (*visit)(void *context, struct trail_row row);
    void *context;
};

struct trail {
    /* Adds an unfinished entry. It may raise `row->id`. */
    bool (*add)(struct trail *trail, struct trail_row *row, struct error *error);

    /* Gives an entry its final text, or deletes it if that is empty. */
    bool (*finish)(struct trail *trail, struct trail_row row, bool is_logged, struct error *error);

    /* Visits a page of the entries that are not logged, and marks them as logged. It leaves those that are
     * unfinished, unless their id is below `abandoned_id`. */
    bool (*claim)(struct trail *trail, uint64_t abandoned_id, struct trail_visitor visitor,
                  struct error *error);

    /* Visits up to `most` entries whose ids are below `before_id`, newest first. */
    bool (*read)(struct trail *trail, uint64_t before_id, size_t most, struct trail_visitor visitor,
                 struct error *error);

    /* Adds the rows whose ids it lacks, as finished and logged, and adds their number to `*added`. */
    bool (*restore)(struct trail *trail, const struct trail_row *rows, size_t count, uint64_t *added,
                    struct error *error);

    _Atomic uint64_t failures; /* of this process's attempts to record a change */
};
