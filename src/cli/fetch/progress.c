#include "cli/fetch/progress.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/args.h"

#define REDRAW_NS (200 * NS_PER_MS)
#define ERASE_LINE "\r\x1b[K"

void progress_init(struct progress *progress, bool silent, bool show_errors)
{
    *progress = (struct progress){.silent = silent, .show_errors = show_errors};
    progress->live = !silent && isatty(STDERR_FILENO);
    progress->shared = progress->live && isatty(STDOUT_FILENO);
}

void progress_begin(struct progress *progress, size_t total, size_t done, size_t failed)
{
    progress->total = total;
    progress->done = progress->done_before = done;
    progress->failed = failed;
    progress->began_ns = clock_monotonic_ns();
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

void progress_print(struct progress *progress, struct span bytes)
{
    if (!bytes.len)
        return;
    start_line(progress);
    fwrite(bytes.ptr, 1, bytes.len, stderr);
}

void progress_yield(struct progress *progress, struct span bytes)
{
    if (!progress->shared || !bytes.len)
        return;
    erase(progress);
    progress->mid_line = bytes.ptr[bytes.len - 1] != '\n';
}

/* At this run's pace so far, with its waits. */
static void put_time_left(struct buf *line, const struct progress *progress)
{
    const size_t done = progress->done - progress->done_before, left = progress->total - progress->done;
    if (!done || !left)
        return;
    const double each_ns = (double)(clock_monotonic_ns() - progress->began_ns) / (double)done;
    const uint64_t left_s = (uint64_t)(each_ns * (double)left / (double)NS_PER_S) + 1;
    if (left_s < 120)
        buf_printf(line, ", %" PRIu64 " s left", left_s);
    else if (left_s < 7200)
        buf_printf(line, ", %" PRIu64 " min left", (left_s + 30) / 60);
    else
        buf_printf(line, ", %.1f h left", (double)left_s / 3600);
}

/* A line that wraps cannot be erased. */
static int terminal_columns(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : INT_MAX;
}

void progress_show(struct progress *progress, const struct scheduler *scheduler, bool last)
{
    if (!progress->live || (!last && (progress->mid_line || clock_monotonic_ns() < progress->next_ns)))
        return;
    progress->next_ns = clock_monotonic_ns() + REDRAW_NS;
    const struct weir_allowance *left = &scheduler->allowance;
    struct buf line = {0};
    buf_printf(&line, "%zu/%zu done", progress->done, progress->total);
    if (!last)
        put_time_left(&line, progress);
    buf_printf(&line, ", %.1f MB", (double)progress->bytes / 1e6);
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
    fprintf(stderr, "%.*s%s", terminal_columns() - 1, buf_text(&line), last ? "\n" : "");
    progress->drawn = !last;
    buf_fini(&line);
}
