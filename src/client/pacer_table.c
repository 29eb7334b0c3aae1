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
#include "base/hash.h"
#include "client/pacer_file_v2.h"

/* The lock is held for microseconds. After this long its holder is taken to be stopped or killed. */
#define LOCK_TIMEOUT_NS NS_PER_S
#define SHORTEST_NAP_NS 20000

enum { RECORD_PARTS = 5, SEAT_BITS = 12 };

static_assert(MOST_CONCURRENCY <= 1 << SEAT_BITS, "each identity has a range of bytes to lock");

struct pacer_table {
    int fd;    /* -1 when not shared */
    int v2_fd; /* -1 when there is no such file */
    struct pacer_file *file;
    char boot[BOOT_ID_SIZE];
    unsigned lock;                 /* the value that we gave the file's lock; 0 when we do not hold it */
    struct pacer_record record;    /* a copy to work on, which nobody can change even if the lock is lost */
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
    if (folder >= 0 && is_private(folder, S_IWGRP | S_IWOTH)) {
        table->v2_fd = openat(folder, PACER_FILE_V2_NAME, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        table->fd = openat(folder, PACER_FILE_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    }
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

void pacer_table_set_boot(struct pacer_table *table, struct span boot)
{
    memset(table->boot, 0, sizeof table->boot);
    put_span(table->boot, span_take(boot, sizeof table->boot));
}

static bool stamp_file(struct pacer_table *table, struct error *error)
{
    const struct stamp stamp = {"weir " PACER_FILE_NAME, sizeof(struct pacer_file)};
    char boot[BOOT_ID_SIZE] = "";
    const int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    const bool known = fd >= 0 && read(fd, boot, sizeof boot) > 0;
    if (fd >= 0)
        close(fd);
    pacer_table_set_boot(table, (struct span){boot, sizeof boot});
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
    struct pacer_table *table = calloc(1, sizeof *table);
    if (!table) {
        error_format(error, "out of memory");
        return NULL;
    }
    table->fd = table->v2_fd = -1;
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
    if (table->v2_fd >= 0)
        close(table->v2_fd);
    free(table);
}

/* ---- Records ---- */

/* Most of a record is room for entries, and only those in use are copied and checked. */
struct parts {
    struct {
        size_t offset, size;
    } at[RECORD_PARTS];
};

static struct parts parts_of(const struct pacer_record *record)
{
    const struct pacer *pacer = &record->pacer;
    const size_t charges = offsetof(struct pacer_record, pacer.timing.charged_ns);
    const size_t rest = charges + sizeof pacer->timing.charged_ns;
    return (struct parts){{
        {0, pacer_keeps_charges(pacer) ? rest : charges},
        {rest, offsetof(struct pacer_record, pacer.routes.entries) - rest +
                   MIN(pacer->routes.count, ROUTE_ENTRIES) * sizeof(struct route_entry)},
        {offsetof(struct pacer_record, pacer.estimates),
         MIN(pacer->estimate_count, MOST_ESTIMATES) * sizeof(struct estimate)},
        {offsetof(struct pacer_record, pacer.throttles),
         MIN(pacer->throttle_count, MOST_THROTTLES) * sizeof(struct throttle)},
        {offsetof(struct pacer_record, pacer.counters),
         offsetof(struct counters, at) + MIN(pacer->counters.count, MOST_DECLARED) * sizeof(struct counter)},
    }};
}

static void copy_record(struct pacer_record *to, const struct pacer_record *from)
{
    const struct parts parts = parts_of(from);
    for (size_t i = 0; i < RECORD_PARTS; i++)
        memcpy((char *)to + parts.at[i].offset, (const char *)from + parts.at[i].offset, parts.at[i].size);
}

static uint64_t checksum_of(const struct pacer_record *record, uint64_t owner)
{
    const struct parts parts = parts_of(record);
    uint64_t checksum = owner;
    for (size_t i = 0; i < RECORD_PARTS; i++)
        if (parts.at[i].size)
            checksum = hash_span((struct span){(const char *)record + parts.at[i].offset, parts.at[i].size},
                                 checksum);
    return checksum;
}

/* Copies a slot's record out, unless the copy is current. False if it is not the owner's, or is damaged. */
static bool load(struct pacer_table *table, size_t slot, uint64_t owner)
{
    assert(table->lock);
    const struct pacer_file_entry entry = table->file->index[slot];
    const bool current = entry.checksum == table->entry.checksum && table->entry.owner == owner;
    table->slot = slot;
    table->entry = (struct pacer_file_entry){.owner = owner};
    if (entry.owner != owner)
        return false;
    if (current)
        return true;
    struct pacer_record *record = &table->record;
    copy_record(record, &table->file->records[slot]);
    if (entry.checksum != checksum_of(record, owner))
        return false;
    if (memcmp(record->boot, table->boot, sizeof table->boot) != 0) {
        memset(&record->pacer, 0, offsetof(struct pacer, counters));
        memcpy(record->boot, table->boot, sizeof table->boot);
    }
    return true;
}

static void start_record(struct pacer_table *table, const struct digest *identity)
{
    memset(&table->record, 0, sizeof table->record);
    memcpy(table->record.boot, table->boot, sizeof table->boot);
    if (table->v2_fd < 0)
        return;
    const uint64_t until_ns =
        pacer_file_v2_held_until(table->v2_fd, (struct span){table->boot, sizeof table->boot}, identity);
    if (until_ns > clock_monotonic_ns())
        pacer_pause(&table->record.pacer, until_ns, clock_monotonic_ns());
}

static uint64_t owner_of(const struct pacer_table *table, const struct digest *identity)
{
    return hash_span(digest_span(identity), table->file->salt);
}

/* Locks the file, and makes `table->record` the identity's. */
static void check_out(struct pacer_table *table, const struct digest *identity)
{
    const struct pacer_file *file = table->file;
    take_lock(table);
    const uint64_t owner = owner_of(table, identity);
    size_t slot = 0, oldest = 0;
    for (; slot < PACER_FILE_SLOTS && file->index[slot].owner != owner; slot++)
        if (file->index[slot].keep_ns < file->index[oldest].keep_ns)
            oldest = slot;
    if (!load(table, slot < PACER_FILE_SLOTS ? slot : oldest, owner))
        start_record(table, identity);
}

static uint64_t keep_until(const struct pacer *pacer, uint64_t now_ns, uint64_t wall_ns)
{
    uint64_t held_ns = now_ns;
    for (uint32_t i = 0; i < pacer->throttle_count; i++)
        held_ns = MAX(held_ns, pacer->throttles[i].paused_until_ns);
    for (uint32_t i = 0; i < pacer->estimate_count; i++)
        if (!pacer->estimates[i].left)
            held_ns = MAX(held_ns, pacer->estimates[i].reset_at_ns);
    uint64_t keep_ns = wall_ns + held_ns - now_ns;
    for (uint32_t i = 0; i < pacer->counters.count; i++)
        keep_ns = MAX(keep_ns, counter_empty_at(&pacer->counters.at[i]));
    return keep_ns;
}

/* Writes the record back, unless the lock was taken from us meanwhile. */
static void store(struct pacer_table *table, uint64_t now_ns, uint64_t wall_ns)
{
    struct pacer_file *file = table->file;
    assert(table->lock);
    table->entry.keep_ns = keep_until(&table->record.pacer, now_ns, wall_ns);
    table->entry.checksum = checksum_of(&table->record, table->entry.owner);
    if (atomic_load(&file->lock) == table->lock) {
        copy_record(&file->records[table->slot], &table->record);
        file->index[table->slot] = table->entry;
    }
}

struct delay pacer_table_acquire(struct pacer_table *table, const struct digest *identity, struct span origin,
                                 struct ticket *ticket, struct ask *ask)
{
    check_out(table, identity);
    if (!*table->record.origin)
        put_span(table->record.origin, span_take(origin, ORIGIN_LABEL_SIZE - 1));
    const uint64_t now_ns = clock_monotonic_ns();
    ask->wall_ns = clock_system_ns();
    const struct delay delay = pacer_acquire(&table->record.pacer, ticket, ask, now_ns);
    store(table, now_ns, ask->wall_ns);
    release_lock(table);
    return delay;
}

enum retry_timer pacer_table_observe(struct pacer_table *table, const struct digest *identity,
                                     const struct ticket *ticket, const struct route_label *label,
                                     const struct attempt_result *result)
{
    check_out(table, identity);
    const uint64_t now_ns = clock_monotonic_ns();
    struct pacer *pacer = &table->record.pacer;
    /* The pacer that gave the ticket may have been forgotten since. */
    const enum retry_timer timer =
        ticket->serial <= pacer->serial ? pacer_observe(pacer, ticket, label, result, now_ns) : TIMER_BACKOFF;
    store(table, now_ns, clock_system_ns());
    release_lock(table);
    return timer;
}

void pacer_table_postpone(struct pacer_table *table, const struct digest *identity,
                          const struct ticket *ticket, uint64_t late_ns)
{
    check_out(table, identity);
    const uint64_t wall_ns = clock_system_ns(), now_ns = clock_monotonic_ns();
    const uint64_t sent_ns = wall_ns - (now_ns - ticket->sent_ns);
    struct counters *counters = &table->record.pacer.counters;
    for (uint32_t i = 0; i < counters->count; i++) /* the two clocks are not read at one instant */
        counter_postpone(&counters->at[i], sent_ns - NS_PER_MS, sent_ns + late_ns);
    store(table, now_ns, wall_ns);
    release_lock(table);
}

struct pacer_record *pacer_table_read(struct pacer_table *table, size_t slot, uint64_t *owner)
{
    take_lock(table);
    *owner = table->file->index[slot].owner;
    const bool found = *owner && load(table, slot, *owner);
    release_lock(table);
    return found ? &table->record : NULL;
}

size_t pacer_table_forget(struct pacer_table *table, struct span origin)
{
    size_t count = 0;
    take_lock(table);
    for (size_t slot = 0; slot < PACER_FILE_SLOTS; slot++) {
        const uint64_t owner = table->file->index[slot].owner;
        if (!owner || !load(table, slot, owner) ||
            !span_equal(span_of(table->record.origin), span_take(origin, ORIGIN_LABEL_SIZE - 1)))
            continue;
        /* The record stays, or what an older file holds would come back. */
        memset(&table->record.pacer, 0, sizeof table->record.pacer);
        store(table, clock_monotonic_ns(), clock_system_ns());
        count++;
    }
    release_lock(table);
    return count;
}

/* ---- Seats ---- */

static bool lock_seat(struct pacer_table *table, const struct digest *identity, unsigned seat, short type)
{
    const uint64_t first = owner_of(table, identity) >> (SEAT_BITS + 2) << SEAT_BITS;
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)(first + seat), .l_len = 1};
    /* Where the file system has no locks, the process still keeps to its own count. */
    return table->fd < 0 || fcntl(table->fd, F_OFD_SETLK, &range) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

bool pacer_table_take_seat(struct pacer_table *table, const struct digest *identity, unsigned seat)
{
    return lock_seat(table, identity, seat, F_WRLCK);
}

void pacer_table_leave_seat(struct pacer_table *table, const struct digest *identity, unsigned seat)
{
    lock_seat(table, identity, seat, F_UNLCK);
}
