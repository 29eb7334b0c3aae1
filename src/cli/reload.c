#include <stdio.h>

#include "cli/commands.h"
#include "cli/settings.h"
#include "gateway/control.h"

int reload_command(int argc, char **argv)
{
    struct config_source source = {0};
    const struct flag flags[] = {SETTINGS_FLAGS(&source), {0}};
    const struct syntax syntax = {
        .usage = "reload [-c FILE]",
        .about =
            "Has the running gateway read its file, certificates and logs again, and waits until it has.\n"
            "No request is dropped and no budget reset. After a mistake the old settings stay in force.",
        .flags = flags,
    };
    args_parse(&syntax, argc, argv);
    struct config *config = settings_load(&source);
    struct error error;
    const enum control_result result = control_reload(config->data_dir, &error);
    config_free(config);
    if (result != CONTROL_DONE)
        return cli_fail(result == CONTROL_REFUSED ? EXIT_MISTAKE : 1, "%s", error.text);
    puts(*error.text ? error.text : "Reloaded."); /* it may have succeeded with a remark */
    return 0;
}
