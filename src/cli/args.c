#include "cli/args.h"

#include <assert.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FLAGS = 64, FIRST_LONG = 256, HELP = FIRST_LONG + MOST_FLAGS };

int cli_fail(int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("weir: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    return status;
}

static void print_flag(const struct flag *flag)
{
    char names[64];
    snprintf(names, sizeof names, "--%s %s", flag->name, flag->value ? flag->value : "");
    if (flag->letter)
        printf("  -%c, %-24s %s\n", flag->letter, names, flag->help);
    else
        printf("      %-24s %s\n", names, flag->help);
}

static _Noreturn void help(const struct syntax *syntax)
{
    printf("Usage: weir %s\n\n%s\n\nOptions:\n", syntax->usage, syntax->about);
    for (const struct flag *flag = syntax->flags; flag && flag->name; flag++)
        print_flag(flag);
    print_flag(&(struct flag){.name = "help", .letter = 'h', .help = "show this help"});
    if (syntax->epilogue)
        printf("\n%s\n", syntax->epilogue);
    exit(0);
}

static _Noreturn void mistake(const struct syntax *syntax, const char *what, const char *word)
{
    /* A value after "=" may be a secret. */
    exit(cli_fail(EXIT_MISTAKE, "%s%.*s\nUsage: weir %s (--help lists the options)", what,
                  (int)strcspn(word, "="), word, syntax->usage));
}

/* `seen` marks the flags that have had a value. */
static void apply(const struct syntax *syntax, int code, bool seen[MOST_FLAGS])
{
    const struct flag *flag = syntax->flags;
    assert(flag);
    while (code != flag->letter && code != FIRST_LONG + (flag - syntax->flags))
        flag++;
    if (flag->text && seen[flag - syntax->flags] && strcmp(*flag->text, optarg) != 0)
        mistake(syntax, "only one value may be given for --", flag->name);
    seen[flag - syntax->flags] = true;
    if (flag->on)
        *flag->on = true;
    else if (flag->text)
        *flag->text = optarg;
    else
        flag->each(flag->context ? flag->context : syntax->context, optarg);
}

struct operands args_parse(const struct syntax *syntax, int argc, char **argv)
{
    struct option options[MOST_FLAGS + 2] = {{"help", no_argument, NULL, HELP}};
    char letters[2 * MOST_FLAGS + 3] = ":h", *end = letters + 2;
    for (int i = 0; syntax->flags && syntax->flags[i].name; i++) {
        const struct flag *flag = &syntax->flags[i];
        assert(i < MOST_FLAGS);
        options[i + 1] = (struct option){flag->name, flag->value != NULL, NULL, FIRST_LONG + i};
        if (flag->letter)
            *end++ = flag->letter;
        if (flag->letter && flag->value)
            *end++ = ':';
    }

    bool seen[MOST_FLAGS] = {0};
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        const char letter[] = {'-', (char)optopt, '\0'};
        if (code == 'h' || code == HELP)
            help(syntax);
        if (code == '?')
            mistake(syntax, "unknown option ", optopt > 0 && optopt < FIRST_LONG ? letter : argv[optind - 1]);
        if (code == ':')
            mistake(syntax, "a value must follow ", argv[optind - 1]);
        apply(syntax, code, seen);
    }

    const struct operands operands = {argv + optind, argc - optind};
    if (operands.count < syntax->least)
        mistake(syntax, "an argument is missing", "");
    if (operands.count > syntax->most)
        mistake(syntax, "unexpected argument ", operands.at[syntax->most]);
    return operands;
}
