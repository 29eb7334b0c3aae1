#include "llm/operation.h"

/* The path in lower case, with slashes for backslashes, and with its escapes decoded until none is left. */
static struct span normalised(struct span path, struct buf *text)
{
    enum { ESCAPE_LEN = 3 };
    buf_clear(text);
    for (size_t at = 0; at < path.len && !text->failed; at++) {
        buf_add_char(text, path.ptr[at]);
        while (text->len >= ESCAPE_LEN) {
            struct span end = span_skip(buf_span(text), text->len - ESCAPE_LEN);
            const char decoded = percent_next(&end);
            if (end.len)
                break;
            text->len -= ESCAPE_LEN;
            buf_add_char(text, decoded);
        }
    }
    for (char *c = text->ptr; text->len && c < text->ptr + text->len; c++)
        *c = (char)(*c == '\\' ? '/' : ascii_lower(*c));
    return buf_span(text);
}

static bool ends_with(struct span path, struct span end)
{
    return path.len >= end.len && span_equal(span_skip(path, path.len - end.len), end);
}

struct operation operation_at(struct span raw, struct buf *scratch)
{
    const struct span path = normalised(raw, scratch);
    const bool is_responses = span_contains(path, "/responses"), is_images = span_contains(path, "/images");
    struct operation operation = {
        .escapes_meter = scratch->failed || span_contains(path, "/batches") || span_contains(path, "/runs") ||
                         span_contains(path, "/fine_tuning") || span_contains(path, "/realtime"),
        .is_completion = span_contains(path, "completions"),
        .always_counts = is_responses || is_images || span_contains(path, "/messages"),
        .may_be_job = is_responses,
        .generates_media = is_images || span_contains(path, "/audio"),
    };
    /* A path costs less only if every server would read it alike. */
    if (operation.is_completion || span_has_any(raw, ";#%\\") || span_contains(raw, "/."))
        return operation;
    operation.is_free =
        ends_with(raw, SPAN("/messages/count_tokens")) || ends_with(raw, SPAN("/responses/input_tokens"));
    operation.has_no_output =
        operation.is_free || ends_with(raw, SPAN("/embeddings")) || ends_with(raw, SPAN("/moderations"));
    return operation;
}
