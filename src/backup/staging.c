#include "backup/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "backup/parts.h"
#include "base/clock.h"
#include "store/store.h"

/* The name of the next file that belongs to a part, or NULL. */
static const char *next_file(DIR *folder)
{
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (is_part_file(entry->d_name))
            return entry->d_name;
    return NULL;
}

bool staging_finds_files(const char *data_dir)
{
    DIR *folder = opendir(data_dir);
    const bool found = next_file(folder) != NULL;
    if (folder)
        closedir(folder);
    return found;
}

static void empty_folder(const char *path)
{
    DIR *folder = opendir(path);
    for (const char *name; (name = next_file(folder));)
        unlinkat(dirfd(folder), name, 0);
    if (folder)
        closedir(folder);
}

/* For data_dir's owner, who then gets the files in it too. Sets errno. */
static bool make_folder(const char *data_dir, const char *path)
{
    struct stat owner;
    return stat(data_dir, &owner) == 0 && mkdir(path, 0700) == 0 &&
           (geteuid() != 0 || lchown(path, owner.st_uid, owner.st_gid) == 0);
}

bool staging_begin(struct staging *staging, const char *data_dir, struct error *error)
{
    staging->data_dir = data_dir;
    snprintf(staging->path, sizeof staging->path, "%s/restore.partial", data_dir);
    staging_cancel(staging);
    return make_folder(data_dir, staging->path) ||
           error_set(error, "cannot create %s: %s", staging->path, strerror(errno));
}

void staging_cancel(struct staging *staging)
{
    empty_folder(staging->path);
    rmdir(staging->path);
}

void staging_name_replaced(const char *data_dir, struct buf *path)
{
    const uint64_t now_ns = clock_system_ns();
    char date[sizeof "20270102T150405"];
    strftime(date, sizeof date, "%Y%m%dT%H%M%S",
             gmtime_r(&(time_t){(time_t)(now_ns / NS_PER_S)}, &(struct tm){0}));
    buf_printf(path, "%s/replaced-%s.%03uZ", data_dir, date, (unsigned)(now_ns % NS_PER_S / NS_PER_MS));
}

/* The rest set errno. */

static bool sync_folder(const char *path)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const bool ok = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return ok;
}

static bool move_files(const char *from, const char *to)
{
    DIR *folder = opendir(from);
    const int target = folder ? open(to, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    bool ok = target >= 0;
    for (const char *name; ok && (name = next_file(folder));)
        ok = renameat(dirfd(folder), name, target, name) == 0;
    ok = ok && fsync(target) == 0 && fsync(dirfd(folder)) == 0;
    if (target >= 0)
        close(target);
    if (folder)
        closedir(folder);
    return ok;
}

static bool set_aside(const char *data_dir, struct buf *replaced)
{
    if (!staging_finds_files(data_dir))
        return true;
    staging_name_replaced(data_dir, replaced);
    return make_folder(data_dir, buf_text(replaced)) && move_files(data_dir, buf_text(replaced));
}

/* A folder that is there already, from a commit that was interrupted, stays until it is replaced. */
static bool mark(const struct staging *staging, const char *marker)
{
    empty_folder(marker);
    return rename(staging->path, marker) == 0 && sync_folder(staging->data_dir);
}

bool staging_commit(struct staging *staging, struct buf *replaced, struct error *error)
{
    const char *data_dir = staging->data_dir;
    char marker[PATH_MAX];
    snprintf(marker, sizeof marker, "%s/" STORE_RESTORE_FOLDER, data_dir);
    if (mark(staging, marker) && set_aside(data_dir, replaced) && move_files(marker, data_dir) &&
        rmdir(marker) == 0 && sync_folder(data_dir))
        return true;
    return error_set(error, "cannot put the restored files in %s: %s", data_dir, strerror(errno));
}
