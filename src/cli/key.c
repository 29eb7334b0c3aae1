/* `weir key`. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/rfc3339.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/print.h"
#include "cli/records.h"
#include "keys/import.h"
#include "store/store.h"

#define IMPORT_BYTES_MOST ((size_t)2 << 30)

struct key_run {
    struct run run;
    struct key_fields fields;
    struct buf scopes;
    const char *grace;
    bool skip_unknown;
};

static struct key_run *own(struct run *run)
{
    return CONTAINER_OF(run, struct key_run, run);
}

static const struct detail DETAILS[] = {
    {"id", "Id"},
    {"name", "Name"},
    {"account", "Account"},
    {"tier", "Tier"},
    {"status", "Status"},
    {"created_at", "Created"},
    {"expires_at", "Expires"},
    {"revoked_at", "Revoked"},
    {"grace_until", "Grace ends"},
    {"scopes", "Scope"},
    {"limits", "Own limit"},
    {0},
};

static void remark_on_account(const struct run *run)
{
    if (!run->json && *text_at(run->result, "account_tier"))
        fprintf(stderr, "The tier in force is its account's, %s.\n", text_at(run->result, "account_tier"));
    if (!run->json && json_object_get(run->result, "account_suspended"))
        fputs("Its account is suspended, so it gets 403.\n", stderr);
}

static enum key_result print_key(const struct run *run, enum key_result result)
{
    remark_on_account(run);
    return run_print(run, DETAILS, result);
}

static enum key_result print_secret(const struct run *run, enum key_result result)
{
    if (result != KEY_OK || run->json)
        return print_key(run, result);
    fprintf(stderr, "Key %s, in tier %s. Its secret is shown only this once.\n", text_at(run->result, "id"),
            text_at(run->result, "tier"));
    remark_on_account(run);
    puts(text_at(run->result, "key"));
    return KEY_OK;
}

static const struct key_fields *fields_of(struct run *run)
{
    struct key_fields *fields = &own(run)->fields;
    fields->limits = run->limits;
    fields->limit_count = run->limit_count;
    return fields;
}

static enum key_result create(struct run *run)
{
    const struct key_fields *fields = fields_of(run);
    const struct config *config = run->config;
    if (run_gateway_lacks(run,
                          fields->tier ? config_tier(config, span_of(fields->tier)) : config->default_tier))
        return KEY_INVALID;
    if (!audit_begin(&run->audit, (struct span){0}, &run->error))
        return KEY_FAILED;
    return print_secret(run, key_create(run->store->keys, config, fields, &run->result, &run->error));
}

static enum key_result find_id(struct run *run, uint64_t *id)
{
    return key_find_id(run->store->keys, span_of(run->operand), id, &run->error);
}

/* The operand may be a secret, so the entry cannot begin before the id is known. */
static enum key_result begin_change(struct run *run, uint64_t *id)
{
    const enum key_result found = find_id(run, id);
    if (found != KEY_OK)
        return found;
    return audit_begin_key(&run->audit, *id, &run->error) ? KEY_OK : KEY_FAILED;
}

static enum key_result show(struct run *run)
{
    uint64_t id;
    const enum key_result found = find_id(run, &id);
    return found != KEY_OK ? found
                           : print_key(run, key_show(run->store->keys, id, &run->result, &run->error));
}

static enum key_result revoke_key(struct run *run)
{
    uint64_t id;
    const enum key_result found = begin_change(run, &id);
    if (found != KEY_OK)
        return found;
    return print_key(run, key_revoke(run->store->keys, id, &run->audit.before, &run->result, &run->error));
}

static enum key_result update(struct run *run)
{
    const struct key_fields *fields = fields_of(run);
    own(run)->fields.before = &run->audit.before;
    uint64_t id;
    const enum key_result found = begin_change(run, &id);
    if (found != KEY_OK)
        return found;
    if (!fields->tier && !fields->account && !fields->name && !fields->expires && !fields->limit_count &&
        !fields->scopes)
        return key_error(KEY_INVALID, &run->error,
                         "nothing to change; give --tier, --limit, --scope, --account, --name or --expires");
    if (run_gateway_lacks(run, config_tier(run->config, span_of(fields->tier))))
        return KEY_INVALID;
    return print_key(run, key_update(run->store->keys, run->config, id, fields, &run->result, &run->error));
}

