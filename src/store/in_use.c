/* The note is one of the two lines below. The second is followed by the path of the gateway's file. */
#include "store/in_use.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "config/config.h"
#include "db/data_dir.h"

#define NOTE_FILE "store-in-use"
#define EMBEDDED_LINE "1 embedded\n"
#define SHARED_LINE "1 shared\n"

static const char *note_path(const char *data_dir, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/" NOTE_FILE, data_dir);
    return path;
}

/* Links are not resolved, since a mounted file's target changes with each version of it. */
static void put_absolute(struct buf *out, const char *path)
{
    char folder[PATH_MAX];
    if (*path != '/' && getcwd(folder, sizeof folder))
        buf_printf(out, "%s/", folder);
    buf_add(out, span_of(path));
}

static bool write_note(const char *data_dir, struct span note, struct error *error)
{
    char path[PATH_MAX];
    if (!data_dir_create_file(data_dir, NOTE_FILE, error))
        return false;
    const int fd = open(note_path(data_dir, path), O_WRONLY | O_TRUNC | O_NOFOLLOW | O_CLOEXEC);
    const bool ok = fd >= 0 && write(fd, note.ptr, note.len) == (ssize_t)note.len;
    if (!ok)
        error_format(error, "cannot write %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return ok;
}

/* Leaves `note` empty if there is none. */
static void read_note(const char *data_dir, struct buf *note)
{
    char path[PATH_MAX];
    file_read(note_path(data_dir, path), 2 * (size_t)PATH_MAX, note, &(struct error){0});
}

void store_note_use(const struct config *config)
{
    const bool is_shared = config->store.kind != STORE_EMBEDDED;
    struct buf note = {0}, former = {0};
    struct error error;
    buf_add(&note, span_of(is_shared ? SHARED_LINE : EMBEDDED_LINE));
    if (is_shared && config->path)
        put_absolute(&note, config->path);
    read_note(config->data_dir, &former);
    if (strcmp(buf_text(&note), buf_text(&former)) != 0 &&
        !write_note(config->data_dir, buf_span(&note), &error))
        log_warn("commands cannot tell which store this gateway uses: %s", error.text);
    buf_fini(&note);
    buf_fini(&former);
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat of_a, of_b;
    return stat(a, &of_a) == 0 && stat(b, &of_b) == 0 && of_a.st_dev == of_b.st_dev &&
           of_a.st_ino == of_b.st_ino;
}

/* It has if its own `file` no longer names a shared store, and it is not running on the old settings. */
static bool check_has_left_fleet(const struct config *config, const char *file, struct error *error)
{
    if (!config->path || !is_same_file(config->path, file))
        return error_set(error,
                         "the gateway of %s keeps its data in a shared store, so give this command its file, "
                         "with -c %s. If it has left its fleet, run weir serve or weir restore -c FILE first",
                         config->data_dir, file);
    return !data_dir_is_locked(config->data_dir) ||
           error_set(error, "%s names no shared store, but the running gateway has one; restart it first",
                     config->path);
}

/* A gateway that is stopped may be about to join a fleet, so only a running one is in the way of that. */
static bool check_may_join_fleet(const struct config *config, struct error *error)
{
    return !data_dir_is_locked(config->data_dir) ||
           error_set(error,
                     "%s names a shared store, but the gateway that is running on %s has the embedded one; "
                     "stop it first, or give another --data-dir",
                     config->path, config->data_dir);
}

bool store_check_use(const struct config *config, struct error *error)
{
    const bool is_shared = config->store.kind != STORE_EMBEDDED;
    struct buf note = {0};
    bool ok = true;
    read_note(config->data_dir, &note);
    if (is_shared && span_starts(buf_span(&note), SPAN(EMBEDDED_LINE)))
        ok = check_may_join_fleet(config, error);
    else if (!is_shared && span_starts(buf_span(&note), SPAN(SHARED_LINE)))
        ok = check_has_left_fleet(config, buf_text(&note) + strlen(SHARED_LINE), error);
    buf_fini(&note);
    return ok;
}
