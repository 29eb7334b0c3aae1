#include "cli/screen.h"

#include "base/printable.h"
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

enum { CELL_MOST = 2048 }; /* bytes */

static const char *const STYLE_CODES[] = {
    [STYLE_PLAIN] = "0", [STYLE_BOLD] = "1", [STYLE_DIM] = "2",    [STYLE_GOOD] = "36",
    [STYLE_WARN] = "33", [STYLE_BAD] = "31", [STYLE_CHOSEN] = "7",
};

/* The longest start of `text` that fits in `room` columns, and how many it takes. */
static struct span fit(struct span text, int room, int *columns)
{
    mbstate_t state = {0};
    size_t len = 0;
    for (*columns = 0; len < text.len;) {
        wchar_t character;
        const size_t size = mbrtowc(&character, text.ptr + len, text.len - len, &state);
        if (size > text.len - len)
            break;
        const int width = abs(wcwidth(character)); /* -1 for one that is newer than the C library */
        if (*columns + width > room)
            break;
        *columns += width;
        len += size;
    }
    return span_take(text, len);
}

int screen_columns(struct span text)
{
    int columns;
    fit(text, INT_MAX, &columns);
    return columns;
}

static void put_cell(struct screen *screen, enum style style, int width, struct span text)
{
    const int left = screen->width - screen->column;
    /* A figure is shown whole or not at all. */
    if (-width > left) {
        screen->column = screen->width;
        return;
    }
    const int room = width ? MIN(abs(width), left) : left;
    int columns;
    struct span shown = fit(text, room, &columns);
    const bool cut = shown.len < text.len;
    if (cut)
        shown = fit(text, room - 1, &columns);
    const int padding = width ? room - columns - cut : 0;

    if (screen->colour)
        buf_printf(&screen->out, "\033[%sm", STYLE_CODES[style]);
    buf_printf(&screen->out, "%*s%.*s%s%*s", width < 0 ? padding : 0, "", SPAN_ARG(shown), cut ? "…" : "",
               width > 0 ? padding : 0, "");
    if (screen->colour)
        buf_add(&screen->out, SPAN("\033[0m"));
    screen->column += columns + cut + padding;
}

void screen_put(struct screen *screen, enum style style, int width, const char *format, ...)
{
    if (screen->row >= screen->height || screen->column >= screen->width)
        return;
    char raw[CELL_MOST];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);

    struct buf printable = {0};
    text_add_printable(&printable, span_of(raw));
    put_cell(screen, style, width, buf_span(&printable));
    buf_fini(&printable);
}

void screen_end_line(struct screen *screen)
{
    while (screen->out.len && screen->out.ptr[screen->out.len - 1] == ' ')
        screen->out.len--;
    if (screen->row++ < screen->height)
        buf_add_char(&screen->out, '\n');
    screen->column = 0;
}
