/* A line is marked in the job's state before it leaves, and is finished once its result is in the file. So
 * after a kill at any moment, a line with a mark and no result is exactly one whose outcome is unknown.
 *
 * A write that must not run twice also waits until the disk has a mark for it. To wait seldom, a fast job
 * reserves its next lines with the same sync: see job_state_reserve. */
#include "cli/fetch/bulk.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/args.h"
#include "cli/fetch/backlog.h"
#include "cli/fetch/launcher.h"
#include "cli/fetch/output.h"
#include "cli/fetch/stop.h"

#define UNKNOWN_OUTCOME "outcome unknown: an earlier run began this line, and it has no result; " MAY_HAVE_RUN
#define PATIENCE_NS (5 * NS_PER_S)
/* A power cut leaves the outcome of reserved lines unknown, so they are about this long's worth. */
#define RESERVED_NS (50 * NS_PER_MS)
#define RESULTS_SYNC_NS NS_PER_S

enum { MOST_BODY_BYTES = 64 << 20, MOST_SPARE_BYTES = 16 << 10, MOST_REPORTS = 20, MOST_RESERVED = 2048 };

struct call {
    struct listed listed;
    struct slot slot;
    struct list link; /* among the open or the spare */
    struct bulk *bulk;
    struct job *job;         /* once it has started */
    struct started *started; /* its memory, which is kept for the next line */
    enum sending sending;    /* what its leaving will mean */
    bool may_have_run;       /* by an attempt before the latest, in any run */
    bool reserved, too_large;
    struct buf body;
};

/* A job is large, and a call may be parked for long. */
struct started {
    struct job job;
    struct call *call;
};

struct bulk {
    const struct batch_plan *plan;
    struct backlog backlog;
    struct session session;
    struct launcher launcher;
    struct progress progress;
    struct output output;
    struct buf unwritten; /* results */
    struct list open, spare;
    size_t retriable, unknown, correctable;
    bool must_sync; /* before anything more is sent */
    size_t to_reserve, reserved;
    uint64_t synced_ns;
    uint64_t results_due_ns; /* when the results of writes are to be synced; or 0 */
    int status;
    bool broken; /* something could not be read or written, so all stops */
};

static struct call *call_of(struct job *job)
{
    return CONTAINER_OF(job, struct started, job)->call;
}

static void break_off(struct bulk *bulk, int status, const char *why)
{
    if (!bulk->broken) {
        progress_error(&bulk->progress, "stopped", why);
        bulk->status = status;
    }
    bulk->broken = true;
}

static void mark(struct call *call, enum sending sending)
{
    call->listed.mark.sending = sending;
    call->bulk->reserved -= call->reserved;
    call->reserved = false;
    job_state_mark(&call->bulk->backlog.state, &call->listed.mark);
}

/* ---- The sink ---- */

static bool begin_body(struct job *job)
{
    call_of(job)->body.len = 0;
    return true;
}

static bool write_body(struct job *job, struct span piece)
{
    struct call *call = call_of(job);
    call->too_large = call->body.len + piece.len > MOST_BODY_BYTES;
    if (!call->too_large)
        buf_add(&call->body, piece);
    call->bulk->progress.bytes += piece.len;
    return !call->too_large && !call->body.failed;
}

static void on_leaving(struct job *job)
{
    struct call *call = call_of(job);
    if (call->listed.mark.sending != SENDING_NONE)
        return;
    call->bulk->must_sync |= call->sending == SENDING_ONCE && !call->reserved;
    mark(call, call->sending);
}

/* A write that is sent once is only tried again if it has not run, and the wait may be long. */
static void on_retry(struct job *job)
{
    struct call *call = call_of(job);
    if (call->sending != SENDING_ONCE)
        call->may_have_run |= job->response.head.status != 429;
    else if (!job->redirects)
        mark(call, SENDING_NONE);
}

static const struct sink sink = {begin_body, write_body, begin_body, .leaving = on_leaving,
                                 .retrying = on_retry};

/* ---- One line ---- */

