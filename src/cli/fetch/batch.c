/* The first unfinished URL writes straight to the output. The others are spooled until their turn, and no new
 * one starts while too much is waiting. However the batch ends, every whole answer is written somewhere. */
#include "cli/fetch/batch.h"

#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/hash.h"
#include "cli/args.h"
#include "cli/fetch/output.h"
#include "cli/fetch/progress.h"
#include "cli/fetch/stop.h"
#include "client/session.h"

enum { MOST_AHEAD = 4096, MOST_SPOOLED_BYTES = 32 << 20, MOST_PAGES = 100000 };
enum { FILES_PER_URL = 6 }; /* at most: a connection, a name's lookup, a spool and the cache */

#define TEMPORARY_FILE "a temporary file in $TMPDIR"

/* One URL, with all its pages. */
struct slot {
    struct job job;
    struct list link;
    struct batch *batch;
    size_t number, page; /* from 1 */
    struct spool spool;
    uint64_t unfinished; /* bytes written of the current page */
    struct buf pages;    /* a hash of each that was followed */
    int status;
    bool done, whole;
};

struct batch {
    const struct batch_plan *plan;
    struct session session;
    struct progress progress;
    struct output output;
    struct list slots;
    struct slot *writer; /* the first, once it has the output */
    size_t started, running, most_running;
    uint64_t spooled;
    int status;
    bool whole;  /* the open output lacks nothing so far */
    bool broken; /* something could not be written, so all stops */
};

static bool stopping(const struct batch *batch)
{
    return batch->broken || stop_signal();
}

static void report_write_failure(struct batch *batch, const char *where, int cause)
{
    struct error why;
    error_format(&why, "cannot write: %s", strerror(cause));
    progress_error(&batch->progress, where ? where : "standard output", why.text);
    batch->broken = true;
}

static void check_output(struct batch *batch)
{
    if (batch->output.failure && !batch->broken)
        report_write_failure(batch, batch->output.path, batch->output.failure);
}

/* ---- The sink ---- */

static bool put(struct slot *slot, struct span bytes)
{
    struct batch *batch = slot->batch;
    const bool direct = slot == batch->writer;
    if (direct && !batch->output.path)
        progress_yield(&batch->progress, bytes);
    const bool taken = direct ? output_write(&batch->output, bytes) : spool_write(&slot->spool, bytes);
    const int cause = errno;
    check_output(batch);
    if (!taken) {
        report_write_failure(batch, TEMPORARY_FILE, cause);
        return false;
    }
    slot->unfinished += bytes.len;
    batch->progress.bytes += bytes.len;
    batch->spooled += direct ? 0 : bytes.len;
    return true;
}

static bool write_body(struct job *job, struct span piece)
{
    struct slot *slot = CONTAINER_OF(job, struct slot, job);
    return (slot->batch->plan->fail && job->response.head.status >= 400) || put(slot, piece);
}

static bool begin_body(struct job *job)
{
    struct slot *slot = CONTAINER_OF(job, struct slot, job);
    return !slot->batch->plan->include || put(slot, buf_span(&job->response.text));
}

static bool rewind_body(struct job *job)
{
    struct slot *slot = CONTAINER_OF(job, struct slot, job);
    struct batch *batch = slot->batch;
    if (slot == batch->writer) {
        const uint64_t before = batch->output.size;
        output_rewind(&batch->output, before - slot->unfinished);
        slot->unfinished -= before - batch->output.size;
        return !slot->unfinished;
    }
    batch->spooled -= slot->unfinished;
    const bool cut = spool_rewind(&slot->spool, slot->spool.size - slot->unfinished);
    slot->unfinished = 0;
    return cut;
}

static const struct sink sink = {begin_body, write_body, rewind_body};

/* ---- Starting and finishing ---- */

static bool may_start(const struct batch *batch)
{
    const struct slot *first = batch->writer;
    return batch->started < batch->plan->urls->count && batch->running < batch->most_running &&
           batch->spooled < MOST_SPOOLED_BYTES && (!first || batch->started - first->number < MOST_AHEAD);
}

