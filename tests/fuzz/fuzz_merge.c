/* An upstream's response head, merged with our budget fields. What comes out must be fit to send. */
#include "policy/merge.h"

#include <assert.h>

#include "base/clock.h"
#include "client/header_block.h"
#include "config/config.h"
#include "fuzz.h"
#include "http/structured.h"

static void check_lines(struct span lines)
{
    unsigned remainders = 0;
    for (struct span name, value; http_next_line(&lines, &name, &value);) {
        const enum http_field_id id = http_field_id(name);
        uint64_t left;
        assert(http_is_token(name) && http_is_value(value));
        assert(!(FIELD_BIT(id) & IETF_FIELDS) || sf_valid(value, SF_LIST));
        if (id == FIELD_X_RATELIMIT_REMAINING) {
            assert(span_to_u64(value, &left) && left <= 50);
            remainders++;
        }
    }
    assert(remainders == 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct header_block headers = {0};
    struct buf fields = {0};
    if (header_block_assign(&headers, (struct span){(const char *)data, size})) {
        const struct weir_time now = {NS_PER_S, 1800000437 * NS_PER_S};
        const struct merge_input input = {
            .response = &headers.head,
            .now_ns = now.wall_ns,
            .families = HEADERS_X_RATELIMIT | HEADERS_IETF,
            .outcome = &(struct weir_outcome){.limit = 100, .remaining = 50, .reset_ns = NS_PER_S},
            .window_s = 3600,
            .decided_at = now,
        };
        buf_add(&fields, SPAN("RateLimit-Policy: \"hour\";q=100;w=3600\r\nRateLimit: \"hour\";r=50;t=1\r\n"));
        merge_budgets(&fields, &input);
        check_lines(buf_span(&fields));
    }
    buf_fini(&fields);
    header_block_fini(&headers);
    return 0;
}
