#include "usage/bucket_sort.h"

void bucket_sort_fini(struct bucket_sort *order)
{
    for (size_t i = 0; i < COUNT_OF(order->classes); i++)
        buf_fini(&order->classes[i]);
}

void bucket_sort_add(struct bucket_sort *order, uint32_t number, uint64_t weight)
{
    struct buf *numbers = &order->classes[__builtin_clz((uint32_t)MIN(weight, UINT32_MAX) | 1)];
    buf_add(numbers, (struct span){(const char *)&number, sizeof number});
    order->failed |= numbers->failed;
}

bool bucket_sort_next(struct bucket_sort *order, uint32_t *number)
{
    for (; order->current < COUNT_OF(order->classes); order->current++, order->position = 0) {
        const struct buf *numbers = &order->classes[order->current];
        if (order->position < numbers->len) {
            memcpy(number, numbers->ptr + order->position, sizeof *number);
            order->position += sizeof *number;
            return true;
        }
    }
    return false;
}
