/* Decides who may use the admin API. */
#pragma once

#include "admin/state.h"

/* The digest of the token under `config`, for which it reads or makes the file once. */
bool auth_token_digest(struct admin *admin, const struct config *config, struct digest *token,
                       struct error *error);

/* Calls `passed`, now or later, or turns the request away. */
void auth_require_token(struct admin *admin, const struct config *config, struct exchange *exchange,
                        void (*passed)(struct exchange *exchange));
