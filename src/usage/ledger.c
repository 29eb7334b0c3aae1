#include "usage/ledger.h"

#include <stdlib.h>

#include "base/digest.h"
#include "usage/report.h"

enum { PARCEL_BYTES_MOST = 64 << 20, AT_ONCE = 32, CLOCK_STEP_S = 5, LATEST_ENTRY_S = 60 };
enum { SHEET_LEAST_S = 2, LINES_PER_S = 1000 };

/* A closed sheet. */
struct parcel {
    struct list link;
    struct history_page address;
    size_t bytes;
    struct buf pages[HISTORY_SHARDS];
};

static void parcel_free(struct parcel *parcel)
{
    for (size_t shard = 0; parcel && shard < HISTORY_SHARDS; shard++)
        buf_fini(&parcel->pages[shard]);
    free(parcel);
}

static uint64_t sheet_start(uint64_t second)
{
    return second - second % PAGE_SECONDS;
}

static struct history_page sheet_address(const struct usage *usage)
{
    return (struct history_page){.start_s = sheet_start(usage->second), .writer = usage->writer};
}

/* Counting, under the lock */

static void close_sheet(struct usage *usage)
{
    if (sheet_is_empty(usage->sheet))
        return;
    struct parcel *parcel = usage->parcel_bytes < PARCEL_BYTES_MOST ? calloc(1, sizeof *parcel) : NULL;
    if (parcel && sheet_write_all(usage->sheet, parcel->pages)) {
        parcel->address = sheet_address(usage);
        parcel->bytes = sizeof *parcel;
        for (size_t shard = 0; shard < HISTORY_SHARDS; shard++)
            parcel->bytes += parcel->pages[shard].cap;
        usage->parcel_bytes += parcel->bytes;
        list_append(&usage->parcels, &parcel->link);
    } else {
        usage->metrics.lost_requests += usage->sheet_requests;
        parcel_free(parcel);
    }
    sheet_clear(usage->sheet);
    usage->sheet_requests = 0;
    usage->writer++;
}

static void make_room(struct usage *usage)
{
    if (UNLIKELY(sheet_is_full(usage->sheet)))
        close_sheet(usage);
}

/* What is not saved is lost to kill -9, and saving takes time for each line. So a sheet stays open for as
 * long as keeps that under a thousandth of a processor, and never past its step. */
static bool sheet_is_due(const struct usage *usage, uint64_t second)
{
    if (sheet_start(second) != sheet_start(usage->second))
        return true;
    return list_empty(&usage->parcels) && /* or it would only wait, in more memory */
           second >= usage->sheet_began_s + MAX(SHEET_LEAST_S, sheet_lines(usage->sheet) / LINES_PER_S);
}

static void move_to(struct usage *usage, uint64_t second)
{
    journal_end_second(&usage->journal);
    if (sheet_is_due(usage, second))
        close_sheet(usage);
    if (sheet_is_empty(usage->sheet))
        usage->sheet_began_s = second;
    usage->second = second;
    sheet_set_second(usage->sheet, second);
    do
        make_room(usage);
    while (advisor_judge_burst(usage->advisor, second * 1000, &usage->sighter, usage->sheet));
}

static void count_one(struct usage *usage, const struct sighting *sighting)
{
    metrics_count(&usage->metrics, sighting);
    journal_add(&usage->journal, sighting);
    if (sighting->entry->outcome == USAGE_EXEMPT)
        return;
    make_room(usage);
    usage->sheet_requests++;
    sheet_count(usage->sheet, sighting);
    advisor_watch(usage->advisor, sighting, usage->sheet);
}

/* One that is a little late counts in the second under way. One far behind means that the clock was set back.
 */
static bool is_under_way(const struct usage *usage, const struct entry *entry)
{
    const uint64_t second = entry->wall_ms / 1000;
    return second <= usage->second && second + LATEST_ENTRY_S >= usage->second;
}

