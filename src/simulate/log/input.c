#include "simulate/log/input.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

enum { READ_BYTES = 64 << 10 };

struct input {
    gzFile file;
    struct span unread;
    bool has_ended;
    bool is_cut; /* zlib says so only after the read that met the end, which may have given bytes */
    char bytes[LINE_MAX_BYTES + READ_BYTES];
};

struct input *input_open(const char *path)
{
    const int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    struct input *input = calloc(1, sizeof *input);
    if (input)
        input->file = gzdopen(fd, "rb");
    if (!input || !input->file) {
        close(fd);
        free(input);
        errno = ENOMEM;
        return NULL;
    }
    input->unread.ptr = input->bytes;
    return input;
}

void input_close(struct input *input)
{
    if (input)
        gzclose(input->file);
    free(input);
}

/* INPUT_LINE if there is more to look at. */
static enum input_result read_more(struct input *input)
{
    input->unread.ptr = memmove(input->bytes, input->unread.ptr, input->unread.len);
    const int count = gzread(input->file, input->bytes + input->unread.len, READ_BYTES);
    int fault;
    gzerror(input->file, &fault);
    input->is_cut |= fault == Z_BUF_ERROR;
    if (count > 0) {
        input->unread.len += (size_t)count;
        return INPUT_LINE;
    }
    input->has_ended = true;
    if (fault == Z_OK && !input->is_cut)
        return INPUT_END;
    return fault == Z_ERRNO ? INPUT_FAILED : INPUT_DAMAGED;
}

enum input_result input_next(struct input *input, struct span *line)
{
    enum input_result result = INPUT_LINE;
    while (!input->has_ended) {
        const char *end = memchr(input->unread.ptr, '\n', input->unread.len);
        if (end) {
            *line = span_take(input->unread, (size_t)(end - input->unread.ptr));
            input->unread = span_skip(input->unread, line->len + 1);
            return result;
        }
        if (input->unread.len > LINE_MAX_BYTES) {
            input->unread.len = 0;
            result = INPUT_LONG_LINE;
        }
        const enum input_result more = read_more(input);
        *line = input->unread;
        if (more == INPUT_END && (line->len || result == INPUT_LONG_LINE))
            return result;
        if (more != INPUT_LINE)
            return more;
    }
    return INPUT_END;
}

uint64_t input_offset(struct input *input)
{
    const z_off_t offset = gzoffset(input->file);
    return offset > 0 ? (uint64_t)offset : 0;
}
