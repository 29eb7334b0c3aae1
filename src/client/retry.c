#include "client/retry.h"

#include "client/graphql.h"
#include "routes/inflater.h"

#define LONGEST_BACKOFF_NS (30 * NS_PER_S)
/* After a secondary limit that names no time, GitHub asks for a minute, and for longer each time. */
#define SECONDARY_LIMIT_NS (60 * NS_PER_S)

enum { MOST_DOUBLINGS = 4, REFUSAL_SNIFF_BYTES = 4096 };

/* A GraphQL result tells its cost at its end. */
enum { MOST_GRAPHQL_BYTES = 4 << 20 };

const struct attempt_result no_response = {0};

static bool mentions(struct span body, struct span words)
{
    return span_icontains(span_take(body, REFUSAL_SNIFF_BYTES), words);
}

static bool is_github_graphql(const struct http_head *head)
{
    return span_equal(http_value_named(head, SPAN("x-ratelimit-resource")), SPAN("graphql"));
}

size_t attempt_body_wanted(const struct http_head *head, bool graphql)
{
    const struct span type = http_value(head, FIELD_CONTENT_TYPE);
    switch (head->status) {
    case 200:
        if (is_github_graphql(head))
            return REFUSAL_SNIFF_BYTES;
        return graphql && span_icontains(span_take(type, strlen("application/graphql-response+json")),
                                         SPAN("json"))
                   ? MOST_GRAPHQL_BYTES
                   : 0;
    case 400:
    case 403:
    case 422:
    case 429:
        return REFUSAL_SNIFF_BYTES;
    case 503:
        return http_has(head, FIELD_RETRY_AFTER) ? 0 : REFUSAL_SNIFF_BYTES;
    default:
        return 0;
    }
}

/* Leaves `plain` empty unless the body is still compressed. */
static void decompress(struct buf *plain, const struct http_head *head, struct span body)
{
    if (!body.len || !http_value_named(head, SPAN("content-encoding")).len ||
        span_has_any(span_take(body, 1), "{[<"))
        return;
    struct inflater *inflater = inflater_new(INFLATER_ANY_RATIO);
    if (!inflater)
        return;
    inflater_add(inflater, body);
    const size_t most = head->status == 200 ? MOST_GRAPHQL_BYTES : REFUSAL_SNIFF_BYTES;
    enum inflater_status status;
    for (struct span piece; (status = inflater_read(inflater, most, &piece)) == INFLATER_OUTPUT;)
        buf_add(plain, piece);
    if (status == INFLATER_FAILED)
        buf_clear(plain);
    inflater_free(inflater);
}

/* A 429 that no wait will cure: the account is out of credit, or the request is larger than the whole limit.
 */
static bool is_hopeless(const struct http_head *head, struct span body)
{
    return head->status == 429 &&
           (mentions(body, SPAN("insufficient_quota")) ||
            mentions(body, SPAN("billing_hard_limit_reached")) ||
            mentions(body, SPAN("billing_not_active")) || mentions(body, SPAN("spend_limit_reached")) ||
            mentions(body, SPAN("Request too large for")));
}

static bool mentions_secondary_limit(struct span body)
{
    return mentions(body, SPAN("secondary rate limit")) || mentions(body, SPAN("secondary-rate-limit")) ||
           mentions(body, SPAN("abuse detection")) || mentions(body, SPAN("abuse-rate-limit"));
}

static bool is_secondary_limit(const struct http_head *head, struct span body)
{
    const bool from_github = http_value_named(head, SPAN("x-github-request-id")).ptr ||
                             http_value_named(head, SPAN("x-ratelimit-resource")).ptr;
    switch (head->status) {
    case 200: /* A result without "data" was not executed; one with it may quote anything. */
        return is_github_graphql(head) && body.len < REFUSAL_SNIFF_BYTES &&
               !mentions(body, SPAN("\"data\"")) && mentions_secondary_limit(body);
    case 403:
        return mentions_secondary_limit(body);
    case 422: /* the limit on creating content */
        return from_github && mentions(body, SPAN("was submitted too quickly"));
    case 429: /* The body may be compressed, or left out after HEAD. */
        return from_github || mentions_secondary_limit(body);
    default:
        return false;
    }
}

/* A bare 503 is also how a framework's timeout answers while the handler carries on, and nginx passes that on
 * under its own name. Only the page that nginx writes itself shows that the request got no further. */
static bool was_turned_away(const struct http_head *head, struct weir_allowance allowance, struct span body)
{
    if (head->status != 503)
        return false;
    return allowance.retry_after_ns != UNKNOWN ||
           (mentions(body, SPAN("<title>503 Service Temporarily Unavailable</title>")) &&
            mentions(body, SPAN("<hr><center>nginx")));
}

static enum retry_advice advice_of(const struct http_head *head)
{
    enum retry_advice advice = RETRY_UNSAID;
    HTTP_EACH_FIELD (field, head) {
        if (!span_iequal(field->name, SPAN("x-should-retry")) &&
            !span_iequal(field->name, SPAN("stripe-should-retry")))
            continue;
        if (span_iequal(field->value, SPAN("false")))
            return RETRY_FORBIDDEN;
        if (span_iequal(field->value, SPAN("true")) && head->status >= 400)
            advice = RETRY_ADVISED;
    }
    return advice;
}

