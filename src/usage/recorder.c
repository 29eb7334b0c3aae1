#include "usage/recorder.h"

#include <stdlib.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/printable.h"
#include "policy/decision.h"
#include "policy/redact.h"
#include "usage/replay.h"
#include "usage/text.h"

enum {
    EVENT_MOST = sizeof(struct packed_event) + (size_t)EVENT_TEXTS * UINT8_MAX +
                 sizeof(struct usage_amounts) + CONFIG_NAME_MAX + TRACEPARENT_BYTES + 1 + REPLAY_MAX_BYTES +
                 _Alignof(struct packed_event) + USAGE_CHARGES_MOST * sizeof(struct usage_charge)
};

struct usage_recorder *recorder_new(struct usage *usage, void (*full)(struct usage *usage))
{
    struct usage_recorder *recorder = malloc(sizeof *recorder);
    if (!recorder)
        return NULL;
    *recorder = (struct usage_recorder){.lock = LOCK_INIT(LOCK_EVENTS),
                                        .filling = malloc(RECORDER_BYTES),
                                        .taken = malloc(RECORDER_BYTES),
                                        .full = full,
                                        .usage = usage};
    if (recorder->filling && recorder->taken)
        return recorder;
    recorder_free(recorder);
    return NULL;
}

void recorder_free(struct usage_recorder *recorder)
{
    free(recorder->filling);
    free(recorder->taken);
    free(recorder);
}

void recorder_take(struct usage_recorder *recorder)
{
    assert(recorder->unread.len == 0);
    lock_take(&recorder->lock);
    char *batch = recorder->filling;
    recorder->unread = (struct span){batch, recorder->filled};
    recorder->filling = recorder->taken;
    recorder->filled = 0;
    lock_release(&recorder->lock);
    recorder->taken = batch;
}

static char *put_text(struct packed_event *packed, char *end, enum event_text which, struct span text)
{
    if (UNLIKELY(text.len > UINT8_MAX))
        text = text_take(text, UINT8_MAX);
    packed->lengths[which] = (uint8_t)text.len;
    return put_span(end, text);
}

/* For text that the caller chose. The counting thread could not hide these secrets: it knows neither the
 * request's credentials nor whether the text was cut. */
static inline char *put_redacted(struct packed_event *packed, char *start, enum event_text which,
                                 struct span text, const struct usage_event *event)
{
    char *end = put_text(packed, start, which, text);
    const size_t len = packed->lengths[which];
    for (size_t i = 0; i < event->credential_count; i++)
        if (event->credentials[i].len <= len)
            redact_presented(event->credentials[i], start, len);
    if (UNLIKELY(len < text.len))
        redact_cut_word(start, len);
    return end;
}

static char *put_statement(struct packed_event *packed, char *end, const struct usage_event *event)
{
    static const struct usage_amounts NONE;
    const struct usage_statement *statement = &event->statement;
    packed->day = statement->day;
    packed->is_served = statement->is_served;
    packed->is_refused = statement->is_refused;
    packed->stands_alone = statement->stands_alone;
    end = put_text(packed, end, EVENT_ACCOUNT, statement->account);
    if (statement->model.len) {
        packed->model_is_priced = statement->model_is_priced;
        end = put_redacted(packed, end, EVENT_MODEL, statement->model, event);
    }
    packed->has_amounts = memcmp(&statement->amounts, &NONE, sizeof NONE) != 0;
    return packed->has_amounts ? mempcpy(end, &statement->amounts, sizeof NONE) : end;
}

/* One byte more than the four fields is kept, to tell whether the last of them ends there. */
static char *put_traceparent(struct packed_event *packed, char *start, const struct usage_event *event)
{
    const struct span text =
        span_take(http_value(event->decision->request, FIELD_TRACEPARENT), TRACEPARENT_BYTES + 1);
    char *end = put_span(start, text);
    packed->traceparent_len = (uint8_t)text.len;
    for (size_t i = 0; i < event->credential_count; i++)
        if (event->credentials[i].len <= text.len)
            redact_presented(event->credentials[i], start, text.len);
    return end;
}

static char *put_for_logs(struct packed_event *packed, char *end, const struct usage_event *event)
{
    const struct span tier = event->decision->caller.principals->tier->name;
    packed->tier_len = (uint8_t)tier.len;
    end = put_span(end, tier);
    if (http_has(event->decision->request, FIELD_TRACEPARENT))
        end = put_traceparent(packed, end, event);
    if (!event->has_replay)
        return end;
    struct buf members = {.ptr = end, .cap = REPLAY_MAX_BYTES, .fixed = true};
    replay_write(&members, event);
    packed->replay_len = (uint16_t)members.len;
    return end + members.len;
}

static void pack(struct packed_event *packed, const struct usage_event *event)
{
    *packed = (struct packed_event){
        .wall_ms = event->wall_ns / NS_PER_MS,
        .duration_us = event->duration_ns / NS_PER_US,
        .cost = event->cost,
        .address = event->address,
        .query_hash = event->query.len ? (uint32_t)hash_span(event->query, 0) : 0,
        .spent_reset_s = event->spent_reset_s,
        .retry_after_s = event->retry_after_s,
        .limit_per_minute = event->limit_per_minute,
        .status = (uint16_t)event->status,
        .spent_permille = (uint16_t)MIN(event->spent_permille, 1000),
        .outcome = (uint8_t)event->outcome,
        .caller_kind = (uint8_t)event->caller_kind,
        .charge_count = (uint8_t)event->charge_count,
        .series = {event->series[LABEL_ROUTE], event->series[LABEL_TIER], event->series[LABEL_UPSTREAM]},
        .has_no_call_site = !event->call_site.len,
    };
    char *end = put_text(packed, packed->texts, EVENT_CALLER, event->caller);
    if (UNLIKELY(event->caller.len > UINT8_MAX)) /* a decision's subject */
        redact_cut_word(packed->texts, packed->lengths[EVENT_CALLER]);
    end = put_redacted(packed, end, EVENT_METHOD, event->method, event);
    end = put_redacted(packed, end, EVENT_PATH, event->path, event);
    end = put_text(packed, end, EVENT_ROUTE, event->route);
    end = put_redacted(packed, end, EVENT_CALL_SITE,
                       event->call_site.len ? event->call_site : event->user_agent, event);
    end = put_text(packed, end, EVENT_LIMIT, event->limit);
    end = put_statement(packed, end, event);
    if (event->decision)
        end = put_for_logs(packed, end, event);
    assert(event->charge_count <= USAGE_CHARGES_MOST);
    const size_t charges_at = roundup((size_t)(end - (char *)packed), _Alignof(struct packed_event));
    struct usage_charge *charges = (void *)((char *)packed + charges_at);
    for (size_t i = 0; i < event->charge_count; i++)
        charges[i] = event->charges[i];
    packed->size = (uint16_t)(charges_at + event->charge_count * sizeof *charges);
}

void usage_record(struct usage_recorder *recorder, const struct usage_event *event)
{
    lock_take(&recorder->lock);
    struct packed_event *packed = (void *)(recorder->filling + recorder->filled);
    pack(packed, event);
    recorder->filled += packed->size;
    const bool full = recorder->filled > RECORDER_BYTES - EVENT_MOST;
    lock_release(&recorder->lock);
    if (UNLIKELY(full))
        recorder->full(recorder->usage);
}
