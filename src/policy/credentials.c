#include "policy/credentials.h"

#include <openssl/evp.h>

#include "base/secret.h"
#include "policy/field.h"

struct finder {
    struct credentials *found;
    const struct digest *except;
    struct buf *scratch;
};

static void add(const struct finder *finder, struct span secret)
{
    struct credentials *found = finder->found;
    secret = span_trim(secret);
    if (secret.len == 0 || found->too_many)
        return;
    const struct digest digest = digest_of(secret);
    if (finder->except && digest_equal(&digest, finder->except))
        return;
    for (size_t at = 0; at < found->count; at++)
        if (digest_equal(&digest, &found->digests[at]))
            return;
    found->too_many = found->count == COUNT_OF(found->digests);
    if (found->too_many)
        return;
    found->generated[found->count] = secret_looks_generated(secret);
    found->traces[found->count] = trace_of(secret);
    found->digests[found->count++] = digest;
}

static struct span after_scheme(struct span authorization, struct span scheme)
{
    if (authorization.len <= scheme.len || !span_istarts(authorization, scheme))
        return (struct span){0};
    const struct span rest = span_skip(authorization, scheme.len);
    return rest.ptr[0] == ' ' || rest.ptr[0] == '\t' ? span_trim(rest) : (struct span){0};
}

struct span bearer_token(struct span authorization)
{
    return after_scheme(authorization, SPAN("bearer"));
}

/* RFC 7617. Servers forgive missing padding and stray characters, so neither may make another user. */
static struct span basic_user(struct span authorization, struct buf *scratch)
{
    const struct span encoded = after_scheme(authorization, SPAN("basic"));
    buf_clear(scratch);
    uint8_t *clean = (uint8_t *)buf_reserve(scratch, 2 * encoded.len + 8);
    if (!clean)
        return (struct span){0};
    size_t len = 0;
    for (size_t at = 0; at < encoded.len && encoded.ptr[at] != '='; at++) {
        const char c = ascii_lower(encoded.ptr[at]);
        if ((c >= 'a' && c <= 'z') || ascii_digit(c) || c == '+' || c == '/')
            clean[len++] = (uint8_t)encoded.ptr[at];
    }
    const size_t decoded_len = len * 3 / 4;
    while (len % 4)
        clean[len++] = 'A';
    if (EVP_DecodeBlock(clean + len, clean, (int)len) < 0)
        return (struct span){0};
    struct span pair = {(const char *)clean + len, decoded_len};
    return span_cut(&pair, ':');
}

bool cookie_next(struct span *cookies, struct span name, struct span *value)
{
    while (cookies->len) {
        *value = span_cut(cookies, ';');
        if (!span_equal(span_trim(span_cut(value, '=')), name))
            continue;
        *value = span_trim(*value);
        if (value->len >= 2 && value->ptr[0] == '"' && value->ptr[value->len - 1] == '"')
            *value = (struct span){value->ptr + 1, value->len - 2};
        return true;
    }
    return false;
}

static void add_cookies(const struct finder *finder, struct span cookies, struct span name)
{
    for (struct span value; cookie_next(&cookies, name, &value);)
        add(finder, percent_unescape(value, false, finder->scratch));
}

static void add_from_query(const struct finder *finder, struct span query, struct span name)
{
    for (struct span value; form_next(&query, name, &value, finder->scratch);)
        add(finder, percent_unescape(value, true, finder->scratch));
}

static void add_from_field(const struct finder *finder, const struct key_source *source,
                           const struct http_field *field)
{
    if (source->place == KEY_IN_HEADER && field_is_header(field->name, source->name))
        add(finder, field->value);
    else if (source->place == KEY_IN_BEARER && field->id == FIELD_AUTHORIZATION)
        add(finder, bearer_token(field->value));
    else if (source->place == KEY_IN_BASIC_USER && field->id == FIELD_AUTHORIZATION)
        add(finder, basic_user(field->value, finder->scratch));
    else if (source->place == KEY_IN_COOKIE && field->id == FIELD_COOKIE)
        add_cookies(finder, field->value, source->name);
}

void credentials_find(struct credentials *found, const struct config *config, const struct http_head *request,
                      const struct digest *except, struct buf *scratch)
{
    const struct finder finder = {found, except, scratch};
    found->count = 0;
    found->too_many = false;
    for (size_t at = 0; at < config->key_from_count; at++) {
        const struct key_source *source = &config->key_from[at];
        if (source->place == KEY_IN_QUERY) {
            add_from_query(&finder, request->query, source->name);
            continue;
        }
        HTTP_EACH_FIELD (field, request)
            add_from_field(&finder, source, field);
    }
}
