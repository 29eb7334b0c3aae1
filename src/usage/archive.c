#include "usage/archive.h"

#include <stdlib.h>

#include "usage/bucket_sort.h"
#include "usage/usage.h"

enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

const struct level LEVELS[HISTORY_LEVELS] = {
    {PAGE_SECONDS, UINT64_C(15) * MINUTE},
    {MINUTE, UINT64_C(2) * HOUR},
    {UINT64_C(10) * MINUTE, DAY},
    {HOUR, USAGE_KEPT_S},
};

static uint64_t step_start(unsigned level, uint64_t time_s)
{
    return time_s - time_s % LEVELS[level].step_s;
}

/* The gateway's page is the last of a step to be stored, so the latest of those says how far a level goes. */
bool archive_watermarks(struct history *history, uint64_t now_s, struct watermarks *marks,
                        struct error *error)
{
    uint64_t summed_s = 0;
    for (unsigned level = HISTORY_LEVELS - 1; level > 0; level--) {
        uint64_t start_s;
        const struct history_range past = {level, 0, 0, step_start(level, now_s)};
        if (!history->latest(history, past, &start_s, error))
            return false;
        if (start_s)
            summed_s = MAX(summed_s, start_s + LEVELS[level].step_s);
        marks->summed_s[level] = summed_s;
    }
    marks->summed_s[0] = UINT64_MAX;
    return true;
}

bool archive_read(struct history *history, const struct watermarks *marks, struct history_range range,
                  struct page_set *set, struct error *error)
{
    for (unsigned level = 0; level <= range.level; level++) {
        const uint64_t coarser_s = level < range.level ? marks->summed_s[level + 1] : 0;
        const struct history_range part = {level, range.shard, MAX(range.from_s, coarser_s),
                                           MIN(range.to_s, marks->summed_s[level])};
        if (!page_set_read(set, history, part, error))
            return false;
    }
    return true;
}

static bool put_step(struct history *history, struct history_page like,
                     const struct buf pages[HISTORY_SHARDS], struct error *error)
{
    struct history_page all[HISTORY_SHARDS];
    size_t count = 0;
    for (like.shard = HISTORY_SHARDS; like.shard-- > 0;) {
        like.bytes = buf_span(&pages[like.shard]);
        if (like.bytes.len)
            all[count++] = like;
    }
    return history->put(history, all, count, error);
}

/* Sets `*top` to the highest level that has a page for the step of `time_s`, or to 0. */
static bool find_sums(struct history *history, uint64_t time_s, unsigned *top, struct error *error)
{
    uint64_t found_s = 0;
    *top = 0;
    if (!history->latest(history, (struct history_range){1, 0, step_start(1, time_s), INT64_MAX}, &found_s,
                         error))
        return false;
    if (!found_s) /* nothing is summed this late, as is usual */
        return true;
    for (unsigned level = 1; level < HISTORY_LEVELS; level++) {
        const uint64_t start_s = step_start(level, time_s);
        if (!history->latest(history, (struct history_range){level, 0, start_s, start_s + 1}, &found_s,
                             error))
            return false;
        if (found_s)
            *top = level;
    }
    return true;
}

bool archive_add(struct history *history, struct history_page like, const struct buf pages[HISTORY_SHARDS],
                 struct error *error)
{
    unsigned top = 0;
    bool ok = find_sums(history, like.start_s, &top, error);
    for (like.level = 0; ok && like.level <= top; like.level++) {
        like.start_s = step_start(like.level, like.start_s);
        ok = put_step(history, like, pages, error);
    }
    return ok;
}

/* Summing */

static void sum_gateway(const struct page_set *set, uint64_t now_s, struct buf *page)
{
    struct summary summary = {.whole_gateway = true};
    page_set_sum(set, 0, &summary, NULL, NULL);
    summary_merge(&summary, now_s);
    struct page_writer writer;
    page_begin(&writer, page, NULL);
    page_add(&writer, 0, &summary);
    summary_fini(&summary);
}

/* The entries of a set, in a chain for each caller. */
struct chains {
    struct buf links;
    uint32_t *heads; /* a hash table of links' numbers, which start at 1 */
    size_t head_count;
};

struct link {
    struct page_entry entry;
    uint64_t requests; /* with the rest of its chain */
    uint32_t next;
};

static struct link *link_at(const struct chains *chains, uint32_t number)
{
    return (struct link *)(void *)chains->links.ptr + (number - 1);
}

static void chain_link(struct chains *chains, uint32_t number)
{
    struct link *link = link_at(chains, number);
    size_t at = (uint32_t)(link->entry.caller >> 2) % chains->head_count;
    while (chains->heads[at] && link_at(chains, chains->heads[at])->entry.caller != link->entry.caller)
        at = (at + 1) % chains->head_count;
    const struct counts counts = page_entry_counts(&link->entry);
    link->next = chains->heads[at];
    link->requests = counts_requests(&counts) + (link->next ? link_at(chains, link->next)->requests : 0);
    chains->heads[at] = number;
}

