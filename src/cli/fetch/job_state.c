#include "cli/fetch/job_state.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "cli/fetch/output.h"

#define STAMP "weir job state 1\n"
#define BOOT_BITS UINT32_C(0xffffff00)

enum { MOST_TABLE_BYTES = 4 << 20, MARKS_AT_ONCE = 1024, MOST_BOOT_ID_BYTES = 64 };

struct header {
    char stamp[32];
    struct digest salt;
};

struct mark {
    uint64_t id, request;
};

static void set_salt(struct job_state *state, struct digest salt)
{
    state->salt = salt;
    memcpy(&state->seed, salt.bytes, sizeof state->seed);
    state->seed = le64toh(state->seed);
}

bool job_state_init(struct job_state *state, uint64_t lines, struct error *error)
{
    *state = (struct job_state){.fd = -1, .table_fd = -1, .capacity = lines + lines / 2 + 1};
    struct digest salt;
    if (!random_fill(&salt, sizeof salt))
        return error_set(error, "the system has no randomness to give");
    set_salt(state, salt);
    const uint64_t bytes = state->capacity * sizeof *state->table;
    if (bytes <= MOST_TABLE_BYTES && (state->table = calloc(1, bytes)))
        return true;
    state->table_fd = open_nameless();
    if (state->table_fd < 0 || ftruncate(state->table_fd, (off_t)bytes) != 0)
        return error_set(error, "cannot make a temporary file in $TMPDIR: %s", strerror(errno));
    return true;
}

void job_state_fini(struct job_state *state)
{
    if (state->fd >= 0)
        close(state->fd);
    if (state->table_fd >= 0)
        close(state->table_fd);
    free(state->table);
    buf_fini(&state->path);
    buf_fini(&state->unsaved);
}

/* ---- The table ---- */

uint64_t job_state_hash(const struct job_state *state, struct span bytes, uint64_t so_far)
{
    return MAX(hash_span(bytes, state->seed ^ so_far), 1);
}

uint64_t job_state_find(struct job_state *state, uint64_t id, struct state_row *row)
{
    for (uint64_t place = id % state->capacity;; place = (place + 1) % state->capacity) {
        *row = state->table ? state->table[place] : (struct state_row){0};
        if (!state->table && pread(state->table_fd, row, sizeof *row, (off_t)(place * sizeof *row)) < 0)
            state->failure = errno;
        if (!row->id || row->id == id)
            return place;
    }
}

void job_state_put(struct job_state *state, uint64_t place, const struct state_row *row)
{
    if (state->table)
        state->table[place] = *row;
    else if (pwrite(state->table_fd, row, sizeof *row, (off_t)(place * sizeof *row)) < 0)
        state->failure = errno;
}

/* ---- The state file ---- */

static bool fail(struct job_state *state, struct error *error)
{
    return error_set(error, "cannot use %s: %s", buf_text(&state->path), strerror(errno));
}

static bool start_afresh(struct job_state *state, struct error *error)
{
    const struct header header = {STAMP, state->salt};
    if (ftruncate(state->fd, 0) != 0 ||
        !write_all(state->fd, (struct span){(const char *)&header, sizeof header}) || fsync(state->fd) != 0)
        return fail(state, error);
    return true;
}

static uint32_t read_boot(void)
{
    struct buf id = {0};
    struct error ignored;
    const bool known = file_read("/proc/sys/kernel/random/boot_id", MOST_BOOT_ID_BYTES, &id, &ignored);
    const uint32_t boot = known ? (uint32_t)hash_span(buf_span(&id), 0) & BOOT_BITS : 0;
    buf_fini(&id);
    return boot;
}

bool job_state_open(struct job_state *state, const char *results, bool *lost, struct error *error)
{
    state->boot = read_boot();
    buf_printf(&state->path, "%s.state", results);
    state->fd = open(buf_text(&state->path), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (state->fd < 0)
        return fail(state, error);
    if (flock(state->fd, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? error_set(error, "another weir fetch is writing %s", results)
                                    : fail(state, error);
    struct header header = {0};
    const ssize_t len = pread(state->fd, &header, sizeof header, 0);
    if (len < 0)
        return fail(state, error);
    if (len && (len != sizeof header || memcmp(header.stamp, STAMP, sizeof STAMP) != 0))
        return error_set(
            error, "%s is not a job's state in format 1; use the Weir that wrote it, or another --results",
            buf_text(&state->path));
    struct stat status;
    const bool has_results = stat(results, &status) == 0;
    *lost = has_results && status.st_size && !len;
    if (!has_results || !len)
        return start_afresh(state, error);
    set_salt(state, header.salt);
    return true;
}

static void apply(struct job_state *state, struct mark mark)
{
    struct state_row row;
    const uint64_t place = job_state_find(state, le64toh(mark.id), &row), request = le64toh(mark.request);
    if (!row.id)
        return;
    const bool never_left = (uint8_t)request == SENDING_SOON && (request & BOOT_BITS) == state->boot;
    row.sending = never_left ? SENDING_NONE : MIN((uint8_t)request, SENDING_ONCE);
    row.changed = row.request != state_row_request(request);
    state->any_changed |= row.changed;
    job_state_put(state, place, &row);
}

bool job_state_recall(struct job_state *state, struct error *error)
{
    struct mark marks[MARKS_AT_ONCE];
    off_t at = sizeof(struct header);
    ssize_t len;
    while ((len = pread(state->fd, marks, sizeof marks, at)) >= (ssize_t)sizeof *marks)
        for (size_t i = 0; i < (size_t)len / sizeof *marks; i++, at += sizeof *marks)
            apply(state, marks[i]);
    /* The request of a mark that was cut short never left. */
    return (len >= 0 && ftruncate(state->fd, at) == 0) || fail(state, error);
}

void job_state_mark(struct job_state *state, uint64_t id, uint64_t request, enum sending sending)
{
    if (state->fd < 0)
        return;
    const struct mark mark = {htole64(id), htole64((request & ~UINT64_C(0xff)) | sending)};
    buf_add(&state->unsaved, (struct span){(const char *)&mark, sizeof mark});
}

void job_state_reserve(struct job_state *state, uint64_t id, uint64_t request)
{
    assert(state->boot);
    job_state_mark(state, id, (request & ~(uint64_t)BOOT_BITS) | state->boot, SENDING_SOON);
}

bool job_state_save(struct job_state *state, bool durable, struct error *error)
{
    if (state->unsaved.failed || !write_all(state->fd, buf_span(&state->unsaved))) {
        state->unsaved.failed = true; /* nothing may follow half a mark */
        return fail(state, error);
    }
    buf_clear(&state->unsaved);
    return !durable || state->fd < 0 || fdatasync(state->fd) == 0 || fail(state, error);
}

bool job_state_sync_folder(struct job_state *state, struct error *error)
{
    char *path = span_dup(buf_span(&state->path));
    const int fd = path ? open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    /* A folder may be unreadable, and some file systems cannot sync one. */
    const bool synced = (fd >= 0 ? fsync(fd) == 0 || errno == EINVAL : errno == EACCES) || fail(state, error);
    if (fd >= 0)
        close(fd);
    free(path);
    return synced;
}

struct digest job_state_key(const struct job_state *state, uint64_t id, uint64_t request)
{
    const struct mark mark = {htole64(id), htole64(request)};
    struct digester digester;
    digester_init(&digester);
    digester_add(&digester, digest_span(&state->salt));
    digester_add(&digester, (struct span){(const char *)&mark, sizeof mark});
    return digester_end(&digester);
}
