/* Preloaded into the program by heap.py. It counts the live heap, which resident memory does not show: an
 * allocator keeps what was freed, and a sanitizer much more. Without a sanitizer, whose own allocator comes
 * before any library's, it can also make allocations fail. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);
__attribute__((weak)) size_t __sanitizer_get_allocated_size(const void *block);
__attribute__((weak)) int __sanitizer_install_malloc_and_free_hooks(void (*made)(const void *, size_t),
                                                                    void (*freed)(const void *));
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The file that $HEAP_PROBE names. */
struct panel {
    atomic_llong bytes, blocks;               /* all that is live */
    atomic_llong sqlite_bytes, sqlite_blocks; /* SQLite's share, a moment ago */
    atomic_llong fail_one_in;                 /* written by the test; 0 for none */
    atomic_llong spared;                      /* likewise: so many succeed before any fails */
    atomic_llong once;                        /* likewise: the first failure is also the last */
    atomic_llong failures;
};

static struct panel before_start, *panel = &before_start;

static void tally(long long bytes, int blocks)
{
    panel->bytes += bytes;
    panel->blocks += blocks;
}

static void on_made(const void *block, size_t size)
{
    tally((long long)size, block != NULL);
}

static void on_freed(const void *block)
{
    if (block)
        tally(-(long long)__sanitizer_get_allocated_size(block), -1);
}

/* However short memory is, what a thread has just freed it can have again. */
static _Thread_local size_t just_freed __attribute__((tls_model("initial-exec")));

static bool must_fail(size_t size)
{
    const long long one_in = panel->fail_one_in;
    const bool at_hand = size <= just_freed;
    just_freed = 0;
    if (!one_in || at_hand || panel->spared-- > 0 || arc4random_uniform((unsigned)one_in))
        return false;
    panel->failures++;
    if (panel->once)
        panel->fail_one_in = 0;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block)
{
    tally((long long)malloc_usable_size(block), block != NULL);
    return block;
}

/* cjose 0.6.2 uses what malloc returns without looking at it. */
static bool is_in_cjose(const void *address)
{
    Dl_info found;
    return panel->fail_one_in && dladdr(address, &found) && strstr(found.dli_fname, "libcjose");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void *malloc(size_t size)
{
    return !is_in_cjose(__builtin_return_address(0)) && must_fail(size) ? NULL : counted(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
    return must_fail(count * size) ? NULL : counted(__libc_calloc(count, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return must_fail(size) ? NULL : counted(__libc_memalign(alignment, size));
}

void *realloc(void *block, size_t size)
{
    if (must_fail(size))
        return NULL;
    const long long had = (long long)malloc_usable_size(block);
    const int was_live = block != NULL;
    void *moved = __libc_realloc(block, size);
    if (moved || !size)
        tally(-had, -was_live);
    return counted(moved);
}

void free(void *block)
{
    just_freed = malloc_usable_size(block);
    tally(-(long long)just_freed, -(block != NULL));
    __libc_free(block);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void *watch_sqlite(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (sqlite3_int64 now, highest; usleep(10000) == 0;) {
        sqlite3_status64(SQLITE_STATUS_MEMORY_USED, &now, &highest, 0);
        panel->sqlite_bytes = now;
        sqlite3_status64(SQLITE_STATUS_MALLOC_COUNT, &now, &highest, 0);
        panel->sqlite_blocks = now;
    }
    return unused;
}

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv("HEAP_PROBE");
    const int fd = path ? open(path, O_RDWR) : -1;
    struct panel *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    pthread_t watcher;
    if (shared == MAP_FAILED || close(fd) != 0 || sqlite3_initialize() != SQLITE_OK)
        abort();
    unsetenv("LD_PRELOAD"); /* a sanitizer starts another program for its reports */
    panel = shared;
    if (__sanitizer_install_malloc_and_free_hooks)
        __sanitizer_install_malloc_and_free_hooks(on_made, on_freed);
    if (pthread_create(&watcher, NULL, watch_sqlite, NULL) != 0 || pthread_detach(watcher) != 0)
        abort();
}
