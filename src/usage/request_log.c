#include "usage/request_log.h"

#include "base/clock.h"
#include "usage/text.h"

#define X(constant, name) [constant] = SPAN_INIT(name),
static const struct span OUTCOMES[] = {USAGE_OUTCOMES(X)};
#undef X

void request_log_fini(struct request_log *request_log)
{
    buf_fini(&request_log->lines);
    buf_fini(&request_log->scratch);
    buf_fini(&request_log->starts);
}

static void begin_line(struct buf *out, uint64_t wall_ms, struct span kind)
{
    char time[RFC3339_SIZE];
    clock_format_rfc3339(wall_ms * NS_PER_MS, time);
    buf_add(out, SPAN("{\"time\":"));
    text_add_quoted(out, span_of(time));
    buf_add(out, SPAN(",\"event\":"));
    text_add_quoted(out, kind);
}

static void add_name(struct buf *out, const char *name)
{
    buf_add_char(out, ',');
    text_add_quoted(out, span_of(name));
    buf_add_char(out, ':');
}

static void add_number(struct buf *out, const char *name, uint64_t value)
{
    add_name(out, name);
    buf_add_u64(out, value);
}

struct text_field {
    const char *name;
    event_namer *write;
};

static void add_text(struct request_log *request_log, struct buf *out, struct text_field field,
                     const struct hashed_event *event)
{
    buf_clear(&request_log->scratch);
    field.write(&request_log->scratch, event);
    add_name(out, field.name);
    if (request_log->scratch.len)
        text_add_quoted(out, buf_span(&request_log->scratch));
    else
        buf_add(out, SPAN("null"));
}

static void add_key_id(struct buf *out, const struct hashed_event *event)
{
    if (event->packed->caller_kind == USAGE_KEY)
        event_add_caller(out, event);
}

static void describe(struct request_log *request_log, struct buf *out, struct span kind,
                     const struct hashed_event *event)
{
    static const struct text_field FIELDS[] = {
        {"key_id", add_key_id},           {"caller", event_add_caller}, {"address", event_add_address},
        {"endpoint", event_add_endpoint}, {"limit", event_add_limit},
    };
    begin_line(out, event->packed->wall_ms, kind);
    for (size_t i = 0; i < COUNT_OF(FIELDS); i++)
        add_text(request_log, out, FIELDS[i], event);
}

static void log_access(struct request_log *request_log, const struct hashed_event *event)
{
    const struct packed_event *packed = event->packed;
    struct buf *out = &request_log->lines;
    describe(request_log, out, OUTCOMES[packed->outcome], event);
    add_text(request_log, out, (struct text_field){"path", event_add_path}, event);
    add_text(request_log, out, (struct text_field){"call_site", event_add_call_site}, event);
    add_number(out, "status", packed->status);
    add_number(out, "cost", packed->cost);
    add_number(out, "duration_us", packed->duration_us);
    buf_add(out, SPAN("}\n"));
    if (out->len > 64 << 10)
        request_log_write_out(request_log);
}

static void fold_refusal(struct request_log *request_log, const struct hashed_event *event)
{
    const bool refused = event->packed->outcome == USAGE_REFUSED;
    const uint64_t key = hash_pair(hash_pair(event->caller, event->limit + refused),
                                   hash_pair(event->endpoint, event->address));
    size_t at = (key >> 32) % COUNT_OF(request_log->slots);
    while (request_log->slots[at] && request_log->folds[request_log->slots[at] - 1].key != key)
        at = (at + 1) % COUNT_OF(request_log->slots);
    if (request_log->slots[at]) {
        request_log->folds[request_log->slots[at] - 1].count++;
    } else if (request_log->fold_count < REFUSAL_LINES_PER_S) {
        describe(request_log, &request_log->starts, refused ? OUTCOMES[USAGE_REFUSED] : SPAN("shadow"),
                 event);
        if (refused)
            add_number(&request_log->starts, "retry_after", event->packed->retry_after_s);
        request_log->folds[request_log->fold_count] =
            (struct fold){key, 1, (uint32_t)request_log->starts.len};
        request_log->slots[at] = ++request_log->fold_count;
    } else {
        request_log->unlogged++;
        request_log->unlogged_ms = event->packed->wall_ms;
    }
}

void request_log_add(struct request_log *request_log, const struct hashed_event *event)
{
    if (request_log->access)
        log_access(request_log, event);
    if (request_log->refusals && (event->packed->outcome == USAGE_REFUSED || event->limit))
        fold_refusal(request_log, event);
}

static void hand_over(struct buf *lines, struct log *log)
{
    if (lines->len && !lines->failed)
        log_write(log, buf_span(lines));
    buf_clear(lines);
}

void request_log_write_out(struct request_log *request_log)
{
    hand_over(&request_log->lines, request_log->access);
}

static void end_with_count(struct buf *out, uint64_t count)
{
    add_number(out, "count", count);
    buf_add(out, SPAN("}\n"));
}

void request_log_end_second(struct request_log *request_log)
{
    request_log_write_out(request_log);
    if (!request_log->fold_count)
        return;
    struct buf *out = &request_log->lines;
    for (size_t i = 0, start = 0; i < request_log->fold_count && !request_log->starts.failed; i++) {
        buf_add(out, (struct span){request_log->starts.ptr + start, request_log->folds[i].end - start});
        end_with_count(out, request_log->folds[i].count);
        start = request_log->folds[i].end;
    }
    if (request_log->unlogged) {
        begin_line(out, request_log->unlogged_ms, SPAN("more_refusals"));
        end_with_count(out, request_log->unlogged);
    }
    hand_over(out, request_log->refusals);
    buf_clear(&request_log->starts);
    memset(request_log->slots, 0, sizeof request_log->slots);
    request_log->fold_count = 0;
    request_log->unlogged = 0;
}
