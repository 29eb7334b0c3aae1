/* Preloaded into a program, it pauses the program's first checkpoint twice, and tells when the program waits
 * for a lock. CHECKPOINT_PROBE names a folder. At each pause it makes a file there, and goes on once the test
 * has removed it:
 *
 *     "starting"  before the checkpoint has read the WAL's header
 *     "started"   just after, if another connection changed the header during the first pause
 *
 * It pauses only if CHECKPOINT_PAUSES is set. "waiting" is made whenever SQLite sleeps for a lock. */
#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CHECKPOINT_LOCK = 1 };

static enum { BEFORE, WITHIN, AFTER } stage;
static const sqlite3_io_methods *real;
static sqlite3_io_methods probed;

static void mark(const char *name, int pause)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("CHECKPOINT_PROBE"), name);
    close(open(path, O_WRONLY | O_CREAT, 0600));
    while (pause && access(path, F_OK) == 0)
        usleep(1000);
}

static int lock(sqlite3_file *file, int offset, int count, int flags)
{
    if (offset == CHECKPOINT_LOCK && count == 1 && stage == WITHIN) {
        stage = AFTER;
    } else if (offset == CHECKPOINT_LOCK && count == 1 && stage == BEFORE && getenv("CHECKPOINT_PAUSES")) {
        stage = WITHIN;
        mark("starting", 1);
    }
    return real->xShmLock(file, offset, count, flags);
}

static int unfetch(sqlite3_file *file, sqlite3_int64 offset, void *page)
{
    if (stage == WITHIN) {
        stage = AFTER;
        mark("started", 1);
    }
    return real->xUnfetch(file, offset, page);
}

static int probe_connection(sqlite3 *db)
{
    sqlite3_file *file;
    sqlite3_file_control(db, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    real = file->pMethods;
    probed = *real;
    probed.xShmLock = lock;
    probed.xUnfetch = unfetch;
    file->pMethods = &probed;
    return SQLITE_OK;
}

static int sleep_for_lock(sqlite3_vfs *vfs, int us)
{
    (void)vfs;
    mark("waiting", 0);
    usleep((useconds_t)us);
    return us;
}

__attribute__((constructor)) static void install(void)
{
    sqlite3_vfs_find(NULL)->xSleep = sleep_for_lock;
    sqlite3_auto_extension((void (*)(void))probe_connection);
}
