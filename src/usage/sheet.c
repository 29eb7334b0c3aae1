/* Everything counted is a line, found through one hash index. The gateway has a line for each endpoint, call
 * site and caller, and each caller chains lines of its own. Most callers use one endpoint from one call site,
 * and such a caller needs no chain: its own line, which is one cache line, stands for all three. */
#include "usage/sheet.h"

#include <stdlib.h>

#include "usage/ranks.h"

enum {
    LINES_MOST = 1 << 18,
    LINES_SPARE = 32 + 2 * USAGE_CHARGES_MOST,
    NAME_BYTES_MOST = 8 << 20,
    SLOTS_LEAST = 1 << 10
};
enum { SLOTS_MOST = 2 * LINES_MOST };
enum { NONE = 0, SEVERAL = UINT32_MAX }; /* in place of a line's number */

struct meter {
    uint64_t units;
    uint32_t admitted, refused, rejected, peak;
    uint32_t second, in_second;
};

struct line {
    _Alignas(64) uint64_t key;
    struct meter meter;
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

struct sheet {
    struct line *lines; /* from 1 */
    uint32_t *slots;    /* line numbers; at most half are in use */
    uint32_t line_end, slot_mask;
    uint64_t seed; /* callers' hashes have none of their own */
    struct buf names;
    uint32_t second;
    struct meter total;
    uint64_t seconds[PAGE_SECONDS];
};

struct sheet *sheet_new(uint64_t seed)
{
    struct sheet *sheet = malloc(sizeof *sheet);
    if (!sheet)
        return NULL;
    *sheet = (struct sheet){.lines = aligned_alloc(_Alignof(struct line), LINES_MOST * sizeof(struct line)),
                            .slots = calloc(SLOTS_MOST, sizeof *sheet->slots),
                            .line_end = 1,
                            .slot_mask = SLOTS_LEAST - 1,
                            .seed = seed};
    if (sheet->lines && sheet->slots)
        return sheet;
    sheet_free(sheet);
    return NULL;
}

void sheet_free(struct sheet *sheet)
{
    if (!sheet)
        return;
    buf_fini(&sheet->names);
    free(sheet->slots);
    free(sheet->lines);
    free(sheet);
}

void sheet_clear(struct sheet *sheet)
{
    memset(sheet->slots, 0, (sheet->slot_mask + 1) * sizeof *sheet->slots);
    if (sheet->slot_mask >= SLOTS_LEAST && sheet->line_end < sheet->slot_mask / 16)
        sheet->slot_mask /= 2;
    sheet->line_end = 1;
    sheet->total = (struct meter){0};
    memset(sheet->seconds, 0, sizeof sheet->seconds);
    buf_clear(&sheet->names);
}

size_t sheet_lines(const struct sheet *sheet)
{
    return sheet->line_end - 1;
}

bool sheet_is_full(const struct sheet *sheet)
{
    return sheet->line_end > LINES_MOST - LINES_SPARE || sheet->names.len > NAME_BYTES_MOST;
}

void sheet_set_second(struct sheet *sheet, uint64_t second)
{
    sheet->second = (uint32_t)second;
}

/* Finding lines */

static uint32_t home_of(const struct sheet *sheet, uint64_t key)
{
    return (uint32_t)(hash_pair(key, sheet->seed) >> 32) & sheet->slot_mask;
}

/* The slot that has `key`, or the free one where it belongs. */
static uint32_t *slot_of(const struct sheet *sheet, uint64_t key)
{
    uint32_t at = home_of(sheet, key);
    while (sheet->slots[at] != NONE && sheet->lines[sheet->slots[at]].key != key)
        at = (at + 1) & sheet->slot_mask;
    return &sheet->slots[at];
}

static void grow_index(struct sheet *sheet)
{
    memset(sheet->slots, 0, (sheet->slot_mask + 1) * sizeof *sheet->slots);
    sheet->slot_mask = sheet->slot_mask * 2 + 1;
    for (uint32_t number = 1; number < sheet->line_end; number++)
        *slot_of(sheet, sheet->lines[number].key) = number;
}

/* Adds the line if it is new, without a name, and to the chain of `owner` if there is one. */
static struct line *line_of(struct sheet *sheet, uint64_t key, enum top_kind kind, struct line *owner)
{
    uint32_t *slot = slot_of(sheet, key);
    if (*slot != NONE)
        return &sheet->lines[*slot];
    struct line *line = &sheet->lines[sheet->line_end];
    *line = (struct line){.key = key, .kind = kind, .chained = owner != NULL};
    *slot = sheet->line_end++;
    if (owner) {
        line->next = owner->next;
        owner->next = *slot;
    }
    if (sheet->line_end > sheet->slot_mask / 4 && sheet->slot_mask + 1 < SLOTS_MOST)
        grow_index(sheet);
    return line;
}

/* Gives a line what was added to `names` from offset `start`. */
static void end_name(struct sheet *sheet, struct line *line, size_t start)
{
    line->name = (uint32_t)start;
    line->name_len = (uint16_t)(sheet->names.len - start);
}

static struct line *gateway_line(struct sheet *sheet, uint64_t key, enum top_kind kind, sighting_namer *name,
                                 const struct sighting *sighting)
{
    struct line *line = line_of(sheet, key, kind, NULL);
    if (!line->name_len) {
        const size_t start = sheet->names.len;
        name(&sheet->names, sighting);
        end_name(sheet, line, start);
    }
    return line;
}

static struct line *caller_line(struct sheet *sheet, const struct sighting *sighting)
{
    return gateway_line(sheet, sighting->caller, TOP_CALLERS, sighting_add_caller, sighting);
}

/* A caller's own line for one of the gateway's. */
static struct line *share_of(struct sheet *sheet, struct line *caller, const struct line *shared)
{
    struct line *line = line_of(sheet, hash_pair(caller->key, shared->key), shared->kind, caller);
    line->name = shared->name;
    line->name_len = shared->name_len;
    return line;
}

void sheet_prefetch_slot(const struct sheet *sheet, const struct sighting *sighting)
{
    __builtin_prefetch(&sheet->slots[home_of(sheet, sighting->caller)]);
}

void sheet_prefetch_line(const struct sheet *sheet, const struct sighting *sighting)
{
    __builtin_prefetch(&sheet->lines[sheet->slots[home_of(sheet, sighting->caller)]]);
}

/* Counting */

static void meter_count(struct meter *meter, uint32_t second, const struct entry *entry)
{
    meter->admitted += entry->outcome == USAGE_ADMITTED;
    meter->refused += entry->outcome == USAGE_REFUSED;
    meter->rejected += entry->outcome == USAGE_REJECTED;
    meter->units += entry->cost;
    meter->in_second = meter->second == second ? meter->in_second + 1 : 1;
    meter->second = second;
    meter->peak = MAX(meter->peak, meter->in_second);
}

/* Counts an endpoint or a call site, before the caller's own meter has counted the request. */
static void count_shared(struct sheet *sheet, struct line *caller, struct line *shared,
                         const struct entry *entry)
{
    meter_count(&shared->meter, sheet->second, entry);
    const uint32_t number = (uint32_t)(shared - sheet->lines);
    uint32_t *sole = &caller->sole[shared->kind];
    if (*sole == NONE || *sole == number) {
        *sole = number;
        return;
    }
    if (*sole != SEVERAL)
        share_of(sheet, caller, &sheet->lines[*sole])->meter = caller->meter;
    *sole = SEVERAL;
    meter_count(&share_of(sheet, caller, shared)->meter, sheet->second, entry);
}

static void add_field(struct buf *names, sighting_namer *field, const struct sighting *sighting)
{
    buf_add_char(names, NAME_SEPARATOR);
    field(names, sighting);
}

static uint64_t place_of(const struct sighting *sighting)
{
    return hash_pair(sighting->endpoint, sighting->site);
}

static void count_refusal(struct sheet *sheet, struct line *caller, const struct sighting *sighting)
{
    const enum top_kind kind = sighting->entry->outcome == USAGE_REFUSED ? TOP_REFUSALS : TOP_SHADOW;
    const uint64_t what = hash_pair(sighting->limit + kind, sighting->address);
    struct line *line =
        line_of(sheet, hash_pair(hash_pair(caller->key, what), place_of(sighting)), kind, caller);
    if (!line->name_len) {
        const size_t start = sheet->names.len;
        sighting_add_caller(&sheet->names, sighting);
        add_field(&sheet->names, sighting_add_limit, sighting);
        add_field(&sheet->names, sighting_add_endpoint, sighting);
        add_field(&sheet->names, sighting_add_site, sighting);
        add_field(&sheet->names, sighting_add_address, sighting);
        end_name(sheet, line, start);
    }
    meter_count(&line->meter, sheet->second, sighting->entry);
}

static void add_number(struct buf *names, uint64_t number)
{
    buf_add_char(names, NAME_SEPARATOR);
    buf_add_u64(names, number);
}

static void begin_budget_name(struct buf *names, const struct sighting *sighting,
                              const struct usage_charge *charge)
{
    sighting_add_caller(names, sighting);
    buf_add_char(names, NAME_SEPARATOR);
    buf_add(names, span_of(charge->budget));
    add_number(names, charge->subject);
}

static void count_budget(struct sheet *sheet, struct line *caller, uint64_t budget,
                         const struct sighting *sighting, const struct usage_charge *charge)
{
    struct line *line = line_of(sheet, hash_pair(budget + charge->stamp, charge->cost), TOP_BUDGETS, caller);
    if (!line->name_len) {
        const size_t start = sheet->names.len;
        begin_budget_name(&sheet->names, sighting, charge);
        add_number(&sheet->names, charge->stamp);
        add_number(&sheet->names, charge->cost);
        if (charge->by_address)
            add_field(&sheet->names, sighting_add_network, sighting);
        end_name(sheet, line, start);
    }
    line->meter.refused += charge->refused;
    line->meter.admitted += !charge->refused;
    line->meter.peak = MAX(line->meter.peak, charge->spent_permille);
    line->meter.second = sheet->second;
    line->measure = MAX(line->measure, charge->wall_us);
    line->spent_until_s = MAX(line->spent_until_s, sheet->second + charge->lapse_s);
}

static void count_spending(struct sheet *sheet, struct line *caller, uint64_t budget,
                           const struct sighting *sighting, const struct usage_charge *charge)
{
    struct line *line = line_of(sheet, hash_pair(budget, place_of(sighting)), TOP_SPENDING, caller);
    if (!line->name_len) {
        const size_t start = sheet->names.len;
        begin_budget_name(&sheet->names, sighting, charge);
        add_field(&sheet->names, sighting_add_endpoint, sighting);
        add_field(&sheet->names, sighting_add_site, sighting);
        end_name(sheet, line, start);
    }
    line->meter.admitted++;
    line->meter.units += charge->spent;
    line->meter.second = sheet->second;
    line->measure = charge->size;
    line->shared = charge->shared;
}

static void count_charges(struct sheet *sheet, struct line *caller, const struct sighting *sighting)
{
    const struct usage_charge *charges = entry_charges(sighting->entry);
    for (const struct usage_charge *charge = charges; charge < charges + sighting->entry->charge_count;
         charge++) {
        const uint64_t budget = hash_pair(hash_pair(caller->key, (uintptr_t)charge->budget), charge->subject);
        count_budget(sheet, caller, budget, sighting, charge);
        if (charge->spent && !charge->by_all_traffic)
            count_spending(sheet, caller, budget, sighting, charge);
    }
}

void sheet_count(struct sheet *sheet, const struct sighting *sighting)
{
    const struct entry *entry = sighting->entry;
    struct line *caller = caller_line(sheet, sighting);
    count_shared(sheet, caller,
                 gateway_line(sheet, sighting->endpoint, TOP_ENDPOINTS, sighting_add_endpoint, sighting),
                 entry);
    count_shared(sheet, caller, gateway_line(sheet, sighting->site, TOP_SITES, sighting_add_site, sighting),
                 entry);
    meter_count(&caller->meter, sheet->second, entry);
    meter_count(&sheet->total, sheet->second, entry);
    sheet->seconds[sheet->second % PAGE_SECONDS]++;
    if (entry->spent_reset_s) {
        caller->spent_permille = entry->spent_permille;
        caller->spent_until_s = sheet->second + entry->spent_reset_s;
    }
    if (entry->outcome == USAGE_REFUSED || sighting->limit)
        count_refusal(sheet, caller, sighting);
    count_charges(sheet, caller, sighting);
}

void sheet_advise(struct sheet *sheet, const struct sighting *sample, struct finding finding)
{
    struct line *caller = caller_line(sheet, sample);
    const uint64_t what = hash_pair((uintptr_t)finding.kind.ptr, finding.anywhere ? 0 : place_of(sample));
    struct line *line = line_of(sheet, hash_pair(caller->key, what), TOP_ADVICE, caller);
    if (!line->name_len) {
        const size_t start = sheet->names.len;
        sighting_add_caller(&sheet->names, sample);
        buf_add_char(&sheet->names, NAME_SEPARATOR);
        buf_add(&sheet->names, finding.kind);
        if (!finding.anywhere) {
            add_field(&sheet->names, sighting_add_endpoint, sample);
            add_field(&sheet->names, sighting_add_site, sample);
        }
        end_name(sheet, line, start);
    }
    line->meter.admitted += finding.requests;
    line->meter.second = sheet->second;
    line->measure = MAX(line->measure, finding.measure);
}

/* Writing pages */

static struct counts counts_of(const struct meter *meter)
{
    return (struct counts){meter->admitted, meter->refused, meter->rejected, meter->units, meter->peak};
}

static struct item item_of(const struct sheet *sheet, const struct line *line, const struct meter *meter)
{
    const struct span name = span_take(span_skip(buf_span(&sheet->names), line->name), line->name_len);
    struct item item = {.name = name, .counts = counts_of(meter)};
    if (line->kind >= TOP_REFUSALS)
        item.time_s = line->kind == TOP_BUDGETS ? line->spent_until_s : meter->second;
    if (line->kind >= TOP_ADVICE)
        item.measure = line->measure;
    return item;
}

static void offer(const struct sheet *sheet, const struct line *line, const struct meter *meter,
                  struct summary *summary)
{
    const struct item item = item_of(sheet, line, meter);
    summary_offer(summary, line->kind, &item);
}

/* TOP_LIMITS has no lines of its own. A budget's name begins with its limit's, so its items are sums of
 * those. */
static struct item limit_item_of(const struct sheet *sheet, const struct line *budget)
{
    struct span name = item_of(sheet, budget, &budget->meter).name, rest = name;
    name.len = span_cut(&rest, NAME_SEPARATOR).len;
    if (rest.len)
        name.len += 1 + span_cut(&rest, NAME_SEPARATOR).len;
    return (struct item){
        .name = name, .counts.refused = budget->meter.refused, .time_s = budget->meter.second};
}

static void offer_limits(const struct sheet *sheet, const struct line *caller, struct summary *summary)
{
    struct item sums[USAGE_CHARGES_MOST];
    size_t count = 0;
    for (uint32_t number = caller->next; number != NONE; number = sheet->lines[number].next) {
        const struct line *line = &sheet->lines[number];
        if (line->kind != TOP_BUDGETS || !line->meter.refused)
            continue;
        const struct item item = limit_item_of(sheet, line);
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

static bool concerns_gateway(const struct line *line)
{
    if (line->kind == TOP_BUDGETS)
        return line->meter.peak >= USAGE_NEAR_PERMILLE;
    if (line->kind == TOP_SPENDING)
        return line->shared;
    return !line->chained || line->kind >= TOP_REFUSALS;
}

static void summarise_gateway(const struct sheet *sheet, struct summary *summary)
{
    summary->counts = counts_of(&sheet->total);
    for (const struct line *line = sheet->lines + 1; line < sheet->lines + sheet->line_end; line++) {
        if (!concerns_gateway(line))
            continue;
        if (line->meter.second) /* a caller may be here for advice alone */
            offer(sheet, line, &line->meter, summary);
        if (line->kind == TOP_CALLERS && line->meter.refused)
            offer_limits(sheet, line, summary);
        if (line->kind == TOP_CALLERS && line->spent_until_s) {
            struct item item = item_of(sheet, line, &(struct meter){0});
            item.time_s = line->spent_until_s;
            item.measure = line->spent_permille;
            summary_offer(summary, TOP_NEAREST, &item);
        }
    }
    summary_cut(summary);
}

static void summarise_caller(const struct sheet *sheet, const struct line *caller, struct summary *summary)
{
    summary->counts = counts_of(&caller->meter);
    for (size_t i = 0; i < COUNT_OF(caller->sole); i++)
        if (caller->sole[i] != NONE && caller->sole[i] != SEVERAL)
            offer(sheet, &sheet->lines[caller->sole[i]], &caller->meter, summary);
    for (uint32_t number = caller->next; number != NONE; number = sheet->lines[number].next)
        offer(sheet, &sheet->lines[number], &sheet->lines[number].meter, summary);
    if (caller->meter.refused)
        offer_limits(sheet, caller, summary);
    summary_cut(summary);
}

void sheet_write_one(const struct sheet *sheet, uint64_t caller, struct buf *page)
{
    struct summary summary = {.whole_gateway = !caller};
    const uint32_t number = caller ? *slot_of(sheet, caller) : NONE;
    if (!caller)
        summarise_gateway(sheet, &summary);
    else if (number != NONE)
        summarise_caller(sheet, &sheet->lines[number], &summary);
    struct page_writer writer;
    page_begin(&writer, page, caller ? NULL : sheet->seconds);
    page_add(&writer, caller, &summary);
    summary_fini(&summary);
}

bool sheet_write_all(const struct sheet *sheet, struct buf pages[HISTORY_SHARDS])
{
    struct page_writer *writers = malloc(HISTORY_SHARDS * sizeof *writers);
    struct ranks ranks = {0};
    for (uint32_t number = 1; number < sheet->line_end; number++) {
        const struct counts counts = counts_of(&sheet->lines[number].meter);
        if (sheet->lines[number].kind == TOP_CALLERS)
            ranks_add(&ranks, number, counts_requests(&counts));
    }
    bool written = writers && ranks_ready(&ranks);
    struct summary summary = {0};
    for (uint32_t number; written && ranks_next(&ranks, &number);) {
        const struct line *caller = &sheet->lines[number];
        const unsigned shard = page_shard(caller->key);
        if (!pages[shard].len)
            page_begin(&writers[shard], &pages[shard], NULL);
        summary_clear(&summary);
        summarise_caller(sheet, caller, &summary);
        page_add(&writers[shard], caller->key, &summary);
        written = !pages[shard].failed;
    }
    sheet_write_one(sheet, 0, &pages[0]);
    summary_fini(&summary);
    ranks_fini(&ranks);
    free(writers);
    return written && !pages[0].failed;
}
