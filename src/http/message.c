#include "http/message.h"

#include "http/syntax.h"

const char http_token_lower[256] = "\000\000\000\000\000\000\000\000\000\000\000\000\000\000\000\000"
                                   "\000\000\000\000\000\000\000\000\000\000\000\000\000\000\000\000"
                                   "\000!\000#$%&'\000\000*+\000-.\000"
                                   "0123456789\000\000\000\000\000\000"
                                   "\000abcdefghijklmno"
                                   "pqrstuvwxyz\000\000\000^_"
                                   "`abcdefghijklmno"
                                   "pqrstuvwxyz\000|\000~\000";

static const struct span field_names[] = {
#define X(id, name) [FIELD_##id] = SPAN_INIT(name),
    HTTP_FIELDS(X)
#undef X
};
_Static_assert(COUNT_OF(field_names) <= 64, "a set of fields is 64 bits");

/* RFC 9110 7.6.1, and the fields that each hop writes for itself. */
static const uint64_t hop_fields =
    FIELD_BIT(FIELD_CONNECTION) | FIELD_BIT(FIELD_PROXY_CONNECTION) | FIELD_BIT(FIELD_PROXY_AUTHORIZATION) |
    FIELD_BIT(FIELD_KEEP_ALIVE) | FIELD_BIT(FIELD_UPGRADE) | FIELD_BIT(FIELD_TE) |
    FIELD_BIT(FIELD_TRANSFER_ENCODING) | FIELD_BIT(FIELD_CONTENT_LENGTH) | FIELD_BIT(FIELD_HOST);

