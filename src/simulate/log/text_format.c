/* A format is a series of variables, each with the fixed text that follows it. A variable's value ends where
 * that text is first found. */
#include "simulate/log/text_format.h"

#include <stdlib.h>

enum { VARIABLES_MAX = 128 };

/* The last six are not nginx's: they describe other servers' lines. */
static const struct {
    struct span name;
    enum part part;
} VARIABLES[] = {
    {SPAN_INIT("remote_addr"), PART_CLIENT},
    {SPAN_INIT("proxy_protocol_addr"), PART_PEER},
    {SPAN_INIT("realip_remote_addr"), PART_PEER},
    {SPAN_INIT("time_local"), PART_ENDED},
    {SPAN_INIT("time_iso8601"), PART_ENDED},
    {SPAN_INIT("msec"), PART_ENDED},
    {SPAN_INIT("request"), PART_REQUEST},
    {SPAN_INIT("request_method"), PART_METHOD},
    {SPAN_INIT("request_uri"), PART_TARGET},
    {SPAN_INIT("uri"), PART_PATH},
    {SPAN_INIT("document_uri"), PART_PATH},
    {SPAN_INIT("args"), PART_QUERY},
    {SPAN_INIT("query_string"), PART_QUERY},
    {SPAN_INIT("host"), PART_HOST},
    {SPAN_INIT("http_host"), PART_HOST},
    {SPAN_INIT("status"), PART_STATUS},
    {SPAN_INIT("body_bytes_sent"), PART_SIZE},
    {SPAN_INIT("request_time"), PART_SECONDS},
    {SPAN_INIT("remote_user"), PART_USER},
    {SPAN_INIT("client_socket"), PART_SOCKET},
    {SPAN_INIT("more_fields"), PART_MORE},
    {SPAN_INIT("time_began"), PART_BEGAN},
    {SPAN_INIT("time_before"), PART_SECONDS_BEFORE},
    {SPAN_INIT("time_after"), PART_SECONDS_AFTER},
    {SPAN_INIT("request_time_ms"), PART_MILLISECONDS},
};

struct item {
    struct span name, header, follower;
    enum part part;
    uint8_t spaces; /* that the value is known to hold */
    bool is_quoted, is_key, is_dropped;
    bool has_args;   /* a path, and $is_args$args after it */
    bool has_groups; /* a list with " : " in it, after a redirect within nginx */
};

struct text_format {
    struct log_traits traits;
    struct buf pattern;
    struct span opening;
    bool has_no_dashes; /* for empty values, by escape=json or escape=none */
    size_t count;
    struct item items[VARIABLES_MAX];
    struct span headers[VARIABLES_MAX];
};

/* Compiling */

/* nginx.conf has a format as several strings in single quotes, and it may be pasted so. */
static void copy_pattern(struct text_format *format, struct span pattern)
{
    struct buf *out = &format->pattern;
    struct span rest = span_trim(pattern);
    if (!span_starts(rest, SPAN("'")) && !span_starts(rest, SPAN("log_format "))) {
        buf_add(out, pattern);
        return;
    }
    const struct span before = span_cut(&rest, '\'');
    format->has_no_dashes = span_contains(before, "escape=json") || span_contains(before, "escape=none");
    for (; rest.len; span_cut(&rest, '\''))
        buf_add(out, span_cut(&rest, '\''));
}

/* Reads \t and \" as nginx does. */
static void unescape_pattern(struct buf *pattern)
{
    char *out = pattern->len ? memchr(pattern->ptr, '\\', pattern->len) : NULL;
    if (!out)
        return;
    for (const char *at = out, *end = pattern->ptr + pattern->len; at < end; at++) {
        if (*at == '\\' && at + 1 < end && (at[1] == 't' || at[1] == '"'))
            *out++ = *++at == 't' ? '\t' : '"';
        else
            *out++ = *at;
    }
    pattern->len = (size_t)(out - pattern->ptr);
}

static struct span take_name(struct span *rest)
{
    if (span_starts(*rest, SPAN("{")))
        return span_skip(span_cut(rest, '}'), 1);
    size_t len = 0;
    for (; len < rest->len; len++) {
        const char c = ascii_lower(rest->ptr[len]);
        if (!ascii_digit(c) && c != '_' && (c < 'a' || c > 'z'))
            break;
    }
    const struct span name = span_take(*rest, len);
    *rest = span_skip(*rest, len);
    return name;
}

