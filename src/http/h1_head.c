/* The parser is our own because http-parser is unmaintained, and Debian's llhttp accepts folded lines and
 * refuses custom methods and UTF-8 targets. It is fuzzed, and compared with Node's.
 *
 * HTTP/2 heads are turned into text and come through here too. That is about 4% of such a request, too little
 * to pay for a second set of checks. */
#include "http/h1.h"
#include "http/syntax.h"

static bool fail(enum problem *problem, enum problem which)
{
    *problem = which;
    return false;
}

static struct span take_to(struct span *rest, const char *stop)
{
    const struct span taken = {rest->ptr, (size_t)(stop - rest->ptr)};
    *rest = (struct span){stop, rest->len - taken.len};
    return taken;
}

/* Takes `text`. Input that runs out while it still matches is no problem. */
static inline bool expect(struct span *rest, struct span text, enum problem *problem, enum problem otherwise)
{
    if (span_starts(*rest, text)) {
        *rest = span_skip(*rest, text.len);
        return true;
    }
    return fail(problem, span_starts(text, *rest) ? PROBLEM_NONE : otherwise);
}

static inline bool take_line_end(struct span *rest, enum problem *problem)
{
    return expect(rest, SPAN("\r\n"), problem, PROBLEM_BAD_LINE_END);
}

bool h1_take_field(struct span *rest, struct span *name, struct span *value, enum problem *problem)
{
    const char *end = rest->ptr + rest->len;
    *name = take_to(rest, skip_token(rest->ptr, end));
    if (!name->len && rest->len)
        return fail(problem, rest->ptr[0] == '\n' ? PROBLEM_BAD_LINE_END : PROBLEM_BAD_FIELD);
    if (!expect(rest, SPAN(":"), problem, PROBLEM_BAD_FIELD))
        return false;
    *value = span_trim(take_to(rest, skip_value(rest->ptr, end)));
    return take_line_end(rest, problem);
}

static bool take_fields(struct span *rest, uint32_t most, struct http_head *head, enum problem *problem)
{
    while (!rest->len || rest->ptr[0] != '\r') {
        struct span name, value;
        if (!h1_take_field(rest, &name, &value, problem))
            return false;
        if (head->field_count == most)
            return fail(problem, PROBLEM_HEAD_TOO_LARGE);
        http_add_field(head, name, value);
    }
    return take_line_end(rest, problem);
}

static bool take_digit(struct span *rest, unsigned *sum, enum problem *problem)
{
    if (!rest->len || !ascii_digit(rest->ptr[0]))
        return fail(problem, rest->len ? PROBLEM_BAD_START_LINE : PROBLEM_NONE);
    *sum = *sum * 10 + (unsigned)(rest->ptr[0] - '0');
    *rest = span_skip(*rest, 1);
    return true;
}

static bool take_version(struct span *rest, struct http_head *head, enum problem *problem)
{
    unsigned version = 0;
    if (!expect(rest, SPAN("HTTP/"), problem, PROBLEM_BAD_START_LINE) ||
        !take_digit(rest, &version, problem) || !expect(rest, SPAN("."), problem, PROBLEM_BAD_START_LINE) ||
        !take_digit(rest, &version, problem))
        return false;
    head->version = (uint8_t)MIN(version, 11); /* RFC 9110 2.5: a later minor version is read as ours */
    return version / 10 == 1 || fail(problem, PROBLEM_BAD_VERSION);
}

static bool take_request_line(struct span *rest, struct http_head *head, enum problem *problem)
{
    const char *end = rest->ptr + rest->len;
    while (span_starts(*rest, SPAN("\r")))
        if (!take_line_end(rest, problem))
            return false;
    head->method_text = take_to(rest, skip_token(rest->ptr, end));
    head->method = http_method_of(head->method_text);
    if (!expect(rest, SPAN(" "), problem, PROBLEM_BAD_START_LINE))
        return false;
    head->target = take_to(rest, skip_from(rest->ptr, end, '!'));
    if (!expect(rest, SPAN(" "), problem, PROBLEM_BAD_START_LINE))
        return false;
    if (!head->method_text.len || !head->target.len)
        return fail(problem, PROBLEM_BAD_START_LINE);
    return take_version(rest, head, problem) && take_line_end(rest, problem);
}

