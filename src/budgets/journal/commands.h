/* Commands from the command line, in data_dir/budgets.orders. Only a gateway writes budgets, so a command
 * leaves its order here. A running gateway carries it out and empties the file; otherwise the next one to
 * start does. */
#pragma once

#include "budgets/journal/journal.h"

/* For a command. When a gateway is running these wait until it has obeyed, for two seconds at most. */
bool commands_reset(const struct folder *folder, struct span subject, struct error *error);
bool commands_lift(const struct folder *folder, uint64_t subject, struct error *error);

/* The saved budgets as they will be once every order is carried out; a running gateway saves first. */
struct weir_limiter *commands_preview(const struct folder *folder, enum journal_purpose purpose,
                                      struct error *error);

/* For the gateway. Opens the file and shows commands that it is being watched, until it is closed. Or -1. */
int commands_watch(const struct folder *folder);

/* Carries out any commands. If it returns true, save and then call commands_done. */
bool commands_run(int fd, struct weir_limiter *limiter);
void commands_done(int fd);

/* Carries out the commands in `text`, and passes over lines that are not commands. */
void commands_apply(struct span text, struct weir_limiter *limiter);
