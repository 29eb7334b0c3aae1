/* Sets the process's clocks (base/clock.h) as store/clock_state.h decides, and keeps that state in
 * data_dir/clock. Budgets, saved replies, usage and the expiry of keys all run on those clocks. */
#pragma once

#include "store/store.h"

struct clock_watcher;

/* For the gateway that holds `data_dir`, before it loads anything. A missing or damaged file is no failure.
 * With a `shared` store, steady time never jumps after this returns: the fleet would take a jump for a step
 * of the store's clock. */
struct clock_watcher *clock_watcher_new(const char *data_dir, bool shared, struct error *error);

/* Starts watching the system clock. `store` outlives the watcher. */
bool clock_watcher_start(struct clock_watcher *watcher, struct store *store, struct error *error);

/* Accepts NULL. The clocks run on as they were last set. */
void clock_watcher_free(struct clock_watcher *watcher);

/* For a command: sets the clocks to a gateway's, if one has run in `data_dir`. Writes nothing. */
void clock_watcher_consult(const char *data_dir);