static void release(struct call *call)
{
    if (call->reserved)
        mark(call, SENDING_NONE);
    if (call->slot.lane)
        launcher_remove(&call->bulk->launcher, &call->slot);
    if (call->job)
        job_fini(call->job);
    if (call->body.cap + call->listed.entry.text.cap > MOST_SPARE_BYTES) {
        buf_fini(&call->body);
        buf_fini(&call->listed.entry.text);
    }
    buf_clear(&call->body);
    call->job = NULL;
    call->too_large = false;
    list_remove(&call->link);
    list_append(call->bulk->spare.next, &call->link);
}

static void conclude(struct call *call, struct result *result, int status, const char *why)
{
    struct bulk *bulk = call->bulk;
    result->entry = &call->listed.entry;
    result->id = call->listed.id;
    result_put(&bulk->unwritten, result);
    bulk->progress.done++;
    bulk->retriable += result->retry;
    bulk->unknown += result->unknown;
    bulk->correctable += !result->retry && call->listed.mark.sending == SENDING_NONE;
    if (status && ++bulk->progress.failed <= MOST_REPORTS) {
        struct error subject;
        error_format(&subject, "%s:%zu", bulk->backlog.source->lines.name, call->listed.line);
        progress_error(&bulk->progress, subject.text, why);
    }
    if (!bulk->status)
        bulk->status = status;
    release(call);
}

/* Whether no attempt at it can have taken effect. */
static bool had_no_effect(const struct call *call)
{
    const struct job *job = call->job;
    const unsigned status = job->response.head.status;
    if (call->listed.mark.sending == SENDING_NONE)
        return job->code;
    if (call->listed.mark.is_write && (job->redirects || call->may_have_run))
        return false;
    if (call->sending == SENDING_ONCE && job->paced.retriable) /* or it would not be */
        return true;
    return status ? status >= 400 && status < 500 && status != 408 && status != 409
                  : !job->paced.attempt.sent;
}

static void finish(struct call *call)
{
    const struct job *job = call->job;
    const bool answered = !job->code || job->code == CURLE_HTTP_RETURNED_ERROR;
    if (had_no_effect(call))
        mark(call, SENDING_NONE);
    else if (call->listed.mark.sending == SENDING_NONE) /* the cache answered */
        mark(call, call->sending);
    const bool repeatable = call->listed.mark.sending != SENDING_ONCE;
    const unsigned status = job->response.head.status;
    struct result result = {.status = status,
                            .attempts = job->attempts,
                            .head = &job->response.head,
                            .with_headers = call->bulk->plan->include,
                            .body = buf_span(&call->body),
                            .unknown = !repeatable && (!answered || status >= 500)};
    /* More credit or a new token cures the last two. */
    const bool curable = !answered || job->paced.retriable || status == 429 || status == 401;
    result.retry = repeatable && !call->too_large && curable;
    if (!repeatable && !call->bulk->results_due_ns)
        call->bulk->results_due_ns = clock_monotonic_ns() + RESULTS_SYNC_NS;
    if (!answered)
        result.error = call->too_large ? "the body is over 64 MiB; fetch it with -o" : job->error.text;
    conclude(call, &result, (int)job->code, answered ? job->error.text : result.error);
}

static struct weir_request request_of(const struct call *call, struct weir_header headers[MOST_ENTRY_HEADERS])
{
    struct bulk *bulk = call->bulk;
    const struct entry *entry = &call->listed.entry;
    return entry_request(entry, credentials_for(&bulk->backlog.credentials, entry->url, &bulk->plan->request),
                         headers);
}

static enum sending choose_sending(const struct call *call, const struct weir_request *request)
{
    if (request_is_repeatable(request))
        return SENDING_REPEATABLE;
    if (call->bulk->plan->options.idempotent || call->listed.mark.sending == SENDING_KEYED)
        return SENDING_KEYED;
    return SENDING_ONCE;
}

