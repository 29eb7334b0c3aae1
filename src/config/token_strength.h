/* What the admin token and the decisions token must be. */
#pragma once

#include "base/span.h"

/* Follows the name of a token that is weak. */
#define TOKEN_IS_WEAK                                                                                        \
    "is easy to guess; use 16 or more random characters, such as `openssl rand -hex 32` prints"

/* Whether it is short, or short enough to try and made of very few different characters. */
bool token_is_weak(struct span token);

/* The first line, trimmed. */
static inline struct span token_in_file(struct span contents)
{
    struct span line = span_cut(&contents, '\n');
    return span_trim(span_cut(&line, '\r'));
}
