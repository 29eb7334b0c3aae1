#include "keys/import.h"

#include <csv.h>
#include <stdlib.h>

#include "base/clock.h"
#include "keys/fields.h"
#include "keys/placeholder.h"

enum column { KEY, TIER, ACCOUNT, NAME, EXPIRES, SCOPES, COLUMN_COUNT };
static const char *const column_names[COLUMN_COUNT] = {"key", "tier", "account", "name", "expires", "scopes"};
#define COLUMN_ADVICE "key, and any of tier, account, name, expires and scopes"

enum { CELLS_MOST = 64, LINES_ABOVE_HEADER_MOST = 20 };

struct row {
    struct digest digest;
    const struct tier *tier;
    uint64_t expires_s;
    size_t text_at; /* of its account, name and scopes, in the import's text */
    size_t line;
    uint16_t secret_len, account_len, name_len, scopes_len;
};

struct key_import {
    const char *name;
    const struct config *config;
    bool skip_unknown;
    uint64_t now_ns, first_id;
    struct buf rows, text;
    bool had_symbols[KEY_IMPORT_SECRET_MOST + 1]; /* whether a key of that length has_mask_symbol */
};

/* One pass over the file, with one separator. */
struct reader {
    struct key_import *import;
    struct error *error;
    bool failed;
    size_t line, row_line; /* where the parser is, and where the row began */

    struct buf cells; /* the row's, end to end */
    size_t cell_ends[CELLS_MOST];
    size_t cell_count;

    size_t width;                  /* of the header; 0 until it is found */
    size_t position[COLUMN_COUNT]; /* of each column among the cells, plus 1; or 0 */
    uint64_t named;                /* a bit for each cell under a column's name */
};

#define FAIL(reader, ...) ((reader)->failed = true, error_format((reader)->error, __VA_ARGS__))

static size_t row_count(const struct key_import *import)
{
    return import->rows.len / sizeof(struct row);
}

static const struct row *row_at(const struct key_import *import, size_t position)
{
    return (const struct row *)(const void *)import->rows.ptr + position;
}

/* Text copied from a page or a spreadsheet is often padded with no-break spaces. */
static struct span trim(struct span text)
{
    const struct span no_break = SPAN("\xc2\xa0");
    for (;;) {
        text = span_trim(text);
        if (span_starts(text, no_break))
            text = span_skip(text, no_break.len);
        else if (text.len >= no_break.len && span_equal(span_skip(text, text.len - no_break.len), no_break))
            text.len -= no_break.len;
        else
            return text;
    }
}

static struct span cell(const struct reader *reader, size_t position)
{
    const struct span upto = span_take(buf_span(&reader->cells), reader->cell_ends[position]);
    return span_skip(upto, position ? reader->cell_ends[position - 1] : 0);
}

static struct span value(const struct reader *reader, enum column column)
{
    const size_t position = reader->position[column];
    return position && position <= reader->cell_count ? cell(reader, position - 1) : SPAN("");
}

/* Empty if the export wrote a placeholder there. */
static struct span given(const struct reader *reader, enum column column)
{
    const struct span text = value(reader, column);
    return is_placeholder(text) ? SPAN("") : text;
}

static enum column column_named(struct span name)
{
    enum column column = KEY;
    while (column < COLUMN_COUNT && !span_iequal(name, span_of(column_names[column])))
        column++;
    return column;
}

static bool is_header(const struct reader *reader)
{
    for (size_t i = 0; i < reader->cell_count; i++)
        if (column_named(cell(reader, i)) == KEY)
            return true;
    return false;
}

static bool read_header(struct reader *reader, struct error *error)
{
    reader->width = reader->cell_count;
    for (size_t i = 0; i < reader->cell_count; i++) {
        const enum column column = column_named(cell(reader, i));
        if (column == COLUMN_COUNT && cell(reader, i).len && !reader->import->skip_unknown)
            return error_set(error,
                             "column %zu has a name that is not known; keep only " COLUMN_ADVICE
                             ", or give --skip-unknown-columns (in the admin API, skip_unknown_columns=true)",
                             i + 1);
        reader->named |= (uint64_t)(cell(reader, i).len > 0) << i;
        if (column == COLUMN_COUNT)
            continue;
        if (reader->position[column])
            return error_set(error, "two columns are named %s; keep one", column_names[column]);
        reader->position[column] = i + 1;
    }
    return true;
}

