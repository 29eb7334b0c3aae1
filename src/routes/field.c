#include "routes/field.h"

#include <wchar.h>
#include <wctype.h>

#include "base/json_reader.h"
#include "base/unicode.h"
#include "http/parameter.h"

struct span percent_unescape(struct span written, bool in_form, struct buf *scratch)
{
    if (written.len == 0 ||
        (!memchr(written.ptr, '%', written.len) && !memchr(written.ptr, '+', written.len)))
        return written;
    buf_clear(scratch);
    while (written.len) {
        const bool is_space = in_form && written.ptr[0] == '+';
        const char c = percent_next(&written);
        buf_add_char(scratch, (char)(is_space ? ' ' : c));
    }
    return buf_span(scratch);
}

/* PHP reads a dot or a blank in a name as an underscore. */
static bool is_same_letter(char written, char wanted)
{
    return ascii_lower(written) == ascii_lower(wanted) ||
           (wanted == '_' && (written == '.' || written == ' '));
}

/* Rails, PHP and Express read user[email] as JSON's user.email, and email[] or email[0] as a list. Rack drops
 * brackets before a name, and PHP ends one at a NUL. */
static bool names_field(struct span written, struct span name)
{
    if (span_iequal(written, name))
        return true;
    struct span whole = written;
    written = span_cut(&whole, '\0');
    while (written.len && (written.ptr[0] == '[' || written.ptr[0] == ']'))
        written = span_skip(written, 1);
    size_t at = 0;
    for (size_t matched = 0; matched < name.len; at++) {
        if (at == written.len)
            return false;
        if (is_same_letter(written.ptr[at], name.ptr[matched]) ||
            (written.ptr[at] == '[' && strchr("._", name.ptr[matched])))
            matched++;
        else if (written.ptr[at] != ']')
            return false;
    }
    struct span index = span_skip(written, at);
    while (span_starts(index, SPAN("]")))
        index = span_skip(index, 1);
    if (!span_starts(index, SPAN("[")))
        return index.len == 0;
    for (index = span_skip(index, 1); index.len && ascii_digit(index.ptr[0]);)
        index = span_skip(index, 1);
    return span_equal(index, SPAN("]"));
}

bool form_next(struct span *form, struct span name, struct span *value, struct buf *scratch)
{
    while (form->len) {
        *value = span_cut(form, '&');
        if (names_field(span_trim(percent_unescape(span_cut(value, '='), true, scratch)), name))
            return true;
    }
    return false;
}

struct field field_in_headers(const struct http_head *request, struct span lower_name)
{
    struct field found = {0};
    HTTP_EACH_FIELD (header, request)
        if (field_is_header(header->name, lower_name))
            found = (struct field){found.count + 1, header->value};
    return found;
}

struct field field_in_form(struct span form, struct span name, struct buf *scratch)
{
    struct field found = {0};
    for (struct span value; form_next(&form, name, &value, scratch);)
        found = (struct field){found.count + 1, value};
    found.value = percent_unescape(found.value, true, scratch);
    return found;
}

/* A list is a repeated field, and many servers take a list of one for its element.
 * NOLINTNEXTLINE(misc-no-recursion): no deeper than JSON_MAX_DEPTH */
