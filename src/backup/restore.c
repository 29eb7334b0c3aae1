/* A restore reads its file twice: once to check all of it, and once to load it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "audit/entry.h"
#include "backup/backup.h"
#include "backup/file.h"
#include "backup/staging.h"
#include "budgets/redis/session.h"
#include "config/config.h"
#include "db/data_dir.h"
#include "db/redis/scan.h"
#include "store/clock_watcher.h"
#include "store/in_use.h"
#include "store/replacement.h"

struct restore {
    const struct config *config;
    bool replaces;
    struct backup_file file;
    off_t start; /* of the backup in that */
    struct restored *restored;
    struct error *error;
};

/* The file */

/* A file with no name. It is in data_dir if there is one, since a container may have nowhere else to write.
 */
static FILE *open_scratch(const char *data_dir)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/restore.XXXXXX", data_dir);
    const int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return tmpfile();
    unlink(path);
    FILE *scratch = fdopen(fd, "w+b");
    if (!scratch)
        close(fd);
    return scratch;
}

/* Replaces a stream that cannot be read twice with a copy. */
static bool copy_pipe(struct restore *restore)
{
    FILE *pipe = restore->file.stream, *copy = open_scratch(restore->config->data_dir);
    char bytes[BUFSIZ];
    bool ok = copy != NULL;
    while (ok && !feof(pipe)) {
        const size_t len = fread(bytes, 1, sizeof bytes, pipe);
        ok = !ferror(pipe) && fwrite(bytes, 1, len, copy) == len;
    }
    if (!ok || fflush(copy) != 0)
        ok = error_set(restore->error, "cannot keep a copy of %s: %s", restore->file.name, strerror(errno));
    fclose(pipe);
    restore->file.stream = copy;
    restore->start = 0;
    return ok;
}

static bool open_file(struct restore *restore, const char *path)
{
    const bool is_stdin = strcmp(path, "-") == 0;
    restore->file.name = is_stdin ? "standard input" : path;
    restore->file.stream = is_stdin ? fdopen(dup(STDIN_FILENO), "rb") : fopen(path, "rbe");
    if (!restore->file.stream)
        return error_set(restore->error, "cannot read %s: %s", restore->file.name, strerror(errno));
    restore->start = ftello(restore->file.stream);
    return restore->start >= 0 || copy_pipe(restore);
}

/* With no `store`, it only checks the file. */
static bool load_file(struct restore *restore, struct store *store, const char *data_dir)
{
    struct load load = {.store = store, .data_dir = data_dir};
    if (fseeko(restore->file.stream, restore->start, SEEK_SET) != 0)
        return error_set(restore->error, "cannot read %s: %s", restore->file.name, strerror(errno));
    const bool ok = backup_file_read(&restore->file, (struct item_sink){load_item, &load}, restore->error);
    restore->restored->counts = load.added;
    return ok;
}

static bool fill(struct restore *restore, struct store *store, const char *data_dir)
{
    struct audit_entry entry = {.trail = store->trail, AUDIT_STORE_RESTORE, audit_own_actor("command")};
    const bool ok = load_file(restore, store, data_dir) &&
                    audit_begin(&entry, span_of(restore->file.name), restore->error);
    audit_end(&entry, KEY_OK, NULL);
    return ok;
}

/* What is there already */

static bool refuse_entries(void *context, const struct item *item, struct error *error)
{
    static const char *const labels[] = {
#define X(name, json_name, label, files) label,
        PARTS(X)
#undef X
    };
    (void)context;
    return item->entries == 0 || error_set(error, "the store is not empty: it has %s", labels[item->part]);
}

static bool check_empty(struct restore *restore, struct store *store)
{
    struct error cause;
    struct dump dump = {
        .store = store, .data_dir = restore->config->data_dir, .sink.put = refuse_entries, .error = &cause};
    return dump_all(&dump) ||
           error_set(restore->error, "%s. Nothing was restored; add --replace to set that data aside",
                     cause.text);
}

/* The embedded store */

static bool check_folder_empty(struct restore *restore)
{
    const struct config *config = restore->config;
    if (store_is_half_restored(config->data_dir) || !staging_finds_files(config->data_dir))
        return true;
    struct store *store = store_open_embedded(config, STORE_RESTORE, restore->error);
    const bool ok = store && check_empty(restore, store);
    store_close(store);
    return ok;
}

