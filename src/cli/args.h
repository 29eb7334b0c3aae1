/* Command lines, described once for both parsing and --help. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

/* 1 is for anything that fails at run time; 2 is for a mistake in a command line or a file. */
enum { EXIT_MISTAKE = 2 };

/* Sets one of `on`, `text` and `each`. */
struct flag {
    const char *name;
    char letter;       /* or 0 */
    const char *value; /* what the help calls its value; NULL for a switch */
    const char *help;
    bool *on;
    const char **text;                              /* a second, different value is a mistake */
    void (*each)(void *context, const char *value); /* for a flag that may repeat */
    void *context;                                  /* for `each`, in place of the syntax's */
};

struct syntax {
    const char *usage; /* after "weir ": "key show ID" */
    const char *about;
    const struct flag *flags; /* ends with one that has no name; or NULL */
    int least, most;          /* operands */
    const char *epilogue;     /* examples, exit codes; or NULL */
    void *context;
};

struct operands {
    char **at;
    int count;
};

/* Fills in the flags and returns the rest. Exits with 0 after --help, and with 2 after naming a mistake. */
struct operands args_parse(const struct syntax *syntax, int argc, char **argv);

/* Prints "weir: ..." on standard error and returns `status`. */
int cli_fail(int status, const char *format, ...) PRINTF_LIKE(2, 3);
