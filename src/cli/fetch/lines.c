#include "cli/fetch/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/fetch/output.h"

enum { PIECE_BYTES = 64 << 10 };

void lines_init(struct lines *lines, int fd, const char *name, size_t most_bytes)
{
    *lines = (struct lines){.name = name, .fd = fd, .most_bytes = most_bytes};
}

void lines_fini(struct lines *lines)
{
    if (lines->name && lines->fd >= 0)
        close(lines->fd);
    buf_fini(&lines->window);
    *lines = (struct lines){0};
}

static bool copy_all(int from, int to)
{
    char piece[PIECE_BYTES];
    for (ssize_t len; (len = read(from, piece, sizeof piece));)
        if (len < 0 || !write_all(to, (struct span){piece, (size_t)len}))
            return false;
    return true;
}

int lines_open_file(const char *path)
{
    const int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && lseek(fd, 0, SEEK_CUR) == 0))
        return fd;
    const int copy = open_nameless();
    const bool copied = copy >= 0 && copy_all(fd, copy);
    const int cause = errno;
    close(fd);
    if (copy >= 0 && !copied)
        close(copy);
    errno = cause;
    return copied ? copy : -1;
}

/* False at the end of the file, and after setting `error`. It doubles a long line, which is searched again.
 */
static bool read_more(struct lines *lines)
{
    struct buf *window = &lines->window;
    if (lines->used)
        buf_consume(window, lines->used);
    lines->offset += lines->used;
    lines->used = 0;
    if (window->len > lines->most_bytes)
        return error_set(&lines->error, "%s:%zu: a line may have %zu MiB at most", lines->name,
                         lines->number + 1, lines->most_bytes >> 20);
    const size_t wanted = MAX(PIECE_BYTES, MIN(window->len, lines->most_bytes + 1 - window->len));
    char *room = buf_reserve(window, wanted);
    const ssize_t len = room ? pread(lines->fd, room, wanted, (off_t)(lines->offset + window->len)) : -1;
    if (len < 0)
        return error_set(&lines->error, "cannot read %s: %s", lines->name, strerror(errno));
    window->len += (size_t)len;
    return len > 0;
}

static size_t length_of_line(struct span text)
{
    for (const char *mark = "\n\r"; *mark && text.len; mark++) {
        const char *end = memchr(text.ptr, *mark, text.len);
        if (end)
            text.len = (size_t)(end - text.ptr);
    }
    return text.len;
}

bool lines_next(struct lines *lines, struct span *line)
{
    /* The byte after a CR shows whether that is the whole line end. */
    struct span rest;
    for (bool more = true;; more = read_more(lines)) {
        rest = span_skip(buf_span(&lines->window), lines->used);
        *line = span_take(rest, length_of_line(rest));
        if (!more || line->len + 1 < rest.len)
            break;
    }
    if (!rest.len || *lines->error.text)
        return false;
    lines->number++;
    lines->start = lines->offset + lines->used;
    lines->ended = line->len < rest.len;
    lines->used += line->len + lines->ended + span_starts(span_skip(rest, line->len), SPAN("\r\n"));
    return true;
}

void lines_rewind(struct lines *lines)
{
    buf_clear(&lines->window);
    lines->number = lines->used = lines->offset = 0;
}
