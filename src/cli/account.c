/* `weir account`. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/records.h"
#include "cli/statements.h"
#include "keys/account_list.h"
#include "store/store.h"

struct account_run {
    struct run run;
    struct account_fields fields;
};

static const struct detail DETAILS[] = {
    {"name", "Name"},
    {"status", "Status"},
    {"tier", "Tier"},
    {"limits", "Own limit"},
    {"active_keys", "Active keys"},
    {"billing_day", "Billing day"},
    {"time_zone", "Time zone"},
    {0},
};

static struct span name_in(const struct run *run)
{
    return span_trim(span_of(run->operand));
}

static enum key_result show(struct run *run)
{
    return run_print(run, DETAILS, account_show(run->store->keys, name_in(run), &run->result, &run->error));
}

/* A change may come before the account's first key or token, but the name may also be misspelt. */
static void remark_if_new(const struct run *run)
{
    struct error ignored;
    if (!run->json && account_check_known(run->store->keys, name_in(run), &ignored) == KEY_NOT_FOUND)
        fputs("No key or token has named this account so far.\n", stderr);
}

/* A bad name may be a secret, which no entry may hold even for a moment. */
static enum key_result begin_change(struct run *run)
{
    if (!account_check_name(name_in(run), &run->error))
        return KEY_INVALID;
    return audit_begin(&run->audit, name_in(run), &run->error) ? KEY_OK : KEY_FAILED;
}

static enum key_result update(struct run *run)
{
    struct account_fields *fields = &CONTAINER_OF(run, struct account_run, run)->fields;
    fields->limits = run->limits;
    fields->limit_count = run->limit_count;
    fields->before = &run->audit.before;
    if (!fields->tier && !fields->billing_day && !fields->time_zone && !fields->limit_count)
        return key_error(KEY_INVALID, &run->error,
                         "nothing to change; give --tier, --limit, --billing-day or --time-zone");
    if (run_gateway_lacks(run, config_tier(run->config, span_of(fields->tier))))
        return KEY_INVALID;
    const enum key_result begun = begin_change(run);
    if (begun != KEY_OK)
        return begun;
    remark_if_new(run);
    struct command_statements statements;
    const struct cycle_source *source = command_statements_init(&statements, run->config, run->store);
    return run_print(run, DETAILS,
                     cycle_update_account(source, name_in(run), fields, &run->result, &run->error));
}

static enum key_result suspend(struct run *run)
{
    const enum key_result begun = begin_change(run);
    if (begun != KEY_OK)
        return begun;
    remark_if_new(run);
    return run_print(
        run, DETAILS,
        account_suspend(run->store->keys, name_in(run), &run->audit.before, &run->result, &run->error));
}

static enum key_result resume(struct run *run)
{
    const enum key_result begun = begin_change(run);
    if (begun != KEY_OK)
        return begun;
    return run_print(
        run, DETAILS,
        account_resume(run->store->keys, name_in(run), &run->audit.before, &run->result, &run->error));
}

static enum key_result reset(struct run *run)
{
    const enum key_result begun = begin_change(run);
    if (begun != KEY_OK)
        return begun;
    remark_if_new(run);
    const enum key_result result = store_reset_account(run->store, name_in(run), &run->result, &run->error);
    if (result != KEY_OK || run->json)
        return run_print(run, DETAILS, result);
    puts("Refilled the account's budgets, and lifted its bans.");
    return KEY_OK;
}

static bool add_account(void *context, struct span name, const struct key_attrs *record)
{
    static const struct key_attrs BLANK;
    struct listing *listing = context;
    struct error told_later; /* by the last page, which fails too */
    if (listing_page_is_full(listing) && (!listing_print_page(listing, &told_later) || ferror(stdout)))
        return false;
    if (listing->json) {
        account_json_put(listing_add_json(listing), name, record);
        return true;
    }
    if (!record)
        record = &BLANK;
    char digits[U64_DIGITS];
    const size_t len = record->billing_day ? (size_t)(put_u64(digits, record->billing_day) - digits) : 0;
    listing_add_row(
        listing,
        (struct span[]){name, account_status(record), record->tier, {digits, len}, record->time_zone});
    return true;
}

static enum key_result list(struct run *run)
{
    static const struct span HEADINGS[] = {SPAN_INIT("NAME"), SPAN_INIT("STATUS"), SPAN_INIT("TIER"),
                                           SPAN_INIT("BILLING-DAY"), SPAN_INIT("TIME-ZONE")};
    struct listing listing = {run->json, HEADINGS, COUNT_OF(HEADINGS), .chosen = 1};
    enum key_result result = account_each(run->store->keys, &run->query,
                                          (struct account_visitor){add_account, &listing}, &run->error);
    if (result == KEY_OK && !listing_print_page(&listing, &run->error))
        result = KEY_FAILED;
    if (result == KEY_OK)
        listing_print_end_of_store(&listing, "accounts", run->config);
    listing_fini(&listing);
    return result;
}

enum { NO_FLAGS, FIELD_FLAGS, QUERY_FLAGS };

static const struct action ACTIONS[] = {
    {"list", "account list [OPTIONS]", "Lists accounts, newest first.", list, .flags = QUERY_FLAGS},
    {"show", "account show [OPTIONS] NAME", "Describes an account.", show, .has_operand = true},
    {"update", "account update [OPTIONS] NAME", "Changes an account. What it has spent stays spent.", update,
     AUDIT_ACCOUNT_UPDATE, .has_operand = true, .flags = FIELD_FLAGS,
     .epilogue = "The value \"default\" takes a setting away again.\n\nExamples:\n"
                 "  weir account update acme --tier production --limit month=5M/month\n"
                 "  weir account update acme --tier default --limit month=default"},
    {"reset", "account reset [OPTIONS] NAME", "Refills an account's budgets and lifts its bans.", reset,
     AUDIT_ACCOUNT_RESET, .has_operand = true},
    {"suspend", "account suspend [OPTIONS] NAME", "Answers 403 to all of an account's keys and tokens.",
     suspend, AUDIT_ACCOUNT_SUSPEND, .has_operand = true},
    {"resume", "account resume [OPTIONS] NAME", "Ends a suspension.", resume, AUDIT_ACCOUNT_RESUME,
     .has_operand = true},
};

int account_command(int argc, char **argv)
{
    struct account_run own = {0};
    struct run *run = &own.run;
    /* clang-format off */
    const struct flag *const flags[] = {
        [NO_FLAGS] = (const struct flag[]){RUN_FLAGS(run)},
        [FIELD_FLAGS] = (const struct flag[]){
            {"tier", 0, "TIER", "the tier of all its keys and tokens", .text = &own.fields.tier},
            {"limit", 0, "NAME=RATE", "its own rate for a limit per account; may repeat", .each = run_add_limit},
            {"billing-day", 0, "N", "the day of the month on which it is billed", .text = &own.fields.billing_day},
            {"time-zone", 0, "ZONE", "its time zone, such as Europe/Kyiv", .text = &own.fields.time_zone},
            RUN_FLAGS(run)},
        [QUERY_FLAGS] = (const struct flag[]){
            {"search", 0, "TEXT", "with this in the name", .text = &run->query.search},
            {"tier", 0, "TIER", "that were given this tier", .text = &run->query.tier},
            {"status", 0, "STATUS", "active or suspended", .text = &run->query.status},
            RUN_FLAGS(run)},
    };
    /* clang-format on */
    const struct record_command command = {
        "account", "Manages accounts", "An account exists once a key or a token names it.",
        ACTIONS,   COUNT_OF(ACTIONS),  flags};
    return run_command(&command, run, argc, argv);
}
