#include "cli/fetch/pages.h"

#include "base/json_writer.h"
#include "cli/fetch/form.h"
#include "cli/fetch/json_path.h"
#include "http/message.h"

/* Names of members, in lower case and with only their letters. */
#define MORE_FLAGS "hasmore,more,hasnext,hasnextpage,hasmorepages,moreresults,moreitems,istruncated"
#define CURSORS                                                                                              \
    "next,nextcursor,nextpage,nextpagetoken,nextpagecursor,nexttoken,nexturl,nextpageurl,nextpageuri,"       \
    "nextlink,"                                                                                              \
    "odatanextlink,nextoffset,nextmarker,nextrecordsurl,continuationtoken,lastevaluatedkey"

enum { MOST_SURVEYED_DEPTH = 6, MOST_NAME_BYTES = 200 };

bool paging_parse(struct paging *paging, const char *next, const char *items, struct error *error)
{
    *paging = (struct paging){.next = span_of(next), .items = span_of(items)};
    if (next && *next != '.') {
        paging->in_query = *next == '?';
        paging->next = span_skip(paging->next, paging->in_query);
        paging->parameter = span_cut(&paging->next, '=');
    }
    if (next && (!json_path_valid(paging->next) || (*next != '.' && !paging->parameter.len) ||
                 paging->parameter.len > MOST_NAME_BYTES))
        return error_set(error,
                         "--next takes NAME=PATH for a cursor, as in 'cursor=.next_cursor', or the PATH "
                         "of a URL, as in .links.next");
    if (paging->items.len > 2 && strcmp(items + paging->items.len - 2, "[]") == 0)
        paging->items.len -= 2;
    if (items && !json_path_valid(paging->items))
        return error_set(error, "--items takes the path of an array, such as .data, or . for the whole body");
    return true;
}

/* ---- Reading a page ---- */

static bool is_named(struct span name, struct span names)
{
    char letters[32];
    size_t len = 0;
    for (size_t i = 0; i < name.len && len < sizeof letters; i++)
        if (!strchr("_-@.", name.ptr[i]))
            letters[len++] = name.ptr[i];
    return len && http_list_has(names, (struct span){letters, len});
}

static bool is_nothing(struct span value)
{
    struct json_reader reader = {.rest = value};
    struct span name;
    const enum json_kind kind = json_read_peek(&reader);
    if (kind != JSON_KIND_ARRAY && kind != JSON_KIND_OBJECT)
        return !value.ptr || !value.len || span_equal(value, SPAN("null")) ||
               span_equal(value, SPAN("false")) || span_equal(value, SPAN("\"\""));
    json_read_enter(&reader);
    return !(kind == JSON_KIND_ARRAY ? json_read_element(&reader) : json_read_member(&reader, &name));
}

/* What is in an object and the objects within it. Arrays hold items, whose members are not about the list. */
struct survey {
    struct span hint;
    bool says_last, has_array, has_item;
};

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than `depth` */
static void survey_object(struct survey *survey, struct span object, unsigned depth)
{
    struct json_reader reader = {.rest = object};
    struct span name;
    if (!depth || json_read_peek(&reader) != JSON_KIND_OBJECT)
        return;
    for (json_read_enter(&reader); json_read_member(&reader, &name);) {
        const struct span value = json_read_text(&reader);
        const bool is_flag = is_named(name, SPAN(MORE_FLAGS)),
                   is_array = json_kind_of(value) == JSON_KIND_ARRAY;
        survey->says_last |= is_flag && span_equal(value, SPAN("false"));
        if ((is_flag || is_named(name, SPAN(CURSORS))) && !is_nothing(value) && !span_equal(value, SPAN("0")))
            survey->hint = name;
        survey->has_array |= is_array;
        survey->has_item |= is_array && !is_nothing(value);
        survey_object(survey, value, depth - 1);
    }
}

static bool find_items(struct page *page, const struct paging *paging, struct span body, bool first,
                       struct error *error)
{
    struct span parent;
    const struct span items = json_path_find(body, paging->items, &parent);
    page->empty = is_nothing(items);
    if (json_kind_of(items) == JSON_KIND_ARRAY)
        page->items = items;
    else if (items.ptr ? !span_equal(items, SPAN("null")) : first) /* some APIs leave out an empty array */
        return error_set(error, "--items: the body has no array at %.*s", SPAN_ARG(paging->items));
    return true;
}

