#include "policy/caller.h"

#include "base/hash.h"
#include "limiter/occupancy.h"

static void principal_init(struct principal *principal, enum principal_kind kind, const struct tier *tier)
{
    memset(principal, 0, offsetof(struct principal, text));
    principal->kind = kind;
    principal->tier = tier;
}

void caller_make_anonymous(struct caller *caller, const struct config *config)
{
    caller->principal_count = 1;
    principal_init(caller->principals, PRINCIPAL_ADDRESS, config->anonymous_tier);
}

void principal_of_credential(struct principal *principal, const struct config *config,
                             const struct digest *credential)
{
    enum { SHOWN = 12 }; /* bytes of the digest: enough that nobody can find a collision */
    principal_init(principal, PRINCIPAL_CREDENTIAL, config->default_tier);
    char *digits = put_span(principal->text, SPAN("credential:"));
    hex_format(digits, credential->bytes, SHOWN);
    principal->subject = span_of(principal->text);
}

void principal_of_key(struct principal *principal, const struct config *config, struct span id,
                      struct span tier)
{
    const struct tier *named = config_tier(config, tier);
    principal_init(principal, PRINCIPAL_KEY, named ? named : config->default_tier);
    const char *end = put_span(put_span(principal->text, SPAN("key:")), span_take(id, IP_TEXT_SIZE));
    principal->subject = (struct span){principal->text, (size_t)(end - principal->text)};
}

void principal_of_subject(struct principal *principal, const struct tier *tier, struct span subject)
{
    principal_init(principal, PRINCIPAL_SUBJECT, tier);
    principal->subject = subject;
}

void principal_of_user(struct principal *principal, const struct config *config, const struct jwt *jwt)
{
    principal_init(principal, PRINCIPAL_USER, jwt->tier ? jwt->tier : config->default_tier);
    principal->subject = jwt->subject;
    principal->account = jwt->account;
    principal->scopes = jwt->scopes;
    principal->claims = jwt->claims;
}

bool principal_has_scope(const struct principal *principal, struct span scope)
{
    for (struct span rest = principal->scopes; rest.len;)
        if (span_equal(span_cut(&rest, ' '), scope))
            return true;
    return false;
}

struct span principal_name(const struct principal *principal)
{
    struct span name = principal->subject;
    span_cut(&name, ':');
    return name;
}

struct span address_subject(const struct ip *address, char text[SUBJECT_TEXT_SIZE])
{
    const struct ip network = ip_subscriber(address);
    char *end = put_span(text, SPAN("ip:"));
    end += ip_format(&network, end).len;
    if (!ip_is_v4(&network))
        end = put_span(end, SPAN("/64"));
    return (struct span){text, (size_t)(end - text)};
}

struct span caller_subject(const struct caller *caller, char text[SUBJECT_TEXT_SIZE])
{
    const struct principal *principal = caller->principals;
    return principal->kind == PRINCIPAL_ADDRESS ? address_subject(&caller->address, text)
                                                : principal->subject;
}

struct tenant caller_tenant(const struct caller *caller, bool unproven, uint64_t seed)
{
    const struct principal *principal = caller->principals;
    uint64_t id;
    if (principal->account.len) {
        id = hash_span(principal->account, seed + 1);
    } else if (principal->subject.len && !unproven) {
        id = hash_span(principal->subject, seed + 2);
    } else {
        const struct ip network = ip_subscriber(&caller->address);
        id = hash_span((struct span){(const char *)&network, sizeof network}, seed);
    }
    return (struct tenant){.id = MAX(id, 1), .verified = principal_is_verified(principal)};
}

uint32_t caller_occupant(const struct caller *caller)
{
    const struct principal *principal = caller->principals;
    if (principal_is_verified(principal) || principal->kind == PRINCIPAL_SUBJECT)
        return occupant_of_name(principal->account.len ? principal->account : principal->subject);
    const struct ip subscriber = ip_subscriber(&caller->address);
    return occupant_of_address(&subscriber);
}

bool request_is_preflight(const struct http_head *request)
{
    return request->method == METHOD_OPTIONS && request->body == BODY_NONE &&
           http_has(request, FIELD_ORIGIN) && http_has(request, FIELD_ACCESS_CONTROL_REQUEST_METHOD) &&
           !http_has(request, FIELD_METHOD_OVERRIDE);
}