static enum part part_of(struct span name)
{
    for (size_t at = 0; at < COUNT_OF(VARIABLES); at++)
        if (span_equal(name, VARIABLES[at].name))
            return VARIABLES[at].part;
    return PART_NONE;
}

/* The name of the variable that `rest` begins with; or nothing. */
static struct span take_variable(struct span *rest)
{
    if (!span_starts(*rest, SPAN("$")))
        return SPAN("");
    *rest = span_skip(*rest, 1);
    return take_name(rest);
}

/* Takes $is_args$args, however it is spelled. */
static bool take_args(struct span *rest)
{
    struct span after = *rest;
    if (!span_equal(take_variable(&after), SPAN("is_args")) || part_of(take_variable(&after)) != PART_QUERY)
        return false;
    *rest = after;
    return true;
}

/* Turns http_x_api_key into x-api-key, where it stands. */
static struct span make_header_name(struct text_format *format, struct span variable)
{
    const struct span name = span_skip(variable, strlen("http_"));
    char *text = format->pattern.ptr + (name.ptr - format->pattern.ptr);
    for (size_t at = 0; at < name.len; at++)
        text[at] = text[at] == '_' ? (char)'-' : ascii_lower(text[at]);
    format->headers[format->traits.header_count++] = name;
    return name;
}

static void add_item(struct text_format *format, struct span *rest, struct span key)
{
    const struct span before = format->count ? format->items[format->count - 1].follower : format->opening;
    struct item *item = &format->items[format->count++];
    item->name = take_name(rest);
    item->part = part_of(item->name);
    item->has_args = item->part == PART_PATH && take_args(rest);
    format->traits.has_query |= item->has_args;
    item->follower = span_cut(rest, '$');
    item->is_key = key.len && span_iequal(item->name, key);
    item->has_groups = span_starts(item->name, SPAN("upstream_"));
    item->is_quoted =
        before.len && before.ptr[before.len - 1] == '"' && span_starts(item->follower, SPAN("\""));
    if (span_starts(item->follower, SPAN(" ")))
        item->spaces = item->part == PART_REQUEST ? 2 : span_equal(item->name, SPAN("time_local"));
    if (!item->part && span_starts(item->name, SPAN("http_")))
        item->header = make_header_name(format, item->name);
}

static bool has_part(const struct text_format *format, enum part part)
{
    for (size_t at = 0; at < format->count; at++)
        if (format->items[at].part == part)
            return true;
    return false;
}

/* $msec is the only time with a fraction, so it outranks the others. */
static void prefer_exact_time(struct text_format *format)
{
    bool has_msec = false;
    for (size_t at = 0; at < format->count; at++)
        has_msec |= span_equal(format->items[at].name, SPAN("msec"));
    for (struct item *item = format->items; has_msec && item < format->items + format->count; item++)
        if (item->part == PART_ENDED && !span_equal(item->name, SPAN("msec")))
            item->part = PART_NONE;
}

static bool has_address(const struct text_format *format)
{
    return has_part(format, PART_CLIENT) || has_part(format, PART_PEER) || has_part(format, PART_SOCKET);
}

/* Behind a load balancer, a format often has the balancer's header in place of $remote_addr. */
static void find_address(struct text_format *format)
{
    static const struct span HEADERS[] = {SPAN_INIT("cf-connecting-ip"), SPAN_INIT("true-client-ip"),
                                          SPAN_INIT("x-real-ip"), SPAN_INIT("x-forwarded-for")};
    for (size_t at = 0; at < COUNT_OF(HEADERS) && !has_address(format); at++)
        for (struct item *item = format->items; item < format->items + format->count; item++)
            if (span_equal(item->header, HEADERS[at]))
                item->part = PART_CLIENT;
}

