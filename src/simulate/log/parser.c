#include "simulate/log/parser.h"

#include <stdlib.h>

#include "policy/credentials.h"
#include "routes/field.h"
#include "simulate/log/json_line.h"
#include "simulate/log/text_format.h"

#define COMMON "$remote_addr - $remote_user [$time_local] \"$request\" $status $body_bytes_sent"
#define COMBINED COMMON " \"$http_referer\" \"$http_user_agent\""
#define BALANCED                                                                                             \
    " $elb $remote_addr $target $time_before $request_time $time_after $status $target_status "              \
    "$received_bytes $body_bytes_sent \"$request\" \"$http_user_agent\" $rest"

/* Where two could fit a line, the one that reads more of it comes first. */
static const char *const FORMATS[] = {
    COMBINED,
    COMBINED " \"$http_x_forwarded_for\"",                            /* nginx's sample configuration */
    COMBINED " $number \"$router\" \"$server\" ${request_time_ms}ms", /* Traefik */
    COMBINED " $rest",
    COMMON,
    "$host " COMBINED, /* Apache's vhost_combined */
    "$host " COMMON,
    "$type $time_iso8601" BALANCED, /* AWS's application load balancer */
    "$time_began" BALANCED,         /* and its classic one */
};

struct log_parser {
    struct text_format *formats[COUNT_OF(FORMATS)];
    size_t format_count, latest; /* the format of the line before */
    bool reads_json;
    struct span key;
    struct span key_header, key_parameter; /* where else it may be */
    struct minute_cache minutes;
    struct log_line line;
    struct buf scratch;
};

static bool drop_prefix(struct span *text, struct span prefix)
{
    const bool has_it = span_istarts(*text, prefix);
    *text = span_skip(*text, has_it ? prefix.len : 0);
    return has_it;
}

static void set_key(struct log_parser *parser, struct span key)
{
    drop_prefix(&key, SPAN("$"));
    parser->key = key;
    if (drop_prefix(&key, SPAN("arg_")) || drop_prefix(&key, SPAN("param:")) ||
        drop_prefix(&key, SPAN("query:"))) {
        parser->key_parameter = key;
        return;
    }
    if (!drop_prefix(&key, SPAN("header:")))
        drop_prefix(&key, SPAN("http_"));
    parser->key_header = key;
}

struct log_parser *log_parser_new(const char *format, const char *key, struct error *error)
{
    struct log_parser *parser = calloc(1, sizeof *parser);
    if (!parser || !buf_reserve(&parser->line.store, (size_t)2 * LINE_MAX_BYTES)) {
        error_format(error, "out of memory");
        log_parser_free(parser);
        return NULL;
    }
    set_key(parser, span_of(key));
    parser->reads_json = !format;
    parser->format_count = format ? 1 : COUNT_OF(FORMATS);
    for (size_t at = 0; at < parser->format_count; at++) {
        parser->formats[at] = text_format_new(span_of(format ? format : FORMATS[at]), parser->key, error);
        if (!parser->formats[at]) {
            log_parser_free(parser);
            return NULL;
        }
    }
    return parser;
}

void log_parser_free(struct log_parser *parser)
{
    if (!parser)
        return;
    for (size_t at = 0; at < parser->format_count; at++)
        text_format_free(parser->formats[at]);
    buf_fini(&parser->line.store);
    buf_fini(&parser->scratch);
    free(parser);
}

void log_parser_drop_agent_and_referrer(struct log_parser *parser)
{
    for (size_t at = 0; at < parser->format_count; at++) {
        text_format_drop_header(parser->formats[at], SPAN("user-agent"));
        text_format_drop_header(parser->formats[at], SPAN("referer"));
    }
}

static bool is_same_header(struct span a, struct span b)
{
    for (size_t at = 0; a.len == b.len && at < a.len; at++)
        if (ascii_lower(a.ptr[at]) != ascii_lower(b.ptr[at]) && !(a.ptr[at] == '-' && b.ptr[at] == '_'))
            return false;
    return a.len == b.len;
}

/* For a key that is no field of the line, but a header or a parameter of its request. */
static void find_key(struct log_parser *parser, struct log_record *record)
{
    if (parser->key_parameter.len) {
        struct span query = record->request.query;
        record->has_key_field = form_next(&query, parser->key_parameter, &record->key, &parser->scratch);
    }
    HTTP_EACH_FIELD (field, &record->request) {
        if (!record->has_key_field && is_same_header(field->name, parser->key_header)) {
            record->has_key_field = true;
            record->key = field->value;
        }
    }
    if (!record->has_key_field && !record->is_weirs)
        record->key.len = 0;
    if (bearer_token(record->key).len)
        record->key = bearer_token(record->key);
}

static enum skip try_format(struct log_parser *parser, size_t format, struct span text,
                            struct log_record **record)
{
    const enum skip skip = text_format_read(parser->formats[format], text, &parser->line);
    return skip ? skip : log_record_new(&parser->line, &parser->minutes, record);
}

/* How well a format fitted a line that it could not read. */
static int closeness(enum skip skip)
{
    static const int8_t RANKS[SKIP_NO_MEMORY + 1] = {
        [SKIP_CUT] = 1,    [SKIP_TIME] = 2, [SKIP_ADDRESS] = 3,
        [SKIP_NUMBER] = 4, [SKIP_JUNK] = 5, [SKIP_NO_MEMORY] = 6};
    return RANKS[skip];
}

static enum skip parse_text(struct log_parser *parser, struct span text, struct log_record **record)
{
    if (try_format(parser, parser->latest, text, record) == SKIP_NONE)
        return SKIP_NONE;
    enum skip closest = SKIP_FORMAT;
    for (size_t at = 0; at < parser->format_count; at++) {
        const enum skip skip = try_format(parser, at, text, record);
        if (skip == SKIP_NONE) {
            parser->latest = at;
            return SKIP_NONE;
        }
        if (closeness(skip) > closeness(closest))
            closest = skip;
    }
    return closest;
}

enum skip log_parse(struct log_parser *parser, struct span text, struct log_record **record)
{
    if (text.len > LINE_MAX_BYTES)
        return SKIP_LONG;
    if (memchr(text.ptr, '\r', text.len)) /* several lines, of which a format might read only the first */
        return SKIP_FORMAT;
    enum skip skip;
    if (parser->reads_json && text.ptr[0] == '{') {
        skip = json_line_read(text, parser->key, &parser->line, &parser->scratch);
        if (skip == SKIP_NONE)
            skip = log_record_new(&parser->line, &parser->minutes, record);
    } else {
        skip = parse_text(parser, text, record);
    }
    if (skip == SKIP_NONE && parser->key.len)
        find_key(parser, *record);
    return skip;
}
