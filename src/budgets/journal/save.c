/* One thread saves all that has changed, and builds its frames without the lock, which may take long. Others
 * save single subjects meanwhile. Since a later record replaces an earlier one, the large frame ends with
 * those subjects once more, as they are by the time that it is written. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/lock.h"
#include "budgets/journal/frame.h"
#include "budgets/journal/journal.h"
#include "limiter/snapshot.h"

enum {
    COPY_STEP = 2 << 20, /* bytes of the table that one save copies */
    KEPT_BUFFER = 1 << 20,
};

struct journal {
    const struct folder *folder;
    struct weir_limiter *limiter;

    /* journal_save's own. */
    uint64_t compact_at; /* 0 while older files are still needed */
    size_t parts_copied;
    struct buf frame;
    int64_t lead_ns; /* of wall time over steady time, in its latest frame */

    struct lock lock; /* for the rest. It is taken before any of the limiter's, and never held for a sync. */
    uint64_t number;
    int fd; /* -1 until the file has been created */
    uint64_t size;
    struct buf output; /* whole frames. Between calls it is empty, unless a write has failed. */
    size_t output_written;
    bool building;         /* `frame` */
    struct buf overtakers; /* of uint64_t: the subjects saved since that began */
};

static bool fail(const struct journal *journal, struct error *error)
{
    char name[JOURNAL_NAME_SIZE];
    const char *cause = strerror(errno);
    journal_file_name(name, journal->number);
    return error_set(error, "cannot save budgets to %s/%s: %s", journal->folder->path, name, cause);
}

static void start_next_file(struct journal *journal)
{
    if (journal->fd >= 0)
        close(journal->fd);
    journal->fd = -1;
    journal->number++;
    journal->size = journal->compact_at = journal->parts_copied = journal->output_written = 0;
    buf_clear(&journal->output);
}

struct journal *journal_new(const struct folder *folder, struct weir_limiter *limiter, struct error *error)
{
    struct buf numbers = {0};
    struct journal *journal = NULL;

    if (journal_list(folder, &numbers, error) && !(journal = malloc(sizeof *journal)))
        error_format(error, "out of memory");
    if (journal) {
        *journal = (struct journal){.folder = folder, .limiter = limiter, .fd = -1};
        if (numbers.len)
            memcpy(&journal->number, numbers.ptr + numbers.len - sizeof(uint64_t), sizeof(uint64_t));
        lock_init(&journal->lock, LOCK_JOURNAL);
        start_next_file(journal);
        snapshot_track_changes(limiter);
    }
    buf_fini(&numbers);
    return journal;
}

void journal_free(struct journal *journal)
{
    if (!journal)
        return;
    if (journal->fd >= 0)
        close(journal->fd);
    buf_fini(&journal->frame);
    buf_fini(&journal->output);
    buf_fini(&journal->overtakers);
    lock_fini(&journal->lock);
    free(journal);
}

bool journal_is_compacting(const struct journal *journal)
{
    return journal->compact_at == 0;
}

