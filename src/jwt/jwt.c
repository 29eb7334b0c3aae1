#include "jwt/jwt.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>

#include "base/base64.h"
#include "base/json_reader.h"
#include "base/printable.h"
#include "base/subject_name.h"

enum { ACCOUNT_MAX_BYTES = 200 };

#define X(constant, status, detail) [constant] = {status, detail},
static const struct {
    unsigned status;
    const char *detail;
} FAULTS[] = {JWT_FAULTS(X)};
#undef X

unsigned jwt_fault_status(enum jwt_state fault)
{
    return FAULTS[fault].status;
}

const char *jwt_fault_detail(enum jwt_state fault)
{
    return FAULTS[fault].detail;
}

static struct span payload_of(struct span text, struct buf *scratch)
{
    span_cut(&text, '.');
    return base64_decode(span_cut(&text, '.'), "-_", scratch);
}

/* A closing slash is disregarded, so that this common mistake gets an answer that names it. */
static const struct issuer *issuer_named(const struct config *config, struct span name)
{
    for (size_t at = 0; at < config->issuer_count; at++)
        if (span_equal(without_closing_slash(config->issuers[at].name), without_closing_slash(name)))
            return &config->issuers[at];
    return NULL;
}

const struct issuer *jwt_issuer(const struct config *config, struct span text, struct buf *scratch)
{
    const struct issuer *issuer = NULL;
    struct json_reader reader = {.rest = payload_of(text, scratch)};
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return NULL;
    struct buf unescaped = {0};
    json_read_enter(&reader);
    for (struct span name; !issuer && json_read_member(&reader, &name);) {
        if (span_equal(name, SPAN("iss")) && json_read_peek(&reader) == JSON_KIND_STRING)
            issuer = issuer_named(config, json_unescape(json_read_string(&reader), &unescaped));
        else
            json_read_skip(&reader);
    }
    scratch->failed |= unescaped.failed;
    buf_fini(&unescaped);
    return issuer;
}

static struct jwt *jwt_alloc(const struct issuer *issuer, const struct digest *digest, struct span bytes)
{
    const size_t size = sizeof(struct jwt) + bytes.len;
    struct jwt *jwt = malloc(size);
    if (!jwt)
        return NULL;
    *jwt = (struct jwt){.digest = *digest, .holds = 1, .issuer = issuer, .size = (uint32_t)size};
    put_span(jwt->bytes, bytes);
    return jwt;
}

struct jwt *jwt_new(const struct issuer *issuer, struct span text, const struct digest *digest)
{
    struct jwt *jwt = jwt_alloc(issuer, digest, text);
    if (jwt)
        jwt->text = (struct span){jwt->bytes, text.len};
    return jwt;
}

void jwt_release(struct jwt *jwt)
{
    if (jwt && atomic_fetch_sub(&jwt->holds, 1) == 1)
        free(jwt);
}

/* A claim is kept as this, its name, its value, and a NUL for strtod. */
struct claim_head {
    uint16_t name_len, value_len;
};

_Static_assert(JWT_MAX_BYTES <= UINT16_MAX, "no name or value is longer than its token");

bool claim_next(struct span *claims, struct span name, struct span *value)
{
    for (struct span rest = *claims; rest.len;) {
        struct claim_head head;
        memcpy(&head, rest.ptr, sizeof head);
        const struct span next = {rest.ptr + sizeof head, head.name_len};
        rest = span_skip(rest, sizeof head + head.name_len + head.value_len + 1);
        if (span_equal(next, name)) {
            *value = (struct span){next.ptr + next.len, head.value_len};
            *claims = rest;
            return true;
        }
    }
    return false;
}

struct flattener {
    struct json_reader reader;
    struct buf name, unescaped, claims;
    bool has_nul;
};

static struct span text_of(struct flattener *flattener, struct span written)
{
    const struct span text = json_unescape(written, &flattener->unescaped);
    flattener->has_nul |= text.len && memchr(text.ptr, '\0', text.len);
    flattener->claims.failed |= flattener->unescaped.failed;
    return text;
}

static void add_scalar(struct flattener *flattener, enum json_kind kind)
{
    struct json_reader *reader = &flattener->reader;
    struct span written = {0};
    if (kind == JSON_KIND_STRING) {
        written = json_read_string(reader);
    } else if (kind == JSON_KIND_NUMBER) {
        written = json_read_number(reader);
    } else if (json_read_null(reader)) {
        return;
    } else {
        written = span_starts(reader->rest, SPAN("t")) ? SPAN("true") : SPAN("false");
        json_read_skip(reader);
    }
    if (flattener->claims.len > JWT_MAX_CLAIM_BYTES)
        return;
    const struct span value = text_of(flattener, written);
    const struct claim_head head = {(uint16_t)flattener->name.len, (uint16_t)value.len};
    buf_add(&flattener->claims, (struct span){(const char *)&head, sizeof head});
    buf_add(&flattener->claims, buf_span(&flattener->name));
    buf_add(&flattener->claims, value);
    buf_add_char(&flattener->claims, '\0');
}

