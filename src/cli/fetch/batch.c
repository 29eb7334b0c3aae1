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
struct download {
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
    struct list downloads;
    struct download *writer; /* the first, once it has the output */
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
    if (download->batch->plan->fail && job->response.head.status >= 400)
        return true;
    return put(download, piece);
}

static bool begin_body(struct job *job)
{
    struct download *download = CONTAINER_OF(job, struct download, job);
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

static const struct sink sink = {begin_body, write_body, rewind_body};

/* ---- Starting and finishing ---- */

static bool may_start(const struct batch *batch)
{
    const struct download *first = batch->writer;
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

static void start_download(struct batch *batch)
{
    struct weir_request request = batch->plan->request;
    request.url = urls_take(batch->plan->urls);
    struct download *download = request.url ? calloc(1, sizeof *download) : NULL;
    if (!download) {
        report_write_failure(batch, "memory", ENOMEM);
        return;
    }
    download->batch = batch;
    download->number = ++batch->started;
    download->page = 1;
    batch->running++;
    list_append(&batch->downloads, &download->link);
    if (!batch->writer)
        take_output(batch, download);
    session_start(&batch->session, &download->job, &request, &sink);
}

static void free_download(struct download *download)
{
    list_remove(&download->link);
    spool_fini(&download->spool);
    buf_fini(&download->pages);
    free(download);
}

/* Fails the job instead when its pages would never end. */
static bool has_next_page(struct download *download)
{
    struct job *job = &download->job;
    if (!download->batch->plan->paginate || job->code || !job->next_page.len)
        return false;
    const uint64_t here = hash_span(buf_span(&job->request.url.text), 0),
                   next = hash_span(buf_span(&job->next_page), 0);
    buf_add(&download->pages, (struct span){(const char *)&here, sizeof here});
    if (download->pages.failed || download->pages.len / sizeof here >= MOST_PAGES)
        error_format(&job->error, "stopped after %zu pages", download->pages.len / sizeof here);
    else if (memmem(download->pages.ptr, download->pages.len, &next, sizeof next))
        error_format(&job->error, "its link to the next page leads back to an earlier one");
    else
        return true;
    job->code = CURLE_TOO_MANY_REDIRECTS;
    return false;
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
    if (has_next_page(download)) {
        download->page++;
        if (!stopping(batch))
            session_start_next_page(&download->job);
        return;
    }
    download->status =
        download->job.code == CURLE_BAD_FUNCTION_ARGUMENT ? EXIT_MISTAKE : (int)download->job.code;
    /* As with curl, an error's body is a result, unless --fail says otherwise or pages are missing. */
    download->whole = !download->status || (download->status == CURLE_HTTP_RETURNED_ERROR &&
                                            !batch->plan->fail && !download->pages.len);
    if (download->status)
        report_failure(batch, download);
    if (!download->whole && batch->plan->output_count) /* a partial file holds only answers */
        rewind_body(&download->job);
    job_fini(&download->job);
    download->done = true;
    batch->running--;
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
        free_download(download);
        if (batch->plan->output_count > 1)
            close_output(batch);
        if (next != &batch->downloads)
            take_output(batch, CONTAINER_OF(next, struct download, link));
    }
}

static void report_unfinished(struct batch *batch)
{
    const size_t count = batch->plan->urls->count;
    struct buf text = {0};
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
        rewind_body(&download->job);
        job_fini(&download->job);
        download->done = true;
    }
    pass_output_on(batch);
}

static void run(struct batch *batch)
{
    if (batch->plan->output_count <= 1)
        open_output(batch, 0);
    while (!stopping(batch) && (batch->writer || batch->started < batch->plan->urls->count)) {
        while (!stopping(batch) && may_start(batch))
            start_download(batch);
        if (!stopping(batch))
            session_step(&batch->session);
        for (struct job *job; (job = session_take_finished(&batch->session));)
            finish_job(batch, CONTAINER_OF(job, struct download, job));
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
    list_init(&batch.downloads);
    progress_init(&batch.progress, plan->urls->count, plan->silent, plan->show_errors);
    const bool ready = session_init(&batch.session, &options, &error);
    batch.session.scheduler.terms = plan->terms;
    if (ready)
        run(&batch);
    else
        batch.status = cli_fail(CURLE_FAILED_INIT, "%s", error.text);
    session_fini(&batch.session);
    return batch.broken ? CURLE_WRITE_ERROR : batch.status;
}
