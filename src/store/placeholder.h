/* What databases, spreadsheets and programs export in place of a value that they lack or keep back. */
#pragma once

#include "base/span.h"

/* No value: NULL, \N, (none), #N/A, a dash, the nil UUID, or nothing. */
bool is_placeholder(struct span text);

/* Part of a value: j***@example.com, ab12..., REDACTED. */
bool is_masked(struct span text);

/* These two could be an account's name, but no secret. */

/* false, 0, changeme, YOUR_API_KEY, ${API_KEY}. */
bool is_secret_placeholder(struct span text);

/* sk_live_xxxxab12, or a password hash. */
bool is_masked_secret(struct span text);

/* A time that was never set: 0, -1, 0000-00-00, or Go's and .NET's 0001-01-01. */
bool is_zero_time(struct span text);
