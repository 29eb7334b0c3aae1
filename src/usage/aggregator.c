#include "usage/aggregator.h"

#include <stdlib.h>

#include "base/digest.h"
#include "usage/report.h"

enum { PENDING_BYTES_MOST = 64 << 20, AT_ONCE = 32, CLOCK_STEP_S = 5, LATEST_EVENT_S = 60 };
enum { FLUSH_LEAST_S = 2, ROWS_PER_S = 1000 };

/* The pages that were written from the counters when they were last cleared. */
struct pending_save {
    struct list link;
    struct history_page address;
    size_t bytes;
    struct buf pages[HISTORY_SHARDS];
};

static void pending_free(struct pending_save *pending)
{
    for (size_t shard = 0; pending && shard < HISTORY_SHARDS; shard++)
        buf_fini(&pending->pages[shard]);
    free(pending);
}

static uint64_t page_start(uint64_t second)
{
    return second - second % PAGE_SECONDS;
}

static struct history_page open_address(const struct usage *usage)
{
    return (struct history_page){.start_s = page_start(usage->second), .writer = usage->writer};
}

/* Counting, under the lock */

static void flush_counters(struct usage *usage)
{
    LOCK_ASSERT_HELD(&usage->lock);
    if (counters_rows(usage->counters) == 0)
        return;
    struct pending_save *pending =
        usage->pending_bytes < PENDING_BYTES_MOST ? calloc(1, sizeof *pending) : NULL;
    if (pending && counters_write_all(usage->counters, pending->pages)) {
        pending->address = open_address(usage);
        pending->bytes = sizeof *pending;
        for (size_t shard = 0; shard < HISTORY_SHARDS; shard++)
            pending->bytes += pending->pages[shard].cap;
        usage->pending_bytes += pending->bytes;
        list_append(&usage->pending, &pending->link);
    } else {
        usage->metrics.lost_requests += usage->requests;
        pending_free(pending);
    }
    counters_clear(usage->counters);
    usage->requests = 0;
    usage->writer++;
}

static void make_room(struct usage *usage)
{
    if (UNLIKELY(counters_is_full(usage->counters)))
        flush_counters(usage);
}

/* kill -9 loses what is not saved, but saving takes time for each row. So the counters are flushed as often
 * as costs a thousandth of a processor, and at least for each page of ten seconds. */
static bool is_time_to_flush(const struct usage *usage, uint64_t second)
{
    if (page_start(second) != page_start(usage->second))
        return true;
    if (!list_empty(&usage->pending)) /* the saver is behind, so more pages would only take memory */
        return false;
    return second >= usage->began_s + MAX(FLUSH_LEAST_S, counters_rows(usage->counters) / ROWS_PER_S);
}

static void move_to(struct usage *usage, uint64_t second)
{
    request_log_end_second(&usage->request_log);
    if (is_time_to_flush(usage, second))
        flush_counters(usage);
    if (counters_rows(usage->counters) == 0)
        usage->began_s = second;
    usage->second = second;
    counters_set_second(usage->counters, second);
    do
        make_room(usage);
    while (advisor_judge_burst(usage->advisor, second * 1000, &usage->hasher, usage->counters));
}

/* `counts` is NULL if statements had no room. */
static void count_amounts(struct usage *usage, struct statement_counts *counts, struct span model,
                          const struct usage_amounts *amounts)
{
    const struct statement_counts more = {.of = {[COUNT_OVERAGE] = amounts->overage,
                                                 [COUNT_INPUT_TOKENS] = amounts->input_tokens,
                                                 [COUNT_OUTPUT_TOKENS] = amounts->output_tokens,
                                                 [COUNT_MONEY] = amounts->money,
                                                 [COUNT_CACHED_TOKENS] = amounts->cached_tokens,
                                                 [COUNT_OVERAGE_MONEY] = amounts->overage_money}};
    if (counts)
        statement_counts_add(counts, &more);
    usage->metrics.overage += amounts->overage;
    usage->metrics.overage_money += amounts->overage_money;
    if (amounts->input_tokens || amounts->output_tokens)
        metrics_count_tokens(&usage->metrics, model, amounts);
}

