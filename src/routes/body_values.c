/* The values of a field in a request's body. Some servers go by Content-Type and some ignore it, so a value
 * counts wherever it is found, and is plainly written only in the syntax that the type names. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "http/parameter.h"
#include "routes/field.h"
#include "routes/values.h"

/* What can be told from the head */

static bool has_word(struct span text, struct span words, bool (*test)(struct span, struct span))
{
    while (words.len)
        if (test(text, span_cut(&words, ' ')))
            return true;
    return false;
}

/* Frameworks bind these formats to the same fields as JSON. */
static bool is_legible_type(struct span value)
{
    const struct span type = span_cut(&value, ';');
    if (!span_icontains(type, SPAN("json")) &&
        has_word(type, SPAN("/xml +xml yaml toml msgpack cbor bson proto grpc graphql"), span_icontains))
        return false;
    while (value.len) {
        const struct span charset = http_parameter(span_cut(&value, ';'), SPAN("charset"));
        if (charset.len && !has_word(charset, SPAN("utf-8 utf8 us-ascii iso-8859-1"), span_iequal))
            return false;
    }
    return true;
}

static bool is_legible(const struct http_head *request)
{
    unsigned types = 0;
    HTTP_EACH_FIELD (field, request) {
        if (field->id == FIELD_CONTENT_ENCODING && field->value.len &&
            !span_iequal(field->value, SPAN("identity")))
            return false;
        if (field->id == FIELD_CONTENT_TYPE && (types++ || !is_legible_type(field->value)))
            return false;
    }
    return true;
}

bool values_await_body(const struct request_facts *facts)
{
    return facts->body_state == BODY_STATE_UNREAD && facts->request->body != BODY_NONE &&
           is_legible(facts->request);
}

bool values_body_is_unknown(const struct request_facts *facts)
{
    if (facts->body_state == BODY_STATE_UNREAD)
        return facts->request->body != BODY_NONE;
    return facts->body_state == BODY_STATE_UNKNOWABLE || !is_legible(facts->request) ||
           field_is_wide_json(facts->body);
}

/* One value */

struct body_search {
    struct field_search search;
    struct values *values;
    bool is_out_of_place; /* whatever is found now */
    bool has_null;
    size_t found;
};

static bool has_needless_escape(struct span string)
{
    for (const char *at; string.len && (at = memchr(string.ptr, '\\', string.len));) {
        string = span_skip(string, (size_t)(at - string.ptr));
        if (string.len >= 6 && span_starts(string, SPAN("\\u00")) &&
            isalnum((uint8_t)(ascii_hex(string.ptr[4]) * 16 + ascii_hex(string.ptr[5]))))
            return true;
        string = span_skip(string, MIN(string.len, 2));
    }
    return false;
}

/* 1e2 and 100.0 are 100. */
static void add_number(struct values *values, struct span written)
{
    char text[64];
    values_add(values, VALUE_READING, written);
    if (!span_has_any(written, ".eE-"))
        return;
    if (written.len >= sizeof text) {
        values->unknown = true;
        return;
    }
    *put_span(text, written) = '\0';
    const double number = strtod(text, NULL) + 0.0; /* the sum of -0 and 0 is 0 */
    snprintf(text, sizeof text, "%.15g", number);
    values_add(values, VALUE_LOOSE, span_of(text));
}

static void found_in_body(struct field_search *search, struct field_value value)
{
    struct body_search *body = CONTAINER_OF(search, struct body_search, search);
    struct values *values = body->values;
    body->found++;
    values->respelled |= value.respelled || body->is_out_of_place || body->found > 1;
    switch (value.syntax) {
    case SYNTAX_FORM:
        values_add_escaped(values, VALUE_READING, value.text);
        break;
    case SYNTAX_PART:
        values_add_typed(values, VALUE_READING, value.text);
        break;
    case SYNTAX_UNCLEAR_PART:
        values->unknown = true;
        break;
    case SYNTAX_JSON_STRING:
        values->respelled |= has_needless_escape(value.text);
        values_add_typed(values, VALUE_READING, json_unescape(value.text, search->scratch));
        break;
    case SYNTAX_JSON_NUMBER:
        add_number(values, value.text);
        break;
    case SYNTAX_JSON_OTHER:
        if (span_equal(value.text, SPAN("null")))
            body->has_null = true;
        else
            values_add(values, VALUE_READING, value.text);
        break;
    }
}

