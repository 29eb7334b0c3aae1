/* The bans that were made by hand, as they are stored: one text, which is replaced whole. After a line that
 * names the format comes a line for each subject, in the order of their bytes:
 *
 *     SUBJECT <tab> UNTIL_MS <tab> KEEP_MS <tab> EDITED_US
 *
 * Two lists merge by taking the later edit of each subject. A ban that was lifted or shortened keeps its line
 * for as long as it would have lasted, so that an older copy cannot bring it back. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum { BAN_LIST_MOST_BYTES = 32 << 20 };

/* Times are Unix times. */
struct ban {
    struct span subject; /* as bans/subject.h spells it */
    uint64_t until_ms;   /* 0 once lifted */
    uint64_t keep_ms;    /* the latest end that it has ever had */
    uint64_t edited_us;
};

/* Checks a stored text, which may be empty, and sets `lines` to its bans. The rest trust their `lines`. */
bool ban_list_open(struct span text, struct span *lines, struct error *error);

/* Takes the next ban. False at the end. */
bool ban_next(struct span *lines, struct ban *ban);

void ban_put(struct buf *lines, const struct ban *ban);

/* The order of the lines, for two pointers to spans. */
int ban_compare_subjects(const void *left, const void *right);

/* Appends the text to store for `lines` with `edits`, and counts the edits that took effect. False if the
 * bans in force would not fit. */
bool ban_list_merge(struct buf *text, struct span lines, struct span edits, uint64_t now_ms, size_t *applied,
                    struct error *error);
