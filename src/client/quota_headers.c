#include "client/quota_headers.h"

#include "http/structured.h"

/* A field is a dialect's prefix, then a role with the budget's name before or after it, or with none. */
static const struct {
    struct span word;
    enum quota_role role;
} roles[] = {
    {SPAN_INIT("limit"), QUOTA_LIMIT},
    {SPAN_INIT("max"), QUOTA_LIMIT},
    {SPAN_INIT("remaining"), QUOTA_REMAINING},
    {SPAN_INIT("reset-after"), QUOTA_RESET},
    {SPAN_INIT("reset"), QUOTA_RESET},
    {SPAN_INIT("used"), QUOTA_USED},
    {SPAN_INIT("usage"), QUOTA_USAGE},
    {SPAN_INIT("window"), QUOTA_WINDOW_S},
    {SPAN_INIT("interval-seconds"), QUOTA_WINDOW_S},
    {SPAN_INIT("interval-milliseconds"), QUOTA_WINDOW_MS},
};

struct reader {
    struct quota_headers *quotas;
    int64_t unix_ns;
    struct span limits, usage; /* Strava's: a list of each */
    struct quota overflow;
};

static void keep_least(int64_t *kept, int64_t value)
{
    if (value != UNKNOWN && (*kept == UNKNOWN || value < *kept))
        *kept = value;
}

static void keep_most(int64_t *kept, int64_t value)
{
    *kept = MAX(*kept, value);
}

static struct quota *budget_named(struct reader *reader, struct span name)
{
    struct quota_headers *quotas = reader->quotas;
    for (size_t i = 0; i < quotas->count; i++)
        if (span_iequal(quotas->budgets[i].name, name))
            return &quotas->budgets[i];
    struct quota *quota = quotas->count < MOST_QUOTAS ? &quotas->budgets[quotas->count++] : &reader->overflow;
    *quota = (struct quota){name, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, .cost = 0};
    return quota;
}

/* Takes one of a comma-separated list, without its parameters. */
static struct span take_element(struct span *rest)
{
    struct span element = span_cut(rest, ',');
    return span_trim(span_cut(&element, ';'));
}

/* One time, which may hold a comma, or the latest of a list. */
static struct time_value latest_time(struct span value, int64_t unix_ns, bool epochs)
{
    struct time_value latest = time_value_read(value, unix_ns, epochs);
    if (latest.delay_ns != UNKNOWN)
        return latest;
    while (value.len) {
        const struct time_value when = time_value_read(take_element(&value), unix_ns, epochs);
        if (when.delay_ns > latest.delay_ns)
            latest = when;
    }
    return latest;
}

static void keep_reset(struct quota *quota, struct time_value reset)
{
    keep_most(reset.dated ? &quota->dated_reset_ns : &quota->reset_ns, reset.delay_ns);
}

static void read_role(struct reader *reader, enum quota_role role, struct span name, struct span value)
{
    struct quota *quota = budget_named(reader, name);
    switch (role) {
    case QUOTA_LIMIT:
        if (!name.len)
            reader->limits = value;
        keep_least(&quota->limit, count_read(take_element(&value))); /* Envoy lists its policies after it */
        break;
    case QUOTA_REMAINING:
        while (value.len)
            keep_least(&quota->remaining, count_read(take_element(&value)));
        break;
    case QUOTA_RESET:
        keep_reset(quota, latest_time(value, reader->unix_ns, true));
        break;
    case QUOTA_USED:
        keep_most(&quota->used, count_read(value));
        break;
    case QUOTA_USAGE:
        reader->usage = value;
        break;
    case QUOTA_WINDOW_S:
    case QUOTA_WINDOW_MS:
        keep_most(&quota->window_ns, delay_read(value, role == QUOTA_WINDOW_S ? NS_PER_S : NS_PER_MS));
        break;
    default:
        break;
    }
}

/* Whether `text` is WORD, WORD-NAME or NAME-WORD. */
static bool split_role(struct span text, struct span word, struct span *name)
{
    if (text.len <= word.len + 1) {
        *name = (struct span){0};
        return span_iequal(text, word);
    }
    const size_t name_len = text.len - word.len - 1;
    if (span_istarts(text, word) && text.ptr[word.len] == '-') {
        *name = span_skip(text, word.len + 1);
        return true;
    }
    *name = span_take(text, name_len);
    return text.ptr[name_len] == '-' && span_iequal(span_skip(text, name_len + 1), word);
}

enum quota_role quota_role_of(struct span field_name, struct span *budget)
{
    const struct span rest = http_budget_suffix(field_name);
    *budget = (struct span){0};
    if (rest.len && span_istarts(field_name, SPAN(SHOPIFY_BUDGET_PREFIX)))
        return span_iequal(rest, SPAN("limit")) ? QUOTA_USED_OF_LIMIT : QUOTA_NONE;
    if (span_iequal(rest, SPAN("resource")))
        return QUOTA_RESOURCE;
    if (span_iequal(rest, SPAN("bucket")))
        return QUOTA_BUCKET;
    if (span_iequal(rest, SPAN("daily"))) { /* HubSpot's limit for the day */
        *budget = rest;
        return QUOTA_LIMIT;
    }
    for (size_t i = 0; rest.len && i < COUNT_OF(roles); i++)
        if (split_role(rest, roles[i].word, budget))
            return roles[i].role;
    *budget = (struct span){0};
    return QUOTA_NONE;
}