static void add_value(struct flattener *flattener) /* NOLINT(misc-no-recursion): JSON_MAX_DEPTH bounds it */
{
    struct json_reader *reader = &flattener->reader;
    const enum json_kind kind = json_read_peek(reader);
    if (kind != JSON_KIND_OBJECT && kind != JSON_KIND_ARRAY) {
        add_scalar(flattener, kind);
        return;
    }
    json_read_enter(reader);
    while (kind == JSON_KIND_ARRAY && json_read_element(reader))
        add_value(flattener);
    const size_t outer_len = flattener->name.len;
    for (struct span name; kind == JSON_KIND_OBJECT && json_read_member(reader, &name);) {
        if (reader->depth > 1)
            buf_add_char(&flattener->name, '.');
        buf_add(&flattener->name, text_of(flattener, name));
        add_value(flattener);
        flattener->name.len = outer_len;
    }
}

static enum jwt_state flatten(struct span payload, struct buf *claims)
{
    struct flattener flattener = {.reader.rest = payload};
    add_value(&flattener);
    *claims = flattener.claims;
    claims->failed |= flattener.name.failed;
    buf_fini(&flattener.name);
    buf_fini(&flattener.unescaped);
    if (claims->failed)
        return JWT_OVERLOADED;
    if (!json_read_end(&flattener.reader) || flattener.has_nul)
        return JWT_MALFORMED;
    return claims->len > JWT_MAX_CLAIM_BYTES ? JWT_TOO_LARGE : JWT_GOOD;
}

/* Judging the claims */

/* How many values the claim has, counting up to two. `value` is the first, or else empty. */
static unsigned claim_values(struct span claims, struct span name, struct span *value)
{
    if (name.len && claim_next(&claims, name, value))
        return 1 + claim_next(&claims, name, &(struct span){0});
    *value = (struct span){0};
    return 0;
}

/* Leaves `seconds` as it is if there is no such claim. False if it is not one time. */
static bool read_time(struct span claims, struct span name, double *seconds)
{
    struct span text;
    char *end = NULL;
    const unsigned count = claim_values(claims, name, &text);
    if (count == 1 && text.len && (ascii_digit(text.ptr[0]) || text.ptr[0] == '-'))
        *seconds = strtod(text.ptr, &end);
    return count == 0 || (end == text.ptr + text.len && *seconds == *seconds);
}

static bool has_audience(struct span claims, const struct issuer *issuer)
{
    for (struct span audience; claim_next(&claims, SPAN("aud"), &audience);)
        for (size_t at = 0; at < issuer->audience_count; at++)
            if (span_equal(audience, issuer->audiences[at]))
                return true;
    return false;
}

/* It is sent upstream in a header. */
static bool is_account_name(struct span name)
{
    for (size_t at = 0; at < name.len; at++)
        if ((uint8_t)name.ptr[at] < ' ' || name.ptr[at] == 0x7f)
            return false;
    return name.len <= ACCOUNT_MAX_BYTES && span_trim(name).len == name.len && text_is_utf8(name);
}

static enum jwt_state judge(struct span claims, const struct issuer *issuer, uint64_t wall_s,
                            uint64_t *refused_from_s)
{
    const double never = 1e15;
    double expires = never, not_before = 0;
    struct span value;
    if (claim_values(claims, SPAN("iss"), &value) != 1 || !read_time(claims, SPAN("exp"), &expires) ||
        !read_time(claims, SPAN("nbf"), &not_before))
        return JWT_MALFORMED;
    if (!span_equal(value, issuer->name))
        return JWT_ISSUER_SLASH;
    if (!has_audience(claims, issuer))
        return JWT_WRONG_AUDIENCE;
    *refused_from_s = (uint64_t)MAX(MIN(expires, never), 0) + JWT_LEEWAY_S;
    if (wall_s >= *refused_from_s)
        return JWT_EXPIRED;
    if (not_before > (double)(wall_s + JWT_LEEWAY_S))
        return JWT_EARLY;
    if (claim_values(claims, issuer->subject, &value) != 1 || value.len == 0)
        return JWT_NO_SUBJECT;
    if (claim_values(claims, issuer->account, &value) > 1 || !is_account_name(value))
        return JWT_BAD_ACCOUNT;
    return JWT_GOOD;
}

