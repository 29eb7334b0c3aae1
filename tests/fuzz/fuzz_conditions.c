/* Conditions of every kind that a request's own bytes decide. The input is a line with the target, header
 * lines, an empty line and the body. */
#include "../unit/policy_fixture.h"
#include "fuzz.h"

#include <assert.h>

#include "routes/routes.h"

/* `when` is looked up in an index and `unless` is not, so each pair checks one way against the other. */
#define PAIR(name, match, entries)                                                                           \
    "- {match: " match ", when: " entries ", limits: {when-" name ": {concurrent: 1}}}\n"                    \
    "- {match: " match ", unless: " entries ", limits: {unless-" name ": {concurrent: 1}}}\n"

/* clang-format off */
static const char CONFIG[] =
    "tiers: {only: {}}\n"
    "routes:\n"
    "- {match: /*, when: {'header:X-Free': yes}, exempt: true}\n"
    "- {match: '/a/x{p}.csv', when: {'param:p': [7, 'b*c']}, deny: true}\n"
    PAIR("host", "/*", "{host: [a.example, '*.b', '[::1]']}")
    PAIR("ip", "/*", "{ip: [10.0.0.0/9, 'fd00::/8']}")
    PAIR("header", "/*", "{'header:X-T': [a, 'b*c*d', 'e,f']}")
    PAIR("param", "/*", "{'param:q': [true, 7, '*\xc3\xa9']}")
    PAIR("body", "/*", "{'body:u.e': [big, 'big-*', 100]}");
/* clang-format on */

enum { PAIRS = 5 };

static size_t count_pairs(const struct route_settings *settings)
{
    unsigned met = 0;
    for (size_t at = 0; at < settings->limit_count; at++)
        met |= 1U << settings->limits[at].limit->index / 2;
    return (size_t)__builtin_popcount(met);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct policy *policy = fixture_lasting_policy(CONFIG);
    struct http_field fields[16];
    struct http_head request = {.fields = fields, .method = METHOD_POST, .method_text = SPAN("POST")};
    struct span rest = {(const char *)data, size};
    http_set_target(&request, span_cut(&rest, '\n'));
    for (struct span line; request.field_count < COUNT_OF(fields) && (line = span_cut(&rest, '\n')).len;) {
        const struct span name = span_cut(&line, ':');
        if (http_is_token(name))
            http_add_field(&request, name, span_trim(line));
    }
    request.authority = http_value(&request, FIELD_HOST);
    request.body = rest.len ? BODY_SIZED : BODY_NONE;
    struct ip address = {0};
    ip_parse(http_value(&request, FIELD_X_REAL_IP), &address);

    const struct request_facts facts = {&request, &address, .body = rest, .body_state = BODY_STATE_WHOLE,
                                        .is_proxied = size % 2};
    struct route_settings settings;
    struct buf scratch[2] = {0};
    if (routes_match(policy->config, &facts, &settings, scratch))
        assert(count_pairs(&settings) == PAIRS);
    assert(!settings.exempt || span_equal(http_value_named(&request, SPAN("x-free")), SPAN("yes")));
    buf_fini(&scratch[0]);
    buf_fini(&scratch[1]);
    return 0;
}
