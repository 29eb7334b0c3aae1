#include "base/printable.h"

static bool is_hidden(uint32_t point)
{
    return point < 0xa0 || point == 0x61c || point == 0x200e || point == 0x200f ||
           (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

/* Decodes the character of 2 to 4 bytes that `bytes` starts with. Returns its length, or 0 if it is not
 * UTF-8. */
static size_t decode_multibyte(struct span bytes, uint32_t *point)
{
    static const uint32_t LEAST[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t lead = (uint8_t)bytes.ptr[0];
    const size_t len = 2 + (size_t)(lead >= 0xe0) + (size_t)(lead >= 0xf0);
    if (lead < 0xc0 || lead >= 0xf8 || len > bytes.len)
        return 0;
    *point = lead & (0x7fU >> len);
    for (size_t i = 1; i < len; i++) {
        if (((uint8_t)bytes.ptr[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | ((uint8_t)bytes.ptr[i] & 0x3fU);
    }
    const bool is_surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point < LEAST[len] || *point > 0x10ffff || is_surrogate ? 0 : len;
}

bool text_is_utf8(struct span text)
{
    for (uint32_t point; text.len;) {
        const size_t len = (uint8_t)text.ptr[0] < 0x80 ? 1 : decode_multibyte(text, &point);
        if (!len)
            return false;
        text = span_skip(text, len);
    }
    return true;
}

char *put_printable(char *end, struct span bytes)
{
    static const char HEX[] = "0123456789ABCDEF";
    for (size_t at = 0; at < bytes.len;) {
        const uint8_t byte = (uint8_t)bytes.ptr[at];
        if (byte >= ' ' && byte <= '~') {
            *end++ = bytes.ptr[at++];
            continue;
        }
        uint32_t point = 0;
        const size_t len = decode_multibyte(span_skip(bytes, at), &point);
        if (len && !is_hidden(point)) {
            end = mempcpy(end, bytes.ptr + at, len);
            at += len;
        } else {
            end = mempcpy(end, (char[]){'%', HEX[byte >> 4], HEX[byte & 15]}, 3);
            at++;
        }
    }
    return end;
}

void text_add_printable(struct buf *out, struct span bytes)
{
    char *end = buf_reserve(out, 3 * bytes.len);
    if (end)
        out->len = (size_t)(put_printable(end, bytes) - out->ptr);
}

struct span text_take(struct span text, size_t most)
{
    size_t len = MIN(text.len, most);
    while (len > 0 && len < text.len && most - len < 3 && (text.ptr[len] & 0xc0) == 0x80)
        len--;
    return span_take(text, len);
}

void text_add_escaped(struct buf *out, struct span bytes)
{
    static const char DIGITS[] = "0123456789abcdef";
    char *end = buf_reserve(out, 3 * bytes.len);
    if (!end)
        return;
    for (size_t at = 0; at < bytes.len; at++) {
        const uint8_t c = (uint8_t)bytes.ptr[at];
        if (c > ' ' && c < 0x7f && c != '%')
            *end++ = (char)c;
        else
            end = put_span(end, (struct span){(char[]){'%', DIGITS[c >> 4], DIGITS[c & 15]}, 3});
    }
    out->len = (size_t)(end - out->ptr);
}
