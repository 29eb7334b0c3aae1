/* What the admin token and the decisions token must be. */
#pragma once

#include "base/span.h"

/* Follows the name of a token that is weak. */
#define TOKEN_IS_WEAK                                                                                        \
    "is easy to guess; use 16 or more random characters, such as `openssl rand -hex 32` prints"

/* Whether it is short, or short enough to try and made of very few different characters. */
bool token_is_weak(struct span token);

/* Follows the name of a file in which token_in_file finds none. */
#define TOKEN_IS_NOT_TEXT "is not UTF-8 text; save it as that"

/* Sets `token` to the first line, trimmed. False if no request could carry it, as with UTF-16. */
bool token_in_file(struct span contents, struct span *token);