static void count_for_statement(struct usage *usage, const struct hashed_event *event)
{
    const struct packed_event *packed = event->packed;
    const struct usage_amounts amounts = event_amounts(event);
    struct statement_entry entry = {
        .day = packed->day,
        .account = event->texts[EVENT_ACCOUNT],
        .caller = event->texts[EVENT_CALLER],
        .model = event->texts[EVENT_MODEL],
        .model_is_priced = packed->model_is_priced,
        .has_tokens = amounts.input_tokens || amounts.output_tokens,
    };
    char account[UINT8_MAX];
    if (packed->caller_kind == USAGE_KEY) {
        entry.caller_hash = event->caller;
    } else if (packed->caller_kind == USAGE_ADDRESS || packed->caller_kind == USAGE_CREDENTIAL) {
        entry.caller = SPAN(ANONYMOUS_CALLERS);
        entry.caller_hash = 1;
    } else if (packed->caller_kind == USAGE_SUBJECT) { /* an application may name an account by a key */
        put_span(account, entry.account);
        redact_keys(usage->hasher.redactor.keyring, account, entry.account.len);
        entry.account.ptr = account;
    }
    struct statement_counts *counts = statement_counter_open(&usage->statement_counter, &entry);
    if (!counts) {
        usage->metrics.unbilled_requests++;
    } else if (packed->is_served) {
        counts->of[COUNT_REQUESTS]++;
        statement_count_add(counts, COUNT_UNITS, packed->cost);
    } else {
        counts->of[COUNT_REFUSALS] += packed->is_refused;
    }
    if (packed->has_amounts)
        count_amounts(usage, counts, entry.model, &amounts);
}

static void count_one(struct usage *usage, const struct hashed_event *event)
{
    if (event->packed->is_served || event->packed->is_refused || event->packed->stands_alone)
        count_for_statement(usage, event);
    if (event->packed->stands_alone)
        return;
    metrics_count(&usage->metrics, event);
    request_log_add(&usage->request_log, event);
    if (event->packed->outcome == USAGE_EXEMPT)
        return;
    make_room(usage);
    usage->requests++;
    counters_count(usage->counters, event);
    advisor_watch(usage->advisor, event, usage->counters);
}

/* A late event counts in the second under way, unless it is so late that the clock must have been set back.
 */
static bool is_under_way(const struct usage *usage, const struct packed_event *packed)
{
    const uint64_t second = packed->wall_ms / 1000;
    return second <= usage->second && second + LATEST_EVENT_S >= usage->second;
}

/* Counts a few events of the second under way, so that their cache misses overlap. False if none is left. */
static bool count_some(struct usage *usage, struct usage_recorder *recorder)
{
    struct hashed_event events[AT_ONCE];
    size_t count = 0;
    for (; count < AT_ONCE; count++) {
        struct packed_event *packed = recorder_peek(recorder);
        if (!packed || !is_under_way(usage, packed))
            break;
        recorder->unread = span_skip(recorder->unread, packed->size);
        hashed_event_init(&events[count], packed, &usage->hasher);
        counters_prefetch_slot(usage->counters, &events[count]);
        advisor_prefetch(usage->advisor, &events[count]);
    }
    for (size_t i = 0; i < count; i++)
        counters_prefetch_row(usage->counters, &events[i]);
    for (size_t i = 0; i < count; i++)
        count_one(usage, &events[i]);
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
        const struct packed_event *packed = recorder_peek(recorder);
        if (packed && (!next || packed->wall_ms / 1000 < next))
            next = packed->wall_ms / 1000;
    }
    return next;
}

static bool count_recorded(struct usage *usage)
{
    LOCK_ASSERT_HELD(&usage->lock);
    bool any = false;
    LIST_EACH (link, &usage->recorders) {
        struct usage_recorder *recorder = CONTAINER_OF(link, struct usage_recorder, link);
        recorder_take(recorder);
        any |= recorder->unread.len > 0;
    }
    for (uint64_t next = count_second(usage); next; next = count_second(usage))
        move_to(usage, next);
    request_log_write_out(&usage->request_log);
    return any;
}

