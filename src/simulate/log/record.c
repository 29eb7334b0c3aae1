#include "simulate/log/record.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"

#define LONGEST_NS (366 * 86400 * NS_PER_S)

static bool read_duration(struct log_record *record, const struct span *parts)
{
    static const uint64_t UNITS_NS[] = {NS_PER_S, NS_PER_S, NS_PER_S, NS_PER_MS, NS_PER_US, 1};
    for (size_t at = 0; at < COUNT_OF(UNITS_NS); at++) {
        const struct span text = parts[PART_SECONDS + at];
        uint64_t ns;
        if (text.len == 0 || span_equal(text, SPAN("-1"))) /* a load balancer that reached no target */
            continue;
        if (!log_number_parse(text, UNITS_NS[at], &ns) || ns >= LONGEST_NS)
            return false;
        record->duration_ns += ns;
        record->has_duration = true;
    }
    return true;
}

/* Servers log a request when it ends. A time in whole seconds is too rough to take a duration's fraction. */
static bool read_time(struct log_record *record, const struct span *parts, struct minute_cache *minutes)
{
    struct log_time time;
    const bool has_start = parts[PART_BEGAN].len > 0;
    if (!log_time_parse(parts[has_start ? PART_BEGAN : PART_ENDED], minutes, &time))
        return false;
    record->has_fraction = time.has_fraction || has_start;
    record->began_ns = time.ns;
    if (!has_start)
        record->began_ns -=
            MIN(time.ns, record->duration_ns - (time.has_fraction ? 0 : record->duration_ns % NS_PER_S));
    return true;
}

static bool is_host_name(struct span text)
{
    bool has_letter = false;
    for (size_t at = 0; at < text.len; at++) {
        const char c = ascii_lower(text.ptr[at]);
        if (c >= 'a' && c <= 'z')
            has_letter = true;
        else if (!ascii_digit(c) && c != '.' && c != '-' && c != '_')
            return false;
    }
    return has_letter;
}

static struct span find_address(const struct span *parts)
{
    const struct span socket = parts[PART_SOCKET];
    const char *colon = socket.len ? memrchr(socket.ptr, ':', socket.len) : NULL;
    if (socket.ptr)
        return span_take(socket, colon ? (size_t)(colon - socket.ptr) : 0);
    return parts[parts[PART_CLIENT].len || !parts[PART_PEER].ptr ? PART_CLIENT : PART_PEER];
}

static bool read_address(struct log_record *record, const struct span *parts)
{
    const struct span text = find_address(parts);
    const bool needs_none = !text.len && (record->is_weirs || parts[PART_KEY].len);
    if (!text.ptr || needs_none || span_equal(text, SPAN("unix:")))
        return ip_parse(SPAN("127.0.0.1"), &record->address);
    if (ip_parse(text, &record->address))
        return true;
    /* Each name gets a network of its own, in a range that nobody has. */
    const uint64_t hash = hash_span(text, 0);
    record->address = (struct ip){{0x40}};
    memcpy(record->address.bytes + 1, &hash, sizeof hash - 1);
    record->client = text;
    return is_host_name(text);
}

static bool read_outcome(struct log_record *record, const struct span *parts)
{
#define X(constant, name) [constant] = SPAN_INIT(name),
    static const struct span OUTCOMES[] = {USAGE_OUTCOMES(X)};
#undef X
    uint64_t status = 0;
    if (parts[PART_STATUS].len && (!span_to_u64(parts[PART_STATUS], &status) || status > 999))
        return false;
    record->status = (uint16_t)status;
    for (size_t at = 0; parts[PART_EVENT].len && at < COUNT_OF(OUTCOMES); at++) {
        if (span_equal(parts[PART_EVENT], OUTCOMES[at])) {
            record->is_weirs = true;
            record->outcome = (uint8_t)at;
        }
    }
    return !parts[PART_COST].len || span_to_u64(parts[PART_COST], &record->cost);
}

/* The request's line, in pieces. */
struct asked {
    struct span method, target, query, host;
    struct span route; /* in Weir's log */
};

static bool read_request(struct asked *asked, const struct span *parts)
{
    *asked = (struct asked){parts[PART_METHOD], parts[PART_TARGET], .host = parts[PART_HOST]};
    if (parts[PART_REQUEST].ptr) {
        struct span rest = parts[PART_REQUEST];
        asked->method = span_cut(&rest, ' ');
        asked->target = span_cut(&rest, ' ');
        if (!span_starts(rest, SPAN("HTTP/")) || rest.len > strlen("HTTP/1.1"))
            return false;
    } else if (!asked->target.ptr) {
        asked->target = parts[PART_PATH];
        asked->query = parts[PART_QUERY];
    }
    if (parts[PART_ENDPOINT].len) {
        asked->route = parts[PART_ENDPOINT];
        asked->method = span_cut(&asked->route, ' ');
    } else if (!asked->method.ptr) {
        asked->method = SPAN("GET");
    }
    const char *scheme_end = span_starts(asked->target, SPAN("/")) || !asked->target.len
                                 ? NULL
                                 : memmem(asked->target.ptr, asked->target.len, "://", 3);
    if (scheme_end) {
        const struct span rest = span_skip(asked->target, (size_t)(scheme_end + 3 - asked->target.ptr));
        struct span before_path = span_cut(&(struct span){rest.ptr, rest.len}, '/');
        asked->host = span_cut(&before_path, '?');
        asked->target = span_skip(rest, asked->host.len);
        if (!span_starts(asked->target, SPAN("/"))) {
            asked->query = span_skip(asked->target, asked->target.len > 0);
            asked->target = SPAN("/");
        }
    }
    return http_is_token(asked->method) && http_is_target(asked->target, http_method_of(asked->method)) &&
           http_is_value(asked->target) && http_is_value(asked->query);
}