static bool check_items(const struct text_format *format, struct span key, struct error *error)
{
    for (const struct item *item = format->items; item + 1 < format->items + format->count; item++)
        if (!item->follower.len && item[1].part != PART_TARGET && item[1].part != PART_PATH)
            return error_set(error, "nothing stands between $%.*s and $%.*s, so they cannot be told apart",
                             SPAN_ARG(item->name), SPAN_ARG(item[1].name));
    if (!has_part(format, PART_ENDED) && !has_part(format, PART_BEGAN))
        return error_set(error, "it has no time; it needs $time_local, $time_iso8601 or $msec");
    if (!has_part(format, PART_REQUEST) && !has_part(format, PART_TARGET) && !has_part(format, PART_PATH))
        return error_set(error, "it has no path; it needs $request, $request_uri or $uri");
    if (!has_address(format) && !key.len)
        return error_set(error, "it has no caller; it needs $remote_addr, or a field that --key names");
    return true;
}

static bool compile(struct text_format *format, struct span key, struct error *error)
{
    struct span rest = buf_span(&format->pattern);
    format->opening = span_cut(&rest, '$');
    while (rest.len && format->count < VARIABLES_MAX)
        add_item(format, &rest, key);
    if (rest.len)
        return error_set(error, "it has more than %d variables", VARIABLES_MAX);
    prefer_exact_time(format);
    find_address(format);
    format->traits.headers = format->headers;
    format->traits.has_query |=
        has_part(format, PART_REQUEST) || has_part(format, PART_TARGET) || has_part(format, PART_QUERY);
    return check_items(format, key, error);
}

struct text_format *text_format_new(struct span pattern, struct span key, struct error *error)
{
    struct text_format *format = calloc(1, sizeof *format);
    if (format) {
        copy_pattern(format, pattern);
        unescape_pattern(&format->pattern);
    }
    if (!format || format->pattern.failed)
        error_format(error, "out of memory");
    else if (compile(format, key, error))
        return format;
    text_format_free(format);
    return NULL;
}

void text_format_free(struct text_format *format)
{
    if (format)
        buf_fini(&format->pattern);
    free(format);
}

void text_format_drop_header(struct text_format *format, struct span lower_name)
{
    for (size_t at = 0; at < format->count; at++)
        format->items[at].is_dropped |= span_equal(format->items[at].header, lower_name);
}

/* Reading */

/* As span_starts. A follower has a byte or two, for which a call of memcmp costs more than the comparison. */
static inline bool has_follower(const struct item *item, struct span text)
{
    for (size_t at = 0; at < item->follower.len; at++)
        if (at == text.len || text.ptr[at] != item->follower.ptr[at])
            return false;
    return true;
}

static bool is_escaped(const char *start, const char *at)
{
    const char *run = at;
    while (run > start && run[-1] == '\\')
        run--;
    return (at - run) % 2 == 1;
}

/* Traefik does not escape the quotes in a target or a referrer. `rest` begins with a quote. */
static bool is_bare_quote(const struct item *item, struct span rest)
{
    if (item->part == PART_REQUEST && span_starts(rest, SPAN("\" HTTP/")))
        return true;
    return !has_follower(item, rest) &&
           (item->part == PART_REQUEST || span_equal(item->header, SPAN("referer")));
}

/* Whether the space at `at` is within a list, as nginx writes them: 192.0.2.1, 192.0.2.2 : 192.0.2.3 */
static bool is_in_list(const struct item *item, struct span text, size_t at)
{
    if (at > 0 && text.ptr[at - 1] == ',')
        return true;
    return item->has_groups && (span_starts(span_skip(text, at), SPAN(" : ")) ||
                                (at >= 2 && span_starts(span_skip(text, at - 2), SPAN(" : "))));
}

/* Where the item's value ends, or NULL. */
static const char *find_end(const struct item *item, bool is_last, struct span text)
{
    const char *const end = text.ptr + text.len;
    if (item->follower.len == 0)
        return is_last ? end : memchr(text.ptr, '/', text.len);
    const char first = item->follower.ptr[0];
    unsigned spaces = item->spaces;
    for (const char *at = text.ptr; (at = memchr(at, first, (size_t)(end - at))); at++) {
        if (item->is_quoted && !is_escaped(text.ptr, at) &&
            !is_bare_quote(item, (struct span){at, (size_t)(end - at)}))
            return at;
        if (spaces) {
            spaces--;
            continue;
        }
        if (!item->is_quoted && has_follower(item, (struct span){at, (size_t)(end - at)}) &&
            !(first == ' ' && is_in_list(item, text, (size_t)(at - text.ptr))))
            return at;
    }
    return NULL;
}

