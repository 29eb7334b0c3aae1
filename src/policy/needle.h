/* What it takes to recognise a secret inside other text, without keeping the secret. */
#pragma once

#include "base/hash.h"
#include "base/macros.h"

struct needle {
    uint32_t hash;
    uint16_t len; /* saturating */
    char first, last;
};

/* `secret` is not empty. */
static inline struct needle needle_of(struct span secret)
{
    return (struct needle){(uint32_t)hash_span(secret, 0), (uint16_t)MIN(secret.len, UINT16_MAX),
                           secret.ptr[0], secret.ptr[secret.len - 1]};
}
