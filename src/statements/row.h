/* Statements as bytes, version 1. A row holds what one caller spent on one model in one month.
 *
 *     row    length (2 bytes), name, length (2 bytes), cell...
 *     name   month (2 bytes, counted from January 1970), account, NUL, caller, NUL, model, NUL, [origin]
 *     cell   day of the month (1 byte), length (1 byte), counts
 *
 * Lengths and months have their high byte first, so rows sort by month, account, caller and model. The texts
 * are printable. Counts are LEB128, in the order of enum statement_count, without the zeroes at the end. Only
 * a row that was copied from another store has an origin, and readers add it to the row without one. */
#pragma once

#include "base/buf.h"

enum statement_count {
    COUNT_REQUESTS,
    COUNT_UNITS,
    COUNT_REFUSALS,
    COUNT_OVERAGE,
    COUNT_INPUT_TOKENS,
    COUNT_OUTPUT_TOKENS,
    COUNT_MONEY, /* in millionths */
    COUNT_CACHED_TOKENS,
    COUNT_OVERAGE_MONEY,
    STATEMENT_COUNTS
};

struct statement_counts {
    uint64_t of[STATEMENT_COUNTS];
};

/* Stands for the models that get no row of their own. */
#define OTHER_MODELS "(other)"

/* Stands for all callers that anybody could invent. */
#define ANONYMOUS_CALLERS "anonymous"

enum { ROW_MONTH_BYTES = 2 };

struct statement_row {
    struct span name, cells;
};

struct row_name {
    unsigned month;
    struct span account, caller, model;
};

struct statement_cell {
    unsigned day; /* 1 to 31 */
    struct statement_counts counts;
};

/* A sum stops at the largest number. */
static inline void statement_count_add(struct statement_counts *sum, size_t which, uint64_t more)
{
    if (__builtin_add_overflow(sum->of[which], more, &sum->of[which]))
        sum->of[which] = UINT64_MAX;
}

static inline void statement_counts_add(struct statement_counts *sum, const struct statement_counts *more)
{
    for (size_t at = 0; at < STATEMENT_COUNTS; at++)
        statement_count_add(sum, at, more->of[at]);
}

static inline unsigned row_name_month(const char *name)
{
    return (unsigned)(uint8_t)name[0] << 8 | (uint8_t)name[1];
}

/* A name is built from its month and then its three texts. The first few of those make a prefix. */
void row_name_add_month(struct buf *name, unsigned month);
void row_name_add_text(struct buf *name, struct span bytes);

bool row_name_read(struct span bytes, struct row_name *name);

void row_put(struct buf *out, struct statement_row row);

/* Writes a row that has one cell. */
void row_put_cell(struct buf *out, struct span name, unsigned day, const struct statement_counts *counts);

/* Each takes one from `rest`. False at the end, and at damage, which leaves `rest` as it was. */
bool row_next(struct span *rest, struct statement_row *row);
bool cell_next(struct span *rest, struct statement_cell *cell);

/* Writes `cells` with the one cell of `added` counted in. False if either is damaged. */
bool cells_put_sum(struct buf *out, struct span cells, struct span added);
