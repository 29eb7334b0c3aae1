/* A line is the format's version, a verb and its argument: "1 reset key:ID", "1 lift NUMBER" or "1 save".
 * Whoever reads or writes holds flock. A gateway also holds a record lock for as long as it runs. */
#include "budgets/journal/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "db/data_dir.h"

#define COMMANDS_FILE "budgets.orders"

enum { LARGEST_FILE = 16 << 20, PAUSE_US = 5000, MOST_PAUSES = 400 };

static int open_commands(const struct folder *folder)
{
    return openat(folder->fd, COMMANDS_FILE, O_RDWR | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
}

static size_t size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
}

static bool is_watched(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static void read_commands(int fd, struct buf *text)
{
    const size_t size = MIN(size_of(fd), LARGEST_FILE);
    char *room = buf_reserve(text, size);
    const ssize_t got = room ? pread(fd, room, size, 0) : 0;
    text->len = got > 0 ? (size_t)got : 0;
}

void commands_apply(struct span text, struct weir_limiter *limiter)
{
    while (text.len) {
        struct span line = span_cut(&text, '\n');
        if (!span_equal(span_cut(&line, ' '), SPAN("1")))
            continue;
        const struct span verb = span_cut(&line, ' ');
        uint64_t subject = 0;
        if (span_equal(verb, SPAN("reset")))
            weir_reset(limiter, weir_subject(limiter, line.ptr, line.len));
        else if (span_equal(verb, SPAN("lift")) && span_to_u64(line, &subject))
            weir_lift(limiter, subject);
    }
}

/* Writes all of the line or none. Sets errno. */
static bool append(int fd, struct span line)
{
    const size_t size = size_of(fd);
    errno = EFBIG;
    if (size + line.len > LARGEST_FILE)
        return false;
    const ssize_t written = write(fd, line.ptr, line.len);
    if (written == (ssize_t)line.len)
        return true;
    if (written >= 0 && ftruncate(fd, (off_t)size) == 0)
        errno = ENOSPC;
    return false;
}

static bool post(int fd, struct span line)
{
    if (flock(fd, LOCK_EX) != 0)
        return false;
    const bool written = append(fd, line);
    flock(fd, LOCK_UN);
    for (int pauses = 0; written && pauses < MOST_PAUSES && size_of(fd) && is_watched(fd); pauses++)
        usleep(PAUSE_US);
    return written;
}

static bool give(const struct folder *folder, struct buf *line, struct error *error)
{
    const bool exists = data_dir_create_file(folder->path, COMMANDS_FILE, error);
    const int fd = exists && !line->failed ? open_commands(folder) : -1;
    const bool ok = fd >= 0 && post(fd, buf_span(line));
    if (exists && !ok)
        error_format(error, "cannot write %s/" COMMANDS_FILE ": %s", folder->path, strerror(errno));
    if (fd >= 0)
        close(fd);
    buf_fini(line);
    return ok;
}

bool commands_reset(const struct folder *folder, struct span subject, struct error *error)
{
    if (memchr(subject.ptr, '\n', subject.len))
        return error_set(error, "a subject cannot hold a line break");
    struct buf line = {0};
    buf_printf(&line, "1 reset %.*s\n", SPAN_ARG(subject));
    return give(folder, &line, error);
}

bool commands_lift(const struct folder *folder, uint64_t subject, struct error *error)
{
    struct buf line = {0};
    buf_printf(&line, "1 lift %" PRIu64 "\n", subject);
    return give(folder, &line, error);
}

bool commands_waiting(const struct folder *folder, struct buf *text, struct error *error)
{
    const int fd = open_commands(folder);
    if (fd < 0)
        return errno == ENOENT ||
               error_set(error, "cannot open %s/" COMMANDS_FILE ": %s", folder->path, strerror(errno));
    if (is_watched(fd))
        post(fd, SPAN("1 save\n"));
    if (flock(fd, LOCK_SH) == 0)
        read_commands(fd, text);
    close(fd);
    return true;
}

struct weir_limiter *commands_preview_bans(const struct folder *folder, struct error *error)
{
    struct buf text = {0};
    struct weir_limiter *limiter =
        commands_waiting(folder, &text, error) ? journal_load(folder, JOURNAL_TO_READ_BANS, error) : NULL;
    if (limiter)
        commands_apply(buf_span(&text), limiter);
    buf_fini(&text);
    return limiter;
}

int commands_watch(const struct folder *folder)
{
    const int fd =
        data_dir_create_file(folder->path, COMMANDS_FILE, &(struct error){""}) ? open_commands(folder) : -1;
    if (fd >= 0)
        fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
    return fd;
}

bool commands_run(int fd, struct weir_limiter *limiter)
{
    if (size_of(fd) == 0 || flock(fd, LOCK_EX | LOCK_NB) != 0)
        return false;
    struct buf text = {0};
    read_commands(fd, &text);
    commands_apply(buf_span(&text), limiter);
    buf_fini(&text);
    return true;
}

void commands_done(int fd)
{
    if (ftruncate(fd, 0) != 0)
        log_error("cannot empty " COMMANDS_FILE ", so its resets will be repeated: %s", strerror(errno));
    flock(fd, LOCK_UN);
}