/* 1.23457E+15: all that a spreadsheet leaves of a long key made of digits. */
static bool is_rounded_number(struct span key)
{
    struct span exponent = key;
    const struct span mantissa = span_cut(&exponent, '+');
    uint64_t power;
    if (mantissa.len < 2 || ascii_lower(mantissa.ptr[mantissa.len - 1]) != 'e' ||
        !span_to_u64(exponent, &power))
        return false;
    for (size_t i = 0; i + 1 < mantissa.len; i++)
        if (!ascii_digit(mantissa.ptr[i]) && !(i == 1 && (mantissa.ptr[i] == '.' || mantissa.ptr[i] == ',')))
            return false;
    return true;
}

static bool check_secret(struct key_import *import, struct span key, struct error *error)
{
    if (!key.len)
        return error_set(error, "the key is empty; fill it in, or delete the row");
    if (key.len > KEY_IMPORT_SECRET_MOST)
        return error_set(error, "the key is longer than %d characters", KEY_IMPORT_SECRET_MOST);
    if (column_named(key) == KEY)
        return error_set(error, "this is a second header row; delete it");
    if (is_placeholder(key) || is_secret_placeholder(key))
        return error_set(error, "the key is a placeholder, such as NULL; fill it in, or delete the row");
    const bool symbols_expected = import->had_symbols[key.len] || is_like_password(key);
    if (is_masked_secret(key, symbols_expected))
        return error_set(error, "the key is masked or hashed; export the whole key, as clients send it");
    if (is_rounded_number(key))
        return error_set(error, "a spreadsheet has rounded the key as a number; export the column as text");
    if (span_starts(key, SPAN("=\"")) || strchr(symbols_expected ? "'\"`<" : "'\"`<#", *key.ptr))
        return error_set(error, "the key starts as a formula, a quotation, markup or a comment does; leave "
                                "only the key, or delete the row");
    for (size_t i = 0; i < key.len; i++)
        if ((unsigned char)key.ptr[i] <= ' ' || (unsigned char)key.ptr[i] > '~')
            return error_set(error,
                             "the key has a blank or a character outside ASCII at position %zu; give "
                             "the key alone, as clients send it",
                             i + 1);
    import->had_symbols[key.len] |= has_mask_symbol(key);
    return true;
}

static bool check_shape(const struct reader *reader, struct error *error)
{
    uint64_t number; /* pandas and R number the rows in a first column with no name */
    for (size_t i = span_to_u64(cell(reader, 0), &number); i < reader->cell_count; i++)
        if (cell(reader, i).len && !(reader->named >> i & 1))
            return error_set(error,
                             "column %zu has a value but no name in the header; name it, or put quotes "
                             "around a value that has the separator in it",
                             i + 1);
    if (reader->cell_count < CELLS_MOST && reader->named >> reader->cell_count)
        return error_set(error,
                         "the row ends after %zu of the header's %zu columns; complete it, with empty "
                         "values if need be, or delete it",
                         reader->cell_count, reader->width);
    return true;
}

/* In any letter case, unless two tiers differ only in that. A tier may be named as a placeholder is. */
static const struct tier *find_tier(const struct config *config, struct span name)
{
    const struct tier *tier = config_tier(config, name);
    if (tier)
        return tier;
    size_t matches = 0;
    for (size_t i = 0; i < config->tier_count; i++) {
        if (span_iequal(config->tiers[i].name, name)) {
            tier = &config->tiers[i];
            matches++;
        }
    }
    if (matches == 0 && is_placeholder(name))
        return config->default_tier;
    return matches == 1 ? tier : NULL;
}

/* A masked or rounded account would put strangers together. */
static bool check_account(struct span account, struct error *error)
{
    if (is_masked(account))
        return error_set(error, "the account is masked; export it whole, or leave it empty");
    if (is_rounded_number(account))
        return error_set(error,
                         "a spreadsheet has rounded the account as a number; export the column as text");
    return key_check_text("account", account, error);
}

