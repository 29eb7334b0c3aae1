/* Everything counted is a row, found through one hash index. The gateway has a row for each endpoint, call
 * site and caller. Each caller also has a chain of rows of its own. Most callers use one endpoint from one
 * call site, and need no chain: the caller's row, which is one cache line, has the counts of all three. */
#include "usage/counters.h"

#include "base/hash.h"
#include <stdlib.h>

#include "usage/bucket_sort.h"
#include <assert.h>

enum {
    ROWS_MOST = 1 << 18,
    ROWS_SPARE = 32 + 2 * USAGE_CHARGES_MOST,
    NAME_BYTES_MOST = 8 << 20,
    SLOTS_LEAST = 1 << 10,
    SLOTS_MOST = 2 * ROWS_MOST,
};
enum { NONE = 0, SEVERAL = UINT32_MAX }; /* in place of a row's number */

struct counter {
    uint64_t units;
    uint32_t requests[USAGE_EXEMPT];  /* by outcome; exempt requests are not counted */
    uint32_t peak, second, in_second; /* the latest second with a request, and how many it has had */
};

struct row {
    _Alignas(64) uint64_t key;
    struct counter counter;
    uint32_t name; /* its offset in `names` */
    uint32_t next; /* in a caller's chain, which starts at the caller */
    union {
        uint32_t sole[2]; /* a caller's only endpoint and only call site, by enum top_kind */
        uint64_t measure; /* of advice, a budget or spending */
    };
    uint32_t spent_until_s; /* when a caller's or a budget's `spent_permille` lapses */
    uint32_t name_len : 16, spent_permille : 10, kind : 4, chained : 1;
    uint32_t shared : 1; /* of spending: the budget is not the caller's alone */
};

struct counters {
    struct row *rows; /* from 1 */
    uint32_t *slots;  /* row numbers; at most half are in use */
    uint32_t row_end, slot_mask;
    uint64_t multiplier; /* random and odd, since callers' hashes have no seed of their own */
    struct buf names;
    uint32_t second;
    struct counter total;
    uint64_t seconds[PAGE_SECONDS];
};

struct counters *counters_new(uint64_t seed)
{
    struct counters *counters = malloc(sizeof *counters);
    if (!counters)
        return NULL;
    *counters = (struct counters){.rows = aligned_alloc(_Alignof(struct row), ROWS_MOST * sizeof(struct row)),
                                  .slots = calloc(SLOTS_MOST, sizeof *counters->slots),
                                  .row_end = 1,
                                  .slot_mask = SLOTS_LEAST - 1,
                                  .multiplier = seed | 1};
    if (counters->rows && counters->slots)
        return counters;
    counters_free(counters);
    return NULL;
}

void counters_free(struct counters *counters)
{
    if (!counters)
        return;
    buf_fini(&counters->names);
    free(counters->slots);
    free(counters->rows);
    free(counters);
}

void counters_clear(struct counters *counters)
{
    memset(counters->slots, 0, (counters->slot_mask + 1) * sizeof *counters->slots);
    if (counters->slot_mask >= SLOTS_LEAST && counters->row_end < counters->slot_mask / 16)
        counters->slot_mask /= 2;
    counters->row_end = 1;
    counters->total = (struct counter){0};
    memset(counters->seconds, 0, sizeof counters->seconds);
    buf_clear(&counters->names);
}

size_t counters_rows(const struct counters *counters)
{
    return counters->row_end - 1;
}

bool counters_is_full(const struct counters *counters)
{
    return counters->row_end > ROWS_MOST - ROWS_SPARE || counters->names.len > NAME_BYTES_MOST;
}

void counters_set_second(struct counters *counters, uint64_t second)
{
    counters->second = (uint32_t)second;
}

/* Finding rows */

/* Multiply-shift hashing. The shift leaves as many bits as SLOTS_MOST needs. */
static uint32_t home_of(const struct counters *counters, uint64_t key)
{
    return (uint32_t)(key * counters->multiplier >> (64 - __builtin_ctz(SLOTS_MOST))) & counters->slot_mask;
}

