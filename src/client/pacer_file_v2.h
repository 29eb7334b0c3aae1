/* Reads the budgets that release 0.2 left, so that an upgrade ends no pause early. */
#pragma once

#include "base/digest.h"

#define PACER_FILE_V2_NAME "budgets.v2"

/* The monotonic time until which that file has anything of an identity's spent or paused; or 0. */
uint64_t pacer_file_v2_held_until(int fd, struct span boot, const struct digest *identity);
