#include "cli/key_print.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/printable.h"
#include "cli/print.h"
#include "keys/ops.h"

enum { PRINTED_MOST = 3 * KEY_TEXT_MOST }; /* bytes of a name, once it is printable */

void key_print_details(const json_t *key)
{
    static const struct {
        const char *field, *label;
    } lines[] = {
        {"id", "Id"},
        {"name", "Name"},
        {"account", "Account"},
        {"tier", "Tier"},
        {"status", "Status"},
        {"created_at", "Created"},
        {"expires_at", "Expires"},
        {"revoked_at", "Revoked"},
        {"grace_until", "Grace ends"},
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        char text[PRINTED_MOST];
        const char *end =
            put_printable(text, span_take(span_of(text_at(key, lines[i].field)), KEY_TEXT_MOST));
        if (end > text)
            printf("%-11s %.*s\n", lines[i].label, (int)(end - text), text);
    }
    const json_t *scopes = json_object_get(key, "scopes");
    for (size_t i = 0; i < json_array_size(scopes); i++)
        printf("%-11s %s\n", "Scope", json_string_value(json_array_get(scopes, i)));
    const char *name;
    json_t *limits = json_object_get(key, "limits"), *rate;
    json_object_foreach(limits, name, rate)
        printf("%-11s %s=%s\n", "Own limit", name, json_string_value(rate));
}

enum { PAGE_KEYS = 4096, GAP = 2, DAY_S = 86400 };

enum { FIRST_CHOSEN_COLUMN = 5 }; /* the account and the name hold whatever people wrote */

/* In `cells`, each is followed by its text. */
struct cell {
    uint16_t len, width;
};

static void add_row(struct key_listing *listing, const struct span texts[KEY_LISTING_COLUMNS])
{
    char *out = buf_reserve(&listing->cells, KEY_LISTING_COLUMNS * (sizeof(struct cell) + PRINTED_MOST));
    if (!out)
        return;
    for (size_t column = 0; column < KEY_LISTING_COLUMNS; column++) {
        const struct span text = texts[column].len ? texts[column] : SPAN("-");
        char *start = out + sizeof(struct cell);
        char *end = column < FIRST_CHOSEN_COLUMN ? put_span(start, text) : put_printable(start, text);
        struct cell cell = {(uint16_t)(end - start), 0};
        for (size_t i = 0; i < cell.len; i++)
            cell.width += (start[i] & 0xc0) != 0x80;
        listing->widths[column] = MAX(listing->widths[column], cell.width);
        memcpy(out, &cell, sizeof cell);
        out = end;
    }
    listing->cells.len = (size_t)(out - listing->cells.ptr);
}

static struct span date_of(struct listed_date *date, uint64_t unix_s)
{
    if (!unix_s)
        return SPAN("");
    if (!*date->text || date->day != unix_s / DAY_S) {
        date->day = unix_s / DAY_S;
        rfc3339_format_s(unix_s, date->text);
    }
    return (struct span){date->text, RFC3339_DATE_LEN};
}

static void add_cells(struct key_listing *listing, const struct key *key)
{
    if (listing->count == 0)
        add_row(listing, (struct span[]){SPAN("ID"), SPAN("STATUS"), SPAN("TIER"), SPAN("CREATED"),
                                         SPAN("EXPIRES"), SPAN("ACCOUNT"), SPAN("NAME")});
    char id[KEY_ID_LEN + 1];
    key_id_format(key->id, id);
    add_row(listing, (struct span[]){{id, KEY_ID_LEN},
                                     span_of(key_status_name(key_status(key, listing->now_s))),
                                     key->tier,
                                     date_of(&listing->created, key->created_s),
                                     date_of(&listing->expires, key->expires_s),
                                     key->account,
                                     key->name});
}

static bool add_key(void *context, const struct key *key)
{
    struct key_listing *listing = context;
    if (listing->count - listing->printed == PAGE_KEYS)
        return false;
    if (listing->json) {
        buf_add(&listing->lines, listing->count ? SPAN(",\n  ") : SPAN("[\n  "));
        key_json_put(&listing->lines, key, listing->now_s);
    } else {
        add_cells(listing, key);
    }
    listing->count++;
    return true;
}

struct key_visitor key_listing_begin_page(struct key_listing *listing)
{
    listing->now_s = clock_wall_ns() / NS_PER_S;
    listing->printed = listing->count;
    buf_clear(&listing->cells);
    buf_clear(&listing->lines);
    return (struct key_visitor){add_key, listing};
}

/* Takes a row from `cells`, and returns the end of its line. */
static char *put_line(char *out, struct span *cells, const size_t *widths)
{
    for (size_t column = 0; column < KEY_LISTING_COLUMNS; column++) {
        struct cell cell;
        memcpy(&cell, cells->ptr, sizeof cell);
        out = mempcpy(out, cells->ptr + sizeof cell, cell.len);
        *cells = span_skip(*cells, sizeof cell + cell.len);
        const size_t padding = column + 1 < KEY_LISTING_COLUMNS ? widths[column] - cell.width + GAP : 0;
        out = (char *)memset(out, ' ', padding) + padding;
    }
    *out++ = '\n';
    return out;
}

bool key_listing_print_page(struct key_listing *listing, struct error *error)
{
    struct buf *lines = &listing->lines;
    struct span cells = buf_span(&listing->cells);
    for (char *out; cells.len && (out = buf_reserve(lines, KEY_LISTING_COLUMNS * (2 * PRINTED_MOST + GAP)));)
        lines->len = (size_t)(put_line(out, &cells, listing->widths) - lines->ptr);
    if (listing->cells.failed || lines->failed)
        return error_set(error, "out of memory");
    if (lines->len)
        fwrite(lines->ptr, 1, lines->len, stdout);
    return true;
}

void key_listing_fini(struct key_listing *listing)
{
    buf_fini(&listing->cells);
    buf_fini(&listing->lines);
}
