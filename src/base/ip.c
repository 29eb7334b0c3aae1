#include "base/ip.h"

#include <arpa/inet.h>

#include "base/buf.h"
#include "base/macros.h"

enum { IP_BITS = 128, V4_AT = 12, V4_PREFIX_BITS = V4_AT * 8 };

/* clang-format off */
#define V4_NETWORK(a, b, bits) {{{[10] = 0xff, 0xff, a, b}}, V4_PREFIX_BITS + (bits)}

const struct cidr PRIVATE_NETWORKS[PRIVATE_NETWORK_COUNT] = {
    V4_NETWORK(127, 0, 8),    {{{[15] = 1}}, IP_BITS},
    V4_NETWORK(10, 0, 8),     V4_NETWORK(172, 16, 12),  V4_NETWORK(192, 168, 16),
    V4_NETWORK(169, 254, 16), V4_NETWORK(100, 64, 10),
    {{{0xfc}}, 7},            {{{0xfe, 0x80}}, 10},
};

static const struct cidr ALL_V4 = V4_NETWORK(0, 0, 0);
/* clang-format on */

static bool parse_bare(struct span text, struct ip *ip)
{
    char copy[IP_TEXT_SIZE];
    if (!text.len || text.len >= sizeof copy || memchr(text.ptr, '\0', text.len))
        return false;
    *put_span(copy, text) = '\0';
    *ip = ALL_V4.first;
    return inet_pton(AF_INET, copy, ip->bytes + V4_AT) == 1 || inet_pton(AF_INET6, copy, ip->bytes) == 1;
}

static bool is_port(struct span text)
{
    uint64_t port;
    return span_to_u64(text, &port) && port <= UINT16_MAX;
}

bool ip_parse(struct span text, struct ip *ip)
{
    struct span rest = text;
    if (span_starts(text, SPAN("["))) {
        rest = span_skip(text, 1);
        struct span inside = span_cut(&rest, ']');
        bool closed = inside.len + 1 < text.len;
        if (!closed || (rest.len && (rest.ptr[0] != ':' || !is_port(span_skip(rest, 1)))))
            return false;
        text = inside;
    } else {
        struct span host = span_cut(&rest, ':');
        if (is_port(rest))
            text = host;
    }
    return parse_bare(span_cut(&text, '%'), ip);
}

bool ip_from_socket(const struct sockaddr *address, struct ip *ip)
{
    const void *any = address;
    *ip = ALL_V4.first;
    if (address->sa_family == AF_INET)
        memcpy(ip->bytes + V4_AT, &((const struct sockaddr_in *)any)->sin_addr, sizeof(struct in_addr));
    else if (address->sa_family == AF_INET6)
        memcpy(ip->bytes, &((const struct sockaddr_in6 *)any)->sin6_addr, sizeof ip->bytes);
    else
        return false;
    return true;
}

struct span ip_format(const struct ip *ip, char text[IP_TEXT_SIZE])
{
    if (!ip_is_v4(ip))
        return span_of(inet_ntop(AF_INET6, ip->bytes, text, IP_TEXT_SIZE));

    /* inet_ntop would go through sprintf, and this runs twice for a refusal that is counted by address. */
    char *end = text;
    for (size_t i = V4_AT; i < sizeof ip->bytes; i++) {
        const unsigned byte = ip->bytes[i];
        if (byte >= 100)
            *end++ = (char)('0' + byte / 100);
        if (byte >= 10)
            *end++ = (char)('0' + byte / 10 % 10);
        *end++ = (char)('0' + byte % 10);
        *end++ = '.';
    }
    *--end = '\0';
    return (struct span){text, (size_t)(end - text)};
}

bool ip_is_v4(const struct ip *ip)
{
    return memcmp(ip->bytes, ALL_V4.first.bytes, V4_AT) == 0;
}

/* Where the four bytes of an IPv4 address lie under a NAT64 prefix (RFC 6052 2.2). The prefix for local use
 * (RFC 8215) may be 48, 56, 64 or 96 bits long, which shows in the zeroes after the address. */
static const uint8_t *nat64_places(const struct ip *ip)
{
    static const uint8_t PLACES[][4] = {{12, 13, 14, 15}, {9, 10, 11, 12}, {7, 9, 10, 11}, {6, 7, 9, 10}};
    if (ip->bytes[13] || ip->bytes[14] || ip->bytes[15])
        return PLACES[0];
    if (ip->bytes[12])
        return PLACES[1];
    return ip->bytes[11] ? PLACES[2] : PLACES[3];
}