static bool restore_embedded(struct restore *restore)
{
    struct staging staging;
    if (!(restore->replaces || check_folder_empty(restore)) ||
        !staging_begin(&staging, restore->config->data_dir, restore->error))
        return false;
    struct config staged = *restore->config;
    staged.data_dir = staging.path;
    struct store *store = store_open_embedded(&staged, STORE_RESTORE, restore->error);
    const bool loaded = store && fill(restore, store, staging.path);
    store_close(store);
    if (loaded)
        return staging_commit(&staging, &restore->restored->replaced, restore->error);
    staging_cancel(&staging);
    return false;
}

/* A shared store */

static bool check_no_gateways(struct restore *restore, const struct redis_keyspace *keyspace)
{
    uint64_t gateways = 0;
    if (!fleet_count_gateways(keyspace, &gateways, restore->error))
        return false;
    return gateways == 0 || error_set(restore->error,
                                      "the store is in use: stop all of its gateways first (%" PRIu64
                                      " running; one that was killed counts for 10 s)",
                                      gateways);
}

static bool keep_former_data(struct restore *restore, struct store *store)
{
    const char *data_dir = restore->config->data_dir;
    struct buf *path = &restore->restored->replaced;
    struct error cause;
    staging_name_replaced(data_dir, path);
    if (data_dir_prepare(data_dir, &cause) &&
        backup_write(store, data_dir, buf_text(path), &(struct part_counts){0}, &cause))
        return true;
    return error_set(restore->error,
                     "cannot back up what the store holds now: %s. Mend that, or empty the store yourself",
                     cause.text);
}

static bool fill_shared(struct restore *restore, struct store *store)
{
    struct redis_keyspace *keyspace = store->keyspace;
    struct error *error = restore->error;
    if (!check_no_gateways(restore, keyspace))
        return false;
    if (!keyspace->is_half_restored &&
        !(restore->replaces ? keep_former_data(restore, store) : check_empty(restore, store)))
        return false;
    /* Those took time, in which a gateway may have started. */
    if (!check_no_gateways(restore, keyspace) || !redis_keyspace_mark_restoring(keyspace, true, error))
        return false;
    if (redis_keyspace_clear(keyspace, error) && fill(restore, store, NULL) &&
        (!restore->replaces || replacement_stamp(keyspace, error)) &&
        redis_keyspace_mark_restoring(keyspace, false, error))
        return true;
    const struct error cause = *error;
    return error_set(error, "%s. No gateway will start on the store until you restore again", cause.text);
}

static bool restore_shared(struct restore *restore)
{
    struct store *store = store_open_shared(restore->config, STORE_RESTORE, restore->error);
    const bool ok = store && fill_shared(restore, store);
    store_close(store);
    return ok;
}

static bool restore_checked(struct restore *restore)
{
    const char *data_dir = restore->config->data_dir;
    const bool is_shared = restore->config->store.kind != STORE_EMBEDDED;
    if (is_shared && access(data_dir, F_OK) != 0)
        return restore_shared(restore);
    /* A restore is how a gateway leaves its fleet, but only a file can say that this is meant. */
    if (!restore->config->path && !store_check_use(restore->config, restore->error))
        return false;
    if (!data_dir_prepare(data_dir, restore->error))
        return false;
    const int lock = data_dir_lock(data_dir, restore->error);
    if (lock < 0 && data_dir_is_locked(data_dir))
        return error_set(restore->error, "the data folder %s is in use by a running gateway; stop it first",
                         data_dir);
    if (lock < 0)
        return false;
    clock_watcher_consult(data_dir);
    const bool ok = is_shared ? restore_shared(restore) : restore_embedded(restore);
    if (ok)
        store_note_use(restore->config);
    close(lock);
    return ok;
}

bool backup_restore(const struct config *config, const char *path, bool replaces, struct restored *restored,
                    struct error *error)
{
    struct restore restore = {.config = config, .replaces = replaces, .restored = restored, .error = error};
    const bool ok = open_file(&restore, path) && load_file(&restore, NULL, NULL) && restore_checked(&restore);
    if (restore.file.stream)
        fclose(restore.file.stream);
    return ok;
}
