/* Gives a blank record to each account that only tokens name, since nothing else would list it. Workers leave
 * the name in a slot, and a thread stores what has gathered. A name that finds no slot comes again with the
 * account's next request. */
#pragma once

#include "keys/keyring.h"

enum { NEW_ACCOUNTS_MOST = 1 << 22 }; /* with this many records, no more are added so */

struct new_accounts;

/* NULL without memory or a thread. */
struct new_accounts *new_accounts_new(struct key_store *store, struct keyring *keyring);
void new_accounts_free(struct new_accounts *accounts);

/* Safe from any thread, and never blocks. */
void new_accounts_note(struct new_accounts *accounts, struct span name);