static void count_for_worker(struct usage *usage)
{
    lock_take(&usage->lock);
    count_recorded(usage);
    lock_release(&usage->lock);
}

bool aggregator_count(struct usage *usage, uint64_t now_s)
{
    lock_take(&usage->lock);
    const bool any = count_recorded(usage);
    if (now_s > usage->second || now_s + CLOCK_STEP_S < usage->second)
        move_to(usage, now_s);
    lock_release(&usage->lock);
    return any;
}

/* Saving */

uint64_t aggregator_flush(struct usage *usage)
{
    lock_take(&usage->lock);
    count_recorded(usage);
    flush_counters(usage);
    const uint64_t mark = usage->writer;
    lock_release(&usage->lock);
    return mark;
}

bool aggregator_has_saved(struct usage *usage, uint64_t mark)
{
    lock_take(&usage->lock);
    const bool saved = list_empty(&usage->pending) ||
                       CONTAINER_OF(usage->pending.next, struct pending_save, link)->address.writer >= mark;
    lock_release(&usage->lock);
    return saved;
}

static struct pending_save *oldest_pending(struct usage *usage)
{
    lock_take(&usage->lock);
    struct list *first = list_empty(&usage->pending) ? NULL : usage->pending.next;
    lock_release(&usage->lock);
    return first ? CONTAINER_OF(first, struct pending_save, link) : NULL;
}

static bool save_pending(struct usage *usage, struct pending_save *pending, uint64_t now_s,
                         struct error *error)
{
    struct watermarks marks;
    if (!archive_watermarks(usage->history, now_s, &marks, error))
        return false;
    /* If its minute has been summed without it, nobody would read it there. It is counted as of now instead.
     */
    if (pending->address.start_s < marks.summed_s[1]) {
        lock_take(&usage->lock);
        pending->address.start_s = page_start(now_s);
        lock_release(&usage->lock);
    }
    if (!archive_add(usage->history, pending->address, pending->pages, error))
        return false;
    lock_take(&usage->lock);
    assert(usage->pending.next == &pending->link && usage->pending_bytes >= pending->bytes);
    list_remove(&pending->link);
    usage->pending_bytes -= pending->bytes;
    lock_release(&usage->lock);
    pending_free(pending);
    return true;
}

static bool save_all_pending(struct usage *usage, uint64_t now_s, struct error *error)
{
    for (struct pending_save *pending = oldest_pending(usage); pending; pending = oldest_pending(usage))
        if (!save_pending(usage, pending, now_s, error))
            return false;
    return true;
}

bool aggregator_save(struct usage *usage, uint64_t now_s)
{
    struct error error;
    const uint64_t minute = (now_s - ARCHIVE_GRACE_S) / 60;
    bool saved = save_all_pending(usage, now_s, &error);
    if (saved && minute != usage->rolled_up_minute)
        saved = archive_roll_up(usage->history, now_s, usage->extra_s, &error);
    if (saved) {
        usage->rolled_up_minute = minute;
        if (usage->failing)
            log_info("usage is being saved again");
    } else {
        lock_take(&usage->lock);
        usage->metrics.failed_saves++;
        lock_release(&usage->lock);
        if (!usage->failing)
            log_warn("usage is not being saved, and waits in memory: %s", error.text);
    }
    usage->failing = !saved;
    return saved;
}

/* Reading */

static void add_unsaved(struct page_set *set, struct history_range range, struct history_page page,
                        const struct buf *bytes)
{
    page.bytes = buf_span(bytes);
    if (page.start_s >= range.from_s && page.start_s < range.to_s)
        page_set_add(set, &page);
}

