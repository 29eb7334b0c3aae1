/* `weir ban`. Standard output has the result alone; remarks go to standard error. */
#include <stdio.h>
#include <stdlib.h>

#include "admin/bans.h"
#include "bans/store.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/settings.h"
#include "gateway/control.h"

enum { DAY_S = 86400, FILE_MOST_BYTES = 256 << 20 };

struct run {
    bool json, has_file;
    const char *duration, *search;
    const char *lifts_one;
    struct ban_subjects subjects;
    uint64_t for_ns;
    struct error mistake; /* in the command line or a file; empty if there is none */

    struct config *config;
    struct store *store; /* NULL when nothing has ever been stored */
};

typedef bool action(struct run *run, struct error *error);

static void print_table(const json_t *bans)
{
    int limit_width = (int)strlen("LIMIT");
    for (size_t i = 0; i < json_array_size(bans); i++)
        limit_width = MAX(limit_width, (int)strlen(text_at(json_array_get(bans, i), "limit")));

    struct buf left = {0};
    printf("%-*s  %-10s  %-7s  %s\n", limit_width, "LIMIT", "ENDS IN", "STRIKES", "SUBJECT");
    for (size_t i = 0; i < json_array_size(bans); i++) {
        const json_t *ban = json_array_get(bans, i);
        uint64_t left_s = (uint64_t)json_integer_value(json_object_get(ban, "seconds_left"));
        if (left_s > 2 * DAY_S) /* 7d reads better than 604793s */
            left_s = divide_up(left_s, DAY_S) * DAY_S;
        buf_clear(&left);
        duration_format(&left, left_s * NS_PER_S);
        printf("%-*s  %-10s  %-7lld  %s\n", limit_width, text_at(ban, "limit"), buf_text(&left),
               json_integer_value(json_object_get(ban, "strikes")), text_at(ban, "subject"));
    }
    buf_fini(&left);
}

static json_t *read_all(struct store *store, struct span search, struct error *error)
{
    struct buf text = {0};
    struct span lines;
    struct ban_set *manual = NULL;
    if (bans_read(store->bans, &text, &lines, error) &&
        !(manual = ban_set_new(lines, clock_wall_ns() / NS_PER_MS)))
        error_format(error, "out of memory");
    json_t *list = manual ? bans_list(store->budgets, manual, search, SIZE_MAX, error) : NULL;
    ban_set_release(manual);
    buf_fini(&text);
    return list;
}

static bool list(struct run *run, struct error *error)
{
    json_t *list =
        run->store ? read_all(run->store, span_of(run->search), error) : json_pack("{s[]}", "bans");
    const json_t *bans = json_object_get(list, "bans");
    if (!list)
        return false;
    if (run->json)
        print_json(bans);
    else if (json_array_size(bans))
        print_table(bans);
    else
        fputs(run->search ? "No ban matches.\n" : "Nobody is banned.\n", stderr);
    json_decref(list);
    return true;
}

static bool add(struct run *run, struct error *error)
{
    json_t *made = NULL;
    struct audit_entry entry = {run->store->trail, AUDIT_BAN_ADD, .actor = audit_own_actor("command")};
    const enum key_result result = bans_make(run->store, &entry, &run->subjects, run->for_ns, &made, error);
    audit_end(&entry, result, made);
    if (result != KEY_OK)
        return false;
    control_refresh_bans(run->config->data_dir);
    const long long count = json_integer_value(json_object_get(made, "banned"));
    if (run->json)
        print_json(made);
    else
        printf("Banned %lld subject%s until %s.\n", count, count == 1 ? "" : "s", text_at(made, "until"));
    json_decref(made);
    return true;
}

/* Those of a file are only bans by hand, and some may have ended. */
static enum key_result lift_listed(struct run *run, struct audit_entry *entry, size_t *lifted,
                                   struct error *error)
{
    if (!bans_begin_audit(entry, &run->subjects, error) ||
        !bans_remove(run->store->bans, &run->subjects, lifted, error))
        return KEY_FAILED;
    entry->changed_nothing = *lifted == 0;
    audit_note(entry, "lifted", json_integer((json_int_t)*lifted));
    return KEY_OK;
}

static bool lift(struct run *run, struct error *error)
{
    size_t lifted = 0;
    /* The operand is not quoted: someone may have given a key's secret. */
    if (!run->store)
        return error_set(error, NOT_BANNED);
    struct audit_entry entry = {run->store->trail, AUDIT_BAN_LIFT, .actor = audit_own_actor("command")};
    const enum key_result result =
        run->lifts_one ? bans_lift(run->store, &entry, span_of(run->lifts_one), &lifted, error)
                       : lift_listed(run, &entry, &lifted, error);
    audit_end(&entry, result, NULL);
    if (result != KEY_OK)
        return false;
    control_refresh_bans(run->config->data_dir);
    if (run->json) {
        struct buf text;
        struct json_writer line = print_json_begin(&text);
        json_write_u64(&line, "lifted", lifted);
        print_json_end(&line);
    } else {
        printf("Lifted %zu ban%s.\n", lifted, lifted == 1 ? "" : "s");
    }
    return true;
}