static bool read_row(const struct reader *reader, struct error *error)
{
    struct key_import *import = reader->import;
    const struct span account = given(reader, ACCOUNT), name = given(reader, NAME),
                      expires = given(reader, EXPIRES);
    struct row row = {
        .digest = digest_of(value(reader, KEY)),
        .tier = find_tier(import->config, value(reader, TIER)),
        .text_at = import->text.len,
        .line = reader->row_line,
        .secret_len = (uint16_t)value(reader, KEY).len,
        .account_len = (uint16_t)account.len,
        .name_len = (uint16_t)name.len,
    };
    if (!check_shape(reader, error) || !check_secret(import, value(reader, KEY), error) ||
        !check_account(account, error) || !key_check_text("name", name, error))
        return false;
    if (!row.tier) {
        error_format(error, "there is no such tier");
        return key_name_tiers(import->config, error);
    }
    if (expires.len && !is_zero_time(expires) &&
        !key_parse_expiry(expires, import->now_ns, &row.expires_s, error))
        return false;
    if (row_count(import) == KEY_IMPORT_ROWS_MOST)
        return error_set(error, "a file may hold %d keys at most; split it", KEY_IMPORT_ROWS_MOST);
    buf_add(&import->text, account);
    buf_add(&import->text, name);
    const size_t scopes_at = import->text.len;
    if (!key_parse_scopes(given(reader, SCOPES), &import->text, error))
        return false;
    row.scopes_len = (uint16_t)(import->text.len - scopes_at);
    buf_add(&import->rows, (struct span){(const char *)&row, sizeof row});
    return true;
}

static void on_cell(void *bytes, size_t len, void *context)
{
    struct reader *reader = context;
    const struct span text = trim((struct span){bytes, len});
    if (reader->failed || (reader->cell_count == CELLS_MOST && !text.len))
        return;
    if (reader->cell_count == CELLS_MOST) {
        FAIL(reader, "the row has more than %d columns", CELLS_MOST);
        return;
    }
    buf_add(&reader->cells, text);
    reader->cell_ends[reader->cell_count++] = reader->cells.len;
}

/* Rows above the header are a title, and empty rows are nothing. */
static void on_row(int terminator, void *context)
{
    struct reader *reader = context;
    (void)terminator;
    if (reader->failed)
        return;
    if (reader->cells.failed)
        FAIL(reader, "out of memory");
    else if (reader->width && reader->cells.len)
        reader->failed = !read_row(reader, reader->error);
    else if (is_header(reader))
        reader->failed = !read_header(reader, reader->error);
    if (!reader->failed)
        reader->row_line = reader->line + 1;
    reader->cell_count = 0;
    buf_clear(&reader->cells);
}

/* With its ending: LF, CR LF, or CR. */
static struct span next_line(struct span *rest)
{
    size_t len = 0;
    while (len < rest->len && rest->ptr[len] != '\n' && rest->ptr[len] != '\r')
        len++;
    const struct span line = span_take(*rest, len + 1 + span_starts(span_skip(*rest, len), SPAN("\r\n")));
    *rest = span_skip(*rest, line.len);
    return line;
}

/* The parser gets a line at a time, as it does not count them. */
static void read_lines(struct reader *reader, struct span csv, char separator)
{
    struct csv_parser parser;
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)separator);
    csv_set_blk_size(&parser, 1 << 16);
    bool parsed = true;
    while (parsed && csv.len && !reader->failed &&
           (reader->width || reader->line < LINES_ABOVE_HEADER_MOST)) {
        const struct span line = next_line(&csv);
        reader->line++;
        parsed = csv_parse(&parser, line.ptr, line.len, on_cell, on_row, reader) == line.len;
    }
    parsed = parsed && csv_fini(&parser, on_cell, on_row, reader) == 0;
    if (!parsed && !reader->failed && csv_error(&parser) != CSV_EPARSE)
        FAIL(reader, "out of memory");
    if (!parsed && !reader->failed)
        FAIL(reader, "a quote is out of place or never closed; put quotes "
                     "around the whole value, and double any within it");
    csv_free(&parser);
    buf_fini(&reader->cells);
}

