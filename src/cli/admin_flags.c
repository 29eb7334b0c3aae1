#include "cli/admin_flags.h"

#include <stdlib.h>

#include "admin/token.h"
#include "client/libcurl.h"
#include "gateway/control.h"

/* Asks the running gateway first: the default address in `config` may be another program's. False if it is
 * off. */
static bool find_address(const struct admin_flags *flags, const struct config *config,
                         struct listen_address *address)
{
    if (config->admin)
        *address = *config->admin;
    const bool told = flags->source.admin || address->endpoint.is_unix;
    const enum control_result asked =
        told ? CONTROL_UNREACHABLE : control_find_admin(config->data_dir, &address->endpoint);
    return asked == CONTROL_UNREACHABLE ? config->admin != NULL : asked == CONTROL_DONE;
}

static bool locate(struct admin_client *client, const struct admin_flags *flags, const struct config *config,
                   struct error *error)
{
    const struct span url = span_of(flags->url);
    if (flags->url && !span_istarts(url, SPAN("http://")) && !span_istarts(url, SPAN("https://")))
        return error_set(error, "--url starts with http:// or https://, as in https://weir.example.com");
    struct listen_address address = {0};
    if (!flags->url && !find_address(flags, config, &address))
        return error_set(error, "`admin` is off; give it an address, such as 127.0.0.1:8081, and reload");
    if (flags->url)
        buf_add(&client->base, url);
    else
        admin_client_set_address(client, &address);
    if (!flags->url || url.ptr[url.len - 1] != '/')
        buf_add_char(&client->base, '/');
    return true;
}

int admin_flags_open(const struct admin_flags *flags, struct admin_client *client)
{
    struct error error;
    if (!libcurl_load(&error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    struct config *config = settings_load(&flags->source);
    if (!config)
        return EXIT_MISTAKE;
    buf_add(&client->token, span_of(getenv("WEIR_ADMIN_TOKEN")));
    int status = 0;
    if (!locate(client, flags, config, &error))
        status = cli_fail(EXIT_MISTAKE, "%s", error.text);
    else if (!client->token.len && !admin_token_load(config, false, &client->token, &error))
        status = cli_fail(EXIT_FAILURE, "%s", error.text);
    config_free(config);
    return status;
}