bool aggregator_gather(struct usage *usage, uint64_t caller, struct history_range range, uint64_t now_s,
                       struct page_set *set, struct error *error)
{
    struct watermarks marks;
    if (!archive_watermarks(usage->history, now_s, &marks, error))
        return false;
    struct buf open = {0};
    lock_take(&usage->lock);
    count_recorded(usage);
    counters_write_one(usage->counters, caller, &open);
    add_unsaved(set, range, open_address(usage), &open);
    LIST_EACH (link, &usage->pending) {
        const struct pending_save *pending = CONTAINER_OF(link, struct pending_save, link);
        add_unsaved(set, range, pending->address, &pending->pages[range.shard]);
    }
    lock_release(&usage->lock);
    buf_fini(&open);
    return archive_read(usage->history, &marks, range, set, error);
}

void usage_take_statements(void *context, struct sums *sums)
{
    struct usage *usage = context;
    const struct sums empty = *sums;
    lock_take(&usage->lock);
    count_recorded(usage);
    *sums = usage->statement_counter.sums;
    usage->statement_counter.sums = empty;
    lock_release(&usage->lock);
}

void usage_metrics(struct usage *usage, const struct limits *in_force, struct buf *out)
{
    lock_take(&usage->lock);
    count_recorded(usage);
    metrics_write(&usage->metrics, in_force, out);
    lock_release(&usage->lock);
}

struct series_numbers *usage_number_series(struct usage *usage, const struct config *config)
{
    lock_take(&usage->lock);
    struct series_numbers *numbers = labels_number(usage->metrics.labels, config);
    lock_release(&usage->lock);
    return numbers;
}

/* Life cycle */

static void release(struct usage *usage)
{
    LIST_EACH (link, &usage->recorders)
        recorder_free(CONTAINER_OF(link, struct usage_recorder, link));
    LIST_EACH (link, &usage->pending)
        pending_free(CONTAINER_OF(link, struct pending_save, link));
    metrics_fini(&usage->metrics);
    statement_counter_fini(&usage->statement_counter);
    request_log_fini(&usage->request_log);
    advisor_free(usage->advisor);
    counters_free(usage->counters);
    buf_fini(&usage->hasher.scratch);
    lock_fini(&usage->lock);
    free(usage);
}

struct usage *aggregator_new(struct history *history, const struct keyring *keyring, struct error *error)
{
    uint64_t random[2];
    struct usage *usage = random_fill(random, sizeof random) ? calloc(1, sizeof *usage) : NULL;
    if (usage) {
        lock_init(&usage->lock, LOCK_USAGE);
        list_init(&usage->recorders);
        list_init(&usage->pending);
        usage->history = history;
        usage->hasher.seed = usage->hasher.redactor.seed = random[0];
        usage->hasher.redactor.keyring = keyring;
        usage->writer = random[1] / 4 + 1;
        usage->counters = counters_new(random[0]);
        usage->advisor = advisor_new();
        if (usage->counters && usage->advisor)
            return usage;
        release(usage);
    }
    error_format(error, "cannot start counting usage: out of memory or randomness");
    return NULL;
}

void aggregator_free(struct usage *usage, uint64_t now_s)
{
    lock_take(&usage->lock);
    count_recorded(usage);
    request_log_end_second(&usage->request_log);
    flush_counters(usage);
    lock_release(&usage->lock);
    struct error error;
    if (!save_all_pending(usage, now_s, &error))
        log_error("the latest usage is lost: %s", error.text);
    release(usage);
}

void usage_log_to(struct usage *usage, struct log *refusals, struct log *access)
{
    lock_take(&usage->lock);
    count_recorded(usage);
    request_log_end_second(&usage->request_log);
    usage->request_log.refusals = refusals;
    usage->request_log.access = access;
    lock_release(&usage->lock);
}

struct usage_recorder *usage_recorder_new(struct usage *usage)
{
    struct usage_recorder *recorder = recorder_new(usage, count_for_worker);
    if (recorder) {
        lock_take(&usage->lock);
        list_append(&usage->recorders, &recorder->link);
        lock_release(&usage->lock);
    }
    return recorder;
}
