#include "client/identity.h"

static bool has_word(struct span name, struct span words)
{
    while (name.len)
        if (http_list_has(words, span_cut(&name, '-')))
            return true;
    return false;
}

static bool is_credential_field(const struct http_field *field)
{
    if (field->hop || !field->value.len)
        return false;
    if (field->id != FIELD_OTHER)
        return field->id == FIELD_AUTHORIZATION || field->id == FIELD_X_API_KEY;
    return has_word(field->name, SPAN("authorization,auth,key,apikey,token,secret")) &&
           !has_word(field->name, SPAN("idempotency,websocket,csrf,xsrf,page,continuation,partition,cache"));
}

/* Takes parameters from `query` until one is a credential, and returns its value. */
static struct span take_query_credential(struct span *query)
{
    while (query->len) {
        struct span value = span_cut(query, '&');
        const struct span name = span_cut(&value, '=');
        if (value.len && http_list_has(SPAN("api_key,api-key,apikey,key,access_token,access_key,api_token,"
                                            "auth_token,private_token,client_secret,appid"),
                                       name))
            return value;
    }
    return (struct span){0};
}

bool query_has_credential(struct span text)
{
    while (text.len) {
        span_cut(&text, '?');
        struct span query = span_cut(&text, '>');
        if (take_query_credential(&query).len)
            return true;
    }
    return false;
}

/* Neither the order of credentials nor the place of each makes another caller. */
static void mix(struct digest *sum, struct span credential)
{
    if (span_istarts(credential, SPAN("bearer ")) || span_istarts(credential, SPAN("token "))) {
        span_cut(&credential, ' ');
        credential = span_trim(credential);
    }
    const struct digest digest = digest_of(credential);
    for (size_t i = 0; i < DIGEST_SIZE; i++)
        sum->bytes[i] += digest.bytes[i];
}

struct digest identity_of(struct span origin, const struct http_head *request)
{
    struct digest sum = digest_of(origin);
    size_t found = 0;
    HTTP_EACH_FIELD (field, request) {
        if (is_credential_field(field)) {
            mix(&sum, field->value);
            found++;
        }
    }
    struct span query = request->query;
    for (struct span value; (value = take_query_credential(&query)).len; found++)
        mix(&sum, value);
    if (!found && http_has(request, FIELD_COOKIE))
        mix(&sum, http_value(request, FIELD_COOKIE));
    return sum;
}
