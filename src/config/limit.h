/* The rules of a single limit that both a file and a key's override follow. */
#pragma once

#include "config/config.h"

/* What `limit` would allow at another rate. A burst that was given stays, and so does a queue. */
struct allowance limit_at_rate(const struct limit *limit, struct allowance before, struct rate rate);

/* NULL, or constant text that says why the limiter cannot enforce this. */
const char *limit_fault(const struct limit *limit, const struct allowance *allowance);

/* The setting for `allowance.size`: "burst", "queue", or NULL for a kind that has neither. */
const char *limit_size_name(const struct limit *limit);

/* How many units past its count `over` admits. */
uint64_t limit_extra(const struct limit *limit, const struct allowance *allowance);

/* Whether its windows follow the billing day and the time zone of the caller's account. */
bool limit_follows_account(const struct limit *limit);

/* The highest cost that a request may have and still pass. */
uint64_t limit_highest_cost(const struct limit *limit, const struct allowance *allowance);

bool limit_is_per(const struct limit *limit, enum per_kind kind);

bool allowance_same(const struct allowance *a, const struct allowance *b);

/* Whether the two say the same, whatever their names. */
bool limit_same(const struct limit *a, const struct limit *b, size_t tier_count);