/* An ISATAP address is not among these: whoever has a /64 can write any IPv4 address into it. */
static bool find_embedded_v4(const struct ip *ip, uint8_t v4[4])
{
    static const struct cidr AT_THE_END[] = {
        {{{0x00, 0x64, 0xff, 0x9b}}, 96}, /* NAT64, RFC 6052 */
        {{{[8] = 0xff, 0xff}}, 96},       /* translated, RFC 2765 */
        {{{0}}, 96},                      /* compatible, RFC 4291 */
    };
    static const struct cidr LOCAL_NAT64 = {{{0x00, 0x64, 0xff, 0x9b, 0x00, 0x01}}, 48};
    static const struct cidr SIX_TO_FOUR = {{{0x20, 0x02}}, 16}; /* RFC 3056 */
    static const struct cidr TEREDO = {{{0x20, 0x01}}, 32};      /* RFC 4380, which inverts the bits */
    if (ip->bytes[0] == 0 && ip->bytes[V4_AT] && cidr_contains(AT_THE_END, COUNT_OF(AT_THE_END), ip)) {
        memcpy(v4, ip->bytes + V4_AT, 4);
    } else if (cidr_contains(&SIX_TO_FOUR, 1, ip)) {
        memcpy(v4, ip->bytes + 2, 4);
    } else if (cidr_contains(&TEREDO, 1, ip)) {
        for (size_t i = 0; i < 4; i++)
            v4[i] = (uint8_t)~ip->bytes[V4_AT + i];
    } else if (cidr_contains(&LOCAL_NAT64, 1, ip)) {
        for (size_t i = 0; i < 4; i++)
            v4[i] = ip->bytes[nat64_places(ip)[i]];
    } else {
        return false;
    }
    return true;
}

struct ip ip_subscriber(const struct ip *ip)
{
    if (ip_is_v4(ip))
        return *ip;
    struct ip subscriber = ALL_V4.first;
    if (!find_embedded_v4(ip, subscriber.bytes + V4_AT)) {
        subscriber = (struct ip){0};
        memcpy(subscriber.bytes, ip->bytes, 8);
    }
    return subscriber;
}

bool ip_is_private(const struct ip *ip)
{
    return cidr_contains(PRIVATE_NETWORKS, PRIVATE_NETWORK_COUNT, ip);
}

static struct ip keep_bits(const struct ip *ip, unsigned bits)
{
    struct ip kept = {0};
    memcpy(kept.bytes, ip->bytes, bits / 8);
    if (bits % 8)
        kept.bytes[bits / 8] = (uint8_t)(ip->bytes[bits / 8] & (0xff00U >> (bits % 8)));
    return kept;
}

bool cidr_parse(struct span text, struct cidr *cidr, struct error *error)
{
    if (text.len && (memchr(text.ptr, ' ', text.len) || memchr(text.ptr, ';', text.len)))
        return error_set(error, "this is more than one network; put commas between them");
    struct span prefix = text;
    struct span address = span_cut(&prefix, '/');
    if (!parse_bare(address, &cidr->first))
        return error_set(error, "this is not an address or a network; write one like 10.0.0.0/8 or fd00::/8");

    unsigned most = memchr(address.ptr, ':', address.len) ? IP_BITS : IP_BITS - V4_PREFIX_BITS;
    uint64_t bits = most;
    if (address.len < text.len && (!span_to_u64(prefix, &bits) || bits > most))
        return error_set(error, "the length after the slash must be a number from 0 to %u", most);
    cidr->bits = (unsigned)bits + IP_BITS - most;

    struct ip first = keep_bits(&cidr->first, cidr->bits);
    if (memcmp(&first, &cidr->first, sizeof first) == 0)
        return true;
    char spelled[IP_TEXT_SIZE];
    ip_format(&first, spelled);
    return error_set(error, "%.*s has bits set past its length; write %s/%u for the network, or %.*s alone",
                     SPAN_ARG(text), spelled, cidr->bits - (ip_is_v4(&first) ? V4_PREFIX_BITS : 0),
                     SPAN_ARG(address));
}

bool cidr_contains(const struct cidr *networks, size_t count, const struct ip *ip)
{
    for (size_t i = 0; i < count; i++) {
        struct ip first = keep_bits(ip, networks[i].bits);
        if (memcmp(&first, &networks[i].first, sizeof first) == 0 && ip_is_v4(&first) == ip_is_v4(ip))
            return true;
    }
    return false;
}
