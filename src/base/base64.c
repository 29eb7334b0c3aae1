#include "base/base64.h"

#include <ctype.h>
#include <openssl/evp.h>

struct span base64_decode(struct span text, const char last_two[2], struct buf *scratch)
{
    text = span_cut(&text, '=');
    buf_clear(scratch);
    uint8_t *digits = (uint8_t *)buf_reserve(scratch, 2 * text.len + 8), *end = digits;
    if (!digits)
        return (struct span){0};
    for (size_t at = 0; at < text.len; at++) {
        const char c = text.ptr[at];
        if (isalnum((uint8_t)c))
            *end++ = (uint8_t)c;
        else if (c == last_two[0] || c == last_two[1])
            *end++ = c == last_two[0] ? '+' : '/';
    }
    const size_t count = (size_t)(end - digits), padding = -count % 4;
    end = (uint8_t *)memset(end, 'A', padding) + padding;
    EVP_DecodeBlock(end, digits, (int)(end - digits));
    return (struct span){(const char *)end, count * 3 / 4};
}
