#include "policy/fingerprint/authorization.h"

#include "base/base64.h"
#include "base/json_reader.h"
#include "http/message.h"
#include "http/parameter.h"
#include "policy/fingerprint/parts.h"
#include "policy/fingerprint/roles.h"

/* Leaves what follows the scheme in `value`. */
static struct span cut_scheme(struct span *value)
{
    size_t len = 0;
    while (len < value->len && value->ptr[len] != ' ' && value->ptr[len] != '\t')
        len++;
    const struct span scheme = span_take(*value, len);
    *value = span_trim(span_skip(*value, len));
    return scheme;
}

struct span authorization_basic_pair(struct span value, struct buf *scratch)
{
    if (!span_iequal(cut_scheme(&value), SPAN("basic")) || !value.len)
        return (struct span){0};
    return base64_decode(value, "+/", scratch);
}

/* RFC 9110 11.4. Returns whether there is both a signature and something else. */
static bool add_lasting_parameters(struct digester *digester, struct span parameters)
{
    bool is_signed = false, is_named = false;
    while (parameters.len) {
        struct span value = http_cut(&parameters, ',');
        const struct span name = span_trim(span_cut(&value, '='));
        if (!value.len)
            continue;
        is_signed |= name_is_signature(name);
        if (name_goes_with_signature(name) ||
            http_list_has(SPAN("response,nc,opaque,uri,hash,created,headers,salt,date"), name))
            continue;
        /* AWS follows the key's id with the day. */
        add_part(digester, name);
        add_part(digester, span_iequal(name, SPAN("credential")) ? span_cut(&value, '/') : span_trim(value));
        is_named = true;
    }
    return is_signed && is_named;
}

/* These schemes may be followed by "ID:SIGNATURE". */
static bool add_leading_id(struct digester *digester, struct span scheme, struct span rest)
{
    const struct span id = span_cut(&rest, ':');
    add_part(digester, id);
    return id.len && rest.len &&
           (span_istarts(scheme, SPAN("hmac")) || http_list_has(SPAN("aws,sharedkey,sharedkeylite"), scheme));
}

bool authorization_signer(struct span value, struct digest *signer)
{
    const struct span scheme = cut_scheme(&value);
    struct digester digester;
    digester_init(&digester);
    add_part(&digester, scheme);
    const struct digester after_scheme = digester;
    bool found = add_lasting_parameters(&digester, value);
    if (!found) {
        digester = after_scheme;
        found = add_leading_id(&digester, scheme, value);
    }
    *signer = digester_end(&digester);
    return found;
}

bool authorization_token_subject(struct span value, struct digest *subject, struct buf *scratch)
{
    cut_scheme(&value);
    span_cut(&value, '.');
    const struct span claims = span_cut(&value, '.');
    if (!claims.len || !value.len)
        return false;
    struct json_reader reader = {.rest = base64_decode(claims, "-_", scratch)};
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return false;
    struct digester digester;
    digester_init(&digester);
    bool is_named = false;
    struct span name;
    for (json_read_enter(&reader); json_read_member(&reader, &name);) {
        const struct span before = reader.rest;
        json_read_skip(&reader);
        const bool names_actor = role_of_name(name) == ROLE_ACTOR;
        if (!reader.failed && (names_actor || http_list_has(SPAN("iss,aud,azp,tid"), name))) {
            add_part(&digester, name);
            add_part(&digester, span_take(before, before.len - reader.rest.len));
        }
        is_named |= names_actor;
    }
    *subject = digester_end(&digester);
    return is_named && json_read_end(&reader);
}
