#include "statements/sums.h"

#include <stdlib.h>

#include "base/hash.h"

enum { SLOTS_LEAST = 16, ENTRY_BYTES_MOST = 1 << 30 };

void sums_fini(struct sums *sums)
{
    buf_fini(&sums->entries);
    free(sums->slots);
    *sums = (struct sums){0};
}

void sums_clear(struct sums *sums)
{
    if (sums->slot_count > SLOTS_LEAST + 8 * sums->count)
        sums_fini(sums);
    else if (sums->slots)
        memset(sums->slots, 0, sums->slot_count * sizeof *sums->slots);
    buf_clear(&sums->entries);
    sums->count = 0;
}

static size_t entry_size(size_t name_len)
{
    return roundup(sizeof(struct sum) + name_len, _Alignof(struct sum));
}

static bool grow(struct sums *sums)
{
    const size_t count = MAX(2 * sums->slot_count, SLOTS_LEAST);
    uint64_t *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t old = 0; old < sums->slot_count; old++) {
        if (!sums->slots[old])
            continue;
        size_t at = sums->slots[old] >> 32;
        while (slots[at & (count - 1)])
            at++;
        slots[at & (count - 1)] = sums->slots[old];
    }
    free(sums->slots);
    sums->slots = slots;
    sums->slot_count = count;
    return true;
}

struct sum *sums_open(struct sums *sums, uint32_t tag, struct span name, uint32_t day, size_t most)
{
    if (2 * sums->count >= sums->slot_count && !grow(sums))
        return NULL;
    const size_t mask = sums->slot_count - 1;
    size_t at = tag & mask;
    for (; sums->slots[at]; at = (at + 1) & mask) {
        struct sum *sum = (void *)(sums->entries.ptr + (uint32_t)sums->slots[at] - 1);
        if (sums->slots[at] >> 32 == tag && sum->day == day && span_equal(sum_name(sum), name))
            return sum;
    }
    if (sums->count >= most || sums->entries.len >= ENTRY_BYTES_MOST)
        return NULL;
    sums->entries.failed = false; /* an earlier failure added nothing */
    struct sum *sum = (void *)buf_reserve(&sums->entries, entry_size(name.len));
    if (!sum)
        return NULL;
    *sum = (struct sum){.day = day, .name_len = (uint32_t)name.len};
    put_span(sum->name, name);
    sums->slots[at] = (uint64_t)tag << 32 | (sums->entries.len + 1);
    sums->entries.len += entry_size(name.len);
    sums->count++;
    return sum;
}

static uint32_t tag_of(struct span name, uint32_t day)
{
    return (uint32_t)(hash_span(name, hash_seed + day) >> 32);
}

static bool add_to(struct sum *sum, const struct statement_counts *counts)
{
    if (sum)
        statement_counts_add(&sum->counts, counts);
    return sum;
}

bool sums_add(struct sums *sums, struct span name, uint32_t day, const struct statement_counts *counts,
              size_t most)
{
    return add_to(sums_open(sums, tag_of(name, day), name, day, most), counts);
}

struct tagged_row {
    struct span name;
    uint32_t tag;
    struct statement_cell cell;
};

static bool take_row(const struct sums *sums, struct span *rows, struct tagged_row *tagged)
{
    struct span rest = *rows;
    struct statement_row row;
    if (!row_next(&rest, &row) || !cell_next(&row.cells, &tagged->cell))
        return false;
    *rows = rest;
    tagged->name = row.name;
    tagged->tag = tag_of(row.name, tagged->cell.day);
    if (sums->slots)
        __builtin_prefetch(&sums->slots[tagged->tag & (sums->slot_count - 1)]);
    return true;
}

/* It takes several at a time, so that their cache misses overlap. */
bool sums_add_rows(struct sums *sums, struct span *rows)
{
    struct tagged_row some[32];
    for (size_t count = COUNT_OF(some); count == COUNT_OF(some);) {
        for (count = 0; count < COUNT_OF(some) && take_row(sums, rows, &some[count]);)
            count++;
        for (size_t at = 0; at < count; at++) {
            const struct sum *sum = sums_guess(sums, some[at].tag);
            for (size_t byte = 0; sum && byte < entry_size(some[at].name.len) + 63; byte += 64)
                __builtin_prefetch((const char *)sum + MIN(byte, entry_size(some[at].name.len) - 1));
        }
        for (const struct tagged_row *row = some; row < some + count; row++)
            if (!add_to(sums_open(sums, row->tag, row->name, row->cell.day, SIZE_MAX), &row->cell.counts))
                return false;
    }
    return true;
}

const struct sum *sums_next(struct span *rest)
{
    if (!rest->len)
        return NULL;
    const struct sum *sum = (const void *)rest->ptr;
    *rest = span_skip(*rest, entry_size(sum->name_len));
    return sum;
}

bool sums_merge(struct sums *sums, const struct sums *more)
{
    struct span rest = buf_span(&more->entries);
    for (const struct sum *sum; (sum = sums_next(&rest));)
        if (!sums_add(sums, sum_name(sum), sum->day, &sum->counts, SIZE_MAX))
            return false;
    return true;
}

int name_compare(struct span a, struct span b)
{
    const size_t len = MIN(a.len, b.len);
    const int order = len ? memcmp(a.ptr, b.ptr, len) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static int by_name(const void *left, const void *right)
{
    return name_compare(sum_name(*(const struct sum *const *)left),
                        sum_name(*(const struct sum *const *)right));
}

static int by_day_and_name(const void *left, const void *right)
{
    const struct sum *a = *(const struct sum *const *)left, *b = *(const struct sum *const *)right;
    if (a->day != b->day)
        return a->day < b->day ? -1 : 1;
    return by_name(left, right);
}

/* The list takes the place of the slots. */
const struct sum *const *sums_sort(struct sums *sums, enum sums_order order)
{
    const struct sum **sorted = (void *)sums->slots;
    struct span rest = buf_span(&sums->entries);
    for (size_t at = 0; at < sums->count; at++)
        sorted[at] = sums_next(&rest);
    if (sums->count > 1)
        qsort(sorted, sums->count, sizeof(const struct sum *),
              order == SUMS_BY_DAY ? by_day_and_name : by_name);
    return sorted;
}
