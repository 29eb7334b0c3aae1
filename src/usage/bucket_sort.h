/* Orders numbered things from the heaviest down, to within a factor of two, in linear time. */
#pragma once

#include "base/buf.h"

/* All zeroes is an empty one. */
struct bucket_sort {
    struct buf classes[32];   /* of numbers, by the leading zeroes of their weights */
    size_t current, position; /* of the next to yield */
    bool failed;              /* memory ran out while adding */
};

void bucket_sort_fini(struct bucket_sort *order);
void bucket_sort_add(struct bucket_sort *order, uint32_t number, uint64_t weight);

bool bucket_sort_next(struct bucket_sort *order, uint32_t *number);
