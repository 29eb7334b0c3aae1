#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/args.h"
#include "cli/commands.h"

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
#define X(name, summary) {#name, summary, name##_command},
    COMMANDS(X)
#undef X
};

int version_command(int argc, char **argv)
{
    args_parse(&(struct syntax){.usage = "version", .about = "Prints the version."}, argc, argv);
    puts("weir " WEIR_VERSION);
    return 0;
}

static void list_commands(FILE *out)
{
    fputs("Weir: API rate limiting for both ends of the wire.\n\nUsage: weir COMMAND [OPTIONS]\n\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-10s %s\n", commands[i].name, commands[i].summary);
    fputs("\nweir COMMAND --help describes a command.\n", out);
}

static int run(const struct command *command, int argc, char **argv)
{
    const int status = command->run(argc, argv);
    if (status == 0 && (fflush(stdout) != 0 || ferror(stdout)))
        return cli_fail(1, "done, but the result could not be printed: %s", strerror(errno));
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        list_commands(stderr);
        return EXIT_MISTAKE;
    }
    const char *name = strcmp(argv[1], "--version") == 0 ? "version" : argv[1];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        list_commands(stdout);
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return run(&commands[i], argc - 1, argv + 1);
    return cli_fail(EXIT_MISTAKE, "unknown command \"%s\"; weir --help lists them", name);
}
