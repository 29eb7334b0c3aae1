/* `weir key`. Standard output has the result alone, so that a script can take it; remarks go to standard
 * error. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/key_print.h"
#include "cli/print.h"
#include "cli/settings.h"
#include "gateway/control.h"
#include "keys/import.h"
#include "keys/ops.h"
#include "store/store.h"

#define IMPORT_BYTES_MOST ((size_t)2 << 30)

/* One run of the command: what was asked, and what it works with. */
struct run {
    struct config_source source;
    bool json, skip_unknown;
    struct key_fields fields;
    const char *limits[2 * KEY_OVERRIDES_MOST];
    struct buf scopes;
    struct key_query query;
    const char *grace, *operand;

    struct config *config;
    struct store *store;
    uint64_t id;
    json_t *key;
    struct error error;
};

static enum key_result print_key(const struct run *run, enum key_result result)
{
    if (result == KEY_OK && run->json)
        print_json(run->key);
    else if (result == KEY_OK)
        key_print_details(run->key);
    return result;
}

static enum key_result print_secret(const struct run *run, enum key_result result)
{
    if (result != KEY_OK || run->json)
        return print_key(run, result);
    fprintf(stderr, "Key %s, in tier %s. Its secret is shown only this once.\n", text_at(run->key, "id"),
            text_at(run->key, "tier"));
    puts(text_at(run->key, "key"));
    return KEY_OK;
}

/* With no -c the tiers are the built-in ones. A key in one that the gateway's own file lacks would make its
 * next reload or start fail. */
static bool gateway_lacks(struct run *run, const struct tier *tier)
{
    return tier && !run->source.path &&
           control_find_tier(run->config->data_dir, tier, &run->error) == CONTROL_REFUSED;
}

static const struct tier *tier_asked(const struct run *run, const struct tier *otherwise)
{
    return run->fields.tier ? config_tier(run->config, span_of(run->fields.tier)) : otherwise;
}

static enum key_result create(struct run *run)
{
    if (gateway_lacks(run, tier_asked(run, run->config->default_tier)))
        return KEY_INVALID;
    return print_secret(run, key_create(run->store->keys, run->config, &run->fields, &run->key, &run->error));
}

static enum key_result show(struct run *run)
{
    return print_key(run, key_show(run->store->keys, run->id, &run->key, &run->error));
}

static enum key_result revoke_key(struct run *run)
{
    return print_key(run, key_revoke(run->store->keys, run->id, &run->key, &run->error));
}

static enum key_result update(struct run *run)
{
    const struct key_fields *fields = &run->fields;
    if (!fields->tier && !fields->account && !fields->name && !fields->expires && !fields->limit_count &&
        !fields->scopes) {
        error_format(&run->error,
                     "nothing to change; give --tier, --limit, --scope, --account, --name or --expires");
        return KEY_INVALID;
    }
    if (gateway_lacks(run, tier_asked(run, NULL)))
        return KEY_INVALID;
    return print_key(run, key_update(run->store->keys, run->config, run->id, fields, &run->key, &run->error));
}

static enum key_result rotate(struct run *run)
{
    const enum key_result result = key_rotate(run->store->keys, run->id, run->grace, &run->key, &run->error);
    if (result == KEY_OK && !run->json && *text_at(run->key, "grace_until"))
        fprintf(stderr, "The old secret works until %s.\n", text_at(run->key, "grace_until"));
    else if (result == KEY_OK && !run->json)
        fputs("The old secret no longer works.\n", stderr);
    return print_secret(run, result);
}

static enum key_result reset(struct run *run)
{
    const enum key_result result = store_reset_key(run->store, run->id, &run->key, &run->error);
    if (result != KEY_OK)
        return result;
    if (run->json)
        print_json(run->key);
    else
        printf("Refilled the budgets of %s, and lifted its bans.\n", text_at(run->key, "id"));
    return KEY_OK;
}

/* A page at a time: in constant memory, and holding nothing of the store while a pager waits. */
static enum key_result list(struct run *run)
{
    struct key_listing listing = {.json = run->json};
    enum key_result result;
    uint64_t cursor = 0;
    do {
        result =
            key_each(run->store->keys, &run->query, &cursor, key_listing_begin_page(&listing), &run->error);
        if (result == KEY_OK && !key_listing_print_page(&listing, &run->error))
            result = KEY_FAILED;
    } while (result == KEY_OK && cursor && !ferror(stdout));
    if (result == KEY_OK && run->json)
        puts(listing.count ? "\n]" : "[]");
    else if (result == KEY_OK && !listing.count)
        fprintf(stderr, "No keys found in %s.\n",
                run->config->store.kind == STORE_EMBEDDED ? run->config->data_dir : "the store");
    key_listing_fini(&listing);
    return result;
}

