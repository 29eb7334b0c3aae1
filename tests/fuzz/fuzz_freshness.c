/* One head, as both a request and a stored response. */
#include <assert.h>

#include "base/clock.h"
#include "client/freshness.h"
#include "client/identity.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct header_block headers = {0}, stored = {0};
    const uint64_t now_ns = UINT64_C(1800000437000000000);
    if (header_block_assign(&headers, (struct span){(const char *)data, size})) {
        const struct http_head *head = &headers.head;
        identity_of(SPAN("http://a:80"), head);
        freshness_applies(head);
        freshness_demands_check(head);
        freshness_put_head(&stored.text, &headers, NULL);
        const bool indexed = header_block_index(&stored);
        assert(indexed && !http_has(&stored.head, FIELD_SET_COOKIE));
        assert(!freshness_storable(head) || freshness_storable(&stored.head));
        assert(freshness_holds(head, now_ns, now_ns) == freshness_holds(&stored.head, now_ns, now_ns));
        buf_clear(&stored.text);
        freshness_put_aged_head(&stored.text, &headers, now_ns, now_ns + NS_PER_S);
    }
    header_block_fini(&headers);
    header_block_fini(&stored);
    return 0;
}
