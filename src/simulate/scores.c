#include "simulate/scores.h"

#include "base/hash.h"
#include "base/secret.h"
#include "usage/text.h"

enum { SHORTEST_HIDDEN_USER = 24, LONGEST_NAME = 255 };

void scores_init(struct scores *scores, const char *key)
{
    *scores = (struct scores){
        .callers.row_size = sizeof(struct caller_row),
        .limits.row_size = sizeof(struct limit_row),
        .endpoints.row_size = sizeof(struct score_row),
        .timeline.step_s = 1,
        .keys_are_secret = name_may_be_secret(span_of(key)) && !span_iequal(span_of(key), SPAN("key_id")),
        .keys_are_users = span_icontains(span_of(key), SPAN("remote_user")) ||
                          span_iequal(span_of(key), SPAN("ClientUsername")),
        .redactor.seed = hash_seed,
    };
}

void scores_fini(struct scores *scores)
{
    name_table_fini(&scores->callers);
    name_table_fini(&scores->limits);
    name_table_fini(&scores->endpoints);
    buf_fini(&scores->causes);
    buf_fini(&scores->scratch);
}

void totals_add(struct totals *totals, enum usage_outcome outcome)
{
    totals->requests++;
    totals->admitted += outcome == USAGE_ADMITTED || outcome == USAGE_EXEMPT;
    totals->exempt += outcome == USAGE_EXEMPT;
    totals->refused += outcome == USAGE_REFUSED;
    totals->rejected += outcome == USAGE_REJECTED;
}

/* The timeline */

/* Each is a multiple of the one before, so that steps can be joined. */
static uint64_t longer_step_s(uint64_t step_s)
{
    static const uint64_t STEPS_S[] = {5, 10, 30, 60, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400};
    for (size_t at = 0; at < COUNT_OF(STEPS_S); at++)
        if (STEPS_S[at] > step_s)
            return STEPS_S[at];
    return 2 * step_s;
}

static void lengthen_steps(struct timeline *timeline)
{
    struct timeline longer = {.step_s = longer_step_s(timeline->step_s)};
    longer.start_s = timeline->start_s - timeline->start_s % longer.step_s;
    for (size_t at = 0; at < timeline->count; at++) {
        const size_t place = (timeline->start_s + at * timeline->step_s - longer.start_s) / longer.step_s;
        const struct totals *from = &timeline->steps[at];
        struct totals *to = &longer.steps[place];
        *to = (struct totals){to->requests + from->requests, to->admitted + from->admitted,
                              to->refused + from->refused, to->rejected + from->rejected,
                              to->exempt + from->exempt};
        longer.count = place + 1;
    }
    *timeline = longer;
}

static struct totals *step_at(struct timeline *timeline, uint64_t now_s)
{
    if (timeline->count == 0)
        timeline->start_s = now_s;
    while (now_s >= timeline->start_s + TIMELINE_STEPS * timeline->step_s)
        lengthen_steps(timeline);
    if (now_s >= timeline->start_s + timeline->count * timeline->step_s)
        timeline->count = (now_s - timeline->start_s) / timeline->step_s + 1;
    return &timeline->steps[timeline->count - 1];
}

/* Rows */

/* Many APIs take a key as the user name of Basic authentication. */
static bool user_may_be_key(struct span user)
{
    return user.len >= SHORTEST_HIDDEN_USER && http_is_token(user) && span_has_any(user, "0123456789");
}

static bool is_secret(const struct scores *scores, const struct log_record *record)
{
    return record->has_key_field && record->key.len &&
           (scores->keys_are_secret || redact_would_hide(NULL, NULL, 0, record->key) ||
            secret_looks_generated(record->key) || (scores->keys_are_users && user_may_be_key(record->key)));
}

/* A secret gets the name that the gateway gives it under `auth: upstream`. */
static struct caller_row *find_caller(struct scores *scores, const struct log_record *record,
                                      struct span name)
{
    const uint64_t hash = hash_span(name, hash_seed);
    struct caller_row *caller = name_table_find(&scores->callers, hash);
    if (caller)
        return caller;
    struct principal hidden;
    if (is_secret(scores, record)) {
        const struct digest digest = digest_of(name);
        principal_of_credential(&hidden, &(struct config){0}, &digest);
        name = hidden.subject;
    }
    return name_table_add(&scores->callers, hash, text_take(name, LONGEST_NAME));
}

