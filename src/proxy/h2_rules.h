/* RFC 9113 section 8: whether what arrives on a stream is a well-formed message.
 *
 * nghttp2 can check this too, but some versions then end the whole connection, with every other tenant's
 * streams. Each function returns false if the message is malformed. */
#pragma once

#include "base/span.h"

/* All zeroes is a request's. A response's also has `is_response`, and perhaps `answers_head`. */
struct h2_rules {
    uint64_t left; /* of the body, if it `is_sized` */
    uint16_t status;
    uint8_t seen; /* in the block that is arriving */
    bool is_response, answers_head;
    bool is_lenient; /* towards a head that would be good in HTTP/1.1 */
    bool is_sized, has_head;
};

/* What passes may be written as a line of HTTP/1. */
bool h2_rules_field(struct h2_rules *rules, struct span name, struct span value);
bool h2_rules_block_end(struct h2_rules *rules, bool ends_stream);
bool h2_rules_data(struct h2_rules *rules, size_t len);
bool h2_rules_stream_end(const struct h2_rules *rules);
