/* What secrets are made and compared with: SHA-256 from OpenSSL, and randomness from the kernel. */
#pragma once

#include "base/span.h"

enum { DIGEST_SIZE = 32 };

struct digest {
    uint8_t bytes[DIGEST_SIZE];
};

/* A digest under way. It owns no memory, and may be copied or dropped at any point. */
struct digester {
    _Alignas(8) uint8_t state[112];
};

void digester_init(struct digester *digester);
void digester_add(struct digester *digester, struct span bytes);
struct digest digester_end(struct digester *digester);

struct digest digest_of(struct span bytes);

static inline struct span digest_span(const struct digest *digest)
{
    return (struct span){(const char *)digest->bytes, DIGEST_SIZE};
}

/* Takes the same time wherever they differ. */
bool digest_equal(const struct digest *a, const struct digest *b);

/* Fills `out` with bytes fit for a secret. False if the system has no randomness to give. */
bool random_fill(void *out, size_t len);

/* Writes 2 * `len` lower-case digits and a NUL. */
void hex_format(char *out, const void *bytes, size_t len);
