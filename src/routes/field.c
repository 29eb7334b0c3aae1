#include "routes/field.h"

#include <ctype.h>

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

bool percent_is_needless(struct span written)
{
    while (written.len) {
        const bool is_escape = written.ptr[0] == '%';
        if (isalnum((uint8_t)percent_next(&written)) && is_escape)
            return true;
    }
    return false;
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

static bool next_in_form(struct span *form, struct span name, struct field_value *value, struct buf *scratch)
{
    while (form->len) {
        struct span text = span_cut(form, '&');
        const struct span written = span_cut(&text, '=');
        const struct span decoded = percent_unescape(written, true, scratch);
        if (names_field(span_trim(decoded), name)) {
            *value = (struct field_value){SYNTAX_FORM, text,
                                          !span_equal(decoded, name) || percent_is_needless(written)};
            return true;
        }
    }
    return false;
}

bool form_next(struct span *form, struct span name, struct span *value, struct buf *scratch)
{
    struct field_value found;
    if (!next_in_form(form, name, &found, scratch))
        return false;
    *value = found.text;
    return true;
}

void field_search_form(struct field_search *search, struct span form)
{
    for (struct field_value value; next_in_form(&form, search->name, &value, search->scratch);)
        search->found(search, value);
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
static void take_json_value(struct field_search *search, struct json_reader *reader, bool respelled)
{
    const enum json_kind kind = json_read_peek(reader);
    struct field_value value = {SYNTAX_JSON_OTHER, .respelled = respelled};
    if (kind == JSON_KIND_ARRAY) {
        bool is_empty = true;
        for (json_read_enter(reader); json_read_element(reader); is_empty = false)
            take_json_value(search, reader, true);
        if (!is_empty)
            return;
        value.text = SPAN("[]");
    } else if (kind == JSON_KIND_STRING) {
        value = (struct field_value){SYNTAX_JSON_STRING, json_read_string(reader), respelled};
    } else if (kind == JSON_KIND_NUMBER) {
        value = (struct field_value){SYNTAX_JSON_NUMBER, json_read_number(reader), respelled};
    } else {
        const struct span start = reader->rest;
        json_read_skip(reader);
        value.text = kind == JSON_KIND_OBJECT ? SPAN("{}") : span_take(start, start.len - reader->rest.len);
    }
    search->found(search, value);
}

static bool is_ascii(struct span text)
{
    for (size_t at = 0; at < text.len; at++)
        if ((uint8_t)text.ptr[at] >= 0x80)
            return false;
    return true;
}

/* Go matches a member's name in any letter case, even with the Kelvin sign for a k. */
static struct span read_member_name(struct span written, struct span wanted, struct buf *scratch)
{
    const struct span member = json_unescape(written, scratch);
    if (is_ascii(member) || !is_ascii(wanted))
        return member;
    return unicode_fold_text(member, scratch);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than JSON_MAX_DEPTH */
static void search_object(struct field_search *search, struct json_reader *reader, struct span name,
                          bool respelled)
{
    struct span written;
    for (json_read_enter(reader); json_read_member(reader, &written);) {
        const struct span member = read_member_name(written, name, search->scratch);
        const bool is_parent =
            name.len > member.len && name.ptr[member.len] == '.' && span_istarts(name, member);
        if (span_iequal(member, name))
            take_json_value(search, reader, respelled || !span_equal(written, name));
        else if (is_parent && json_read_peek(reader) == JSON_KIND_OBJECT)
            search_object(search, reader, span_skip(name, member.len + 1),
                          respelled || !span_equal(written, span_take(name, member.len)));
        else
            json_read_skip(reader);
    }
}

void field_search_json(struct field_search *search, struct json_reader *reader)
{
    search_object(search, reader, search->name, false);
}

/* A search that counts the values, and keeps the last that is text. */
struct tally {
    struct field_search search;
    struct field found;
};

static void count_value(struct field_search *search, struct field_value value)
{
    struct field *found = &CONTAINER_OF(search, struct tally, search)->found;
    found->count++;
    if (value.syntax != SYNTAX_JSON_OTHER)
        found->value = value.text;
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
    struct tally tally = {.search = {name, scratch, count_value}};
    if (json_read_peek(&reader) == JSON_KIND_OBJECT)
        field_search_json(&tally.search, &reader);
    /* A server that takes NaN, or deeper nesting, reads on from here. */
    if (reader.failed && may_hide(span_skip(body, (size_t)(reader.rest.ptr - body.ptr)), name))
        tally.found.count += 2;
    return tally.found;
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

/* Some servers undo a transfer encoding, or take a bare line feed for the end of a line. */
static bool is_unclear(struct span head, struct span content)
{
    for (struct span lines = head; lines.len;)
        if (span_has_any(cut_at(&lines, SPAN("\r\n")), "\n"))
            return true;
    return span_contains(content, "\n--") || span_icontains(head, SPAN("quoted-printable")) ||
           span_icontains(head, SPAN("base64")) || span_icontains(head, SPAN("utf-16"));
}

/* RFC 7578. A part lies between two delimiters, each of which is "--" and the boundary at the start of a
 * line. */
void field_search_parts(struct field_search *search, struct span body, struct span boundary)
{
    struct buf *delimiter = search->scratch;
    while (body.len) {
        buf_clear(delimiter);
        buf_add(delimiter, SPAN("\r\n--"));
        buf_add(delimiter, boundary);
        if (delimiter->failed)
            return;
        struct span part = cut_at(&body, buf_span(delimiter));
        const struct span head = cut_at(&part, SPAN("\r\n\r\n"));
        for (struct span lines = head; lines.len;) {
            const struct span line = cut_at(&lines, SPAN("\r\n"));
            if (!field_is_part(line, search->name))
                continue;
            const bool respelled = !span_equal(http_parameter(line, SPAN("name")), search->name) ||
                                   span_icontains(line, SPAN("filename"));
            search->found(search,
                          (struct field_value){is_unclear(head, part) ? SYNTAX_UNCLEAR_PART : SYNTAX_PART,
                                               part, respelled});
        }
    }
}

bool field_is_part(struct span line, struct span name)
{
    return span_istarts(line, SPAN("content-disposition:")) &&
           names_field(http_parameter(line, SPAN("name")), name);
}

static struct field field_in_parts(struct span body, struct span boundary, struct span name,
                                   struct buf *scratch)
{
    struct tally tally = {.search = {name, scratch, count_value}};
    field_search_parts(&tally.search, body, boundary);
    return tally.found;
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
