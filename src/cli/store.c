/* `weir store`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/print.h"
#include "cli/settings.h"
#include "store/store.h"

static int copy(const struct config *config, bool json)
{
    struct error error;
    struct store_copied copied;
    if (config->store.kind == STORE_EMBEDDED)
        return cli_fail(EXIT_MISTAKE, "there is no shared store to copy to; add \"store: redis://HOST\" to "
                                      "the file, and name the file with -c");
    if (!store_copy(config, &copied, &error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    if (json) {
        struct buf text;
        struct json_writer line = print_json_begin(&text);
        json_write_u64(&line, "keys", copied.keys);
        json_write_u64(&line, "accounts", copied.accounts);
        json_write_u64(&line, "manual_bans", copied.bans);
        json_write_u64(&line, "subjects", copied.subjects);
        json_write_u64(&line, "records", copied.records);
        json_write_u64(&line, "usage_pages", copied.pages);
        json_write_u64(&line, "statement_rows", copied.statements);
        print_json_end(&line);
        return EXIT_SUCCESS;
    }
    printf("Added to the shared store:\n  keys                  %" PRIu64 "\n  accounts' records     %" PRIu64
           "\n  bans made by hand     %" PRIu64 "\n  subjects with budgets %" PRIu64
           "\n  idempotency records   %" PRIu64 "\n  pages of usage        %" PRIu64
           "\n  rows of statements    %" PRIu64 "\n",
           copied.keys, copied.accounts, copied.bans, copied.subjects, copied.records, copied.pages,
           copied.statements);
    return EXIT_SUCCESS;
}

int store_command(int argc, char **argv)
{
    struct config_source source = {0};
    bool json = false;
    const struct flag flags[] = {SETTINGS_FLAGS(&source), {"json", 0, NULL, "print JSON", .on = &json}, {0}};
    const struct syntax syntax = {
        .usage = "store [OPTIONS] copy",
        .about = "Copies a single gateway's keys, budgets, bans, idempotency records, usage and statements\n"
                 "from its data_dir into the shared store that the file names.",
        .flags = flags,
        .least = 1,
        .most = 1,
        .epilogue =
            "Stop the gateway, add \"store:\" to its file, copy, and then start the gateways. What the\n"
            "store holds already is left as it is, so copying again is harmless.\n\n"
            "Example:\n  weir store copy -c weir.yaml",
    };
    if (strcmp(args_parse(&syntax, argc, argv).at[0], "copy") != 0)
        return cli_fail(EXIT_MISTAKE, "write \"weir store copy\"");

    struct config *config = settings_load(&source);
    const int status = copy(config, json);
    config_free(config);
    return status;
}
