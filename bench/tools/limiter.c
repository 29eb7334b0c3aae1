/* libweir alone, with the two default budgets. Prints its figures as JSON.
 *
 *     bench_limiter CALLERS DECISIONS FOLDER
 *
 * Each caller is seen once, which gives the memory and the longest pauses; then DECISIONS are made for
 * callers at random, with and without prefetching; then the table is saved in FOLDER, loaded and swept. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "budgets/journal/journal.h"
#include "limiter/snapshot.h"
#include "tool.h"

enum { AHEAD = 8 };

static struct weir_limiter *limiter;
static struct weir_charge charges[2] = {{.cost = 1}, {.cost = 1}};
static struct weir_time now;

static uint64_t resident_bytes(void)
{
    char text[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file || !fgets(text, sizeof text, file) || !strchr(text, ' '))
        err(1, "/proc/self/statm");
    fclose(file);
    return strtoul(strchr(text, ' '), NULL, 10) * (uint64_t)getpagesize();
}

/* Processor time, so that other programs do not show up as pauses of ours. */
static uint64_t cpu_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static void lap(uint64_t *since_ns, uint64_t *longest_ns)
{
    const uint64_t now_ns = cpu_ns();
    *longest_ns = MAX(*longest_ns, now_ns - *since_ns);
    *since_ns = now_ns;
}

static uint64_t subject_of(uint64_t caller)
{
    return weir_subject(limiter, &caller, sizeof caller);
}

static void admit(uint64_t subject, uint64_t step_ns)
{
    now.steady_ns += step_ns;
    charges[0].subject = charges[1].subject = subject;
    if (!weir_decide(limiter, charges, 2, now).allowed)
        errx(1, "a caller within its limits was refused");
}

static void see_each_once(uint64_t callers)
{
    const uint64_t resident = resident_bytes();
    uint64_t since_ns = cpu_ns();
    uint64_t longest_ns = 0;
    for (uint64_t i = 0; i < callers; i++) {
        admit(subject_of(i), 1000);
        if (i % 32 == 0)
            lap(&since_ns, &longest_ns);
    }
    printf("\"bytes/caller\": %.1f, ", (double)(resident_bytes() - resident) / (double)callers);
    printf("\"longest growth ms\": %.2f, ", (double)longest_ns / 1e6);
}

/* The clock moves so that a caller comes every 2 s, or with many callers by a microsecond a decision. */
static void decide(const char *measure, uint64_t callers, uint64_t decisions, bool prefetch)
{
    const uint64_t step_ns = MAX(2 * NS_PER_S / callers, 1000);
    uint64_t coming[AHEAD];
    uint64_t random = decisions + prefetch;
    const uint64_t start_ns = cpu_ns();

    for (uint64_t i = 0; i < decisions + AHEAD; i++) {
        if (i >= AHEAD)
            admit(coming[i % AHEAD], step_ns);
        random = random * 6364136223846793005U + 1442695040888963407U;
        coming[i % AHEAD] = subject_of((random >> 32) * callers >> 32);
        if (prefetch)
            weir_prefetch(limiter, coming[i % AHEAD]);
    }
    printf("\"%s\": %.0f, ", measure, (double)decisions * 1e9 / (double)(cpu_ns() - start_ns));
}

static void time_upkeep(void)
{
    struct buf out = {0};
    uint64_t since_ns = cpu_ns();
    uint64_t saving_ns = 0;
    uint64_t expiry_ns = 0;
    for (size_t part = 0; part < WEIR_PARTS; part++) {
        buf_clear(&out);
        snapshot_add_part(&(struct snapshot){.limiter = limiter, .out = &out}, part);
        lap(&since_ns, &saving_ns);
        weir_expire(limiter, (struct weir_time){now.steady_ns + 7200 * NS_PER_S, now.wall_ns});
        lap(&since_ns, &expiry_ns);
    }
    buf_fini(&out);
    printf("\"longest saving ms\": %.2f, \"longest expiry ms\": %.2f", (double)saving_ns / 1e6,
           (double)expiry_ns / 1e6);
}

static void time_restart(const char *path)
{
    struct error error;
    struct folder folder;
    struct journal *journal =
        folder_open(&folder, path, &error) ? journal_new(&folder, limiter, &error) : NULL;
    bool ok = journal;
    while (ok && journal_is_compacting(journal))
        ok = journal_save(journal, &error);

    const uint64_t start_ns = cpu_ns();
    struct weir_limiter *loaded = ok ? journal_load(&folder, JOURNAL_TO_READ, &error) : NULL;
    if (!loaded)
        errx(1, "%s", error.text);
    printf("\"loading s\": %.3f, ", (double)(cpu_ns() - start_ns) / 1e9);
    if (weir_limiter_stats(loaded).subjects != weir_limiter_stats(limiter).subjects)
        errx(1, "callers were lost on the way through the disk");
    weir_limiter_free(loaded);
    journal_free(journal);
    folder_close(&folder);
}

static void *do_nothing(void *nothing)
{
    return nothing;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: bench_limiter CALLERS DECISIONS FOLDER");
    const uint64_t callers = number_argument(argv[1], 1, 100000000);
    const uint64_t decisions = number_argument(argv[2], 1, 1000000000);

    /* The C library's locks are cheaper until a process has had a second thread. */
    pthread_t thread;
    if (pthread_create(&thread, NULL, do_nothing, NULL) != 0 || pthread_join(thread, NULL) != 0)
        errx(1, "cannot start a thread");

    now = weir_now();
    if (!(limiter = weir_limiter_new(NULL)))
        err(1, "weir_limiter_new");
    charges[0].rule = weir_rule(
        limiter, &(struct weir_limit){
                     .name = "second", .kind = WEIR_TOKEN_BUCKET, .count = 10, .period_ns = NS_PER_S});
    charges[1].rule = weir_rule(limiter, &(struct weir_limit){.name = "hour",
                                                              .kind = WEIR_SLIDING_WINDOW,
                                                              .count = 10000,
                                                              .period_ns = 3600 * NS_PER_S});

    printf("{");
    see_each_once(callers);
    decide("decisions/s", callers, decisions, false);
    decide("decisions/s with prefetch", callers, decisions, true);
    time_restart(argv[3]);
    time_upkeep();
    puts("}");
    weir_limiter_free(limiter);
    return 0;
}
