/* Decides who may use the admin API. */
#include "admin/guesses.h"
#include "admin/state.h"
#include "admin/token.h"
#include "base/log.h"
#include "policy/credentials.h"

/* The digest of the token under `config`, for which it reads or makes the file once. */
static bool token_digest(struct admin *admin, const struct config *config, struct digest *token,
                         struct error *error)
{
    if (!config->admin_token && !admin->has_file_token) {
        struct buf text = {0};
        admin->has_file_token = admin_token_load(config, true, &text, error);
        if (admin->has_file_token && text.failed)
            admin->has_file_token = error_set(error, "out of memory");
        admin->file_token = digest_of(buf_span(&text));
        buf_fini(&text);
    }
    *token = config->admin_token ? digest_of(span_of(config->admin_token)) : admin->file_token;
    return config->admin_token || admin->has_file_token;
}

uint32_t admin_read_token(struct admin *admin, const struct config *config)
{
    struct digest token;
    struct error error;
    admin->has_file_token = false;
    if (config->admin && !token_digest(admin, config, &token, &error))
        log_error("the admin API is closed until it has a token: %s", error.text);
    return admin->has_file_token ? setting_digest_of(admin->file_token) : 0;
}

/* Sec-Fetch-Site comes first, since a proxy in front may have changed Host. Browsers send it only to secure
 * origins and loopback, and programs send neither field. */
static bool is_cross_site(const struct http_head *request)
{
    const struct span site = http_value_named(request, SPAN("sec-fetch-site"));
    if (site.ptr)
        return !span_equal(site, SPAN("same-origin")) && !span_equal(site, SPAN("none"));
    struct span origin = http_value(request, FIELD_ORIGIN);
    if (!origin.ptr)
        return false;
    span_cut(&origin, '/');
    span_cut(&origin, '/');
    return !origin.len || !span_iequal(origin, request->authority);
}

/* NULL if it is none of them. `main_token` is NULL if the main token cannot be read. */
static const struct admin_token *find_token(const struct config *config, const struct digest *main_token,
                                            struct span offered)
{
    static const struct admin_token MAIN = {.name = SPAN_INIT(MAIN_TOKEN_NAME), .role = ROLE_ADMIN};
    const struct digest digest = digest_of(offered);
    for (size_t i = 0; i < config->admin_token_count; i++)
        if (digest_equal(&digest, &config->admin_tokens[i].digest))
            return &config->admin_tokens[i];
    return main_token && digest_equal(&digest, main_token) ? &MAIN : NULL;
}

void auth_require_token(struct admin *admin, const struct config *config, struct exchange *exchange,
                        const struct admin_token **token, void (*passed)(struct exchange *exchange))
{
    if (is_cross_site(&exchange->request)) {
        exchange_reply_problem(
            exchange, 403, (struct span){0},
            "The admin API does not answer pages of other sites. Open the dashboard itself.");
        return;
    }
    struct digest main_token;
    struct error error;
    const bool has_main = token_digest(admin, config, &main_token, &error);
    if (!has_main && !config->admin_token_count) {
        exchange_reply_problem(
            exchange, 503, (struct span){0},
            "The gateway has no admin token. Its log says why; setting admin_token also helps.");
        return;
    }
    const struct span offered = bearer_token(http_value(&exchange->request, FIELD_AUTHORIZATION));
    *token = find_token(config, has_main ? &main_token : NULL, offered);
    const struct token_attempt attempt = {
        .setting = "admin_token",
        .offered_len = offered.len,
        .is_right = *token != NULL,
        .detail = "Send the admin token as Authorization: Bearer TOKEN. It is admin_token or one of "
                  "admin_tokens in the "
                  "configuration, or else in admin.token in the data folder. An API key will not do.",
        .passed = passed,
    };
    guesses_judge(exchange, &attempt);
}