/* The slot that has `key`, or the free one where it belongs. */
static inline uint32_t *slot_of(const struct counters *counters, uint64_t key)
{
    uint32_t at = home_of(counters, key);
    while (counters->slots[at] != NONE && counters->rows[counters->slots[at]].key != key)
        at = (at + 1) & counters->slot_mask;
    return &counters->slots[at];
}

static void grow_index(struct counters *counters)
{
    memset(counters->slots, 0, (counters->slot_mask + 1) * sizeof *counters->slots);
    counters->slot_mask = counters->slot_mask * 2 + 1;
    for (uint32_t number = 1; number < counters->row_end; number++)
        *slot_of(counters, counters->rows[number].key) = number;
}

/* Adds a row without a name. If it has an `owner`, it joins that caller's chain. */
static struct row *add_row(struct counters *counters, uint32_t *slot, uint64_t key, enum top_kind kind,
                           struct row *owner)
{
    assert(counters->row_end < ROWS_MOST); /* see counters_is_full */
    struct row *row = &counters->rows[counters->row_end];
    *row = (struct row){.key = key, .kind = kind, .chained = owner != NULL};
    *slot = counters->row_end++;
    if (owner) {
        row->next = owner->next;
        owner->next = *slot;
    }
    if (counters->row_end > counters->slot_mask / 4 && counters->slot_mask + 1 < SLOTS_MOST)
        grow_index(counters);
    return row;
}

static inline struct row *row_of(struct counters *counters, uint64_t key, enum top_kind kind,
                                 struct row *owner)
{
    uint32_t *slot = slot_of(counters, key);
    return UNLIKELY(*slot == NONE) ? add_row(counters, slot, key, kind, owner) : &counters->rows[*slot];
}

/* Gives a row what was added to `names` from offset `start`. */
static void end_name(struct counters *counters, struct row *row, size_t start)
{
    row->name = (uint32_t)start;
    row->name_len = (uint16_t)(counters->names.len - start);
}

static inline struct row *gateway_row(struct counters *counters, uint64_t key, enum top_kind kind,
                                      event_namer *name, const struct hashed_event *event)
{
    struct row *row = row_of(counters, key, kind, NULL);
    if (!row->name_len) {
        const size_t start = counters->names.len;
        name(&counters->names, event);
        end_name(counters, row, start);
    }
    return row;
}

static inline struct row *caller_row(struct counters *counters, const struct hashed_event *event)
{
    return gateway_row(counters, event->caller, TOP_CALLERS, event_add_caller, event);
}

/* The row that counts one caller's part of an endpoint or a call site. */
static struct row *share_of(struct counters *counters, struct row *caller, const struct row *shared)
{
    struct row *row = row_of(counters, hash_pair(caller->key, shared->key), shared->kind, caller);
    row->name = shared->name;
    row->name_len = shared->name_len;
    return row;
}

void counters_prefetch_slot(const struct counters *counters, const struct hashed_event *event)
{
    __builtin_prefetch(&counters->slots[home_of(counters, event->caller)]);
}

void counters_prefetch_row(const struct counters *counters, const struct hashed_event *event)
{
    __builtin_prefetch(&counters->rows[counters->slots[home_of(counters, event->caller)]]);
}

/* Counting */

static inline void counter_add(struct counter *counter, uint32_t second, const struct packed_event *packed)
{
    counter->requests[packed->outcome]++;
    counter->units += packed->cost;
    counter->in_second = counter->second == second ? counter->in_second + 1 : 1;
    counter->second = second;
    counter->peak = MAX(counter->peak, counter->in_second);
}

/* Counts an endpoint or a call site, before the caller's own counter has counted the request. */
static inline void count_shared(struct counters *counters, struct row *caller, struct row *shared,
                                const struct packed_event *packed)
{
    counter_add(&shared->counter, counters->second, packed);
    const uint32_t number = (uint32_t)(shared - counters->rows);
    uint32_t *sole = &caller->sole[shared->kind];
    if (*sole == NONE || *sole == number) {
        *sole = number;
        return;
    }
    if (*sole != SEVERAL) /* until now, the caller's counts were also those of its only one */
        share_of(counters, caller, &counters->rows[*sole])->counter = caller->counter;
    *sole = SEVERAL;
    counter_add(&share_of(counters, caller, shared)->counter, counters->second, packed);
}

