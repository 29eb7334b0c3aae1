#include "jwt/verifier.h"

#include <stdlib.h>

#include "base/base64.h"
#include "base/hash.h"
#include "base/log.h"
#include "jwt/cache.h"

enum { UNKNOWN_TIERS_TOLD = 32 };

struct jwt_verifier {
    const struct config *config;
    struct jwt_cache *cache;
    _Atomic uint64_t *counters;
    struct jwks_source *sources[ISSUERS_MAX];
    _Atomic uint64_t unknown_tiers[UNKNOWN_TIERS_TOLD]; /* hashes of the names that the log has had */
};

struct jwt_verifier *jwt_verifier_new(const struct config *config, struct jwks_sources *sources,
                                      struct error *error)
{
    struct jwt_verifier *verifier = calloc(1, sizeof *verifier);
    if (!verifier || !(verifier->cache = jwt_cache_new(JWT_CACHE_BYTES))) {
        error_format(error, "out of memory");
        free(verifier);
        return NULL;
    }
    verifier->config = config;
    verifier->counters = sources->counters;
    for (size_t at = 0; at < config->issuer_count; at++) {
        verifier->sources[at] = jwks_source_open(sources, &config->issuers[at], config->data_dir, error);
        if (!verifier->sources[at]) {
            jwt_verifier_free(verifier);
            return NULL;
        }
    }
    return verifier;
}

void jwt_verifier_free(struct jwt_verifier *verifier)
{
    if (!verifier)
        return;
    for (size_t at = 0; at < ISSUERS_MAX; at++)
        jwks_source_release(verifier->sources[at]);
    jwt_cache_free(verifier->cache);
    free(verifier);
}

struct jwks_source *jwt_verifier_source(const struct jwt_verifier *verifier, const struct issuer *issuer)
{
    return verifier->sources[issuer - verifier->config->issuers];
}

bool jwt_verifier_has_news(const struct jwt_verifier *verifier, const struct jwt *jwt)
{
    return jwt->epoch != jwks_source_epoch(jwt_verifier_source(verifier, jwt->issuer));
}

static struct jwt *find_good(struct jwt_verifier *verifier, const struct digest *digest)
{
    struct jwt *jwt = jwt_cache_find(verifier->cache, digest);
    if (!jwt || !jwt_verifier_has_news(verifier, jwt))
        return jwt;
    jwt_release(jwt);
    return NULL;
}

/* For a token that names none of our issuers: the one that may have signed it, or NULL. The tokens of an
 * unrelated issuer have another key or audience, so no time goes on their signatures. */
static const struct issuer *likely_signer(const struct jwt_verifier *verifier, struct span text,
                                          struct buf *scratch)
{
    struct span rest = text;
    const struct span header = base64_decode(span_cut(&rest, '.'), "-_", scratch);
    for (size_t at = 0; at < verifier->config->issuer_count; at++) {
        struct jwks *keys = jwks_source_keys(verifier->sources[at], &(uint32_t){0});
        const bool has_key = jwks_has_key_for(keys, header);
        jwks_release(keys);
        if (has_key && jwt_has_audience(text, &verifier->config->issuers[at]))
            return &verifier->config->issuers[at];
    }
    return NULL;
}

struct jwt *jwt_verifier_find(struct jwt_verifier *verifier, struct span credential,
                              const struct digest *digest, bool *no_memory)
{
    if (!memchr(credential.ptr, '.', credential.len))
        return NULL;
    struct jwt *jwt = find_good(verifier, digest);
    if (jwt)
        return jwt;
    struct buf scratch = {0};
    const struct issuer *named = jwt_issuer(verifier->config, credential, &scratch);
    const struct issuer *issuer =
        named || scratch.failed ? named : likely_signer(verifier, credential, &scratch);
    jwt = issuer ? jwt_new(issuer, credential, digest) : NULL;
    if (jwt)
        jwt->names_another = !named;
    *no_memory |= scratch.failed || (issuer && !jwt);
    buf_fini(&scratch);
    return jwt;
}

