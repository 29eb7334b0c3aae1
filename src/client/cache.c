#include "client/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "client/freshness.h"

#define FORMAT "weir cache 1\n"
#define EXTENSION ".weir"
#define PARTIAL_SUFFIX ".XXXXXX"

enum { KEY_DIGITS = 2 * DIGEST_SIZE, BLOCK_BYTES = 512, LEAST_FILE_BYTES = 4096 };

/* Followed by the head and the body. */
struct preamble {
    char format[16];
    uint64_t asked_ns, head_len, body_len;
    struct digest key; /* whoever can rename files must not be able to swap two callers' responses */
};

bool cache_init(struct cache *cache, const struct weir_client_options *options, struct error *error)
{
    const char *folder = options->cache_dir;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/", folder);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    if (!*folder || access(path, W_OK | X_OK) != 0)
        return error_set(error, "cannot keep a cache in \"%s\": %s", folder,
                         strerror(*folder ? errno : ENOENT));
    *cache =
        (struct cache){.folder = strdup(folder), .notice = options->on_notice, .context = options->context};
    if (!cache->folder)
        return error_set(error, "out of memory");
    return true;
}

void cache_fini(struct cache *cache)
{
    if (cache->written)
        cache_prune(cache, CACHE_MOST_BYTES);
    free(cache->folder);
}

struct candidate {
    uint64_t used_ns;
    uint64_t bytes;
    char name[KEY_DIGITS + sizeof EXTENSION PARTIAL_SUFFIX];
};

static int latest_first(const void *left, const void *right)
{
    const uint64_t a = ((const struct candidate *)left)->used_ns,
                   b = ((const struct candidate *)right)->used_ns;
    return (a < b) - (a > b);
}

/* The folder may hold its owner's other files. */
static bool is_ours(const char *name)
{
    return strspn(name, "0123456789abcdef") == KEY_DIGITS &&
           span_starts(span_of(name + KEY_DIGITS), SPAN(EXTENSION)) &&
           strlen(name) < sizeof((struct candidate){0}).name;
}

