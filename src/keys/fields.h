/* The rules for what a key may hold, shared by creating, changing and importing. */
#pragma once

#include "keys/key.h"

/* An account or a name, which `what` calls it. The error does not quote it. */
bool key_check_text(const char *what, struct span text, struct error *error);

/* Appends the scopes in `text`, which spaces or commas separate, as a key holds them. The error does not
 * quote them. */
bool key_parse_scopes(struct span text, struct buf *out, struct error *error);

/* A duration from `now_ns`, a date or a time (in UTC, unless it has a zone), a Unix time, or "never", which
 * gives 0. Spellings such as "31 Dec 2030" work too, but not "03/04/2030", which has two readings. The error
 * does not quote it. */
bool key_parse_expiry(struct span text, uint64_t now_ns, uint64_t *expires_s, struct error *error);

/* Ends an error about a tier with the ones that there are. Is false. */
bool key_name_tiers(const struct config *config, struct error *error);

/* The first of `count` consecutive new ids. Among 2^63, those of separate gateways do not meet. */
bool key_new_ids(size_t count, uint64_t *first, struct error *error);
