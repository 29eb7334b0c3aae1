/* Bans as the API and `weir ban` show them. Both calls block. */
#pragma once

#include <jansson.h>

#include "budgets/budgets.h"

/* An object with up to `most` of them as `bans`, and their `total`; or NULL. */
json_t *bans_list(struct budgets *budgets, size_t most, struct error *error);

/* Lifts the bans of a subject that is named as the list shows it, with or without its kind. */
bool bans_lift(struct budgets *budgets, struct span shown, size_t *lifted, struct error *error);