/* ---- The IETF's fields ---- */

static int64_t count_of(struct sf_value value)
{
    return value.type == SF_INTEGER && value.number >= 0 ? value.number : UNKNOWN;
}

static int64_t seconds_of(int64_t count)
{
    return count == UNKNOWN ? UNKNOWN : MIN(count, INT32_MAX) * (int64_t)NS_PER_S;
}

static int64_t parameter(const struct sf_member *member, struct span key)
{
    struct sf_value value;
    return sf_parameter(member, key, &value) ? count_of(value) : UNKNOWN;
}

static void read_ietf_dictionary(struct reader *reader, struct span value)
{
    struct quota *quota = budget_named(reader, SPAN(""));
    for (struct sf_member member; sf_next(&value, SF_DICTIONARY, &member);) {
        if (span_equal(member.key, SPAN("limit")))
            keep_least(&quota->limit, count_of(member.value));
        else if (span_equal(member.key, SPAN("remaining")))
            keep_least(&quota->remaining, count_of(member.value));
        else if (span_equal(member.key, SPAN("reset")))
            keep_most(&quota->reset_ns, seconds_of(count_of(member.value)));
    }
}

static void read_ietf_list(struct reader *reader, struct span value, bool policy)
{
    for (struct sf_member member; sf_next(&value, SF_LIST, &member);) {
        if (member.value.type != SF_STRING && member.value.type != SF_TOKEN)
            continue;
        struct quota *quota = budget_named(reader, member.value.text);
        const int64_t w_ns = seconds_of(parameter(&member, SPAN("w")));
        if (policy) {
            keep_least(&quota->limit, parameter(&member, SPAN("q")));
            keep_most(&quota->window_ns, w_ns);
            struct sf_value unit;
            if (sf_parameter(&member, SPAN("qu"), &unit) && unit.type == SF_STRING &&
                !span_starts(unit.text, SPAN("request")))
                quota->unit = unit.text;
            continue;
        }
        /* Draft 10 has r and t; their successors are a and w. */
        const int64_t available = parameter(&member, SPAN("a"));
        keep_least(&quota->remaining, parameter(&member, SPAN("r")));
        keep_least(&quota->remaining, available);
        keep_most(&quota->reset_ns, available == UNKNOWN ? seconds_of(parameter(&member, SPAN("t"))) : w_ns);
    }
}

/* Such as "total=100; remaining=99; resets=41". */
static void read_zendesk(struct reader *reader, struct span name, struct span parameters)
{
    while (parameters.len) {
        struct span value = span_cut(&parameters, ';');
        const struct span key = span_trim(span_cut(&value, '='));
        if (span_iequal(key, SPAN("total")))
            read_role(reader, QUOTA_LIMIT, name, value);
        else if (span_iequal(key, SPAN("remaining")))
            read_role(reader, QUOTA_REMAINING, name, value);
        else if (span_iequal(key, SPAN("resets")))
            read_role(reader, QUOTA_RESET, name, value);
    }
}

/* The fields whose names do not begin like the others'. */
static bool read_vendors_field(struct reader *reader, const struct http_field *field)
{
    const struct span zendesk = SPAN("zendesk-ratelimit-");
    if (span_istarts(field->name, zendesk)) {
        read_zendesk(reader, span_skip(field->name, zendesk.len), field->value);
        return true;
    }
    if (span_iequal(field->name, SPAN("x-rate-limit"))) { /* Zendesk's size for X-Rate-Limit-Remaining */
        read_role(reader, QUOTA_LIMIT, SPAN(""), field->value);
        return true;
    }
    /* X's, such as x-user-limit-24hour-remaining. */
    if (!span_istarts(field->name, SPAN("x-user-limit-")) && !span_istarts(field->name, SPAN("x-app-limit-")))
        return false;
    struct span name;
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (split_role(span_skip(field->name, strlen("x-")), roles[i].word, &name))
            read_role(reader, roles[i].role, name, field->value);
    return true;
}

static void read_field(struct reader *reader, const struct http_field *field)
{
    struct span value = field->value;
    if (field->id == FIELD_RATELIMIT || field->id == FIELD_RATELIMIT_POLICY) {
        if (sf_valid(value, SF_LIST))
            read_ietf_list(reader, value, field->id == FIELD_RATELIMIT_POLICY);
        else if (field->id == FIELD_RATELIMIT && sf_valid(value, SF_DICTIONARY))
            read_ietf_dictionary(reader, value);
        return;
    }
    if (read_vendors_field(reader, field))
        return;
    struct span name;
    const enum quota_role role = quota_role_of(field->name, &name);
    if (role == QUOTA_RESOURCE) {
        reader->quotas->resource = value;
    } else if (role == QUOTA_BUCKET) {
        reader->quotas->bucket = value;
    } else if (role == QUOTA_USED_OF_LIMIT) {
        read_role(reader, QUOTA_USED, name, span_cut(&value, '/'));
        read_role(reader, QUOTA_LIMIT, name, value);
    } else if (role != QUOTA_NONE) {
        read_role(reader, role, name, value);
    }
}

