#include "cli/records.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/printable.h"
#include "cli/print.h"
#include "gateway/control.h"
#include "store/store.h"

void run_add_limit(void *context, const char *value)
{
    struct run *run = context;
    if (run->limit_count == COUNT_OF(run->limits))
        exit(cli_fail(EXIT_MISTAKE, "it may override %d limits at most", KEY_OVERRIDES_MOST));
    run->limits[run->limit_count++] = value;
}

bool run_gateway_lacks(struct run *run, const struct tier *tier)
{
    return tier && !run->source.path &&
           control_find_tier(run->config->data_dir, tier, &run->error) == CONTROL_REFUSED;
}

static void print_detail(const char *label, json_t *value)
{
    char text[3 * KEY_TEXT_MOST];
    const char *end = put_printable(text, span_take(span_of(json_string_value(value)), KEY_TEXT_MOST));
    if (end > text)
        printf("%-11s %.*s\n", label, (int)(end - text), text);
    if (json_is_integer(value))
        printf("%-11s %" JSON_INTEGER_FORMAT "\n", label, json_integer_value(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        printf("%-11s %s\n", label, json_string_value(json_array_get(value, i)));
    const char *name;
    json_t *member;
    json_object_foreach(value, name, member) printf("%-11s %s=%s\n", label, name, json_string_value(member));
}

enum key_result run_print(const struct run *run, const struct detail *details, enum key_result result)
{
    if (result == KEY_OK && run->json)
        print_json(run->result);
    for (; result == KEY_OK && !run->json && details->field; details++)
        print_detail(details->label, json_object_get(run->result, details->field));
    return result;
}

static void parse(struct run *run, const struct action *action, const struct flag *flags, int argc,
                  char **argv)
{
    /* Extra operands are refused here, as the usual message would quote one that may be a secret. */
    const int count = action->has_operand;
    const struct syntax syntax = {action->usage, action->about, flags, count, argc, action->epilogue, run};
    const struct operands operands = args_parse(&syntax, argc, argv);
    if (operands.count > count)
        exit(cli_fail(EXIT_MISTAKE, "too many arguments\nUsage: weir %s (--help lists the options)",
                      action->usage));
    run->operand = count ? operands.at[0] : NULL;
}

/* Run in the wrong folder, a command would succeed on records that no gateway reads. */
static void warn_of_new_folder(const struct run *run)
{
    if (!run->source.path && !run->source.data_dir && !run->json && !store_exists(run->config))
        fprintf(stderr,
                "Starting a new data folder, %s. For a gateway that has another, give its -c FILE or "
                "--data-dir DIR.\n",
                run->config->data_dir);
}

static int perform(struct run *run, const char *command, const struct action *action)
{
    warn_of_new_folder(run);
    run->store = store_open(run->config, STORE_COMMAND, &run->error);
    if (!run->store)
        return cli_fail(EXIT_FAILURE, "%s", run->error.text);
    const bool changes = action->change != AUDIT_NONE;
    if (changes)
        run->audit =
            (struct audit_entry){run->store->trail, action->change, .actor = audit_own_actor("command")};
    const enum key_result result = action->perform(run);
    assert(result != KEY_OK || !changes || run->audit.id);
    audit_end(&run->audit, result, run->result);
    if (result == KEY_OK && changes)
        control_refresh_keys(run->config->data_dir);
    if (result == KEY_NOT_FOUND)
        return cli_fail(EXIT_FAILURE, "%s; weir %s list shows those that there are", run->error.text,
                        command);
    if (result != KEY_OK)
        return cli_fail(result == KEY_INVALID ? EXIT_MISTAKE : EXIT_FAILURE, "%s", run->error.text);
    return EXIT_SUCCESS;
}

static int list_actions(const struct record_command *command, FILE *out, int status)
{
    fprintf(out,
            "Usage: weir %s ACTION [OPTIONS]\n\n%s, whether or not the gateway runs. A running one has the "
            "change when the command ends.\n\n",
            command->name, command->about);
    for (size_t i = 0; i < command->action_count; i++)
        fprintf(out, "  %-8s %s\n", command->actions[i].name, command->actions[i].about);
    fprintf(out, "\n%s weir %s ACTION --help lists the options.\n", command->footnote, command->name);
    return status;
}

int run_command(const struct record_command *command, struct run *run, int argc, char **argv)
{
    if (argc > 1 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0))
        return list_actions(command, stdout, EXIT_SUCCESS);
    const struct action *action = NULL;
    for (size_t i = 0; argc > 1 && i < command->action_count; i++)
        if (strcmp(argv[1], command->actions[i].name) == 0)
            action = &command->actions[i];
    if (!action)
        return list_actions(command, stderr,
                            cli_fail(EXIT_MISTAKE, "\"%s\" must be followed by an action\n", command->name));

    parse(run, action, command->flags[action->flags], argc - 1, argv + 1);
    run->config = settings_load(&run->source);
    const int status = perform(run, command->name, action);
    json_decref(run->result);
    store_close(run->store);
    config_free(run->config);
    return status;
}
