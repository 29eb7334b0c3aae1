#include "base/json_stream.h"

void json_stream_init(struct json_stream *stream, const struct json_watch *watches, json_found *found)
{
    *stream = (struct json_stream){.found = found, .levels[0] = {.watches = watches, .is_array = true}};
}

void json_stream_restart(struct json_stream *stream)
{
    stream->offset = stream->skipped = stream->size = stream->depth = 0;
    stream->in_string = stream->escaped = false;
}

static struct json_level *last_level(struct json_stream *stream)
{
    return &stream->levels[stream->depth];
}

static void keep_text(struct json_stream *stream, struct span part)
{
    if (stream->size + part.len <= sizeof stream->text)
        put_span(stream->text + stream->size, part);
    stream->size += part.len;
}

/* Empty if it was too long to keep. */
static struct span kept_text(const struct json_stream *stream)
{
    return (struct span){stream->text, stream->size <= sizeof stream->text ? stream->size : 0};
}

static const struct json_watch *find_watch(const struct json_watch *watch, struct span name)
{
    for (; watch->name.len; watch++)
        if (span_equal(watch->name, name))
            return watch;
    return NULL;
}

/* `part` is the last of a string, or all of it. */
static void end_string(struct json_stream *stream, struct span part)
{
    struct json_level *level = last_level(stream);
    stream->in_string = false;
    if (stream->skipped)
        return;
    if (!level->expects_name) {
        level->kind = JSON_KIND_STRING;
        if (level->member)
            keep_text(stream, part);
        return;
    }
    if (stream->size) {
        keep_text(stream, part);
        part = kept_text(stream);
    }
    level->member = find_watch(level->watches, part);
    level->kind = JSON_KIND_OTHER;
    level->expects_name = false;
    stream->size = 0;
}

/* Reads on in a string, and returns what follows it. */
static struct span read_string(struct json_stream *stream, struct span rest)
{
    size_t at = stream->escaped;
    while (at < rest.len) {
        at += json_plain_length(span_skip(rest, at));
        if (at == rest.len)
            break;
        if (rest.ptr[at] == '"') {
            stream->escaped = false;
            end_string(stream, span_take(rest, at));
            return span_skip(rest, at + 1);
        }
        at += rest.ptr[at] == '\\' ? 2 : 1;
    }
    stream->escaped = at > rest.len;
    keep_text(stream, rest);
    return span_skip(rest, rest.len);
}

/* What to look for in an object or array that opens here, or NULL. */
static const struct json_watch *watches_inside(struct json_stream *stream, bool is_array)
{
    const struct json_level *level = last_level(stream);
    if (stream->depth == JSON_WATCH_DEPTH)
        return NULL;
    if (level->is_array)
        return is_array ? NULL : level->watches;
    return level->member && level->member->is_list == is_array ? level->member->inside : NULL;
}

static void open_level(struct json_stream *stream, bool is_array, uint64_t offset)
{
    const struct json_watch *watches = NULL;
    if (!stream->skipped) {
        last_level(stream)->kind = is_array ? JSON_KIND_ARRAY : JSON_KIND_OBJECT;
        watches = watches_inside(stream, is_array);
    }
    if (!watches) {
        stream->skipped++;
        return;
    }
    stream->size = 0;
    stream->levels[++stream->depth] = (struct json_level){.watches = watches,
                                                          .from = offset + 1,
                                                          .is_array = is_array,
                                                          .is_first = true,
                                                          .expects_name = !is_array};
}

static void report(struct json_stream *stream, const struct json_level *level, uint64_t to)
{
    struct json_member member = {
        .id = level->member->id, .text_from = stream->text_from, .from = level->from, .to = to};
    if (level->kind == JSON_KIND_STRING)
        member.size = stream->size;
    if (level->kind == JSON_KIND_STRING || level->kind == JSON_KIND_OTHER)
        member.text = kept_text(stream);
    stream->found(stream, &member);
}

/* For the comma or the bracket at `offset`. */
static void end_member(struct json_stream *stream, bool at_comma, uint64_t offset)
{
    struct json_level *level = last_level(stream);
    if (level->member && level->member->id)
        report(stream, level, level->is_first && at_comma ? offset + 1 : offset);
    level->member = NULL;
    level->from = offset;
    level->is_first = false;
    level->expects_name = !level->is_array;
    stream->size = 0;
}

static void close_level(struct json_stream *stream, uint64_t offset)
{
    if (stream->skipped) {
        stream->skipped--;
    } else if (stream->depth) {
        end_member(stream, false, offset);
        stream->depth--;
    }
}

/* Skips to within a few bytes of the next quote or bracket. An embedding is thousands of numbers. */
static struct span past_numbers(struct span rest)
{
    enum { BLOCK = 16 };
    for (; rest.len >= BLOCK; rest = span_skip(rest, BLOCK)) {
        uint8_t marks[BLOCK];
        for (size_t at = 0; at < BLOCK; at++) {
            const uint8_t c = (uint8_t)rest.ptr[at], brace = c | ('{' - '[');
            marks[at] = (c == '"') | (brace == '{') | (brace == '}');
        }
        if (memcmp(marks, (uint8_t[BLOCK]){0}, BLOCK) != 0)
            break;
    }
    return rest;
}

void json_stream_add(struct json_stream *stream, struct span piece)
{
    struct span rest = piece;
    if (stream->in_string && rest.len)
        rest = read_string(stream, rest);
    while (rest.len) {
        const char c = rest.ptr[0];
        const uint64_t offset = stream->offset + (piece.len - rest.len);
        rest = span_skip(rest, 1);
        if (c == '"') {
            stream->in_string = true;
            stream->size = 0;
            stream->text_from = offset + 1;
            rest = read_string(stream, rest);
        } else if (c == '{' || c == '[') {
            open_level(stream, c == '[', offset);
        } else if (c == '}' || c == ']') {
            close_level(stream, offset);
        } else if (stream->skipped) {
            if (c == ',')
                rest = past_numbers(rest);
        } else if (c == ':' || (uint8_t)c <= ' ') {
            continue;
        } else if (c == ',') {
            end_member(stream, true, offset);
        } else if (last_level(stream)->member) {
            if (stream->size == 0)
                stream->text_from = offset;
            keep_text(stream, (struct span){&c, 1});
        }
    }
    stream->offset += piece.len;
}
