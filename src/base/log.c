#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_writer.h"
#include "base/lock.h"
#include "base/printable.h"
#include "base/rfc3339.h"

enum {
    QUEUE_BYTES = 8 << 20,
    NOTICES_PER_S = 50,
    OUT_OF_MEMORY_EVERY_S = 10,
    MESSAGE_SIZE = 1024,
    NOTICE_SIZE = 8 * MESSAGE_SIZE, /* enough with every byte escaped */
};

struct log {
    struct lock lock;
    pthread_cond_t wake;
    pthread_t writer;
    sem_t ended;       /* posted by the writer */
    struct buf queued; /* under the lock */
    int next_fd;       /* under the lock: the file to change to, or -1 */
    bool stopping;     /* under the lock */
    atomic_uint_fast64_t dropped;

    /* The writer's own. */
    int fd;
    struct buf writing;
    struct buf torn; /* the end of a line whose start is in the file */
    bool failing;
    uint64_t dropped_told;
};

static _Atomic(struct log *) notices;

/* It allocates nothing, so that it can tell of a lack of memory. */
static struct span format_notice(char line[NOTICE_SIZE], const char *level, const char *message)
{
    char time[RFC3339_SIZE], room[3 * MESSAGE_SIZE];
    const struct span printable = {room, (size_t)(put_printable(room, span_of(message)) - room)};
    struct buf out = {.ptr = line, .cap = NOTICE_SIZE, .fixed = true};
    struct json_writer json = {.out = &out};
    json_write_open(&json, NULL, '{');
    json_write_plain(&json, "time", rfc3339_format(clock_system_ns(), time));
    json_write_plain(&json, "level", span_of(level));
    json_write_string(&json, "message", printable);
    json_write_end_line(&json);
    return (struct span){line, out.len};
}

static void count_dropped(struct log *log, struct span lines)
{
    uint64_t count = 0;
    for (; lines.len; span_cut(&lines, '\n'))
        count++;
    atomic_fetch_add(&log->dropped, count);
}

/* Returns the length written. If that is short, errno says why. */
static size_t write_all(int fd, struct span bytes)
{
    size_t done = 0;
    while (done < bytes.len) {
        const ssize_t written = write(fd, bytes.ptr + done, bytes.len - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN) /* whoever shares standard error may have made it non-blocking */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            break;
    }
    return done;
}

/* Gives back what a burst or a slow file made it take, but keeps room for a notice. */
static void empty_batch(struct buf *batch)
{
    struct buf small = {0};
    buf_clear(batch);
    if (batch->cap > 2 * (size_t)NOTICE_SIZE && buf_reserve(&small, NOTICE_SIZE)) {
        buf_fini(batch);
        *batch = small;
    }
}

/* Returns 0, or the errno for which lines were dropped. */
static int write_batch(struct log *log)
{
    const struct span batch = buf_span(&log->writing);
    buf_consume(&log->torn, write_all(log->fd, buf_span(&log->torn)));
    const size_t written = log->torn.len ? 0 : write_all(log->fd, batch);
    const int cause = written < batch.len ? errno : 0;
    struct span rest = span_skip(batch, written);
    if (written && batch.ptr[written - 1] != '\n') {
        buf_add(&log->torn, span_cut(&rest, '\n'));
        buf_add_char(&log->torn, '\n');
    }
    count_dropped(log, rest);
    empty_batch(&log->writing);
    return cause;
}

static void tell_of_failure(const struct log *log, int cause)
{
    char link[sizeof "/proc/self/fd/" + U64_DIGITS], path[PATH_MAX] = "", line[NOTICE_SIZE];
    struct error why;
    snprintf(link, sizeof link, "/proc/self/fd/%d", log->fd);
    error_format(&why, "cannot write the log %s: %s; its lines are dropped until that passes",
                 readlink(link, path, sizeof path - 1) > 0 ? path : "file", strerror(cause));
    if (atomic_load(&notices) == log)
        write_all(STDERR_FILENO, format_notice(line, "error", why.text));
    else
        log_error("%s", why.text);
}

/* Once when a spell of trouble begins, and once when it is over. */
static void tell_of_losses(struct log *log, int cause)
{
    const uint64_t dropped = log_dropped(log);
    if (cause && !log->failing)
        tell_of_failure(log, cause);
    log->failing = cause;
    if (!cause && dropped > log->dropped_told) {
        log_warn("a log was too slow or too full for %" PRIu64 " lines, which are lost",
                 dropped - log->dropped_told);
        log->dropped_told = dropped;
    }
}

