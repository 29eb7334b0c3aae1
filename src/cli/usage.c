/* `weir usage`. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/settings.h"
#include "cli/statements.h"
#include "store/store.h"

static bool print_piece(void *unused, struct span text, struct error *error)
{
    (void)unused;
    return fwrite(text.ptr, 1, text.len, stdout) == text.len ||
           error_set(error, "cannot print the statements: %s", strerror(errno));
}

static int export_from(struct store *store, const struct config *config,
                       const struct statement_options *options)
{
    struct error error;
    struct statement_calendar calendar;
    struct statement_query query;
    struct command_statements statements;
    const struct cycle_source *source = command_statements_init(&statements, config, store);
    if (!cycle_read_calendar(&calendar, source, span_of(options->account), &error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    if (!statement_query_init(&query, options, &calendar, "--", &error))
        return cli_fail(EXIT_MISTAKE, "%s", error.text);
    if (!source->read(source->context, &query, print_piece, NULL, &error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    return EXIT_SUCCESS;
}

static int export(const struct config *config, const struct statement_options *options)
{
    struct error error;
    /* A mistake in the options is named even if the store cannot be opened. */
    const struct statement_calendar any = {.today = UINT16_MAX};
    if (!statement_query_init(&(struct statement_query){0}, options, &any, "--", &error))
        return cli_fail(EXIT_MISTAKE, "%s", error.text);
    if (!store_exists(config))
        return cli_fail(EXIT_FAILURE,
                        "there is no folder %s; name the gateway's with --data-dir, or its file with -c",
                        config->data_dir);
    struct store *store = store_open(config, STORE_COMMAND, &error);
    if (!store)
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    const int status = export_from(store, config, options);
    store_close(store);
    return status;
}

int usage_command(int argc, char **argv)
{
    struct config_source source = {0};
    struct statement_options options = {0};
    bool json = false;
    const struct flag flags[] = {
        {"month", 0, "YYYY-MM", "a calendar month (this one)", .text = &options.month},
        {"from", 0, "DATE", "the first day, such as 2027-01-15", .text = &options.from},
        {"to", 0, "DATE", "the last day, which is included (today)", .text = &options.to},
        {"cycle", 0, "WHICH", "the account's last or current billing cycle", .text = &options.cycle},
        {"account", 0, "NAME", "only this account", .text = &options.account},
        {"key", 0, "ID", "only this key or user", .text = &options.key},
        {"by", 0, "FIELDS", "account (the default), key, day or model; or several", .text = &options.by},
        {"top", 0, "N", "only the N lines that spent most", .text = &options.top},
        {"format", 0, "FORMAT", "csv (the default) or json", .text = &options.format},
        {"json", 0, NULL, "the same as --format json", .on = &json},
        SETTINGS_FLAGS(&source),
        {0}};
    const struct syntax syntax = {
        .usage = "usage export [OPTIONS]",
        .about = "Prints statements: the requests, units, tokens, money and overage of the last 400 days.",
        .flags = flags,
        .least = 1,
        .most = 1,
        .epilogue = "Examples:\n  weir usage export --month 2027-01 --by account > january.csv\n"
                    "  weir usage export --account acme --cycle last --by key,model --format json",
    };
    if (strcmp(args_parse(&syntax, argc, argv).at[0], "export") != 0)
        return cli_fail(EXIT_MISTAKE, "write \"weir usage export\"");
    if (json && options.format && strcmp(options.format, "json") != 0)
        return cli_fail(EXIT_MISTAKE, "--json and --format disagree; give one");
    if (!options.format)
        options.format = json ? "json" : "csv";

    struct config *config = settings_load(&source);
    const int status = export(config, &options);
    config_free(config);
    return status;
}
