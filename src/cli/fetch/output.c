#include "cli/fetch/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_PARTIAL_FILES = 1000, SPOOL_MEMORY_BYTES = 1 << 20 };

bool write_all(int fd, struct span bytes)
{
    while (bytes.len) {
        const ssize_t count = write(fd, bytes.ptr, bytes.len);
        if (count < 0)
            return false;
        bytes = span_skip(bytes, (size_t)count);
    }
    return true;
}

static bool cut_file(int fd, uint64_t size)
{
    return ftruncate(fd, (off_t)size) == 0 && lseek(fd, (off_t)size, SEEK_SET) >= 0;
}

/* Appends all of `bytes` to a file of that `size`, or none. */
static bool append(int fd, uint64_t size, struct span bytes)
{
    if (write_all(fd, bytes))
        return true;
    const int cause = errno;
    cut_file(fd, size);
    errno = cause;
    return false;
}

/* tmpfile would ignore TMPDIR. */
static int open_temporary(char path[PATH_MAX])
{
    const char *folder = getenv("TMPDIR");
    snprintf(path, PATH_MAX, "%s/weir-fetch-XXXXXX", folder && *folder ? folder : "/tmp");
    return mkostemp(path, O_CLOEXEC);
}

int open_nameless(void)
{
    char path[PATH_MAX];
    const int fd = open_temporary(path);
    if (fd >= 0)
        unlink(path);
    return fd;
}

/* ---- The output ---- */

/* `existing` is what the temporary file will replace, or NULL. */
static int open_temp(struct output *output, const struct stat *existing)
{
    if (existing && access(output->path, W_OK) != 0)
        return -1;
    output->target = existing ? realpath(output->path, NULL) : strdup(output->path);
    if (!output->target)
        return -1;
    const char *slash = strrchr(output->target, '/');
    snprintf(output->temp_path, sizeof output->temp_path, "%.*s.weir-XXXXXX",
             slash ? (int)(slash - output->target + 1) : 0, output->target);
    const int fd = mkostemp(output->temp_path, O_CLOEXEC);
    if (fd < 0) {
        *output->temp_path = '\0';
        return -1;
    }
    const mode_t mask = umask(0);
    umask(mask);
    fchmod(fd, existing ? existing->st_mode & 0777 : 0666 & ~mask);
    return fd;
}

void output_open(struct output *output, const char *path)
{
    *output = (struct output){.fd = STDOUT_FILENO, .rescue_fd = -1};
    if (!path || strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return;
    struct stat status;
    output->path = path;
    const bool exists = stat(path, &status) == 0;
    if (!exists || S_ISREG(status.st_mode))
        output->fd = open_temp(output, exists ? &status : NULL);
    else
        output->fd = open(path, O_WRONLY | O_CLOEXEC);
    if (output->fd < 0)
        output->failure = errno;
}

void output_append(struct output *output, const char *path)
{
    *output = (struct output){.path = path, .rescue_fd = -1};
    output->fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (output->fd < 0)
        output->failure = errno;
}

static bool write_rescue(struct output *output, struct span bytes)
{
    if (output->rescue_fd < 0)
        output->rescue_fd = open_temporary(output->rescue);
    if (output->rescue_fd < 0 || !append(output->rescue_fd, output->rescued, bytes))
        return false;
    output->rescued += bytes.len;
    return true;
}

bool output_write(struct output *output, struct span bytes)
{
    if (!output->failure &&
        !(*output->temp_path ? append(output->fd, output->size, bytes) : write_all(output->fd, bytes)))
        output->failure = errno;
    if (output->failure && bytes.len && !write_rescue(output, bytes))
        return false;
    output->size += bytes.len;
    return true;
}

void output_rewind(struct output *output, uint64_t size)
{
    const uint64_t from_rescue = MIN(output->size - size, output->rescued);
    if (from_rescue && !cut_file(output->rescue_fd, output->rescued - from_rescue))
        return;
    output->rescued -= from_rescue;
    output->size -= from_rescue;
    if (size != output->size && *output->temp_path && cut_file(output->fd, size))
        output->size = size;
}

/* Names the temporary file FILE.partial, or FILE.partial.2 and so on: an earlier run's may hold more. Failing
 * that, it keeps the name it has. */
static void keep_partial(struct output *output)
{
    char name[PATH_MAX];
    for (unsigned number = 1; number <= MOST_PARTIAL_FILES; number++) {
        if (snprintf(name, sizeof name, number > 1 ? "%s.partial.%u" : "%s.partial", output->target,
                     number) >= (int)sizeof name)
            return;
        if (renameat2(AT_FDCWD, output->temp_path, AT_FDCWD, name, RENAME_NOREPLACE) == 0) {
            memcpy(output->temp_path, name, sizeof name);
            return;
        }
        if (errno != EEXIST)
            return;
    }
}

static void close_temp(struct output *output, bool complete)
{
    if (complete && !output->failure) {
        if (rename(output->temp_path, output->target) == 0) {
            *output->temp_path = '\0';
            return;
        }
        output->failure = errno;
    }
    if (output->size > output->rescued) {
        keep_partial(output);
        return;
    }
    unlink(output->temp_path);
    *output->temp_path = '\0';
}

void output_close(struct output *output, bool complete)
{
    if (output->path && output->fd >= 0 && close(output->fd) != 0 && !output->failure)
        output->failure = errno;
    if (*output->temp_path)
        close_temp(output, complete);
    if (output->rescue_fd >= 0) {
        close(output->rescue_fd);
        if (!output->rescued)
            unlink(output->rescue);
    }
    if (!output->rescued)
        *output->rescue = '\0';
    free(output->target);
    output->target = NULL;
}

/* ---- Spools ---- */

static bool open_spool_file(struct spool *spool)
{
    spool->fd = open_nameless();
    spool->has_file = spool->fd >= 0;
    return spool->has_file;
}

bool spool_write(struct spool *spool, struct span bytes)
{
    if (spool->size + bytes.len <= SPOOL_MEMORY_BYTES && !spool->has_file) {
        if (!buf_reserve(&spool->memory, bytes.len))
            return false;
        buf_add(&spool->memory, bytes);
    } else if ((!spool->has_file && !open_spool_file(spool)) ||
               !append(spool->fd, spool->size - spool->memory.len, bytes)) {
        return false;
    }
    spool->size += bytes.len;
    return true;
}

bool spool_rewind(struct spool *spool, uint64_t size)
{
    spool->size = size;
    spool->memory.len = MIN(spool->memory.len, size);
    return !spool->has_file || cut_file(spool->fd, size - spool->memory.len);
}

bool spool_drain(struct spool *spool, struct output *output)
{
    if (!output_write(output, buf_span(&spool->memory)))
        return false;
    char piece[64 << 10];
    for (uint64_t at = 0; at < spool->size - spool->memory.len;) {
        const ssize_t len = pread(spool->fd, piece, sizeof piece, (off_t)at);
        if (len <= 0 || !output_write(output, (struct span){piece, (size_t)len}))
            return false;
        at += (uint64_t)len;
    }
    return true;
}

void spool_fini(struct spool *spool)
{
    if (spool->has_file)
        close(spool->fd);
    buf_fini(&spool->memory);
    *spool = (struct spool){0};
}
