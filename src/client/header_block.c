#include "client/header_block.h"

#include <stdlib.h>

struct span header_block_status_line(const struct header_block *headers)
{
    const struct span text = buf_span(&headers->text);
    struct span rest = text;
    if (text.ptr && span_starts(text, SPAN("HTTP/")))
        span_cut(&rest, '\n');
    return span_take(text, text.len - rest.len);
}

static uint16_t status_of(struct span line)
{
    uint64_t status;
    span_cut(&line, ' ');
    return span_to_u64(span_take(span_trim(line), 3), &status) ? (uint16_t)status : 0;
}

bool header_block_index(struct header_block *headers)
{
    const struct span status_line = header_block_status_line(headers);
    struct span lines = span_skip(buf_span(&headers->text), status_line.len), name, value;
    size_t count = 1;
    for (struct span rest = lines; rest.len; span_cut(&rest, '\n'))
        count++;
    free(headers->head.fields);
    headers->head =
        (struct http_head){malloc(count * sizeof(struct http_field)), .status = status_of(status_line)};
    if (!headers->head.fields || headers->text.failed)
        return false;
    while (http_next_line(&lines, &name, &value))
        if (http_is_token(name) && http_is_value(value))
            http_add_field(&headers->head, name, value);
    return true;
}

bool header_block_assign(struct header_block *to, struct span text)
{
    buf_clear(&to->text);
    buf_add(&to->text, text);
    return header_block_index(to);
}

void header_block_fini(struct header_block *headers)
{
    buf_fini(&headers->text);
    free(headers->head.fields);
    *headers = (struct header_block){0};
}
