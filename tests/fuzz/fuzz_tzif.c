#include <assert.h>
#include <stdlib.h>

#include "fuzz.h"
#include "limiter/calendar.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct time_zone *zone = tzif_parse((struct span){(const char *)data, size});
    const struct weir_limit month = {.months = 1, .period_ns = WEIR_SECOND * 86400 * 30};
    for (uint64_t wall_s = 1000000000; zone && wall_s < 3000000000; wall_s += 99999989)
        assert(calendar_window_end((struct calendar){zone, 31}, &month, wall_s * WEIR_SECOND) >
               wall_s * WEIR_SECOND);
    free(zone);
    return 0;
}
