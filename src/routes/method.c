#include "routes/method.h"

#include "base/macros.h"
#include "http/parameter.h"

enum { MAX_INFLATION = 100 };

/* Rack drops brackets from a name, and PHP drops leading blanks and whatever follows a NUL. */
static void token_add(struct scan_token *token, char c)
{
    token->ended |= c == '\0';
    token->in_brackets |= c == '[';
    const bool ignored = (uint8_t)c <= ' ' || c == '[' || c == ']' || (token->in_brackets && ascii_digit(c));
    if (!token->ended && !ignored && token->len < sizeof token->text)
        token->text[token->len++] = (char)(c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c);
}

/* In upper case, and good until the next token_add. */
static struct span token_take(struct scan_token *token)
{
    const struct span text = {token->text, token->len};
    token->len = 0;
    token->in_brackets = token->ended = false;
    return text;
}

static bool names_override(struct span name)
{
    static const struct span NAMES[] = {
        SPAN_INIT("_METHOD"),           SPAN_INIT(".METHOD"), /* PHP reads a dot as an underscore */
        SPAN_INIT("_HTTPMETHOD"),       SPAN_INIT("$HTTPMETHOD"),
        SPAN_INIT("X-HTTP-METHOD"),     SPAN_INIT("X-HTTP-METHOD-OVERRIDE"),
        SPAN_INIT("X-METHOD-OVERRIDE"),
    };
    for (size_t at = 0; at < COUNT_OF(NAMES); at++)
        if (span_equal(name, NAMES[at]))
            return true;
    return false;
}

/* Takes the token, and gives the set with the method that it names, or the empty set. */
static unsigned take_method(struct scan_token *token)
{
    const struct span text = token_take(token);
    for (size_t at = 0; at < text.len; at++)
        if ((text.ptr[at] < 'A' || text.ptr[at] > 'Z') && text.ptr[at] != '-')
            return 0;
    return text.len ? METHOD_BIT(http_method_of(text)) : 0;
}

/* Takes a digit of an escape that is `length` bytes long. False if `c` is none, which ends the escape. */
static bool add_escape_digit(struct syntax_scan *scan, char c, unsigned length)
{
    const int digit = ascii_hex(c);
    if (digit < 0) {
        scan->escape = 0;
        token_add(&scan->token, '%');
        return false;
    }
    scan->recent = scan->recent * 16 + (unsigned)digit;
    if (++scan->escape == length) {
        scan->escape = 0;
        token_add(&scan->token, (char)MIN(scan->recent, 0x7fU));
    }
    return true;
}

/* Each scan_ function takes one byte, and returns the methods that it completes. */

static unsigned scan_form(struct syntax_scan *scan, char c)
{
    if (scan->escape && add_escape_digit(scan, c, strlen("%XX")))
        return 0;
    if (c == '&' || c == ';' || (c == ',' && scan->in_value)) {
        const unsigned method = take_method(&scan->token);
        const bool wanted = scan->named && scan->in_value;
        scan->in_value = c == ',';
        return wanted ? method : 0;
    }
    if (c == '=' && !scan->in_value) {
        scan->named = names_override(token_take(&scan->token));
        scan->in_value = true;
    } else if (c == '%') {
        scan->escape = 1;
        scan->recent = 0;
    } else if (c != '+') {
        token_add(&scan->token, c);
    }
    return 0;
}

static unsigned scan_json_string(struct syntax_scan *scan, char c)
{
    if (scan->escape == 1) {
        scan->escape = c == 'u' ? 2 : 0;
        scan->recent = 0;
        return 0;
    }
    if (scan->escape && add_escape_digit(scan, c, strlen("\\uXXXX")))
        return 0;
    if (c == '\\') {
        scan->escape = 1;
    } else if (c != '"') {
        token_add(&scan->token, c);
    } else if (scan->in_value) {
        scan->in_string = false;
        const unsigned method = take_method(&scan->token);
        return scan->named ? method : 0;
    } else {
        scan->in_string = false;
        scan->named = names_override(token_take(&scan->token)) && scan->depth == 1;
    }
    return 0;
}

