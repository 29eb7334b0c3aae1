/* A list is read from its end. Proxies append to what the client wrote, so nothing that a client leaves
 * open, such as a quote, can change how their entries read. */
#include "policy/address.h"

#include "http/parameter.h"

bool address_trusted(const struct config *config, const struct ip *address)
{
    return config->trusted_proxy_count &&
           cidr_contains(config->trusted_proxies, config->trusted_proxy_count, address);
}

/* A proxy replaces only the name as it is spelled, so one with underscores is the client's own. */
static bool is_source(const struct config *config, const struct http_field *field)
{
    if (config->address_from == ADDRESS_FROM_HEADER)
        return span_iequal(field->name, config->address_header);
    return field->id ==
           (config->address_from == ADDRESS_FROM_FORWARDED ? FIELD_FORWARDED : FIELD_X_FORWARDED_FOR);
}

static bool is_escaped(struct span text, size_t at)
{
    bool escaped = false;
    while (at > 0 && text.ptr[--at] == '\\')
        escaped = !escaped;
    return escaped;
}

static struct span cut_last_entry(struct span *list)
{
    size_t start = list->len;
    for (bool quoted = false; start > 0 && (quoted || list->ptr[start - 1] != ','); start--)
        if (list->ptr[start - 1] == '"' && !is_escaped(*list, start - 1))
            quoted = !quoted;
    const struct span entry = span_skip(*list, start);
    list->len = start - (start > 0);
    return span_trim(entry);
}

/* Also takes a port that ip_parse does not: a hidden one (RFC 7239 6.3), or one after IPv6 with no brackets,
 * as CloudFront writes it. */
static bool parse_node(struct span text, struct ip *address)
{
    if (ip_parse(text, address))
        return true;
    const char *colon = text.len ? memrchr(text.ptr, ':', text.len) : NULL;
    return colon && ip_parse(span_take(text, (size_t)(colon - text.ptr)), address);
}

/* RFC 7239 4. */
static bool parse_element(struct span element, struct hop *hop)
{
    const struct span scheme = http_parameter(element, SPAN("proto"));
    if (span_iequal(scheme, SPAN("https")))
        hop->scheme = SPAN("https");
    else if (span_iequal(scheme, SPAN("http")))
        hop->scheme = SPAN("http");
    return parse_node(http_parameter(element, SPAN("for")), &hop->address);
}

static bool parse_entry(const struct config *config, struct span entry, struct hop *hop)
{
    if (config->address_from == ADDRESS_FROM_FORWARDED)
        return parse_element(entry, hop);
    if (config->address_from == ADDRESS_FROM_HEADER)
        return parse_node(entry, &hop->address);
    return ip_parse(entry, &hop->address);
}

struct hop address_behind(const struct config *config, const struct ip *peer, const struct http_head *request)
{
    struct hop hop = {.address = *peer};
    for (size_t at = request->field_count; at-- > 0;) {
        if (!is_source(config, &request->fields[at]))
            continue;
        for (struct span list = request->fields[at].value; list.len;) {
            const struct span entry = cut_last_entry(&list);
            struct hop before = {0};
            if (entry.len == 0)
                continue;
            if (!parse_entry(config, entry, &before))
                return hop;
            hop = before;
            if (!address_trusted(config, &hop.address))
                return hop;
        }
    }
    return hop;
}

bool address_is_given(const struct config *config, const struct http_head *request)
{
    if (config->address_from == ADDRESS_FROM_HEADER)
        return http_value_named(request, config->address_header).ptr != NULL;
    return http_has(request,
                    config->address_from == ADDRESS_FROM_FORWARDED ? FIELD_FORWARDED : FIELD_X_FORWARDED_FOR);
}
