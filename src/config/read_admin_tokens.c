#include "base/file.h"
#include "config/sections.h"
#include "config/token_strength.h"

#define EXAMPLE "ci: {token: \"${CI_TOKEN}\", role: keys}"

static bool set_digest(struct reader *r, const struct node *entry, struct span secret,
                       struct admin_token *token)
{
    const struct config *config = r->config;
    if (token_is_weak(secret))
        return reader_fail(r, entry, "this token " TOKEN_IS_WEAK);
    token->digest = digest_of(secret);
    if (span_equal(secret, span_of(config->admin_token)) ||
        span_equal(secret, span_of(config->decisions_token)))
        return reader_fail(r, entry, "this token is also admin_token or decisions_token; give it its own");
    for (const struct admin_token *other = config->admin_tokens; other < token; other++)
        if (digest_equal(&other->digest, &token->digest))
            return reader_fail(r, entry, "\"%s\" has the same token; give each its own", other->name.ptr);
    return true;
}

static bool set_digest_from_file(struct reader *r, const struct node *entry, const char *path,
                                 struct admin_token *token)
{
    struct buf file = {0};
    struct error why;
    struct span secret;
    bool ok;
    if (!file_read(path, DOCUMENT_MAX_VALUE_BYTES, &file, &why))
        ok = reader_fail(r, entry, "token_file is not a file of up to %d bytes", DOCUMENT_MAX_VALUE_BYTES);
    else if (!token_in_file(buf_span(&file), &secret))
        ok = reader_fail(r, entry, "token_file " TOKEN_IS_NOT_TEXT);
    else
        ok = set_digest(r, entry, secret, token);
    buf_fini(&file);
    return ok;
}

static bool read_token(struct reader *r, const struct node *entry, struct admin_token *token)
{
    const char *secret = NULL, *path = NULL;
    const struct setting table[] = {
        STRING_SETTING("token", &secret),
        FILE_SETTING("token_file", &path),
        CHOICE_SETTING("role", &token->role, "read, keys, admin"),
        {0},
    };
    if (!read_own_name(r, entry, &token->name) || !expect_map(r, entry, EXAMPLE) ||
        !read_settings(r, entry, table))
        return false;
    if (span_equal(token->name, SPAN(MAIN_TOKEN_NAME)))
        return reader_fail(r, entry, "the audit trail gives this name to the main token; use another");
    if (!secret == !path)
        return reader_fail(r, entry, "give either token or token_file, as in " EXAMPLE);
    if (!token->role)
        return reader_fail(r, entry, "role is missing; add read, keys or admin");
    if (!r->to_serve) /* a command needs no token, and its user may be unable to read the file */
        return true;
    return path ? set_digest_from_file(r, entry, path, token) : set_digest(r, entry, span_of(secret), token);
}

bool read_admin_tokens(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    struct admin_token *tokens =
        expect_map(r, node, EXAMPLE) ? reader_alloc(r, node, node->count + 1, sizeof *tokens) : NULL;
    if (!tokens)
        return false;
    config->admin_tokens = tokens;
    NODE_EACH (entry, node)
        if (!read_token(r, entry, &tokens[config->admin_token_count++]))
            return false;
    return true;
}
