/* The values of the variables that a request's head gives: its host, address, headers and parameters. */
#include "http/parameter.h"
#include "routes/field.h"
#include "routes/path_decode.h"
#include "routes/values.h"

/* The host */

static struct span without_port(struct span authority)
{
    const char *colon = authority.len ? memrchr(authority.ptr, ':', authority.len) : NULL;
    if (!colon || authority.ptr[authority.len - 1] == ']')
        return authority;
    return span_take(authority, (size_t)(colon - authority.ptr));
}

static void add_host(struct values *values, enum value_role role, struct span authority)
{
    const struct span written = without_port(authority);
    struct span host = percent_unescape(written, false, &values->store->scratch);
    while (host.len && host.ptr[host.len - 1] == '.')
        host.len--;
    values->respelled |= host.len != written.len;
    values_add(values, role, host);
}

static void add_forwarded_host(struct values *values, enum value_role role, struct span authority)
{
    values->unknown |= !http_is_authority(authority);
    if (authority.len)
        add_host(values, role, authority);
}

static void add_forwarded_hosts(struct values *values, enum value_role role, const struct http_head *request,
                                enum http_field_id id)
{
    if (!http_has(request, id))
        return;
    HTTP_EACH_FIELD (field, request) {
        for (struct span list = field->value; field->id == id && list.len;) {
            const struct span item = span_trim(http_cut(&list, ','));
            add_forwarded_host(values, role,
                               id == FIELD_FORWARDED ? http_parameter(item, SPAN("host")) : item);
        }
    }
}

bool host_is_internal(struct span authority)
{
    struct ip address;
    return !span_has_any(authority, ".") || ip_parse(authority, &address);
}

/* A proxy may replace Host with its own name for the gateway, or it may pass on an X-Forwarded-Host that the
 * client made up. So both count, unless Host is plainly the first. */
static void read_host(struct values *values, const struct request_facts *facts)
{
    const struct http_head *request = facts->request;
    if (facts->is_proxied && !facts->host_is_clients)
        add_forwarded_hosts(values, VALUE_READING, request, FIELD_X_FORWARDED_HOST);
    enum value_role role = VALUE_READING;
    if (values->count)
        role = facts->is_described || host_is_internal(request->authority) ? VALUE_LOOSE : VALUE_SIDE_READING;
    if (values->count != 1 || !span_equal(request->authority, http_value(request, FIELD_X_FORWARDED_HOST)))
        add_host(values, role, request->authority);
    const struct span replaced = http_value(request, FIELD_HOST); /* by a target that is a whole URL */
    if (replaced.len && replaced.ptr != request->authority.ptr)
        add_host(values, VALUE_SIDE_READING, replaced);
    if (facts->host_is_clients)
        add_forwarded_hosts(values, VALUE_SIDE_READING, request, FIELD_X_FORWARDED_HOST);
    if (facts->is_proxied)
        add_forwarded_hosts(values, VALUE_SIDE_READING, request, FIELD_FORWARDED);
}

/* The address */

static void read_address(struct values *values, const struct ip *address)
{
    values_add(values, VALUE_READING, (struct span){(const char *)address, sizeof *address});
    if (ip_is_v4(address))
        return;
    const struct ip carried = ip_subscriber(address);
    if (ip_is_v4(&carried))
        values_add(values, VALUE_LOOSE, (struct span){(const char *)&carried, sizeof carried});
}

/* Text that a server may convert */

/* 7 for +7, 007 or 7.0, and otherwise `text` itself. */
static struct span plain_integer(struct span text)
{
    struct span fraction = span_trim(text);
    if (fraction.len == 0 || (!ascii_digit(fraction.ptr[0]) && fraction.ptr[0] != '+'))
        return text;
    struct span digits = span_cut(&fraction, '.');
    digits = span_skip(digits, span_starts(digits, SPAN("+")));
    while (digits.len > 1 && digits.ptr[0] == '0')
        digits = span_skip(digits, 1);
    while (span_starts(fraction, SPAN("0")))
        fraction = span_skip(fraction, 1);
    uint64_t number;
    return fraction.len == 0 && span_to_u64(digits, &number) ? digits : text;
}

/* A copy of the value that begins at `at`, in the scratch buffer. */
static struct span copy_of(struct values *values, uint32_t at)
{
    struct buf *scratch = &values->store->scratch;
    scratch->len = 0;
    buf_add(scratch, values_next(values, &at).text);
    return buf_span(scratch);
}

static struct span reduced(struct span text)
{
    return plain_integer(span_cut(&text, '\0'));
}