static void start(struct call *call)
{
    struct bulk *bulk = call->bulk;
    struct weir_header headers[MOST_ENTRY_HEADERS + 1];
    char key[UUID_SIZE];
    struct weir_request request = request_of(call, headers);
    const enum sending before = call->listed.mark.sending;
    call->sending = choose_sending(call, &request);
    call->may_have_run = before != SENDING_NONE;
    if (before == SENDING_ONCE || (call->may_have_run && before != call->sending)) {
        conclude(call, &(struct result){.attempts = 1, .error = UNKNOWN_OUTCOME, .unknown = true},
                 CURLE_RECV_ERROR, UNKNOWN_OUTCOME);
        return;
    }
    if (!call->started && !(call->started = malloc(sizeof *call->started))) {
        break_off(bulk, CURLE_OUT_OF_MEMORY, "out of memory");
        return;
    }
    if (call->sending == SENDING_KEYED) {
        const struct digest digest = job_state_key(&bulk->backlog.state, &call->listed.mark);
        request_format_key(key, digest.bytes);
        headers[request.header_count++] = (struct weir_header){"Idempotency-Key", key};
    }
    call->started->call = call;
    call->job = &call->started->job;
    session_start(&bulk->session, call->job, &request, &sink);
    /* The API may still be at work on the earlier run's attempt, and a 409 then means to wait. */
    call->job->paced.attempt.number = call->may_have_run && call->job->paced.attempt.keyed;
}

/* ---- The run ---- */

static bool read_another(struct bulk *bulk)
{
    struct list *link = list_shift(&bulk->spare);
    struct call *call = link ? CONTAINER_OF(link, struct call, link) : calloc(1, sizeof *call);
    if (!call) {
        break_off(bulk, CURLE_OUT_OF_MEMORY, "out of memory");
        return false;
    }
    call->bulk = bulk;
    list_append(&bulk->open, &call->link);
    if (!backlog_next(&bulk->backlog, &call->listed)) {
        break_off(bulk, CURLE_READ_ERROR, bulk->backlog.source->lines.error.text);
        return false;
    }
    const struct entry *entry = &call->listed.entry;
    launcher_add(&bulk->launcher, &call->slot, entry->method, entry->url, entry->body);
    return true;
}

static void launch_more(struct bulk *bulk)
{
    while (!bulk->broken) {
        struct slot *slot = launcher_take(&bulk->launcher);
        if (slot)
            start(CONTAINER_OF(slot, struct call, slot));
        else if (!bulk->backlog.left || !launcher_wants_more(&bulk->launcher) || !read_another(bulk))
            return;
    }
}

static void reserve_ahead(struct bulk *bulk)
{
    const uint64_t lasted_ns = clock_monotonic_ns() - bulk->synced_ns;
    if (lasted_ns < RESERVED_NS && bulk->backlog.state.boot)
        bulk->to_reserve = MIN(2 * bulk->to_reserve + 1, MOST_RESERVED);
    else
        bulk->to_reserve = bulk->to_reserve * RESERVED_NS / MAX(lasted_ns, 1);
    while (!bulk->broken && bulk->backlog.left && bulk->launcher.parked < bulk->to_reserve &&
           launcher_can_park(&bulk->launcher))
        read_another(bulk);
    LIST_EACH (link, &bulk->open) {
        struct call *call = CONTAINER_OF(link, struct call, link);
        if (bulk->broken || bulk->reserved >= bulk->to_reserve)
            return;
        if (call->reserved || call->listed.mark.sending != SENDING_NONE)
            continue;
        struct weir_header headers[MOST_ENTRY_HEADERS];
        const struct weir_request request = request_of(call, headers);
        call->reserved = choose_sending(call, &request) == SENDING_ONCE;
        bulk->reserved += call->reserved;
        if (call->reserved)
            job_state_reserve(&bulk->backlog.state, call->listed.mark);
    }
}

/* For a job that has slowed down, as at a spent budget. */
static void cancel_reservations(struct bulk *bulk)
{
    LIST_EACH (link, &bulk->open) {
        struct call *call = CONTAINER_OF(link, struct call, link);
        if (call->reserved)
            mark(call, SENDING_NONE);
    }
    assert(!bulk->reserved);
}

static bool save_marks(struct session *session)
{
    struct bulk *bulk = CONTAINER_OF(session, struct bulk, session);
    struct error error;
    if (bulk->must_sync)
        reserve_ahead(bulk);
    else if (bulk->reserved && clock_monotonic_ns() > bulk->synced_ns + 4 * RESERVED_NS)
        cancel_reservations(bulk);
    if (!job_state_save(&bulk->backlog.state, bulk->must_sync, &error)) {
        break_off(bulk, CURLE_WRITE_ERROR, error.text);
        return false;
    }
    if (bulk->must_sync)
        bulk->synced_ns = clock_monotonic_ns();
    bulk->must_sync = false;
    return true;
}

