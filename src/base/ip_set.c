/* The networks are sorted by their first address, wider ones first. Two networks are either apart or nested,
 * so any that holds an address is the last one to begin at or before it, or encloses that one. */
#include "base/ip_set.h"

#include <assert.h>
#include <endian.h>
#include <stdlib.h>

struct ip_set {
    size_t count;
    uint64_t *ranks; /* of each entry's first address; a search reads these, as more of them stay in cache */
    /* IPv4 is cut into equal slices, so that a search begins among a few entries. These are the position of
     * each slice's first entry, and then that of IPv6's. */
    uint32_t *slices;
    unsigned slice_bits;
    struct ip_set_entry entries[];
};

/* Orders addresses coarsely: all of IPv4, and then IPv6 by its first 63 bits. */
static uint64_t rank_of(const struct ip *ip)
{
    uint64_t halves[2];
    memcpy(halves, ip->bytes, sizeof halves);
    if (ip_is_v4(ip))
        return be64toh(halves[1]);
    return UINT64_C(1) << 63 | be64toh(halves[0]) >> 1;
}

static int compare_entries(const void *left, const void *right)
{
    const struct cidr *a = &((const struct ip_set_entry *)left)->network;
    const struct cidr *b = &((const struct ip_set_entry *)right)->network;
    if (ip_is_v4(&a->first) != ip_is_v4(&b->first))
        return ip_is_v4(&a->first) ? -1 : 1;
    const int order = memcmp(&a->first, &b->first, sizeof a->first);
    return order ? order : (int)a->bits - (int)b->bits;
}

/* `entry`, or the narrowest that encloses it, if that holds `ip`. */
static const struct ip_set_entry *widen(const struct ip_set_entry *entry, const struct ip *ip)
{
    while (entry && !cidr_contains(&entry->network, 1, ip))
        entry = entry->enclosing;
    return entry;
}

static unsigned slice_bits_for(size_t count)
{
    unsigned bits = 0;
    while (count >> bits > 4)
        bits++;
    return bits;
}

static size_t slice_of(const struct ip_set *set, uint64_t rank)
{
    if (rank >> 63)
        return (size_t)1 << set->slice_bits;
    return (rank & UINT32_MAX) >> (32 - set->slice_bits);
}

size_t ip_set_size(size_t count)
{
    assert(count <= IP_SET_MOST);
    return sizeof(struct ip_set) + count * (sizeof(struct ip_set_entry) + sizeof(uint64_t)) +
           (((size_t)1 << slice_bits_for(count)) + 2) * sizeof(uint32_t);
}

const struct ip_set *ip_set_init(void *memory, const struct cidr *networks, size_t count)
{
    struct ip_set *set = memory;
    struct ip_set_entry *entries = set->entries;
    set->count = count;
    set->ranks = (uint64_t *)(entries + count);
    for (size_t at = 0; at < count; at++)
        entries[at] = (struct ip_set_entry){.network = networks[at], .position = (uint32_t)at};
    qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t at = 0; at < count; at++) {
        set->ranks[at] = rank_of(&entries[at].network.first);
        if (at > 0)
            entries[at].enclosing = widen(&entries[at - 1], &entries[at].network.first);
    }
    set->slices = (uint32_t *)(set->ranks + count);
    set->slice_bits = slice_bits_for(count);
    for (uint32_t slice = 0, at = 0; slice < (1U << set->slice_bits) + 2; slice++) {
        while (at < count && slice_of(set, set->ranks[at]) < slice)
            at++;
        set->slices[slice] = at;
    }
    return set;
}

const struct ip_set_entry *ip_set_find(const struct ip_set *set, const struct ip *ip)
{
    const uint64_t rank = rank_of(ip);
    const size_t slice = slice_of(set, rank);
    /* Those below `low` begin at or before `ip`, and those from `high` on after it. */
    size_t low = set->slices[slice], high = set->slices[slice + 1];
    while (low < high) {
        const size_t middle = (low + high) / 2;
        bool is_before = set->ranks[middle] < rank;
        if (set->ranks[middle] == rank)
            is_before = memcmp(&set->entries[middle].network.first, ip, sizeof *ip) <= 0;
        if (is_before)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? widen(&set->entries[low - 1], ip) : NULL;
}
