#include "policy/proven.h"

#include <stdatomic.h>

#include "base/hash.h"

enum { SETS = 1 << 15, WAYS = 8 };

/* Set in the fingerprint of a credential that worked once, and has been turned down since. */
#define LAPSED (UINT64_C(1) << 62)

/* Fingerprints, or 0. Each stands alone, so no ordering is needed. */
static _Alignas(64) _Atomic uint64_t table[SETS][WAYS];

static uint64_t fingerprint_of(const struct credentials *credentials)
{
    const struct span digests = {(const char *)credentials->digests,
                                 credentials->count * sizeof(struct digest)};
    return (hash_span(digests, 0) & ~LAPSED) | UINT64_C(1) << 63;
}

static _Atomic uint64_t *find(uint64_t fingerprint, uint64_t wanted)
{
    _Atomic uint64_t *set = table[fingerprint % SETS];
    for (size_t way = 0; way < WAYS; way++)
        if (atomic_load_explicit(&set[way], memory_order_relaxed) == wanted)
            return &set[way];
    return NULL;
}

bool proven_has(const struct credentials *credentials)
{
    const uint64_t fingerprint = fingerprint_of(credentials);
    return find(fingerprint, fingerprint);
}

void proven_add(const struct credentials *credentials)
{
    const uint64_t fingerprint = fingerprint_of(credentials);
    if (find(fingerprint, fingerprint))
        return;
    _Atomic uint64_t *vacant = find(fingerprint, fingerprint | LAPSED);
    if (!vacant)
        vacant = find(fingerprint, 0);
    atomic_store_explicit(vacant ? vacant : &table[fingerprint % SETS][fingerprint / SETS % WAYS],
                          fingerprint, memory_order_relaxed);
}

bool proven_remove(const struct credentials *credentials)
{
    const uint64_t fingerprint = fingerprint_of(credentials);
    for (_Atomic uint64_t *slot; (slot = find(fingerprint, fingerprint));)
        atomic_store_explicit(slot, fingerprint | LAPSED, memory_order_relaxed);
    return find(fingerprint, fingerprint | LAPSED);
}