/* The answer to a write that has no key cannot be asked for again. */
static void sync_results(struct bulk *bulk, uint64_t now_ns)
{
    struct output *output = &bulk->output;
    if (!bulk->results_due_ns || now_ns < bulk->results_due_ns || bulk->backlog.state.fd < 0)
        return;
    bulk->results_due_ns = 0;
    if (!output->failure && fdatasync(output->fd) != 0)
        output->failure = errno;
}

/* Results go first: a mark that says a line had no effect must not outlast its result. */
static void write_results(struct bulk *bulk)
{
    struct output *output = &bulk->output;
    if (!output->path)
        progress_yield(&bulk->progress, buf_span(&bulk->unwritten));
    if (bulk->unwritten.failed)
        break_off(bulk, CURLE_OUT_OF_MEMORY, "out of memory");
    else
        output_write(output, buf_span(&bulk->unwritten));
    buf_clear(&bulk->unwritten);
    if (output->failure) {
        struct error why;
        error_format(&why, "cannot write %s: %s", output->path ? output->path : "standard output",
                     strerror(output->failure));
        break_off(bulk, CURLE_WRITE_ERROR, why.text);
    }
}

static void step(struct bulk *bulk)
{
    if (bulk->launcher.running)
        session_step(&bulk->session);
    for (struct job *job; (job = session_take_finished(&bulk->session));)
        finish(call_of(job));
    write_results(bulk);
    sync_results(bulk, clock_monotonic_ns());
    launcher_count_held(&bulk->launcher, &bulk->session);
    progress_show(&bulk->progress, &bulk->session.scheduler, false);
}

static void give_up(struct bulk *bulk, bool even_in_flight)
{
    LIST_EACH (link, &bulk->open) {
        struct call *call = CONTAINER_OF(link, struct call, link);
        if (even_in_flight || !call->job || !call->job->easy)
            release(call);
    }
}

/* Answers on their way are paid for, and a write that is cut off has an unknown outcome. */
static void wind_down(struct bulk *bulk)
{
    const uint64_t until_ns = clock_monotonic_ns() + PATIENCE_NS;
    give_up(bulk, false);
    if (!list_empty(&bulk->open))
        progress_notice(&bulk->progress, "stopping once the answers on their way have come, in 5 s at most");
    while (!list_empty(&bulk->open) && !stop_insists() && clock_monotonic_ns() < until_ns &&
           save_marks(&bulk->session)) {
        step(bulk);
        give_up(bulk, false);
    }
    give_up(bulk, true);
    save_marks(&bulk->session);
}

static void sum_up(struct bulk *bulk)
{
    const struct progress *progress = &bulk->progress;
    const bool resumable = bulk->backlog.state.fd >= 0;
    if (!progress->failed && progress->done == progress->total)
        return;
    struct buf text = {0};
    buf_printf(&text, "%zu of %zu lines succeeded", progress->done - progress->failed, progress->total);
    if (progress->failed)
        buf_printf(&text, ", %zu failed", progress->failed);
    if (bulk->unknown)
        buf_printf(&text, " (%zu with an unknown outcome, which --idempotent avoids)", bulk->unknown);
    if (resumable && (bulk->retriable || progress->done < progress->total))
        buf_printf(&text, "; the same command resumes, and sends %zu",
                   bulk->retriable + progress->total - progress->done);
    if (resumable && (bulk->correctable || bulk->backlog.earlier.correctable))
        buf_printf(&text, "; to send a refused line again, correct it or delete its result");
    progress_error(&bulk->progress, bulk->output.path ? bulk->output.path : "results", buf_text(&text));
    buf_fini(&text);
}