/* ---- Putting it together ---- */

static void pair_usage_with_limits(struct reader *reader)
{
    static const struct span names[] = {SPAN_INIT(""), SPAN_INIT("2"), SPAN_INIT("3")};
    for (size_t i = 0; i < COUNT_OF(names) && reader->usage.len && reader->limits.len; i++) {
        struct quota *quota = budget_named(reader, names[i]);
        keep_least(&quota->limit, count_read(take_element(&reader->limits)));
        keep_most(&quota->used, count_read(take_element(&reader->usage)));
    }
}

/* Fills in the third of limit, used and remaining, and drops budgets that have none of them. */
static void complete_budgets(struct quota_headers *quotas)
{
    size_t kept = 0;
    for (size_t i = 0; i < quotas->count; i++) {
        struct quota quota = quotas->budgets[i];
        if (quota.used != UNKNOWN && quota.limit != UNKNOWN && quota.remaining == UNKNOWN)
            quota.remaining = MAX(0, quota.limit - quota.used);
        if (quota.used != UNKNOWN && quota.remaining != UNKNOWN && quota.limit == UNKNOWN)
            quota.limit = quota.used + quota.remaining;
        if (quota.limit != UNKNOWN || quota.remaining != UNKNOWN)
            quotas->budgets[kept++] = quota;
    }
    quotas->count = kept;
}

/* The plain fields often repeat one named budget, and may know its reset better. */
static void merge_plain_budget(struct quota_headers *quotas)
{
    struct quota *plain = NULL, *twin = NULL, *end = quotas->budgets + quotas->count;
    for (struct quota *quota = quotas->budgets; quota < end; quota++)
        if (!quota->name.len)
            plain = quota;
    for (struct quota *quota = quotas->budgets; plain && quota < end; quota++) {
        if (quota == plain || quota->limit != plain->limit || quota->remaining != plain->remaining)
            continue;
        if (twin)
            return;
        twin = quota;
    }
    if (!twin)
        return;
    keep_most(&twin->reset_ns, plain->reset_ns);
    keep_most(&twin->dated_reset_ns, plain->dated_reset_ns);
    *plain = quotas->budgets[--quotas->count];
}

static int64_t read_retry_after(const struct http_head *head, int64_t unix_ns)
{
    int64_t coarse_ns = UNKNOWN, fine_ns = UNKNOWN;
    HTTP_EACH_FIELD (field, head) {
        if (field->id == FIELD_RETRY_AFTER)
            keep_most(&coarse_ns, latest_time(field->value, unix_ns, false).delay_ns);
        else if (span_iequal(field->name, SPAN("retry-after-ms")))
            keep_most(&fine_ns, delay_read(field->value, NS_PER_MS));
    }
    return fine_ns == UNKNOWN ? coarse_ns : fine_ns;
}

void quota_headers_read(struct quota_headers *quotas, const struct http_head *head, uint64_t unix_ns)
{
    *quotas = (struct quota_headers){.date_ns = date_read(http_value(head, FIELD_DATE)),
                                     .local_ns = (int64_t)unix_ns,
                                     .stale = count_read(http_value_named(head, SPAN("age"))) > 0};
    struct reader reader = {quotas,
                            .unix_ns = quotas->date_ns == UNKNOWN ? (int64_t)unix_ns : quotas->date_ns};
    quotas->retry_after_ns = read_retry_after(head, reader.unix_ns);
    if (quotas->stale)
        return;
    HTTP_EACH_FIELD (field, head)
        read_field(&reader, field);
    pair_usage_with_limits(&reader);
    complete_budgets(quotas);
    merge_plain_budget(quotas);
}

int64_t quota_reset_ns(const struct quota *quota)
{
    return quota->reset_ns == UNKNOWN ? quota->dated_reset_ns : quota->reset_ns;
}

struct weir_allowance quota_headers_allowance(const struct quota_headers *quotas)
{
    struct weir_allowance least = {UNKNOWN, UNKNOWN, UNKNOWN, quotas->retry_after_ns};
    for (size_t i = 0; i < quotas->count; i++) {
        const struct quota *quota = &quotas->budgets[i];
        /* Unsigned, so that UNKNOWN is the most. */
        if (i == 0 || (uint64_t)quota->remaining < (uint64_t)least.remaining ||
            (quota->remaining == least.remaining && quota_reset_ns(quota) > least.reset_ns))
            least = (struct weir_allowance){quota->limit, quota->remaining, quota_reset_ns(quota),
                                            least.retry_after_ns};
    }
    return least;
}
