/* The values that a condition may ask for, and an index that finds those which a request's value matches
 * without trying the rest. */
#pragma once

#include "base/ip.h"
#include "config/arena.h"

/* Text in which * stands for any run of bytes, or else a network. */
struct value_pattern {
    struct span written;
    struct span folded; /* by unicode_fold_text, where letter case may not matter */
    struct cidr network;
    bool is_network;
    bool is_loose; /* only some servers would take it for what the file says, as "yes" for true */
};

/* An address is given as the bytes of its struct ip. */
bool value_matches(const struct value_pattern *pattern, struct span value);

/* Which pairs of neighbouring bytes a text has, as a bit for each pair's hash. A value cannot match a pattern
 * that has a pair which it lacks. */
struct byte_pairs {
    uint64_t bits[4];
};

/* It has its own copy of the pattern and of its folded text, so that a lookup touches one place in memory. */
struct value_member {
    struct value_pattern pattern;
    const void *item;
    uint64_t hash;
    struct value_member *next;
    struct byte_pairs pairs;
    char folded[];
};

/* A pattern is filed under its fixed part: all of it, what precedes its first * or follows its last, or a
 * network's prefix. A lookup takes one probe for each place and length that such parts have. All zeroes is an
 * empty index. */
struct value_index {
    const struct value_shape *shapes;
    struct value_member **buckets;
    size_t bucket_count, count;
    size_t longest; /* of the patterns without a * */
};

/* False without memory. The pattern's `written` must outlive the index. */
bool value_index_add(struct value_index *index, struct arena *arena, const struct value_pattern *pattern,
                     const void *item);

/* How many patterns are filed under the same fixed part as this one would be, up to `most`. */
size_t value_index_load(const struct value_index *index, const struct value_pattern *pattern, size_t most);

struct value_lookup {
    const struct value_index *index;
    struct span folded;
    const struct value_shape *shape; /* the next to probe */
    const struct value_member *member;
    uint64_t hash;
    unsigned misses;
    struct byte_pairs pairs; /* of `folded`, after a few misses */
};

static inline struct value_lookup value_lookup(const struct value_index *index, struct span folded)
{
    return (struct value_lookup){index, folded, .shape = index->shapes};
}

/* The next member whose pattern the folded value matches, or NULL. */
const struct value_member *value_lookup_next(struct value_lookup *lookup);