static void add_field(struct buf *names, event_namer *field, const struct hashed_event *event)
{
    buf_add_char(names, NAME_SEPARATOR);
    field(names, event);
}

static uint64_t place_of(const struct hashed_event *event)
{
    return hash_pair(event->endpoint, event->call_site);
}

static void count_refusal(struct counters *counters, struct row *caller, const struct hashed_event *event)
{
    const enum top_kind kind = event->packed->outcome == USAGE_REFUSED ? TOP_REFUSALS : TOP_SHADOW;
    const uint64_t what = hash_pair(event->limit + kind, event->address);
    struct row *row =
        row_of(counters, hash_pair(hash_pair(caller->key, what), place_of(event)), kind, caller);
    if (!row->name_len) {
        const size_t start = counters->names.len;
        event_add_caller(&counters->names, event);
        add_field(&counters->names, event_add_limit, event);
        add_field(&counters->names, event_add_endpoint, event);
        add_field(&counters->names, event_add_call_site, event);
        add_field(&counters->names, event_add_address, event);
        end_name(counters, row, start);
    }
    counter_add(&row->counter, counters->second, event->packed);
}

static void add_number(struct buf *names, uint64_t number)
{
    buf_add_char(names, NAME_SEPARATOR);
    buf_add_u64(names, number);
}

static void begin_budget_name(struct buf *names, const struct hashed_event *event,
                              const struct usage_charge *charge)
{
    event_add_caller(names, event);
    buf_add_char(names, NAME_SEPARATOR);
    buf_add(names, span_of(charge->budget));
    add_number(names, charge->subject);
}

static void count_budget(struct counters *counters, struct row *caller, uint64_t budget,
                         const struct hashed_event *event, const struct usage_charge *charge)
{
    /* A user's account is only in their tokens, so it cannot be looked up later. */
    const struct span account =
        event->packed->caller_kind == USAGE_USER ? event->texts[EVENT_ACCOUNT] : (struct span){0};
    if (account.len)
        budget = hash_span(account, budget);
    struct row *row = row_of(counters, hash_pair(budget + charge->stamp, charge->cost), TOP_BUDGETS, caller);
    if (!row->name_len) {
        const size_t start = counters->names.len;
        begin_budget_name(&counters->names, event, charge);
        add_number(&counters->names, charge->stamp);
        add_number(&counters->names, charge->cost);
        if (charge->by_address)
            add_field(&counters->names, event_add_network, event);
        else if (account.len)
            buf_add_char(&counters->names, NAME_SEPARATOR);
        if (account.len) {
            buf_add_char(&counters->names, NAME_SEPARATOR);
            buf_add(&counters->names, account);
        }
        end_name(counters, row, start);
    }
    row->counter.requests[charge->refused ? USAGE_REFUSED : USAGE_ADMITTED]++;
    row->counter.peak = MAX(row->counter.peak, charge->spent_permille);
    row->counter.second = counters->second;
    row->measure = MAX(row->measure, charge->wall_us);
    row->spent_until_s = MAX(row->spent_until_s, counters->second + charge->lapse_s);
}

static void count_spending(struct counters *counters, struct row *caller, uint64_t budget,
                           const struct hashed_event *event, const struct usage_charge *charge)
{
    struct row *row = row_of(counters, hash_pair(budget, place_of(event)), TOP_SPENDING, caller);
    if (!row->name_len) {
        const size_t start = counters->names.len;
        begin_budget_name(&counters->names, event, charge);
        add_field(&counters->names, event_add_endpoint, event);
        add_field(&counters->names, event_add_call_site, event);
        end_name(counters, row, start);
    }
    row->counter.requests[USAGE_ADMITTED]++;
    row->counter.units += charge->spent;
    row->counter.second = counters->second;
    row->measure = charge->size;
    row->shared = charge->shared;
}

static void count_charges(struct counters *counters, struct row *caller, const struct hashed_event *event)
{
    const struct usage_charge *charges = event_charges(event->packed);
    for (const struct usage_charge *charge = charges; charge < charges + event->packed->charge_count;
         charge++) {
        const uint64_t budget = hash_pair(hash_pair(caller->key, (uintptr_t)charge->budget), charge->subject);
        count_budget(counters, caller, budget, event, charge);
        if (charge->spent && !charge->by_all_traffic)
            count_spending(counters, caller, budget, event, charge);
    }
}

