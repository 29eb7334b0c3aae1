#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STEP = 1 << 16 };

/* 0 for a pipe, and for whatever else has no size to tell. */
static size_t known_size(FILE *file)
{
    struct stat status;
    return fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
}

bool file_read(const char *path, size_t most, struct buf *out, struct error *error)
{
    /* Opening standard input anew fails if it is a socket, or another user's pipe. */
    FILE *file = strcmp(path, "/dev/stdin") == 0 ? fdopen(dup(STDIN_FILENO), "rb") : fopen(path, "rbe");
    if (!file)
        return error_set(error, "cannot read %s: %s", path, strerror(errno));
    const size_t start = out->len, size = known_size(file);
    bool fits = size <= most;
    /* One byte more than there is, so that the first read also finds the end. */
    for (size_t wanted = size ? size + 1 : STEP; fits && !feof(file) && !ferror(file); wanted = STEP) {
        char *end = buf_reserve(out, wanted);
        if (!end)
            break;
        out->len += fread(end, 1, wanted, file);
        fits = out->len - start <= most;
    }
    const int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause || out->failed)
        return error_set(error, "cannot read %s: %s", path, strerror(out->failed ? ENOMEM : cause));
    return fits || error_set(error, "%s is larger than the limit of %zu bytes", path, most);
}

bool file_replace(const char *path, struct span contents, struct error *error)
{
    char draft[PATH_MAX + sizeof ".XXXXXX"];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    const int fd = mkostemp(draft, O_CLOEXEC);
    const bool made = fd >= 0 && dprintf(fd, "%.*s\n", SPAN_ARG(contents)) > 0 && fsync(fd) == 0 &&
                      rename(draft, path) == 0;
    if (!made)
        error_format(error, "cannot write %s: %s", path, strerror(errno));
    if (fd >= 0) {
        close(fd);
        unlink(draft);
    }
    return made;
}

uint64_t file_raise_limit(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0 ? files.rlim_max
                                                                                           : files.rlim_cur;
}
