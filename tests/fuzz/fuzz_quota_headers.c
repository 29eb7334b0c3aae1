/* Response heads, separated by NULs, through the dialect readers and into one pacer. */
#include <assert.h>

#include "client/header_block.h"
#include "client/pacer.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pacer pacer = {0};
    struct header_block headers = {0};
    uint64_t now_ns = NS_PER_S;
    for (struct span rest = {(const char *)data, size};
         rest.len && header_block_assign(&headers, span_cut(&rest, '\0'));) {
        const struct span path = header_block_status_line(&headers);
        const struct route_label label = route_label_of(SPAN("GET"), path, SPAN(""));
        const struct ask ask = {.terms = &(struct terms){0}};
        struct ticket ticket = {.demand = {route_key_of(SPAN("GET"), path, SPAN("")), size % 3 * 500, 100}};
        for (struct delay delay; (delay = pacer_acquire(&pacer, &ticket, &ask, now_ns)).ns;) {
            assert(delay.ns <= LONGEST_WAIT_NS + NS_PER_S);
            now_ns += delay.ns;
        }
        struct attempt_result result;
        attempt_read(&result, &headers.head, rest, 1800000437 * NS_PER_S);
        const struct weir_allowance allowance = quota_headers_allowance(&result.quotas);
        assert(allowance.limit >= UNKNOWN && allowance.remaining >= UNKNOWN);
        assert(allowance.reset_ns >= UNKNOWN && allowance.reset_ns <= LONGEST_DELAY_NS);
        assert(result.wait_ns <= (uint64_t)LONGEST_DELAY_NS);
        pacer_observe(&pacer, &ticket, &label, &result, now_ns += NS_PER_MS);
    }
    header_block_fini(&headers);
    return 0;
}
