/* How callers are recognised, and what they are told. */
#include "config/names.h"
#include "config/sections.h"

enum { MAX_TRUSTED_PROXIES = 1024, MAX_CORS_ORIGINS = 256, MAX_URL_BYTES = 512 };

bool read_key_from(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    struct node list;
    if (!read_list(r, node, 1, KEY_SOURCES_MAX, &list))
        return false;
    NODE_EACH (item, &list) {
        struct key_source *source = &config->key_from[config->key_from_count++];
        if (!read_kind_and_name(r, item,
                                "bearer, header:NAME, cookie:NAME, query:NAME, basic, basic-password, "
                                "scheme:NAME, subprotocol:NAME",
                                &source->place, &source->name))
            return false;
        for (const struct key_source *earlier = config->key_from; earlier < source; earlier++)
            if (earlier->place == source->place && span_equal(earlier->name, source->name))
                return reader_fail(r, item, "this place is repeated; remove it");
    }
    return true;
}

bool read_trusted_proxies(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    struct node list;
    if (!read_list(r, node, 0, MAX_TRUSTED_PROXIES, &list))
        return false;
    struct cidr *networks = reader_alloc(r, node, list.count, sizeof PRIVATE_NETWORKS);
    if (!networks)
        return false;
    config->trusted_proxies = networks;
    NODE_EACH (item, &list) {
        struct cidr *next = networks + config->trusted_proxy_count;
        struct span text;
        struct error why;
        if (!read_text(r, item, &text))
            return false;
        bool private = span_iequal(text, SPAN("private"));
        if (private)
            memcpy(next, PRIVATE_NETWORKS, sizeof PRIVATE_NETWORKS);
        else if (!cidr_parse(text, next, &why))
            return reader_fail(r, item, "%s", why.text);
        config->trusted_proxy_count += private ? PRIVATE_NETWORK_COUNT : 1;
    }
    return true;
}

bool read_address_from(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    if (!read_kind_and_name(r, node, "x-forwarded-for, forwarded, proxy-protocol, header:NAME",
                            &config->address_from, &config->address_header))
        return false;
    if (span_equal(config->address_header, SPAN("x-forwarded-for")))
        config->address_from = ADDRESS_FROM_X_FORWARDED_FOR;
    if (config->address_from == ADDRESS_FROM_FORWARDED ||
        span_equal(config->address_header, SPAN("forwarded"))) {
        config->address_from = ADDRESS_FROM_FORWARDED;
        config->address_header = SPAN("Forwarded");
    } else if (config->address_from != ADDRESS_FROM_HEADER) {
        config->address_header = SPAN("X-Forwarded-For");
    }
    return true;
}

bool read_header_families(struct reader *r, const struct node *node, const struct setting *setting)
{
    static const unsigned FAMILIES[] = {HEADERS_X_RATELIMIT, HEADERS_IETF, 0};
    unsigned *headers = setting->into;
    struct node list;
    if (!read_list(r, node, node->kind == NODE_EMPTY, COUNT_OF(FAMILIES), &list))
        return false;
    NODE_EACH (item, &list) {
        unsigned word;
        if (!read_choice(r, item,
                         &(struct setting)CHOICE_SETTING("headers", &word, "x-ratelimit, ietf, off")))
            return false;
        *headers |= FAMILIES[word - 1];
    }
    return true;
}

/* Browsers send scheme://host[:port] in lower case, without the scheme's own port. */
static bool read_cors_origin(struct reader *r, const struct node *node, void *origin)
{
    struct span rest;
    if (!read_text(r, node, &rest))
        return false;
    char *lowered = reader_lower(r, node, rest);
    if (!lowered)
        return false;
    rest.ptr = lowered;
    struct span scheme = span_cut(&rest, ':');
    bool slashes = span_starts(rest, SPAN("//"));
    rest = span_skip(rest, slashes ? 2 : 0);
    struct span authority = span_cut(&rest, '/');
    uint16_t usual_port = span_equal(scheme, SPAN("https")) ? 443 : 80;
    struct endpoint endpoint;
    struct error why;
    if (!slashes || rest.len || !name_is_valid(scheme) ||
        !endpoint_parse(authority, usual_port, &endpoint, &why))
        return reader_fail(r, node,
                           "this is not an origin; write one like https://app.example.com, with no "
                           "path or *");
    const char *colon = memrchr(authority.ptr, ':', authority.len);
    bool needless_port = colon && endpoint.port == usual_port && authority.ptr[authority.len - 1] != ']';
    *(struct span *)origin =
        (struct span){lowered, (size_t)((needless_port ? colon : authority.ptr + authority.len) - lowered)};
    return true;
}

bool read_cors_origins(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    config->cors_origins = read_array(r, node, 0, MAX_CORS_ORIGINS, read_cors_origin,
                                      sizeof *config->cors_origins, &config->cors_origin_count);
    return config->cors_origins != NULL;
}

bool read_support_url(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span url;
    if (!read_text(r, node, &url))
        return false;
    if (url.len > MAX_URL_BYTES ||
        !(span_istarts(url, SPAN("https://")) || span_istarts(url, SPAN("http://")) ||
          span_istarts(url, SPAN("mailto:"))))
        return reader_fail(r, node, "write an https://, http:// or mailto: URL of up to %d bytes",
                           MAX_URL_BYTES);
    for (size_t i = 0; i < url.len; i++)
        if ((unsigned char)url.ptr[i] > '~' || strchr(" \"'\\<>", url.ptr[i]))
            return reader_fail(r, node,
                               "this has a blank, quote, bracket or non-ASCII letter; write it as %%XX");
    *(const char **)setting->into = url.ptr;
    return true;
}