/* The separator is the one with which the header splits into the most columns. */
static char choose_separator(struct key_import *import, struct span csv)
{
    struct span top = csv;
    for (int i = 0; i < LINES_ABOVE_HEADER_MOST; i++)
        next_line(&csv);
    top.len -= csv.len;

    char best = ',';
    size_t widest = 0;
    for (const char *separator = ",;\t"; *separator; separator++) {
        struct reader trial = {.import = import, .error = &(struct error){""}};
        read_lines(&trial, top, *separator);
        buf_clear(&import->rows);
        buf_clear(&import->text);
        if (trial.width > widest) {
            widest = trial.width;
            best = *separator;
        }
    }
    return best;
}

static bool read_file(struct key_import *import, struct span csv, struct error *error)
{
    const struct span byte_order_mark = SPAN("\xef\xbb\xbf");
    if (span_starts(csv, byte_order_mark))
        csv = span_skip(csv, byte_order_mark.len);
    if (csv.len && memchr(csv.ptr, '\0', csv.len))
        return error_set(error, "%s is not UTF-8 text; save it as \"CSV UTF-8\"", import->name);

    struct reader reader = {.import = import, .error = error, .row_line = 1};
    read_lines(&reader, csv, choose_separator(import, csv));
    if (!reader.width)
        return error_set(error,
                         "%s:1: there is no header row, of up to %d columns, in the first %d lines; start "
                         "with one that names the columns: %s",
                         import->name, CELLS_MOST, LINES_ABOVE_HEADER_MOST, COLUMN_ADVICE);
    if (reader.failed)
        return error_set(error, "%s:%zu: %s", import->name, reader.row_line, error->text);
    if (import->rows.failed || import->text.failed)
        return error_set(error, "out of memory");
    return key_new_ids(row_count(import), &import->first_id, error);
}

struct key_import *key_import_read(const char *name, struct span csv, const struct config *config,
                                   bool skip_unknown, struct error *error)
{
    struct key_import *import = calloc(1, sizeof *import);
    if (!import) {
        error_format(error, "out of memory");
        return NULL;
    }
    *import = (struct key_import){
        .name = name, .config = config, .skip_unknown = skip_unknown, .now_ns = clock_latest_ns()};
    if (read_file(import, csv, error))
        return import;
    key_import_free(import);
    return NULL;
}

void key_import_free(struct key_import *import)
{
    if (!import)
        return;
    buf_fini(&import->rows);
    buf_fini(&import->text);
    free(import);
}

static void fetch(void *context, size_t position, struct key *key)
{
    const struct key_import *import = context;
    const struct row *row = row_at(import, position);
    const struct span text = span_skip(buf_span(&import->text), row->text_at);
    *key = (struct key){
        .id = import->first_id + position,
        .digest = row->digest,
        .tier = row->tier->name,
        .account = span_take(text, row->account_len),
        .name = span_take(span_skip(text, row->account_len), row->name_len),
        .scopes = span_take(span_skip(text, row->account_len + row->name_len), row->scopes_len),
        .created_s = import->now_ns / NS_PER_S,
        .expires_s = row->expires_s,
        .imported_len = row->secret_len,
    };
}

struct key_batch key_import_batch(struct key_import *import)
{
    return (struct key_batch){row_count(import), fetch, .context = import};
}

enum key_result key_import_store(struct key_import *import, struct key_store *store, struct error *error)
{
    const struct key_batch batch = key_import_batch(import);
    size_t taken;
    const enum key_result result = store->add(store, &batch, &taken, error);
    if (result != KEY_CONFLICT)
        return result;
    const struct row *row = row_at(import, taken), *first = row_at(import, 0);
    while (memcmp(&first->digest, &row->digest, sizeof row->digest) != 0)
        first++;
    if (first == row)
        return key_error(KEY_CONFLICT, error, "%s:%zu: the key is already stored; delete the row",
                         import->name, row->line);
    return key_error(KEY_CONFLICT, error, "%s:%zu: the key is also on line %zu; keep one", import->name,
                     row->line, first->line);
}