void counters_count(struct counters *counters, const struct hashed_event *event)
{
    const struct packed_event *packed = event->packed;
    assert(packed->outcome < USAGE_EXEMPT);
    struct row *caller = caller_row(counters, event);
    count_shared(counters, caller,
                 gateway_row(counters, event->endpoint, TOP_ENDPOINTS, event_add_endpoint, event), packed);
    count_shared(counters, caller,
                 gateway_row(counters, event->call_site, TOP_CALL_SITES, event_add_call_site, event), packed);
    counter_add(&caller->counter, counters->second, packed);
    counter_add(&counters->total, counters->second, packed);
    counters->seconds[counters->second % PAGE_SECONDS]++;
    if (packed->spent_reset_s) {
        caller->spent_permille = packed->spent_permille;
        caller->spent_until_s = counters->second + packed->spent_reset_s;
    }
    if (packed->outcome == USAGE_REFUSED || event->limit)
        count_refusal(counters, caller, event);
    count_charges(counters, caller, event);
}

void counters_advise(struct counters *counters, const struct hashed_event *sample, struct finding finding)
{
    struct row *caller = caller_row(counters, sample);
    const uint64_t what = hash_pair((uintptr_t)finding.kind.ptr, finding.anywhere ? 0 : place_of(sample));
    struct row *row = row_of(counters, hash_pair(caller->key, what), TOP_ADVICE, caller);
    if (!row->name_len) {
        const size_t start = counters->names.len;
        event_add_caller(&counters->names, sample);
        buf_add_char(&counters->names, NAME_SEPARATOR);
        buf_add(&counters->names, finding.kind);
        if (!finding.anywhere) {
            add_field(&counters->names, event_add_endpoint, sample);
            add_field(&counters->names, event_add_call_site, sample);
        }
        end_name(counters, row, start);
    }
    row->counter.requests[USAGE_ADMITTED] += finding.requests;
    row->counter.second = counters->second;
    row->measure = MAX(row->measure, finding.measure);
}

/* Writing pages */

static struct counts counts_of(const struct counter *counter)
{
    return (struct counts){counter->requests[USAGE_ADMITTED], counter->requests[USAGE_REFUSED],
                           counter->requests[USAGE_REJECTED], counter->units, counter->peak};
}

static struct item item_of(const struct counters *counters, const struct row *row,
                           const struct counter *counter)
{
    const struct span name = span_take(span_skip(buf_span(&counters->names), row->name), row->name_len);
    struct item item = {.name = name, .counts = counts_of(counter)};
    if (row->kind >= TOP_REFUSALS)
        item.time_s = row->kind == TOP_BUDGETS ? row->spent_until_s : counter->second;
    if (row->kind >= TOP_ADVICE)
        item.measure = row->measure;
    return item;
}

static void offer(const struct counters *counters, const struct row *row, const struct counter *counter,
                  struct summary *summary)
{
    const struct item item = item_of(counters, row, counter);
    summary_offer(summary, row->kind, &item);
}

/* TOP_LIMITS has no rows. Its items are sums of the budgets' rows whose names start with the same two fields:
 * the caller and the limit. */
static struct item limit_item_of(const struct counters *counters, const struct row *budget)
{
    struct span name = item_of(counters, budget, &budget->counter).name, rest = name;
    name.len = span_cut(&rest, NAME_SEPARATOR).len;
    if (rest.len)
        name.len += 1 + span_cut(&rest, NAME_SEPARATOR).len;
    return (struct item){.name = name,
                         .counts.refused = budget->counter.requests[USAGE_REFUSED],
                         .time_s = budget->counter.second};
}

