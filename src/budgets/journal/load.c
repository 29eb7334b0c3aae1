#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "budgets/journal/frame.h"
#include "budgets/journal/journal.h"
#include "limiter/snapshot.h"

#define PREFIX "budgets."

enum { MOST_ATTEMPTS = 5, SLICE_BYTES = 16 << 20 };

bool folder_open(struct folder *folder, const char *path, struct error *error)
{
    folder->path = strdup(path);
    folder->fd = folder->path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder->fd < 0)
        return error_set(error, "cannot open %s: %s", path, strerror(errno));
    return true;
}

void folder_close(struct folder *folder)
{
    if (folder->fd >= 0)
        close(folder->fd);
    free(folder->path);
}

void journal_file_name(char name[JOURNAL_NAME_SIZE], uint64_t number)
{
    snprintf(name, JOURNAL_NAME_SIZE, PREFIX "%" PRIu64, number);
}

static int by_number(const void *a, const void *b)
{
    const uint64_t left = *(const uint64_t *)a;
    const uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

bool journal_list(const struct folder *folder, struct buf *numbers, struct error *error)
{
    DIR *dir = opendir(folder->path);
    if (!dir)
        return error_set(error, "cannot list %s: %s", folder->path, strerror(errno));

    buf_clear(numbers);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        const struct span name = span_of(entry->d_name);
        uint64_t number = 0;
        if (span_starts(name, SPAN(PREFIX)) && entry->d_name[strlen(PREFIX)] != '0' &&
            span_to_u64(span_skip(name, strlen(PREFIX)), &number))
            buf_add(numbers, (struct span){(const char *)&number, sizeof number});
    }
    closedir(dir);
    if (numbers->len)
        qsort(numbers->ptr, numbers->len / sizeof(uint64_t), sizeof(uint64_t), by_number);
    if (numbers->failed)
        return error_set(error, "out of memory");
    return true;
}

struct load {
    const struct folder *folder;
    enum journal_purpose purpose;
    bool overtaken; /* a compaction removed a file while it was being read */
    bool damaged;
    struct error unread; /* why a whole file was not read; or empty */
    struct buf bytes;
    struct snapshot_loader loader;
};

static bool make_limiter(struct load *load, uint64_t seed)
{
    if (!load->loader.limiter)
        load->loader.limiter = weir_limiter_new(&(struct weir_options){.seed = seed});
    return load->loader.limiter;
}

static struct weir_time last_written(struct frame_reader reader)
{
    struct weir_time written = {0};
    for (struct frame frame; frame_next(&reader, &frame);)
        written = frame.written;
    return written;
}

static void load_frames(struct load *load, struct frame_reader *reader)
{
    /* The last frame best tells how the writer's two clocks stood to each other. */
    load->loader.saved = last_written(*reader);
    for (struct frame frame; frame_next(reader, &frame);)
        if (!make_limiter(load, frame.seed) || frame.seed != weir_limiter_seed(load->loader.limiter) ||
            !frame_read(reader, &frame, &load->bytes) ||
            !snapshot_load(&load->loader, buf_span(&load->bytes)))
            reader->damaged = true;
}

static void set_aside(const struct folder *folder, const char *name, const char *fault)
{
    char aside[JOURNAL_NAME_SIZE + sizeof ".damaged"];
    snprintf(aside, sizeof aside, "%s.damaged", name);
    /* A second name, which compaction will not remove; the first must stay until what was read is saved. */
    const bool kept = linkat(folder->fd, name, folder->fd, aside, 0) == 0 || errno == EEXIST ||
                      renameat(folder->fd, name, folder->fd, aside) == 0;
    log_error("%s/%s %s. Budgets that could not be read start afresh; the file is kept as %s", folder->path,
              name, fault, kept ? aside : name);
}

