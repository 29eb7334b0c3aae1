#include "db/data_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

/* A gateway that has just been killed holds its lock until the system has finished with it. */
enum { LOCK_ATTEMPTS = 50, LOCK_PAUSE_US = 10000 };

/* Syncing a file does not make the way to it survive a power cut. A parent may be closed to reading. */
static bool make_folder(const char *path)
{
    if (mkdir(path, 0700) != 0)
        return errno == EEXIST;
    char parent[PATH_MAX + sizeof "/.."];
    snprintf(parent, sizeof parent, "%s/..", path);
    const int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    return true;
}

static bool make_folders(const char *path)
{
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", path);
    for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        make_folder(parent); /* a failure that matters shows below */
        *slash = '/';
    }
    return make_folder(path);
}

static bool is_empty(DIR *folder)
{
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return false;
    return true;
}

bool data_dir_prepare(const char *path, struct error *error)
{
    DIR *folder = make_folders(path) ? opendir(path) : NULL;
    if (!folder)
        return error_set(error,
                         "cannot use %s as the data folder: %s; set data_dir to one that you may write", path,
                         strerror(errno));
    /* One with files in it may serve other purposes, such as the working folder. */
    if (is_empty(folder))
        fchmod(dirfd(folder), 0700);
    closedir(folder);
    return true;
}

bool data_dir_create_file(const char *path, const char *name, struct error *error)
{
    const int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const int fd = folder < 0 ? -1 : openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const bool ok = fd >= 0 || errno == EEXIST;
    if (!ok)
        error_format(error, "cannot create %s/%s: %s", path, name, strerror(errno));
    struct stat owner;
    if (fd >= 0 && geteuid() == 0 && fstat(folder, &owner) == 0 &&
        fchown(fd, owner.st_uid, owner.st_gid) != 0)
        log_warn("cannot give %s/%s to the owner of its folder: %s", path, name, strerror(errno));
    if (fd >= 0)
        close(fd);
    if (folder >= 0)
        close(folder);
    return ok;
}

static bool take_lock(int fd)
{
    for (int attempt = 1; flock(fd, LOCK_EX | LOCK_NB) != 0; attempt++) {
        if (errno != EWOULDBLOCK || attempt == LOCK_ATTEMPTS)
            return false;
        usleep(LOCK_PAUSE_US);
    }
    return true;
}

/* The lock is on the folder itself: it needs no room on the disk, and leaves no file to delete by mistake.
 */
int data_dir_lock(const char *path, struct error *error)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && take_lock(fd)) {
        struct stat status;
        if (fstat(fd, &status) == 0 && (status.st_mode & 077))
            log_warn("other users can look into the data folder %s; close it with chmod 700", path);
        return fd;
    }
    if (errno == EWOULDBLOCK)
        error_format(error,
                     "the data folder %s is in use by another gateway; stop that one, or give this one its "
                     "own data_dir",
                     path);
    else
        error_format(error, "cannot lock the data folder %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

bool data_dir_is_locked(const char *path)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    const bool is_locked = flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(fd);
    return is_locked;
}
