/* The additions that a shared store had not taken when the gateway stopped. They wait in a file of data_dir.
 * Trouble with it is logged, and leaves their overage at the estimate. */
#pragma once

#include "gateway/addition.h"

/* Saves those of the additions that have an estimate. All their parts must be added. */
void unsent_save(const char *data_dir, const struct keyring *keyring, struct list *additions);

/* Moves them from the file to the end of `additions`, in the order that they were saved. */
void unsent_take(const char *data_dir, struct weir_limiter *limiter, struct list *additions);
