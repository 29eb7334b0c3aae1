#include "cli/fetch/entry.h"

#include "base/printable.h"
#include "cli/fetch/json_path.h"
#include "cli/fetch/urls.h"
#include "http/message.h"

enum { MOST_ID_BYTES = 1024, MOST_METHOD_BYTES = 31, SHOWN_NAME_BYTES = 40 };

enum member { ID, CUSTOM_ID, URL, METHOD, HEADERS, JSON, BODY, MEMBERS };

static const struct span member_names[MEMBERS] = {
    SPAN_INIT("id"),      SPAN_INIT("custom_id"), SPAN_INIT("url"),  SPAN_INIT("method"),
    SPAN_INIT("headers"), SPAN_INIT("json"),      SPAN_INIT("body"),
};

/* A null counts as left out, since tables are exported so. */
static bool split(struct span line, struct span members[MEMBERS], struct buf *scratch, struct error *error)
{
    struct json_reader reader = {.rest = line};
    struct span name;
    if (memchr(line.ptr, '\0', line.len))
        return error_set(error, NOT_UTF8);
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return error_set(
            error, "each line must be one JSON object, such as {\"url\": \"https://api.example.com/\"}");
    for (json_read_enter(&reader); json_read_member(&reader, &name) && !reader.failed;) {
        const struct span plain = json_unescape(name, scratch);
        enum member member = ID;
        while (member < MEMBERS && !span_equal(plain, member_names[member]))
            member++;
        if (member == MEMBERS)
            return error_set(
                error,
                "unknown field \"%.*s\"; a line has url, and any of id, method, headers, json and body",
                SPAN_ARG(text_take(name, SHOWN_NAME_BYTES)));
        if (members[member].ptr)
            return error_set(error, "\"%.*s\" is given twice", SPAN_ARG(name));
        if (!json_read_null(&reader))
            members[member] = json_read_text(&reader);
    }
    if (json_read_end(&reader))
        return true;
    if (!text_is_utf8(line))
        return error_set(error, NOT_UTF8);
    return error_set(error, "this is not valid JSON, near byte %zu; write one whole object on each line",
                     (size_t)(reader.rest.ptr - line.ptr) + 1);
}

/* There is room, so views of `text` stay good. */
static struct span keep(struct entry *entry, struct span bytes)
{
    const struct span kept = {entry->text.ptr + entry->text.len, bytes.len};
    buf_add(&entry->text, bytes);
    buf_add_char(&entry->text, '\0');
    return kept;
}

static bool start(struct entry *entry, size_t most_bytes, struct error *error)
{
    *entry = (struct entry){.text = entry->text};
    buf_clear(&entry->text);
    return buf_reserve(&entry->text, most_bytes + MEMBERS) || error_set(error, "out of memory");
}

static bool read_id(struct entry *entry, const struct span members[MEMBERS], struct error *error)
{
    entry->custom_id = members[CUSTOM_ID].ptr;
    const struct span id = members[entry->custom_id ? CUSTOM_ID : ID];
    if (entry->custom_id && members[ID].ptr)
        return error_set(error, "give \"id\" or \"custom_id\", not both");
    if (id.ptr && json_kind_of(id) != JSON_KIND_STRING && json_kind_of(id) != JSON_KIND_NUMBER)
        return error_set(error, "an id must be a string or a number");
    if (id.len > MOST_ID_BYTES)
        return error_set(error, "an id may have %d bytes at most", MOST_ID_BYTES);
    entry->id = keep(entry, id);
    return true;
}

/* A base URL may end as the path begins: OpenAI's ends in /v1, and so begin the paths of its batch files. */
static struct span base_for(struct span base, struct span path)
{
    while (base.len && base.ptr[base.len - 1] == '/')
        base.len--;
    for (size_t len = urls_origin(base).len; len < base.len; len++) {
        const struct span end = span_skip(base, len);
        if (end.ptr[0] == '/' && span_starts(path, end) && span_starts(span_skip(path, end.len), SPAN("/")))
            return span_take(base, len);
    }
    return base;
}

/* What follows `begin` in the text so far is its base. */
static void keep_url(struct entry *entry, size_t begin, struct span url, struct span query)
{
    entry->base_len = entry->text.len - begin;
    if (query.len)
        urls_put_with_query(&entry->text, url, query);
    else
        buf_add(&entry->text, url);
    entry->url = span_skip(buf_span(&entry->text), begin);
    buf_add_char(&entry->text, '\0');
}

static bool read_url(struct entry *entry, struct span json, struct span base, struct span query,
                     struct buf *scratch, struct error *error)
{
    if (json_kind_of(json) != JSON_KIND_STRING)
        return error_set(error, "a line needs a \"url\", which is a string");
    const struct span url = urls_trim(json_scalar(json, scratch));
    const size_t begin = entry->text.len;
    struct span rest = url;
    if (url.len && !span_has_any(span_cut(&rest, '/'), ":")) {
        if (!base.len)
            return error_set(error,
                             "the url must start with http:// or https://, unless you give --base URL");
        buf_add(&entry->text, base_for(base, url));
        buf_add(&entry->text, url.ptr[0] == '/' ? SPAN("") : SPAN("/"));
    }
    keep_url(entry, begin, url, query);
    const char *fault = urls_fault(entry->url);
    return !fault || error_set(error, "%s", fault);
}

