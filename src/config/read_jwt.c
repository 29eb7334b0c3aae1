/* The issuers whose tokens are verified. */
#include <stdio.h>

#include "base/digest.h"
#include "config/sections.h"
#include "config/token_strength.h"

#define EXAMPLE "{issuer: \"https://login.example.com/\", audience: api}"
#define DISCOVERY_PATH "/.well-known/openid-configuration"

enum { MAX_AUDIENCES = 32, MAX_ISSUER_BYTES = 512 };

static bool is_url(struct span text)
{
    return span_istarts(text, SPAN("https://")) || span_istarts(text, SPAN("http://"));
}

static bool read_span(struct reader *r, const struct node *node, const struct setting *setting)
{
    return read_text(r, node, setting->into);
}

/* One that is long, or has a space or an @, is a digest. */
static bool make_label(struct reader *r, const struct node *node, struct issuer *issuer)
{
    enum { DIGEST_SHOWN = 8 };
    char digits[2 * DIGEST_SHOWN + 1];
    struct span label = without_closing_slash(issuer->name);
    if (is_url(label))
        label = span_skip(label, (size_t)(strchr(label.ptr, ':') - label.ptr) + strlen("://"));
    if (label.len > ISSUER_LABEL_MAX || span_has_any(label, " @")) {
        hex_format(digits, digest_of(label).bytes, DIGEST_SHOWN);
        label = span_of(digits);
    }
    issuer->label = span_of(reader_copy(r, node, label));
    return issuer->label.ptr != NULL;
}

static bool read_name(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct issuer *issuer = setting->into;
    if (!read_text(r, node, &issuer->name))
        return false;
    bool is_plain = issuer->name.len <= MAX_ISSUER_BYTES;
    for (size_t at = 0; at < issuer->name.len; at++)
        is_plain &= issuer->name.ptr[at] >= ' ' && issuer->name.ptr[at] <= '~';
    if (!is_plain)
        return reader_fail(r, node, "write the \"iss\" of the tokens, in up to %d ASCII characters",
                           MAX_ISSUER_BYTES);
    return make_label(r, node, issuer);
}

static bool read_audience(struct reader *r, const struct node *node, void *item)
{
    return read_text(r, node, item);
}

static bool read_audiences(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct issuer *issuer = setting->into;
    issuer->audiences = read_array(r, node, 1, MAX_AUDIENCES, read_audience, sizeof *issuer->audiences,
                                   &issuer->audience_count);
    return issuer->audiences != NULL;
}

static bool read_jwks(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct issuer *issuer = setting->into;
    struct span text;
    if (!read_text(r, node, &text))
        return false;
    if (!is_url(text)) {
        issuer->place = JWKS_IN_FILE;
        return read_readable_path(r, node, &(struct setting)FILE_SETTING("jwks", &issuer->jwks));
    }
    issuer->place = JWKS_AT_URL;
    issuer->jwks = text.ptr;
    return true;
}

static bool read_secret(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct issuer *issuer = setting->into;
    if (issuer->jwks)
        return reader_fail(r, node, "an issuer has either jwks or a secret; remove one");
    issuer->place = JWKS_SECRET;
    if (!read_string(r, node, &(struct setting)STRING_SETTING("secret", &issuer->jwks)))
        return false;
    return !token_is_weak(span_of(issuer->jwks)) || reader_fail(r, node, "this " TOKEN_IS_WEAK);
}

/* OpenID Connect Discovery 1.0, section 4. */
static bool choose_discovery(struct reader *r, const struct node *node, struct issuer *issuer)
{
    if (!is_url(issuer->name))
        return reader_fail(r, node, "the issuer is no URL, so its keys cannot be found; add jwks or secret");
    char url[MAX_ISSUER_BYTES + sizeof DISCOVERY_PATH];
    snprintf(url, sizeof url, "%.*s" DISCOVERY_PATH, SPAN_ARG(without_closing_slash(issuer->name)));
    issuer->jwks = reader_copy(r, node, span_of(url));
    return issuer->jwks != NULL;
}

static bool read_issuer(struct reader *r, const struct node *node, struct issuer *issuer)
{
    *issuer = (struct issuer){.subject = SPAN("sub"), .scopes = SPAN("scope")};
    const struct setting table[] = {
        SETTING("issuer", read_name, issuer),
        SETTING("audience", read_audiences, issuer),
        SETTING("jwks", read_jwks, issuer),
        SETTING("secret", read_secret, issuer),
        FILE_SETTING("ca", &issuer->ca_path),
        SETTING("subject", read_span, &issuer->subject),
        SETTING("account", read_span, &issuer->account),
        SETTING("tier", read_span, &issuer->tier),
        SETTING("scopes", read_span, &issuer->scopes),
        {0},
    };
    if (!expect_map(r, node, EXAMPLE) || !read_settings(r, node, table))
        return false;
    if (!issuer->name.len)
        return reader_fail(r, node, "issuer is missing; add the \"iss\" of the tokens, as in " EXAMPLE);
    if (!issuer->audience_count)
        return reader_fail(r, node,
                           "audience is missing, so a token for any other API would do; add the \"aud\" of "
                           "this API's tokens");
    return issuer->jwks || choose_discovery(r, node, issuer);
}

bool read_jwt(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    const bool is_list = node->kind == NODE_LIST;
    const size_t count = is_list ? node->count : 1;
    if (count > ISSUERS_MAX)
        return reader_fail(r, node, "there can be at most %d issuers; remove some", ISSUERS_MAX);
    struct issuer *issuers = reader_alloc(r, node, count + 1, sizeof *issuers);
    if (!issuers)
        return false;
    for (size_t at = 0; at < count; at++) {
        const struct node *item = is_list ? &node->items[at] : node;
        if (!read_issuer(r, item, &issuers[at]))
            return false;
        for (size_t earlier = 0; earlier < at; earlier++)
            if (span_equal(issuers[earlier].label, issuers[at].label))
                return reader_fail(r, item,
                                   "this issuer is repeated; write it once, with a list of audiences");
    }
    config->issuers = issuers;
    config->issuer_count = count;
    return true;
}