static void offer_limits(const struct counters *counters, const struct row *caller, struct summary *summary)
{
    struct item sums[USAGE_CHARGES_MOST];
    size_t count = 0;
    for (uint32_t number = caller->next; number != NONE; number = counters->rows[number].next) {
        const struct row *row = &counters->rows[number];
        if (row->kind != TOP_BUDGETS || !row->counter.requests[USAGE_REFUSED])
            continue;
        const struct item item = limit_item_of(counters, row);
        size_t at = 0;
        while (at < count && !span_equal(sums[at].name, item.name))
            at++;
        if (at < count) {
            sums[at].counts.refused += item.counts.refused;
            sums[at].time_s = MAX(sums[at].time_s, item.time_s);
        } else if (count < COUNT_OF(sums)) {
            sums[count++] = item;
        } else {
            summary_offer(summary, TOP_LIMITS, &item);
        }
    }
    for (size_t at = 0; at < count; at++)
        summary_offer(summary, TOP_LIMITS, &sums[at]);
}

static bool concerns_gateway(const struct row *row)
{
    if (row->kind == TOP_BUDGETS)
        return row->counter.peak >= USAGE_NEAR_PERMILLE;
    if (row->kind == TOP_SPENDING)
        return row->shared;
    return !row->chained || row->kind >= TOP_REFUSALS;
}

static void summarise_gateway(const struct counters *counters, struct summary *summary)
{
    summary->counts = counts_of(&counters->total);
    for (const struct row *row = counters->rows + 1; row < counters->rows + counters->row_end; row++) {
        if (!concerns_gateway(row))
            continue;
        if (row->counter.second) /* a caller may have a row only because it got advice */
            offer(counters, row, &row->counter, summary);
        if (row->kind == TOP_CALLERS && row->counter.requests[USAGE_REFUSED])
            offer_limits(counters, row, summary);
        if (row->kind == TOP_CALLERS && row->spent_until_s) {
            struct item item = item_of(counters, row, &(struct counter){0});
            item.time_s = row->spent_until_s;
            item.measure = row->spent_permille;
            summary_offer(summary, TOP_NEAREST, &item);
        }
    }
    summary_cut(summary);
}

static void summarise_caller(const struct counters *counters, const struct row *caller,
                             struct summary *summary)
{
    summary->counts = counts_of(&caller->counter);
    for (size_t i = 0; i < COUNT_OF(caller->sole); i++)
        if (caller->sole[i] != NONE && caller->sole[i] != SEVERAL)
            offer(counters, &counters->rows[caller->sole[i]], &caller->counter, summary);
    for (uint32_t number = caller->next; number != NONE; number = counters->rows[number].next)
        offer(counters, &counters->rows[number], &counters->rows[number].counter, summary);
    if (caller->counter.requests[USAGE_REFUSED])
        offer_limits(counters, caller, summary);
    summary_cut(summary);
}

void counters_write_one(const struct counters *counters, uint64_t caller, struct buf *page)
{
    struct summary summary = {.whole_gateway = !caller};
    const uint32_t number = caller ? *slot_of(counters, caller) : NONE;
    if (!caller)
        summarise_gateway(counters, &summary);
    else if (number != NONE)
        summarise_caller(counters, &counters->rows[number], &summary);
    struct page_writer writer;
    page_begin(&writer, page, caller ? NULL : counters->seconds);
    page_add(&writer, caller, &summary);
    summary_fini(&summary);
}

bool counters_write_all(const struct counters *counters, struct buf pages[HISTORY_SHARDS])
{
    struct page_writer *writers = malloc(HISTORY_SHARDS * sizeof *writers);
    struct bucket_sort order = {0};
    for (uint32_t number = 1; number < counters->row_end; number++) {
        const struct counts counts = counts_of(&counters->rows[number].counter);
        if (counters->rows[number].kind == TOP_CALLERS)
            bucket_sort_add(&order, number, counts_requests(&counts));
    }
    bool written = writers && !order.failed;
    struct summary summary = {0};
    for (uint32_t number; written && bucket_sort_next(&order, &number);) {
        const struct row *caller = &counters->rows[number];
        const unsigned shard = page_shard(caller->key);
        if (!pages[shard].len)
            page_begin(&writers[shard], &pages[shard], NULL);
        summary_clear(&summary);
        summarise_caller(counters, caller, &summary);
        page_add(&writers[shard], caller->key, &summary);
        written = !pages[shard].failed;
    }
    counters_write_one(counters, 0, &pages[0]);
    summary_fini(&summary);
    bucket_sort_fini(&order);
    free(writers);
    return written && !pages[0].failed;
}