static bool is_refusal(const struct http_head *head, struct weir_allowance allowance, struct span body)
{
    switch (head->status) {
    case 420: /* Twitter's, from before there was a 429 */
    case 429:
        return true;
    case 400: /* AWS's */
        return mentions(body, SPAN("ThrottlingException\"")) ||
               mentions(body, SPAN("<Code>Throttling</Code>"));
    case 403:
        return allowance.retry_after_ns != UNKNOWN || allowance.remaining == 0 ||
               mentions(body, SPAN("rate limit")) || mentions(body, SPAN("RateLimitExceeded"));
    case 418: /* Binance's ban */
        return allowance.retry_after_ns != UNKNOWN;
    case 503: /* the default of limit_req; nginx reports a failed upstream as 502 or 504 */
        return span_istarts(http_value_named(head, SPAN("server")), SPAN("nginx"));
    default:
        return false;
    }
}

/* Discord's headers. */
static enum refusal_scope scope_of(const struct http_head *head)
{
    const struct span scope = http_value_named(head, SPAN("x-ratelimit-scope"));
    if (span_iequal(scope, SPAN("global")) || head->status == 418 ||
        span_iequal(http_value_named(head, SPAN("x-ratelimit-global")), SPAN("true")))
        return SCOPE_KEY;
    return span_iequal(scope, SPAN("shared")) ? SCOPE_ROUTE : SCOPE_UNSAID;
}

static void judge(struct attempt_result *result, const struct http_head *head, struct span body)
{
    const bool throttled = head->status == 200 && graphql_read_limits(&result->quotas, body);
    const struct weir_allowance allowance = quota_headers_allowance(&result->quotas);
    const bool secondary = is_secondary_limit(head, body), hopeless = is_hopeless(head, body);
    result->status = head->status;
    result->refused = !hopeless && (throttled || secondary || is_refusal(head, allowance, body));
    result->not_run =
        hopeless || (result->refused && head->status != 503) || was_turned_away(head, allowance, body);
    result->advice = hopeless ? RETRY_FORBIDDEN : advice_of(head);
    result->scope = secondary ? SCOPE_BUDGET_OR_KEY : scope_of(head);
    result->wait_grows = false;
    if (allowance.retry_after_ns > 0) {
        result->wait_ns = (uint64_t)allowance.retry_after_ns;
    } else if (allowance.remaining == 0 && allowance.reset_ns != UNKNOWN) {
        result->wait_ns = result->refused ? (uint64_t)allowance.reset_ns : 0;
    } else {
        result->wait_grows =
            (secondary || (result->refused && head->status == 403)) && allowance.retry_after_ns == UNKNOWN;
        result->wait_ns = result->wait_grows ? SECONDARY_LIMIT_NS : 0;
    }
}

void attempt_read(struct attempt_result *result, const struct http_head *head, struct span body,
                  uint64_t unix_ns)
{
    struct buf plain = {0};
    decompress(&plain, head, body);
    quota_headers_read(&result->quotas, head, unix_ns);
    judge(result, head, plain.len ? buf_span(&plain) : body);
    buf_fini(&plain);
}

bool retry_wanted(const struct attempt *attempt, const struct attempt_result *result)
{
    if (result->advice != RETRY_UNSAID)
        return result->advice == RETRY_ADVISED;
    if (result->not_run)
        return true;
    const bool repeatable = attempt->idempotent || attempt->keyed;
    switch (result->status) {
    case 0:
        return repeatable || !attempt->sent;
    case 409: /* an earlier attempt under the same key is still running */
        return attempt->keyed && (attempt->number > 1 || result->wait_ns);
    case 408:
    case 500:
    case 502:
    case 503:
    case 504:
    case 529: /* Anthropic's "overloaded" */
        return repeatable;
    default: /* Cloudflare's ways of not reaching a server */
        return repeatable && result->status >= 520 && result->status <= 524;
    }
}

uint64_t retry_backoff_ns(unsigned failures)
{
    return MIN(NS_PER_S << MIN(failures - 1, 5), LONGEST_BACKOFF_NS);
}

uint64_t retry_wait_ns(const struct attempt *attempt, const struct attempt_result *result, uint64_t most_ns,
                       uint64_t random)
{
    uint64_t wait_ns = result->wait_ns ? result->wait_ns : retry_backoff_ns(attempt->number);
    if (result->wait_grows)
        wait_ns <<= MIN(attempt->number - 1, MOST_DOUBLINGS);
    if (wait_ns >= most_ns)
        return wait_ns;
    const uint64_t jitter_ns = wait_ns < 10 * NS_PER_S ? MIN(wait_ns / 2, NS_PER_S) : wait_ns / 2;
    return wait_ns + random % (MIN(jitter_ns, (most_ns - wait_ns) / 2) + 1);
}
