/* An immutable set of IPv4 and IPv6 networks, which may overlap. A lookup is a binary search. As in
 * cidr_contains, an IPv6 network holds no IPv4 address. */
#pragma once

#include "base/ip.h"

enum { IP_SET_MOST = 1 << 24 }; /* networks */

struct ip_set;

/* One network of a set. */
struct ip_set_entry {
    struct cidr network;
    uint32_t position;                    /* in the array that the set was made from */
    const struct ip_set_entry *enclosing; /* the next wider network that holds it, or an equal one; or NULL */
};

/* The bytes that a set of `count` networks takes. */
size_t ip_set_size(size_t count);

/* Makes the set in `memory`, which is that large and aligned as by malloc. It needs no cleanup. */
const struct ip_set *ip_set_init(void *memory, const struct cidr *networks, size_t count);

/* The narrowest network that holds `ip`, or NULL. Follow `enclosing` for all the others that do. */
const struct ip_set_entry *ip_set_find(const struct ip_set *set, const struct ip *ip);
