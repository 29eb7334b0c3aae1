#include "config/token_strength.h"

#include "base/json_reader.h"

enum { FEWEST_BYTES = 16, FEWEST_DIFFERENT = 5, LONG_BYTES = 64 };

bool token_is_weak(struct span token)
{
    if (token.len > LONG_BYTES)
        return false;
    size_t different = 0;
    for (size_t at = 0; at < token.len; at++)
        different += !memchr(token.ptr, token.ptr[at], at);
    return token.len < FEWEST_BYTES || different < FEWEST_DIFFERENT;
}

bool token_in_file(struct span contents, struct span *token)
{
    contents = json_without_bom(contents);
    struct span line = span_cut(&contents, '\n');
    *token = span_trim(span_cut(&line, '\r'));
    return !token->len || !memchr(token->ptr, '\0', token->len);
}
