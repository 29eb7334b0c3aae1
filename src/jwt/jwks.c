/* cjose was chosen over José because it imports a key once, and checks a signature in half the time. */
#include "jwt/jwks.h"

#include <assert.h>
#include <cjose/cjose.h>
#include <errno.h>
#include <jansson.h>
#include <openssl/err.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json_reader.h"

enum { SAVED_VERSION = 1, RSA_LEAST_BITS = 2048, RSA_MOST_BITS = 8192, SECRET_LEAST_BITS = 128 };

/* The key decides which of these may be used, so a public key never serves as a shared secret. */
static const struct algorithm {
    const char *name, *type, *curve;
    size_t signature_len; /* in base 64, where cjose would take any: zeroes could pad one token into many */
} ALGORITHMS[] = {
    {"RS256", "RSA", "", 0},      {"RS384", "RSA", "", 0},       {"RS512", "RSA", "", 0},
    {"PS256", "RSA", "", 0},      {"PS384", "RSA", "", 0},       {"PS512", "RSA", "", 0},
    {"ES256", "EC", "P-256", 86}, {"ES384", "EC", "P-384", 128}, {"ES512", "EC", "P-521", 176},
    {"HS256", "oct", "", 0},      {"HS384", "oct", "", 0},       {"HS512", "oct", "", 0},
};

struct key {
    cjose_jwk_t *jwk;
    const json_t *json;
    struct span id;      /* in `json`; may be empty */
    unsigned algorithms; /* a bit for each of ALGORITHMS */
};

struct jwks {
    atomic_uint holds;
    json_t *list; /* owns each key's `json` */
    size_t count;
    struct key keys[JWKS_MAX_KEYS];
};

