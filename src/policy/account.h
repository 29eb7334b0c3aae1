/* What an account's record means for a principal. */
#pragma once

#include "config/limit.h"
#include "keys/keyring.h"
#include "policy/caller.h"

#define ACCOUNT_SUSPENDED "This account is suspended. Ask the API's operator why."

/* Finds the record of the principal's account, whose tier replaces the principal's. */
static inline void principal_join_account(struct principal *principal, const struct config *config,
                                          const struct keyring *keyring)
{
    if (!principal->account.len || !keyring)
        return;
    principal->account_record = keyring_find_account(keyring, principal->account);
    if (!principal->account_record || !principal->account_record->tier.len)
        return;
    const struct tier *tier = config_tier(config, principal->account_record->tier);
    if (tier)
        principal->tier = tier;
}

/* A user whose token names no account. A key that has none is counted by its address. */
static inline bool principal_is_own_account(const struct principal *principal)
{
    return principal->kind == PRINCIPAL_USER && principal->account.len == 0;
}

static inline bool principal_is_suspended(const struct principal *principal)
{
    return principal->account_record && principal->account_record->suspended;
}

/* Whether some rate of its may be other than its tier's. */
static inline bool principal_has_overrides(const struct principal *principal)
{
    return principal->override_count ||
           (principal->account_record && principal->account_record->override_count);
}

static inline uint32_t principal_account_resets(const struct principal *principal)
{
    return principal->account_record ? principal->account_record->resets : 0;
}
