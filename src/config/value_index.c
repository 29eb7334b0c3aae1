#include "config/value_index.h"

#include <assert.h>

#include "base/buf.h"
#include "base/hash.h"
#include "base/macros.h"
#include "base/wildcard.h"

enum anchor { ANCHOR_WHOLE, ANCHOR_START, ANCHOR_END, ANCHOR_NETWORK };

/* Patterns like *bot* have no fixed part, so all of them are filed together. */
enum { MISSES_BEFORE_PAIRS = 2 };

struct value_shape {
    enum anchor anchor;
    size_t len; /* in bytes, or a network's in bits; 0 for the whole */
    const struct value_shape *next;
};

static struct ip address_in(struct span value)
{
    struct ip address;
    assert(value.len == sizeof address);
    memcpy(&address, value.ptr, sizeof address);
    return address;
}

bool value_matches(const struct value_pattern *pattern, struct span value)
{
    if (!pattern->is_network)
        return !pattern->is_loose && wildcard_matches(pattern->written, value);
    const struct ip address = address_in(value);
    return cidr_contains(&pattern->network, 1, &address);
}

static bool value_matches_folded(const struct value_pattern *pattern, struct span folded)
{
    return pattern->is_network ? value_matches(pattern, folded) : wildcard_matches(pattern->folded, folded);
}

static struct byte_pairs pairs_of(struct span text)
{
    struct byte_pairs pairs = {0};
    for (size_t at = 1; at < text.len; at++) {
        const uint8_t first = (uint8_t)text.ptr[at - 1], second = (uint8_t)text.ptr[at];
        const uint8_t bit = (uint8_t)(first * 37 + second);
        if (first != '*' && second != '*')
            pairs.bits[bit / 64] |= UINT64_C(1) << bit % 64;
    }
    return pairs;
}

static bool has_pairs(const struct byte_pairs *pairs, const struct byte_pairs *wanted)
{
    uint64_t lacking = 0;
    for (size_t at = 0; at < COUNT_OF(pairs->bits); at++)
        lacking |= wanted->bits[at] & ~pairs->bits[at];
    return !lacking;
}

static uint64_t hash_network(struct ip address, size_t bits)
{
    if (bits % 8)
        address.bytes[bits / 8] &= (uint8_t)(0xff00 >> bits % 8);
    return hash_span((struct span){(const char *)address.bytes, (bits + 7) / 8}, 0) + bits;
}

/* Only the configuration fills the table, so the hash needs no seed. `value` is long enough for the shape. */
static uint64_t hash_part(const struct value_shape *shape, struct span value)
{
    if (shape->anchor == ANCHOR_NETWORK)
        return hash_network(address_in(value), shape->len);
    if (shape->anchor == ANCHOR_START)
        value = span_take(value, shape->len);
    else if (shape->anchor == ANCHOR_END)
        value = span_skip(value, value.len - shape->len);
    return hash_span(value, 0) + shape->anchor;
}

static struct value_shape shape_of(const struct value_pattern *pattern)
{
    if (pattern->is_network)
        return (struct value_shape){ANCHOR_NETWORK, pattern->network.bits, NULL};
    const struct span text = pattern->folded;
    const char *first = text.len ? memchr(text.ptr, '*', text.len) : NULL;
    if (!first)
        return (struct value_shape){ANCHOR_WHOLE, 0, NULL};
    const size_t before = (size_t)(first - text.ptr);
    const size_t after = text.len - 1 - (size_t)((const char *)memrchr(text.ptr, '*', text.len) - text.ptr);
    return (struct value_shape){before >= after ? ANCHOR_START : ANCHOR_END, MAX(before, after), NULL};
}

static uint64_t hash_pattern(const struct value_pattern *pattern)
{
    const struct value_shape shape = shape_of(pattern);
    return pattern->is_network ? hash_network(pattern->network.first, shape.len)
                               : hash_part(&shape, pattern->folded);
}