static void print_imported(const struct run *run, struct key_batch batch)
{
    if (!run->json) {
        printf("Imported %zu key%s.\n", batch.count, batch.count == 1 ? "" : "s");
        return;
    }
    struct buf text;
    struct json_writer json = print_json_begin(&text);
    json_write_u64(&json, "imported", batch.count);
    json_write_open(&json, "ids", '[');
    for (size_t i = 0; i < batch.count; i++) {
        struct key key;
        char id[KEY_ID_LEN + 1];
        batch.fetch(batch.context, i, &key);
        key_id_format(key.id, id);
        json_write_plain(&json, NULL, (struct span){id, KEY_ID_LEN});
        print_json_part(&json);
    }
    json_write_close(&json, ']');
    print_json_end(&json);
}

static bool gateway_lacks_any(struct run *run, struct key_batch batch)
{
    for (size_t t = 0; t < run->config->tier_count; t++) {
        const struct tier *tier = &run->config->tiers[t];
        if (!gateway_lacks(run, tier))
            continue;
        for (size_t i = 0; i < batch.count; i++) {
            struct key key;
            batch.fetch(batch.context, i, &key);
            if (span_equal(key.tier, tier->name))
                return true;
        }
    }
    return false;
}

static enum key_result import(struct run *run)
{
    const char *path = strcmp(run->operand, "-") == 0 ? "/dev/stdin" : run->operand;
    struct buf csv = {0};
    struct key_import *keys = NULL;
    if (file_read(path, IMPORT_BYTES_MOST, &csv, &run->error))
        keys = key_import_read(path, buf_span(&csv), run->config, run->skip_unknown, &run->error);
    buf_fini(&csv);
    const enum key_result result = keys && !gateway_lacks_any(run, key_import_batch(keys))
                                       ? key_import_store(keys, run->store->keys, &run->error)
                                       : KEY_INVALID;
    if (result == KEY_OK)
        print_imported(run, key_import_batch(keys));
    else
        error_format(&run->error, "%s (nothing was imported)", run->error.text);
    key_import_free(keys);
    return result == KEY_CONFLICT ? KEY_INVALID : result;
}

enum operand { NO_OPERAND, KEY_OPERAND, FILE_OPERAND };
enum options { NO_OPTIONS, FIELD_OPTIONS, QUERY_OPTIONS, GRACE_OPTION, IMPORT_OPTION };

static const struct action {
    const char *name, *usage, *about;
    enum key_result (*perform)(struct run *run);
    enum operand operand;
    enum options options;
    const char *epilogue;
} actions[] = {
    {"create", "key create [OPTIONS]", "Makes a key, and prints its secret once.", create, NO_OPERAND,
     FIELD_OPTIONS, "Example:\n  KEY=$(weir key create --tier production --account acme --expires 90d)"},
    {"import", "key import [OPTIONS] FILE", "Adds existing keys from a CSV file, all or none.", import,
     FILE_OPERAND, IMPORT_OPTION,
     "The header row names the columns: key, and any of tier, account, name, expires and scopes.\n"
     "A FILE of - is standard input."},
    {"list", "key list [OPTIONS]", "Lists keys, newest first.", list, NO_OPERAND, QUERY_OPTIONS, NULL},
    {"show", "key show [OPTIONS] ID", "Describes a key.", show, KEY_OPERAND, NO_OPTIONS, NULL},
    {"update", "key update [OPTIONS] ID", "Changes a key. What it has spent stays spent.", update,
     KEY_OPERAND, FIELD_OPTIONS,
     "Examples:\n  weir key update ID --limit hour=50000/h --limit second=50/s,burst=200\n"
     "  weir key update ID --tier production --limit hour=default"},
    {"rotate", "key rotate [OPTIONS] ID", "Gives a key a new secret, on the same budgets.", rotate,
     KEY_OPERAND, GRACE_OPTION, NULL},
    {"revoke", "key revoke [OPTIONS] ID", "Stops a key for good.", revoke_key, KEY_OPERAND, NO_OPTIONS, NULL},
    {"reset", "key reset [OPTIONS] ID", "Refills a key's budgets and lifts its bans.", reset, KEY_OPERAND,
     NO_OPTIONS, NULL},
};

static void add_limit(void *context, const char *value)
{
    struct run *run = context;
    if (run->fields.limit_count == COUNT_OF(run->limits))
        exit(cli_fail(EXIT_MISTAKE, "a key may override %d limits at most", KEY_OVERRIDES_MOST));
    run->fields.limits = run->limits;
    run->limits[run->fields.limit_count++] = value;
}

static void add_scope(void *context, const char *value)
{
    struct run *run = context;
    buf_printf(&run->scopes, "%s ", value);
    run->fields.scopes = buf_text(&run->scopes);
    if (run->scopes.failed)
        exit(cli_fail(EXIT_FAILURE, "out of memory"));
}

