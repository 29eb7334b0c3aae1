/* Whatever a caller sends becomes one line that Jansson reads back unchanged. */
#include <assert.h>
#include <jansson.h>

#include "base/json_writer.h"
#include "fuzz.h"
#include "policy/redact.h"
#include "usage/text.h"

static void check(struct buf *text)
{
    struct buf quoted = {0};
    json_quote(&quoted, buf_span(text));
    json_t *json = json_loadb(quoted.ptr, quoted.len, JSON_DECODE_ANY, NULL);
    assert(span_equal(span_of(json_string_value(json)), buf_span(text)));
    assert(json);
    json_decref(json);
    buf_fini(&quoted);
    buf_fini(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct redactor redactor;
    struct buf sent = {0}, text = {0}, path = {0};
    buf_add(&sent, (struct span){(const char *)data, size});
    if (sent.ptr && sent.len) {
        redact_presented(needle_of(span_take(buf_span(&sent), 1 + data[0] % 16)), sent.ptr, sent.len);
        redact_cut_word(sent.ptr, sent.len / 2);
    }
    text_add_printable(&text, buf_span(&sent));
    text_add_path(&path, buf_span(&sent), 1);
    if (path.len)
        redact_text(&redactor, path.ptr, path.len);
    const struct span trace_id = text_trace_id((struct span){(const char *)data, size});
    assert(trace_id.len == 0 || (trace_id.len == 32 && size >= TRACEPARENT_BYTES));
    check(&text);
    check(&path);
    buf_fini(&sent);
    return 0;
}