/* True once for each of the first few names. */
static bool is_untold(struct jwt_verifier *verifier, struct span name)
{
    const uint64_t hash = hash_span(name, 0) | 1;
    for (size_t at = 0; at < UNKNOWN_TIERS_TOLD; at++) {
        uint64_t there = 0;
        if (atomic_compare_exchange_strong(&verifier->unknown_tiers[at], &there, hash))
            return true;
        if (there == hash)
            break;
    }
    return false;
}

static void warn_about_tier(struct jwt_verifier *verifier, const struct jwt *jwt)
{
    const struct issuer *issuer = jwt->issuer;
    struct span claims = jwt->claims, name;
    if (!jwt->tier && issuer->tier.len && claim_next(&claims, issuer->tier, &name) &&
        is_untold(verifier, name))
        log_warn("a token of %s has \"%.*s\" in its claim %s, which is no tier, so it gets the tier %s",
                 issuer->name.ptr, SPAN_ARG(span_take(name, CONFIG_NAME_MAX)), issuer->tier.ptr,
                 verifier->config->default_tier->name.ptr);
}

static enum jwt_state check_signature(struct jwks_source *source, struct span text, uint32_t *epoch)
{
    static const enum jwt_state STATES[] = {[SIGNATURE_GOOD] = JWT_GOOD,
                                            [SIGNATURE_BAD] = JWT_BAD_SIGNATURE,
                                            [SIGNATURE_UNKNOWN_KEY] = JWT_UNKNOWN_KEY,
                                            [SIGNATURE_UNSUPPORTED] = JWT_UNSUPPORTED,
                                            [SIGNATURE_NO_MEMORY] = JWT_OVERLOADED};
    struct jwks *keys = jwks_source_keys(source, epoch);
    const enum jwt_state state = STATES[jwks_verify(keys, text)];
    const bool has_keys = keys != NULL;
    jwks_release(keys);
    if (state != JWT_UNKNOWN_KEY)
        return state;
    if (!has_keys)
        return JWT_NO_KEYS;
    struct jwks *former = jwks_source_former_keys(source);
    const bool was_good = former && jwks_verify(former, text) == SIGNATURE_GOOD;
    jwks_release(former);
    return was_good ? JWT_WITHDRAWN_KEY : JWT_UNKNOWN_KEY;
}

static enum jwt_state check_signer(struct jwt_verifier *verifier, struct jwt *jwt)
{
    const enum jwt_state state =
        check_signature(jwt_verifier_source(verifier, jwt->issuer), jwt->text, &jwt->epoch);
    if (state != JWT_GOOD)
        return state == JWT_OVERLOADED ? state : JWT_FOREIGN;
    verifier->counters[JWTS_FAILED]++;
    return JWT_WRONG_ISSUER;
}

/* The claims come first: they are cheaper, and a token that fails on them needs no key. */
static enum jwt_state verify(struct jwt_verifier *verifier, struct jwt *jwt, uint64_t wall_s,
                             struct jwt **good)
{
    if (jwt->names_another)
        return check_signer(verifier, jwt);
    enum jwt_state state = jwt_read(jwt, verifier->config, wall_s, good);
    if (state == JWT_GOOD)
        state = check_signature(jwt_verifier_source(verifier, jwt->issuer), jwt->text, &jwt->epoch);
    if (state != JWT_NO_KEYS && state != JWT_OVERLOADED) /* which say nothing about the token */
        verifier->counters[state == JWT_GOOD ? JWTS_VERIFIED : JWTS_FAILED]++;
    if (state == JWT_GOOD) {
        (*good)->epoch = jwt->epoch;
        warn_about_tier(verifier, *good);
        jwt_cache_add(verifier->cache, *good, wall_s);
    }
    return state;
}

void jwt_verifier_check(struct jwt_verifier *verifier, struct jwt **jwt, uint64_t wall_s)
{
    struct jwt *good = find_good(verifier, &(*jwt)->digest); /* another request may have brought it since */
    const enum jwt_state state = good ? JWT_GOOD : verify(verifier, *jwt, wall_s, &good);
    if (state == JWT_GOOD) {
        jwt_release(*jwt);
        *jwt = good;
    } else {
        jwt_release(good);
        (*jwt)->state = state;
    }
}
