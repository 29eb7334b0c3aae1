/* `weir backup`, `weir restore` and `weir store copy`. */
#include "backup/backup.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/settings.h"
#include "db/data_dir.h"
#include "gateway/control.h"

enum { WAIT_FOR_GATEWAY_S = 30, PAUSE_US = 50000 };

static const struct {
    const char *json_name, *label;
} NAMES[] = {
#define X(name, json_name, label, files) {json_name, label},
    PARTS(X)
#undef X
};

/* `replaced` may be empty. */
static void print_counts(const char *title, const struct part_counts *counts, struct span replaced, bool json)
{
    if (json) {
        struct buf text;
        struct json_writer line = print_json_begin(&text);
        for (enum part part = 0; part < PART_COUNT; part++)
            json_write_u64(&line, NAMES[part].json_name, counts->of[part]);
        if (replaced.len)
            json_write_string(&line, "replaced", replaced);
        print_json_end(&line);
        return;
    }
    printf("%s:\n", title);
    for (enum part part = 0; part < PART_COUNT; part++)
        printf("  %-21s %" PRIu64 "\n", NAMES[part].label, counts->of[part]);
    if (replaced.len)
        printf("What was there before is kept in %.*s\n", SPAN_ARG(replaced));
}

/* A gateway that is starting or stopping holds data_dir, and does not answer. */
static bool save_gateway(const char *data_dir, bool *is_running, struct error *error)
{
    const uint64_t give_up_ns = clock_monotonic_ns() + WAIT_FOR_GATEWAY_S * NS_PER_S;
    while ((*is_running = data_dir_is_locked(data_dir))) {
        const enum control_result result = control_save(data_dir, error);
        if (result != CONTROL_UNREACHABLE)
            return result == CONTROL_DONE;
        if (clock_monotonic_ns() > give_up_ns)
            return error_set(error, "it holds %s, but does not answer on control.sock there", data_dir);
        usleep(PAUSE_US);
    }
    return true;
}

static int back_up(const struct config *config, const char *path, bool json)
{
    struct error error;
    struct part_counts counts;
    bool is_running;
    if (!save_gateway(config->data_dir, &is_running, &error))
        return cli_fail(EXIT_FAILURE, "a backup would lack what the running gateway has: %s", error.text);
    if (!backup_take(config, path, is_running, &counts, &error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    if (strcmp(path, "-") != 0 && strcmp(path, "/dev/stdout") != 0)
        print_counts("Backed up", &counts, SPAN(""), json);
    return EXIT_SUCCESS;
}

int backup_command(int argc, char **argv)
{
    struct config_source source = {0};
    bool json = false;
    const struct flag flags[] = {SETTINGS_FLAGS(&source), {"json", 0, NULL, "print JSON", .on = &json}, {0}};
    const struct syntax syntax = {
        .usage = "backup [OPTIONS] FILE",
        .about = "Writes everything that a gateway or a fleet has stored to FILE, whether or not it is\n"
                 "running. With -, it writes to standard output.",
        .flags = flags,
        .least = 1,
        .most = 1,
        .epilogue = "Example:\n  weir backup -c weir.yaml weir.backup",
    };
    const char *path = args_parse(&syntax, argc, argv).at[0];
    if (strcmp(path, "-") == 0 && isatty(STDOUT_FILENO))
        return cli_fail(EXIT_MISTAKE, "a terminal would garble the backup; redirect the output, and give "
                                      "docker or kubectl exec no -t");
    struct config *config = settings_load(&source);
    const int status = back_up(config, path, json);
    config_free(config);
    return status;
}

int restore_command(int argc, char **argv)
{
    struct config_source source = {0};
    bool json = false, replaces = false;
    const struct flag flags[] = {
        SETTINGS_FLAGS(&source),
        {"replace", 0, NULL, "go ahead if the store has data, and keep that in data_dir", .on = &replaces},
        {"json", 0, NULL, "print JSON", .on = &json},
        {0},
    };
    const struct syntax syntax = {
        .usage = "restore [OPTIONS] FILE",
        .about = "Fills an empty store, embedded or shared, from a FILE that weir backup wrote. With -, it\n"
                 "reads standard input. Stop every gateway that uses the store first.",
        .flags = flags,
        .least = 1,
        .most = 1,
        .epilogue = "Example:\n  weir restore -c weir.yaml weir.backup",
    };
    const char *path = args_parse(&syntax, argc, argv).at[0];
    struct config *config = settings_load(&source);
    struct restored restored = {0};
    struct error error;
    const bool ok = backup_restore(config, path, replaces, &restored, &error);
    if (ok)
        print_counts("Restored", &restored.counts, buf_span(&restored.replaced), json);
    buf_fini(&restored.replaced);
    config_free(config);
    return ok ? EXIT_SUCCESS : cli_fail(EXIT_FAILURE, "%s", error.text);
}

static int copy(const struct config *config, bool json)
{
    struct error error;
    struct part_counts added;
    if (config->store.kind == STORE_EMBEDDED)
        return cli_fail(EXIT_MISTAKE, "there is no shared store to copy to; add \"store: redis://HOST\" to "
                                      "the file, and name the file with -c");
    if (!backup_copy(config, &added, &error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    print_counts("Added to the shared store", &added, SPAN(""), json);
    return EXIT_SUCCESS;
}

int store_command(int argc, char **argv)
{
    struct config_source source = {0};
    bool json = false;
    const struct flag flags[] = {SETTINGS_FLAGS(&source), {"json", 0, NULL, "print JSON", .on = &json}, {0}};
    const struct syntax syntax = {
        .usage = "store [OPTIONS] copy",
        .about = "Copies all that a single gateway has stored from its data_dir into the shared store that\n"
                 "the file names.",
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
