#include "client/hints.h"

#include "http/structured.h"

/* A field is a dialect's prefix, then a role with the budget's name before or after it, or with none. */
static const struct {
    struct span word;
    enum hint_role role;
} roles[] = {
    {SPAN_INIT("limit"), HINT_LIMIT},
    {SPAN_INIT("max"), HINT_LIMIT},
    {SPAN_INIT("remaining"), HINT_REMAINING},
    {SPAN_INIT("reset-after"), HINT_RESET},
    {SPAN_INIT("reset"), HINT_RESET},
    {SPAN_INIT("used"), HINT_USED},
    {SPAN_INIT("usage"), HINT_USAGE},
    {SPAN_INIT("window"), HINT_WINDOW_S},
    {SPAN_INIT("interval-seconds"), HINT_WINDOW_S},
    {SPAN_INIT("interval-milliseconds"), HINT_WINDOW_MS},
};

struct reader {
    struct hints *hints;
    int64_t unix_ns;
    struct span limits, usage; /* Strava's: a list of each */
    struct hint overflow;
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

static struct hint *budget_named(struct reader *reader, struct span name)
{
    struct hints *hints = reader->hints;
    for (size_t i = 0; i < hints->count; i++)
        if (span_iequal(hints->budgets[i].name, name))
            return &hints->budgets[i];
    struct hint *hint = hints->count < MOST_HINTS ? &hints->budgets[hints->count++] : &reader->overflow;
    *hint = (struct hint){name, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
    return hint;
}

/* Takes one of a comma-separated list, without its parameters. */
static struct span take_element(struct span *rest)
{
    struct span element = span_cut(rest, ',');
    return span_trim(span_cut(&element, ';'));
}

/* One moment, which may hold a comma, or the latest of a list. */
static struct moment latest_moment(struct span value, int64_t unix_ns, bool epochs)
{
    struct moment latest = moment_read(value, unix_ns, epochs);
    if (latest.delay_ns != UNKNOWN)
        return latest;
    while (value.len) {
        const struct moment moment = moment_read(take_element(&value), unix_ns, epochs);
        if (moment.delay_ns > latest.delay_ns)
            latest = moment;
    }
    return latest;
}

static void keep_reset(struct hint *hint, struct moment reset)
{
    keep_most(reset.dated ? &hint->dated_reset_ns : &hint->reset_ns, reset.delay_ns);
}

static void read_role(struct reader *reader, enum hint_role role, struct span name, struct span value)
{
    struct hint *hint = budget_named(reader, name);
    switch (role) {
    case HINT_LIMIT:
        if (!name.len)
            reader->limits = value;
        keep_least(&hint->limit, count_read(take_element(&value))); /* Envoy lists its policies after it */
        break;
    case HINT_REMAINING:
        while (value.len)
            keep_least(&hint->remaining, count_read(take_element(&value)));
        break;
    case HINT_RESET:
        keep_reset(hint, latest_moment(value, reader->unix_ns, true));
        break;
    case HINT_USED:
        keep_most(&hint->used, count_read(value));
        break;
    case HINT_USAGE:
        reader->usage = value;
        break;
    case HINT_WINDOW_S:
    case HINT_WINDOW_MS:
        keep_most(&hint->window_ns, delay_read(value, role == HINT_WINDOW_S ? NS_PER_S : NS_PER_MS));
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

enum hint_role hint_role_of(struct span field_name, struct span *budget)
{
    const struct span rest = http_budget_suffix(field_name);
    *budget = (struct span){0};
    if (rest.len && span_istarts(field_name, SPAN(SHOPIFY_BUDGET_PREFIX)))
        return span_iequal(rest, SPAN("limit")) ? HINT_USED_OF_LIMIT : HINT_NONE;
    if (span_iequal(rest, SPAN("resource")))
        return HINT_RESOURCE;
    if (span_iequal(rest, SPAN("bucket")))
        return HINT_BUCKET;
    if (span_iequal(rest, SPAN("daily"))) { /* HubSpot's limit for the day */
        *budget = rest;
        return HINT_LIMIT;
    }
    for (size_t i = 0; rest.len && i < COUNT_OF(roles); i++)
        if (split_role(rest, roles[i].word, budget))
            return roles[i].role;
    *budget = (struct span){0};
    return HINT_NONE;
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
    struct hint *hint = budget_named(reader, SPAN(""));
    for (struct sf_member member; sf_next(&value, SF_DICTIONARY, &member);) {
        if (span_equal(member.key, SPAN("limit")))
            keep_least(&hint->limit, count_of(member.value));
        else if (span_equal(member.key, SPAN("remaining")))
            keep_least(&hint->remaining, count_of(member.value));
        else if (span_equal(member.key, SPAN("reset")))
            keep_most(&hint->reset_ns, seconds_of(count_of(member.value)));
    }
}

static void read_ietf_list(struct reader *reader, struct span value, bool policy)
{
    for (struct sf_member member; sf_next(&value, SF_LIST, &member);) {
        if (member.value.type != SF_STRING && member.value.type != SF_TOKEN)
            continue;
        struct hint *hint = budget_named(reader, member.value.text);
        const int64_t w_ns = seconds_of(parameter(&member, SPAN("w")));
        if (policy) {
            keep_least(&hint->limit, parameter(&member, SPAN("q")));
            keep_most(&hint->window_ns, w_ns);
            continue;
        }
        /* Draft 10 has r and t; their successors are a and w. */
        const int64_t available = parameter(&member, SPAN("a"));
        keep_least(&hint->remaining, parameter(&member, SPAN("r")));
        keep_least(&hint->remaining, available);
        keep_most(&hint->reset_ns, available == UNKNOWN ? seconds_of(parameter(&member, SPAN("t"))) : w_ns);
    }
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
    struct span name;
    const enum hint_role role = hint_role_of(field->name, &name);
    if (role == HINT_RESOURCE) {
        reader->hints->resource = value;
    } else if (role == HINT_BUCKET) {
        reader->hints->bucket = value;
    } else if (role == HINT_USED_OF_LIMIT) {
        read_role(reader, HINT_USED, name, span_cut(&value, '/'));
        read_role(reader, HINT_LIMIT, name, value);
    } else if (role != HINT_NONE) {
        read_role(reader, role, name, value);
    }
}

/* ---- Putting it together ---- */

static void pair_usage_with_limits(struct reader *reader)
{
    static const struct span names[] = {SPAN_INIT(""), SPAN_INIT("2"), SPAN_INIT("3")};
    for (size_t i = 0; i < COUNT_OF(names) && reader->usage.len && reader->limits.len; i++) {
        struct hint *hint = budget_named(reader, names[i]);
        keep_least(&hint->limit, count_read(take_element(&reader->limits)));
        keep_most(&hint->used, count_read(take_element(&reader->usage)));
    }
}

/* Fills in the third of limit, used and remaining, and drops budgets that have none of them. */
static void complete_budgets(struct hints *hints)
{
    size_t kept = 0;
    for (size_t i = 0; i < hints->count; i++) {
        struct hint hint = hints->budgets[i];
        if (hint.used != UNKNOWN && hint.limit != UNKNOWN && hint.remaining == UNKNOWN)
            hint.remaining = MAX(0, hint.limit - hint.used);
        if (hint.used != UNKNOWN && hint.remaining != UNKNOWN && hint.limit == UNKNOWN)
            hint.limit = hint.used + hint.remaining;
        if (hint.limit != UNKNOWN || hint.remaining != UNKNOWN)
            hints->budgets[kept++] = hint;
    }
    hints->count = kept;
}

/* The plain fields often repeat one named budget, and may know its reset better. */
static void merge_plain_budget(struct hints *hints)
{
    struct hint *plain = NULL, *twin = NULL, *end = hints->budgets + hints->count;
    for (struct hint *hint = hints->budgets; hint < end; hint++)
        if (!hint->name.len)
            plain = hint;
    for (struct hint *hint = hints->budgets; plain && hint < end; hint++) {
        if (hint == plain || hint->limit != plain->limit || hint->remaining != plain->remaining)
            continue;
        if (twin)
            return;
        twin = hint;
    }
    if (!twin)
        return;
    keep_most(&twin->reset_ns, plain->reset_ns);
    keep_most(&twin->dated_reset_ns, plain->dated_reset_ns);
    *plain = hints->budgets[--hints->count];
}

static int64_t read_retry_after(const struct http_head *head, int64_t unix_ns)
{
    int64_t coarse_ns = UNKNOWN, fine_ns = UNKNOWN;
    HTTP_EACH_FIELD (field, head) {
        if (field->id == FIELD_RETRY_AFTER)
            keep_most(&coarse_ns, latest_moment(field->value, unix_ns, false).delay_ns);
        else if (span_iequal(field->name, SPAN("retry-after-ms")))
            keep_most(&fine_ns, delay_read(field->value, NS_PER_MS));
    }
    return fine_ns == UNKNOWN ? coarse_ns : fine_ns;
}

void hints_read(struct hints *hints, const struct http_head *head, uint64_t unix_ns)
{
    *hints = (struct hints){.date_ns = date_read(http_value(head, FIELD_DATE)),
                            .local_ns = (int64_t)unix_ns,
                            .stale = count_read(http_value_named(head, SPAN("age"))) > 0};
    struct reader reader = {hints, .unix_ns = hints->date_ns == UNKNOWN ? (int64_t)unix_ns : hints->date_ns};
    hints->retry_after_ns = read_retry_after(head, reader.unix_ns);
    if (hints->stale)
        return;
    HTTP_EACH_FIELD (field, head)
        read_field(&reader, field);
    pair_usage_with_limits(&reader);
    complete_budgets(hints);
    merge_plain_budget(hints);
}

int64_t hint_reset_ns(const struct hint *hint)
{
    return hint->reset_ns == UNKNOWN ? hint->dated_reset_ns : hint->reset_ns;
}

struct weir_allowance hints_allowance(const struct hints *hints)
{
    struct weir_allowance least = {UNKNOWN, UNKNOWN, UNKNOWN, hints->retry_after_ns};
    for (size_t i = 0; i < hints->count; i++) {
        const struct hint *hint = &hints->budgets[i];
        /* Unsigned, so that UNKNOWN is the most. */
        if (i == 0 || (uint64_t)hint->remaining < (uint64_t)least.remaining ||
            (hint->remaining == least.remaining && hint_reset_ns(hint) > least.reset_ns))
            least = (struct weir_allowance){hint->limit, hint->remaining, hint_reset_ns(hint),
                                            least.retry_after_ns};
    }
    return least;
}
