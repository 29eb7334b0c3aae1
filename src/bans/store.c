#include "bans/store.h"

#include <stdlib.h>
#include <uv.h>

#include "base/clock.h"
#include "base/digest.h"

enum { MOST_TRIES = 100, LONGEST_PAUSE_MS = 50 };

struct change {
    /* Writes the edits to make to `lines`. NULL if `given` are the edits. */
    void (*propose)(const struct change *change, struct span lines, struct ban edit, struct buf *edits);
    struct span given;
    const struct span *subjects;
    size_t count;
    uint64_t until_ms;
    struct buf stored, edits, merged;
};

/* Later than every edit in the list, whatever the clocks of those who made them said. */
static uint64_t next_edit_us(struct span lines)
{
    uint64_t next_us = clock_wall_ns() / NS_PER_US;
    for (struct ban ban; ban_next(&lines, &ban);)
        next_us = MAX(next_us, ban.edited_us + 1);
    return next_us;
}

static bool try_change(struct ban_store *store, struct change *change, size_t *changed, bool *done,
                       struct error *error)
{
    uint64_t version = 0, next;
    struct span lines;
    buf_clear(&change->stored);
    buf_clear(&change->edits);
    if (!store->read(store, &version, &change->stored, error) ||
        !ban_list_open(buf_span(&change->stored), &lines, error))
        return false;
    if (change->propose)
        change->propose(change, lines, (struct ban){.edited_us = next_edit_us(lines)}, &change->edits);
    if (change->edits.failed)
        return error_set(error, "out of memory");
    const struct span edits = change->propose ? buf_span(&change->edits) : change->given;
    if (!ban_list_merge(&change->merged, lines, edits, clock_wall_ns() / NS_PER_MS, changed, error))
        return false;
    /* A counter would repeat after the store has lost writes. */
    random_fill(&next, sizeof next);
    *done = *changed == 0;
    return *done || store->swap(store, version, next >> 1 | 1, buf_span(&change->merged), done, error);
}

static bool make_change(struct ban_store *store, struct change *change, size_t *changed, struct error *error)
{
    bool ok = true, done = false;
    for (unsigned tries = 0; ok && !done && tries < MOST_TRIES; tries++) {
        if (tries > 0)
            uv_sleep((unsigned)(clock_monotonic_ns() % LONGEST_PAUSE_MS));
        ok = try_change(store, change, changed, &done, error);
    }
    buf_fini(&change->stored);
    buf_fini(&change->edits);
    buf_fini(&change->merged);
    return ok && (done || error_set(error, "others keep changing the list of bans; try again"));
}

static bool change_subjects(struct ban_store *store, struct change change, struct ban_subjects *subjects,
                            size_t *changed, struct error *error)
{
    if (!(change.subjects = ban_subjects_sort(subjects, &change.count)))
        return error_set(error, "out of memory");
    if (!make_change(store, &change, changed, error))
        return false;
    if (*changed)
        uv_sleep(store->poll_ms * 5 / 2);
    return true;
}

static void propose_bans(const struct change *change, struct span lines, struct ban edit, struct buf *edits)
{
    (void)lines;
    edit.until_ms = edit.keep_ms = change->until_ms;
    for (size_t at = 0; at < change->count; at++) {
        edit.subject = change->subjects[at];
        ban_put(edits, &edit);
    }
}

bool bans_add(struct ban_store *store, struct ban_subjects *subjects, uint64_t until_ms, size_t *changed,
              struct error *error)
{
    return change_subjects(store, (struct change){propose_bans, .until_ms = until_ms}, subjects, changed,
                           error);
}

static bool is_named(const struct change *change, struct span name)
{
    return bsearch(&name, change->subjects, change->count, sizeof name, ban_compare_subjects) != NULL;
}

static void propose_lifts(const struct change *change, struct span lines, struct ban edit, struct buf *edits)
{
    const uint64_t now_ms = clock_wall_ns() / NS_PER_MS;
    for (struct ban ban; ban_next(&lines, &ban);) {
        struct span value = edit.subject = ban.subject;
        span_cut(&value, ':');
        if (ban.until_ms > now_ms && (is_named(change, ban.subject) || is_named(change, value)))
            ban_put(edits, &edit);
    }
}

bool bans_remove(struct ban_store *store, struct ban_subjects *subjects, size_t *changed, struct error *error)
{
    return change_subjects(store, (struct change){.propose = propose_lifts}, subjects, changed, error);
}

bool bans_merge(struct ban_store *store, struct span lines, size_t *changed, struct error *error)
{
    return make_change(store, &(struct change){.given = lines}, changed, error);
}

bool bans_read(struct ban_store *store, struct buf *text, struct span *lines, struct error *error)
{
    return store->read(store, &(uint64_t){0}, text, error) && ban_list_open(buf_span(text), lines, error);
}
