#include "fuzz.h"

#include <assert.h>
#include <cjose/base64.h>
#include <stdlib.h>

#include "jwt/jwks.h"
#include "jwt/jwt.h"

#define CONFIG                                                                                               \
    "jwt: {issuer: i, audience: a, secret: 5f1c9be07a3d48e6b2c4a9d1f07e63b8, account: org.id, tier: plan}"

static void add_encoded(struct buf *out, struct span part)
{
    char *text = NULL;
    size_t len = 0;
    if (part.len && cjose_base64url_encode((const uint8_t *)part.ptr, part.len, &text, &len, NULL))
        buf_add(out, (struct span){text, len});
    free(text);
}

static void read_token(const struct config *config, struct span text)
{
    struct buf scratch = {0};
    const struct issuer *issuer = jwt_issuer(config, text, &scratch);
    struct jwt *jwt = issuer ? jwt_new(issuer, text, &(struct digest){0}) : NULL, *good = NULL;
    if (jwt && jwt_read(jwt, config, 1000, &good) == JWT_GOOD) {
        assert(good->subject.len <= UINT8_MAX && span_equal(user_issuer(good->subject), SPAN("i")));
        assert(!span_has_any(good->subject, " \r\n") && !span_has_any(good->account, "\r\n"));
        assert(good->refused_from_s > 1000);
    }
    const bool has_audience = jwt_has_audience(text, config->issuers);
    assert(has_audience || !good);
    jwt_release(good);
    jwt_release(jwt);
    buf_fini(&scratch);
}

/* The input is a JWKS, a token's header, its payload and its signature, on a line each. Whatever the claims,
 * a user's name and account are fit for headers, and no signature is found by chance. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct config *config;
    struct error error;
    if (!config)
        config = config_parse(&(struct config_source){0}, SPAN(CONFIG), &error);
    struct span rest = {(const char *)data, size};
    read_token(config, rest);

    struct jwks *jwks = jwks_parse(span_cut(&rest, '\n'), true, &error);
    jwks_has_key_for(jwks, rest);
    struct buf token = {0};
    for (int part = 0; part < 3; part++) {
        if (part > 0)
            buf_add_char(&token, '.');
        add_encoded(&token, span_cut(&rest, '\n'));
    }
    read_token(config, buf_span(&token));
    assert(jwks_verify(jwks, buf_span(&token)) != SIGNATURE_GOOD);
    if (jwks) {
        char *saved = jwks_format(jwks);
        struct jwks *again = jwks_parse(span_of(saved), true, &error);
        assert(jwks_includes(again, jwks) && jwks_includes(jwks, again));
        jwks_release(again);
        free(saved);
    }
    jwks_release(jwks);
    buf_fini(&token);
    return 0;
}
