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

#define STAMP "weir job state 2\n"

enum { MARKS_AT_ONCE = 512, MOST_BOOT_ID_BYTES = 64 };

struct header {
    char stamp[32];
    struct digest salt;
};

static_assert(sizeof(struct mark) == 40, "it is stored, and has no padding");
static_assert(sizeof(struct state_row) == ROW_BYTES, "it is a row");

static void set_salt(struct job_state *state, struct digest salt)
{
    state->salt = salt;
    memcpy(&state->seed, salt.bytes, sizeof state->seed);
    state->seed = le64toh(state->seed);
}

bool job_state_init(struct job_state *state, uint64_t lines, struct error *error)
{
    *state = (struct job_state){.fd = -1};
    struct digest salt;
    if (!random_fill(&salt, sizeof salt))
        return error_set(error, "the system has no randomness to give");
    set_salt(state, salt);
    return row_table_init(&state->rows, lines, error);
}

void job_state_fini(struct job_state *state)
{
    if (state->fd >= 0)
        close(state->fd);
    row_table_fini(&state->rows);
    buf_fini(&state->path);
    buf_fini(&state->unsaved);
}

uint64_t job_state_hash(const struct job_state *state, struct span bytes, uint64_t so_far)
{
    return MAX(hash_span(bytes, state->seed ^ so_far), 1);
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
    const uint32_t boot = known ? (uint32_t)hash_span(buf_span(&id), 0) : 0;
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
            error, "%s is not a job's state in format 2; use the Weir that wrote it, or another --results",
            buf_text(&state->path));
    struct stat status;
    const bool has_results = stat(results, &status) == 0;
    *lost = has_results && status.st_size && !len;
    if (!has_results || !len)
        return start_afresh(state, error);
    set_salt(state, header.salt);
    return true;
}

/* To or from the file's order. */
static struct mark reorder(struct mark mark)
{
    mark.id = htole64(mark.id);
    mark.request = htole64(mark.request);
    mark.headers = htole64(mark.headers);
    mark.line = htole32(mark.line);
    mark.defaults = htole32(mark.defaults);
    mark.boot = htole32(mark.boot);
    return mark;
}

static off_t offset_of_mark(uint64_t number)
{
    return (off_t)(sizeof(struct header) + number * sizeof(struct mark));
}

bool job_state_each_mark(struct job_state *state,
                         void (*visit)(void *context, const struct mark *mark, uint64_t number),
                         void *context, struct error *error)
{
    struct mark marks[MARKS_AT_ONCE];
    uint64_t number = 0;
    ssize_t len;
    while ((len = pread(state->fd, marks, sizeof marks, offset_of_mark(number))) >= (ssize_t)sizeof *marks) {
        for (size_t i = 0; i < (size_t)len / sizeof *marks; i++) {
            struct mark mark = reorder(marks[i]);
            const bool never_left = mark.sending == SENDING_SOON && mark.boot == state->boot;
            mark.sending = never_left ? SENDING_NONE : MIN(mark.sending, SENDING_ONCE);
            visit(context, &mark, number++);
        }
    }
    return len >= 0 || fail(state, error);
}

static void apply(void *context, const struct mark *mark, uint64_t number)
{
    struct job_state *state = context;
    struct state_row row;
    const uint64_t place = row_table_find(&state->rows, mark->id, &row);
    const bool same_request = state_row_has_request(&row, mark),
               same_headers = state_row_has_headers(&row, mark);
    state->recalled = number + 1;
    state->any_unmatched |= mark_is_sent_write(mark) && !(same_request && same_headers);
    if (!row.id)
        return;
    row.sending = mark->sending;
    row.changed = !same_request;
    row.amended = !same_headers || mark->defaults != state->defaults;
    state->any_changed |= row.changed;
    row_table_put(&state->rows, place, &row);
}

bool job_state_recall(struct job_state *state, struct error *error)
{
    /* The request of a mark that was cut short never left. */
    return job_state_each_mark(state, apply, state, error) &&
           (ftruncate(state->fd, offset_of_mark(state->recalled)) == 0 || fail(state, error));
}

void job_state_mark(struct job_state *state, const struct mark *mark)
{
    if (state->fd < 0)
        return;
    struct mark stored = *mark;
    stored.defaults = state->defaults;
    stored.boot = state->boot;
    stored = reorder(stored);
    buf_add(&state->unsaved, (struct span){(const char *)&stored, sizeof stored});
}

void job_state_reserve(struct job_state *state, struct mark mark)
{
    assert(state->boot);
    mark.sending = SENDING_SOON;
    job_state_mark(state, &mark);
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

struct digest job_state_key(const struct job_state *state, const struct mark *mark)
{
    const uint64_t hashes[] = {htole64(mark->id), htole64(mark->request)};
    struct digester digester;
    digester_init(&digester);
    digester_add(&digester, digest_span(&state->salt));
    digester_add(&digester, (struct span){(const char *)hashes, sizeof hashes});
    return digester_end(&digester);
}
