#include "backup/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "audit/entry.h"
#include "backup/file.h"
#include "base/clock.h"
#include "budgets/redis/session.h"
#include "config/config.h"
#include "db/data_dir.h"
#include "keys/key_store.h"
#include "store/clock_watcher.h"
#include "store/in_use.h"

/* How long a gateway in a fleet takes to end an idle lease, and to store its counts unasked. */
enum { LEASES_END_MS = 500, COUNTS_ARRIVE_MS = 3000 };

static bool write_stream(struct dump *dump, FILE *stream, const char *name)
{
    struct backup_file file = {.stream = stream, .name = name};
    dump->sink = (struct item_sink){backup_file_put, &file};
    const bool ok =
        backup_file_begin(&file, dump->error) && dump_all(dump) && backup_file_end(&file, dump->error);
    dump->sink = (struct item_sink){0};
    return ok;
}

static bool cannot_write(const char *path, struct error *error)
{
    return error_set(error, "cannot write %s: %s", path, strerror(errno));
}

/* For a pipe or a device, which renaming would replace. */
static bool write_in_place(struct dump *dump, const char *path)
{
    FILE *stream = fopen(path, "wbe");
    if (!stream)
        return cannot_write(path, dump->error);
    const bool ok = write_stream(dump, stream, path);
    fclose(stream);
    return ok;
}

/* A file that becomes the backup once it is whole. Where the file system allows, it has no name until then,
 * so that a backup that is killed leaves nothing behind. */
struct draft {
    int fd;
    bool has_name;
    char folder[PATH_MAX], name[PATH_MAX + sizeof ".partial-" + U64_DIGITS];
    char link[sizeof "/proc/self/fd/" + U64_DIGITS]; /* by which a file with no name is given one */
};

/* These two set errno. */

