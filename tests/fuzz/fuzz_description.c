/* In every style, a question to /forward-auth is either refused, or describes a request that routes can read.
 */
#include <assert.h>

#include "fuzz.h"
#include "fuzz_request.h"
#include "policy/description.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (enum forward_auth style = FORWARD_AUTH_X_FORWARDED; style <= FORWARD_AUTH_ENVOY; style++) {
        struct fuzz_request request;
        const struct http_head *head = &request.head;
        const char *missing = NULL;
        fuzz_request_read(&request, (struct span){(const char *)data, size});
        if (description_read(&request.head, style, &missing))
            continue;
        assert(!missing && http_is_token(head->method_text));
        assert(span_starts(head->path, SPAN("/")) || span_equal(head->path, SPAN("*")));
        assert(style != FORWARD_AUTH_INGRESS_NGINX || http_is_authority(head->authority));
    }
    return 0;
}
