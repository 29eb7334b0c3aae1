/* Digests of several parts, for the files of this folder. */
#pragma once

#include "base/buf.h"
#include "base/digest.h"
#include "policy/fingerprint/roles.h"

/* Each part has its length before it, so that no two lists of parts give the same bytes. */
static inline void add_part(struct digester *digester, struct span part)
{
    char length[U64_DIGITS + 1], *end = put_u64(length, part.len);
    *end++ = ':';
    digester_add(digester, (struct span){length, (size_t)(end - length)});
    digester_add(digester, part);
}

static inline void add_digest(struct digester *digester, struct digest digest)
{
    add_part(digester, digest_span(&digest));
}

/* Named values in any order, as clients and proxies reorder headers and cookies. All zeroes is none. */
struct value_set {
    struct digest sum;
    size_t count;
};

static inline void value_set_add(struct value_set *set, const char *place, struct span name,
                                 struct span value)
{
    struct digester digester;
    digester_init(&digester);
    add_part(&digester, span_of(place));
    add_part(&digester, value);
    for (size_t at = 0; at < name.len; at++)
        digester_add(&digester, (struct span){&(char){name_fold(name.ptr[at])}, 1});
    const struct digest digest = digester_end(&digester);
    for (size_t at = 0; at < DIGEST_SIZE; at++)
        set->sum.bytes[at] += digest.bytes[at];
    set->count++;
}
