/* What `weir key` and `weir account` share: actions on the records in the store. Standard output has the
 * result alone, so that a script can take it; remarks go to standard error. */
#pragma once

#include <jansson.h>

#include "audit/entry.h"
#include "cli/settings.h"
#include "keys/ops.h"

/* One run of the command: what was asked, and what it works with. */
struct run {
    struct config_source source;
    bool json;
    const char *operand;
    const char *limits[2 * KEY_OVERRIDES_MOST];
    size_t limit_count;
    struct key_query query;

    struct config *config;
    struct store *store;
    json_t *result;
    struct audit_entry audit; /* an action that changes something begins it */
    struct error error;
};

/* The flags of every action, and the end of its list. */
/* clang-format off */
#define RUN_FLAGS(run) SETTINGS_FLAGS(&(run)->source), {"json", 0, NULL, "print JSON", .on = &(run)->json}, {0}
/* clang-format on */

struct action {
    const char *name, *usage, *about;
    enum key_result (*perform)(struct run *run);
    enum audit_action change; /* AUDIT_NONE if it only reads */
    bool has_operand;
    unsigned flags; /* which of the command's lists */
    const char *epilogue;
};

struct record_command {
    const char *name, *about, *footnote;
    const struct action *actions;
    size_t action_count;
    const struct flag *const *flags; /* their context is the run */
};

/* Returns the exit status. */
int run_command(const struct record_command *command, struct run *run, int argc, char **argv);

/* For --limit. */
void run_add_limit(void *context, const char *value);

/* With no -c the tiers are the built-in ones. A record in one that the gateway's own file lacks would make
 * its next reload or start fail. `tier` may be NULL. */
bool run_gateway_lacks(struct run *run, const struct tier *tier);

struct detail {
    const char *field, *label;
};

/* If `result` is KEY_OK, prints the run's, as JSON or with a line for each of `details`, which end with one
 * that has no field. Returns `result`. */
enum key_result run_print(const struct run *run, const struct detail *details, enum key_result result);
