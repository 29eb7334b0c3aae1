/* `weir usage`. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/settings.h"
#include "gateway/control.h"
#include "statements/export.h"
#include "statements/flusher.h"
#include "store/store.h"

static bool print_piece(void *unused, struct span text, struct error *error)
{
    (void)unused;
    return fwrite(text.ptr, 1, text.len, stdout) == text.len ||
           error_set(error, "cannot print the statements: %s", strerror(errno));
}

/* Waits for running gateways to save the requests that they have finished. Only this folder's can be asked.
 */
static void wait_for_gateways(const struct config *config)
{
    struct error error;
    const enum control_result result = control_save(config->data_dir, &error);
    if (result == CONTROL_REFUSED)
        fprintf(stderr, "weir: the gateway's latest requests may be missing: %s\n", error.text);
    if (result == CONTROL_REFUSED || config->store.kind != STORE_EMBEDDED)
        nanosleep(&(struct timespec){.tv_nsec = (FLUSHER_SAVE_MS + 100) * NS_PER_MS}, NULL);
}

static bool print_all(const struct config *config, struct store *store, const struct statement_query *query,
                      bool reaches_today, struct error *error)
{
    if (reaches_today)
        wait_for_gateways(config);
    if (!store->spool || spool_apply(store->spool, 0, error))
        return statements_export(store->statements, query, print_piece, NULL, error);
    struct sums waiting = {0};
    const bool ok =
        backlog_export(store->spool, store->statements, &waiting, query, print_piece, NULL, error);
    sums_fini(&waiting);
    return ok;
}

static int export_from(struct store *store, const struct config *config,
                       const struct statement_options *options)
{
    struct error error;
    struct statement_calendar calendar;
    struct statement_query query;
    if (!statement_calendar_read(&calendar, config, store->keys, span_of(options->account), &error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    if (!statement_query_init(&query, options, &calendar, "--", &error))
        return cli_fail(EXIT_MISTAKE, "%s", error.text);
    if (!print_all(config, store, &query, query.last_day + 1 >= calendar.today, &error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    return EXIT_SUCCESS;
}

static int export(const struct config *config, const struct statement_options *options)
{
    struct error error;
    /* A mistake in the options is named even if the store cannot be opened. */
    const struct statement_calendar any = {UINT16_MAX, 1};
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