/* As usage names it: by its route, or else by its path without identifiers. */
static struct score_row *find_endpoint(struct scores *scores, const struct log_record *record,
                                       const struct pattern *pattern)
{
    struct buf *name = &scores->scratch;
    buf_clear(name);
    buf_add(name, span_take(record->request.method_text, LONGEST_NAME));
    buf_add_char(name, ' ');
    if (pattern) {
        buf_add(name, pattern->path);
    } else {
        text_add_path(name, record->request.path, 1);
        if (record->has_key_field && scores->keys_are_secret && record->key.len && !name->failed)
            redact_presented(needle_of(record->key), name->ptr, name->len);
        name->len = text_take(buf_span(name), LONGEST_NAME).len;
        redact_text(&scores->redactor, name->ptr, name->len);
    }
    if (name->failed)
        return NULL;
    if (scores->endpoints.count < SCORES_MAX_ENDPOINTS)
        return name_table_row(&scores->endpoints, buf_span(name));
    struct score_row *known = name_table_find(&scores->endpoints, hash_span(buf_span(name), hash_seed));
    return known ? known : name_table_row(&scores->endpoints, SPAN("other"));
}

static void count_refusal(struct score_row *row, uint64_t now_ns)
{
    if (row->refused++ == 0)
        row->first_ns = now_ns;
    row->last_ns = now_ns;
}

static struct causes *causes_of(const struct scores *scores, const struct caller_row *caller)
{
    return (struct causes *)(void *)scores->causes.ptr + (caller->causes - 1);
}

static void count_cause(struct causes *causes, struct name_ref limit, struct name_ref endpoint)
{
    struct cause *chosen = causes->at;
    for (struct cause *cause = causes->at; cause < causes->at + COUNT_OF(causes->at); cause++) {
        if (cause->limit.at == limit.at && cause->endpoint.at == endpoint.at) {
            chosen = cause;
            break;
        }
        if (cause->count < chosen->count)
            chosen = cause;
    }
    *chosen = (struct cause){limit, endpoint, chosen->count + 1};
}

static bool add_refusal(struct scores *scores, struct caller_row *caller, const struct log_record *record,
                        const struct verdict *verdict)
{
    if (!caller->causes) {
        buf_add(&scores->causes,
                (struct span){(const char *)&(struct causes){.at = {{.count = 0}}}, sizeof(struct causes)});
        caller->causes = ++scores->refused_callers;
    }
    struct score_row *limit = name_table_row(&scores->limits, verdict->limit);
    struct score_row *endpoint = find_endpoint(scores, record, verdict->pattern);
    if (!limit || !endpoint || scores->causes.failed)
        return false;
    count_refusal(&caller->row, record->began_ns);
    count_refusal(limit, record->began_ns);
    count_refusal(endpoint, record->began_ns);
    count_cause(causes_of(scores, caller), limit->named.name, endpoint->named.name);
    return true;
}

struct caller_row *scores_add(struct scores *scores, const struct log_record *record,
                              const struct verdict *verdict)
{
    if (scores->totals.requests == 0)
        scores->first_ns = record->began_ns;
    scores->last_ns = record->began_ns;
    totals_add(&scores->totals, verdict->outcome);
    totals_add(step_at(&scores->timeline, record->began_ns / NS_PER_S), verdict->outcome);
    struct caller_row *caller = find_caller(scores, record, verdict->caller);
    if (!caller)
        return NULL;
    caller->row.requests++;
    caller->rejected += verdict->outcome == USAGE_REJECTED;
    return verdict->outcome != USAGE_REFUSED || add_refusal(scores, caller, record, verdict) ? caller : NULL;
}

/* The most refused, then the busiest, then the first to be named. */
static int compare_rows(const void *left, const void *right)
{
    const struct score_row *a = left, *b = right;
    if (a->refused != b->refused)
        return a->refused > b->refused ? -1 : 1;
    if (a->requests != b->requests)
        return a->requests > b->requests ? -1 : 1;
    return (a->named.name.at > b->named.name.at) - (a->named.name.at < b->named.name.at);
}

void scores_sort(struct scores *scores)
{
    name_table_sort(&scores->callers, compare_rows);
    name_table_sort(&scores->limits, compare_rows);
    name_table_sort(&scores->endpoints, compare_rows);
}

const struct cause *scores_main_cause(const struct scores *scores, const struct caller_row *caller)
{
    if (!caller->causes)
        return NULL;
    const struct causes *causes = causes_of(scores, caller);
    const struct cause *most = causes->at;
    for (size_t at = 1; at < COUNT_OF(causes->at); at++)
        if (causes->at[at].count > most->count)
            most = &causes->at[at];
    return most;
}
