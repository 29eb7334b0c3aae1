/* The names of subjects, such as user:Bo%20Li@login.example.com, however a person spells them. */
#pragma once

#include "base/buf.h"

/* Adds the SUBJECT of user:SUBJECT@ISSUER, given the token's claim. */
void subject_add_user(struct buf *out, struct span claim);

/* Whether it starts with KIND: and goes on. */
bool subject_has_kind(struct span name);

/* Adds the name that budgets, bans, usage and statements have for what a person typed. Any byte of a value
 * may be percent-encoded, in either letter case, or not at all. What has no kind stays as it is, and so does
 * a decision's subject, whose name is never encoded. */
void subject_add_typed(struct buf *out, struct span typed);

/* Whether that gives `name`. */
bool subject_is_spelled(struct span name, struct span typed);

/* As subject_add_typed, for a piece of a value. */
void subject_add_typed_piece(struct buf *out, struct span typed);

/* Whether it has several parts, as in "ip:192.0.2.1 key:k_...". */
bool subject_is_combination(struct span name);
