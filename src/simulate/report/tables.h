/* The tables that the text and the page share. Every cell is printable text. */
#pragma once

#include "simulate/simulation.h"

enum { TABLE_MAX_COLUMNS = 8 };

struct table {
    const char *title;
    const char *alignment; /* for each column: l, r, or b for a number that may have a bar */
    struct buf cells;      /* the headings first; a tab ends each cell, and a newline each row */
    size_t rows, left_out;
    bool is_good; /* its bars show a gain */
};

typedef void table_printer(FILE *out, const struct table *table);

/* Prints each that has rows, with at most `most` callers or endpoints. False without memory. */
bool tables_print(FILE *out, const struct simulation *simulation, size_t most, table_printer *print);

/* 1,234,567 */
void add_count(struct buf *out, uint64_t count);

/* 12.5%, and <0.1% for a share that would round to nothing. */
void add_share(struct buf *out, uint64_t part, uint64_t whole);

/* 2027-01-15 08:00:00 */
void add_time(struct buf *out, uint64_t ns);

/* The file's name, or "the default limits". */
void add_config_name(struct buf *out, const struct config *config);

/* "12 requests by 3 callers, from ... to ... UTC" */
void add_extent(struct buf *out, const struct scores *scores);

void add_suggestion(struct buf *out, const struct simulation *simulation);

/* One sentence, for a simulation of two configurations. */
void add_comparison(struct buf *out, const struct simulation *simulation);
