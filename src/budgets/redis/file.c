#include "budgets/redis/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "budgets/journal/frame.h"
#include "limiter/table.h"

#define OLD_FILE BUDGET_FILE ".old"

enum {
    SAVE_EVERY_MS = 100,
    COPY_EVERY_MS = 10,
    RETRY_EVERY_MS = 1000,
    COPY_STEP = 128 << 10, /* bytes that are copied while decisions wait */
};

/* ThreadSanitizer does not see openat or F_DUPFD, and takes a descriptor from either for its last user's. */
static int open_file(const struct budget_file *file, const char *name, int flags)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", file->folder.path, name) < (int)sizeof path)
        return open(path, flags | O_CLOEXEC | O_NONBLOCK, 0600);
    errno = ENAMETOOLONG;
    return -1;
}

/* ---- Loading ---- */

static bool load_frame(struct budget_file *file, struct frame_reader *reader, const struct frame *frame)
{
    if (frame->seed == 0 || !frame_read(reader, frame, &file->frame))
        return false;
    if (frame->seed != file->limiter->seed)
        engine_forget(file->engine);
    file->limiter->seed = frame->seed;
    return engine_load(file->engine, buf_span(&file->frame), file->boot_ns, weir_now());
}

/* Returns where the last whole frame ends. */
static uint64_t load(struct budget_file *file, const char *name)
{
    struct frame_reader reader;
    uint64_t end = 0;

    if (!frame_reader_init(&reader, open_file(file, name, O_RDONLY)))
        reader.damaged = errno != ENOENT;
    for (struct frame frame; reader.size && frame_next(&reader, &frame); end = reader.offset)
        reader.damaged |= !load_frame(file, &reader, &frame);
    if (reader.fd >= 0)
        close(reader.fd);
    if (reader.damaged)
        log_error(
            "%s/%s is damaged, unreadable or from a newer Weir. What it said of budgets is read again from "
            "the store as it is needed",
            file->folder.path, name);
    return end;
}

/* ---- Saving ---- */

/* Whatever was being saved is lost, so only a whole new copy is sure to hold it. */
static void fail(struct budget_file *file)
{
    if (!file->failing)
        log_error("cannot save budgets to %s/" BUDGET_FILE
                  ": %s. Limits still hold, but a restart while the store is "
                  "down would forget what is spent from now until this is mended",
                  file->folder.path, strerror(errno));
    file->failing = true;
    file->failures++;
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

/* While an old file is left from a copy that did not finish, the new one is needed too, and is added to. */
static void begin_copy(struct budget_file *file)
{
    const int folder = file->folder.fd;
    if (file->fd >= 0)
        close(file->fd);
    if (faccessat(folder, OLD_FILE, F_OK, 0) != 0 &&
        (renameat(folder, BUDGET_FILE, folder, OLD_FILE) == 0 || errno == ENOENT))
        file->size = 0;
    file->compact_at = file->cursor = 0;
    file->fd = open_file(file, BUDGET_FILE, O_WRONLY | O_CREAT | O_APPEND);
    if (file->fd < 0 || ftruncate(file->fd, (off_t)file->size) != 0)
        fail(file);
}

/* Appends the changes, and `copy_bytes` more of the copy. True if that completed it. */
static bool append(struct budget_file *file, size_t copy_bytes)
{
    struct buf *frame = &file->frame;
    frame_begin(frame);
    engine_save_changes(file->engine, file->boot_ns, frame);
    const bool is_copied = copy_bytes && !engine_save_more(file->engine, &file->cursor, copy_bytes, frame);
    frame_end(frame, file->limiter->seed, weir_now());

    errno = frame->failed ? ENOMEM : ENOSPC; /* which a short write does not set */
    if (frame->failed || write(file->fd, frame->ptr, frame->len) != (ssize_t)frame->len) {
        fail(file);
        return false;
    }
    file->size += frame->len;
    return is_copied;
}

void budget_file_save(struct budget_file *file)
{
    if (file->fd >= 0)
        append(file, 0);
}

/* Decisions go on while it waits for the disk. One of them may fail, and close the file. */
static void finish_copy(struct budget_file *file)
{
    const int fd = open_file(file, BUDGET_FILE, O_WRONLY);
    lock_release(file->lock);
    const bool ok = fd >= 0 && fdatasync(fd) == 0 && fsync(file->folder.fd) == 0 &&
                    (unlinkat(file->folder.fd, OLD_FILE, 0) == 0 || errno == ENOENT);
    const int cause = errno;
    if (fd >= 0)
        close(fd);
    lock_take(file->lock);

    errno = cause;
    if (!ok)
        fail(file);
    if (file->fd < 0)
        return;
    if (file->failing)
        log_info("budgets are being saved again");
    file->failing = false;
    file->compact_at = frames_compact_at(file->size);
}

static unsigned tick(void *context)
{
    struct budget_file *file = context;
    lock_take(file->lock);
    if (file->fd < 0 || (file->compact_at && file->size >= file->compact_at))
        begin_copy(file);
    /* Until the clock is set, the engine knows nothing of the fleet. */
    const bool can_save = file->fd >= 0 && engine_clock(file->engine)->is_set;
    const bool is_copying = can_save && file->compact_at == 0;
    if (is_copying && append(file, COPY_STEP))
        finish_copy(file);
    else if (can_save && engine_has_changed(file->engine))
        budget_file_save(file);
    unsigned rest_ms = is_copying ? COPY_EVERY_MS : SAVE_EVERY_MS;
    if (file->fd < 0)
        rest_ms = RETRY_EVERY_MS;
    lock_release(file->lock);
    return rest_ms;
}

bool budget_file_open(struct budget_file *file, const char *data_dir, struct error *error)
{
    file->fd = -1;
    file->boot_ns = weir_now().steady_ns - clock_monotonic_ns();
    if (!folder_open(&file->folder, data_dir, error))
        return false;
    load(file, OLD_FILE);
    file->size = load(file, BUDGET_FILE);
    begin_copy(file);
    if (!periodic_start(&file->saver, tick, file))
        return error_set(error, "cannot start saving budgets: out of threads");
    return true;
}

void budget_file_close(struct budget_file *file)
{
    if (!file->folder.path)
        return;
    if (file->saver.running) {
        periodic_stop(&file->saver);
        if (engine_clock(file->engine)->is_set)
            budget_file_save(file);
    }
    if (file->fd >= 0 && fdatasync(file->fd) != 0)
        fail(file);
    if (file->fd >= 0)
        close(file->fd);
    buf_fini(&file->frame);
    folder_close(&file->folder);
}
