/* libFuzzer's entry point, which each target defines. Hashes get fixed seeds, so that an input takes the same
 * path in every process. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerInitialize(int *argc, char ***argv);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    hash_seed = 1;
    return 0;
}

/* A limiter's seed comes from here. */
int getentropy(void *buffer, size_t length)
{
    memset(buffer, 1, length);
    return 0;
}