static void open_output(struct batch *batch, size_t index)
{
    const char *path = batch->plan->output_count ? batch->plan->outputs[index] : NULL;
    batch->whole = true;
    output_open(&batch->output, path);
    check_output(batch);
}

static void close_output(struct batch *batch)
{
    struct output *output = &batch->output;
    const bool drafted = output->target;
    output_close(output, batch->whole);
    check_output(batch);
    if (*output->draft || (drafted && !batch->whole && !output->failure)) {
        struct buf text = {0};
        buf_add(&text, SPAN("not written, because it would be incomplete"));
        if (*output->draft)
            buf_printf(&text, "; what was fetched is in %s", output->draft);
        progress_error(&batch->progress, output->path, buf_text(&text));
        buf_fini(&text);
    }
    /* Even with --silent, since nobody could guess the name. */
    if (*output->rescue)
        cli_fail(0, "what %s could not take is in %s", output->path ? output->path : "standard output",
                 output->rescue);
}

static void take_output(struct batch *batch, struct slot *slot)
{
    batch->writer = slot;
    if (batch->plan->output_count > 1)
        open_output(batch, slot->number - 1);
    if (!batch->output.path)
        progress_yield(&batch->progress, buf_span(&slot->spool.memory));
    const uint64_t start = batch->output.size;
    const bool poured = spool_pour(&slot->spool, &batch->output);
    const int cause = errno;
    check_output(batch);
    if (!poured) {
        struct error subject;
        error_format(&subject, "URL %zu is lost: " TEMPORARY_FILE, slot->number);
        report_write_failure(batch, subject.text, cause);
        output_rewind(&batch->output, start);
        slot->unfinished = 0;
        batch->whole = false;
    }
    batch->spooled -= slot->spool.size;
    spool_fini(&slot->spool);
}

static void start_slot(struct batch *batch)
{
    struct weir_request request = batch->plan->request;
    request.url = urls_take(batch->plan->urls);
    struct slot *slot = request.url ? calloc(1, sizeof *slot) : NULL;
    if (!slot) {
        report_write_failure(batch, "memory", ENOMEM);
        return;
    }
    slot->batch = batch;
    slot->number = ++batch->started;
    slot->page = 1;
    batch->running++;
    list_append(&batch->slots, &slot->link);
    if (!batch->writer)
        take_output(batch, slot);
    session_start(&batch->session, &slot->job, &request, &sink);
}

static void free_slot(struct slot *slot)
{
    list_remove(&slot->link);
    spool_fini(&slot->spool);
    buf_fini(&slot->pages);
    free(slot);
}

/* Fails the job instead when its pages would never end. */
static bool has_next_page(struct slot *slot)
{
    struct job *job = &slot->job;
    if (!slot->batch->plan->paginate || job->code || !job->next_page.len)
        return false;
    const uint64_t here = hash_span(buf_span(&job->request.url.text), 0),
                   next = hash_span(buf_span(&job->next_page), 0);
    buf_add(&slot->pages, (struct span){(const char *)&here, sizeof here});
    if (slot->pages.failed || slot->pages.len / sizeof here >= MOST_PAGES)
        error_format(&job->error, "stopped after %zu pages", slot->pages.len / sizeof here);
    else if (memmem(slot->pages.ptr, slot->pages.len, &next, sizeof next))
        error_format(&job->error, "its link to the next page leads back to an earlier one");
    else
        return true;
    job->code = CURLE_TOO_MANY_REDIRECTS;
    return false;
}

static void report_failure(struct batch *batch, const struct slot *slot)
{
    struct buf subject = {0};
    url_describe(&slot->job.request.url, &subject);
    if (!subject.len || batch->plan->urls->count > 1)
        buf_printf(&subject, subject.len ? " (URL %zu)" : "URL %zu", slot->number);
    if (slot->page > 1)
        buf_printf(&subject, " (page %zu)", slot->page);
    progress_error(&batch->progress, buf_text(&subject), slot->job.error.text);
    batch->progress.failed++;
    buf_fini(&subject);
}