static bool draft_open(struct draft *draft, const char *path)
{
    snprintf(draft->name, sizeof draft->name, "%s", path);
    snprintf(draft->folder, sizeof draft->folder, "%.*s", PATH_MAX - 1, dirname(draft->name));
    snprintf(draft->name, sizeof draft->name, "%s.partial-%" PRIu64, path, clock_system_ns());
    const bool can_link = access("/proc/self/fd", X_OK) == 0;
    draft->fd = can_link ? open(draft->folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600) : -1;
    draft->has_name = draft->fd < 0;
    if (draft->has_name)
        draft->fd = open(draft->name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    snprintf(draft->link, sizeof draft->link, "/proc/self/fd/%d", draft->fd);
    return draft->fd >= 0;
}

/* A link cannot replace a file, so it is made under the draft's name. */
static bool draft_commit(struct draft *draft, const char *path)
{
    if (fsync(draft->fd) != 0)
        return false;
    if (!draft->has_name)
        draft->has_name = linkat(AT_FDCWD, draft->link, AT_FDCWD, draft->name, AT_SYMLINK_FOLLOW) == 0;
    if (!draft->has_name || rename(draft->name, path) != 0)
        return false;
    const int folder = open(draft->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return true;
}

/* The backup that a new one would replace. All zeroes if there is none. */
struct former {
    off_t size;
    bool has_keys;
};

/* A store that has lost its data is just when the last backup is needed. Nothing else removes keys. */
static bool check_no_loss(const struct dump *dump, FILE *stream, const char *path, struct former former)
{
    const bool lost_keys = former.has_keys && !dump->counts.of[PART_keys];
    const bool lost_all = !part_counts_any(&dump->counts) && former.size > ftello(stream);
    return (!lost_keys && !lost_all) ||
           error_set(
               dump->error,
               "the store %s, so %s stays as it was. If the store has lost its data, restore that file; "
               "otherwise remove it",
               lost_all ? "is empty" : "has no keys", path);
}

static bool write_and_rename(struct dump *dump, const char *path, struct former former)
{
    struct draft draft;
    if (!draft_open(&draft, path))
        return cannot_write(path, dump->error);
    FILE *stream = fdopen(draft.fd, "wb");
    bool ok = stream ? write_stream(dump, stream, path) && check_no_loss(dump, stream, path, former)
                     : cannot_write(path, dump->error);
    if (ok && !draft_commit(&draft, path))
        ok = cannot_write(path, dump->error);
    if (stream)
        fclose(stream);
    else
        close(draft.fd);
    if (!ok && draft.has_name)
        unlink(draft.name);
    return ok;
}

static bool check_is_backup(const char *path, struct former *former, struct error *error)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return error_set(error, "cannot tell whether %s is an earlier backup: %s", path, strerror(errno));
    const bool is_backup = backup_file_peek(stream, &former->has_keys);
    fclose(stream);
    return is_backup || error_set(error, "%s exists, and is not an earlier backup; name another file", path);
}

static bool write_path(struct dump *dump, const char *path)
{
    struct stat status;
    char target[PATH_MAX];
    if (strcmp(path, "-") == 0)
        return write_stream(dump, stdout, "standard output");
    if (stat(path, &status) != 0)
        return write_and_rename(dump, path, (struct former){0});
    if (!S_ISREG(status.st_mode))
        return write_in_place(dump, path);
    struct former former = {.size = status.st_size};
    if (former.size && !check_is_backup(path, &former, dump->error))
        return false;
    return realpath(path, target) ? write_and_rename(dump, target, former) : cannot_write(path, dump->error);
}

bool backup_write(struct store *store, const char *data_dir, const char *path, struct part_counts *counts,
                  struct error *error)
{
    struct dump dump = {.store = store, .data_dir = data_dir, .error = error};
    const bool ok = write_path(&dump, path);
    *counts = dump.counts;
    return ok;
}

static bool wait_for_fleet(const struct redis_keyspace *keyspace, unsigned gateways_saved,
                           struct error *error)
{
    uint64_t gateways = 0;
    if (!fleet_count_gateways(keyspace, &gateways, error))
        return false;
    if (gateways)
        uv_sleep(gateways > gateways_saved ? COUNTS_ARRIVE_MS : LEASES_END_MS);
    return true;
}

static bool no_folder(const struct config *config, struct error *error)
{
    return error_set(error, "there is no folder %s to copy from; name the gateway's with -c or --data-dir",
                     config->data_dir);
}

bool backup_take(const struct config *config, const char *path, unsigned gateways_saved,
                 struct part_counts *counts, struct error *error)
{
    if (!store_exists(config))
        return no_folder(config, error);
    struct store *store = store_open(config, STORE_BACKUP, error);
    const bool ok = store && (!store->keyspace || wait_for_fleet(store->keyspace, gateways_saved, error)) &&
                    backup_write(store, config->data_dir, path, counts, error);
    store_close(store);
    return ok;
}

static bool copy_store(struct store *from, const char *data_dir, struct store *to, struct part_counts *added,
                       struct error *error)
{
    struct load load = {.store = to, .is_in_use = true};
    struct dump dump = {.store = from, .data_dir = data_dir, .sink = {load_item, &load}, .error = error};
    struct audit_entry entry = {.trail = to->trail, AUDIT_STORE_COPY, audit_own_actor("command")};
    const bool ok = audit_begin(&entry, span_of(data_dir), error) && dump_all(&dump);
    entry.changed_nothing = !part_counts_any(&load.added);
    audit_end(&entry, ok ? KEY_OK : KEY_FAILED, NULL);
    *added = load.added;
    if (added->of[PART_keys] || added->of[PART_accounts])
        uv_sleep(to->keys->lag_ms);
    return ok;
}

bool backup_copy(const struct config *config, struct part_counts *added, struct error *error)
{
    if (access(config->data_dir, F_OK) != 0)
        return no_folder(config, error);
    const int lock = data_dir_lock(config->data_dir, error);
    if (lock < 0)
        return false;
    clock_watcher_consult(config->data_dir);
    struct store *from = store_open_embedded(config, STORE_COMMAND, error);
    struct store *to = from ? store_open_shared(config, STORE_COMMAND, error) : NULL;
    const bool ok = to && copy_store(from, config->data_dir, to, added, error);
    if (ok)
        store_note_use(config);
    store_close(to);
    store_close(from);
    close(lock);
    return ok;
}