static bool same_file(int fd, int other_fd)
{
    struct stat a, b;
    return fstat(fd, &a) == 0 && fstat(other_fd, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Waits for lines and takes them. False once the log is stopping and empty. */
static bool take_batch(struct log *log)
{
    lock_take(&log->lock);
    while (!log->queued.len && !log->stopping && log->next_fd < 0)
        pthread_cond_wait(&log->wake, &log->lock.mutex);
    if (log->next_fd >= 0) {
        if (!same_file(log->fd, log->next_fd))
            buf_clear(&log->torn);
        close(log->fd);
        log->fd = log->next_fd;
        log->next_fd = -1;
    }
    const struct buf batch = log->queued;
    log->queued = log->writing;
    log->writing = batch;
    const bool more = batch.len || !log->stopping;
    lock_release(&log->lock);
    return more;
}

static void *run_writer(void *context)
{
    struct log *log = context;
    while (take_batch(log))
        if (log->writing.len)
            tell_of_losses(log, write_batch(log));
    sem_post(&log->ended);
    return NULL;
}

static int open_file(const char *path, int flags, struct error *error)
{
    const int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | flags, 0640)
                        : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        error_format(error, "cannot open the log %s: %s", path ? path : "on standard error",
                     errno == ENXIO ? "it is a socket, or a pipe that nothing reads" : strerror(errno));
    else if (flags)
        fcntl(fd, F_SETFL, O_APPEND); /* they are for the opening alone */
    return fd;
}

static void release(struct log *log)
{
    if (log->next_fd >= 0)
        close(log->next_fd);
    close(log->fd);
    buf_fini(&log->queued);
    buf_fini(&log->writing);
    buf_fini(&log->torn);
    sem_destroy(&log->ended);
    free(log);
}

struct log *log_new(const char *path, struct error *error)
{
    const int fd = open_file(path, 0, error);
    if (fd < 0)
        return NULL;
    struct log *log = malloc(sizeof *log);
    if (log) {
        *log = (struct log){
            .lock = LOCK_INIT(LOCK_LOG), .wake = PTHREAD_COND_INITIALIZER, .fd = fd, .next_fd = -1};
        sem_init(&log->ended, 0, 0);
        if (buf_reserve(&log->queued, NOTICE_SIZE) && buf_reserve(&log->writing, NOTICE_SIZE) &&
            pthread_create(&log->writer, NULL, run_writer, log) == 0)
            return log;
        release(log);
    } else {
        close(fd);
    }
    error_format(error, "cannot start the log's thread: out of memory or threads");
    return NULL;
}

bool log_reopen(struct log *log, const char *path, struct error *error)
{
    const int fd = open_file(path, path ? O_NONBLOCK : 0, error);
    if (fd < 0)
        return false;
    lock_take(&log->lock);
    if (log->next_fd >= 0)
        close(log->next_fd);
    log->next_fd = fd;
    pthread_cond_signal(&log->wake);
    lock_release(&log->lock);
    return true;
}

void log_write(struct log *log, struct span lines)
{
    lock_take(&log->lock);
    const bool fits = log->queued.len + lines.len <= QUEUE_BYTES && buf_reserve(&log->queued, lines.len);
    if (fits)
        buf_add(&log->queued, lines);
    pthread_cond_signal(&log->wake);
    lock_release(&log->lock);
    if (!fits)
        count_dropped(log, lines);
}

uint64_t log_dropped(struct log *log)
{
    return atomic_load(&log->dropped);
}

void log_free(struct log *log)
{
    if (!log)
        return;
    lock_take(&log->lock);
    log->stopping = true;
    pthread_cond_signal(&log->wake);
    lock_release(&log->lock);

    const struct timespec deadline = clock_deadline(NS_PER_S);
    if (sem_clockwait(&log->ended, CLOCK_MONOTONIC, &deadline) != 0) {
        pthread_detach(log->writer); /* its file is stuck, so it keeps the log until the process ends */
        return;
    }
    pthread_join(log->writer, NULL);
    release(log);
}

void log_notices_to(struct log *log)
{
    atomic_store(&notices, log);
}

static bool notice_allowed(struct log_source *source)
{
    const unsigned now = (unsigned)(clock_monotonic_ns() / NS_PER_S);
    if (atomic_exchange(&source->second, now) != now)
        atomic_store(&source->count, 0);
    return atomic_fetch_add(&source->count, 1) < NOTICES_PER_S;
}

void log_notice(struct log_source *source, const char *level, const char *format, ...)
{
    if (!notice_allowed(source))
        return;
    char message[MESSAGE_SIZE], room[NOTICE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    const struct span line = format_notice(room, level, message);
    struct log *log = atomic_load(&notices);
    if (log)
        log_write(log, line);
    else
        fwrite(line.ptr, 1, line.len, stderr);
}

void log_out_of_memory(void)
{
    static atomic_uint_fast64_t next_ns;
    const uint64_t now_ns = clock_monotonic_ns();
    if (now_ns < atomic_load(&next_ns))
        return;
    atomic_store(&next_ns, now_ns + OUT_OF_MEMORY_EVERY_S * NS_PER_S);
    log_error("out of memory, so requests fail until some is freed");
}