static void announce(struct bulk *bulk)
{
    const struct backlog *backlog = &bulk->backlog;
    struct error line;
    progress_begin(&bulk->progress, backlog->total, backlog->earlier.finished,
                   backlog->earlier.refused + backlog->earlier.broken);
    if (backlog->credentials.withheld) {
        error_format(&line, "warning: the credentials of -H and -u go only to %.*s; lines without them: %zu",
                     SPAN_ARG(url_origin(&backlog->credentials.home)), backlog->credentials.withheld);
        progress_notice(&bulk->progress, line.text);
    }
    if (backlog->renamed && backlog->left) {
        error_format(&line, "warning: lines that repeat, under a new id, a write that may have run: %zu",
                     backlog->renamed);
        progress_notice(&bulk->progress, line.text);
    }
    if (backlog->earlier.refused || backlog->earlier.broken)
        bulk->status = backlog->earlier.broken ? CURLE_RECV_ERROR : CURLE_HTTP_RETURNED_ERROR;
    if (backlog->lost && backlog->left)
        error_format(&line, "warning: %s was missing, so every line without a result counts as never sent",
                     backlog->state.path.ptr);
    else if (backlog->earlier.finished)
        error_format(&line, "resuming: %zu of %zu lines have a result", backlog->earlier.finished,
                     backlog->total);
    else if (!backlog->total)
        error_format(&line, "%s lists no requests, so there is nothing to send", backlog->source->lines.name);
    else
        return;
    progress_notice(&bulk->progress, line.text);
}

static void run(struct bulk *bulk)
{
    announce(bulk);
    launcher_init(&bulk->launcher, &bulk->session, bulk->plan->parallel, bulk->backlog.has_writes);
    bulk->session.small_answers = true;
    bulk->session.before_sending = save_marks;
    write_results(bulk);
    while (!bulk->broken && !stop_signal() && (bulk->backlog.left || !list_empty(&bulk->open))) {
        launch_more(bulk);
        step(bulk);
    }
    wind_down(bulk);
    progress_show(&bulk->progress, &bulk->session.scheduler, true);
    sum_up(bulk);
    sync_results(bulk, UINT64_MAX);
    output_close(&bulk->output, true);
    write_results(bulk);
    if (*bulk->output.rescue) /* even with --silent, since nobody could guess the name */
        cli_fail(0, "the results that could not be written are in %s", bulk->output.rescue);
}

static int prepare(struct bulk *bulk, const char *results, struct error *error)
{
    struct stat in, out;
    const bool exists = stat(results, &out) == 0;
    const bool resumable = strcmp(results, "-") != 0 && !span_starts(span_of(results), SPAN("/dev/std")) &&
                           (!exists || S_ISREG(out.st_mode));
    if (resumable && exists && fstat(bulk->backlog.source->lines.fd, &in) == 0 && in.st_dev == out.st_dev &&
        in.st_ino == out.st_ino) {
        error_format(error, "--results must not be the file of requests");
        return EXIT_MISTAKE;
    }
    const int status = backlog_prepare(&bulk->backlog, resumable ? results : NULL, error);
    if (status)
        return status;
    if (resumable)
        output_append(&bulk->output, results);
    else
        output_open(&bulk->output, results);
    if (!resumable || job_state_sync_folder(&bulk->backlog.state, error))
        return 0;
    output_close(&bulk->output, true);
    return CURLE_WRITE_ERROR;
}

int bulk_run(const struct batch_plan *plan, struct source *source, const char *results)
{
    struct bulk bulk = {.plan = plan, .backlog = {source, &plan->request, .state = {.fd = -1}}};
    struct error error;
    list_init(&bulk.open);
    list_init(&bulk.spare);
    int status = batch_open_session(plan, &bulk.session, &bulk.progress, &error)
                     ? prepare(&bulk, results, &error)
                     : CURLE_FAILED_INIT;
    if (status) {
        cli_fail(0, "%s", error.text);
    } else {
        stop_catch_signals();
        run(&bulk);
        status = bulk.status;
    }
    for (struct list *link; (link = list_shift(&bulk.spare));) {
        struct call *call = CONTAINER_OF(link, struct call, link);
        buf_fini(&call->body);
        buf_fini(&call->listed.entry.text);
        free(call->started);
        free(call);
    }
    session_fini(&bulk.session);
    backlog_fini(&bulk.backlog);
    buf_fini(&bulk.unwritten);
    return status;
}