/* Only members of the outermost object count. Leaving out NULs makes UTF-16 and UTF-32 read as ASCII. */
static unsigned scan_json(struct text_scan *text, char c)
{
    struct syntax_scan *scan = &text->json;
    if (c == '\0')
        return 0;
    if (scan->in_string)
        return scan_json_string(scan, c);
    text->past_object |= (c == '[' && scan->depth == 0) || (c == '}' && scan->depth == 1);
    if (c == '"')
        scan->in_string = true;
    else if (c == '{' || c == '[')
        scan->depth++;
    else if (c == '}' || c == ']')
        scan->depth--;
    else if (scan->depth == 1 && (c == ':' || c == ','))
        scan->in_value = c == ':';
    return 0;
}

/* Whether `c` completes the boundary. Rack finds one even in the middle of a line. */
static bool ends_boundary(struct text_scan *text, struct span boundary, char c)
{
    text->window[text->offset++ % MAX_BOUNDARY] = c;
    for (size_t back = 1; back <= boundary.len; back++)
        if (text->window[(text->offset - back) % MAX_BOUNDARY] != boundary.ptr[boundary.len - back])
            return false;
    return true;
}

/* A part's headers follow a boundary, and name it by name= or, for Rack, by Content-ID. Its value follows the
 * next empty line. Only some servers take a bare LF for a line's end, so that does not end the headers. */
static unsigned scan_parts(struct text_scan *text, struct span boundary, char c)
{
    enum { DASHES = 0x2d2d, LF_LF = 0x0a0a, LF_CR_LF = 0x0a0d0a, CR_LF_CR_LF = 0x0d0a0d0a, AFTER_HEADER = 4 };
    struct syntax_scan *scan = &text->parts;
    scan->recent = scan->recent << 8 | (uint8_t)c;
    if (ends_boundary(text, boundary, c))
        scan->head_line = 1;
    unsigned method = 0;
    if (scan->in_value && (c == '\n' || (scan->recent & 0xffff) == DASHES)) {
        struct scan_token value = scan->token;
        if (c == '-' && value.len)
            value.len--; /* the first dash of a delimiter */
        method = take_method(&value);
    }
    if (c != '\n' && c != ';' && c != '=' && c != ':') {
        if (c != '"' && c != '\'' && c != '\\')
            token_add(&scan->token, c);
        return method;
    }
    const struct span token = token_take(&scan->token);
    scan->named |= scan->head_line && scan->after_name_keyword && names_override(token);
    scan->after_name_keyword = c != '\n' && span_equal(token, c == '=' ? SPAN("NAME") : SPAN("CONTENT-ID"));
    scan->in_value =
        scan->named && ((scan->recent & 0xffff) == LF_LF || (scan->recent & 0xffffff) == LF_CR_LF);
    if (c == '\n' && scan->head_line && scan->head_line < AFTER_HEADER)
        scan->head_line++;
    /* Rack reads on past an empty line that comes straight after the delimiter. */
    if (scan->recent == CR_LF_CR_LF && scan->head_line == AFTER_HEADER) {
        scan->named = false;
        scan->head_line = 0;
    }
    return method;
}

static unsigned methods_in_list(struct span list)
{
    struct scan_token token = {0};
    unsigned methods = 0;
    for (size_t at = 0; at < list.len; at++) {
        if (list.ptr[at] == ',')
            methods |= take_method(&token);
        else
            token_add(&token, list.ptr[at]);
    }
    return methods | take_method(&token);
}

/* A quick test that most queries fail: each name has the letters of "method", or an escape. */
static bool may_name_method(struct span query)
{
    if (query.len == 0)
        return false;
    for (const char *letter = "hdmo"; *letter; letter++)
        if (!memchr(query.ptr, *letter, query.len) && !memchr(query.ptr, *letter - 'a' + 'A', query.len))
            return memchr(query.ptr, '%', query.len) != NULL;
    return true;
}

unsigned method_overrides(const struct http_head *request)
{
    unsigned methods = 0;
    if (http_has(request, FIELD_METHOD_OVERRIDE))
        HTTP_EACH_FIELD (field, request)
            if (field->id == FIELD_METHOD_OVERRIDE)
                methods |= methods_in_list(field->value);
    if (!may_name_method(request->query))
        return methods;
    struct syntax_scan scan = {0};
    for (size_t at = 0; at < request->query.len; at++)
        methods |= scan_form(&scan, request->query.ptr[at]);
    return methods | scan_form(&scan, '&');
}

/* Text that is in every delimiter, however a server reads the Content-Type: the boundary up to any character
 * that servers disagree about, or just the two dashes if the type could name another boundary. */
