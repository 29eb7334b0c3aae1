/* The program that `weir pace -- COMMAND` runs. There is one at most. */
#pragma once

#include "base/error.h"
#include "base/span.h"

enum { MOST_VARIABLES = 64 };

struct child {
    char **argv;
    /* Each is given the proxy's URL, and then its `path` if that is not empty. */
    struct variable {
        struct span name, path;
    } variables[MOST_VARIABLES];
    size_t variable_count;

    /* How it ended: by a signal, or with a status. As in a shell, 126 and 127 mean that it could not start.
     */
    int signal, status;
};

/* From now on, signals that are sent to this process go to the child. */
bool child_start(struct child *child, const char *address, struct span token, struct error *error);

/* Call it on SIGCHLD. */
bool child_has_ended(struct child *child);

/* Ends this process by the signal that ended the child, if one did. Otherwise returns its status. */
int child_pass_on_end(const struct child *child);
