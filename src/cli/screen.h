/* Lines of text for a terminal, cut to its size. All text passes through here, and none of it can steer the
 * terminal. Widths follow LC_CTYPE, which must be UTF-8. */
#pragma once

#include "base/buf.h"

enum style { STYLE_PLAIN, STYLE_BOLD, STYLE_DIM, STYLE_GOOD, STYLE_WARN, STYLE_BAD, STYLE_CHOSEN };

struct screen {
    struct buf out;
    int width, height;
    bool colour;
    int row, column; /* where the next text goes; what falls outside is dropped */
};

/* Adds text in a cell `width` columns wide, cut with an ellipsis or padded. A negative width aligns it to the
 * right, and 0 takes what it needs. */
void screen_put(struct screen *screen, enum style style, int width, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* How many columns the text takes. */
int screen_columns(struct span text);

void screen_end_line(struct screen *screen);
