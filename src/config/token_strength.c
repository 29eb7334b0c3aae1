#include "config/token_strength.h"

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