static enum key_result rotate(struct run *run)
{
    uint64_t id;
    enum key_result result = begin_change(run, &id);
    if (result == KEY_OK)
        result = key_rotate(run->store->keys, id, own(run)->grace, &run->result, &run->error);
    if (result == KEY_OK && !run->json && *text_at(run->result, "grace_until"))
        fprintf(stderr, "The old secret works until %s.\n", text_at(run->result, "grace_until"));
    else if (result == KEY_OK && !run->json)
        fputs("The old secret no longer works.\n", stderr);
    return print_secret(run, result);
}

static enum key_result reset(struct run *run)
{
    uint64_t id;
    enum key_result result = begin_change(run, &id);
    if (result == KEY_OK)
        result = store_reset_key(run->store, id, &run->result, &run->error);
    if (result != KEY_OK || run->json)
        return print_key(run, result);
    printf("Refilled the budgets of %s, and lifted the bans that its limits set.\n",
           text_at(run->result, "id"));
    return KEY_OK;
}

/* Listing */

struct listed_date {
    uint64_t day;
    char text[RFC3339_SIZE];
};

struct key_listing {
    struct listing listing;
    uint64_t now_s;
    struct listed_date created, expires; /* the latest, which the next key tends to share */
};

static struct span date_of(struct listed_date *date, uint64_t unix_s)
{
    enum { DAY_S = 86400 };
    if (!unix_s)
        return SPAN("");
    if (!*date->text || date->day != unix_s / DAY_S) {
        date->day = unix_s / DAY_S;
        rfc3339_format_s(unix_s, date->text);
    }
    return (struct span){date->text, RFC3339_DATE_LEN};
}

static bool add_key(void *context, const struct key *key)
{
    struct key_listing *keys = context;
    if (listing_page_is_full(&keys->listing))
        return false;
    if (keys->listing.json) {
        key_json_put(listing_add_json(&keys->listing), key, keys->now_s);
        return true;
    }
    char id[KEY_ID_LEN + 1];
    key_id_format(key->id, id);
    listing_add_row(&keys->listing, (struct span[]){{id, KEY_ID_LEN},
                                                    span_of(key_status_name(key_status(key, keys->now_s))),
                                                    key->tier,
                                                    date_of(&keys->created, key->created_s),
                                                    date_of(&keys->expires, key->expires_s),
                                                    key->account,
                                                    key->name});
    return true;
}

static enum key_result list(struct run *run)
{
    static const struct span HEADINGS[] = {SPAN_INIT("ID"),      SPAN_INIT("STATUS"),  SPAN_INIT("TIER"),
                                           SPAN_INIT("CREATED"), SPAN_INIT("EXPIRES"), SPAN_INIT("ACCOUNT"),
                                           SPAN_INIT("NAME")};
    struct key_listing keys = {
        .listing = {run->json, HEADINGS, COUNT_OF(HEADINGS), .chosen = 1 << 5 | 1 << 6}};
    enum key_result result;
    uint64_t cursor = 0;
    do {
        keys.now_s = clock_wall_ns() / NS_PER_S;
        result = key_each(run->store->keys, &run->query, &cursor, (struct key_visitor){add_key, &keys},
                          &run->error);
        if (result == KEY_OK && !listing_print_page(&keys.listing, &run->error))
            result = KEY_FAILED;
    } while (result == KEY_OK && cursor && !ferror(stdout));
    if (result == KEY_OK)
        listing_print_end_of_store(&keys.listing, "keys", run->config);
    listing_fini(&keys.listing);
    return result;
}

/* Importing */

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
        if (!run_gateway_lacks(run, tier))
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

static enum key_result store_imported(struct run *run, struct key_import *keys)
{
    if (gateway_lacks_any(run, key_import_batch(keys)))
        return KEY_INVALID;
    if (!audit_begin_import(&run->audit, key_import_batch(keys), &run->error))
        return KEY_FAILED;
    return key_import_store(keys, run->store->keys, &run->error);
}

static enum key_result import(struct run *run)
{
    const char *path = strcmp(run->operand, "-") == 0 ? "/dev/stdin" : run->operand;
    struct buf csv = {0};
    struct key_import *keys = NULL;
    if (file_read(path, IMPORT_BYTES_MOST, &csv, &run->error))
        keys = key_import_read(path, buf_span(&csv), run->config, own(run)->skip_unknown, &run->error);
    buf_fini(&csv);
    const enum key_result result = keys ? store_imported(run, keys) : KEY_INVALID;
    if (result == KEY_OK)
        print_imported(run, key_import_batch(keys));
    else
        error_format(&run->error, "%s (nothing was imported)", run->error.text);
    key_import_free(keys);
    return result == KEY_CONFLICT ? KEY_INVALID : result;
}

