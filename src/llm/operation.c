#include "llm/operation.h"

/* The path in lower case, with slashes for backslashes, and with its escapes decoded until none is left. */
static struct span normalised(struct span path, struct buf *scratch)
{
    enum { ESCAPE_LEN = 3 };
    buf_clear(scratch);
    char *text = buf_reserve(scratch, path.len);
    size_t len = 0;
    for (size_t at = 0; text && at < path.len; at++) {
        text[len++] = path.ptr[at];
        while (len >= ESCAPE_LEN) {
            struct span end = {text + len - ESCAPE_LEN, ESCAPE_LEN};
            const char decoded = percent_next(&end);
            if (end.len)
                break;
            len -= ESCAPE_LEN;
            text[len++] = decoded;
        }
        text[len - 1] = (char)(text[len - 1] == '\\' ? '/' : ascii_lower(text[len - 1]));
    }
    return (struct span){text, len};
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
