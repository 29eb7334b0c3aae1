#include "cli/listing.h"

#include <stdio.h>

#include "base/printable.h"
#include "config/config.h"
#include "store/store.h"

enum { PRINTED_MOST = 3 * LISTING_TEXT_MOST, GAP = 2 };

/* In `cells`, each is followed by its text. */
struct cell {
    uint16_t len, width;
};

static void add_cells(struct listing *listing, const struct span *texts)
{
    char *out = buf_reserve(&listing->cells, LISTING_COLUMNS_MOST * (sizeof(struct cell) + PRINTED_MOST));
    if (!out)
        return;
    for (size_t column = 0; column < listing->columns; column++) {
        const struct span text = texts[column].len ? span_take(texts[column], LISTING_TEXT_MOST) : SPAN("-");
        char *start = out + sizeof(struct cell);
        char *end = listing->chosen >> column & 1 ? put_printable(start, text) : put_span(start, text);
        struct cell cell = {(uint16_t)(end - start), 0};
        for (size_t i = 0; i < cell.len; i++)
            cell.width += (start[i] & 0xc0) != 0x80;
        listing->widths[column] = MAX(listing->widths[column], cell.width);
        memcpy(out, &cell, sizeof cell);
        out = end;
    }
    listing->cells.len = (size_t)(out - listing->cells.ptr);
}

void listing_add_row(struct listing *listing, const struct span *texts)
{
    if (listing->count++ == 0)
        add_cells(listing, listing->headings);
    add_cells(listing, texts);
}

struct buf *listing_add_json(struct listing *listing)
{
    buf_add(&listing->lines, listing->count++ ? SPAN(",\n  ") : SPAN("[\n  "));
    return &listing->lines;
}

/* Takes a row from `cells`, and returns the end of its line. */
static char *put_line(char *out, struct span *cells, const struct listing *listing)
{
    for (size_t column = 0; column < listing->columns; column++) {
        struct cell cell;
        memcpy(&cell, cells->ptr, sizeof cell);
        out = mempcpy(out, cells->ptr + sizeof cell, cell.len);
        *cells = span_skip(*cells, sizeof cell + cell.len);
        const size_t padding = column + 1 < listing->columns ? listing->widths[column] - cell.width + GAP : 0;
        out = (char *)memset(out, ' ', padding) + padding;
    }
    *out++ = '\n';
    return out;
}

bool listing_print_page(struct listing *listing, struct error *error)
{
    struct buf *lines = &listing->lines;
    struct span cells = buf_span(&listing->cells);
    for (char *out; cells.len && (out = buf_reserve(lines, LISTING_COLUMNS_MOST * (2 * PRINTED_MOST + GAP)));)
        lines->len = (size_t)(put_line(out, &cells, listing) - lines->ptr);
    if (listing->cells.failed || lines->failed)
        return error_set(error, "out of memory");
    if (lines->len)
        fwrite(lines->ptr, 1, lines->len, stdout);
    listing->printed = listing->count;
    buf_clear(&listing->cells);
    buf_clear(lines);
    return true;
}

void listing_print_end(const struct listing *listing)
{
    if (listing->json)
        puts(listing->count ? "\n]" : "[]");
}

void listing_print_end_of_store(const struct listing *listing, const char *what, const struct config *config)
{
    if (listing->json || listing->count)
        listing_print_end(listing);
    else if (!store_exists(config))
        fprintf(stderr, "No %s found: there is no folder %s.\n", what, config->data_dir);
    else
        fprintf(stderr, "No %s found in %s.\n", what,
                config->store.kind == STORE_EMBEDDED ? config->data_dir : "the store");
}

void listing_fini(struct listing *listing)
{
    buf_fini(&listing->cells);
    buf_fini(&listing->lines);
}