/* Counts a few entries of the second under way, so that their cache misses overlap. False if none is left. */
static bool count_some(struct usage *usage, struct usage_recorder *recorder)
{
    struct sighting sightings[AT_ONCE];
    size_t count = 0;
    for (; count < AT_ONCE; count++) {
        struct entry *entry = recorder_peek(recorder);
        if (!entry || !is_under_way(usage, entry))
            break;
        recorder->unread = span_skip(recorder->unread, entry->size);
        sighting_init(&sightings[count], entry, &usage->sighter);
        sheet_prefetch_slot(usage->sheet, &sightings[count]);
        advisor_prefetch(usage->advisor, &sightings[count]);
    }
    for (size_t i = 0; i < count; i++)
        sheet_prefetch_line(usage->sheet, &sightings[i]);
    for (size_t i = 0; i < count; i++)
        count_one(usage, &sightings[i]);
    return count == AT_ONCE;
}

/* Counts every worker's share of the second under way, and returns the next second that any has, or 0. */
static uint64_t count_second(struct usage *usage)
{
    uint64_t next = 0;
    LIST_EACH (link, &usage->recorders) {
        struct usage_recorder *recorder = CONTAINER_OF(link, struct usage_recorder, link);
        while (count_some(usage, recorder))
            continue;
        const struct entry *entry = recorder_peek(recorder);
        if (entry && (!next || entry->wall_ms / 1000 < next))
            next = entry->wall_ms / 1000;
    }
    return next;
}

static bool count_recorded(struct usage *usage)
{
    bool any = false;
    LIST_EACH (link, &usage->recorders) {
        struct usage_recorder *recorder = CONTAINER_OF(link, struct usage_recorder, link);
        recorder_take(recorder);
        any |= recorder->unread.len > 0;
    }
    for (uint64_t next = count_second(usage); next; next = count_second(usage))
        move_to(usage, next);
    journal_write_out(&usage->journal);
    return any;
}

static void count_for_worker(struct usage *usage)
{
    pthread_mutex_lock(&usage->lock);
    count_recorded(usage);
    pthread_mutex_unlock(&usage->lock);
}

bool ledger_count(struct usage *usage, uint64_t now_s)
{
    pthread_mutex_lock(&usage->lock);
    const bool any = count_recorded(usage);
    if (now_s > usage->second || now_s + CLOCK_STEP_S < usage->second)
        move_to(usage, now_s);
    pthread_mutex_unlock(&usage->lock);
    return any;
}

/* Saving */

static struct parcel *oldest_parcel(struct usage *usage)
{
    pthread_mutex_lock(&usage->lock);
    struct list *first = list_empty(&usage->parcels) ? NULL : usage->parcels.next;
    pthread_mutex_unlock(&usage->lock);
    return first ? CONTAINER_OF(first, struct parcel, link) : NULL;
}

static bool save_parcel(struct usage *usage, struct parcel *parcel, uint64_t now_s, struct error *error)
{
    struct marks marks;
    if (!archive_marks(usage->history, now_s, &marks, error))
        return false;
    if (parcel->address.start_s <
        marks.summed_s[1]) { /* its minute was summed without it: better late than lost */
        pthread_mutex_lock(&usage->lock);
        parcel->address.start_s = sheet_start(now_s);
        pthread_mutex_unlock(&usage->lock);
    }
    if (!archive_add(usage->history, parcel->address, parcel->pages, error))
        return false;
    pthread_mutex_lock(&usage->lock);
    list_remove(&parcel->link);
    usage->parcel_bytes -= parcel->bytes;
    pthread_mutex_unlock(&usage->lock);
    parcel_free(parcel);
    return true;
}

static bool save_parcels(struct usage *usage, uint64_t now_s, struct error *error)
{
    for (struct parcel *parcel = oldest_parcel(usage); parcel; parcel = oldest_parcel(usage))
        if (!save_parcel(usage, parcel, now_s, error))
            return false;
    return true;
}

bool ledger_save(struct usage *usage, uint64_t now_s)
{
    struct error error;
    const uint64_t minute = (now_s - ARCHIVE_GRACE_S) / 60;
    const bool saved =
        save_parcels(usage, now_s, &error) &&
        (minute == usage->tidied_minute || archive_tidy(usage->history, now_s, usage->extra_s, &error));
    if (saved) {
        usage->tidied_minute = minute;
    } else {
        pthread_mutex_lock(&usage->lock);
        usage->metrics.failed_saves++;
        pthread_mutex_unlock(&usage->lock);
    }
    if (!saved && !usage->failing)
        log_warn("usage is not being saved, and waits in memory: %s", error.text);
    if (saved && usage->failing)
        log_info("usage is being saved again");
    usage->failing = !saved;
    return saved;
}

