/* How a command reads statements: with what running gateways have finished, and what waits in the spool. */
#pragma once

#include "statements/cycle.h"

struct command_statements {
    struct cycle_source source;
    struct store *store;
    bool has_waited;
};

/* `statements` must not move while the source is in use. */
const struct cycle_source *command_statements_init(struct command_statements *statements,
                                                   const struct config *config, struct store *store);
