#include "cli/fetch/json_path.h"

struct step {
    struct span name; /* a NULL `ptr` for an index */
    uint64_t index;
    bool from_end;
};

struct span json_read_text(struct json_reader *reader)
{
    json_read_peek(reader);
    const struct span from = reader->rest;
    json_read_skip(reader);
    return span_take(from, from.len - reader->rest.len);
}

bool json_valid(struct span text, unsigned depth)
{
    struct json_reader reader = {.rest = text, .depth = depth};
    json_read_skip(&reader);
    return json_read_end(&reader);
}

void json_put_compact(struct buf *out, struct span json)
{
    char *end = buf_reserve(out, json.len);
    if (!end)
        return;
    bool in_string = false;
    for (const char *at = json.ptr; at < json.ptr + json.len; at++) {
        if (*at == '\\')
            *end++ = *at++;
        else if (*at == '"')
            in_string = !in_string;
        if (in_string || (uint8_t)*at > ' ')
            *end++ = *at;
    }
    out->len = (size_t)(end - out->ptr);
}

struct span json_scalar(struct span json, struct buf *scratch)
{
    struct json_reader reader = {.rest = json};
    const enum json_kind kind = json_read_peek(&reader);
    if (kind == JSON_KIND_STRING)
        return json_unescape(json_read_string(&reader), scratch);
    return kind == JSON_KIND_NUMBER ? json_read_number(&reader) : (struct span){0};
}

struct span json_member(struct span object, struct span name)
{
    struct json_reader reader = {.rest = object};
    struct span found = {0}, other;
    struct buf scratch = {0};
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return found;
    for (json_read_enter(&reader); !found.ptr && json_read_member(&reader, &other);) {
        const struct span value = json_read_text(&reader);
        if (span_equal(json_unescape(other, &scratch), name))
            found = value;
    }
    buf_fini(&scratch);
    return found;
}

/* Element `index`; or if there is none, `count` gets their number. */
static struct span element(struct span array, uint64_t index, uint64_t *count)
{
    struct json_reader reader = {.rest = array};
    *count = 0;
    if (json_read_peek(&reader) != JSON_KIND_ARRAY)
        return (struct span){0};
    for (json_read_enter(&reader); json_read_element(&reader); ++*count) {
        const struct span value = json_read_text(&reader);
        if (*count == index)
            return value;
    }
    return (struct span){0};
}

static bool take_prefix(struct span *rest, struct span prefix)
{
    const bool found = span_starts(*rest, prefix);
    *rest = span_skip(*rest, found ? prefix.len : 0);
    return found;
}

static bool take_step(struct span *path, struct step *step)
{
    *step = (struct step){0};
    const bool dot = take_prefix(path, SPAN(".")), bracket = take_prefix(path, SPAN("["));
    if ((dot || bracket) && take_prefix(path, SPAN("\""))) {
        const bool closed = path->len && memchr(path->ptr, '"', path->len);
        step->name = span_cut(path, '"');
        return closed && (!bracket || take_prefix(path, SPAN("]")));
    }
    if (bracket) {
        step->from_end = take_prefix(path, SPAN("-"));
        return path->len && memchr(path->ptr, ']', path->len) &&
               span_to_u64(span_cut(path, ']'), &step->index);
    }
    size_t len = 0;
    while (len < path->len && !strchr(".[]\"|=() ", path->ptr[len]))
        len++;
    step->name = span_take(*path, len);
    *path = span_skip(*path, len);
    return dot && len;
}

bool json_path_valid(struct span path)
{
    if (path.len <= 1)
        return span_equal(path, SPAN("."));
    for (struct step step; path.len;)
        if (!take_step(&path, &step))
            return false;
    return true;
}

struct span json_path_find(struct span json, struct span path, struct span *parent)
{
    *parent = (struct span){0};
    for (struct step step; json.ptr && take_step(&path, &step);) {
        uint64_t count;
        *parent = json;
        if (step.from_end) {
            element(json, UINT64_MAX, &count);
            step.index = count - step.index;
        }
        json = step.name.ptr ? json_member(json, step.name) : element(json, step.index, &count);
    }
    return json;
}