/* Takes what follows a backslash: nginx's \xHH, Apache's \" and \n, or a \u00HH of nginx's JSON. */
static char take_escape(struct span *rest)
{
    static const char LETTERS[] = "bfnrtv", CONTROLS[] = "\b\f\n\r\t\v";
    const size_t prefix = span_starts(*rest, SPAN("u00")) ? 3 : span_starts(*rest, SPAN("x"));
    const char *digits = rest->ptr + prefix;
    if (prefix && rest->len >= prefix + 2 && ascii_hex(digits[0]) >= 0 && ascii_hex(digits[1]) >= 0) {
        *rest = span_skip(*rest, prefix + 2);
        return (char)(ascii_hex(digits[0]) * 16 + ascii_hex(digits[1]));
    }
    const char c = rest->ptr[0];
    const char *letter = memchr(LETTERS, c, sizeof LETTERS - 1);
    *rest = span_skip(*rest, 1);
    return letter ? CONTROLS[letter - LETTERS] : c;
}

static struct span unescape(struct span value, struct buf *store)
{
    const size_t start = store->len;
    while (value.len) {
        buf_add(store, span_cut(&value, '\\'));
        if (value.len)
            buf_add_char(store, take_escape(&value));
    }
    return span_skip(buf_span(store), start);
}

/* nginx writes no $args as a dash, even straight after the path. */
static struct span split_off_query(const struct text_format *format, struct span target, struct span *query)
{
    *query = target;
    struct span path = span_cut(query, '?');
    if (path.len && path.len == target.len && path.ptr[path.len - 1] == '-' && !format->has_no_dashes)
        path.len--;
    return path;
}

static void keep_value(const struct text_format *format, const struct item *item, struct span value,
                       bool has_escapes, struct log_line *line)
{
    if (value.len == 1 && value.ptr[0] == '-')
        value.len = 0;
    else if (has_escapes)
        value = unescape(value, &line->store);
    if (item->has_args)
        value = split_off_query(format, value, &line->parts[PART_QUERY]);
    line->parts[item->part] = value;
    if (item->is_key)
        line->parts[PART_KEY] = value;
    if (item->header.len)
        line_add_header(line, item->header, value);
}

/* Only a line that began well, as far as its time, is taken for one that was cut. */
static enum skip ran_out(const struct log_line *line)
{
    const struct span time = line->parts[PART_ENDED];
    return time.len >= strlen("1800000000") && ascii_digit(time.ptr[0]) ? SKIP_CUT : SKIP_FORMAT;
}

/* These parts could take in anything: another format's fields, or the start of the line that a server wrote
 * straight after a cut one. */
static bool took_too_much(const struct span *parts)
{
    const struct span user = parts[PART_USER], more = parts[PART_MORE];
    uint64_t size;
    if (parts[PART_SIZE].len && !span_to_u64(parts[PART_SIZE], &size))
        return true;
    if (user.len && (span_starts(user, SPAN("- ")) || span_contains(user, " - ")))
        return true;
    return more.len && (span_starts(more, SPAN("\"")) || span_contains(more, "] \""));
}

enum skip text_format_read(const struct text_format *format, struct span text, struct log_line *line)
{
    line_clear(line);
    line->traits = &format->traits;
    if (!span_starts(text, format->opening))
        return SKIP_FORMAT;
    const bool has_escapes = memchr(text.ptr, '\\', text.len);
    text = span_skip(text, format->opening.len);
    for (size_t at = 0; at < format->count; at++) {
        const struct item *item = &format->items[at];
        const char *end = find_end(item, at + 1 == format->count, text);
        if (!end)
            return ran_out(line);
        const struct span value = span_take(text, (size_t)(end - text.ptr));
        text = span_skip(text, value.len);
        if (!has_follower(item, text))
            return span_starts(item->follower, text) ? ran_out(line) : SKIP_FORMAT;
        text = span_skip(text, item->follower.len);
        if (!item->is_dropped)
            keep_value(format, item, value, has_escapes, line);
    }
    return text.len == 0 && !took_too_much(line->parts) ? SKIP_NONE : SKIP_FORMAT;
}