static struct span copy(char **end, struct span text)
{
    const struct span copied = {*end, text.len};
    *end = put_span(*end, text);
    return copied;
}

/* Weir logs a segment that may be a secret as {id} or as asterisks. The route's own segment matches as well.
 */
static void copy_path(char **end, struct span path, struct span route)
{
    while (path.len) {
        const size_t before = path.len;
        const struct span segment = span_cut(&path, '/'), routes = span_cut(&route, '/');
        const bool is_hidden = span_equal(segment, SPAN("{id}")) || span_contains(segment, "**");
        copy(end, is_hidden && routes.len && routes.ptr[0] != '*' ? routes : segment);
        if (segment.len < before)
            copy(end, SPAN("/"));
    }
}

static void copy_request(struct log_record *record, char **end, const struct asked *asked)
{
    struct http_head *request = &record->request;
    request->version = 11;
    request->method_text = copy(end, asked->method);
    request->method = (uint8_t)http_method_of(asked->method);
    const char *target = *end;
    if (asked->route.len)
        copy_path(end, asked->target, asked->route);
    else
        copy(end, asked->target);
    if (asked->query.len) {
        copy(end, SPAN("?"));
        copy(end, asked->query);
    }
    http_set_target(request, (struct span){target, (size_t)(*end - target)});
    if (asked->host.len && http_is_authority(asked->host))
        request->authority = copy(end, asked->host);
}

/* A route may require one, and few logs could show it. */
static bool needs_idempotency_key(enum http_method method, const struct log_line *line)
{
    return (method == METHOD_POST || method == METHOD_PATCH) && !line->traits->has_all_headers;
}

static void copy_fields(struct log_record *record, char **end, const struct log_line *line)
{
    struct http_head *request = &record->request;
    request->fields = record->fields;
    for (const struct line_header *header = line->headers; header < line->headers + line->header_count;
         header++) {
        if (!http_is_token(header->name) || !http_is_value(header->value))
            continue;
        const struct span name = copy(end, header->name);
        http_add_field(request, name, copy(end, span_trim(header->value)));
    }
    if (request->authority.len && !http_has(request, FIELD_HOST))
        http_add_field(request, SPAN("Host"), request->authority);
    if (needs_idempotency_key(request->method, line) && !http_has(request, FIELD_IDEMPOTENCY_KEY))
        http_add_field(request, SPAN("Idempotency-Key"), SPAN("unknown"));
}

static void copy_names(struct log_record *record, char **end, const struct span *parts)
{
    record->has_key_field = parts[PART_KEY].ptr != NULL;
    if (record->has_key_field)
        record->key = copy(end, parts[PART_KEY]);
    else if (!span_starts(parts[PART_CALLER], SPAN("ip:")))
        record->key = copy(end, parts[PART_CALLER]);
    record->client = copy(end, record->client);
    record->tier = copy(end, parts[PART_TIER]);
    record->account = copy(end, parts[PART_ACCOUNT]);
    record->model = copy(end, parts[PART_MODEL]);
    record->replay = copy(end, parts[PART_REPLAY]);
}

static size_t room_for_texts(const struct log_record *record, const struct log_line *line,
                             const struct asked *asked)
{
    size_t size = asked->method.len + asked->target.len + asked->route.len + 1 + asked->query.len +
                  asked->host.len + record->client.len + line->parts[PART_KEY].len;
    for (size_t part = PART_CALLER; part < PART_COUNT; part++)
        size += line->parts[part].len;
    for (size_t at = 0; at < line->header_count; at++)
        size += line->headers[at].name.len + line->headers[at].value.len;
    return size;
}

enum skip log_record_new(const struct log_line *line, struct minute_cache *minutes, struct log_record **made)
{
    struct log_record read = {.references = 1, .traits = line->traits};
    struct asked asked;
    const bool has_numbers = read_duration(&read, line->parts) && read_outcome(&read, line->parts);
    if (!read_time(&read, line->parts, minutes))
        return SKIP_TIME;
    if (!read_request(&asked, line->parts))
        return SKIP_JUNK;
    if (!read_address(&read, line->parts))
        return SKIP_ADDRESS;
    if (!has_numbers)
        return SKIP_NUMBER;

    const size_t added =
        (size_t)(asked.host.len > 0) + needs_idempotency_key(http_method_of(asked.method), line);
    const size_t head = sizeof read + (line->header_count + added) * sizeof(struct http_field);
    read.size = (uint32_t)(head + room_for_texts(&read, line, &asked));
    struct log_record *record = *made = malloc(read.size);
    if (!record)
        return SKIP_NO_MEMORY;
    *record = read;
    char *end = (char *)record + head;
    copy_request(record, &end, &asked);
    copy_fields(record, &end, line);
    copy_names(record, &end, line->parts);
    assert(end <= (char *)record + record->size);
    return SKIP_NONE;
}

void log_record_release(struct log_record *record)
{
    if (record && --record->references == 0)
        free(record);
}
