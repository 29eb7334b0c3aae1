/* IP addresses and networks. IPv4 is held in its IPv6-mapped form, so both spellings of it are equal. */
#pragma once

#include <netinet/in.h>

#include "base/error.h"
#include "base/span.h"

struct ip {
    uint8_t bytes[16];
};

struct cidr {
    struct ip first;
    unsigned bits; /* of the 128 */
};

enum { IP_TEXT_SIZE = INET6_ADDRSTRLEN };

/* Reads 192.0.2.1 or 2001:db8::1, and drops the port of 192.0.2.1:80 or [2001:db8::1]:80 and any %zone. */
bool ip_parse(struct span text, struct ip *ip);

/* False for an address of another family, such as a Unix socket's. */
bool ip_from_socket(const struct sockaddr *address, struct ip *ip);

/* Writes the usual spelling, with a NUL, and returns it. */
struct span ip_format(const struct ip *ip, char text[IP_TEXT_SIZE]);

bool ip_is_v4(const struct ip *ip);

/* What one client has to itself: an IPv4 address, also one that NAT64, 6to4 or Teredo carries inside an IPv6
 * address, and otherwise the first address of its /64. It is for counting, never for deciding whom to trust.
 */
struct ip ip_subscriber(const struct ip *ip);

/* Whether it is in one of PRIVATE_NETWORKS. */
bool ip_is_private(const struct ip *ip);

/* Loopback, link-local, RFC 1918, RFC 6598 and RFC 4193. */
enum { PRIVATE_NETWORK_COUNT = 9 };
extern const struct cidr PRIVATE_NETWORKS[PRIVATE_NETWORK_COUNT];

/* Reads 10.0.0.0/8, fd00::/8, or one address. Bits set past the prefix are a mistake. */
bool cidr_parse(struct span text, struct cidr *cidr, struct error *error);

/* Whether any of `count` networks holds `ip`. An IPv6 network, even ::/0, holds no IPv4 address. */
bool cidr_contains(const struct cidr *networks, size_t count, const struct ip *ip);
