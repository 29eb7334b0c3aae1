/* The three formats use no name in two senses, so one table reads them all. */
#include "simulate/log/json_line.h"

#include "base/json_reader.h"

enum place { IN_LINE, IN_REQUEST, IN_HEADERS, IN_OTHER };

struct member {
    struct span name;
    enum part part;
};

static const struct member LINE_MEMBERS[] = {
    /* Weir */
    {SPAN_INIT("time"), PART_ENDED},
    {SPAN_INIT("decided"), PART_BEGAN},
    {SPAN_INIT("event"), PART_EVENT},
    {SPAN_INIT("caller"), PART_CALLER},
    {SPAN_INIT("address"), PART_CLIENT},
    {SPAN_INIT("endpoint"), PART_ENDPOINT},
    {SPAN_INIT("path"), PART_PATH},
    {SPAN_INIT("status"), PART_STATUS},
    {SPAN_INIT("cost"), PART_COST},
    {SPAN_INIT("duration_us"), PART_MICROSECONDS},
    {SPAN_INIT("tier"), PART_TIER},
    {SPAN_INIT("account"), PART_ACCOUNT},
    {SPAN_INIT("model"), PART_MODEL},
    {SPAN_INIT("replay"), PART_REPLAY},
    /* Caddy */
    {SPAN_INIT("ts"), PART_ENDED},
    {SPAN_INIT("duration"), PART_SECONDS},
    /* Traefik */
    {SPAN_INIT("ClientHost"), PART_CLIENT},
    {SPAN_INIT("ClientAddr"), PART_PEER},
    {SPAN_INIT("StartLocal"), PART_BEGAN},
    {SPAN_INIT("StartUTC"), PART_BEGAN},
    {SPAN_INIT("RequestMethod"), PART_METHOD},
    {SPAN_INIT("RequestPath"), PART_TARGET},
    {SPAN_INIT("RequestHost"), PART_HOST},
    {SPAN_INIT("DownstreamStatus"), PART_STATUS},
    {SPAN_INIT("Duration"), PART_NANOSECONDS},
};

/* Caddy's `request`. */
static const struct member REQUEST_MEMBERS[] = {
    {SPAN_INIT("client_ip"), PART_CLIENT}, {SPAN_INIT("remote_ip"), PART_PEER},
    {SPAN_INIT("remote_addr"), PART_PEER}, {SPAN_INIT("method"), PART_METHOD},
    {SPAN_INIT("uri"), PART_TARGET},       {SPAN_INIT("host"), PART_HOST},
};

static const struct log_traits WEIR = {0}, TRAEFIK = {.has_query = true},
                               CADDY = {.has_query = true, .has_all_headers = true};

struct walk {
    struct json_reader json;
    struct log_line *line;
    struct buf *scratch;
    struct span key;
    bool is_error; /* Caddy logs a request that fails a second time, as an error */
};

static enum part part_of(enum place place, struct span name)
{
    const struct member *members = place == IN_LINE ? LINE_MEMBERS : REQUEST_MEMBERS;
    const size_t count = place == IN_LINE ? COUNT_OF(LINE_MEMBERS) : COUNT_OF(REQUEST_MEMBERS);
    for (size_t at = 0; place <= IN_REQUEST && at < count; at++)
        if (name.len == members[at].name.len && name.ptr[0] == members[at].name.ptr[0] &&
            span_equal(name, members[at].name))
            return members[at].part;
    return PART_NONE;
}

/* A string or a number. Anything else is passed over, and is empty. */
static struct span read_text(struct walk *walk)
{
    const enum json_kind kind = json_read_peek(&walk->json);
    if (kind == JSON_KIND_NUMBER)
        return json_read_number(&walk->json);
    if (kind != JSON_KIND_STRING) {
        json_read_skip(&walk->json);
        return SPAN("");
    }
    const struct span written = json_read_string(&walk->json);
    const struct span text = json_unescape(written, walk->scratch);
    if (text.ptr == written.ptr)
        return text;
    struct buf *store = &walk->line->store;
    buf_add(store, text);
    return span_skip(buf_span(store), store->len - text.len);
}

static void read_value(struct walk *walk, enum place place, struct span name, bool is_key)
{
    struct log_line *line = walk->line;
    struct span value = read_text(walk);
    if (span_equal(value, SPAN("REDACTED")) || span_equal(value, SPAN("-")))
        value.len = 0;
    line->parts[part_of(place, name)] = value;
    if (is_key)
        line->parts[PART_KEY] = value;
    if (place == IN_HEADERS)
        line_add_header(line, name, value);
    else if (place == IN_LINE && span_starts(name, SPAN("request_")))
        line_add_header(line, span_skip(name, strlen("request_")), value);
    else if (place == IN_LINE && span_equal(name, SPAN("logger")))
        walk->is_error = !span_starts(value, SPAN("http.log.access"));
}

static enum place place_within(enum place place, struct span name)
{
    if (place == IN_LINE && span_equal(name, SPAN("request")))
        return IN_REQUEST;
    return place == IN_REQUEST && span_equal(name, SPAN("headers")) ? IN_HEADERS : IN_OTHER;
}

/* What is left of a dotted name inside the member `name`, if anything. */
static struct span key_within(struct span key, struct span name)
{
    return key.len && span_iequal(span_cut(&key, '.'), name) ? key : (struct span){0};
}

/* NOLINTNEXTLINE(misc-no-recursion): the reader stops at JSON_MAX_DEPTH */
static void read_object(struct walk *walk, enum place place, struct span key)
{
    struct json_reader *json = &walk->json;
    json_read_enter(json);
    for (struct span name; json_read_member(json, &name);) {
        const bool is_key =
            (key.len && span_iequal(name, key)) || (place == IN_REQUEST && span_iequal(name, walk->key));
        const enum json_kind kind = json_read_peek(json);
        if (kind == JSON_KIND_OBJECT) {
            const char *start = json->rest.ptr;
            const enum place inner = place_within(place, name);
            if (inner == IN_OTHER && !key_within(key, name).len)
                json_read_skip(json);
            else
                read_object(walk, inner, key_within(key, name));
            if (part_of(place, name) == PART_REPLAY)
                walk->line->parts[PART_REPLAY] = (struct span){start, (size_t)(json->rest.ptr - start)};
        } else if (kind == JSON_KIND_ARRAY) {
            for (json_read_enter(json); json_read_element(json);)
                read_value(walk, place, name, is_key);
        } else {
            read_value(walk, place, name, is_key);
        }
    }
}

enum skip json_line_read(struct span text, struct span key, struct log_line *line, struct buf *scratch)
{
    struct walk walk = {.json = {.rest = text}, .line = line, .scratch = scratch, .key = key};
    line_clear(line);
    if (json_read_peek(&walk.json) != JSON_KIND_OBJECT)
        return SKIP_FORMAT;
    read_object(&walk, IN_LINE, key);
    if (!json_read_end(&walk.json))
        return text.ptr[text.len - 1] == '}' ? SKIP_FORMAT : SKIP_CUT;
    struct span *parts = line->parts;
    if (parts[PART_EVENT].len && parts[PART_ENDPOINT].len && parts[PART_PATH].ptr) {
        line->traits = &WEIR;
        return SKIP_NONE;
    }
    memset(&parts[PART_EVENT], 0, (PART_COUNT - PART_EVENT) * sizeof *parts);
    line->traits = parts[PART_BEGAN].ptr || parts[PART_NANOSECONDS].ptr ? &TRAEFIK : &CADDY;
    return parts[PART_TARGET].ptr && !walk.is_error ? SKIP_NONE : SKIP_NOTICE;
}
