#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "budgets/journal/frame.h"
#include "budgets/journal/journal.h"
#include "db/data_dir.h"
#include "limiter/snapshot.h"

static bool append(const char *path, struct span frame, struct error *error)
{
    FILE *file = fopen(path, "abe");
    const bool ok = file && fwrite(frame.ptr, 1, frame.len, file) == frame.len && fflush(file) == 0 &&
                    fdatasync(fileno(file)) == 0;
    if (!ok)
        error_format(error, "cannot write %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    return ok;
}

bool journal_add(const char *data_dir, struct weir_limiter *limiter, struct error *error)
{
    char name[JOURNAL_NAME_SIZE], path[PATH_MAX];
    journal_file_name(name, 1);
    snprintf(path, sizeof path, "%s/%s", data_dir, name);

    struct buf frame = {0};
    struct snapshot snapshot = {.limiter = limiter, .out = &frame};
    frame_begin(&frame);
    for (size_t part = 0; part < WEIR_PARTS; part++)
        snapshot_add_part(&snapshot, part);
    frame_end(&frame, weir_limiter_seed(limiter), weir_now());
    const bool ok = (!frame.failed || error_set(error, "out of memory")) &&
                    data_dir_create_file(data_dir, name, error) && append(path, buf_span(&frame), error);
    buf_fini(&frame);
    return ok;
}
