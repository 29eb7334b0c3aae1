#include "usage/replay.h"

#include "base/hash.h"
#include "base/json_reader.h"
#include "base/json_writer.h"
#include "base/printable.h"
#include "base/rfc3339.h"
#include "limiter/outcome.h"

static const char *const PRINCIPALS[CALLER_MAX_PRINCIPALS] = {"first", "second"};

/* Stands for the limit's `per`; 0 if the line's other fields give its subject. */
static uint32_t per_id(const struct limit *limit)
{
    uint64_t hash = 0;
    bool is_hidden = false;
    for (const struct per *per = limit->per; per < limit->per + limit->per_count; per++) {
        is_hidden |= per->name.len > 0;
        hash = hash_span(per->name, hash + per->kind);
    }
    return is_hidden ? (uint32_t)hash | 1 : 0;
}

/* Writing */

static void write_overrides(struct json_writer *json, const char *name,
                            const struct limit_override *overrides, size_t count)
{
    if (count == 0)
        return;
    json_write_open(json, name, '"');
    for (size_t at = 0; at < count; at++) {
        if (at > 0)
            buf_add_char(json->out, ';');
        override_format(json->out, &overrides[at]);
    }
    json_write_close(json, '"');
}

static void write_name(struct json_writer *json, const char *name, struct span text)
{
    char printable[3 * UINT8_MAX];
    const char *end = put_printable(printable, text_take(text, UINT8_MAX));
    if (text.len)
        json_write_string(json, name, (struct span){printable, (size_t)(end - printable)});
}

static void write_principal(struct json_writer *json, const struct principal *principal, size_t place)
{
    const struct key_attrs *account = principal->account_record;
    if (place == 0 && !principal->override_count && !account)
        return;
    json_write_open(json, PRINCIPALS[place], '{');
    if (place > 0) {
        write_name(json, "caller",
                   principal->kind == PRINCIPAL_KEY ? principal_name(principal) : principal->subject);
        write_name(json, "tier", principal->tier->name);
        write_name(json, "account", principal->account);
    }
    write_overrides(json, "limits", principal->overrides, principal->override_count);
    if (account) {
        write_overrides(json, "account_limits", account->overrides, account->override_count);
        write_name(json, "time_zone", account->time_zone);
        if (account->billing_day)
            json_write_u64(json, "billing_day", account->billing_day);
    }
    json_write_close(json, '}');
}

static bool is_listed(const struct plan *plan, size_t index)
{
    for (size_t at = 0; at < index; at++)
        if (plan->charges[at].subject == plan->charges[index].subject &&
            per_id(plan->rules[at]->limit) == per_id(plan->rules[index]->limit))
            return true;
    return false;
}

/* A subject is a seeded hash already. Its digest also keeps the seed from being worked out. */
static void write_subjects(struct json_writer *json, const struct plan *plan)
{
    bool is_open = false;
    for (size_t at = 0; at < plan->count; at++) {
        const uint32_t id = plan->rules[at]->per_key_alone ? 0 : per_id(plan->rules[at]->limit);
        if (!id || is_listed(plan, at))
            continue;
        if (!is_open)
            json_write_open(json, "subjects", '[');
        is_open = true;
        uint64_t subject = plan->charges[at].subject;
        memcpy(&subject, digest_of((struct span){(const char *)&subject, sizeof subject}).bytes,
               sizeof subject);
        json_write_u64(json, NULL, id);
        json_write_u64(json, NULL, subject >> 11); /* so that any reader of JSON keeps it whole */
    }
    if (is_open)
        json_write_close(json, ']');
}

static void write_conditions(struct json_writer *json, const struct condition_notes *notes)
{
    if (!notes || notes->count == 0)
        return;
    json_write_open(json, "conditions", '[');
    for (size_t at = 0; at < notes->count; at++) {
        json_write_u64(json, NULL, notes->at[at].id);
        json_write_u64(json, NULL, notes->at[at].truth);
    }
    json_write_close(json, ']');
}

static uint64_t since_verdict_ns(const struct decision *decision, uint64_t steady_ns)
{
    return steady_ns ? MAX(decision_elapsed_ns(decision, (struct weir_time){.steady_ns = steady_ns}), 1) : 0;
}

static void describe_tokens(struct replay *replay, const struct metering *metering)
{
    replay->metered = true;
    replay->names_max = metering->prompt.names_max;
    replay->reserved_input = metering->prompt.input;
    replay->reserved_output = metering->prompt.output;
    replay->input = metering->tokens.input;
    replay->cached_input = metering->tokens.cached_input;
    replay->cache_write = metering->tokens.cache_write;
    replay->cache_write_1h = metering->tokens.cache_write_1h;
    replay->output = metering->tokens.output;
}