static void take_json_value(struct json_reader *reader, struct field *found)
{
    const enum json_kind kind = json_read_peek(reader);
    if (kind == JSON_KIND_ARRAY) {
        const unsigned before = found->count;
        for (json_read_enter(reader); json_read_element(reader);)
            take_json_value(reader, found);
        found->count += found->count == before;
        return;
    }
    found->count++;
    if (kind == JSON_KIND_STRING)
        found->value = json_read_string(reader);
    else if (kind == JSON_KIND_NUMBER)
        found->value = json_read_number(reader);
    else
        json_read_skip(reader);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than JSON_MAX_DEPTH */
static void search_object(struct json_reader *reader, struct span name, struct field *found,
                          struct buf *scratch)
{
    struct span member;
    for (json_read_enter(reader); json_read_member(reader, &member);) {
        member = json_unescape(member, scratch);
        const bool is_parent =
            name.len > member.len && name.ptr[member.len] == '.' && span_istarts(name, member);
        if (span_iequal(member, name))
            take_json_value(reader, found);
        else if (is_parent && json_read_peek(reader) == JSON_KIND_OBJECT)
            search_object(reader, span_skip(name, member.len + 1), found, scratch);
        else
            json_read_skip(reader);
    }
}

/* Whether text that could not be read has the member's name, or an escape that might be part of it. */
static bool may_hide(struct span unread, struct span name)
{
    const char *dot = memrchr(name.ptr, '.', name.len);
    name = span_skip(name, dot ? (size_t)(dot - name.ptr) + 1 : 0);
    for (; unread.len; unread = span_skip(unread, 1))
        if (span_starts(unread, SPAN("\\u")) ||
            (span_istarts(unread, name) && span_starts(span_skip(unread, name.len), SPAN("\""))))
            return true;
    return false;
}

/* The value is still escaped. */
static struct field field_in_json(struct span body, struct span name, struct buf *scratch)
{
    struct json_reader reader = {.rest = json_without_bom(body)};
    struct field found = {0};
    if (json_read_peek(&reader) == JSON_KIND_OBJECT)
        search_object(&reader, name, &found, scratch);
    /* A server that takes NaN, or deeper nesting, reads on from here. */
    if (reader.failed && may_hide(span_skip(body, (size_t)(reader.rest.ptr - body.ptr)), name))
        found.count += 2;
    return found;
}

/* As span_cut, at a separator of several bytes. */
static struct span cut_at(struct span *rest, struct span separator)
{
    const char *at =
        rest->len && separator.ptr ? memmem(rest->ptr, rest->len, separator.ptr, separator.len) : NULL;
    const struct span before = at ? span_take(*rest, (size_t)(at - rest->ptr)) : *rest;
    *rest = span_skip(*rest, before.len + (at ? separator.len : 0));
    return before;
}

/* RFC 7578. A part lies between two delimiters, each of which is "--" and the boundary at the start of a
 * line. */
static struct field field_in_parts(struct span body, struct span boundary, struct span name,
                                   struct buf *scratch)
{
    struct field found = {0};
    buf_clear(scratch);
    buf_add(scratch, SPAN("\r\n--"));
    buf_add(scratch, boundary);
    if (scratch->failed)
        return found;
    while (body.len) {
        struct span part = cut_at(&body, buf_span(scratch));
        for (struct span head = cut_at(&part, SPAN("\r\n\r\n")); head.len;) {
            const struct span line = cut_at(&head, SPAN("\r\n"));
            if (span_istarts(line, SPAN("content-disposition:")) &&
                names_field(http_parameter(line, SPAN("name")), name))
                found = (struct field){found.count + 1, part};
        }
    }
    return found;
}

struct field field_in_body(struct span content_type, struct span body, struct span name, struct buf *scratch)
{
    struct field json = field_in_json(body, name, scratch);
    struct field form = {0};
    if (span_istarts(content_type, SPAN("multipart/")))
        form = field_in_parts(body, http_parameter(content_type, SPAN("boundary")), name, scratch);
    else if (json.count == 0 || !span_istarts(content_type, SPAN("application/json")))
        form = field_in_form(body, name, scratch);
    if (json.count == 0)
        return form;
    return (struct field){json.count + form.count, json_unescape(json.value, scratch)};
}

bool field_is_wide_json(struct span body)
{
    bool wide = false;
    for (; body.len && strchr(" \t\r\n\xfe\xff", body.ptr[0]); body = span_skip(body, 1))
        wide |= body.ptr[0] == '\0';
    return span_starts(body, SPAN("{")) && (wide || (body.len > 1 && body.ptr[1] == '\0'));
}

/* Takes a character from `value` and writes it in lower case, by the thread's locale. A byte that is no
 * character stays as it is. Returns the end of what it wrote. */
static char *lower_next(char *out, struct span *value, bool *blank)
{
    const uint8_t lead = (uint8_t)value->ptr[0];
    wchar_t c = 0;
    const size_t len = lead < 0x80 ? SIZE_MAX : mbrtowc(&c, value->ptr, value->len, &(mbstate_t){0});
    if (len > value->len) {
        *blank = lead <= ' ';
        *value = span_skip(*value, 1);
        *out = ascii_lower((char)lead);
        return out + 1;
    }
    /* The C library leaves out the spaces that do not break a line, which Python and JavaScript trim. */
    *blank = iswspace((wint_t)c) || wcschr(L"\x85\xa0\x2007\x202f\xfeff", c);
    *value = span_skip(*value, len);
    return out + wcrtomb(out, (wchar_t)unicode_fold((uint32_t)c), &(mbstate_t){0});
}

static struct span fold_into(char *out, struct span value)
{
    char *next = out, *end = out;
    while (value.len) {
        bool blank;
        char *after = lower_next(next, &value, &blank);
        if (!blank)
            end = after;
        if (end != out)
            next = after;
    }
    return (struct span){out, (size_t)(end - out)};
}

struct span field_fold(struct span value, struct buf *scratch)
{
    /* A value that lies in the buffer fits it, so reserving does not move it. */
    scratch->len = 0;
    if (value.len == 0 || !buf_reserve(scratch, value.len))
        return (struct span){0};
    memmove(scratch->ptr, value.ptr, value.len);
    scratch->len = value.len;
    char *out = buf_reserve(scratch, 2 * value.len); /* a lower-case letter can be half as long again */
    if (!out)
        return (struct span){0};
    const locale_t before = uselocale(unicode_locale());
    const struct span folded = fold_into(out, buf_span(scratch));
    uselocale(before);
    return folded;
}
