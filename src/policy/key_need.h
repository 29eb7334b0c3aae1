/* What a request stands to lose by a change that the keyring has not read, and so how long it waits. */
#pragma once

#include "keys/keyring.h"

enum key_need {
    KEY_NEED_ATTRS,     /* its keys are known, and go on working if the store is slow or down */
    KEY_NEED_LOOKUP,    /* so does a credential that is no key, but that may be among those being loaded */
    KEY_NEED_CERTAINTY, /* it would be refused without an answer */
};

/* False while the store is slow or down, for a request that can do without it. */
static inline bool key_wait_is_useful(const struct keyring *keyring, enum key_need need)
{
    return need == KEY_NEED_CERTAINTY || (need == KEY_NEED_LOOKUP && keyring_is_loading(keyring)) ||
           !keyring_is_lagging(keyring);
}
