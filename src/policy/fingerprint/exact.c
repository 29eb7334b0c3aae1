/* The id and the `request` of a record as version 1 defines them. Every record has them, and for one of
 * version 1 they are all there is. So nothing here may change, and it finds the credentials by its own, fixed
 * rules. */
#include "policy/fingerprint/authorization.h"
#include "policy/fingerprint/fingerprint.h"
#include "policy/fingerprint/parts.h"
#include "routes/field.h"

bool credentials_have(const struct credentials *credentials, struct span secret)
{
    const struct digest digest = digest_of(secret);
    for (size_t i = 0; i < credentials->count; i++)
        if (digest_equal(&digest, &credentials->digests[i]))
            return true;
    return false;
}

bool attempt_key_has(const struct attempt *attempt, const struct digest *secret)
{
    struct issued_key key;
    if (attempt->user && digest_equal(secret, &attempt->user->digest))
        return true;
    return attempt->has_issued_key && keyring_find(attempt->keyring, secret, &key) &&
           key.id == attempt->key_id;
}

static void note(struct credentials *found, struct span secret)
{
    secret = span_trim(secret);
    if (!secret.len || credentials_have(found, secret))
        return;
    found->too_many = found->count == COUNT_OF(found->digests);
    if (!found->too_many)
        found->digests[found->count++] = digest_of(secret);
}

static struct span after_bearer(struct span value)
{
    const bool is_bearer = span_istarts(value, SPAN("bearer ")) || span_istarts(value, SPAN("bearer\t"));
    return is_bearer ? span_trim(span_skip(value, strlen("bearer"))) : (struct span){0};
}

static void note_field(struct credentials *found, const struct key_source *source,
                       const struct http_field *field, struct buf *scratch)
{
    struct span rest = field->value, value;
    if (source->place == KEY_IN_HEADER && field_is_header(field->name, source->name))
        note(found, rest);
    while (source->place == KEY_IN_COOKIE && field->id == FIELD_COOKIE &&
           cookie_next(&rest, source->name, &value))
        note(found, percent_unescape(value, false, scratch));
    if (field->id != FIELD_AUTHORIZATION)
        return;
    if (source->place == KEY_IN_BEARER)
        note(found, after_bearer(rest));
    if (source->place == KEY_IN_BASIC_USER) {
        rest = authorization_basic_pair(rest, scratch);
        note(found, span_cut(&rest, ':'));
    }
}

struct credentials exact_credentials(const struct attempt *attempt)
{
    struct credentials found = {0};
    for (size_t i = 0; i < attempt->config->key_from_count; i++) {
        const struct key_source *source = &attempt->config->key_from[i];
        struct span query = attempt->request->query, value;
        while (source->place == KEY_IN_QUERY && form_next(&query, source->name, &value, attempt->scratch))
            note(&found, percent_unescape(value, true, attempt->scratch));
        HTTP_EACH_FIELD (field, attempt->request)
            note_field(&found, source, field, attempt->scratch);
    }
    return found;
}

static void add_cookie(struct digester *digester, const struct http_head *request, struct span name)
{
    HTTP_EACH_FIELD (field, request) {
        struct span cookies = field->value, value;
        while (field->id == FIELD_COOKIE && cookie_next(&cookies, name, &value)) {
            add_part(digester, name);
            add_part(digester, value);
        }
    }
}

static struct digest request_digest(const struct attempt *attempt)
{
    const struct credentials *credentials = &attempt->credentials;
    static const enum http_field_id places[] = {FIELD_AUTHORIZATION, FIELD_X_API_KEY, FIELD_COOKIE};
    const struct config *config = attempt->config;
    struct digester digester;
    digester_init(&digester);
    add_part(&digester, attempt->request->method_text);
    add_part(&digester, attempt->request->target);
    for (size_t i = 0; i < credentials->count; i++)
        if (!attempt_key_has(attempt, &credentials->digests[i]))
            add_digest(&digester, credentials->digests[i]);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        add_part(&digester, SPAN(""));
        if (places[i] == FIELD_COOKIE && config->session_cookies)
            continue;
        HTTP_EACH_FIELD (field, attempt->request)
            if (field->id == places[i] &&
                !credentials_have(credentials, field->id == FIELD_AUTHORIZATION ? after_bearer(field->value)
                                                                                : field->value))
                add_part(&digester, field->value);
    }
    for (size_t i = 0; i < config->session_cookie_count; i++)
        add_cookie(&digester, attempt->request, config->session_cookies[i]);
    return digester_end(&digester);
}

/* An issued key is known by its id and a user by their subject, so that their records survive a new secret.
 */
struct exact_digests exact_digests_of(const struct attempt *attempt)
{
    const struct credentials *credentials = &attempt->credentials;
    const struct span authorization = http_value(attempt->request, FIELD_AUTHORIZATION);
    struct digester digester;
    digester_init(&digester);
    if (attempt->has_issued_key) {
        char subject[sizeof "key:" + KEY_ID_LEN] = "key:";
        key_id_format(attempt->key_id, subject + strlen("key:"));
        add_part(&digester, span_of(subject));
    }
    if (attempt->user) {
        add_part(&digester, attempt->user->subject);
    } else if (!attempt->has_issued_key) {
        add_digest(&digester, credentials->count ? credentials->digests[0] : digest_of(authorization));
    }
    add_part(&digester, attempt->key);
    return (struct exact_digests){attempt->has_issued_key || attempt->user || credentials->count ||
                                      authorization.len,
                                  digester_end(&digester), request_digest(attempt)};
}