/* Making a good token */

static void add_subject(struct buf *out, struct span claims, const struct issuer *issuer)
{
    struct span value;
    claim_values(claims, issuer->subject, &value);
    buf_add(out, SPAN(USER_PREFIX));
    subject_add_user(out, value);
    buf_add_char(out, '@');
    buf_add(out, issuer->label);
}

/* Issuers write them in one string with spaces between, or as a list. */
static void add_scopes(struct buf *out, struct span claims, const struct issuer *issuer)
{
    const size_t start = out->len;
    for (struct span scopes; claim_next(&claims, issuer->scopes, &scopes);) {
        if (out->len > start)
            buf_add_char(out, ' ');
        buf_add(out, scopes);
    }
}

/* Of several values, such as a list of roles, the first that is a tier's name. */
static const struct tier *tier_of(struct span claims, const struct issuer *issuer,
                                  const struct config *config)
{
    const struct tier *tier = NULL;
    for (struct span name; !tier && issuer->tier.len && claim_next(&claims, issuer->tier, &name);)
        tier = config_tier(config, name);
    return tier;
}

/* What every request reads comes first, next to the struct. */
static struct jwt *make_good(const struct jwt *jwt, struct span claims, struct buf *bytes)
{
    const struct issuer *issuer = jwt->issuer;
    struct span account;
    claim_values(claims, issuer->account, &account);
    buf_clear(bytes);
    add_subject(bytes, claims, issuer);
    const size_t subject_len = bytes->len;
    buf_add(bytes, account);
    add_scopes(bytes, claims, issuer);
    const size_t claims_at = bytes->len;
    buf_add(bytes, claims);
    struct jwt *good = bytes->failed || !bytes->ptr ? NULL : jwt_alloc(issuer, &jwt->digest, buf_span(bytes));
    if (!good)
        return NULL;
    good->state = JWT_GOOD;
    good->subject = (struct span){good->bytes, subject_len};
    good->account = (struct span){good->bytes + subject_len, account.len};
    good->scopes = span_skip((struct span){good->bytes, claims_at}, subject_len + account.len);
    good->claims = (struct span){good->bytes + claims_at, claims.len};
    return good;
}

/* RFC 7515 7.1: three parts in base64url, without padding. */
static bool is_compact(struct span text)
{
    size_t dots = 0;
    for (size_t at = 0; at < text.len; at++) {
        const char c = text.ptr[at];
        if (isalnum((uint8_t)c) || c == '-' || c == '_')
            continue;
        if (c != '.')
            return false;
        dots++;
    }
    return dots == 2;
}

bool jwt_is_of_issuer(const struct config *config, struct span text, bool *no_memory)
{
    struct buf scratch = {0};
    const bool is = config->issuer_count && is_compact(text) && jwt_issuer(config, text, &scratch);
    *no_memory |= scratch.failed;
    buf_fini(&scratch);
    return is;
}

bool jwt_has_audience(struct span text, const struct issuer *issuer)
{
    if (text.len > JWT_MAX_BYTES || !is_compact(text))
        return false;
    struct buf scratch = {0}, claims = {0};
    const bool has =
        flatten(payload_of(text, &scratch), &claims) == JWT_GOOD && has_audience(buf_span(&claims), issuer);
    buf_fini(&scratch);
    buf_fini(&claims);
    return has;
}

enum jwt_state jwt_read(const struct jwt *jwt, const struct config *config, uint64_t wall_s,
                        struct jwt **good)
{
    assert(jwt->state != JWT_GOOD);
    *good = NULL;
    if (jwt->text.len > JWT_MAX_BYTES)
        return JWT_TOO_LARGE;
    if (!is_compact(jwt->text))
        return JWT_MALFORMED;
    struct buf scratch = {0}, claims = {0};
    uint64_t refused_from_s = 0;
    const struct span payload = payload_of(jwt->text, &scratch);
    enum jwt_state state = scratch.failed ? JWT_OVERLOADED : flatten(payload, &claims);
    if (state == JWT_GOOD)
        state = judge(buf_span(&claims), jwt->issuer, wall_s, &refused_from_s);
    if (state == JWT_GOOD && !(*good = make_good(jwt, buf_span(&claims), &scratch)))
        state = JWT_OVERLOADED;
    if (*good) {
        (*good)->refused_from_s = refused_from_s;
        (*good)->tier = tier_of((*good)->claims, jwt->issuer, config);
    }
    buf_fini(&scratch);
    buf_fini(&claims);
    return state;
}
