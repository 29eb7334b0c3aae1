#include "gateway/warnings.h"

#include <stdatomic.h>

#include "base/log.h"
#include "policy/address.h"

static bool names_client(const struct http_field *field)
{
    struct ip address;
    if (field->id != FIELD_OTHER)
        return FIELD_BIT(field->id) & ADDRESS_FIELDS;
    return (span_icontains(field->name, SPAN("ip")) || span_icontains(field->name, SPAN("addr"))) &&
           ip_parse(field->value, &address);
}

static struct span address_field_name(const struct http_head *request)
{
    HTTP_EACH_FIELD (field, request)
        if (names_client(field))
            return field->name;
    return (struct span){0};
}

void warn_about_proxy(const struct config *config, const struct http_head *request, const struct peer *peer,
                      bool trusted)
{
    static atomic_bool said_untrusted, said_unread, said_both;
    const bool readable = address_is_given(config, request);
    if (!trusted && config->address_from == ADDRESS_FROM_PROXY_PROTOCOL)
        return;
    if (trusted ? readable : !ip_is_private(&peer->address))
        return;
    atomic_bool *said = readable ? &said_untrusted : trusted ? &said_unread : &said_both;
    const struct span name = atomic_load(said) ? (struct span){0} : address_field_name(request);
    if (name.len == 0 || atomic_exchange(said, true))
        return;
    if (readable)
        log_warn(
            "%s sends %.*s but is not trusted, so all of its clients count as one address; if it is your "
            "proxy, add it to trusted_proxies",
            peer->text, SPAN_ARG(config->address_header));
    else
        log_warn(
            "%s sends %.*s but no %.*s, so all of its clients count as one address; %sname its header in "
            "address_from",
            peer->text, SPAN_ARG(name), SPAN_ARG(config->address_header),
            trusted ? "" : "if it is your proxy, add it to trusted_proxies, and ");
}

void warn_about_missing_proxy_header(const struct peer *peer)
{
    static atomic_bool said;
    if (!atomic_exchange(&said, true))
        log_warn(
            "%s is in trusted_proxies but sends no PROXY header, so its requests get 400; turn the PROXY "
            "protocol on there, or change address_from",
            peer->text);
}

void warn_about_unknown_credential(const struct digest *credential)
{
    enum { MANY = 10 };
    static atomic_bool said;
    static _Atomic uint64_t seen; /* a bit for each, by its digest */
    const uint64_t bit = UINT64_C(1) << credential->bytes[0] % 64;
    if (atomic_load(&said) || (atomic_load(&seen) & bit))
        return;
    if (__builtin_popcountll(atomic_fetch_or(&seen, bit) | bit) >= MANY && !atomic_exchange(&said, true))
        log_warn("many credentials that Weir did not issue are being counted by address; if the API checks "
                 "its own "
                 "keys, set auth: upstream, or add them with weir key import");
}

void warn_about_missing_header(const char *header)
{
    static atomic_bool said;
    if (!atomic_exchange(&said, true))
        log_warn("/forward-auth was asked without %s, and answers 400 to such requests; have the proxy set "
                 "that header",
                 header);
}
