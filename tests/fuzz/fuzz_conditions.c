/* Conditions of every kind that a request's own bytes decide. */
#include "../unit/policy_fixture.h"
#include "fuzz.h"
#include "fuzz_request.h"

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
    struct fuzz_request input;
    fuzz_request_read(&input, (struct span){(const char *)data, size});
    struct http_head request = input.head;
    const struct span body = input.body;
    request.authority = http_value(&request, FIELD_HOST);
    request.body = body.len ? BODY_SIZED : BODY_NONE;
    struct ip address = {0};
    ip_parse(http_value(&request, FIELD_X_REAL_IP), &address);

    const struct request_facts facts = {&request, &address, .body = body, .body_state = BODY_STATE_WHOLE,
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