static bool write_output(struct journal *journal, struct error *error)
{
    LOCK_ASSERT_HELD(&journal->lock);
    if (journal->fd < 0) {
        char name[JOURNAL_NAME_SIZE];
        journal_file_name(name, journal->number);
        journal->fd = openat(journal->folder->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (journal->fd < 0)
            return fail(journal, error);
    }
    while (journal->output_written < journal->output.len) {
        const struct span rest = span_skip(buf_span(&journal->output), journal->output_written);
        const ssize_t written = write(journal->fd, rest.ptr, rest.len);
        if (written < 0)
            return fail(journal, error);
        journal->output_written += (size_t)written;
        journal->size += (size_t)written;
    }
    journal->output.len = journal->output_written = 0;
    return true;
}

/* Ends a frame with these subjects. */
static void end_frame(struct snapshot *snapshot, const uint64_t *subjects, size_t count)
{
    for (size_t i = 0; i < count; i++)
        snapshot_add_subject(snapshot, subjects[i]);
    frame_end(snapshot->out, weir_limiter_seed(snapshot->limiter), weir_now());
}

void journal_save_subjects(struct journal *journal, const uint64_t *subjects, size_t count)
{
    lock_take(&journal->lock);
    if (journal->output.len == 0) {
        frame_begin(&journal->output);
        end_frame(&(struct snapshot){.limiter = journal->limiter, .out = &journal->output}, subjects, count);
        if (journal->output.failed)
            buf_clear(&journal->output);
        write_output(journal, &(struct error){""});
        if (journal->building)
            buf_add(&journal->overtakers, (struct span){(const char *)subjects, count * sizeof *subjects});
    }
    lock_release(&journal->lock);
}

/* Finishes a write that failed, and begins a compaction if one is due. */
static bool begin_building(struct journal *journal, struct error *error)
{
    lock_take(&journal->lock);
    if (!journal_is_compacting(journal) && journal->size >= journal->compact_at && journal->output.len == 0)
        start_next_file(journal);
    const bool ok = write_output(journal, error);
    journal->building = ok;
    buf_clear(&journal->overtakers);
    lock_release(&journal->lock);
    return ok;
}

/* A frame with no subjects is written only if `always`, or to give a new file its seed. */
static bool write_built(struct journal *journal, struct snapshot *snapshot, bool always, struct error *error)
{
    struct buf *frame = &journal->frame;
    journal->building = false;
    if (frame->len == FRAME_HEADER_SIZE && !frame->failed && journal->size && !always)
        return write_output(journal, error);

    end_frame(snapshot, (const uint64_t *)(void *)journal->overtakers.ptr,
              journal->overtakers.len / sizeof(uint64_t));
    if (journal->output.len) {
        buf_add(&journal->output, buf_span(frame));
    } else {
        const struct buf spare = journal->output;
        journal->output = *frame;
        *frame = spare;
    }
    if (!frame->failed && !journal->output.failed && !journal->overtakers.failed)
        return write_output(journal, error);
    /* The changes have been forgotten, so only a whole new copy is sure to hold them. */
    start_next_file(journal);
    errno = ENOMEM;
    return fail(journal, error);
}

/* Whether the wall clock has been set since the last call. A loader needs a frame from after that. */
static bool clock_was_set(struct journal *journal)
{
    const struct weir_time now = weir_now();
    const int64_t before_ns = journal->lead_ns;
    journal->lead_ns = (int64_t)(now.wall_ns - now.steady_ns);
    return llabs(journal->lead_ns - before_ns) > (int64_t)WEIR_SECOND;
}

/* Appends the changes and then, as far as `copy_bytes`, more of the table. With nothing to say it appends
 * nothing, unless `always`. */
static bool append(struct journal *journal, size_t copy_bytes, bool always, struct error *error)
{
    if (!begin_building(journal, error))
        return false;

    struct buf *frame = &journal->frame;
    struct snapshot snapshot = {.limiter = journal->limiter, .out = frame};
    frame_begin(frame);
    snapshot_add_changes(&snapshot);
    for (const size_t end = frame->len + copy_bytes; frame->len < end && journal->parts_copied < WEIR_PARTS;)
        snapshot_add_part(&snapshot, journal->parts_copied++);

    lock_take(&journal->lock);
    const bool ok = write_built(journal, &snapshot, clock_was_set(journal) || always, error);
    if (ok && !journal_is_compacting(journal) && journal->output.cap + frame->cap > KEPT_BUFFER) {
        buf_fini(&journal->output);
        buf_fini(frame);
    }
    lock_release(&journal->lock);
    return ok;
}

/* After an append, so the file is open and only this thread can close it. */
static bool sync_file(struct journal *journal, struct error *error)
{
    const bool ok = fdatasync(journal->fd) == 0 && fsync(journal->folder->fd) == 0;
    if (!ok)
        fail(journal, error);
    lock_take(&journal->lock);
    if (!ok) /* the kernel may have dropped what it could not write, and would not say so twice */
        start_next_file(journal);
    else if (journal->parts_copied == WEIR_PARTS)
        journal->compact_at = frames_compact_at(journal->size);
    lock_release(&journal->lock);
    return ok;
}

static bool remove_older_files(struct journal *journal, struct error *error)
{
    struct buf numbers = {0};
    bool ok = journal_list(journal->folder, &numbers, error);

    /* Oldest first: an older record must never outlast the one that replaced it. */
    for (size_t i = 0; ok && i < numbers.len / sizeof(uint64_t); i++) {
        char name[JOURNAL_NAME_SIZE];
        const uint64_t number = ((const uint64_t *)(void *)numbers.ptr)[i];
        journal_file_name(name, number);
        if (number < journal->number && unlinkat(journal->folder->fd, name, 0) != 0)
            ok = error_set(error, "cannot remove %s/%s: %s", journal->folder->path, name, strerror(errno));
    }
    buf_fini(&numbers);
    return ok;
}

bool journal_save(struct journal *journal, struct error *error)
{
    if (!append(journal, COPY_STEP, false, error))
        return false;
    if (!journal_is_compacting(journal))
        return true;
    if (journal->parts_copied < WEIR_PARTS) {
        /* Start the disk on it now, so that the flush at the end does not hold up the next save. */
        sync_file_range(journal->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
        return true;
    }
    return sync_file(journal, error) && remove_older_files(journal, error);
}

bool journal_flush(struct journal *journal, struct error *error)
{
    return append(journal, 0, true, error) && sync_file(journal, error);
}
