/* Keeps statements in FOLDER as a gateway does, on a simulated clock, and prints what that took as JSON.
 *
 *   statements FOLDER traffic KEYS PER_SECOND   a minute of requests from keys chosen at random
 *   statements FOLDER history KEYS DAYS         for each key, 5,000 requests a day up to 31 January 2027
 *   statements FOLDER models KEYS DAYS          the same, with tokens and money */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "keys/key.h"
#include "statements/counter.h"
#include "statements/flusher.h"
#include "statements/sqlite/store.h"
#include "tool.h"
#include "usage/hashed_event.h"

struct caller_names {
    char account[24], key[KEY_ID_LEN + 1];
    uint64_t hash; /* which usage has worked out for its own counts */
};

struct rig {
    struct caller_names *callers;
    size_t count;
    struct statement_counter counter;
    struct spool *spool;
    struct error error;
    uint32_t day;
};

static void name_caller(struct caller_names *names, size_t number)
{
    snprintf(names->account, sizeof names->account, "account-%zu", number);
    key_id_format((number + 1) * 0x9e3779b97f4a7c15U / 2, names->key);
    names->hash = caller_hash(span_of(names->key), true);
}

static void add(struct rig *rig, const struct caller_names *names, struct statement_entry entry,
                const struct statement_counts *more)
{
    entry.account = span_of(names->account);
    entry.caller = span_of(names->key);
    entry.caller_hash = names->hash;
    struct statement_counts *counts = statement_counter_open(&rig->counter, &entry);
    if (!counts)
        errx(1, "the counter is full");
    statement_counts_add(counts, more);
}

static void save(struct rig *rig)
{
    if (!spool_append(rig->spool, &rig->counter.sums, &rig->error))
        errx(1, "%s", rig->error.text);
    sums_clear(&rig->counter.sums);
}

static void apply(struct rig *rig)
{
    if (!spool_apply(rig->spool, 0, &rig->error))
        errx(1, "%s", rig->error.text);
}

static void add_day(struct rig *rig, uint32_t day, bool metered)
{
    static const struct statement_counts PLAIN = {{5000, 5000}};
    static const struct statement_counts METERED = {{5000, 5000, 0, 0, 9000000, 900000, 30000000, 2000000}};
    const struct statement_entry entry = {day, .model = metered ? SPAN("small-2027") : SPAN(""),
                                          .model_is_priced = true};
    for (size_t number = 0; number < rig->count; number++)
        add(rig, &rig->callers[number], entry, metered ? &METERED : &PLAIN);
    save(rig);
    apply(rig);
}

/* A gateway's counting thread reads its events in order, so the names are laid out before the clock starts.
 */
static void traffic(struct rig *rig, size_t per_second)
{
    const size_t saves = 60 * 1000 / FLUSHER_SAVE_MS, per_save = per_second * FLUSHER_SAVE_MS / 1000;
    struct caller_names *events = must_allocate(per_save, sizeof *events);
    uint64_t count_ns = 0, save_ns = 0;
    add_day(rig, rig->day, false);
    for (size_t turn = 0; turn < saves; turn++) {
        for (size_t at = 0; at < per_save; at++)
            events[at] = rig->callers[(size_t)random() % rig->count];
        const uint64_t began_ns = clock_thread_ns();
        for (size_t at = 0; at < per_save; at++)
            add(rig, &events[at], (struct statement_entry){.day = rig->day},
                &(struct statement_counts){{1, 1}});
        const uint64_t counted_ns = clock_thread_ns();
        save(rig);
        count_ns += counted_ns - began_ns;
        save_ns += clock_thread_ns() - counted_ns;
    }
    const uint64_t began_ns = clock_thread_ns();
    apply(rig);
    const uint64_t apply_ns = clock_thread_ns() - began_ns, requests = saves * per_save;
    printf("{\"counter\": %" PRIu64 ", \"save\": %" PRIu64 ", \"apply\": %" PRIu64 "}\n", count_ns / requests,
           save_ns / requests, apply_ns / requests);
    free(events);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: statements FOLDER traffic|history|models KEYS PER_SECOND|DAYS");
    static struct rig rig;
    rig.count = number_argument(argv[3], 1, 1000000);
    rig.callers = must_allocate(rig.count, sizeof *rig.callers);
    for (size_t number = 0; number < rig.count; number++)
        name_caller(&rig.callers[number], number);
    day_parse(SPAN("2027-01-31"), &rig.day);
    struct statement_store *store = sqlite_statements_new(argv[1], true, &rig.error);
    if (!store || !(rig.spool = spool_new(argv[1], store, true, &rig.error)))
        errx(1, "%s", rig.error.text);
    if (strcmp(argv[2], "traffic") == 0)
        traffic(&rig, number_argument(argv[4], 100, 1000000));
    else
        for (uint32_t days = (uint32_t)number_argument(argv[4], 1, STATEMENT_DAYS); days-- > 0;)
            add_day(&rig, rig.day - days, strcmp(argv[2], "models") == 0);
    spool_free(rig.spool);
    sqlite_statements_free(store);
    return 0;
}
