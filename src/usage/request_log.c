#include "usage/request_log.h"

#include "base/clock.h"
#include "base/json_writer.h"
#include "base/rfc3339.h"
#include "base/units.h"
#include "usage/text.h"

#define X(constant, name) [constant] = SPAN_INIT(name),
static const struct span OUTCOMES[] = {USAGE_OUTCOMES(X)};
#undef X

void request_log_fini(struct request_log *log)
{
    buf_fini(&log->lines);
    buf_fini(&log->scratch);
    buf_fini(&log->starts);
}

static struct json_writer begin_line(struct buf *out, uint64_t wall_ms, struct span kind)
{
    char time[RFC3339_SIZE];
    struct json_writer json = {.out = out};
    json_write_open(&json, NULL, '{');
    json_write_plain(&json, "time", rfc3339_format(wall_ms * NS_PER_MS, time));
    json_write_plain(&json, "event", kind);
    return json;
}

static void write_text(struct request_log *log, struct json_writer *json, const char *name,
                       event_namer *add_text, const struct hashed_event *event)
{
    buf_clear(&log->scratch);
    add_text(&log->scratch, event);
    if (log->scratch.len)
        json_write_string(json, name, buf_span(&log->scratch));
    else
        json_write_null(json, name);
}

static void add_key_id(struct buf *out, const struct hashed_event *event)
{
    if (event->packed->caller_kind == USAGE_KEY)
        event_add_caller(out, event);
}

static void add_tier(struct buf *out, const struct hashed_event *event)
{
    buf_add(out, event_logged_texts(event).tier);
}

static void add_trace_id(struct buf *out, const struct hashed_event *event)
{
    buf_add(out, text_trace_id(event_logged_texts(event).traceparent));
}

/* Writes the members that both logs have. */
static struct json_writer describe(struct request_log *log, struct buf *out, struct span kind,
                                   const struct hashed_event *event)
{
    struct json_writer json = begin_line(out, event->packed->wall_ms, kind);
    write_text(log, &json, "key_id", add_key_id, event);
    write_text(log, &json, "caller", event_add_caller, event);
    write_text(log, &json, "account", event_add_account, event);
    write_text(log, &json, "tier", add_tier, event);
    write_text(log, &json, "address", event_add_address, event);
    write_text(log, &json, "endpoint", event_add_endpoint, event);
    write_text(log, &json, "limit", event_add_limit, event);
    write_text(log, &json, "trace_id", add_trace_id, event);
    return json;
}

static void write_tokens(struct request_log *log, struct json_writer *json, const struct hashed_event *event)
{
    const struct usage_amounts amounts = event_amounts(event);
    if (!event->texts[EVENT_MODEL].len && !amounts.input_tokens && !amounts.output_tokens)
        return;
    write_text(log, json, "model", event_add_model, event);
    json_write_u64(json, "tokens", amounts.input_tokens + amounts.output_tokens);
    json_write_u64(json, "input_tokens", amounts.input_tokens);
    json_write_u64(json, "output_tokens", amounts.output_tokens);
    json_write_raw(json, "money", SPAN(""));
    money_format(json->out, amounts.money);
}

static void log_access(struct request_log *log, const struct hashed_event *event)
{
    const struct packed_event *packed = event->packed;
    struct json_writer json = describe(log, &log->lines, OUTCOMES[packed->outcome], event);
    write_text(log, &json, "path", event_add_path, event);
    write_text(log, &json, "call_site", event_add_call_site, event);
    json_write_u64(&json, "status", packed->status);
    json_write_u64(&json, "cost", packed->cost);
    write_tokens(log, &json, event);
    json_write_u64(&json, "duration_us", packed->duration_us);
    if (packed->replay_len)
        json_write_raw(&json, NULL, event_logged_texts(event).replay);
    json_write_end_line(&json);
    if (log->lines.len > 64 << 10)
        request_log_write_out(log);
}

/* Every request may have a trace id of its own, so a line has that of the first one with a traceparent. */
static void log_refusal(struct request_log *log, const struct hashed_event *event)
{
    const bool refused = event->packed->outcome == USAGE_REFUSED;
    const uint64_t key =
        hash_pair(hash_pair(event->caller, event->limit + refused),
                  hash_pair(event->endpoint, event->address + (event->packed->traceparent_len > 0)));
    size_t at = (key >> 32) % COUNT_OF(log->slots);
    while (log->slots[at] && log->groups[log->slots[at] - 1].key != key)
        at = (at + 1) % COUNT_OF(log->slots);
    if (log->slots[at]) {
        log->groups[log->slots[at] - 1].count++;
    } else if (log->group_count < REFUSAL_LINES_PER_S) {
        struct json_writer json =
            describe(log, &log->starts, refused ? OUTCOMES[USAGE_REFUSED] : SPAN("shadow"), event);
        if (refused)
            json_write_u64(&json, "retry_after", event->packed->retry_after_s);
        log->groups[log->group_count] = (struct refusal_group){key, 1, (uint32_t)log->starts.len};
        log->slots[at] = ++log->group_count;
    } else {
        log->unlogged++;
        log->unlogged_ms = event->packed->wall_ms;
    }
}

void request_log_add(struct request_log *log, const struct hashed_event *event)
{
    if (log->access)
        log_access(log, event);
    if (log->refusals && (event->packed->outcome == USAGE_REFUSED || event->limit))
        log_refusal(log, event);
}

static void hand_over(struct buf *lines, struct log *log)
{
    if (lines->len && !lines->failed)
        log_write(log, buf_span(lines));
    buf_clear(lines);
}

void request_log_write_out(struct request_log *log)
{
    hand_over(&log->lines, log->access);
}

/* Ends the unfinished line that `out` ends with. */
static void end_with_count(struct buf *out, uint64_t count)
{
    struct json_writer json = {.out = out, .has_value = true};
    json_write_u64(&json, "count", count);
    json_write_end_line(&json);
}

void request_log_end_second(struct request_log *log)
{
    request_log_write_out(log);
    if (!log->group_count)
        return;
    struct buf *out = &log->lines;
    for (size_t i = 0, start = 0; i < log->group_count && !log->starts.failed; i++) {
        buf_add(out, (struct span){log->starts.ptr + start, log->groups[i].end - start});
        end_with_count(out, log->groups[i].count);
        start = log->groups[i].end;
    }
    if (log->unlogged) {
        begin_line(out, log->unlogged_ms, SPAN("more_refusals"));
        end_with_count(out, log->unlogged);
    }
    hand_over(out, log->refusals);
    buf_clear(&log->starts);
    memset(log->slots, 0, sizeof log->slots);
    log->group_count = 0;
    log->unlogged = 0;
}