/* The command line */

enum { NO_FLAGS, FIELD_FLAGS, QUERY_FLAGS, GRACE_FLAG, IMPORT_FLAG };

static const struct action ACTIONS[] = {
    {"create", "key create [OPTIONS]", "Makes a key, and prints its secret once.", create, AUDIT_KEY_CREATE,
     .flags = FIELD_FLAGS,
     .epilogue = "Example:\n  KEY=$(weir key create --tier production --account acme --expires 90d)"},
    {"import", "key import [OPTIONS] FILE", "Adds existing keys from a CSV file, all or none.", import,
     AUDIT_KEY_IMPORT, .has_operand = true, .flags = IMPORT_FLAG,
     .epilogue =
         "The header row names the columns: key, and any of tier, account, name, expires and scopes.\n"
         "A FILE of - is standard input."},
    {"list", "key list [OPTIONS]", "Lists keys, newest first.", list, .flags = QUERY_FLAGS},
    {"show", "key show [OPTIONS] ID", "Describes a key.", show, .has_operand = true},
    {"update", "key update [OPTIONS] ID", "Changes a key. What it has spent stays spent.", update,
     AUDIT_KEY_UPDATE, .has_operand = true, .flags = FIELD_FLAGS,
     .epilogue = "Examples:\n  weir key update ID --limit hour=50000/h --limit second=50/s,burst=200\n"
                 "  weir key update ID --tier production --limit hour=default"},
    {"rotate", "key rotate [OPTIONS] ID", "Gives a key a new secret, on the same budgets.", rotate,
     AUDIT_KEY_ROTATE, .has_operand = true, .flags = GRACE_FLAG},
    {"revoke", "key revoke [OPTIONS] ID", "Stops a key for good.", revoke_key, AUDIT_KEY_REVOKE,
     .has_operand = true},
    {"reset", "key reset [OPTIONS] ID", "Refills a key's budgets and lifts the bans that its limits set.",
     reset, AUDIT_KEY_RESET, .has_operand = true},
};

static void add_scope(void *context, const char *value)
{
    struct key_run *run = own(context);
    buf_printf(&run->scopes, "%s ", value);
    run->fields.scopes = buf_text(&run->scopes);
    if (run->scopes.failed)
        exit(cli_fail(EXIT_FAILURE, "out of memory"));
}

int key_command(int argc, char **argv)
{
    struct key_run key = {0};
    struct run *run = &key.run;
    /* clang-format off */
    const struct flag *const flags[] = {
        [NO_FLAGS] = (const struct flag[]){RUN_FLAGS(run)},
        [FIELD_FLAGS] = (const struct flag[]){
            {"tier", 0, "TIER", "its tier; a new key's default is default_tier", .text = &key.fields.tier},
            {"account", 0, "ACCOUNT", "its account, for limits per account", .text = &key.fields.account},
            {"name", 0, "NAME", "a label for people", .text = &key.fields.name},
            {"expires", 0, "WHEN", "90d, 2030-12-31, an RFC 3339 time, or never", .text = &key.fields.expires},
            {"limit", 0, "NAME=RATE", "its own rate for a limit, or default; may repeat", .each = run_add_limit},
            {"scope", 0, "SCOPE", "may repeat; these replace its scopes, and '' leaves none", .each = add_scope},
            RUN_FLAGS(run)},
        [QUERY_FLAGS] = (const struct flag[]){
            {"search", 0, "TEXT", "with this in the id, name or account", .text = &run->query.search},
            {"tier", 0, "TIER", "in this tier", .text = &run->query.tier},
            {"account", 0, "ACCOUNT", "in this account", .text = &run->query.account},
            {"status", 0, "STATUS", "active, expired or revoked", .text = &run->query.status},
            RUN_FLAGS(run)},
        [IMPORT_FLAG] = (const struct flag[]){
            {"skip-unknown-columns", 0, NULL, "ignore other columns", .on = &key.skip_unknown},
            RUN_FLAGS(run)},
        [GRACE_FLAG] = (const struct flag[]){
            {"grace", 0, "DURATION", "how long the old secret still works (no time)", .text = &key.grace},
            RUN_FLAGS(run)},
    };
    /* clang-format on */
    const struct record_command command = {
        "key",   "Manages API keys", "A key's secret serves in place of its ID.",
        ACTIONS, COUNT_OF(ACTIONS),  flags};
    const int status = run_command(&command, run, argc, argv);
    buf_fini(&key.scopes);
    return status;
}