/* Close the reader's file, unless it is -1, even if this fails. */
static bool open_reader(const struct folder *folder, const char *name, struct frame_reader *reader)
{
    return frame_reader_init(reader, openat(folder->fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

uint64_t journal_last_written(const struct folder *folder)
{
    struct buf numbers = {0};
    uint64_t wall_ns = 0;
    journal_list(folder, &numbers, &(struct error){""});
    for (size_t i = numbers.len / sizeof(uint64_t); i-- > 0 && wall_ns == 0;) {
        char name[JOURNAL_NAME_SIZE];
        struct frame_reader reader;
        journal_file_name(name, ((const uint64_t *)(void *)numbers.ptr)[i]);
        if (open_reader(folder, name, &reader))
            wall_ns = last_written(reader).wall_ns;
        if (reader.fd >= 0)
            close(reader.fd);
    }
    buf_fini(&numbers);
    return wall_ns;
}

static void load_file(struct load *load, uint64_t number)
{
    char name[JOURNAL_NAME_SIZE];
    journal_file_name(name, number);
    struct frame_reader reader;
    struct error fault = {"is damaged"};

    if (open_reader(load->folder, name, &reader)) {
        load_frames(load, &reader);
    } else {
        load->overtaken |= errno == ENOENT;
        reader.damaged = true;
        error_format(&fault, "cannot be read (%s)", strerror(errno));
    }
    if (reader.fd >= 0)
        close(reader.fd);
    if (reader.newer)
        error_format(&fault, "was written by a newer Weir");
    if (reader.newer || reader.fd < 0)
        error_format(&load->unread, "%s/%s %s", load->folder->path, name, fault.text);
    load->damaged |= reader.damaged;
    if (reader.damaged && load->purpose == JOURNAL_TO_SERVE)
        set_aside(load->folder, name, fault.text);
}

static bool load_files(struct load *load, struct error *error)
{
    struct buf numbers = {0};
    load->overtaken = load->damaged = false;
    load->unread = (struct error){""};
    const bool listed = journal_list(load->folder, &numbers, error);
    for (size_t i = 0; listed && i < numbers.len / sizeof(uint64_t); i++)
        load_file(load, ((const uint64_t *)(void *)numbers.ptr)[i]);
    buf_fini(&numbers);
    if (listed && !make_limiter(load, 0))
        return error_set(error, "out of memory");
    return listed;
}

static bool is_complete(const struct load *load, struct error *error)
{
    if (*load->unread.text)
        return error_set(error, "%s", load->unread.text);
    if (load->damaged && load->loader.slice == 0)
        log_warn("the budgets in %s are damaged; those that could not be read are left out",
                 load->folder->path);
    return true;
}

/* All subjects if `slices` is 0. */
static struct weir_limiter *load_journal(const struct folder *folder, enum journal_purpose purpose,
                                         size_t slice, size_t slices, struct error *error)
{
    struct load *load = calloc(1, sizeof *load);
    if (!load) {
        error_format(error, "out of memory");
        return NULL;
    }
    load->folder = folder;
    load->purpose = purpose;
    load->loader.now = weir_now();
    load->loader.only_bans = purpose == JOURNAL_TO_READ_BANS;
    load->loader.slice = slice;
    load->loader.slices = slices;

    /* Records replace one another, so reading again into the same limiter is harmless. */
    bool ok = load_files(load, error);
    for (int attempt = 1; ok && load->overtaken && attempt < MOST_ATTEMPTS; attempt++)
        ok = load_files(load, error);
    ok = ok && (slices == 0 || is_complete(load, error));
    struct weir_limiter *limiter = load->loader.limiter;
    buf_fini(&load->bytes);
    free(load);
    if (ok)
        return limiter;
    weir_limiter_free(limiter);
    return NULL;
}

struct weir_limiter *journal_load(const struct folder *folder, enum journal_purpose purpose,
                                  struct error *error)
{
    return load_journal(folder, purpose, 0, 0, error);
}

struct weir_limiter *journal_load_slice(const struct folder *folder, size_t slice, size_t slices,
                                        struct error *error)
{
    return load_journal(folder, JOURNAL_TO_READ, slice, slices, error);
}

size_t journal_slices(const struct folder *folder)
{
    struct buf numbers = {0};
    uint64_t bytes = 0;
    journal_list(folder, &numbers, &(struct error){""});
    for (size_t i = 0; i < numbers.len / sizeof(uint64_t); i++) {
        char name[JOURNAL_NAME_SIZE];
        struct stat status;
        journal_file_name(name, ((const uint64_t *)(void *)numbers.ptr)[i]);
        if (fstatat(folder->fd, name, &status, 0) == 0)
            bytes += (uint64_t)status.st_size;
    }
    buf_fini(&numbers);
    return MIN(1 + bytes / SLICE_BYTES, WEIR_PARTS);
}