static void write_facts(struct json_writer *json, const struct decision *decision, bool passed)
{
    const bool is_subject = decision->caller.principals->kind == PRINCIPAL_SUBJECT;
    struct replay replay = {
        .preflight = decision->preflight,
        .repeat = decision->is_repeat,
        .described = !decision->forwards && !is_subject,
        .banned = decision->banned_until_ms != 0,
        .bad_key = !passed && decision->rejection.status == 401 && decision->credentials.count > 0,
        /* One that lost its place in a queue has been decided again since. */
        .withdrawn =
            decision->is_withdrawn && decision->plan.count && decision->plan.marks[0] & CHARGE_RETURNED,
        .asked = is_subject ? decision->cost : 0,
        .status = decision->settled_status,
        .settled_ns = since_verdict_ns(decision, decision->settled_ns),
        .freed_ns = since_verdict_ns(decision, decision->freed_ns),
    };
    if (decision->is_metered)
        describe_tokens(&replay, &decision->metering);
#define X(name)                                                                                              \
    if (replay.name)                                                                                         \
        json_write_bool(json, #name, true);
    REPLAY_FLAGS(X)
#undef X
#define X(name)                                                                                              \
    if (replay.name)                                                                                         \
        json_write_u64(json, #name, replay.name);
    REPLAY_NUMBERS(X)
#undef X
}

void replay_write(struct buf *out, const struct usage_event *event)
{
    const struct decision *decision = event->decision;
    const uint64_t decided_ns =
        decision->has_verdict ? decision->query.decided_at.wall_ns : event->wall_ns - event->duration_ns;
    char time[RFC3339_EXACT_SIZE];
    struct json_writer json = {.out = out};
    json_write_plain(&json, "decided", rfc3339_format_ns(decided_ns, time));
    const size_t start = out->len;
    json_write_open(&json, "replay", '{');
    write_facts(&json, decision, event->outcome == USAGE_ADMITTED || event->outcome == USAGE_EXEMPT);
    for (size_t at = 0; at < decision->caller.principal_count; at++)
        write_principal(&json, &decision->caller.principals[at], at);
    if (decision->has_verdict && !decision->banned_until_ms)
        write_subjects(&json, &decision->plan);
    write_conditions(&json, decision->notes);
    const bool is_empty = !json.has_value;
    json_write_close(&json, '}');
    if (is_empty || out->failed)
        out->len = start;
}

/* Reading */

static uint64_t read_number(struct json_reader *json)
{
    uint64_t number;
    return span_to_u64(json_read_number(json), &number) && number < UINT64_C(1) << 56 ? number : 0;
}

/* Takes two numbers from an array that has been entered. */
static bool read_pair(struct json_reader *json, uint64_t pair[2])
{
    for (size_t at = 0; at < 2; at++) {
        if (!json_read_element(json))
            return false;
        pair[at] = read_number(json);
    }
    return true;
}

static void read_conditions(struct json_reader *json, struct condition_notes *notes)
{
    json_read_enter(json);
    for (uint64_t pair[2]; read_pair(json, pair);)
        if (notes->count < COUNT_OF(notes->at))
            notes->at[notes->count++] = (struct condition_note){(uint32_t)pair[0], (uint8_t)(pair[1] & 3)};
}

static void read_principal(struct json_reader *json, struct replay_principal *principal)
{
    const struct {
        const char *name;
        struct span *text;
    } members[] = {{"caller", &principal->caller},   {"tier", &principal->tier},
                   {"account", &principal->account}, {"time_zone", &principal->time_zone},
                   {"limits", &principal->limits},   {"account_limits", &principal->account_limits}};
    json_read_enter(json);
    for (struct span name; json_read_member(json, &name);) {
        size_t at = 0;
        while (at < COUNT_OF(members) && !span_equal(name, span_of(members[at].name)))
            at++;
        if (at < COUNT_OF(members))
            *members[at].text = json_read_string(json);
        else if (span_equal(name, SPAN("billing_day")))
            principal->billing_day = read_number(json) % 32;
        else
            json_read_skip(json);
    }
}

/* False for a member that is left unread. */
static bool read_member(struct json_reader *json, struct span name, struct replay *replay)
{
    const enum json_kind kind = json_read_peek(json);
#define X(member) replay->member |= span_equal(name, SPAN(#member));
    REPLAY_FLAGS(X)
#undef X
    uint64_t *number = NULL;
#define X(member) number = span_equal(name, SPAN(#member)) ? &replay->member : number;
    REPLAY_NUMBERS(X)
#undef X
    if (number) {
        *number = read_number(json);
    } else if (kind == JSON_KIND_OBJECT && span_equal(name, span_of(PRINCIPALS[0]))) {
        read_principal(json, &replay->principals[0]);
    } else if (kind == JSON_KIND_OBJECT && span_equal(name, span_of(PRINCIPALS[1]))) {
        read_principal(json, &replay->principals[1]);
    } else if (kind == JSON_KIND_ARRAY && span_equal(name, SPAN("conditions"))) {
        read_conditions(json, &replay->conditions);
    } else {
        if (kind == JSON_KIND_ARRAY && span_equal(name, SPAN("subjects")))
            replay->subjects = json->rest;
        return false;
    }
    return true;
}

void replay_read(struct span text, struct replay *replay)
{
    *replay = (struct replay){.conditions.are_given = true};
    struct json_reader json = {.rest = text};
    if (text.len == 0 || json_read_peek(&json) != JSON_KIND_OBJECT)
        return;
    json_read_enter(&json);
    for (struct span name; json_read_member(&json, &name);)
        if (!read_member(&json, name, replay))
            json_read_skip(&json);
}

bool replay_find_subject(const struct replay *replay, const struct limit *limit, size_t earlier,
                         uint64_t *subject)
{
    struct json_reader json = {.rest = replay->subjects};
    if (replay->subjects.len == 0 || json_read_peek(&json) != JSON_KIND_ARRAY)
        return false;
    const uint32_t id = per_id(limit);
    json_read_enter(&json);
    for (uint64_t pair[2]; id && read_pair(&json, pair);) {
        if (pair[0] == id && earlier-- == 0) {
            *subject = pair[1];
            return true;
        }
    }
    return false;
}
