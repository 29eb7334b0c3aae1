#include "policy/proven.h"

#include <stdatomic.h>

#include "base/hash.h"

enum { SETS = 1 << 15, WAYS = 8 };

/* Set in the fingerprint of a credential that worked once, and has been turned down since. */
#define LAPSED (UINT64_C(1) << 62)

/* These bits of a fingerprint are a hash of the address that it came from. */
#define SOURCE (UINT64_C(0x3fff) << 48)

/* Fingerprints, or 0. Each stands alone, so no ordering is needed. */
static _Alignas(64) _Atomic uint64_t table[SETS][WAYS];

static uint64_t fingerprint_of(const struct credentials *credentials)
{
    const struct span digests = {(const char *)credentials->digests,
                                 credentials->count * sizeof(struct digest)};
    return (hash_span(digests, 0) & ~LAPSED & ~SOURCE) | UINT64_C(1) << 63;
}

static _Atomic uint64_t *find(uint64_t fingerprint, uint64_t wanted)
{
    _Atomic uint64_t *set = table[fingerprint % SETS];
    for (size_t way = 0; way < WAYS; way++)
        if ((atomic_load_explicit(&set[way], memory_order_relaxed) & ~SOURCE) == wanted)
            return &set[way];
    return NULL;
}

bool proven_has(const struct credentials *credentials)
{
    const uint64_t fingerprint = fingerprint_of(credentials);
    return find(fingerprint, fingerprint);
}

/* One from the source that has most in a full set, counting the newcomer's. */
static _Atomic uint64_t *find_crowded(uint64_t fingerprint, uint64_t source)
{
    _Atomic uint64_t *set = table[fingerprint % SETS], *crowded = set;
    size_t most = 0;
    for (size_t i = 0; i < WAYS; i++) {
        _Atomic uint64_t *slot = &set[(fingerprint / SETS + i) % WAYS];
        const uint64_t its_source = atomic_load_explicit(slot, memory_order_relaxed) & SOURCE;
        size_t count = its_source == source;
        for (size_t way = 0; way < WAYS; way++)
            count += (atomic_load_explicit(&set[way], memory_order_relaxed) & SOURCE) == its_source;
        if (count > most) {
            most = count;
            crowded = slot;
        }
    }
    return crowded;
}

void proven_add(const struct credentials *credentials, uint32_t occupant)
{
    const uint64_t fingerprint = fingerprint_of(credentials);
    if (find(fingerprint, fingerprint))
        return;
    _Atomic uint64_t *vacant = find(fingerprint, fingerprint | LAPSED);
    if (!vacant)
        vacant = find(fingerprint, 0);
    const uint64_t source = hash_span((struct span){(const char *)&occupant, sizeof occupant}, 0) & SOURCE;
    atomic_store_explicit(vacant ? vacant : find_crowded(fingerprint, source), fingerprint | source,
                          memory_order_relaxed);
}

bool proven_remove(const struct credentials *credentials)
{
    const uint64_t fingerprint = fingerprint_of(credentials);
    for (_Atomic uint64_t *slot; (slot = find(fingerprint, fingerprint));)
        atomic_store_explicit(slot, fingerprint | LAPSED, memory_order_relaxed);
    return find(fingerprint, fingerprint | LAPSED);
}
