#include <stdio.h>

#include "cli/commands.h"
#include "cli/settings.h"
#include "config/describe.h"
#include "jwt/jwks.h"
#include "keys/ops.h"
#include "net/tls.h"
#include "store/store.h"

/* False if stored keys use a tier that `config` drops. A store out of reach is no mistake in the file. */
static bool check_stored_keys(const struct config *config)
{
    if (!store_exists(config))
        return true;
    struct error error;
    struct store *store = store_open(config, STORE_COMMAND, &error);
    enum key_result result = store ? key_check_tiers(store->keys, config, &error) : KEY_FAILED;
    store_close(store);
    if (result == KEY_INVALID)
        fprintf(stderr, "%s\n", error.text);
    else if (result != KEY_OK)
        cli_fail(0, "the tiers of stored keys were not checked: %s", error.text);
    return result != KEY_INVALID;
}

/* Keys at a URL are not fetched: an issuer out of reach is no mistake in the file. */
static bool check_jwks_files(const struct config *config)
{
    for (size_t i = 0; i < config->issuer_count; i++) {
        if (config->issuers[i].place != JWKS_IN_FILE)
            continue;
        struct error error;
        struct jwks *keys = jwks_read(config->issuers[i].jwks, true, &error);
        if (!keys)
            return cli_fail(false, "%s", error.text);
        jwks_release(keys);
    }
    return true;
}

static int print_description(const struct config *config)
{
    struct buf text = {0};
    config_describe(&text, config);
    fputs(buf_text(&text), stdout);
    const bool failed = text.failed;
    buf_fini(&text);
    return failed ? cli_fail(1, "out of memory") : 0;
}

int check_command(int argc, char **argv)
{
    struct config_source source = {.to_serve = true};
    const struct flag flags[] = {SERVE_FLAGS(&source), {0}};
    const struct syntax syntax = {
        .usage = "check -c FILE",
        .about =
            "Validates a configuration as `weir serve` would read it, and prints each limit in plain words.",
        .flags = flags,
        .epilogue = "A mistake is printed as FILE:LINE:COLUMN: what is wrong, and the exit status is 2.",
    };
    args_parse(&syntax, argc, argv);
    if (!source.path && !source.upstream)
        return cli_fail(EXIT_MISTAKE, "there is nothing to check; name a file with -c FILE");

    struct config *config = settings_load(&source);
    struct buf faults = {0};
    int status = EXIT_MISTAKE;
    if (tls_check_files(config, &faults) && check_jwks_files(config) && check_stored_keys(config))
        status = print_description(config);
    fputs(buf_text(&faults), stderr);
    buf_fini(&faults);
    config_free(config);
    return status;
}
