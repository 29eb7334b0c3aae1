/* Where events wait until they are delivered, and their ids afterwards. Any gateway may send any event: it
 * *claims* one for longer than a try takes, so that of a gateway which dies falls to another.
 *
 * Every call blocks. Times are the store's own. */
#pragma once

#include "base/error.h"
#include "webhooks/event.h"

enum {
    OUTBOX_MOST = 100000, /* events that wait */
    OUTBOX_BATCH = 200,   /* events in one call */
    OUTBOX_CLAIM_MS = 20000,
    /* An event that is due later than this was put off by a clock that was ahead, and is due at once. */
    OUTBOX_LONGEST_PAUSE_MS = 10 * 60 * 1000,
};

/* An id is kept for this long after its event's `keep_ms`, or after it was stored if that is later. */
#define OUTBOX_ID_KEPT_MS (2 * EVENT_LIFE_MS)

#define OUTBOX_DONE UINT64_MAX

/* An id, and its event unless that has been sent. Times are Unix times. */
struct outbox_entry {
    struct span id, body; /* the body is empty once it has been sent */
    uint64_t keep_ms;     /* when the id is deleted */
    uint64_t stored_ms, tries;
};

/* False fails the walk, and has set the error. It does not call the outbox. */
typedef bool outbox_visitor(void *context, const struct outbox_entry *entry);

struct outbox {
    /* Adds those whose ids it does not know, unless it is full, and sets `taken` to how many of the list's
     * first it has now. It looks at no more than OUTBOX_BATCH. */
    bool (*add)(struct outbox *outbox, const struct list *events, size_t *taken, struct error *error);

    /* Appends up to `most` that are due, the oldest first, and counts all that wait. It also deletes old ids.
     */
    bool (*claim)(struct outbox *outbox, size_t most, struct list *events, uint64_t *waiting,
                  struct error *error);

    /* Ends a claim: the event is due again after a pause, or with OUTBOX_DONE, never. */
    bool (*release)(struct outbox *outbox, const char *id, uint64_t pause_ms, struct error *error);

    bool (*each)(struct outbox *outbox, outbox_visitor *visit, void *context, struct error *error);

    /* Adds up to OUTBOX_BATCH entries, due at once, and counts in `*added` those whose ids were new. */
    bool (*restore)(struct outbox *outbox, const struct outbox_entry *entries, size_t count, uint64_t *added,
                    struct error *error);
};
