/* The stamp is the time of the restore, and is only compared for equality. data_dir/restore-seen has the
 * file's version, a space, and the last stamp that the gateway found. */
#include "store/replacement.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "budgets/redis/file.h"

#define STAMP_KEY "replaced"

bool replacement_stamp(struct redis_keyspace *keyspace, struct error *error)
{
    char stamp[U64_DIGITS];
    const size_t len = (size_t)(put_u64(stamp, clock_system_ns()) - stamp);
    return redis_keyspace_set(keyspace, STAMP_KEY, (struct span){stamp, len}, error);
}

/* Or data on its way to the store. */
static bool is_copy(const char *name)
{
    return fnmatch("fleet-*.db*", name, 0) == 0 || fnmatch(BUDGET_FILE "*", name, 0) == 0;
}

static bool remove_copies(const char *data_dir, struct error *error)
{
    DIR *folder = opendir(data_dir);
    bool ok = folder != NULL;
    for (const struct dirent *entry; ok && (entry = readdir(folder));)
        ok = !is_copy(entry->d_name) || unlinkat(dirfd(folder), entry->d_name, 0) == 0;
    if (!ok || fsync(dirfd(folder)) != 0)
        ok = error_set(error, "cannot remove the store's copies from %s: %s", data_dir, strerror(errno));
    if (folder)
        closedir(folder);
    return ok;
}

static bool follow_stamp(uint64_t stamp, const char *data_dir, struct error *error)
{
    char path[PATH_MAX], line[sizeof "1 " + U64_DIGITS];
    struct buf seen = {0};
    snprintf(path, sizeof path, "%s/restore-seen", data_dir);
    snprintf(line, sizeof line, "1 %" PRIu64, stamp);
    file_read(path, sizeof line, &seen, &(struct error){0});
    const bool is_seen = span_equal(span_cut(&(struct span){seen.ptr, seen.len}, '\n'), span_of(line));
    buf_fini(&seen);
    return is_seen || (remove_copies(data_dir, error) && file_replace(path, span_of(line), error));
}

void replacement_follow(struct redis_keyspace *keyspace, const char *data_dir)
{
    struct error error;
    uint64_t stamp;
    if (!redis_keyspace_get_u64(keyspace, STAMP_KEY, &stamp, &error) ||
        (stamp && !follow_stamp(stamp, data_dir, &error)))
        log_warn("this gateway may bring back what a restore undid: %s", error.text);
}