void values_add_typed(struct values *values, enum value_role role, struct span text)
{
    const uint32_t at = values->end;
    const bool reduces = reduced(text).len != text.len;
    values_add(values, role, text);
    if (reduces && !values->unknown)
        values_add(values, VALUE_LOOSE, reduced(copy_of(values, at)));
}

void values_add_escaped(struct values *values, enum value_role role, struct span written)
{
    values->respelled |= percent_is_needless(written);
    values_add_typed(values, role, percent_unescape(written, true, &values->store->scratch));
}

/* Headers */

static struct span unquoted(struct span text)
{
    if (text.len < 2 || text.ptr[0] != '"' || text.ptr[text.len - 1] != '"')
        return text;
    return (struct span){text.ptr + 1, text.len - 2};
}

/* Also without its parameters and quotes. */
static void add_header_value(struct values *values, enum value_role role, struct span text)
{
    values_add_typed(values, role, text);
    struct span parameters = text;
    const struct span bare = unquoted(span_trim(span_cut(&parameters, ';')));
    if (bare.len != text.len)
        values_add_typed(values, VALUE_LOOSE, bare);
}

static void read_header(struct values *values, struct span name, const struct http_head *request)
{
    /* These two have commas that no server splits at, unless a proxy has joined repeats. */
    const bool is_list = !span_equal(name, SPAN("user-agent")) && !span_equal(name, SPAN("cookie"));
    HTTP_EACH_FIELD (field, request) {
        if (!field_is_header(field->name, name))
            continue;
        /* One that Connection names never reaches the upstream. */
        values->respelled |=
            values->count || !span_iequal(field->name, name) || (field->hop && !http_is_hop(field->id));
        add_header_value(values, VALUE_READING, field->value);
        if (!span_contains(field->value, ","))
            continue;
        for (struct span list = field->value; list.len;)
            add_header_value(values, is_list ? VALUE_ELEMENT : VALUE_LOOSE, span_trim(span_cut(&list, ',')));
    }
}

/* Parameters */

struct query_search {
    struct field_search search;
    struct values *values;
    enum value_role role;
};

/* Takes what precedes the next comma, plain or escaped. */
static struct span cut_element(struct span *list)
{
    const struct span all = *list;
    while (list->len) {
        const size_t len = all.len - list->len;
        if (percent_next(list) == ',')
            return span_take(all, len);
    }
    return all;
}

static void found_in_query(struct field_search *search, struct field_value value)
{
    const struct query_search *query = CONTAINER_OF(search, struct query_search, search);
    struct values *values = query->values;
    values->respelled |= value.respelled || values->count;
    values_add_escaped(values, query->role, value.text);
    struct span list = value.text;
    if (cut_element(&list).len == value.text.len)
        return;
    for (list = value.text; list.len;)
        values_add_escaped(values, query->role == VALUE_READING ? VALUE_ELEMENT : VALUE_LOOSE,
                           cut_element(&list));
}

static void add_from_query(struct values *values, struct span name, struct span query, enum value_role role)
{
    struct query_search search = {{name, &values->store->scratch, found_in_query}, values, role};
    field_search_form(&search.search, query);
    if (!span_has_any(query, ";#"))
        return;
    /* Older servers also split at a semicolon, and a proxy may describe a target with its fragment. */
    search.role = VALUE_SIDE_READING;
    for (struct span rest = span_cut(&query, '#'); rest.len;)
        field_search_form(&search.search, span_cut(&rest, ';'));
}

void values_add_query(struct values *values, struct span name, const struct http_head *request,
                      enum value_role role)
{
    add_from_query(values, name, request->query, role);
    if (!http_has(request, FIELD_PATH_OVERRIDE))
        return;
    HTTP_EACH_FIELD (field, request) {
        struct span query = field->value;
        span_cut(&query, '?');
        if (field->id != FIELD_PATH_OVERRIDE || span_equal(query, request->query))
            continue;
        values->respelled = true;
        add_from_query(values, name, query, VALUE_SIDE_READING);
    }
}

void values_of_segment(struct values *values, struct span segment, bool ends_path)
{
    struct buf *scratch = &values->store->scratch;
    values->respelled = percent_is_needless(segment);
    values_add_typed(values, VALUE_READING, percent_unescape(segment, false, scratch));
    values_add_typed(values, VALUE_LOOSE, path_decode_parameter(segment, ends_path, scratch));
}

void values_of_head(struct values *values, const struct variable *variable, const struct request_facts *facts)
{
    if (variable->kind == VARIABLE_HOST)
        read_host(values, facts);
    else if (variable->kind == VARIABLE_IP)
        read_address(values, facts->address);
    else if (variable->kind == VARIABLE_HEADER)
        read_header(values, variable->name, facts->request);
    else
        values_add_query(values, variable->name, facts->request, VALUE_READING);
}
