#include "policy/merge.h"

#include <inttypes.h>

#include "client/quota_headers.h"
#include "config/config.h"
#include "http/structured.h"
#include "policy/answer.h"

/* What the IETF's lists call a budget that has no name, and put before a name that one of ours has too. */
#define UPSTREAM_NAME "upstream"

/* One budget, whoever's it is. Any figure may be UNKNOWN. */
struct figures {
    int64_t limit, remaining, window_s;
    int64_t reset_ns; /* from now */
    int64_t reset_s;  /* the same, as Unix time */
};

struct merger {
    const struct merge_input *input;
    struct quota_headers quotas;
    bool is_stale;
    const struct quota *tighter; /* the upstream's budget that binds, or NULL if ours does */
    struct figures binding;
    struct buf out;
};

static int64_t whole_seconds(int64_t ns)
{
    return ns == UNKNOWN ? UNKNOWN : (int64_t)divide_up((uint64_t)ns, NS_PER_S);
}

/* Takes the next member that has a name, as those of the drafts before the eighth do not. */
static bool next_named(struct span *list, struct sf_member *member)
{
    while (sf_next(list, SF_LIST, member))
        if (member->value.type == SF_STRING || member->value.type == SF_TOKEN)
            return true;
    return false;
}

static bool find_member(struct span list, struct span name, struct sf_member *member)
{
    while (next_named(&list, member))
        if (span_iequal(member->value.text, name))
            return true;
    return false;
}

/* The upstream's own item for a budget, in RateLimit or RateLimit-Policy. */
static bool find_item(const struct http_head *response, enum http_field_id id, struct span name,
                      struct sf_member *member)
{
    HTTP_EACH_FIELD (field, response)
        if (field->id == id && !field->hop && sf_valid(field->value, SF_LIST) &&
            find_member(field->value, name, member))
            return true;
    return false;
}

/* ---- Which budget binds ---- */

