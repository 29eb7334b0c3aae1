/* The PROXY protocol's header, and the headers that `address_from` can name. */
#include <assert.h>

#include "fuzz.h"
#include "net/proxy_header.h"
#include "policy/address.h"

/* However the bytes are split, the header is the same. */
static void read_proxy_header(struct span bytes)
{
    const struct proxy_header whole = proxy_header_parse(bytes);
    assert(whole.len <= bytes.len);
    for (size_t len = 0; len < MIN(bytes.len, 300); len++) {
        const struct proxy_header part = proxy_header_parse(span_take(bytes, len));
        assert(part.kind == PROXY_HEADER_PARTIAL ||
               (part.kind == whole.kind && part.len == whole.len && part.tls == whole.tls &&
                memcmp(&part.client, &whole.client, sizeof part.client) == 0));
    }
}

/* Whatever a client writes, the entry that its proxy appends decides. */
static void read_list(enum address_source source, struct span name, struct span written, struct span appended)
{
    const struct config config = {.address_from = source,
                                  .address_header = name,
                                  .trusted_proxies = PRIVATE_NETWORKS,
                                  .trusted_proxy_count = PRIVATE_NETWORK_COUNT};
    struct http_field field;
    struct http_head request = {.fields = &field};
    http_add_field(&request, name, written);
    address_behind(&config, &PRIVATE_NETWORKS[0].first, &request);

    struct buf list = {0};
    buf_add(&list, written);
    buf_add(&list, appended);
    field.value = buf_span(&list);
    const struct hop hop = address_behind(&config, &PRIVATE_NETWORKS[0].first, &request);
    char text[IP_TEXT_SIZE];
    assert(span_equal(ip_format(&hop.address, text), SPAN("2001:db8::7")));
    buf_fini(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span bytes = {(const char *)data, size};
    read_proxy_header(bytes);
    read_list(ADDRESS_FROM_X_FORWARDED_FOR, SPAN("x-forwarded-for"), bytes, SPAN(",2001:db8::7"));
    read_list(ADDRESS_FROM_HEADER, SPAN("x-visitor"), bytes, SPAN(", 2001:db8::7"));
    read_list(ADDRESS_FROM_FORWARDED, SPAN("forwarded"), bytes,
              SPAN(",host=\"a,\\\";for=192.0.2.1\";for=\"[2001:db8::7]:80\""));
    return 0;
}
