/* How many processors the process can keep busy. */
#pragma once

#include <stdint.h>

/* Those that it may run on, or fewer under a CPU quota. It is worked out once, and is at least 1. */
uint32_t processors_available(void);

/* The tightest CPU quota of the process's control group and the groups above it, rounded up to whole
 * processors; UINT32_MAX if there is none. `root` goes before every path, and is "" outside tests. */
uint32_t processors_quota(const char *root);
