/* The first unfinished URL writes straight to the output. The others are spooled until their turn, and no new
 * one starts while too much is waiting. However the batch ends, every whole answer is written somewhere. */
#include "cli/fetch/batch.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/args.h"
#include "cli/fetch/launcher.h"
#include "cli/fetch/output.h"
#include "cli/fetch/pager.h"
#include "cli/fetch/stop.h"
#include "cli/fetch/verbose.h"
#include "cli/fetch/write_out.h"

enum { MOST_AHEAD = 4096, MOST_SPOOLED_BYTES = 32 << 20 };

#define TEMPORARY_FILE "a temporary file in $TMPDIR"

/* One URL, with all its pages. */
struct download {
    struct job job;
    struct list link;
    struct slot slot;
    struct batch *batch;
    size_t number, page; /* from 1 */
    struct spool spool;
    uint64_t unfinished; /* bytes written of the current page */
    struct pager pager;
    struct printout printout;
    int status;
    bool done, whole;
    char url[];
};

struct batch {
    const struct batch_plan *plan;
    struct session session;
    struct progress progress;
    struct output output;
    struct list downloads;
    struct download *writer; /* the first, once it has the output */
    struct launcher launcher;
    size_t started;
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

static bool put(struct download *download, struct span bytes)
{
    struct batch *batch = download->batch;
    const bool direct = download == batch->writer;
    if (direct && !batch->output.path)
        progress_yield(&batch->progress, bytes);
    const bool taken = direct ? output_write(&batch->output, bytes) : spool_write(&download->spool, bytes);
    const int cause = errno;
    check_output(batch);
    if (!taken) {
        report_write_failure(batch, TEMPORARY_FILE, cause);
        return false;
    }
    download->unfinished += bytes.len;
    batch->progress.bytes += bytes.len;
    batch->spooled += direct ? 0 : bytes.len;
    return true;
}

static bool write_body(struct job *job, struct span piece)
{
    struct download *download = CONTAINER_OF(job, struct download, job);
    const struct batch_plan *plan = download->batch->plan;
    if (job->response.head.status >= 400)
        return plan->fail || plan->paging.items.len || put(download, piece);
    if (plan->paginate || plan->paging.items.len)
        pager_keep(&download->pager, &plan->paging, piece);
    return plan->paging.items.len || put(download, piece);
}

static bool begin_body(struct job *job)
{
    struct download *download = CONTAINER_OF(job, struct download, job);
    pager_begin_page(&download->pager);
    return !download->batch->plan->include || put(download, buf_span(&job->response.text));
}

static bool rewind_body(struct job *job)
{
    struct download *download = CONTAINER_OF(job, struct download, job);
    struct batch *batch = download->batch;
    if (download == batch->writer) {
        const uint64_t before = batch->output.size;
        output_rewind(&batch->output, before - download->unfinished);
        download->unfinished -= before - batch->output.size;
        return !download->unfinished;
    }
    batch->spooled -= download->unfinished;
    const bool cut = spool_rewind(&download->spool, download->spool.size - download->unfinished);
    download->unfinished = 0;
    return cut;
}

static void measure(struct job *job)
{
    struct download *download = CONTAINER_OF(job, struct download, job);
    if (download->batch->plan->write_out.len)
        write_out_measure(&download->printout, job);
}

static const struct sink sink = {begin_body, write_body, rewind_body, .ending = measure};

/* ---- Starting and finishing ---- */

static bool may_add(const struct batch *batch)
{
    const struct download *first = batch->writer;
    return batch->started < batch->plan->urls->count && launcher_wants_more(&batch->launcher) &&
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
    const bool has_temp = output->target;
    output_close(output, batch->whole);
    check_output(batch);
    if (*output->temp_path || (has_temp && !batch->whole && !output->failure)) {
        struct buf text = {0};
        buf_add(&text, SPAN("not written, because it would be incomplete"));
        if (*output->temp_path)
            buf_printf(&text, "; what was fetched is in %s", output->temp_path);
        progress_error(&batch->progress, output->path, buf_text(&text));
        buf_fini(&text);
    }
    /* Even with --silent, since nobody could guess the name. */
    if (*output->rescue)
        cli_fail(0, "what %s could not take is in %s", output->path ? output->path : "standard output",
                 output->rescue);
}

static void take_output(struct batch *batch, struct download *download)
{
    batch->writer = download;
    if (batch->plan->output_count > 1)
        open_output(batch, download->number - 1);
    if (!batch->output.path)
        progress_yield(&batch->progress, buf_span(&download->spool.memory));
    const uint64_t start = batch->output.size;
    const bool drained = spool_drain(&download->spool, &batch->output);
    const int cause = errno;
    check_output(batch);
    if (!drained) {
        struct error subject;
        error_format(&subject, "URL %zu is lost: " TEMPORARY_FILE, download->number);
        report_write_failure(batch, subject.text, cause);
        output_rewind(&batch->output, start);
        download->unfinished = 0;
        batch->whole = false;
    }
    batch->spooled -= download->spool.size;
    spool_fini(&download->spool);
}

static void add_download(struct batch *batch)
{
    const struct span url = span_of(urls_take(batch->plan->urls));
    struct download *download = url.ptr ? calloc(1, sizeof *download + url.len + 1) : NULL;
    if (!download) {
        report_write_failure(batch, "memory", ENOMEM);
        return;
    }
    put_span(download->url, url);
    download->batch = batch;
    download->number = ++batch->started;
    download->page = 1;
    list_append(&batch->downloads, &download->link);
    launcher_add(&batch->launcher, &download->slot, SPAN(""), url, SPAN(""));
    if (!batch->writer)
        take_output(batch, download);
}

static void launch_more(struct batch *batch)
{
    for (struct slot *slot; !stopping(batch);) {
        if ((slot = launcher_take(&batch->launcher))) {
            struct download *download = CONTAINER_OF(slot, struct download, slot);
            struct weir_request request = batch->plan->request;
            request.url = download->url;
            session_start(&batch->session, &download->job, &request, &sink);
        } else if (may_add(batch)) {
            add_download(batch);
        } else {
            return;
        }
    }
}

static void free_download(struct download *download)
{
    list_remove(&download->link);
    spool_fini(&download->spool);
    pager_fini(&download->pager);
    printout_fini(&download->printout);
    free(download);
}

/* Writes the items of a page that has come whole, and returns whether another follows. */
static bool turn_page(struct batch *batch, struct download *download)
{
    const struct batch_plan *plan = batch->plan;
    if (download->job.code || !(plan->paginate || plan->paging.items.len))
        return false;
    struct buf items = {0};
    struct error warning = {""};
    const bool more =
        pager_turn(&download->pager, &plan->paging, plan->paginate, &download->job, &items, &warning);
    const bool written = !items.len || put(download, buf_span(&items));
    buf_fini(&items);
    if (written)
        download->unfinished = 0;
    else
        download->job.code = CURLE_WRITE_ERROR;
    if (*warning.text)
        progress_notice(&batch->progress, warning.text);
    return more && written;
}

/* It goes to standard output even with -o. */
static void write_printout(struct batch *batch, const struct printout *printout)
{
    progress_print(&batch->progress, buf_span(&printout->err));
    progress_yield(&batch->progress, buf_span(&printout->out));
    if (!write_all(STDOUT_FILENO, buf_span(&printout->out)) && !batch->broken)
        report_write_failure(batch, NULL, errno);
}

static void report_failure(struct batch *batch, const struct download *download)
{
    struct buf subject = {0};
    url_describe(&download->job.request.url, &subject);
    if (!subject.len || batch->plan->urls->count > 1)
        buf_printf(&subject, subject.len ? " (URL %zu)" : "URL %zu", download->number);
    if (download->page > 1)
        buf_printf(&subject, " (page %zu)", download->page);
    progress_error(&batch->progress, buf_text(&subject), download->job.error.text);
    batch->progress.failed++;
    buf_fini(&subject);
}

static void finish_job(struct batch *batch, struct download *download)
{
    if (!download->job.code)
        download->unfinished = 0;
    if (turn_page(batch, download)) {
        download->page++;
        if (!stopping(batch))
            session_start_next_page(&download->job);
        return;
    }
    download->status =
        download->job.code == CURLE_BAD_FUNCTION_ARGUMENT ? EXIT_MISTAKE : (int)download->job.code;
    /* As with curl, an error's body is a result, unless --fail says otherwise or pages are missing. */
    download->whole =
        !download->status || (download->status == CURLE_HTTP_RETURNED_ERROR && !batch->plan->fail &&
                              download->page == 1 && !batch->plan->paging.items.len);
    if (download->status)
        report_failure(batch, download);
    if (!download->whole && batch->plan->output_count) /* a partial file holds only answers */
        rewind_body(&download->job);
    if (batch->plan->write_out.len)
        write_out_render(&download->printout, batch->plan->write_out, &download->job, download->number);
    job_fini(&download->job);
    download->done = true;
    launcher_remove(&batch->launcher, &download->slot);
    batch->progress.done++;
}

static void pass_output_on(struct batch *batch)
{
    for (struct download *download; (download = batch->writer) && download->done;) {
        struct list *next = download->link.next;
        if (!batch->status)
            batch->status = download->status;
        batch->whole &= download->whole;
        batch->writer = NULL;
        if (batch->plan->output_count > 1)
            close_output(batch);
        write_printout(batch, &download->printout);
        free_download(download);
        if (next != &batch->downloads)
            take_output(batch, CONTAINER_OF(next, struct download, link));
    }
}

/* Forgets the URLs that were only read, after the last one that was started. */
static void drop_unsent(struct batch *batch)
{
    while (!list_empty(&batch->downloads)) {
        struct download *last = CONTAINER_OF(batch->downloads.prev, struct download, link);
        if (last == batch->writer || !slot_is_parked(&last->slot))
            return;
        launcher_remove(&batch->launcher, &last->slot);
        free_download(last);
        batch->started--;
    }
}

static void report_unfinished(struct batch *batch)
{
    const size_t count = batch->plan->urls->count;
    struct buf text = {0};
    drop_unsent(batch);
    LIST_EACH (link, &batch->downloads) {
        const struct download *download = CONTAINER_OF(link, struct download, link);
        if (download->done)
            continue;
        buf_printf(&text, text.len ? ", %zu" : "no whole answer to URL %zu", download->number);
        if (download->page > 1)
            buf_printf(&text, " (page %zu)", download->page);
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
    LIST_EACH (link, &batch->downloads) {
        struct download *download = CONTAINER_OF(link, struct download, link);
        if (download->done)
            continue;
        if (!slot_is_parked(&download->slot)) {
            rewind_body(&download->job);
            job_fini(&download->job);
        }
        launcher_remove(&batch->launcher, &download->slot);
        download->done = true;
    }
    pass_output_on(batch);
}

static void run(struct batch *batch)
{
    const struct weir_request *request = &batch->plan->request;
    const bool writes = request->method ? !launcher_is_read(span_of(request->method)) : request->body != NULL;
    launcher_init(&batch->launcher, &batch->session, batch->plan->parallel, writes);
    progress_begin(&batch->progress, batch->plan->urls->count, 0, 0);
    if (batch->plan->output_count <= 1)
        open_output(batch, 0);
    while (!stopping(batch) && (batch->writer || batch->started < batch->plan->urls->count)) {
        launch_more(batch);
        if (!stopping(batch))
            session_step(&batch->session);
        for (struct job *job; (job = session_take_finished(&batch->session));)
            finish_job(batch, CONTAINER_OF(job, struct download, job));
        pass_output_on(batch);
        launcher_count_held(&batch->launcher, &batch->session);
        progress_show(&batch->progress, &batch->session.scheduler, false);
    }
    abandon(batch);
    if (batch->plan->output_count <= 1)
        close_output(batch);
    progress_show(&batch->progress, &batch->session.scheduler, true);
}

bool batch_open_session(const struct batch_plan *plan, struct session *session, struct progress *progress,
                        struct error *error)
{
    struct weir_client_options options = plan->options;
    options.on_notice = progress_notice;
    options.context = progress;
    progress_init(progress, plan->silent, plan->show_errors);
    const bool ready = session_init(session, &options, error);
    session->scheduler.terms = plan->terms;
    session->transport = plan->transport;
    session->transport.debug = plan->verbose ? verbose_print : NULL;
    return ready;
}

int batch_run(const struct batch_plan *plan)
{
    struct batch batch = {.plan = plan};
    struct error error;
    list_init(&batch.downloads);
    stop_catch_signals();
    if (batch_open_session(plan, &batch.session, &batch.progress, &error))
        run(&batch);
    else
        batch.status = cli_fail(CURLE_FAILED_INIT, "%s", error.text);
    session_fini(&batch.session);
    return batch.broken ? CURLE_WRITE_ERROR : batch.status;
}