void cache_prune(struct cache *cache, uint64_t most_bytes)
{
    cache->written = 0;
    DIR *folder = opendir(cache->folder);
    if (!folder)
        return;
    struct buf found = {0};
    struct stat status;
    for (const struct dirent *file; (file = readdir(folder));) {
        if (!is_ours(file->d_name) || fstatat(dirfd(folder), file->d_name, &status, 0) != 0)
            continue;
        struct candidate candidate = {(uint64_t)status.st_mtim.tv_sec * NS_PER_S +
                                          (uint64_t)status.st_mtim.tv_nsec,
                                      MAX((uint64_t)status.st_blocks * BLOCK_BYTES, LEAST_FILE_BYTES), ""};
        put_span(candidate.name, span_of(file->d_name));
        buf_add(&found, (struct span){(const char *)&candidate, sizeof candidate});
    }
    struct candidate *candidates = (void *)found.ptr;
    const size_t count = found.len / sizeof *candidates;
    if (count)
        qsort(candidates, count, sizeof *candidates, latest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        if ((total += candidates[i].bytes) > most_bytes)
            unlinkat(dirfd(folder), candidates[i].name, 0);
    buf_fini(&found);
    closedir(folder);
}

static const char *path_of(const struct cache *cache, const struct digest *key, char path[PATH_MAX])
{
    char digits[KEY_DIGITS + 1];
    hex_format(digits, key->bytes, DIGEST_SIZE);
    snprintf(path, PATH_MAX, "%s/%s" EXTENSION, cache->folder, digits);
    return path;
}

void cache_forget(const struct cache *cache, const struct digest *key)
{
    char path[PATH_MAX];
    unlink(path_of(cache, key, path));
}

/* Gives one notice, and no more until an entry has been written again. */
static void report_failure(struct cache *cache, int failure)
{
    struct error why;
    error_format(&why, "responses are not being cached in %s: %s", cache->folder, strerror(failure));
    if (!cache->failing && cache->notice)
        cache->notice(cache->context, why.text);
    cache->failing = true;
}

static void note_growth(struct cache *cache, uint64_t bytes)
{
    cache->written += bytes + LEAST_FILE_BYTES;
    if (cache->written > CACHE_MOST_BYTES / 8)
        cache_prune(cache, CACHE_MOST_BYTES);
}

static bool date_file(int fd, uint64_t unix_ns)
{
    const struct timespec at = {(time_t)(unix_ns / NS_PER_S), (long)(unix_ns % NS_PER_S)};
    return futimens(fd, (struct timespec[]){at, at}) == 0;
}

/* An empty file, dated by the latest write to a URL. The entries that it outdates go unused from then on, so
 * they are pruned before it is. */
static const char *mark_of(const struct cache *cache, struct span url, char path[PATH_MAX])
{
    const struct digest digest = digest_of(url);
    return path_of(cache, &digest, path);
}

void cache_outdate(struct cache *cache, struct span url)
{
    char path[PATH_MAX];
    const int fd =
        open(mark_of(cache, url, path), O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    /* The file system's own clock runs a few milliseconds behind. */
    if (fd >= 0 && date_file(fd, clock_wall_ns())) {
        note_growth(cache, 0);
    } else { /* without the mark, outdated entries look like the others, so all go */
        report_failure(cache, errno);
        cache_prune(cache, 0);
    }
    if (fd >= 0)
        close(fd);
}

static bool is_outdated(const struct cache *cache, struct span url, uint64_t asked_ns)
{
    char path[PATH_MAX];
    struct stat mark;
    if (stat(mark_of(cache, url, path), &mark) != 0)
        return false;
    /* Some file systems round a time down to a whole second, or to two. */
    const uint64_t fraction_ns = mark.st_mtim.tv_nsec ? (uint64_t)mark.st_mtim.tv_nsec : 2 * NS_PER_S;
    return (uint64_t)mark.st_mtim.tv_sec * NS_PER_S + fraction_ns >= asked_ns;
}

static bool read_entry(struct cache_entry *entry, const struct digest *key)
{
    struct preamble preamble;
    struct stat status;
    if (fread(&preamble, sizeof preamble, 1, entry->file) != 1 || fstat(fileno(entry->file), &status) != 0 ||
        status.st_uid != geteuid() || memcmp(preamble.format, FORMAT, sizeof FORMAT) != 0 ||
        !digest_equal(&preamble.key, key) || preamble.head_len > HEADER_BLOCK_MOST_BYTES ||
        sizeof preamble + preamble.head_len + preamble.body_len != (uint64_t)status.st_size)
        return false;
    char *text = buf_reserve(&entry->headers.text, preamble.head_len);
    if (!text || fread(text, 1, preamble.head_len, entry->file) != preamble.head_len)
        return false;
    entry->headers.text.len = preamble.head_len;
    entry->asked_ns = preamble.asked_ns;
    entry->body_len = preamble.body_len;
    return header_block_index(&entry->headers) && freshness_storable(&entry->headers.head);
}

bool cache_find(const struct cache *cache, const struct digest *key, struct span url,
                struct cache_entry *entry)
{
    char path[PATH_MAX];
    const int fd = open(path_of(cache, key, path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    *entry = (struct cache_entry){.file = fd < 0 ? NULL : fdopen(fd, "rb")};
    if (fd >= 0 && !entry->file)
        close(fd);
    if (entry->file && read_entry(entry, key) && !is_outdated(cache, url, entry->asked_ns)) {
        futimens(fileno(entry->file), NULL);
        return true;
    }
    cache_entry_fini(entry);
    return false;
}

void cache_entry_fini(struct cache_entry *entry)
{
    if (entry->file)
        fclose(entry->file);
    header_block_fini(&entry->headers);
    *entry = (struct cache_entry){0};
}

void cache_writer_begin(const struct cache *cache, const struct digest *key,
                        const struct header_block *headers, uint64_t asked_ns, struct cache_writer *writer)
{
    char path[PATH_MAX];
    struct buf head = {0};
    *writer = (struct cache_writer){.key = *key, .asked_ns = asked_ns};
    freshness_put_head(&head, headers, NULL);
    buf_printf(&writer->path, "%s" PARTIAL_SUFFIX, path_of(cache, key, path));
    const int fd = *buf_text(&writer->path) && !head.failed ? mkostemp(writer->path.ptr, O_CLOEXEC) : -1;
    if (fd >= 0 && (writer->file = fdopen(fd, "wb"))) {
        writer->head_len = head.len;
        fwrite(&(struct preamble){0}, sizeof(struct preamble), 1, writer->file);
        fwrite(head.ptr, 1, head.len, writer->file);
    } else {
        writer->failure = errno;
        if (fd >= 0) {
            close(fd);
            unlink(writer->path.ptr);
        }
    }
    buf_fini(&head);
}

void cache_writer_add(struct cache_writer *writer, struct span bytes)
{
    writer->body_len += bytes.len;
    if (writer->body_len > CACHE_ENTRY_MOST_BYTES) {
        cache_writer_discard(writer);
    } else if (writer->file && bytes.len && fwrite(bytes.ptr, 1, bytes.len, writer->file) != bytes.len) {
        const int failure = errno;
        cache_writer_discard(writer);
        writer->failure = failure;
    }
}

void cache_writer_commit(struct cache *cache, struct cache_writer *writer)
{
    const struct preamble preamble = {FORMAT, writer->asked_ns, writer->head_len, writer->body_len,
                                      writer->key};
    if (writer->file && fflush(writer->file) == 0 && !ferror(writer->file) &&
        pwrite(fileno(writer->file), &preamble, sizeof preamble, 0) == sizeof preamble) {
        char path[PATH_MAX];
        /* Dated by its request, it is pruned before the mark of any later write. */
        date_file(fileno(writer->file), writer->asked_ns);
        rename(writer->path.ptr, path_of(cache, &writer->key, path));
        note_growth(cache, writer->head_len + writer->body_len);
        cache->failing = false;
    } else if (writer->file || writer->failure) {
        report_failure(cache, writer->file ? errno : writer->failure);
    }
    cache_writer_discard(writer);
}

void cache_writer_discard(struct cache_writer *writer)
{
    if (writer->file) {
        fclose(writer->file);
        unlink(writer->path.ptr);
    }
    buf_fini(&writer->path);
    *writer = (struct cache_writer){0};
}