static struct span sure_boundary(struct span type)
{
    const struct span keyword = SPAN("boundary");
    const struct span boundary = http_parameter(type, keyword);
    size_t keywords = 0;
    for (; type.len; type = span_skip(type, 1))
        if (span_istarts(type, keyword) && memchr(type.ptr, '=', type.len))
            keywords++;
    size_t len = 0;
    while (len < MIN(boundary.len, MAX_BOUNDARY) && !strchr("\",;\\ \t(%", boundary.ptr[len]))
        len++;
    return keywords == 1 && len ? span_take(boundary, len) : SPAN("--");
}

/* Rack reads a body as a form if it is multipart without a boundary. Laravel takes any type that mentions
 * JSON. */
static void note_type(struct method_scan *scan, struct span type)
{
    scan->as_json |= span_icontains(type, SPAN("json"));
    scan->as_form |= type.len == 0 || span_icontains(type, SPAN("urlencoded"));
    if (span_icontains(type, SPAN("multipart/"))) {
        scan->boundary = scan->as_parts ? SPAN("--") : sure_boundary(type); /* a second type may differ */
        scan->as_parts = true;
        scan->as_form |= http_parameter(type, SPAN("boundary")).len == 0;
    }
}

static void note_coding(struct method_scan *scan, struct span coding)
{
    if (coding.len == 0 || span_iequal(coding, SPAN("identity")))
        return;
    const bool known = span_iequal(coding, SPAN("gzip")) || span_iequal(coding, SPAN("x-gzip")) ||
                       span_iequal(coding, SPAN("deflate"));
    if (known && !scan->inflater) {
        scan->inflater = inflater_new(MAX_INFLATION);
        scan->unreadable |= !scan->inflater;
    } else {
        scan->unreadable = true;
    }
}

bool method_scan_init(struct method_scan *scan, const struct http_head *request)
{
    if (request->method != METHOD_POST || request->body == BODY_NONE)
        return false;
    *scan = (struct method_scan){.unread = request->body == BODY_SIZED ? request->length : UINT64_MAX,
                                 .as_form = !http_has(request, FIELD_CONTENT_TYPE)}; /* as Rack does */
    HTTP_EACH_FIELD (field, request)
        if (field->id == FIELD_CONTENT_TYPE)
            note_type(scan, field->value);
    if (!scan->as_form && !scan->as_json && !scan->as_parts)
        return false;
    HTTP_EACH_FIELD (field, request)
        if (field->id == FIELD_CONTENT_ENCODING)
            note_coding(scan, field->value);
    return true;
}

void method_scan_fini(struct method_scan *scan)
{
    inflater_free(scan->inflater);
}

static void add_text(struct method_scan *scan, struct text_scan *text, struct span piece, bool last)
{
    for (size_t at = 0; scan->as_form && at < piece.len; at++)
        scan->methods |= scan_form(&text->form, piece.ptr[at]);
    for (size_t at = 0; scan->as_json && at < piece.len; at++)
        scan->methods |= scan_json(text, piece.ptr[at]);
    for (size_t at = 0; scan->as_parts && at < piece.len; at++)
        scan->methods |= scan_parts(text, scan->boundary, piece.ptr[at]);
    if (last)
        scan->methods |= scan_form(&text->form, '&') | scan_parts(text, scan->boundary, '\n');
}

void method_scan_add(struct method_scan *scan, struct span piece, bool last, uint64_t max_inflated)
{
    scan->unread = last ? 0 : scan->unread - piece.len;
    add_text(scan, &scan->sent, piece, scan->unread == 0);
    if (!scan->inflater)
        return;
    inflater_add(scan->inflater, piece);
    enum inflater_status status;
    while ((status = inflater_read(scan->inflater, max_inflated, &piece)) == INFLATER_OUTPUT)
        add_text(scan, &scan->inflated, piece, false);
    if (status == INFLATER_DRAINED && scan->unread == 0)
        add_text(scan, &scan->inflated, (struct span){0}, true);
    scan->unreadable |= status == INFLATER_FAILED;
}

bool method_scan_is_complete(const struct method_scan *scan)
{
    const struct text_scan *text = scan->inflater ? &scan->inflated : &scan->sent;
    return text->past_object && !scan->as_form && !scan->as_parts;
}