/* JSON */

static bool is_at_container(struct json_reader *reader)
{
    const enum json_kind kind = json_read_peek(reader);
    return kind == JSON_KIND_OBJECT || kind == JSON_KIND_ARRAY;
}

/* A list is a batch of calls, as in JSON-RPC and GraphQL. */
static void search_container(struct body_search *body, struct json_reader *reader)
{
    if (json_read_peek(reader) == JSON_KIND_OBJECT) {
        field_search_json(&body->search, reader);
        return;
    }
    body->is_out_of_place = true;
    for (json_read_enter(reader); json_read_element(reader);) {
        if (json_read_peek(reader) == JSON_KIND_OBJECT)
            field_search_json(&body->search, reader);
        else
            json_read_skip(reader);
    }
}

/* Whether a parser that takes comments, single quotes or NaN could find the field in what is not JSON. */
static bool may_name(struct span text, struct span name)
{
    const char *dot = memrchr(name.ptr, '.', name.len);
    name = span_skip(name, dot ? (size_t)(dot - name.ptr) + 1 : 0);
    return name.len == 0 || span_icontains(text, name) || span_contains(text, "\\");
}

static void search_json(struct body_search *body, struct span text, bool is_declared)
{
    struct json_reader reader = {.rest = json_without_bom(text)};
    if (!is_at_container(&reader) && !is_declared)
        return;
    for (size_t count = 0; is_at_container(&reader); count++) {
        body->values->respelled |= count > 0;
        search_container(body, &reader);
    }
    if (!json_read_end(&reader) && may_name(text, body->search.name))
        body->values->unknown = true;
}

/* Multipart bodies */

/* Servers differ about bare line feeds, folded lines, a second boundary and escapes in a name. Whether any of
 * that could give the field more parts than were found. */
static bool may_have_more_parts(struct span text, struct span name, size_t found)
{
    size_t count = 0;
    while (text.len) {
        struct span line = span_cut(&text, '\n');
        if (!span_istarts(line, SPAN("content-disposition")))
            continue;
        line = span_cut(&line, '\r');
        const bool is_folded = text.len && ascii_blank(text.ptr[0]);
        if (is_folded || http_parameter(line, SPAN("name*")).len ||
            http_parameter(line, SPAN("name*0")).len ||
            span_has_any(http_parameter(line, SPAN("name")), "\\%'"))
            return true;
        count += field_is_part(line, name);
    }
    return count > found;
}

static void search_parts(struct body_search *body, struct span text, struct span content_type)
{
    const size_t before = body->found;
    field_search_parts(&body->search, text, http_parameter(content_type, SPAN("boundary")));
    body->values->unknown |= may_have_more_parts(text, body->search.name, body->found - before);
}

static void search_body(struct values *values, struct span name, struct span content_type, struct span text)
{
    struct body_search body = {{name, &values->store->scratch, found_in_body}, .values = values};
    struct span parameters = content_type;
    const struct span type = span_trim(span_cut(&parameters, ';'));
    const bool is_json = span_icontains(type, SPAN("json"));
    body.is_out_of_place = type.len && !is_json;
    search_json(&body, text, is_json);
    if (span_istarts(type, SPAN("multipart/"))) {
        body.is_out_of_place = false;
        search_parts(&body, text, content_type);
    } else if (!is_json) {
        body.is_out_of_place = !span_iequal(type, SPAN("application/x-www-form-urlencoded"));
        field_search_form(&body.search, text);
    }
    /* A null is no value at all, but it may take the place of another. */
    if (body.has_null && values->count)
        values_add(values, VALUE_READING, (struct span){0});
}

void values_of_body(struct values *values, struct span name, const struct request_facts *facts)
{
    const struct http_head *request = facts->request;
    values->unknown = values_body_is_unknown(facts);
    if (!values->unknown && facts->body.len)
        search_body(values, name, http_value(request, FIELD_CONTENT_TYPE), facts->body);
    values_add_query(values, name, request, VALUE_SIDE_READING); /* Rails and PHP merge the two */
}
