/* What databases, spreadsheets and programs export in place of a value that they lack or keep back. */
#pragma once

#include "base/span.h"

/* No value: NULL, \N, (none), #N/A, a dash, the nil UUID, or nothing. */
bool is_placeholder(struct span text);

/* Part of a value: j***@example.com, ab12..., REDACTED. */
bool is_masked(struct span text);

/* These two could be an account's name, but no secret. */

/* 0, changeme, YOUR_API_KEY, ${API_KEY}, sk_live_undefined. `text` is not empty. */
bool is_secret_placeholder(struct span text);

/* A mask, or a password hash. A secret that was drawn from an alphabet with symbols has ** or ... in it by
 * chance, so with `symbols_expected` those are not enough. */
bool is_masked_secret(struct span text, bool symbols_expected);

/* Two signs of such an alphabet. The first looks for symbols that no mask has. The second looks for those
 * that masks have, and is for a secret that is known to be no mask. */
bool is_like_password(struct span text);
bool has_mask_symbol(struct span text);

/* A time that was never set: 0, -1, 0000-00-00, or Go's and .NET's 0001-01-01. */
bool is_zero_time(struct span text);