/* Reading */

static void add_unsaved(struct pile *pile, struct history_range range, struct history_page page,
                        const struct buf *bytes)
{
    page.bytes = buf_span(bytes);
    if (page.start_s >= range.from_s && page.start_s < range.to_s)
        pile_add(pile, &page);
}

bool ledger_gather(struct usage *usage, uint64_t caller, struct history_range range, uint64_t now_s,
                   struct pile *pile, struct error *error)
{
    struct marks marks;
    if (!archive_marks(usage->history, now_s, &marks, error))
        return false;
    struct buf open = {0};
    pthread_mutex_lock(&usage->lock);
    count_recorded(usage);
    sheet_write_one(usage->sheet, caller, &open);
    add_unsaved(pile, range, sheet_address(usage), &open);
    LIST_EACH (link, &usage->parcels) {
        const struct parcel *parcel = CONTAINER_OF(link, struct parcel, link);
        add_unsaved(pile, range, parcel->address, &parcel->pages[range.shard]);
    }
    pthread_mutex_unlock(&usage->lock);
    buf_fini(&open);
    return archive_read(usage->history, &marks, range, pile, error);
}

void usage_metrics(struct usage *usage, const struct limits *in_force, struct buf *out)
{
    pthread_mutex_lock(&usage->lock);
    count_recorded(usage);
    metrics_write(&usage->metrics, in_force, out);
    pthread_mutex_unlock(&usage->lock);
}

/* Life cycle */

static void release(struct usage *usage)
{
    LIST_EACH (link, &usage->recorders)
        recorder_free(CONTAINER_OF(link, struct usage_recorder, link));
    LIST_EACH (link, &usage->parcels)
        parcel_free(CONTAINER_OF(link, struct parcel, link));
    metrics_fini(&usage->metrics);
    journal_fini(&usage->journal);
    advisor_free(usage->advisor);
    sheet_free(usage->sheet);
    buf_fini(&usage->sighter.scratch);
    pthread_mutex_destroy(&usage->lock);
    free(usage);
}

struct usage *ledger_new(struct history *history, const struct keyring *keyring, struct error *error)
{
    uint64_t random[2];
    struct usage *usage = random_fill(random, sizeof random) ? calloc(1, sizeof *usage) : NULL;
    if (usage) {
        pthread_mutex_init(&usage->lock, NULL);
        list_init(&usage->recorders);
        list_init(&usage->parcels);
        usage->history = history;
        usage->sighter.seed = usage->sighter.censor.seed = random[0];
        usage->sighter.censor.keyring = keyring;
        usage->writer = random[1] / 4 + 1;
        usage->sheet = sheet_new(random[0]);
        usage->advisor = advisor_new();
        if (usage->sheet && usage->advisor)
            return usage;
        release(usage);
    }
    error_format(error, "cannot start counting usage: out of memory or randomness");
    return NULL;
}

void ledger_free(struct usage *usage, uint64_t now_s)
{
    count_recorded(usage);
    journal_end_second(&usage->journal);
    close_sheet(usage);
    struct error error;
    if (!save_parcels(usage, now_s, &error))
        log_error("the latest usage is lost: %s", error.text);
    release(usage);
}

void usage_log_to(struct usage *usage, struct log *refusals, struct log *access)
{
    pthread_mutex_lock(&usage->lock);
    count_recorded(usage);
    journal_end_second(&usage->journal);
    usage->journal.refusals = refusals;
    usage->journal.access = access;
    pthread_mutex_unlock(&usage->lock);
}

struct usage_recorder *usage_recorder_new(struct usage *usage)
{
    struct usage_recorder *recorder = recorder_new(usage, count_for_worker);
    if (recorder) {
        pthread_mutex_lock(&usage->lock);
        list_append(&usage->recorders, &recorder->link);
        pthread_mutex_unlock(&usage->lock);
    }
    return recorder;
}