/* "" if there is no such string. */
static const char *text_at(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

static bool is_for_verifying(const json_t *key)
{
    const json_t *operations = json_object_get(key, "key_ops");
    bool may_verify = !operations;
    for (size_t at = 0; at < json_array_size(operations); at++)
        may_verify |= span_equal(span_of(json_string_value(json_array_get(operations, at))), SPAN("verify"));
    return may_verify && (!*text_at(key, "use") || strcmp(text_at(key, "use"), "sig") == 0);
}

static unsigned algorithms_of(const json_t *key)
{
    unsigned bits = 0;
    const char *named = text_at(key, "alg");
    for (size_t at = 0; at < COUNT_OF(ALGORITHMS); at++) {
        const struct algorithm *algorithm = &ALGORITHMS[at];
        if (strcmp(text_at(key, "kty"), algorithm->type) == 0 &&
            strcmp(text_at(key, "crv"), algorithm->curve) == 0 &&
            (!*named || strcmp(named, algorithm->name) == 0))
            bits |= 1U << at;
    }
    return bits;
}

/* cjose aborts if base 64 has an = after 4n + 1 digits. */
static bool is_safe_to_decode(const char *text)
{
    const size_t digits = strcspn(text, "=");
    return digits > 0 && (!text[digits] || digits % 4 != 1);
}

/* A copy without private parts and certificates. NULL if it lacks a part, or without memory. */
static json_t *verifying_part(const json_t *key)
{
    const char *type = text_at(key, "kty");
    struct span needed = SPAN("kty k");
    if (strcmp(type, "oct") != 0)
        needed = strcmp(type, "RSA") == 0 ? SPAN("kty n e") : SPAN("kty crv x y");
    json_t *part = json_pack("{ss ss}", "kid", text_at(key, "kid"), "alg", text_at(key, "alg"));
    while (needed.len) {
        const struct span name = span_cut(&needed, ' ');
        json_t *value = json_object_getn(key, name.ptr, name.len);
        if (!json_is_string(value) || !is_safe_to_decode(json_string_value(value)) ||
            json_object_setn(part, name.ptr, name.len, value) != 0) {
            json_decref(part);
            return NULL;
        }
    }
    return part;
}

static bool is_of_safe_size(const cjose_jwk_t *jwk)
{
    const size_t bits = cjose_jwk_get_keysize(jwk, NULL);
    if (cjose_jwk_get_kty(jwk, NULL) == CJOSE_JWK_KTY_RSA)
        return bits >= RSA_LEAST_BITS && bits <= RSA_MOST_BITS;
    return bits >= SECRET_LEAST_BITS;
}

static void add_key(struct jwks *jwks, const json_t *listed)
{
    const unsigned algorithms = is_for_verifying(listed) ? algorithms_of(listed) : 0;
    json_t *json = algorithms ? verifying_part(listed) : NULL;
    cjose_jwk_t *jwk = json ? cjose_jwk_import_json(json, &(cjose_err){0}) : NULL;
    if (jwk && is_of_safe_size(jwk) && json_array_append(jwks->list, json) == 0)
        jwks->keys[jwks->count++] = (struct key){jwk, json, span_of(text_at(json, "kid")), algorithms};
    else if (jwk)
        cjose_jwk_release(jwk);
    json_decref(json);
    ERR_clear_error();
}

static bool add_keys(struct jwks *jwks, const json_t *document, bool may_hold_secrets, struct error *error)
{
    const json_t *listed = json_object_get(document, "keys");
    if (!json_is_array(listed))
        return error_set(error, "it is not a JWKS, which is JSON like {\"keys\": [...]}");
    if (json_array_size(listed) > JWKS_MAX_KEYS)
        return error_set(error, "it has more than %d keys", JWKS_MAX_KEYS);
    for (size_t at = 0; at < json_array_size(listed); at++) {
        const json_t *key = json_array_get(listed, at);
        if (may_hold_secrets || strcmp(text_at(key, "kty"), "oct") != 0)
            add_key(jwks, key);
    }
    return jwks->count > 0 ||
           error_set(error, "it has no signing key that is RSA of %d to %d bits, P-256, P-384 or P-521",
                     RSA_LEAST_BITS, RSA_MOST_BITS);
}

/* Takes over `document`, which may be NULL. */
static struct jwks *jwks_new(json_t *document, bool may_hold_secrets, struct error *error)
{
    struct jwks *jwks = calloc(1, sizeof *jwks);
    if (jwks) {
        jwks->holds = 1;
        jwks->list = json_array();
    }
    const bool made = jwks && jwks->list ? add_keys(jwks, document, may_hold_secrets, error)
                                         : error_set(error, "out of memory");
    json_decref(document);
    if (made)
        return jwks;
    jwks_release(jwks);
    return NULL;
}

struct jwks *jwks_parse(struct span text, bool may_hold_secrets, struct error *error)
{
    return jwks_new(json_loadb(text.ptr, text.len, 0, NULL), may_hold_secrets, error);
}

struct jwks *jwks_read(const char *path, bool may_hold_secrets, struct error *error)
{
    struct buf text = {0};
    struct jwks *jwks = NULL;
    struct error why;
    if (file_read(path, JWKS_MAX_BYTES, &text, error) &&
        !(jwks = jwks_parse(buf_span(&text), may_hold_secrets, &why)))
        error_format(error, "cannot use %s: %s", path, why.text);
    buf_fini(&text);
    return jwks;
}

struct jwks *jwks_of_secret(struct span secret, struct error *error)
{
    char *encoded = NULL;
    size_t len = 0;
    cjose_base64url_encode((const uint8_t *)secret.ptr, secret.len, &encoded, &len, NULL);
    json_t *document = json_pack("{s[{ss ss%}]}", "keys", "kty", "oct", "k", encoded, len);
    free(encoded);
    return jwks_new(document, true, error);
}

struct jwks *jwks_hold(struct jwks *jwks)
{
    if (jwks)
        atomic_fetch_add(&jwks->holds, 1);
    return jwks;
}

void jwks_release(struct jwks *jwks)
{
    if (!jwks || atomic_fetch_sub(&jwks->holds, 1) > 1)
        return;
    for (size_t at = 0; at < jwks->count; at++)
        cjose_jwk_release(jwks->keys[at].jwk);
    json_decref(jwks->list);
    free(jwks);
}

size_t jwks_count(const struct jwks *jwks)
{
    return jwks ? jwks->count : 0;
}

bool jwks_includes(const struct jwks *jwks, const struct jwks *other)
{
    for (size_t wanted = 0; wanted < jwks_count(other); wanted++) {
        bool found = false;
        for (size_t at = 0; at < jwks_count(jwks) && !found; at++)
            found = json_equal(jwks->keys[at].json, other->keys[wanted].json);
        if (!found)
            return false;
    }
    return true;
}

char *jwks_format(const struct jwks *jwks)
{
    json_t *document = json_pack("{si so}", "version", SAVED_VERSION, "keys", json_deep_copy(jwks->list));
    char *text = json_dumps(document, JSON_COMPACT);
    json_decref(document);
    return text;
}

/* Its bit, or 0. RFC 7515 4.1.11: a token with extensions that we must understand is refused. */
static unsigned algorithm_asked(const json_t *header, size_t signature_len)
{
    for (size_t at = 0; at < COUNT_OF(ALGORITHMS) && !json_object_get(header, "crit"); at++)
        if (strcmp(text_at(header, "alg"), ALGORITHMS[at].name) == 0 &&
            (!ALGORITHMS[at].signature_len || ALGORITHMS[at].signature_len == signature_len))
            return 1U << at;
    return 0;
}

bool jwks_has_key_for(const struct jwks *jwks, struct span header)
{
    struct json_reader reader = {.rest = header};
    struct span wanted = {0}, algorithm = {0};
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return false;
    json_read_enter(&reader);
    for (struct span name; json_read_member(&reader, &name);) {
        if (span_equal(name, SPAN("kid")))
            wanted = json_read_string(&reader);
        else if (span_equal(name, SPAN("alg")))
            algorithm = json_read_string(&reader);
        else
            json_read_skip(&reader);
    }
    unsigned allowed = 0;
    for (size_t at = 0; at < jwks_count(jwks); at++) {
        const struct span id = jwks->keys[at].id;
        if (!wanted.len || !id.len || span_equal(wanted, id))
            allowed |= jwks->keys[at].algorithms;
    }
    for (size_t at = 0; at < COUNT_OF(ALGORITHMS); at++)
        if (span_equal(algorithm, span_of(ALGORITHMS[at].name)))
            return allowed >> at & 1;
    return false;
}

/* A key or a token that has no id goes with any. */
static enum signature try_keys(const struct jwks *jwks, cjose_jws_t *jws, size_t signature_len)
{
    const json_t *header = cjose_jws_get_protected(jws);
    const struct span wanted = span_of(text_at(header, "kid"));
    const unsigned algorithm = algorithm_asked(header, signature_len);
    if (!algorithm)
        return SIGNATURE_UNSUPPORTED;
    enum signature result = SIGNATURE_UNKNOWN_KEY;
    for (size_t at = 0; at < jwks_count(jwks); at++) {
        const struct key *key = &jwks->keys[at];
        const bool both_have_ids = wanted.len && key->id.len;
        if (both_have_ids && !span_equal(wanted, key->id))
            continue;
        if ((key->algorithms & algorithm) && cjose_jws_verify(jws, key->jwk, &(cjose_err){0}))
            return SIGNATURE_GOOD;
        if (both_have_ids)
            result = key->algorithms & algorithm ? SIGNATURE_BAD : SIGNATURE_UNSUPPORTED;
    }
    return result;
}

enum signature jwks_verify(const struct jwks *jwks, struct span token)
{
    assert(!span_has_any(token, "="));
    struct span signature = token;
    span_cut(&signature, '.');
    span_cut(&signature, '.');
    errno = 0;
    cjose_jws_t *jws = cjose_jws_import(token.ptr, token.len, &(cjose_err){0});
    enum signature result = jws ? try_keys(jwks, jws, signature.len) : SIGNATURE_UNSUPPORTED;
    /* cjose's own error blames the token for what Jansson or OpenSSL could not allocate. */
    if (result != SIGNATURE_GOOD && errno == ENOMEM)
        result = SIGNATURE_NO_MEMORY;
    cjose_jws_release(jws);
    ERR_clear_error(); /* TLS on this thread would take them for its own */
    return result;
}
