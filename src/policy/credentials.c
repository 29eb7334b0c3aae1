#include "policy/credentials.h"

#include "base/secret.h"
#include "policy/wrapping.h"
#include "routes/field.h"

/* Each lookup is a guess at a key, so one request gets only so many. */
enum { MOST_LOOKUPS = 48 };

struct finder {
    struct credentials *found;
    const struct config *config;
    const struct credential_rules *rules;
    struct buf *scratch; /* the first for a value's escapes, the second for Basic */
    unsigned lookups;
    bool has_key;       /* in the value being read */
    struct span latest; /* looked up last */
};

static void keep(struct finder *finder, struct span secret, struct digest digest)
{
    struct credentials *found = finder->found;
    if (found->too_many || (finder->rules->except && digest_equal(&digest, finder->rules->except)))
        return;
    for (size_t at = 0; at < found->count; at++)
        if (digest_equal(&digest, &found->digests[at]))
            return;
    found->too_many = found->count == COUNT_OF(found->digests);
    if (found->too_many)
        return;
    if (finder->rules->show)
        found->no_memory |= !finder->rules->show(finder->rules->viewer, secret, &digest);
    found->generated[found->count] = secret_looks_generated(secret);
    found->needles[found->count] = needle_of(secret);
    found->digests[found->count++] = digest;
}

static void add(void *context, struct span secret)
{
    secret = span_trim(secret);
    if (secret.len)
        keep(context, secret, digest_of(secret));
}

static void add_if_issued(void *context, struct span secret)
{
    struct finder *finder = context;
    if (secret.len == 0 || (secret.len == finder->latest.len && secret.ptr == finder->latest.ptr))
        return;
    finder->latest = secret;
    finder->found->too_many |= ++finder->lookups > MOST_LOOKUPS;
    if (finder->found->too_many)
        return;
    const struct digest digest = digest_of(secret);
    const bool is_issued = finder->rules->is_issued(finder->rules->context, &digest) ||
                           jwt_is_of_issuer(finder->config, secret, &finder->found->no_memory);
    finder->has_key |= is_issued;
    /* A secret of Weir's own form may be a key that this gateway has yet to read. */
    if (is_issued || secret_looks_generated(secret))
        keep(finder, secret, digest);
}

/* Adds the issued keys and our issuers' tokens in a value, and returns whether it has any. */
static bool add_issued(struct finder *finder, const struct wrapping *wrapping)
{
    finder->has_key = false;
    finder->latest = (struct span){0};
    wrapping_each_part(wrapping, add_if_issued, finder);
    return finder->has_key;
}

static struct wrapping unwrap(struct finder *finder, struct span value, bool is_authorization)
{
    struct buf *scratch = &finder->scratch[1];
    buf_clear(scratch);
    const struct wrapping wrapping = wrapping_read(value, is_authorization, scratch);
    finder->found->no_memory |= scratch->failed;
    return wrapping;
}

/* Makes room to unescape any part of `text`, so that doing so cannot fail. */
static bool make_room(struct finder *finder, struct span text)
{
    for (struct buf *scratch = finder->scratch; scratch < finder->scratch + 2; scratch++) {
        buf_clear(scratch);
        finder->found->no_memory |= !buf_reserve(scratch, text.len);
    }
    return !finder->found->no_memory;
}

static void add_value(struct finder *finder, struct span value, bool by_word)
{
    if (value.len && wrapping_is_absent(value)) {
        keep(finder, value, digest_of(value));
        return;
    }
    const struct wrapping wrapping = unwrap(finder, value, false);
    if (!add_issued(finder, &wrapping))
        wrapping_each_credential(&wrapping, by_word, add, finder);
}

struct span bearer_token(struct span authorization)
{
    const struct span scheme = SPAN("bearer");
    if (authorization.len <= scheme.len || !span_istarts(authorization, scheme))
        return (struct span){0};
    const struct span rest = span_skip(authorization, scheme.len);
    return rest.ptr[0] == ' ' || rest.ptr[0] == '\t' ? span_trim(rest) : (struct span){0};
}

static bool names_scheme(const struct key_source *source, const struct wrapping *wrapping)
{
    if (source->place == KEY_IN_BASIC_USER || source->place == KEY_IN_BASIC_PASSWORD)
        return wrapping->pair.len > 0;
    const struct span value = wrapping->whole;
    return source->place == KEY_IN_SCHEME && value.len > source->name.len &&
           span_istarts(value, source->name) && ascii_blank(value.ptr[source->name.len]);
}

/* A scheme belongs to the places that name it. Every other scheme, or none, belongs to `bearer`. */
static bool owns_scheme(const struct config *config, const struct key_source *source,
                        const struct wrapping *wrapping)
{
    if (source->place != KEY_IN_BEARER)
        return names_scheme(source, wrapping);
    for (size_t at = 0; at < config->key_from_count; at++)
        if (names_scheme(&config->key_from[at], wrapping))
            return false;
    return true;
}

