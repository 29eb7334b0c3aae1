#include "base/hash.h"

#include "base/digest.h"

uint64_t hash_seed;

__attribute__((constructor)) static void choose_seed(void)
{
    random_fill(&hash_seed, sizeof hash_seed);
}