static bool take_status_line(struct span *rest, struct http_head *head, enum problem *problem)
{
    unsigned status = 0;
    if (!take_version(rest, head, problem) || !expect(rest, SPAN(" "), problem, PROBLEM_BAD_START_LINE))
        return false;
    for (int i = 0; i < 3; i++)
        if (!take_digit(rest, &status, problem))
            return false;
    head->status = (uint16_t)status;
    const struct span reason = take_to(rest, skip_value(rest->ptr, rest->ptr + rest->len));
    if (status < 100 || (reason.len && reason.ptr[0] != ' '))
        return fail(problem, PROBLEM_BAD_START_LINE);
    head->reason = span_trim(reason);
    return take_line_end(rest, problem);
}

/* What the fields of a message say about the connection and the body. */
struct hop {
    unsigned hosts, lengths, codings, chunked;
    bool ends_chunked, bad_length, close, keep_alive, upgrade;
};

static void read_connection(struct http_head *head, struct span options, struct hop *hop)
{
    while (options.len) {
        const struct span option = span_trim(span_cut(&options, ','));
        if (span_iequal(option, SPAN("keep-alive"))) {
            hop->keep_alive = true;
        } else if (span_iequal(option, SPAN("close"))) {
            hop->close = true;
        } else if (span_iequal(option, SPAN("upgrade"))) {
            hop->upgrade = true;
        } else {
            head->names_hops = true;
            for (uint32_t i = 0; i < head->field_count; i++)
                head->fields[i].hop |= span_iequal(head->fields[i].name, option);
        }
    }
}

static void read_codings(struct span codings, struct hop *hop)
{
    while (codings.len) {
        const struct span coding = span_trim(span_cut(&codings, ','));
        if (!coding.len)
            continue;
        hop->ends_chunked = span_iequal(coding, SPAN("chunked"));
        hop->chunked += hop->ends_chunked;
        hop->codings++;
    }
}

static struct hop read_hop(struct http_head *head)
{
    struct hop hop = {0};
    HTTP_EACH_FIELD (field, head) {
        if (field->id == FIELD_HOST) {
            hop.hosts++;
            head->authority = field->value;
        } else if (field->id == FIELD_CONTENT_LENGTH) {
            hop.bad_length |=
                hop.lengths++ || !span_to_u64(field->value, &head->length) || head->length > INT64_MAX;
        } else if (field->id == FIELD_TRANSFER_ENCODING) {
            read_codings(field->value, &hop);
        } else if (field->id == FIELD_CONNECTION) {
            read_connection(head, field->value, &hop);
        }
    }
    head->keep_alive = !hop.close && (head->version == 11 || hop.keep_alive);
    return hop;
}

/* RFC 9112 6.3. */
static enum problem read_framing(struct http_head *head, const struct hop *hop, enum http_body unframed)
{
    if (hop->bad_length)
        return PROBLEM_BAD_LENGTH;
    if (!http_has(head, FIELD_TRANSFER_ENCODING)) {
        const enum http_body framed = head->length ? BODY_SIZED : BODY_NONE;
        head->body = hop->lengths ? framed : unframed;
        return PROBLEM_NONE;
    }
    if (hop->lengths || head->version == 10 || !hop->ends_chunked || hop->chunked > 1)
        return PROBLEM_BAD_FRAMING;
    head->body = BODY_CHUNKED;
    return hop->codings > 1 ? PROBLEM_UNKNOWN_CODING : PROBLEM_NONE;
}

/* RFC 9112 3.2.2: the URL's authority replaces Host, and what follows it is the target. */
static bool read_absolute_target(struct http_head *head)
{
    struct span rest = head->target;
    const struct span scheme = span_cut(&rest, ':');
    if (!(span_iequal(scheme, SPAN("http")) || span_iequal(scheme, SPAN("https"))) ||
        !span_starts(rest, SPAN("//")))
        return false;
    const struct span slash = span_take(rest, 1);
    rest = span_skip(rest, 2);
    const char *stop = rest.ptr;
    while (stop < rest.ptr + rest.len && *stop != '/' && *stop != '?')
        stop++;
    head->authority = take_to(&rest, stop);
    /* RFC 9112 3.2.4: with neither path nor query, OPTIONS asks about the whole server. */
    if (!rest.len)
        rest = head->method == METHOD_OPTIONS ? SPAN("*") : slash;
    http_set_target(head, rest);
    if (!head->path.len)
        head->path = slash;
    return head->authority.len && http_is_authority(head->authority);
}

