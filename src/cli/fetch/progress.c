#include "cli/fetch/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/args.h"

#define REDRAW_NS (200 * NS_PER_MS)
#define ERASE_LINE "\r\x1b[K"

void progress_init(struct progress *progress, size_t total, bool silent, bool show_errors)
{
    *progress = (struct progress){.silent = silent, .show_errors = show_errors, .total = total};
    progress->live = !silent && isatty(STDERR_FILENO);
    progress->shared = progress->live && isatty(STDOUT_FILENO);
}

static void erase(struct progress *progress)
{
    if (progress->drawn)
        fputs(ERASE_LINE, stderr);
    progress->drawn = false;
}

static void start_line(struct progress *progress)
{
    erase(progress);
    fflush(stdout);
    if (progress->mid_line)
        fputc('\n', stderr);
    progress->mid_line = false;
}

void progress_notice(void *context, const char *text)
{
    struct progress *progress = context;
    if (progress->silent)
        return;
    start_line(progress);
    cli_fail(0, "%s", text);
}

void progress_error(struct progress *progress, const char *subject, const char *text)
{
    if (progress->silent && !progress->show_errors)
        return;
    start_line(progress);
    cli_fail(0, "%s: %s", subject, text);
}

void progress_yield(struct progress *progress, struct span bytes)
{
    if (!progress->shared || !bytes.len)
        return;
    erase(progress);
    progress->mid_line = bytes.ptr[bytes.len - 1] != '\n';
}

void progress_show(struct progress *progress, const struct scheduler *scheduler, bool last)
{
    if (!progress->live || (!last && (progress->mid_line || clock_monotonic_ns() < progress->next_ns)))
        return;
    progress->next_ns = clock_monotonic_ns() + REDRAW_NS;
    const struct weir_allowance *left = &scheduler->allowance;
    struct buf line = {0};
    buf_printf(&line, "%zu/%zu done, %.1f MB", progress->done, progress->total,
               (double)progress->bytes / 1e6);
    if (progress->failed)
        buf_printf(&line, ", %zu failed", progress->failed);
    if (scheduler->retries)
        buf_printf(&line, ", %" PRIu64 " retried", scheduler->retries);
    if (left->remaining != UNKNOWN)
        buf_printf(&line, ", budget %" PRId64, left->remaining);
    if (left->remaining != UNKNOWN && left->limit != UNKNOWN)
        buf_printf(&line, "/%" PRId64, left->limit);
    if (!list_empty(&scheduler->waiting))
        buf_printf(&line, ", waiting");
    start_line(progress);
    fprintf(stderr, "%s%s", buf_text(&line), last ? "\n" : "");
    progress->drawn = !last;
    buf_fini(&line);
}
