/* `weir ban`. Standard output has the result alone; remarks go to standard error. */
#include <stdio.h>
#include <stdlib.h>

#include "admin/bans.h"
#include "base/clock.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/settings.h"
#include "store/store.h"

static void print_table(const json_t *bans)
{
    int limit_width = (int)strlen("LIMIT");
    for (size_t i = 0; i < json_array_size(bans); i++)
        limit_width = MAX(limit_width, (int)strlen(text_at(json_array_get(bans, i), "limit")));

    struct buf left = {0};
    printf("%-*s  %-10s  %-7s  %s\n", limit_width, "LIMIT", "ENDS IN", "STRIKES", "SUBJECT");
    for (size_t i = 0; i < json_array_size(bans); i++) {
        const json_t *ban = json_array_get(bans, i);
        buf_clear(&left);
        duration_format(&left, (uint64_t)json_integer_value(json_object_get(ban, "seconds_left")) * NS_PER_S);
        printf("%-*s  %-10s  %-7lld  %s\n", limit_width, text_at(ban, "limit"), buf_text(&left),
               json_integer_value(json_object_get(ban, "strikes")), text_at(ban, "subject"));
    }
    buf_fini(&left);
}

/* `budgets` is NULL when nothing has ever been stored. */
static bool list(struct budgets *budgets, bool json, struct error *error)
{
    json_t *list = budgets ? bans_list(budgets, SIZE_MAX, error) : json_pack("{s[]}", "bans");
    const json_t *bans = json_object_get(list, "bans");
    if (!list)
        return false;
    if (json)
        print_json(bans);
    else if (json_array_size(bans))
        print_table(bans);
    else
        fputs("Nobody is banned.\n", stderr);
    json_decref(list);
    return true;
}

static bool lift(struct budgets *budgets, const char *subject, bool json, struct error *error)
{
    size_t lifted = 0;
    if (budgets && !bans_lift(budgets, span_of(subject), &lifted, error))
        return false;
    /* The operand is not quoted: someone may have given a key's secret. */
    if (lifted == 0)
        return error_set(error, "that subject is not banned; weir ban list shows those that are");
    if (json) {
        struct buf text;
        struct json_writer line = print_json_begin(&text);
        json_write_u64(&line, "lifted", lifted);
        print_json_end(&line);
    } else {
        printf("Lifted %zu ban%s.\n", lifted, lifted == 1 ? "" : "s");
    }
    return true;
}

/* Lifts `subject`, or lists the bans if it is NULL. */
static int perform(const struct config *config, const char *subject, bool json)
{
    struct error error;
    struct store *store = NULL;
    if (store_exists(config) && !(store = store_open(config, STORE_COMMAND, &error)))
        return cli_fail(EXIT_FAILURE, "%s", error.text);

    struct budgets *budgets = store ? store->budgets : NULL;
    const bool ok = subject ? lift(budgets, subject, json, &error) : list(budgets, json, &error);
    store_close(store);
    return ok ? EXIT_SUCCESS : cli_fail(EXIT_FAILURE, "%s", error.text);
}

int ban_command(int argc, char **argv)
{
    struct config_source source = {0};
    bool json = false;
    const struct flag flags[] = {SETTINGS_FLAGS(&source), {"json", 0, NULL, "print JSON", .on = &json}, {0}};
    const struct syntax syntax = {
        .usage = "ban [OPTIONS] list | lift SUBJECT",
        .about = "Lists or lifts bans, whether or not the gateway runs. Lifting does not refill a budget.",
        .flags = flags,
        .least = 1,
        .most = 2,
        .epilogue = "SUBJECT is as the list shows it, with or without its kind.\n\n"
                    "Examples:\n  weir ban lift 192.0.2.1\n  weir ban lift body:email=ann@example.com",
    };
    const struct operands operands = args_parse(&syntax, argc, argv);
    if (strcmp(operands.at[0], operands.count == 1 ? "list" : "lift") != 0)
        return cli_fail(EXIT_MISTAKE, "write \"weir ban list\" or \"weir ban lift SUBJECT\"");

    struct config *config = settings_load(&source);
    const int status = perform(config, operands.count == 2 ? operands.at[1] : NULL, json);
    config_free(config);
    return status;
}