/* Names that share an id. Each also stands for its spellings with underscores. */
static const struct alias {
    struct span name;
    enum http_field_id id;
} aliases[] = {
    {SPAN_INIT("x-http-method-override"), FIELD_METHOD_OVERRIDE},
    {SPAN_INIT("x-http-method"), FIELD_METHOD_OVERRIDE},
    {SPAN_INIT("x-method-override"), FIELD_METHOD_OVERRIDE},
    {SPAN_INIT("x-original-method"), FIELD_METHOD_OVERRIDE},
    {SPAN_INIT("x-original-url"), FIELD_PATH_OVERRIDE},
    {SPAN_INIT("x-original-uri"), FIELD_PATH_OVERRIDE},
    {SPAN_INIT("x-rewrite-url"), FIELD_PATH_OVERRIDE},
    {SPAN_INIT("cf-connecting-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("true-client-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("fastly-client-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("fly-client-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("do-connecting-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("cloudfront-viewer-address"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("client-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("forwarded-for"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("x-client-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("x-cluster-client-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("x-azure-clientip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("x-appengine-user-ip"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("x-envoy-external-address"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("x-original-forwarded-for"), FIELD_CLIENT_ADDRESS},
    {SPAN_INIT("x-real-ip"), FIELD_RESERVED}, /* with dashes, `field_names` has it */
};

/* Open-addressed indexes of `field_names`, and of `aliases` from 1. */
static uint8_t field_index[256], alias_index[256];

static uint8_t name_hash(struct span name)
{
    return (uint8_t)(name.len * 37 + (size_t)(name.ptr[0] & 31) * 7 + (size_t)(name.ptr[name.len - 1] & 31));
}

__attribute__((constructor)) static void index_fields(void)
{
    for (size_t id = FIELD_HOST; id < COUNT_OF(field_names); id++) {
        uint8_t slot = name_hash(field_names[id]);
        while (field_index[slot])
            slot++;
        field_index[slot] = (uint8_t)id;
    }
    for (size_t at = 0; at < COUNT_OF(aliases); at++) {
        uint8_t slot = name_hash(aliases[at].name);
        while (alias_index[slot])
            slot++;
        alias_index[slot] = (uint8_t)(at + 1);
    }
}

/* Setting bit 5 lower-cases a letter, and turns no other byte of a token into a letter or a dash. */
static bool is_named(struct span token, struct span lower)
{
    if (token.len != lower.len)
        return false;
    if (token.len < 8)
        return span_iequal(token, lower);
    for (size_t i = 0; i < token.len; i += 8) {
        uint64_t have, want;
        const size_t at = MIN(i, token.len - 8);
        memcpy(&have, token.ptr + at, 8);
        memcpy(&want, lower.ptr + at, 8);
        if ((have | UINT64_MAX / 255 * 0x20) != want)
            return false;
    }
    return true;
}

/* As span_istarts, with any punctuation for a dash, as CGI reads names. */
static bool starts_like(struct span name, struct span prefix)
{
    if (name.len < prefix.len)
        return false;
    for (size_t i = 0; i < prefix.len; i++) {
        const char c = ascii_lower(name.ptr[i]);
        if (prefix.ptr[i] == '-' ? ascii_digit(c) || (c >= 'a' && c <= 'z') : c != prefix.ptr[i])
            return false;
    }
    return true;
}

static bool is_reserved(struct span name)
{
    return starts_like(name, SPAN("x-weir-")) ||
           (starts_like(name, SPAN("x-forwarded-")) && !span_istarts(name, SPAN("x-forwarded-")));
}

struct span http_budget_suffix(struct span name)
{
    static const struct span prefixes[] = {
        SPAN_INIT("x-ratelimit-"),         SPAN_INIT("x-rate-limit-"),
        SPAN_INIT("ratelimit-"),           SPAN_INIT("anthropic-ratelimit-"),
        SPAN_INIT("x-hubspot-ratelimit-"), SPAN_INIT(SHOPIFY_BUDGET_PREFIX),
    };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (name.len > prefixes[i].len && name.ptr[prefixes[i].len - 1] == '-' &&
            span_istarts(name, prefixes[i]))
            return span_skip(name, prefixes[i].len);
    return (struct span){0};
}

static bool respells_idempotency_key(struct span name)
{
    static const struct span endings[] = {SPAN_INIT("key"), SPAN_INIT("token"), SPAN_INIT("id")};
    if (!starts_like(name, SPAN("x-idempoten")) && !starts_like(name, SPAN("idempoten")))
        return false;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (span_iequal(span_skip(name, name.len - endings[i].len), endings[i]))
            return true;
    return false;
}

enum http_field_id http_field_id(struct span name)
{
    if (!name.len)
        return FIELD_OTHER;
    const uint8_t hash = name_hash(name);
    for (uint8_t slot = hash; field_index[slot]; slot++)
        if (is_named(name, field_names[field_index[slot]]))
            return field_index[slot];
    for (uint8_t slot = hash; alias_index[slot]; slot++) {
        const struct alias *alias = &aliases[alias_index[slot] - 1];
        if (name.len == alias->name.len && starts_like(name, alias->name))
            return alias->id;
    }
    const char initial = ascii_lower(name.ptr[0]);
    if (initial == 'x' && is_reserved(name))
        return FIELD_RESERVED;
    if (name.len <= strlen("ratelimit-")) /* too short for either of the rest */
        return FIELD_OTHER;
    if ((initial == 'x' || initial == 'i') && respells_idempotency_key(name))
        return FIELD_IDEMPOTENCY_KEY_RESPELLED;
    const bool may_tell_budget = initial == 'x' || initial == 'r' || initial == 'a';
    return may_tell_budget && http_budget_suffix(name).len ? FIELD_BUDGET : FIELD_OTHER;
}

bool http_is_hop(enum http_field_id id)
{
    return hop_fields & FIELD_BIT(id);
}

void http_add_field(struct http_head *head, struct span name, struct span value)
{
    const enum http_field_id id = http_field_id(name);
    head->fields[head->field_count++] = (struct http_field){name, value, id, http_is_hop(id)};
    head->present |= FIELD_BIT(id);
}

struct span http_value(const struct http_head *head, enum http_field_id id)
{
    if (http_has(head, id))
        HTTP_EACH_FIELD (field, head)
            if (field->id == id)
                return field->value;
    return (struct span){0};
}

struct span http_content_coding(const struct http_head *head)
{
    struct span coding = {0};
    if (http_has(head, FIELD_CONTENT_ENCODING))
        HTTP_EACH_FIELD (field, head)
            if (field->id == FIELD_CONTENT_ENCODING && field->value.len &&
                !span_iequal(field->value, SPAN("identity")))
                coding = coding.len ? SPAN("*") : field->value;
    return coding;
}

struct span http_value_named(const struct http_head *head, struct span name)
{
    HTTP_EACH_FIELD (field, head)
        if (span_iequal(field->name, name))
            return field->value;
    return (struct span){0};
}

enum http_method http_method_of(struct span text)
{
#define X(name)                                                                                              \
    if (span_equal(text, SPAN(#name)))                                                                       \
        return METHOD_##name;
    HTTP_METHODS(X)
#undef X
    return METHOD_OTHER;
}

bool http_method_idempotent(enum http_method method)
{
    return method != METHOD_OTHER && method != METHOD_POST && method != METHOD_PATCH &&
           method != METHOD_CONNECT;
}

void http_set_target(struct http_head *head, struct span target)
{
    head->target = head->query = target;
    head->path = span_cut(&head->query, '?');
}

void http_put_target(struct buf *out, struct span prefix, const struct http_head *head)
{
    if (head->target.ptr[0] != '*')
        buf_add(out, prefix);
    if (head->target.ptr[0] == '?') /* it came as http://host?query */
        buf_add_char(out, '/');
    buf_add(out, head->target);
}

bool http_is_target(struct span text, enum http_method method)
{
    if (span_starts(text, SPAN("/")))
        return !memchr(text.ptr, '#', text.len);
    return method == METHOD_OPTIONS && span_equal(text, SPAN("*"));
}

/* The least that a segment can add to a path's depth. Servers differ on whether they decode before they
 * split, split at a backslash, drop what follows a semicolon, and merge slashes. */
static ptrdiff_t least_descent(struct span segment)
{
    ptrdiff_t ups = 0;
    bool names = false, had_parameters = false;
    while (segment.len) {
        size_t dots = 0, others = 0;
        bool in_parameters = false;
        for (char c; segment.len && (c = percent_next(&segment)) != '/' && c != '\\';) {
            in_parameters |= c == ';';
            if (!in_parameters)
                ++*(c == '.' ? &dots : &others);
        }
        ups += dots == 2 && !others;
        names |= !had_parameters && (others || dots > 2);
        had_parameters |= in_parameters;
    }
    return ups ? -ups : names;
}

bool http_path_climbs(struct span path)
{
    ptrdiff_t depth = 0;
    while (path.len && depth >= 0)
        depth += least_descent(span_cut(&path, '/'));
    return depth < 0;
}

/* RFC 3986's unreserved and percent-encoded. Its sub-delims are in no real name, and a comma would make two.
 */
static bool in_host_name(char c)
{
    return (c >= 'a' && c <= 'z') || c == '.' || ascii_digit(c) || c == '-' || (c >= 'A' && c <= 'Z') ||
           c == '_' || c == '~' || c == '%';
}

bool http_is_authority(struct span text)
{
    const bool bracketed = span_starts(text, SPAN("["));
    size_t at = bracketed;
    while (at < text.len && (in_host_name(text.ptr[at]) || (bracketed && text.ptr[at] == ':')))
        at++;
    if (bracketed && (at == text.len || text.ptr[at++] != ']'))
        return false;
    if (at && at < text.len && text.ptr[at] == ':')
        for (at++; at < text.len && ascii_digit(text.ptr[at]);)
            at++;
    return at == text.len;
}

bool http_list_has(struct span list, struct span token)
{
    while (list.len)
        if (span_iequal(span_trim(span_cut(&list, ',')), token))
            return true;
    return false;
}

bool http_is_token(struct span text)
{
    return text.len && skip_token(text.ptr, text.ptr + text.len) == text.ptr + text.len;
}

bool http_is_value(struct span text)
{
    return !text.len || skip_value(text.ptr, text.ptr + text.len) == text.ptr + text.len;
}

void http_put_field(struct buf *lines, struct span name, struct span value)
{
    const size_t len = name.len + value.len + 4;
    char *out = buf_reserve(lines, len);
    if (!out)
        return;
    put_span(put_span(put_span(put_span(out, name), SPAN(": ")), value), SPAN("\r\n"));
    lines->len += len;
}

void http_put_fields(struct buf *lines, const struct http_head *head, uint64_t drop)
{
    HTTP_EACH_FIELD (field, head)
        if (!field->hop && !(drop & FIELD_BIT(field->id)))
            http_put_field(lines, field->name, field->value);
}

bool http_next_line(struct span *lines, struct span *name, struct span *value)
{
    if (!lines->len)
        return false;
    struct span line = span_cut(lines, '\n');
    *name = span_cut(&line, ':');
    *value = span_trim(span_cut(&line, '\r'));
    return true;
}
