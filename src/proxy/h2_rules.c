#include "proxy/h2_rules.h"

#include <nghttp2/nghttp2.h>

#include "http/message.h"

enum {
    SEEN_METHOD = 1,
    SEEN_SCHEME = 2,
    SEEN_AUTHORITY = 4,
    SEEN_PATH = 8,
    SEEN_STATUS = 16,
    SEEN_CONNECT = 32,
    SEEN_ORDINARY = 64,
};

static bool is_path(struct span value)
{
    return (value.ptr[0] == '/' || span_equal(value, SPAN("*"))) &&
           nghttp2_check_path((const uint8_t *)value.ptr, value.len);
}

static bool read_status(struct h2_rules *rules, struct span value)
{
    uint64_t status;
    if (value.len != 3 || !span_to_u64(value, &status) || status < 100 || status == 101)
        return false;
    rules->status = (uint16_t)status;
    return true;
}

/* Returns its SEEN_ bits, or 0 if it is unknown or bad. The HTTP/1 parser judges the authority. */
static uint8_t read_pseudo_field(struct h2_rules *rules, struct span name, struct span value)
{
    if (rules->is_response)
        return span_equal(name, SPAN(":status")) && read_status(rules, value) ? SEEN_STATUS : 0;
    if (span_equal(name, SPAN(":method")) && http_is_token(value))
        return span_equal(value, SPAN("CONNECT")) ? SEEN_METHOD | SEEN_CONNECT : SEEN_METHOD;
    if (span_equal(name, SPAN(":path")) && is_path(value))
        return SEEN_PATH;
    if (span_equal(name, SPAN(":scheme")) && http_is_token(value))
        return SEEN_SCHEME;
    return span_equal(name, SPAN(":authority")) ? SEEN_AUTHORITY : 0;
}

static bool is_about_the_connection(struct span name, struct span value)
{
    if (span_equal(name, SPAN("te")))
        return !span_iequal(value, SPAN("trailers"));
    return span_equal(name, SPAN("connection")) || span_equal(name, SPAN("keep-alive")) ||
           span_equal(name, SPAN("proxy-connection")) || span_equal(name, SPAN("transfer-encoding")) ||
           span_equal(name, SPAN("upgrade"));
}

/* Servers such as nginx send whichever fields they are told to, in either protocol. Where Weir chose HTTP/2,
 * that must not cost the response. The HTTP/1 parser later trims the value, and the field goes no further if
 * it is about the connection. */
static bool is_forgiven(const struct h2_rules *rules, struct span name, struct span value)
{
    const struct span trimmed = span_trim(value);
    return rules->is_lenient && !rules->has_head && http_is_token(name) &&
           !span_equal(name, SPAN("transfer-encoding")) && !span_equal(name, SPAN("content-length")) &&
           nghttp2_check_header_name((const uint8_t *)name.ptr, name.len) &&
           nghttp2_check_header_value_rfc9113((const uint8_t *)trimmed.ptr, trimmed.len);
}

static bool read_field(struct h2_rules *rules, struct span name, struct span value)
{
    if (!name.len || !nghttp2_check_header_value_rfc9113((const uint8_t *)value.ptr, value.len))
        return false;
    if (name.ptr[0] == ':') {
        const uint8_t bits = value.len ? read_pseudo_field(rules, name, value) : 0;
        const bool is_in_place = !rules->has_head && !(rules->seen & (bits | SEEN_ORDINARY));
        rules->seen |= bits;
        return bits && is_in_place;
    }
    rules->seen |= SEEN_ORDINARY;
    if (!span_equal(name, SPAN("content-length")))
        return nghttp2_check_header_name((const uint8_t *)name.ptr, name.len) &&
               !is_about_the_connection(name, value);
    if (rules->has_head || rules->is_sized)
        return false;
    rules->is_sized = true;
    return span_to_u64(value, &rules->left);
}

bool h2_rules_field(struct h2_rules *rules, struct span name, struct span value)
{
    if (read_field(rules, name, value))
        return true;
    rules->seen |= SEEN_ORDINARY;
    return is_forgiven(rules, name, value);
}

static bool end_response_head(struct h2_rules *rules, bool ends_stream)
{
    if (rules->status < 200)
        return !ends_stream && !rules->is_sized;
    rules->has_head = true;
    if (!http_response_has_body(rules->answers_head ? METHOD_HEAD : METHOD_GET, rules->status)) {
        rules->is_sized = true;
        rules->left = 0;
    }
    return true;
}

bool h2_rules_block_end(struct h2_rules *rules, bool ends_stream)
{
    const unsigned seen = rules->seen & ~SEEN_ORDINARY;
    rules->seen = 0;
    if (rules->has_head) /* so these are trailers */
        return ends_stream;
    if (rules->is_response)
        return seen && end_response_head(rules, ends_stream);
    rules->has_head = true;
    return (seen & ~SEEN_AUTHORITY) == (SEEN_METHOD | SEEN_SCHEME | SEEN_PATH) ||
           seen == (SEEN_METHOD | SEEN_CONNECT | SEEN_AUTHORITY);
}

bool h2_rules_data(struct h2_rules *rules, size_t len)
{
    if (!rules->has_head || (rules->is_sized && len > rules->left))
        return false;
    if (rules->is_sized)
        rules->left -= len;
    return true;
}

bool h2_rules_stream_end(const struct h2_rules *rules)
{
    return rules->has_head && rules->left == 0;
}