static bool read_method(struct entry *entry, struct span json, struct buf *scratch, struct error *error)
{
    if (!json.ptr)
        return true;
    const struct span method = span_trim(json_scalar(json, scratch));
    if (json_kind_of(json) != JSON_KIND_STRING || !http_is_token(method) || method.len > MOST_METHOD_BYTES)
        return error_set(error, "the method must be one short word, such as \"POST\"");
    char upper[MOST_METHOD_BYTES];
    for (size_t i = 0; i < method.len; i++)
        upper[i] =
            (char)(method.ptr[i] >= 'a' && method.ptr[i] <= 'z' ? method.ptr[i] - 'a' + 'A' : method.ptr[i]);
    entry->method = keep(entry, (struct span){upper, method.len});
    return true;
}

static bool read_headers(struct entry *entry, struct span json, struct buf *scratch, struct error *error)
{
    struct json_reader reader = {.rest = json};
    struct span name;
    const size_t before = entry->text.len;
    if (!json.ptr)
        return true;
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return error_set(error, "\"headers\" must be an object, such as {\"Accept\": \"text/csv\"}");
    json_read_enter(&reader);
    for (size_t number = 1; json_read_member(&reader, &name); number++) {
        if (number > MOST_HEADERS)
            return error_set(error, "a request may have %d headers at most", MOST_HEADERS);
        if (json_read_null(&reader))
            continue;
        name = keep(entry, json_unescape(name, scratch));
        const struct span value = json_scalar(json_read_text(&reader), scratch);
        if (!http_is_token(name) || !value.ptr || !http_is_value(value))
            return error_set(
                error,
                "header %zu must be a name and a string, with no line break or other control character",
                number);
        if (span_iequal(name, SPAN("content-length"))) /* a wrong one would cut the body short, or hang */
            entry->text.len -= name.len + 1;
        else
            keep(entry, span_trim(value));
    }
    entry->headers = span_skip(buf_span(&entry->text), before);
    return true;
}

static bool read_body(struct entry *entry, const struct span members[MEMBERS], struct buf *scratch,
                      struct error *error)
{
    const struct span body = members[BODY];
    const enum json_kind kind = json_kind_of(body);
    if (members[JSON].ptr && body.ptr)
        return error_set(error, "give \"json\" or \"body\", not both");
    entry->json = members[JSON].ptr || kind == JSON_KIND_OBJECT || kind == JSON_KIND_ARRAY;
    if (entry->json)
        entry->body = keep(entry, body.ptr ? body : members[JSON]);
    else if (kind == JSON_KIND_STRING)
        entry->body = keep(entry, json_scalar(body, scratch));
    else if (body.ptr)
        return error_set(error, "\"body\" must be a string, an object or an array");
    return true;
}

bool entry_parse(struct entry *entry, struct span line, struct span base, struct span query,
                 struct error *error)
{
    struct span members[MEMBERS] = {0};
    struct buf scratch = {0};
    bool good =
        start(entry, line.len + base.len + query.len, error) && split(line, members, &scratch, error) &&
        read_id(entry, members, error) && read_url(entry, members[URL], base, query, &scratch, error) &&
        read_method(entry, members[METHOD], &scratch, error) &&
        read_headers(entry, members[HEADERS], &scratch, error) && read_body(entry, members, &scratch, error);
    if (scratch.failed)
        good = error_set(error, "out of memory");
    buf_fini(&scratch);
    return good;
}

bool entry_of_url(struct entry *entry, struct span url, struct span query, struct error *error)
{
    if (!start(entry, url.len + query.len, error))
        return false;
    keep_url(entry, 0, url, query);
    return true;
}

static size_t add_unless_given(struct weir_header *headers, size_t given, size_t count,
                               struct weir_header header)
{
    for (size_t i = 0; i < given; i++)
        if (span_iequal(span_of(headers[i].name), span_of(header.name)))
            return count;
    headers[count] = header;
    return count + 1;
}

struct weir_request entry_request(const struct entry *entry, const struct weir_request *defaults,
                                  struct weir_header headers[MOST_ENTRY_HEADERS])
{
    struct weir_request request = *defaults;
    size_t own = 0;
    for (struct span rest = entry->headers; rest.len; own++) {
        headers[own].name = span_cut(&rest, '\0').ptr;
        headers[own].value = span_cut(&rest, '\0').ptr;
    }
    size_t count = own;
    for (size_t i = 0; i < defaults->header_count; i++)
        count = add_unless_given(headers, own, count, defaults->headers[i]);
    if (entry->json) {
        count =
            add_unless_given(headers, count, count, (struct weir_header){"Content-Type", "application/json"});
        count = add_unless_given(headers, count, count, (struct weir_header){"Accept", "application/json"});
    }
    request.url = entry->url.ptr;
    request.headers = headers;
    request.header_count = count;
    if (entry->method.len)
        request.method = entry->method.ptr;
    if (entry->body.ptr) {
        request.body = entry->body.ptr;
        request.body_len = entry->body.len;
    }
    return request;
}
