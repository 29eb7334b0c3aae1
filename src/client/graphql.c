#include "client/graphql.h"

#include "base/json_reader.h"

/* The value of an object's member, as written; or empty. */
static struct span member_of(struct span object, struct span wanted)
{
    struct json_reader reader = {.rest = object};
    if (json_read_peek(&reader) != JSON_KIND_OBJECT)
        return (struct span){0};
    struct span name;
    for (json_read_enter(&reader); json_read_member(&reader, &name);) {
        json_read_peek(&reader);
        const struct span before = reader.rest;
        json_read_skip(&reader);
        if (span_equal(name, wanted) && !reader.failed)
            return span_take(before, before.len - reader.rest.len);
    }
    return (struct span){0};
}

static bool was_refused(struct span body)
{
    if (!span_contains(body, "\"THROTTLED\"") && !span_contains(body, "\"RATE_LIMITED\""))
        return false;
    const struct span errors = member_of(body, SPAN("errors")), data = member_of(body, SPAN("data"));
    /* With any data, part of it has run. */
    return (span_contains(errors, "\"THROTTLED\"") || span_contains(errors, "\"RATE_LIMITED\"")) &&
           (!data.len || span_equal(data, SPAN("null")));
}

static int64_t time_to_regain(const struct quota *quota, int64_t level)
{
    const double missing = (double)MAX(level - quota->remaining, 0);
    return (int64_t)MIN(missing / (double)quota->per_s * (double)NS_PER_S, (double)LONGEST_DELAY_NS);
}

bool graphql_read_limits(struct quota_headers *quotas, struct span body)
{
    if (!body.len)
        return false;
    const bool refused = was_refused(body);
    if (quotas->count == MOST_QUOTAS || quotas->stale || !span_contains(body, "\"throttleStatus\""))
        return refused;
    const struct span cost = member_of(member_of(body, SPAN("extensions")), SPAN("cost"));
    const struct span status = member_of(cost, SPAN("throttleStatus"));
    struct quota quota = {
        .name = SPAN_INIT("query-cost"),
        .limit = count_read(member_of(status, SPAN("maximumAvailable"))),
        .remaining = count_read(member_of(status, SPAN("currentlyAvailable"))),
        .used = UNKNOWN,
        .window_ns = UNKNOWN,
        .dated_reset_ns = UNKNOWN,
        .cost = MAX(count_read(member_of(cost, SPAN("requestedQueryCost"))), 0),
        .per_s = count_read(member_of(status, SPAN("restoreRate"))),
    };
    if (quota.limit <= 0 || quota.remaining == UNKNOWN || quota.per_s <= 0)
        return refused;
    quota.reset_ns = time_to_regain(&quota, quota.limit);
    quotas->budgets[quotas->count++] = quota;
    if (refused && quotas->retry_after_ns == UNKNOWN)
        quotas->retry_after_ns = time_to_regain(&quota, MIN(quota.cost, quota.limit));
    return refused;
}
