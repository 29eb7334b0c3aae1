#include "client/ledger.h"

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
#include "client/sheet.h"

/* The lock is held for microseconds. After this long its holder is taken to be stopped or killed. */
#define LOCK_PATIENCE_NS NS_PER_S
#define SHORTEST_NAP_NS 20000

struct ledger {
    int fd; /* -1 when not shared */
    struct sheet *sheet;
    unsigned lock;      /* as it was when taken */
    struct pacer pacer; /* a copy to work on, which nobody can change even if the lock is lost */
    uint64_t checksum;  /* of that */
};

/* Each change of hands adds to `lock`, so a holder who was overtaken can tell. */
static void take_lock(struct ledger *ledger)
{
    atomic_uint *lock = &ledger->sheet->lock;
    uint64_t waited_ns = 0;
    for (unsigned seen = 0, before = 0;; before = seen) {
        seen = atomic_load(lock);
        waited_ns = seen == before ? waited_ns : 0;
        ledger->lock = (seen + 1) | 1;
        if (seen % 2 == 0 || waited_ns >= LOCK_PATIENCE_NS) {
            if (atomic_compare_exchange_strong(lock, &seen, ledger->lock))
                return;
        } else {
            const uint64_t nap_ns = SHORTEST_NAP_NS + waited_ns / 8;
            nanosleep(&(struct timespec){.tv_nsec = (long)nap_ns}, NULL);
            waited_ns += nap_ns;
        }
    }
}

static void release_lock(struct ledger *ledger)
{
    atomic_compare_exchange_strong(&ledger->sheet->lock, &(unsigned){ledger->lock}, ledger->lock + 1);
}

static bool is_private(int fd, mode_t forbidden)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    errno = EPERM;
    return status.st_uid == geteuid() && !(status.st_mode & forbidden);
}

static bool open_file(struct ledger *ledger, struct error *error)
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
        ledger->fd = openat(folder, SHEET_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    /* With its blocks allocated, a full disk cannot fault the mapping. */
    const bool ready = ledger->fd >= 0 && is_private(ledger->fd, S_IRWXG | S_IRWXO) &&
                       (errno = posix_fallocate(ledger->fd, 0, sizeof(struct sheet))) == 0;
    if (!ready)
        error_format(
            error,
            "cannot share budgets in %s: %s; set WEIR_STATE_DIR to a folder that only you can write to", path,
            strerror(errno));
    if (folder >= 0)
        close(folder);
    return ready;
}

static bool stamp_sheet(struct ledger *ledger, struct error *error)
{
    struct stamp stamp = {"weir " SHEET_NAME, sizeof(struct sheet), ""};
    const int boot = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    const bool known = boot >= 0 && read(boot, stamp.boot, sizeof stamp.boot) > 0;
    if (boot >= 0)
        close(boot);
    if (!known)
        return error_set(error,
                         "cannot share budgets: /proc/sys/kernel/random/boot_id is unreadable; mount /proc");

    struct sheet *sheet = ledger->sheet;
    bool stamped = true;
    take_lock(ledger);
    if (memcmp(&sheet->stamp, &stamp, sizeof stamp) != 0) {
        memset(sheet->index, 0, sizeof sheet->index);
        stamped = random_fill(&sheet->salt, sizeof sheet->salt);
        if (stamped)
            sheet->stamp = stamp;
    }
    release_lock(ledger);
    return stamped || error_set(error, "the system has no randomness to give");
}

static bool map_sheet(struct ledger *ledger, struct error *error)
{
    const int flags = ledger->fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    void *memory = mmap(NULL, sizeof(struct sheet), PROT_READ | PROT_WRITE, flags, ledger->fd, 0);
    if (memory == MAP_FAILED)
        return error_set(error, "cannot map the budgets into memory: %s", strerror(errno));
    ledger->sheet = memory;
    madvise(memory, sizeof(struct sheet), MADV_RANDOM); /* or the first touch reads megabytes ahead */
    return true;
}

static bool share(struct ledger *ledger, struct error *error)
{
    return open_file(ledger, error) && map_sheet(ledger, error) && stamp_sheet(ledger, error);
}

struct ledger *ledger_open(bool shared, struct error *error)
{
    struct ledger *ledger = malloc(sizeof *ledger);
    if (!ledger) {
        error_format(error, "out of memory");
        return NULL;
    }
    *ledger = (struct ledger){.fd = -1};
    if (shared ? share(ledger, error) : map_sheet(ledger, error))
        return ledger;
    ledger_close(ledger);
    return NULL;
}

void ledger_close(struct ledger *ledger)
{
    if (!ledger)
        return;
    if (ledger->sheet)
        munmap(ledger->sheet, sizeof(struct sheet));
    if (ledger->fd >= 0)
        close(ledger->fd);
    free(ledger);
}

/* Where and when a pacer was taken from the sheet. */
struct loan {
    size_t slot;
    uint64_t owner, now_ns;
};

/* Locks the file, and copies the identity's pacer out unless the copy is current. */
static struct loan begin(struct ledger *ledger, const struct digest *identity)
{
    struct sheet *sheet = ledger->sheet;
    take_lock(ledger);
    const uint64_t owner = hash_span((struct span){(const char *)identity->bytes, DIGEST_SIZE}, sheet->salt);
    size_t slot = 0, oldest = 0;
    for (; slot < SHEET_PACERS && sheet->index[slot].owner != owner; slot++)
        if (sheet->index[slot].used_ns < sheet->index[oldest].used_ns)
            oldest = slot;
    if (slot == SHEET_PACERS)
        slot = oldest;
    const uint64_t checksum = sheet->index[slot].checksum;
    if (sheet->index[slot].owner != owner || checksum != ledger->checksum) {
        put_span((char *)&ledger->pacer, sheet_bytes_in_use(&sheet->pacers[slot]));
        if (checksum != hash_span(sheet_bytes_in_use(&ledger->pacer), owner))
            memset(&ledger->pacer, 0, sizeof ledger->pacer);
    }
    return (struct loan){slot, owner, clock_monotonic_ns()};
}

static void end(struct ledger *ledger, struct loan loan)
{
    struct sheet *sheet = ledger->sheet;
    const struct span bytes = sheet_bytes_in_use(&ledger->pacer);
    ledger->checksum = hash_span(bytes, loan.owner);
    if (atomic_load(&sheet->lock) == ledger->lock) {
        put_span((char *)&sheet->pacers[loan.slot], bytes);
        sheet->index[loan.slot].owner = loan.owner;
        sheet->index[loan.slot].used_ns = loan.now_ns;
        sheet->index[loan.slot].checksum = ledger->checksum;
    }
    release_lock(ledger);
}

struct delay ledger_acquire(struct ledger *ledger, const struct digest *identity, struct ticket *ticket,
                            struct rate rate)
{
    const struct loan loan = begin(ledger, identity);
    const struct delay delay = pacer_acquire(&ledger->pacer, ticket, rate, loan.now_ns);
    end(ledger, loan);
    return delay;
}

void ledger_observe(struct ledger *ledger, const struct digest *identity, const struct ticket *ticket,
                    const struct outcome *outcome)
{
    const struct loan loan = begin(ledger, identity);
    pacer_observe(&ledger->pacer, ticket, outcome, loan.now_ns);
    end(ledger, loan);
}