static bool find_next(struct page *page, const struct paging *paging, struct span body, struct error *error)
{
    struct span parent;
    const struct span next = json_path_find(body, paging->next, &parent);
    /* Stripe and GraphQL give a cursor on the last page too, and a flag at the top or beside it. */
    struct survey near = {0};
    survey_object(&near, body, 1);
    if (!span_has_any(paging->next, "["))
        survey_object(&near, parent, 1);
    if (next.ptr)
        page->hint = (struct span){0};
    if (near.says_last || is_nothing(next))
        return true;
    page->next = next;
    if (!paging->parameter.len && json_kind_of(next) != JSON_KIND_STRING)
        return error_set(error, "--next: %.*s is no URL; for a cursor, write NAME=%.*s",
                         SPAN_ARG(paging->next), SPAN_ARG(paging->next));
    return true;
}

bool page_read(struct page *page, const struct paging *paging, struct span body, bool first,
               struct error *error)
{
    body = json_without_bom(body);
    struct json_reader blank = {.rest = body};
    *page = (struct page){.empty = json_read_end(&blank)};
    if (page->empty)
        return true;
    if (!json_valid(body, 0)) {
        if (paging->next.len || paging->items.len)
            return error_set(error, "the body is not JSON, which --next and --items need");
        return true;
    }
    struct survey all = {0};
    survey_object(&all, body, MOST_SURVEYED_DEPTH);
    page->empty = is_nothing(body) || (all.has_array && !all.has_item);
    if (!all.says_last)
        page->hint = all.hint;
    return (!paging->items.len || find_items(page, paging, body, first, error)) &&
           (!paging->next.len || find_next(page, paging, body, error));
}

void page_put_items(const struct page *page, struct buf *out)
{
    struct json_reader reader = {.rest = page->items};
    if (json_read_peek(&reader) != JSON_KIND_ARRAY)
        return;
    for (json_read_enter(&reader); json_read_element(&reader);) {
        json_put_compact(out, json_read_text(&reader));
        buf_add_char(out, '\n');
    }
}

/* ---- The next request ---- */

/* Appends the parameters of `query` but for `name`, each followed by "&". Returns whether it had that one. */
static bool put_other_parameters(struct buf *out, struct span query, struct span name)
{
    bool found = false;
    while (query.len) {
        const struct span parameter = span_cut(&query, '&');
        struct span rest = parameter, other = span_cut(&rest, '='), wanted = name;
        while (other.len && wanted.len && percent_next(&other) == wanted.ptr[0])
            wanted = span_skip(wanted, 1);
        if (!other.len && !wanted.len) {
            found = true;
        } else if (parameter.len) {
            buf_add(out, parameter);
            buf_add_char(out, '&');
        }
    }
    return found;
}

/* Writes `object` with `value` at `name`, whose dots lead into the objects within. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each dot in MOST_NAME_BYTES */
static void write_with_member(struct json_writer *json, struct span object, struct span name,
                              struct span value)
{
    const struct span first = span_cut(&name, '.');
    struct json_reader reader = {.rest = object};
    json_write_open(json, NULL, '{');
    if (json_read_peek(&reader) == JSON_KIND_OBJECT) {
        json_read_enter(&reader);
        for (struct span other; json_read_member(&reader, &other);) {
            const struct span kept = json_read_text(&reader);
            if (span_equal(other, first))
                continue;
            json_write_plain(json, NULL, other);
            buf_add_char(json->out, ':');
            buf_add(json->out, kept);
        }
    }
    json_write_name(json, first);
    if (name.len)
        write_with_member(json, json_member(object, first), name, value);
    else
        json_write_raw(json, NULL, value);
    json_write_close(json, '}');
}

void page_put_next(const struct page *page, const struct paging *paging, struct span url, struct span body,
                   struct buf *next_url, struct buf *next_body)
{
    struct buf scratch = {0};
    const struct span scalar = json_scalar(page->next, &scratch);
    if (paging->parameter.len) {
        struct span query = url;
        buf_add(next_url, span_cut(&query, '?'));
        buf_add_char(next_url, '?');
        const bool in_query = put_other_parameters(next_url, query, paging->parameter) || paging->in_query;
        if (!in_query && json_kind_of(body) == JSON_KIND_OBJECT && json_valid(body, 0)) {
            next_url->len = 0;
            buf_add(next_url, url);
            write_with_member(&(struct json_writer){.out = next_body}, body, paging->parameter, page->next);
        } else {
            form_put_encoded(next_url, paging->parameter);
            buf_add_char(next_url, '=');
            form_put_encoded(next_url, scalar.ptr ? scalar : page->next);
        }
    } else {
        buf_add(next_url, scalar);
    }
    next_url->failed |= scratch.failed;
    buf_fini(&scratch);
}
