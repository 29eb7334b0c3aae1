/* What a header, a cookie or a parameter is for, as far as the words in its name tell. */
#pragma once

#include "base/span.h"

enum role {
    ROLE_UNKNOWN,     /* so it may say who is acting */
    ROLE_ORDINARY,    /* describes the client, its route or its preferences */
    ROLE_REGENERATED, /* a client or a proxy makes it afresh for each attempt */
    ROLE_SECRET,      /* proves who is calling */
    ROLE_ACTOR,       /* says who is acting, or for whom */
    ROLE_OPERATION,   /* says what to do, as a method does */
};

enum role role_of_name(struct span name);

/* As role_of_name, but only cookies that are known to change by themselves count as regenerated. */
enum role role_of_cookie(struct span name);

/* Whether a parameter, of a query or of Authorization, is a signature or a nonce. */
bool name_is_signature(struct span name);

/* Whether it is one of those, or something that is made afresh along with them. */
bool name_goes_with_signature(struct span name);

/* A name's letter in lower case, or a dash for any punctuation. */
static inline char name_fold(char c)
{
    c = ascii_lower(c);
    return (char)(ascii_digit(c) || (c >= 'a' && c <= 'z') ? c : '-');
}
