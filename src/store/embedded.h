/* The embedded backend: a file or two for each base, in data_dir. */
#pragma once

#include "store/store.h"

/* data_dir must exist, and a gateway must hold its lock. */
struct store *store_open_embedded(const struct config *config, enum store_role role, struct error *error);