static void parse(struct run *run, const struct action *action, int argc, char **argv)
{
    /* clang-format off */
#define COMMON SETTINGS_FLAGS(&run->source), {"json", 0, NULL, "print JSON", .on = &run->json}, {0}
    const struct flag *const flags[] = {
        [NO_OPTIONS] = (const struct flag[]){COMMON},
        [FIELD_OPTIONS] = (const struct flag[]){
            {"tier", 0, "TIER", "its tier; a new key's default is default_tier", .text = &run->fields.tier},
            {"account", 0, "ACCOUNT", "its account, for limits per account", .text = &run->fields.account},
            {"name", 0, "NAME", "a label for people", .text = &run->fields.name},
            {"expires", 0, "WHEN", "90d, 2030-12-31, an RFC 3339 time, or never", .text = &run->fields.expires},
            {"limit", 0, "NAME=RATE", "its own rate for a limit, or default; may repeat", .each = add_limit},
            {"scope", 0, "SCOPE", "may repeat; these replace its scopes, and '' leaves none", .each = add_scope},
            COMMON},
        [QUERY_OPTIONS] = (const struct flag[]){
            {"search", 0, "TEXT", "with this in the id, name or account", .text = &run->query.search},
            {"tier", 0, "TIER", "in this tier", .text = &run->query.tier},
            {"account", 0, "ACCOUNT", "in this account", .text = &run->query.account},
            {"status", 0, "STATUS", "active, expired or revoked", .text = &run->query.status},
            COMMON},
        [IMPORT_OPTION] = (const struct flag[]){
            {"skip-unknown-columns", 0, NULL, "ignore other columns", .on = &run->skip_unknown},
            COMMON},
        [GRACE_OPTION] = (const struct flag[]){
            {"grace", 0, "DURATION", "how long the old secret still works (no time)", .text = &run->grace},
            COMMON},
    };
    /* clang-format on */
    /* Extra operands are refused here, as the usual message would quote one that may be a secret. */
    const int count = action->operand != NO_OPERAND;
    const struct syntax syntax = {
        action->usage, action->about, flags[action->options], count, argc, action->epilogue, run};
    const struct operands operands = args_parse(&syntax, argc, argv);
    if (operands.count > count)
        exit(cli_fail(EXIT_MISTAKE, "too many arguments\nUsage: weir %s (--help lists the options)",
                      action->usage));
    run->operand = count ? operands.at[0] : NULL;
}

/* Run in the wrong folder, a command would succeed on keys that no gateway reads. */
static void warn_of_new_folder(const struct run *run)
{
    if (!run->source.path && !run->source.data_dir && !run->json && !store_exists(run->config))
        fprintf(stderr,
                "Starting a new data folder, %s. For a gateway that has another, give its -c FILE or "
                "--data-dir DIR.\n",
                run->config->data_dir);
}

static int perform(struct run *run, const struct action *action)
{
    warn_of_new_folder(run);
    run->store = store_open(run->config, STORE_COMMAND, &run->error);
    enum key_result result = run->store ? KEY_OK : KEY_FAILED;
    if (result == KEY_OK && action->operand == KEY_OPERAND)
        result = key_find_id(run->store->keys, span_of(run->operand), &run->id, &run->error);
    if (result == KEY_OK)
        result = action->perform(run);
    if (result == KEY_OK && action->perform != list && action->perform != show)
        control_refresh_keys(run->config->data_dir);
    if (result == KEY_NOT_FOUND)
        return cli_fail(EXIT_FAILURE, "%s; weir key list shows those that there are", run->error.text);
    if (result != KEY_OK)
        return cli_fail(result == KEY_INVALID ? EXIT_MISTAKE : EXIT_FAILURE, "%s", run->error.text);
    return EXIT_SUCCESS;
}

static int list_actions(FILE *out, int status)
{
    fputs("Usage: weir key ACTION [OPTIONS]\n\nManages API keys, whether or not the gateway runs. A running "
          "one has the change when the command ends.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        fprintf(out, "  %-8s %s\n", actions[i].name, actions[i].about);
    fputs("\nA key's secret serves in place of its ID. weir key ACTION --help lists the options.\n", out);
    return status;
}

int key_command(int argc, char **argv)
{
    if (argc > 1 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0))
        return list_actions(stdout, EXIT_SUCCESS);
    const struct action *action = NULL;
    for (size_t i = 0; argc > 1 && i < COUNT_OF(actions); i++)
        if (strcmp(argv[1], actions[i].name) == 0)
            action = &actions[i];
    if (!action)
        return list_actions(stderr, cli_fail(EXIT_MISTAKE, "\"key\" must be followed by an action\n"));

    struct run run = {0};
    parse(&run, action, argc - 1, argv + 1);
    run.config = settings_load(&run.source);
    const int status = perform(&run, action);
    json_decref(run.key);
    buf_fini(&run.scopes);
    store_close(run.store);
    config_free(run.config);
    return status;
}