static enum problem read_request(struct http_head *head)
{
    if (head->method == METHOD_CONNECT)
        return PROBLEM_NO_CONNECT;
    const struct hop hop = read_hop(head);
    if (hop.hosts > 1 || (!hop.hosts && head->version == 11) || !http_is_authority(head->authority))
        return PROBLEM_BAD_HOST;
    if (http_is_target(head->target, head->method))
        http_set_target(head, head->target);
    else if (!read_absolute_target(head) || memchr(head->target.ptr, '#', head->target.len))
        return PROBLEM_BAD_TARGET;
    const enum problem problem = read_framing(head, &hop, BODY_NONE);
    if (head->version == 11 && head->body != BODY_NONE)
        head->expects_continue = http_awaits_continue(head);
    else if (head->version == 11 && hop.upgrade && head->method == METHOD_GET)
        head->websocket = http_list_has(http_value(head, FIELD_UPGRADE), SPAN("websocket"));
    return problem;
}

size_t h1_parse_request(struct span bytes, struct h1_bounds bounds, struct http_head *head,
                        enum problem *problem)
{
    struct span rest = span_take(bytes, bounds.bytes);
    *head = (struct http_head){.fields = head->fields};
    *problem = PROBLEM_NONE;
    const bool started = take_request_line(&rest, head, problem);
    if (started && take_fields(&rest, bounds.fields, head, problem)) {
        *problem = read_request(head);
        return *problem ? 0 : (size_t)(rest.ptr - bytes.ptr);
    }
    if (!*problem && bytes.len >= bounds.bytes)
        *problem = started || !head->target.len ? PROBLEM_HEAD_TOO_LARGE : PROBLEM_TARGET_TOO_LONG;
    return 0;
}

/* RFC 9112 6.3: it ends with its head, whatever its fields say. But a server that announces a body which it
 * may not send might send it too, and that must not be taken for the next response. */
static void read_bodiless(struct http_head *head, enum problem framing)
{
    if (framing) {
        head->present &= ~FIELD_BIT(FIELD_CONTENT_LENGTH);
        head->length = 0;
    }
    if (framing || (head->status == 204 && (head->body == BODY_SIZED || head->body == BODY_CHUNKED)))
        head->keep_alive = false;
    head->body = BODY_NONE;
}

static enum problem read_response(struct http_head *head, enum http_method method)
{
    const struct hop hop = read_hop(head);
    const enum problem problem = read_framing(head, &hop, BODY_UNTIL_CLOSE);
    if (head->status == 101) {
        head->body = BODY_UNTIL_CLOSE;
    } else if (!http_response_has_body(method, head->status)) {
        read_bodiless(head, problem);
        return PROBLEM_NONE;
    }
    head->keep_alive &= head->body != BODY_UNTIL_CLOSE;
    return problem;
}

size_t h1_parse_response(struct span bytes, struct h1_bounds bounds, enum http_method method,
                         struct http_head *head, enum problem *problem)
{
    struct span rest = span_take(bytes, bounds.bytes);
    *head = (struct http_head){.fields = head->fields};
    *problem = PROBLEM_NONE;
    if (take_status_line(&rest, head, problem) && take_fields(&rest, bounds.fields, head, problem)) {
        *problem = read_response(head, method);
        return *problem ? 0 : (size_t)(rest.ptr - bytes.ptr);
    }
    if (!*problem && bytes.len >= bounds.bytes)
        *problem = PROBLEM_HEAD_TOO_LARGE;
    return 0;
}

static void move_view(struct span *view, const char *from, const char *to)
{
    if (view->ptr)
        view->ptr = to + (view->ptr - from);
}

bool h1_copy_request(struct http_head *copy, const struct http_head *head, struct span bytes,
                     struct buf *storage)
{
    const size_t fields_size = head->field_count * sizeof *head->fields;
    char *room = buf_reserve(storage, fields_size + bytes.len);
    if (!room)
        return false;
    char *text = memcpy(room + fields_size, bytes.ptr, bytes.len);
    *copy = *head;
    copy->fields = (struct http_field *)(void *)room;
    for (uint32_t i = 0; i < head->field_count; i++) {
        copy->fields[i] = head->fields[i];
        move_view(&copy->fields[i].name, bytes.ptr, text);
        move_view(&copy->fields[i].value, bytes.ptr, text);
    }
    move_view(&copy->method_text, bytes.ptr, text);
    move_view(&copy->authority, bytes.ptr, text);
    if (head->target.ptr[0] == '*') { /* which need not be among the bytes */
        http_set_target(copy, SPAN("*"));
        return true;
    }
    move_view(&copy->target, bytes.ptr, text);
    move_view(&copy->path, bytes.ptr, text);
    move_view(&copy->query, bytes.ptr, text);
    return true;
}