static bool chain_entries(struct chains *chains, const struct page_set *set)
{
    for (size_t i = 0; i < page_set_count(set); i++) {
        struct page_reader reader;
        page_open(&reader, page_set_pages(set)[i].bytes);
        for (struct link link = {0}; page_next(&reader, &link.entry);)
            buf_add(&chains->links, (struct span){(const char *)&link, sizeof link});
    }
    const size_t count = chains->links.len / sizeof(struct link);
    chains->head_count = 2 * count + 1;
    chains->heads = calloc(chains->head_count, sizeof *chains->heads);
    if (!chains->heads || chains->links.failed)
        return false;
    for (uint32_t number = 1; number <= count; number++)
        chain_link(chains, number);
    return true;
}

static void sum_callers(const struct page_set *set, uint64_t now_s, struct buf *page)
{
    struct chains chains = {0};
    struct bucket_sort order = {0};
    const bool chained = chain_entries(&chains, set);
    for (size_t i = 0; chained && i < chains.head_count; i++)
        if (chains.heads[i])
            bucket_sort_add(&order, chains.heads[i], link_at(&chains, chains.heads[i])->requests);

    struct summary summary = {0};
    struct page_writer writer;
    page_begin(&writer, page, NULL);
    for (uint32_t head; bucket_sort_next(&order, &head); summary_clear(&summary)) {
        for (uint32_t number = head; number; number = link_at(&chains, number)->next)
            page_entry_add_to(&link_at(&chains, number)->entry, &summary);
        summary_merge(&summary, now_s);
        page_add(&writer, link_at(&chains, head)->entry.caller, &summary);
    }
    page->failed |= !chained || order.failed;
    summary_fini(&summary);
    bucket_sort_fini(&order);
    buf_fini(&chains.links);
    free(chains.heads);
}

static bool sum_shard(struct history *history, struct history_range finer, struct buf *page,
                      struct error *error)
{
    struct page_set set = {0};
    const bool read = page_set_read(&set, history, finer, error);
    if (page_set_count(&set) && read && finer.shard == 0)
        sum_gateway(&set, finer.to_s, page);
    else if (page_set_count(&set) && read)
        sum_callers(&set, finer.to_s, page);
    page_set_fini(&set);
    if (page->failed)
        return error_set(error, "out of memory while summing usage");
    return read;
}

static bool sum_step(struct history *history, unsigned level, uint64_t start_s, struct error *error)
{
    struct buf pages[HISTORY_SHARDS] = {0};
    struct history_range finer = {level - 1, 0, start_s, start_s + LEVELS[level].step_s};
    bool done = true;
    for (; done && finer.shard < HISTORY_SHARDS; finer.shard++)
        done = sum_shard(history, finer, &pages[finer.shard], error);
    done = done && put_step(history, (struct history_page){.level = level, .start_s = start_s}, pages, error);
    for (size_t shard = 0; shard < HISTORY_SHARDS; shard++)
        buf_fini(&pages[shard]);
    return done;
}

/* Sums each step from `*summed_s` on that is due and had traffic, and advances it. */
static bool sum_level(struct history *history, unsigned level, uint64_t now_s, uint64_t *summed_s,
                      struct error *error)
{
    struct page_set set = {0};
    const struct history_range due = {level - 1, 0, *summed_s, step_start(level, now_s - ARCHIVE_GRACE_S)};
    bool done = page_set_read(&set, history, due, error);
    for (size_t i = 0; done && i < page_set_count(&set); i++) {
        const uint64_t start_s = step_start(level, page_set_pages(&set)[i].start_s);
        if (start_s < *summed_s)
            continue;
        done = sum_step(history, level, start_s, error);
        *summed_s = start_s + LEVELS[level].step_s;
    }
    page_set_fini(&set);
    return done;
}

bool archive_roll_up(struct history *history, uint64_t now_s, const uint64_t extra_s[HISTORY_LEVELS],
                     struct error *error)
{
    uint64_t store_s = now_s;
    if (history->now && !history->now(history, &store_s, error))
        return false;
    /* Allow for a store whose clock is a little behind, which would otherwise delay each minute's sum. */
    now_s = MIN(now_s, store_s + ARCHIVE_GRACE_S / 3);

    struct watermarks marks;
    if (!archive_watermarks(history, now_s, &marks, error))
        return false;
    for (unsigned level = 1; level < HISTORY_LEVELS; level++)
        if (!sum_level(history, level, now_s, &marks.summed_s[level], error))
            return false;
    for (unsigned level = 0; level < HISTORY_LEVELS; level++) {
        const uint64_t kept_s = LEVELS[level].keep_s + 3 * LEVELS[level].step_s + extra_s[level];
        uint64_t before_s = now_s - MIN(kept_s, now_s);
        if (level + 1 < HISTORY_LEVELS)
            before_s = MIN(before_s, marks.summed_s[level + 1]);
        if (!history->prune(history, level, before_s, error))
            return false;
    }
    return true;
}
