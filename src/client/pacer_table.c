#include "client/pacer_table.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/buf.h"
#include "client/pacer_file.h"

/* The lock is held for microseconds. After this long its holder is taken to be stopped or killed. */
#define LOCK_TIMEOUT_NS NS_PER_S
#define SHORTEST_NAP_NS 20000

struct pacer_table {
    int fd; /* -1 when not shared */
    struct pacer_file *file;
    unsigned lock;                 /* the value that we gave the file's lock; 0 when we do not hold it */
    struct pacer pacer;            /* a copy to work on, which nobody can change even if the lock is lost */
    struct pacer_file_entry entry; /* of that copy */
    size_t slot;
};

/* Taking and releasing each raise `lock`, so a holder can tell that the lock was taken from it. */
static void take_lock(struct pacer_table *table)
{
    assert(!table->lock);
    atomic_uint *lock = &table->file->lock;
    uint64_t waited_ns = 0;
    for (unsigned seen = 0, before = 0;; before = seen) {
        seen = atomic_load(lock);
        if (seen != before)
            waited_ns = 0;
        table->lock = (seen + 1) | 1;
        if (seen % 2 == 0 || waited_ns >= LOCK_TIMEOUT_NS) {
            if (atomic_compare_exchange_strong(lock, &seen, table->lock))
                return;
        } else {
            const uint64_t nap_ns = SHORTEST_NAP_NS + waited_ns / 8;
            nanosleep(&(struct timespec){.tv_nsec = (long)nap_ns}, NULL);
            waited_ns += nap_ns;
        }
    }
}

static void release_lock(struct pacer_table *table)
{
    atomic_compare_exchange_strong(&table->file->lock, &(unsigned){table->lock}, table->lock + 1);
    table->lock = 0;
}

static bool is_private(int fd, mode_t forbidden)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    errno = EPERM;
    return status.st_uid == geteuid() && !(status.st_mode & forbidden);
}

static bool open_file(struct pacer_table *table, struct error *error)
{
    const char *chosen = secure_getenv("WEIR_STATE_DIR"), *temporary = secure_getenv("TMPDIR");
    char path[PATH_MAX];
    if (chosen && *chosen)
        snprintf(path, sizeof path, "%s", chosen);
    else
        snprintf(path, sizeof path, "%s/weir-%u", temporary && *temporary ? temporary : "/tmp", geteuid());

    const bool exists = mkdir(path, 0700) == 0 || errno == EEXIST;
    const int folder = exists ? open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (folder >= 0 && is_private(folder, S_IWGRP | S_IWOTH))
        table->fd = openat(folder, PACER_FILE_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    /* With its blocks allocated, a full disk cannot fault the mapping. */
    const bool ready = table->fd >= 0 && is_private(table->fd, S_IRWXG | S_IRWXO) &&
                       (errno = posix_fallocate(table->fd, 0, sizeof(struct pacer_file))) == 0;
    if (!ready)
        error_format(
            error,
            "cannot share budgets in %s: %s; set WEIR_STATE_DIR to a folder that only you can write to", path,
            strerror(errno));
    if (folder >= 0)
        close(folder);
    return ready;
}

static bool stamp_file(struct pacer_table *table, struct error *error)
{
    struct stamp stamp = {"weir " PACER_FILE_NAME, sizeof(struct pacer_file), ""};
    const int boot = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    const bool known = boot >= 0 && read(boot, stamp.boot, sizeof stamp.boot) > 0;
    if (boot >= 0)
        close(boot);
    if (!known)
        return error_set(error,
                         "cannot share budgets: /proc/sys/kernel/random/boot_id is unreadable; mount /proc");

    struct pacer_file *file = table->file;
    take_lock(table);
    if (memcmp(&file->stamp, &stamp, sizeof stamp) != 0) {
        memset(file->index, 0, sizeof file->index);
        if (!random_fill(&file->salt, sizeof file->salt)) {
            release_lock(table);
            return error_set(error, "the system has no randomness to give");
        }
        file->stamp = stamp;
    }
    release_lock(table);
    return true;
}

static bool map_file(struct pacer_table *table, struct error *error)
{
    const int flags = table->fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    void *memory = mmap(NULL, sizeof(struct pacer_file), PROT_READ | PROT_WRITE, flags, table->fd, 0);
    if (memory == MAP_FAILED)
        return error_set(error, "cannot map the budgets into memory: %s", strerror(errno));
    table->file = memory;
    return true;
}

struct pacer_table *pacer_table_open(bool shared, struct error *error)
{
    struct pacer_table *table = malloc(sizeof *table);
    if (!table) {
        error_format(error, "out of memory");
        return NULL;
    }
    *table = (struct pacer_table){.fd = -1};
    if ((!shared || open_file(table, error)) && map_file(table, error) &&
        (!shared || stamp_file(table, error)))
        return table;
    pacer_table_close(table);
    return NULL;
}

void pacer_table_close(struct pacer_table *table)
{
    if (!table)
        return;
    if (table->file)
        munmap(table->file, sizeof(struct pacer_file));
    if (table->fd >= 0)
        close(table->fd);
    free(table);
}

/* Locks the file, and copies the identity's pacer out unless the copy is current. */
static void check_out(struct pacer_table *table, const struct digest *identity)
{
    struct pacer_file *file = table->file;
    take_lock(table);
    const uint64_t owner = hash_span(digest_span(identity), file->salt);
    size_t slot = 0, oldest = 0;
    for (; slot < PACER_FILE_SLOTS && file->index[slot].owner != owner; slot++)
        if (file->index[slot].used_ns < file->index[oldest].used_ns)
            oldest = slot;
    if (slot == PACER_FILE_SLOTS)
        slot = oldest;
    const uint64_t checksum = file->index[slot].checksum;
    if (file->index[slot].owner != owner || checksum != table->entry.checksum) {
        put_span((char *)&table->pacer, pacer_file_bytes_in_use(&file->pacers[slot]));
        if (checksum != hash_span(pacer_file_bytes_in_use(&table->pacer), owner))
            memset(&table->pacer, 0, sizeof table->pacer);
    }
    table->slot = slot;
    table->entry = (struct pacer_file_entry){.owner = owner, .used_ns = clock_monotonic_ns()};
}

/* Writes the pacer back, unless the lock was taken from us meanwhile, and unlocks the file. */
static void check_in(struct pacer_table *table)
{
    struct pacer_file *file = table->file;
    assert(table->lock);
    const struct span bytes = pacer_file_bytes_in_use(&table->pacer);
    table->entry.checksum = hash_span(bytes, table->entry.owner);
    if (atomic_load(&file->lock) == table->lock) {
        put_span((char *)&file->pacers[table->slot], bytes);
        file->index[table->slot] = table->entry;
    }
    release_lock(table);
}

struct delay pacer_table_acquire(struct pacer_table *table, const struct digest *identity,
                                 struct ticket *ticket, struct rate rate)
{
    check_out(table, identity);
    const struct delay delay = pacer_acquire(&table->pacer, ticket, rate, table->entry.used_ns);
    check_in(table);
    return delay;
}

void pacer_table_observe(struct pacer_table *table, const struct digest *identity,
                         const struct ticket *ticket, const struct attempt_result *result)
{
    check_out(table, identity);
    pacer_observe(&table->pacer, ticket, result, table->entry.used_ns);
    check_in(table);
}
