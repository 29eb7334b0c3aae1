#include "simulate/log/parser.h"

#include <stdlib.h>

#include "policy/credentials.h"
#include "routes/field.h"
#include "simulate/log/json_line.h"
#include "simulate/log/text_format.h"

#define AFTER_IDENT " $remote_user [$time_local] \"$request\" $status $body_bytes_sent"
#define AGENT " \"$http_referer\" \"$http_user_agent\""
#define COMMON "$remote_addr -" AFTER_IDENT
#define COMBINED COMMON AGENT
#define FORWARDED COMBINED " \"$http_x_forwarded_for\"" /* nginx's sample configuration */
#define BALANCED                                                                                             \
    " $elb $client_socket $target $time_before $request_time $time_after $status $target_status "            \
    "$received_bytes $body_bytes_sent \"$request\" \"$http_user_agent\" $rest"

/* Where two could fit a line, the one that reads more of it comes first. */
static const struct {
    const char *pattern;
    bool is_loose; /* it also fits the lines of an earlier one */
} FORMATS[] = {
    {COMBINED, false},
    {FORWARDED, false},
    {COMBINED " $number \"$router\" \"$server\" ${request_time_ms}ms", false}, /* Traefik */
    {FORWARDED " $rest", false},
    {COMBINED " $more_fields", true},
    {COMMON, false},
    {COMMON " $more_fields", true},
    {"$host " COMBINED, false}, /* Apache's vhost_combined */
    {"$host " FORWARDED, false},
    {"$host " FORWARDED " $rest", false},
    {"$host " COMBINED " $more_fields", true},
    {"$host " COMMON, false},
    {"$host " COMMON " $more_fields", true},
    {"$remote_addr $ident" AFTER_IDENT AGENT, false},
    {"$remote_addr $ident" AFTER_IDENT, false},
    {"$type $time_iso8601" BALANCED, false}, /* AWS's application load balancer */
    {"$time_began" BALANCED, false},         /* and its classic one */
};

struct log_parser {
    struct text_format *formats[COUNT_OF(FORMATS)];
    size_t format_count, latest; /* the format to try first */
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
    if (format && (strcmp(format, "combined") == 0 || strcmp(format, "common") == 0))
        format = NULL;
    parser->reads_json = !format;
    parser->format_count = format ? 1 : COUNT_OF(FORMATS);
    for (size_t at = 0; at < parser->format_count; at++) {
        parser->formats[at] =
            text_format_new(span_of(format ? format : FORMATS[at].pattern), parser->key, error);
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

/* For a key that is no field of the line, but a parameter of its request. */
static void find_key_in_query(struct log_parser *parser)
{
    struct span *parts = parser->line.parts;
    struct span query = parts[PART_QUERY], written;
    struct span rest = parts[PART_REQUEST].ptr ? parts[PART_REQUEST] : parts[PART_TARGET];
    if (rest.ptr) {
        span_cut(&rest, '?');
        query = span_cut(&rest, ' ');
    }
    if (form_next(&query, parser->key_parameter, &written, &parser->scratch))
        parts[PART_KEY] = percent_unescape(written, false, &parser->scratch);
}

/* Likewise for a header. */
static void find_key(struct log_parser *parser, struct log_record *record)
{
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

/* Traefik gives all of X-Forwarded-For as the client, and so do some formats of nginx's. The last address is
 * taken for the peer, so that `trusted_proxies` can lead back through the others. */
static enum skip make_record(struct log_parser *parser, struct log_record **record)
{
    struct span *client = &parser->line.parts[PART_CLIENT];
    const char *comma = client->len ? memrchr(client->ptr, ',', client->len) : NULL;
    if (comma) {
        const size_t before = (size_t)(comma - client->ptr);
        line_add_header(&parser->line, SPAN("x-forwarded-for"), span_take(*client, before));
        *client = span_trim(span_skip(*client, before + 1));
    }
    if (parser->key_parameter.len)
        find_key_in_query(parser);
    return log_record_new(&parser->line, &parser->minutes, record);
}

static enum skip try_format(struct log_parser *parser, size_t format, struct span text,
                            struct log_record **record)
{
    const enum skip skip = text_format_read(parser->formats[format], text, &parser->line);
    return skip ? skip : make_record(parser, record);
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
            if (!FORMATS[at].is_loose)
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
            skip = make_record(parser, record);
    } else {
        skip = parse_text(parser, text, record);
    }
    if (skip == SKIP_NONE && parser->key.len)
        find_key(parser, *record);
    return skip;
}