static struct figures our_figures(const struct merge_input *input)
{
    const struct weir_outcome *outcome = input->outcome;
    if (!outcome)
        return (struct figures){UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
    const uint64_t reset_at_ns = input->decided_at.wall_ns + outcome->reset_ns;
    return (struct figures){(int64_t)outcome->limit, (int64_t)outcome->remaining, (int64_t)input->window_s,
                            (int64_t)(reset_at_ns - MIN(reset_at_ns, input->now_ns)),
                            (int64_t)answer_reset_s(outcome, input->decided_at)};
}

static struct figures their_figures(const struct quota_headers *quotas, const struct quota *quota)
{
    struct figures figures = {quota->limit, quota->remaining, whole_seconds(quota->window_ns),
                              quota_reset_ns(quota), UNKNOWN};
    /* An instant was measured from the upstream's Date, and comes out as it went in. */
    if (quota->dated_reset_ns != UNKNOWN)
        figures.reset_s = whole_seconds((quotas->date_ns == UNKNOWN ? quotas->local_ns : quotas->date_ns) +
                                        quota->dated_reset_ns);
    else if (quota->reset_ns != UNKNOWN)
        figures.reset_s = whole_seconds(quotas->local_ns + quota->reset_ns);
    return figures;
}

/* Free slots say nothing of how many requests may follow one another. */
static bool has_free_slots(const struct http_head *response, const struct quota *quota)
{
    struct sf_member policy;
    struct sf_value unit;
    return quota->remaining > 0 && find_item(response, FIELD_RATELIMIT_POLICY, quota->name, &policy) &&
           sf_parameter(&policy, SPAN("qu"), &unit) && span_equal(unit.text, SPAN("concurrent-requests"));
}

static void choose_binding(struct merger *merger)
{
    const struct quota_headers *quotas = &merger->quotas;
    struct figures *binding = &merger->binding;
    *binding = our_figures(merger->input);
    for (const struct quota *quota = quotas->budgets; quota < quotas->budgets + quotas->count; quota++) {
        if (quota->remaining == UNKNOWN || has_free_slots(merger->input->response, quota))
            continue;
        if (binding->remaining == UNKNOWN || quota->remaining < binding->remaining ||
            (quota->remaining == binding->remaining && quota_reset_ns(quota) > binding->reset_ns)) {
            *binding = their_figures(quotas, quota);
            merger->tighter = quota;
        }
    }
}

static struct quota *plain_budget(struct quota_headers *quotas)
{
    for (size_t at = 0; at < quotas->count; at++)
        if (!quotas->budgets[at].name.len)
            return &quotas->budgets[at];
    return NULL;
}

/* A 429 that does not say what is left has told us all the same. */
static void read_refusal(struct quota_headers *quotas)
{
    for (size_t at = 0; at < quotas->count; at++)
        if (quotas->budgets[at].remaining != UNKNOWN)
            return;
    struct quota *plain = plain_budget(quotas);
    if (!plain) {
        quotas->count = MIN(quotas->count + 1, MOST_QUOTAS);
        plain = &quotas->budgets[quotas->count - 1];
        *plain = (struct quota){{0}, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, .cost = 0};
    }
    plain->remaining = 0;
    if (quota_reset_ns(plain) == UNKNOWN)
        plain->reset_ns = quotas->retry_after_ns;
}

/* ---- The plain fields ---- */

static void put_figure(struct buf *out, struct span name, int64_t figure)
{
    if (figure != UNKNOWN)
        buf_printf(out, "%.*s: %" PRId64 "\r\n", SPAN_ARG(name), figure);
}

static int64_t in_milliseconds(int64_t seconds)
{
    return seconds == UNKNOWN ? UNKNOWN : seconds * 1000;
}

/* A reset is written as the upstream wrote its own: as a delay, or as Unix time in seconds or milliseconds.
 * Any other way gives UNKNOWN. */
static int64_t reset_like(struct span theirs, const struct figures *figures)
{
    const int64_t number = count_read(theirs);
    if (number == UNKNOWN)
        return UNKNOWN;
    if (number < LEAST_EPOCH_S)
        return whole_seconds(figures->reset_ns);
    return number < LEAST_EPOCH_MS ? figures->reset_s : in_milliseconds(figures->reset_s);
}

/* Gives one of the upstream's fields the figure of another budget, or leaves it out. */
static void restate(struct buf *out, const struct http_field *field, enum quota_role role,
                    const struct figures *figures)
{
    const int64_t used = figures->limit == UNKNOWN ? UNKNOWN : MAX(figures->limit - figures->remaining, 0);
    if (role == QUOTA_LIMIT)
        put_figure(out, field->name, figures->limit);
    else if (role == QUOTA_REMAINING)
        put_figure(out, field->name, figures->remaining);
    else if (role == QUOTA_RESET)
        put_figure(out, field->name, reset_like(field->value, figures));
    else if (role == QUOTA_USED || role == QUOTA_USAGE)
        put_figure(out, field->name, used);
    else if (role == QUOTA_WINDOW_S)
        put_figure(out, field->name, figures->window_s);
    else if (role == QUOTA_WINDOW_MS)
        put_figure(out, field->name, in_milliseconds(figures->window_s));
    else if (role == QUOTA_USED_OF_LIMIT && used != UNKNOWN)
        buf_printf(out, "%.*s: %" PRId64 "/%" PRId64 "\r\n", SPAN_ARG(field->name), used, figures->limit);
}

/* A field that names its budget, as X-RateLimit-Remaining-Tokens does, contradicts no other. */
static void put_other_dialects(struct merger *merger)
{
    /* With no plain budget among the quotas, the plain fields repeat one that has a name. */
    const struct quota *plain = plain_budget(&merger->quotas);
    const bool plain_binds = merger->tighter && (!plain || plain == merger->tighter);
    HTTP_EACH_FIELD (field, merger->input->response) {
        if (field->id != FIELD_BUDGET || field->hop)
            continue;
        struct span budget;
        const enum quota_role role = quota_role_of(field->name, &budget);
        if (role != QUOTA_NONE && !budget.len && (!plain_binds || role == QUOTA_USAGE))
            restate(&merger->out, field, role, &merger->binding);
        else if (role == QUOTA_NONE || !merger->is_stale)
            http_put_field(&merger->out, field->name, field->value);
    }
}

static void put_plain_fields(struct merger *merger)
{
    put_figure(&merger->out, SPAN("X-RateLimit-Limit"), merger->binding.limit);
    put_figure(&merger->out, SPAN("X-RateLimit-Remaining"), merger->binding.remaining);
    put_figure(&merger->out, SPAN("X-RateLimit-Reset"), merger->binding.reset_s);
    put_figure(&merger->out, SPAN("X-RateLimit-Window"), merger->binding.window_s);
    put_other_dialects(merger);
}

/* ---- The IETF's lists ---- */

/* A budget of another dialect joins the lists once it could run out before a full one of ours. */
static bool is_worth_listing(const struct merger *merger, const struct quota *quota)
{
    const struct weir_outcome *ours = merger->input->outcome;
    struct sf_member item;
    if (find_item(merger->input->response, FIELD_RATELIMIT, quota->name, &item) ||
        find_item(merger->input->response, FIELD_RATELIMIT_POLICY, quota->name, &item))
        return true;
    return quota->remaining != UNKNOWN && (!ours || (uint64_t)quota->remaining < ours->limit);
}

/* A name from a field's name is a token, and one from a list is still escaped, so both may go in quotes. */
static void put_item_name(struct merger *merger, const struct quota *quota, struct span our_list)
{
    const struct span resource = merger->quotas.resource;
    struct span name = quota->name;
    if (!name.len)
        name = resource.len && http_is_token(resource) ? resource : SPAN(UPSTREAM_NAME);
    const bool is_taken = find_member(our_list, name, &(struct sf_member){0});
    buf_printf(&merger->out, ", \"%s%.*s\"", is_taken ? UPSTREAM_NAME ":" : "", SPAN_ARG(name));
}

static void put_parameter(struct buf *out, const char *key, int64_t figure)
{
    const int64_t most = 999999999999999; /* RFC 9651 3.3.1 */
    if (figure != UNKNOWN)
        buf_printf(out, ";%s=%" PRId64, key, MIN(figure, most));
}

static void put_item(struct merger *merger, enum http_field_id id, const struct quota *quota,
                     struct span our_list)
{
    const bool is_policy = id == FIELD_RATELIMIT_POLICY;
    const int64_t amount = is_policy ? quota->limit : quota->remaining;
    struct sf_member item;
    if (find_item(merger->input->response, id, quota->name, &item)) {
        put_item_name(merger, quota, our_list);
        buf_add(&merger->out, item.parameters);
    } else if (amount != UNKNOWN) {
        put_item_name(merger, quota, our_list);
        put_parameter(&merger->out, is_policy ? "q" : "r", amount);
        put_parameter(&merger->out, is_policy ? "w" : "t",
                      whole_seconds(is_policy ? quota->window_ns : quota_reset_ns(quota)));
    }
}

static void put_list(struct merger *merger, struct span field_name, struct span our_list)
{
    const struct quota_headers *quotas = &merger->quotas;
    buf_printf(&merger->out, "%.*s: %.*s", SPAN_ARG(field_name), SPAN_ARG(our_list));
    for (const struct quota *quota = quotas->budgets; quota < quotas->budgets + quotas->count; quota++)
        if (is_worth_listing(merger, quota))
            put_item(merger, http_field_id(field_name), quota, our_list);
    buf_add(&merger->out, SPAN("\r\n"));
}

uint64_t merge_budgets(struct buf *fields, const struct merge_input *input)
{
    struct merger merger = {.input = input};
    uint64_t replaced = 0;
    quota_headers_read(&merger.quotas, input->response, input->now_ns);
    merger.is_stale = input->is_replay || merger.quotas.stale;
    if (merger.is_stale)
        merger.quotas.count = 0;
    else if (input->response->status == 429)
        read_refusal(&merger.quotas);
    choose_binding(&merger);

    if ((input->families & HEADERS_X_RATELIMIT) && input->outcome) {
        put_plain_fields(&merger);
        replaced |= X_RATELIMIT_FIELDS | FIELD_BIT(FIELD_BUDGET);
    }
    for (struct span ours = buf_span(fields), name, value; http_next_line(&ours, &name, &value);) {
        if (FIELD_BIT(http_field_id(name)) & IETF_FIELDS) {
            put_list(&merger, name, value);
            replaced |= IETF_FIELDS;
        }
    }
    fields->len = 0;
    fields->failed |= merger.out.failed;
    buf_add(fields, buf_span(&merger.out));
    buf_fini(&merger.out);
    return replaced;
}
