/* Where the list of bans is kept. A backend only reads it, and compares and swaps it. Every call blocks, and
 * is safe from any thread. */
#pragma once

#include "bans/list.h"
#include "bans/subject.h"

struct ban_store {
    /* If the stored version is not `*version`, sets that and replaces `text`. 0 is the version of no list. */
    bool (*read)(struct ban_store *store, uint64_t *version, struct buf *text, struct error *error);

    /* Sets `*swapped` if the stored version was `expected`, and is now `version`. */
    bool (*swap)(struct ban_store *store, uint64_t expected, uint64_t version, struct span text,
                 bool *swapped, struct error *error);

    /* Gateways learn of a change only by asking this often, so a change is acknowledged some time after. 0 if
     * the gateway is told. */
    unsigned poll_ms;
};

/* Each of these changes all that it is given or nothing, and sets `changed` to how many bans that was. */

/* Replaces any ban that a subject has already. */
bool bans_add(struct ban_store *store, struct ban_subjects *subjects, uint64_t until_ms, size_t *changed,
              struct error *error);

/* `subjects` may also hold what follows "KIND:". */
bool bans_remove(struct ban_store *store, struct ban_subjects *subjects, size_t *changed,
                 struct error *error);

/* Brings in the lines of another list, where they are later than the store's. */
bool bans_merge(struct ban_store *store, struct span lines, size_t *changed, struct error *error);

/* Reads the whole list into `text`, and points `lines` at its bans. */
bool bans_read(struct ban_store *store, struct buf *text, struct span *lines, struct error *error);
