#include "net/proxy_header.h"

#define V1_SIGNATURE "PROXY "
#define V2_SIGNATURE "\r\n\r\n\0\r\nQUIT\n"

enum { V1_LONGEST = 107 };
enum { V2_COMMAND_AT = 12, V2_FAMILY_AT = 13, V2_LENGTH_AT = 14, V2_FIXED = 16 };
enum { V2_LOCAL = 0x20, V2_PROXY = 0x21 };
enum { V2_INET = 1, V2_INET6 = 2, V2_UNIX = 3, V2_DATAGRAM = 2 };
enum { TLV_FIXED = 3, TLV_SSL = 0x20, TLV_SSL_CLIENT = 1 };

static const struct proxy_header PARTIAL = {.kind = PROXY_HEADER_PARTIAL};
static const struct proxy_header MALFORMED = {.kind = PROXY_HEADER_MALFORMED};

/* What follows "PROXY ": a family, two addresses and two ports, the client's first. */
static bool read_v1_line(struct span line, struct proxy_header *header)
{
    const struct span family = span_cut(&line, ' ');
    if (span_equal(family, SPAN("UNKNOWN")))
        return true;
    if (!span_equal(family, SPAN("TCP4")) && !span_equal(family, SPAN("TCP6")))
        return false;
    struct ip server;
    uint64_t client_port, server_port;
    header->has_client = true;
    return ip_parse(span_cut(&line, ' '), &header->client) && ip_parse(span_cut(&line, ' '), &server) &&
           span_to_u64(span_cut(&line, ' '), &client_port) && span_to_u64(line, &server_port) &&
           MAX(client_port, server_port) <= UINT16_MAX;
}

static struct proxy_header parse_v1(struct span bytes)
{
    const char *end = memchr(bytes.ptr, '\n', MIN(bytes.len, V1_LONGEST));
    if (!end)
        return bytes.len < V1_LONGEST ? PARTIAL : MALFORMED;
    struct proxy_header header = {.kind = PROXY_HEADER_WHOLE, .len = (size_t)(end - bytes.ptr) + 1};
    if (end[-1] != '\r' ||
        !read_v1_line(span_skip(span_take(bytes, header.len - 2), strlen(V1_SIGNATURE)), &header))
        return MALFORMED;
    return header;
}

static size_t read_u16(const char *at)
{
    return (size_t)(uint8_t)at[0] << 8 | (uint8_t)at[1];
}

/* Each extension is a type, a length and a value. */
static bool says_tls(struct span extensions)
{
    while (extensions.len > TLV_FIXED) {
        const size_t len = read_u16(extensions.ptr + 1);
        if (extensions.ptr[0] == TLV_SSL && len > 0)
            return extensions.ptr[TLV_FIXED] & TLV_SSL_CLIENT;
        extensions = span_skip(extensions, MIN(TLV_FIXED + len, extensions.len));
    }
    return false;
}

/* Two addresses and two ports, the client's first, and then extensions. */
static bool read_v2_addresses(struct span body, unsigned family, struct proxy_header *header)
{
    const size_t address_len = family == V2_INET ? 4 : 16, block_len = 2 * address_len + 4;
    if (body.len < block_len)
        return false;
    header->has_client = true;
    header->client = (struct ip){{[10] = 0xff, 0xff}};
    memcpy(header->client.bytes + sizeof header->client.bytes - address_len, body.ptr, address_len);
    header->tls = says_tls(span_skip(body, block_len));
    return true;
}

static struct proxy_header parse_v2(struct span bytes)
{
    if (bytes.len < V2_FIXED)
        return PARTIAL;
    const uint8_t command = (uint8_t)bytes.ptr[V2_COMMAND_AT];
    const unsigned family = (uint8_t)bytes.ptr[V2_FAMILY_AT] >> 4, transport = bytes.ptr[V2_FAMILY_AT] & 0xf;
    struct proxy_header header = {.kind = PROXY_HEADER_WHOLE,
                                  .len = V2_FIXED + read_u16(bytes.ptr + V2_LENGTH_AT)};
    if (command != V2_LOCAL && (command != V2_PROXY || family > V2_UNIX || transport > V2_DATAGRAM))
        return MALFORMED;
    if (bytes.len < header.len)
        return PARTIAL;
    if (command == V2_LOCAL || (family != V2_INET && family != V2_INET6))
        return header;
    const struct span body = span_skip(span_take(bytes, header.len), V2_FIXED);
    return read_v2_addresses(body, family, &header) ? header : MALFORMED;
}

struct proxy_header proxy_header_parse(struct span bytes)
{
    if (span_starts(bytes, SPAN(V1_SIGNATURE)))
        return parse_v1(bytes);
    if (span_starts(bytes, SPAN(V2_SIGNATURE)))
        return parse_v2(bytes);
    if (span_starts(SPAN(V1_SIGNATURE), bytes) || span_starts(SPAN(V2_SIGNATURE), bytes))
        return PARTIAL;
    return (struct proxy_header){.kind = PROXY_HEADER_ABSENT};
}
