#include <stdio.h>

#include "cli/commands.h"
#include "cli/settings.h"
#include "config/describe.h"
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

/* Accepts NULL. */
static bool check_certificates(const struct config *config, const struct listen_address *listener)
{
    struct tls_certificates *set = NULL;
    bool usable = true;
    for (size_t i = 0; usable && listener && i < listener->certificate_count; i++) {
        const struct certificate *each = &listener->certificates[i];
        struct error error;
        usable = tls_certificates_add(&set, each->cert_path, each->key_path, &error);
        if (!usable)
            fprintf(stderr, "%s:%u:%u: %s\n", config->path, each->line, each->column, error.text);
    }
    tls_certificates_free(set);
    return usable;
}

/* Accepts NULL. */
static bool check_authorities(const struct config *config, const char *ca_path)
{
    if (!ca_path)
        return true;
    struct error error;
    struct tls_context *context = tls_client_new(ca_path, true, &error);
    const bool usable = context != NULL;
    tls_context_free(context);
    if (!usable)
        fprintf(stderr, "%s: %s\n", config->path, error.text);
    return usable;
}

static bool check_tls_files(const struct config *config)
{
    bool usable = check_certificates(config, config->admin) &&
                  check_certificates(config, config->decisions) &&
                  check_authorities(config, config->store.trust.ca_path);
    for (size_t i = 0; usable && i < config->listen_count; i++)
        usable = check_certificates(config, &config->listen[i]);
    for (size_t i = 0; i < config->all_upstream_count; i++)
        for (size_t at = 0; usable && at < config->all_upstreams[i]->count; at++)
            usable = check_authorities(config, config->all_upstreams[i]->origins[at].ca_file);
    return usable;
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
    int status = config && check_tls_files(config) && check_stored_keys(config) ? print_description(config)
                                                                                : EXIT_MISTAKE;
    config_free(config);
    return status;
}
