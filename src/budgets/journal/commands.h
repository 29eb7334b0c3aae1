/* Resets and lifted bans from the command line. Only a gateway writes budgets, so they are queued in
 * data_dir/budgets.orders for the gateway that is running, or else the next to start. */
#pragma once

#include "budgets/journal/journal.h"

/* For the command line. These wait up to two seconds for a running gateway to carry the command out. */
bool commands_reset(const struct folder *folder, struct span subject, struct error *error);
bool commands_lift(const struct folder *folder, uint64_t subject, struct error *error);

/* Reads the commands that have yet to be carried out; a running gateway saves first. Load the journal after
 * this, since a command that is gone has been saved. */
bool commands_waiting(const struct folder *folder, struct buf *text, struct error *error);

/* The saved bans as they will be once every command is carried out. */
struct weir_limiter *commands_preview_bans(const struct folder *folder, struct error *error);

/* For the gateway. Opens the file, with a lock that tells commands that a gateway is running. Or -1. */
int commands_watch(const struct folder *folder);

/* Carries out any commands. If it returns true, save and then call commands_done. */
bool commands_run(int fd, struct weir_limiter *limiter);
void commands_done(int fd);

/* Carries out the commands in `text`, and passes over lines that are not commands. */
void commands_apply(struct span text, struct weir_limiter *limiter);