static void add_authorization(struct finder *finder, const struct key_source *source, struct span value)
{
    const struct span token = source->place == KEY_IN_BEARER ? bearer_token(value) : (struct span){0};
    if (token.len && wrapping_is_absent(token)) {
        keep(finder, token, digest_of(token));
        return;
    }
    struct wrapping wrapping = unwrap(finder, value, true);
    const bool is_owned = owns_scheme(finder->config, source, &wrapping);
    if (!is_owned && source->place == KEY_IN_SCHEME)
        add_issued(finder, &wrapping);
    if (!is_owned || add_issued(finder, &wrapping))
        return;
    if (source->place == KEY_IN_BASIC_USER) {
        add(finder, span_cut(&wrapping.pair, ':'));
    } else if (source->place == KEY_IN_BASIC_PASSWORD) {
        span_cut(&wrapping.pair, ':');
        add(finder, wrapping.pair);
    } else {
        if (source->place == KEY_IN_SCHEME)
            wrapping.scheme = (struct span){0}; /* whatever its name suggests, it carries a key */
        wrapping_each_credential(&wrapping, finder->rules->others_have_budgets, add, finder);
    }
}

/* A subprotocol may be a key, or end in a dot and a key. Moves on to the next such part. */
static bool skip_to_next_dot(struct span *entry)
{
    enum { SHORTEST_AFTER_DOT = 16 }; /* so that names such as v12.stomp cost one lookup */
    span_cut(entry, '.');
    return entry->len >= SHORTEST_AFTER_DOT;
}

static void add_issued_subprotocols(struct finder *finder, struct span list)
{
    while (list.len) {
        struct span entry = span_trim(span_cut(&list, ','));
        do
            add_if_issued(finder, entry);
        while (skip_to_next_dot(&entry));
    }
}

/* As in "NAME.KEY" and "NAME, KEY". */
static void add_named_subprotocol(struct finder *finder, struct span list, struct span name)
{
    while (list.len) {
        const struct span entry = span_trim(span_cut(&list, ','));
        if (span_equal(entry, name))
            add(finder, span_cut(&list, ','));
        else if (entry.len > name.len && span_starts(entry, name) && entry.ptr[name.len] == '.')
            add(finder, span_skip(entry, name.len + 1));
    }
}

int credentials_in_subprotocol(const struct credentials *credentials, struct span entry)
{
    do {
        for (size_t at = 0; at < credentials->count; at++) {
            if (entry.len != credentials->needles[at].len)
                continue;
            const struct digest digest = digest_of(entry);
            if (digest_equal(&digest, &credentials->digests[at]))
                return (int)at;
        }
        span_cut(&entry, '.');
    } while (entry.len);
    return -1;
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

static void add_cookies(struct finder *finder, struct span cookies, struct span name)
{
    if (!make_room(finder, cookies))
        return;
    for (struct span value; cookie_next(&cookies, name, &value);)
        add_value(finder, percent_unescape(value, false, finder->scratch), false);
}

/* `text` with a + for each space, in `scratch`. */
static struct span with_pluses(struct span text, struct buf *scratch)
{
    buf_clear(scratch);
    for (size_t at = 0; at < text.len; at++)
        buf_add_char(scratch, (char)(text.ptr[at] == ' ' ? '+' : text.ptr[at]));
    return buf_span(scratch);
}

/* In a query a + is a space. No key has a space, so one that seems to was sent with its + unescaped. */
static void add_from_query(struct finder *finder, struct span query, struct span name)
{
    if (!make_room(finder, query))
        return;
    for (struct span written; form_next(&query, name, &written, finder->scratch);) {
        const struct span value = percent_unescape(written, true, finder->scratch);
        if (value.len == 0 || !memchr(value.ptr, ' ', value.len)) {
            add_value(finder, value, false);
            continue;
        }
        struct buf *spare = &finder->scratch[1];
        if (add_issued(finder, &(struct wrapping){.inner = with_pluses(value, spare)}))
            continue;
        const struct wrapping wrapping = unwrap(finder, value, false);
        if (!add_issued(finder, &wrapping))
            add(finder, with_pluses(wrapping.inner, spare));
    }
}

static bool is_in_authorization(enum key_place place)
{
    return place == KEY_IN_BEARER || place == KEY_IN_BASIC_USER || place == KEY_IN_BASIC_PASSWORD ||
           place == KEY_IN_SCHEME;
}

static void add_from_field(struct finder *finder, const struct key_source *source,
                           const struct http_field *field)
{
    const enum key_place place = source->place;
    if (place == KEY_IN_HEADER && field_is_header(field->name, source->name))
        add_value(finder, field->value, finder->rules->others_have_budgets);
    else if (field->id == FIELD_AUTHORIZATION && is_in_authorization(place))
        add_authorization(finder, source, field->value);
    else if (place == KEY_IN_SUBPROTOCOL && field->id == FIELD_SEC_WEBSOCKET_PROTOCOL)
        add_named_subprotocol(finder, field->value, source->name);
    else if (place == KEY_IN_COOKIE && field->id == FIELD_COOKIE)
        add_cookies(finder, field->value, source->name);
}

void credentials_find(struct credentials *found, const struct config *config, const struct http_head *request,
                      const struct credential_rules *rules, struct buf scratch[2])
{
    struct finder finder = {.found = found, .config = config, .rules = rules, .scratch = scratch};
    found->count = 0;
    found->too_many = found->no_memory = false;
    for (size_t at = 0; at < config->key_from_count; at++) {
        const struct key_source *source = &config->key_from[at];
        if (source->place == KEY_IN_QUERY) {
            add_from_query(&finder, request->query, source->name);
            continue;
        }
        HTTP_EACH_FIELD (field, request)
            add_from_field(&finder, source, field);
    }
    if (!http_has(request, FIELD_SEC_WEBSOCKET_PROTOCOL))
        return;
    HTTP_EACH_FIELD (field, request)
        if (field->id == FIELD_SEC_WEBSOCKET_PROTOCOL)
            add_issued_subprotocols(&finder, field->value);
}
