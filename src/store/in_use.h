/* A note in data_dir of which kind of store its gateway uses. A command that opened the other kind would
 * succeed on data that no gateway reads. */
#pragma once

#include "base/error.h"

struct config;

/* Notes that the gateway uses the store of `config`. The caller holds data_dir. A failure is logged. */
void store_note_use(const struct config *config);

/* For a command. False if the gateway of its data_dir uses another kind of store. */
bool store_check_use(const struct config *config, struct error *error);
