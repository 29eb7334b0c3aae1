/* Text as a line of --requests, as a page with its --next, as a result's body, and as a line of -v. */
#include <assert.h>

#include "cli/fetch/json_path.h"
#include "cli/fetch/pages.h"
#include "cli/fetch/results.h"
#include "cli/fetch/verbose.h"
#include "fuzz.h"

static void read_as_line(struct span text)
{
    struct entry entry = {0};
    struct error error;
    struct weir_header headers[MOST_ENTRY_HEADERS];
    if (entry_parse(&entry, text, SPAN("https://a.test/v1"), SPAN("a=b"), &error)) {
        const struct weir_request request = entry_request(&entry, &(struct weir_request){0}, headers);
        assert(strlen(request.url) == entry.url.len);
        for (size_t i = 0; i < request.header_count; i++)
            assert(http_is_token(span_of(headers[i].name)) && http_is_value(span_of(headers[i].value)));
    }
    buf_fini(&entry.text);
}

static void read_as_page(struct span text)
{
    char next[64] = "";
    put_span(next, span_take(span_cut(&text, '\n'), sizeof next - 1));
    struct paging paging;
    struct page page;
    struct error error;
    struct buf url = {0}, body = {0};
    if (paging_parse(&paging, next, ".data", &error) && page_read(&page, &paging, text, false, &error)) {
        page_put_items(&page, &url);
        buf_clear(&url);
        if (page.next.len)
            page_put_next(&page, &paging, SPAN("https://a.test/?a=b"), text, &url, &body);
    }
    buf_fini(&url);
    buf_fini(&body);
}

static void write_as_result(struct span text)
{
    struct http_field field;
    struct http_head head = {.fields = &field};
    struct buf line = {0};
    http_add_field(&head, SPAN("Content-Type"), SPAN("application/json"));
    result_put(&line, &(struct result){&(struct entry){0}, SPAN("1"), 200, 1, &head, .body = text});
    assert(json_valid(buf_span(&line), 0) && memchr(line.ptr, '\n', line.len) == line.ptr + line.len - 1);
    verbose_put_hiding(&line, text);
    buf_fini(&line);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span text = {(const char *)data, size};
    read_as_line(text);
    read_as_page(text);
    write_as_result(text);
    return 0;
}
