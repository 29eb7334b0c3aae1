#include "statements/row.h"

#include <assert.h>

#include "base/printable.h"

enum { CELL_HEAD = 2, CELL_MOST = CELL_HEAD + 10 * STATEMENT_COUNTS, PIECE_HEAD = 2 };

static char *put_u16(char *end, size_t value)
{
    assert(value <= UINT16_MAX);
    *end++ = (char)(value >> 8);
    *end++ = (char)value;
    return end;
}

static unsigned read_u16(const char *bytes)
{
    return (unsigned)(uint8_t)bytes[0] << 8 | (uint8_t)bytes[1];
}

void row_name_add_month(struct buf *name, unsigned month)
{
    char bytes[ROW_MONTH_BYTES];
    put_u16(bytes, month);
    buf_add(name, (struct span){bytes, sizeof bytes});
}

void row_name_add_text(struct buf *name, struct span bytes)
{
    if (bytes.len)
        text_add_printable(name, bytes);
    buf_add_char(name, '\0');
}

bool row_name_read(struct span bytes, struct row_name *name)
{
    if (bytes.len < ROW_MONTH_BYTES)
        return false;
    struct span rest = span_skip(bytes, ROW_MONTH_BYTES);
    name->month = read_u16(bytes.ptr);
    name->account = span_cut(&rest, '\0');
    name->caller = span_cut(&rest, '\0');
    const bool has_end = rest.len && memchr(rest.ptr, '\0', rest.len);
    name->model = span_cut(&rest, '\0');
    return has_end;
}

void row_put(struct buf *out, struct statement_row row)
{
    char *end = buf_reserve(out, PIECE_HEAD + row.name.len + PIECE_HEAD + row.cells.len);
    if (!end)
        return;
    end = put_span(put_u16(end, row.name.len), row.name);
    end = put_span(put_u16(end, row.cells.len), row.cells);
    out->len = (size_t)(end - out->ptr);
}

static struct span format_cell(char cell[CELL_MOST], unsigned day, const struct statement_counts *counts)
{
    size_t count = STATEMENT_COUNTS, len = CELL_HEAD;
    while (count && !counts->of[count - 1])
        count--;
    for (size_t at = 0; at < count; at++) {
        uint64_t value = counts->of[at];
        for (; value >= 0x80; value >>= 7)
            cell[len++] = (char)(value | 0x80);
        cell[len++] = (char)value;
    }
    cell[0] = (char)day;
    cell[1] = (char)(len - CELL_HEAD);
    return (struct span){cell, len};
}

void row_put_cell(struct buf *out, struct span name, unsigned day, const struct statement_counts *counts)
{
    char cell[CELL_MOST];
    row_put(out, (struct statement_row){name, format_cell(cell, day, counts)});
}

static bool take_piece(struct span *rest, struct span *piece)
{
    if (rest->len < PIECE_HEAD || rest->len - PIECE_HEAD < read_u16(rest->ptr))
        return false;
    *piece = (struct span){rest->ptr + PIECE_HEAD, read_u16(rest->ptr)};
    *rest = span_skip(*rest, PIECE_HEAD + piece->len);
    return true;
}

bool row_next(struct span *rest, struct statement_row *row)
{
    struct span after = *rest;
    if (!take_piece(&after, &row->name) || !take_piece(&after, &row->cells))
        return false;
    *rest = after;
    return true;
}

bool cell_next(struct span *rest, struct statement_cell *cell)
{
    const uint8_t *bytes = (const uint8_t *)rest->ptr;
    if (rest->len < CELL_HEAD || rest->len - CELL_HEAD < bytes[1] || bytes[0] < 1 || bytes[0] > 31)
        return false;
    *cell = (struct statement_cell){.day = bytes[0]};
    const size_t len = CELL_HEAD + (size_t)bytes[1];
    unsigned count = 0, shift = 0;
    for (size_t at = CELL_HEAD; at < len; at++) {
        if (count == STATEMENT_COUNTS || shift >= 64)
            return false;
        cell->counts.of[count] |= (uint64_t)(bytes[at] & 0x7f) << shift;
        shift += 7;
        if (bytes[at] < 0x80) {
            count++;
            shift = 0;
        }
    }
    if (shift)
        return false;
    *rest = span_skip(*rest, len);
    return true;
}

bool cells_put_sum(struct buf *out, struct span cells, struct span added)
{
    struct statement_cell sum, cell;
    if (!cell_next(&added, &sum))
        return false;
    for (const char *start = cells.ptr; cell_next(&cells, &cell); start = cells.ptr) {
        if (cell.day == sum.day)
            statement_counts_add(&sum.counts, &cell.counts);
        else
            buf_add(out, (struct span){start, (size_t)(cells.ptr - start)});
    }
    char bytes[CELL_MOST];
    buf_add(out, format_cell(bytes, sum.day, &sum.counts));
    return cells.len == 0;
}