static void finish_job(struct batch *batch, struct slot *slot)
{
    if (!slot->job.code)
        slot->unfinished = 0;
    if (has_next_page(slot)) {
        slot->page++;
        if (!stopping(batch))
            session_start_next_page(&slot->job);
        return;
    }
    slot->status = slot->job.code == CURLE_BAD_FUNCTION_ARGUMENT ? EXIT_MISTAKE : (int)slot->job.code;
    /* As with curl, an error's body is a result, unless --fail says otherwise or pages are missing. */
    slot->whole = !slot->status ||
                  (slot->status == CURLE_HTTP_RETURNED_ERROR && !batch->plan->fail && !slot->pages.len);
    if (slot->status)
        report_failure(batch, slot);
    if (!slot->whole && batch->plan->output_count) /* a partial file holds only answers */
        rewind_body(&slot->job);
    job_fini(&slot->job);
    slot->done = true;
    batch->running--;
    batch->progress.done++;
}

static void pass_output_on(struct batch *batch)
{
    for (struct slot *slot; (slot = batch->writer) && slot->done;) {
        struct list *next = slot->link.next;
        batch->status = batch->status ? batch->status : slot->status;
        batch->whole &= slot->whole;
        batch->writer = NULL;
        free_slot(slot);
        if (batch->plan->output_count > 1)
            close_output(batch);
        if (next != &batch->slots)
            take_output(batch, CONTAINER_OF(next, struct slot, link));
    }
}

static void report_unfinished(struct batch *batch)
{
    const size_t count = batch->plan->urls->count;
    struct buf text = {0};
    LIST_EACH (link, &batch->slots) {
        const struct slot *slot = CONTAINER_OF(link, struct slot, link);
        if (slot->done)
            continue;
        buf_printf(&text, text.len ? ", %zu" : "no whole answer to URL %zu", slot->number);
        if (slot->page > 1)
            buf_printf(&text, " (page %zu)", slot->page);
    }
    if (batch->started < count)
        buf_printf(&text, "%snothing was sent from URL %zu on", text.len ? "; " : "", batch->started + 1);
    if (text.len)
        progress_error(&batch->progress, "stopped", buf_text(&text));
    buf_fini(&text);
}

/* Gives up the URLs under way, so that the answers which waited behind them are written. */
static void abandon(struct batch *batch)
{
    report_unfinished(batch);
    batch->whole &= batch->plan->output_count > 1 || batch->started == batch->plan->urls->count;
    LIST_EACH (link, &batch->slots) {
        struct slot *slot = CONTAINER_OF(link, struct slot, link);
        if (slot->done)
            continue;
        rewind_body(&slot->job);
        job_fini(&slot->job);
        slot->done = true;
    }
    pass_output_on(batch);
}

static void run(struct batch *batch)
{
    if (batch->plan->output_count <= 1)
        open_output(batch, 0);
    while (!stopping(batch) && (batch->writer || batch->started < batch->plan->urls->count)) {
        while (!stopping(batch) && may_start(batch))
            start_slot(batch);
        if (!stopping(batch))
            session_step(&batch->session);
        for (struct job *job; (job = session_take_finished(&batch->session));)
            finish_job(batch, CONTAINER_OF(job, struct slot, job));
        pass_output_on(batch);
        progress_show(&batch->progress, &batch->session.scheduler, false);
    }
    abandon(batch);
    if (batch->plan->output_count <= 1)
        close_output(batch);
    progress_show(&batch->progress, &batch->session.scheduler, true);
}

int batch_run(const struct batch_plan *plan)
{
    struct batch batch = {.plan = plan};
    struct weir_client_options options = plan->options;
    struct error error;
    options.on_notice = progress_notice;
    options.context = &batch.progress;
    batch.most_running = MIN(plan->parallel, MAX(file_raise_limit() / FILES_PER_URL, 1));
    list_init(&batch.slots);
    progress_init(&batch.progress, plan->urls->count, plan->silent, plan->show_errors);
    if (session_init(&batch.session, &options, &error))
        run(&batch);
    else
        batch.status = cli_fail(CURLE_FAILED_INIT, "%s", error.text);
    session_fini(&batch.session);
    return batch.broken ? CURLE_WRITE_ERROR : batch.status;
}
