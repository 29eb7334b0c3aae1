/* A list of URLs for --input, each of which is then rewritten as `weir pace` would. */
#include <assert.h>

#include "cli/fetch/urls.h"
#include "fuzz.h"
#include "pace/rewrite.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct urls urls = {0};
    struct buf lines = {0};
    struct error error;
    struct url upstream;
    struct url_reader reader = {.csv = size % 2};
    for (struct span rest = {(const char *)data, size}, url; rest.len;)
        if (url_reader_take(&reader, span_cut(&rest, '\n'), &url, &error) && url.len)
            urls_add(&urls, url);
    url_reader_fini(&reader);
    url_init(&upstream, NULL, SPAN("https://a.test/v1"), &error);
    for (size_t i = 0; i < urls.count; i++) {
        const struct span url = span_of(urls_take(&urls));
        assert(!urls_fault(url));
        struct http_field field;
        struct http_head response = {.fields = &field};
        http_add_field(&response, SPAN("Location"), url);
        buf_clear(&lines);
        rewrite_fields(&lines, &response,
                       &(struct rewrite){&upstream, SPAN("/v1"), SPAN("/x"), .authority = SPAN("here")});
        assert(memchr(lines.ptr, '\n', lines.len) == lines.ptr + lines.len - 1);
    }
    assert(urls.taken_bytes == urls.packed.len);
    url_fini(&upstream);
    urls_fini(&urls);
    buf_fini(&lines);
    return 0;
}