static struct value_member **bucket_of(const struct value_index *index, uint64_t hash)
{
    return &index->buckets[hash & (index->bucket_count - 1)];
}

static void link_member(struct value_index *index, struct value_member *member)
{
    struct value_member **bucket = bucket_of(index, member->hash);
    member->next = *bucket;
    *bucket = member;
}

static bool grow(struct value_index *index, struct arena *arena)
{
    const struct value_index old = *index;
    index->bucket_count = MAX(2 * old.bucket_count, 2);
    index->buckets = arena_alloc(arena, index->bucket_count, sizeof(struct value_member *));
    if (!index->buckets)
        return false;
    for (size_t at = 0; at < old.bucket_count; at++) {
        for (struct value_member *member = old.buckets[at], *next; member; member = next) {
            next = member->next;
            link_member(index, member);
        }
    }
    return true;
}

static bool add_shape(struct value_index *index, struct arena *arena, struct value_shape shape)
{
    for (const struct value_shape *known = index->shapes; known; known = known->next)
        if (known->anchor == shape.anchor && known->len == shape.len)
            return true;
    struct value_shape *added = arena_alloc(arena, 1, sizeof *added);
    if (!added)
        return false;
    *added = (struct value_shape){shape.anchor, shape.len, index->shapes};
    index->shapes = added;
    return true;
}

bool value_index_add(struct value_index *index, struct arena *arena, const struct value_pattern *pattern,
                     const void *item)
{
    const struct value_shape shape = shape_of(pattern);
    struct value_member *member = arena_alloc(arena, 1, sizeof *member + pattern->folded.len);
    if (!member || !add_shape(index, arena, shape) ||
        (2 * index->count >= index->bucket_count && !grow(index, arena)))
        return false;
    *member = (struct value_member){*pattern, item, .hash = hash_pattern(pattern)};
    if (!pattern->is_network)
        member->pairs = pairs_of(pattern->folded);
    put_span(member->folded, pattern->folded);
    member->pattern.folded.ptr = member->folded;
    if (span_equal(pattern->written, pattern->folded))
        member->pattern.written = member->pattern.folded;
    link_member(index, member);
    index->count++;
    if (shape.anchor == ANCHOR_WHOLE)
        index->longest = MAX(index->longest, pattern->folded.len);
    return true;
}

size_t value_index_load(const struct value_index *index, const struct value_pattern *pattern, size_t most)
{
    if (index->count == 0)
        return 0;
    size_t load = 0;
    const uint64_t hash = hash_pattern(pattern);
    for (const struct value_member *at = *bucket_of(index, hash); at && load < most; at = at->next)
        load += at->hash == hash;
    return load;
}

static bool fits(const struct value_lookup *lookup, const struct value_shape *shape)
{
    if (shape->anchor == ANCHOR_WHOLE)
        return lookup->folded.len <= lookup->index->longest;
    return shape->anchor == ANCHOR_NETWORK || lookup->folded.len >= shape->len;
}

static bool try_member(struct value_lookup *lookup, const struct value_member *member)
{
    if (lookup->misses >= MISSES_BEFORE_PAIRS && !has_pairs(&lookup->pairs, &member->pairs))
        return false;
    if (value_matches_folded(&member->pattern, lookup->folded))
        return true;
    if (++lookup->misses == MISSES_BEFORE_PAIRS)
        lookup->pairs = pairs_of(lookup->folded);
    return false;
}

const struct value_member *value_lookup_next(struct value_lookup *lookup)
{
    for (;;) {
        while (lookup->member) {
            const struct value_member *member = lookup->member;
            lookup->member = member->next;
            if (member->hash == lookup->hash && try_member(lookup, member))
                return member;
        }
        const struct value_shape *shape = lookup->shape;
        if (!shape)
            return NULL;
        lookup->shape = shape->next;
        if (fits(lookup, shape)) {
            lookup->hash = hash_part(shape, lookup->folded);
            lookup->member = *bucket_of(lookup->index, lookup->hash);
        }
    }
}
