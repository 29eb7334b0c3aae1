#include "base/json_writer.h"

static bool needs_escape(char c)
{
    return (uint8_t)c < ' ' || c == '"' || c == '\\';
}

static void add_escape(struct buf *out, char c)
{
    static const char SPECIAL[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt", HEX[] = "0123456789ABCDEF";
    const char *special = c ? strchr(SPECIAL, c) : NULL;
    if (special)
        buf_add(out, (struct span){(char[]){'\\', LETTERS[special - SPECIAL]}, 2});
    else
        buf_add(out, (struct span){(char[]){'\\', 'u', '0', '0', HEX[c >> 4], HEX[c & 15]}, 6});
}

void json_quote(struct buf *out, struct span text)
{
    buf_add_char(out, '"');
    for (char *end; text.len && (end = buf_reserve(out, text.len));) {
        size_t plain = 0;
        for (; plain < text.len && !needs_escape(text.ptr[plain]); plain++)
            end[plain] = text.ptr[plain];
        out->len += plain;
        if (plain == text.len)
            break;
        add_escape(out, text.ptr[plain]);
        text = span_skip(text, plain + 1);
    }
    buf_add_char(out, '"');
}