static void read_file(void *context, const char *path)
{
    struct run *run = context;
    const bool is_stdin = strcmp(path, "-") == 0;
    const size_t before = run->subjects.text.len;
    const char *name = is_stdin ? "standard input" : path;
    struct buf text = {0};
    struct error error;
    if (!file_read(is_stdin ? "/dev/stdin" : path, FILE_MOST_BYTES, &text, &error))
        run->mistake = error;
    else if (!ban_subjects_read(&run->subjects, buf_span(&text), &error))
        error_format(&run->mistake, "%s:%s", name, error.text);
    else if (run->subjects.text.len == before)
        error_format(&run->mistake, "%s names nobody", name);
    run->has_file = true;
    buf_fini(&text);
}

/* Returns what to do, or NULL after a mistake. */
static action *read_operands(struct run *run, struct operands operands)
{
    const bool adds = strcmp(operands.at[0], "add") == 0, lifts = strcmp(operands.at[0], "lift") == 0;
    const bool names_some = operands.count > 1 || run->has_file;
    struct error error;
    if (strcmp(operands.at[0], "list") == 0 && !names_some && !run->duration)
        return list;
    if (!names_some || run->search ||
        !(adds || (lifts && !run->duration && operands.count + run->has_file == 2))) {
        error_format(
            &run->mistake,
            "write \"weir ban add SUBJECT... --for 7d\", \"weir ban list\" or \"weir ban lift SUBJECT\"");
        return NULL;
    }
    for (int at = 1; at < operands.count; at++) {
        if (strcmp(operands.at[at], "-") == 0)
            read_file(run, "-");
        else if (lifts)
            run->lifts_one = operands.at[at];
        else if (!ban_subjects_add(&run->subjects, span_of(operands.at[at]), &error))
            error_format(&run->mistake, "subject %d: %s", at, error.text);
    }
    if (run->duration && !ban_duration_parse(span_of(run->duration), &run->for_ns, &error))
        error_format(&run->mistake, "--for: %s", error.text);
    if (run->mistake.text[0])
        return NULL;
    return adds ? add : lift;
}

static int perform(struct run *run, action *act, struct config_source *source)
{
    struct error error;
    struct config *config = run->config = settings_load(source);
    bool ok = true;
    if (act == add || store_exists(config))
        ok = (run->store = store_open(config, STORE_COMMAND, &error)) != NULL;
    ok = ok && act(run, &error);
    store_close(run->store);
    config_free(config);
    return ok ? EXIT_SUCCESS : cli_fail(EXIT_FAILURE, "%s", error.text);
}

int ban_command(int argc, char **argv)
{
    struct config_source source = {0};
    struct run run = {.for_ns = BAN_LONGEST_NS};
    const struct flag flags[] = {
        SETTINGS_FLAGS(&source),
        {"for", 0, "DURATION", "how long the ban lasts (default: 10 years)", .text = &run.duration},
        {"file", 0, "FILE", "add or lift the subjects in this file, one on a line; - is standard input",
         .each = read_file},
        {"search", 0, "TEXT", "list the subjects that contain it, or the networks that hold this address",
         .text = &run.search},
        {"json", 0, NULL, "print JSON", .on = &run.json},
        {0},
    };
    const struct syntax syntax = {
        .usage = "ban [OPTIONS] add SUBJECT... | list | lift SUBJECT",
        .about =
            "Adds, lists or lifts bans, whether or not the gateway runs. Lifting does not refill a budget.",
        .flags = flags,
        .least = 1,
        .most = argc,
        .epilogue = "SUBJECT is an address, a network, a key's id, or KIND:VALUE as lists show it.\n\n"
                    "Examples:\n  weir ban add 192.0.2.0/24 account:acme --for 7d\n"
                    "  weir ban add --file blocklist.txt --for 1d\n"
                    "  weir ban lift 192.0.2.1\n  weir ban lift body:email=ann@example.com",
        .context = &run,
    };
    action *act = read_operands(&run, args_parse(&syntax, argc, argv));
    const int status = act ? perform(&run, act, &source) : cli_fail(EXIT_MISTAKE, "%s", run.mistake.text);
    ban_subjects_fini(&run.subjects);
    return status;
}
