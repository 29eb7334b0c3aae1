/* A recorded request, made ready to count. Its caller, endpoint and call site are known by hashes, and their
 * names are spelled out only when one is new. */
#pragma once

#include "base/buf.h"
#include "usage/censor.h"
#include "usage/recorder.h"

struct sighting {
    const struct entry *entry;
    struct censor *censor;
    struct span texts[ENTRY_TEXTS];
    uint64_t caller; /* see caller_hash */
    uint64_t endpoint, site, path, address, limit;
    bool has_id; /* the endpoint stands for many paths */
};

/* Remembers recent paths' endpoints, to save folding them again. All zeroes but for a random seed and the
 * censor is empty. */
struct sighter {
    uint64_t seed;
    struct buf scratch;
    struct folded {
        uint64_t path, endpoint;
        bool has_id;
    } recent[128];
    struct censor censor;
};

/* Overwrites any secret in the entry's call site and subject. */
void sighting_init(struct sighting *sighting, struct entry *entry, struct sighter *sighter);

/* Each adds printable text that holds no secret. */
void sighting_add_caller(struct buf *out, const struct sighting *sighting);
void sighting_add_endpoint(struct buf *out, const struct sighting *sighting);
void sighting_add_path(struct buf *out, const struct sighting *sighting);
void sighting_add_site(struct buf *out, const struct sighting *sighting);
void sighting_add_address(struct buf *out, const struct sighting *sighting);
void sighting_add_network(struct buf *out, const struct sighting *sighting); /* as a subject: ip:192.0.2.1 */
void sighting_add_limit(struct buf *out, const struct sighting *sighting);

typedef void sighting_namer(struct buf *out, const struct sighting *sighting);

/* What a caller's name is stored under: never 0, and the same in every process. */
uint64_t caller_hash(struct span name, bool is_key);

static inline bool caller_is_key(uint64_t caller)
{
    return caller & 1;
}

/* One hash from two, in which their order matters. */
static inline uint64_t hash_pair(uint64_t a, uint64_t b)
{
    a = (a ^ (a >> 32)) * 0x9e3779b97f4a7c15U + b;
    return (a ^ (a >> 29)) * 0xbf58476d1ce4e5b9U;
}
