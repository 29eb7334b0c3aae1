/* A request's way from its target, headers and body to charges. */
#include "../unit/policy_fixture.h"
#include "fuzz.h"
#include "fuzz_request.h"

#include <assert.h>

#include "policy/address.h"
#include "policy/credentials.h"
#include "policy/plan.h"
#include "routes/method.h"

#define BAN "ban: {after: 1, within: 1s, for: 1s}"

static const char CONFIG[] =
    "key_from: [bearer, basic, 'cookie:k', 'query:k', 'header:X-K', basic-password, 'scheme:K', "
    "'subprotocol:k']\n"
    "trusted_proxies: private\n"
    "limits: {top: {concurrent: 1, per: [key, ip, 'header:X-T', 'body:u.e'], " BAN "}}\n"
    "routes:\n"
    "- {match: '/a/{p}', limits: {a: {concurrent: 1, per: ['param:p', 'param:q', 'body:e'], " BAN "}}}\n"
    "- {match: 'DELETE /a/*', cost: 1, limits: {d: {concurrent: 1}}}\n"
    "- {match: /free, exempt: true}\n"
    "- {match: /s/*, cost: 0}\n";

static void check_plan(const struct policy *policy, const struct plan_input *input, struct buf scratch[2])
{
    struct plan plan;
    plan_clear(&plan);
    plan_add_request(&plan, policy, input, scratch);
    assert(plan.count >= 3 + input->settings->limit_count);
    for (size_t at = 0; at < plan.label_len; at++)
        assert(plan.labels[at] >= ' ' && plan.labels[at] <= '~');
}

/* Where the body is split changes nothing. */
static unsigned scan_both_ways(const struct http_head *request, struct span body)
{
    struct method_scan whole, split;
    if (!method_scan_init(&whole, request) || !method_scan_init(&split, request))
        return 0;
    method_scan_add(&whole, body, true, UINT64_MAX);
    method_scan_add(&split, span_take(body, body.len / 2), false, 1);
    method_scan_add(&split, span_skip(body, body.len / 2), true, UINT64_MAX);
    assert(whole.unreadable || split.unreadable || whole.methods == split.methods);
    method_scan_fini(&whole);
    method_scan_fini(&split);
    return whole.methods;
}

static bool is_issued(const void *context, const struct digest *secret)
{
    (void)context;
    return secret->bytes[0] < 16;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct policy *policy = fixture_lasting_policy(CONFIG);
    struct fuzz_request input;
    fuzz_request_read(&input, (struct span){(const char *)data, size});
    struct http_head request = input.head;
    const struct span body = input.body;
    request.body = BODY_CHUNKED;

    struct route_settings settings;
    struct buf scratch[2] = {0};
    routes_match(policy->config,
                 &(struct request_facts){&request, .body_methods = scan_both_ways(&request, body)}, &settings,
                 scratch);
    assert(!settings.exempt || span_equal(request.path, SPAN("/free")));
    assert(settings.cost == 1 || span_starts(request.path, SPAN("/s/")));

    struct credentials credentials;
    credentials_find(&credentials, policy->config, &request,
                     &(struct credential_rules){.is_issued = is_issued, .others_have_budgets = size % 2},
                     scratch);
    struct caller caller = {0};
    caller.address = address_behind(policy->config, &caller.address, &request).address;
    caller_make_anonymous(&caller, policy->config);
    caller.principal_count = MAX(credentials.count, 1);
    for (size_t at = 0; at < credentials.count; at++)
        principal_of_credential(&caller.principals[at], policy->config, &credentials.digests[at]);
    check_plan(policy, &(struct plan_input){&caller, &settings, &request, body, .cost = settings.cost},
               scratch);
    buf_fini(&scratch[0]);
    buf_fini(&scratch[1]);
    return 0;
}
