#include "webhooks/event.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/json_writer.h"
#include "base/printable.h"
#include "base/rfc3339.h"
#include "keys/key.h"

struct webhook_event *event_new(struct span id, struct span body)
{
    struct webhook_event *event = calloc(1, sizeof *event + body.len);
    if (!event)
        return NULL;
    put_span(event->id, span_take(id, EVENT_ID_LEN));
    put_span(event->body, body);
    event->len = body.len;
    return event;
}

void events_free(struct list *events)
{
    for (struct list *link; (link = list_shift(events));)
        free(CONTAINER_OF(link, struct webhook_event, link));
}

static struct digest digest_parts(struct span first, struct span second, const uint64_t *numbers,
                                  size_t count)
{
    struct digester digester;
    digester_init(&digester);
    digester_add(&digester, first);
    for (size_t at = 0; at < count; at++) {
        char text[U64_DIGITS + 1] = " ";
        digester_add(&digester, (struct span){text, (size_t)(put_u64(text + 1, numbers[at]) - text)});
    }
    digester_add(&digester, SPAN(" "));
    digester_add(&digester, second);
    return digester_end(&digester);
}

static void write_time(struct json_writer *json, const char *name, uint64_t unix_ms)
{
    char text[RFC3339_SIZE];
    json_write_plain(json, name, rfc3339_format_s(divide_up(unix_ms, 1000), text));
}

/* Callers choose some subjects, which may be any bytes. */
static void write_text(struct json_writer *json, const char *name, struct span bytes)
{
    struct buf text = {0};
    text_add_printable(&text, bytes);
    if (text.len)
        json_write_string(json, name, buf_span(&text));
    else
        json_write_null(json, name);
    json->out->failed |= text.failed;
    buf_fini(&text);
}

static void write_owner(struct json_writer *json, const struct event_owner *owner)
{
    write_text(json, "subject", owner->subject);
    write_text(json, "account", owner->account);
    write_text(json, "key_id", owner->key_id);
}

static void begin(struct json_writer *json, struct span type)
{
    char now[RFC3339_SIZE];
    json_write_open(json, NULL, '{');
    json_write_plain(json, "type", type);
    json_write_plain(json, "timestamp", rfc3339_format(clock_to_system_ns(clock_wall_ns()), now));
    json_write_open(json, "data", '{');
}

static struct webhook_event *end(struct json_writer *json, const struct digest *digest, uint64_t keep_ms)
{
    char id[EVENT_ID_LEN + 1] = "msg_";
    hex_format(id + strlen(id), digest->bytes, (EVENT_ID_LEN - strlen(id)) / 2);
    buf_add(json->out, SPAN("}}"));
    struct webhook_event *event =
        json->out->failed || !json->out->ptr ? NULL : event_new(span_of(id), buf_span(json->out));
    if (event)
        event->keep_ms = keep_ms;
    buf_fini(json->out);
    return event;
}

struct digest threshold_digest(const struct threshold *threshold)
{
    const uint64_t numbers[] = {threshold->subject, threshold->count, threshold->window_ms,
                                threshold->percent, threshold->limit->origin};
    return digest_parts(SPAN("threshold"), threshold->limit->name, numbers, COUNT_OF(numbers));
}

static void write_amount(struct json_writer *json, const char *name, enum limit_unit unit, uint64_t amount)
{
    json_write_raw(json, name, SPAN(""));
    if (unit == UNIT_MONEY)
        money_format(json->out, amount);
    else
        buf_add_u64(json->out, amount);
}

struct webhook_event *threshold_event(const struct threshold *threshold, const struct event_owner *owner,
                                      uint64_t used)
{
    const struct limit *limit = threshold->limit;
    const struct digest digest = threshold_digest(threshold);
    struct json_writer json = {.out = &(struct buf){0}};
    begin(&json, SPAN("budget.threshold"));
    json_write_plain(&json, "limit", limit->name);
    write_owner(&json, owner);
    json_write_u64(&json, "threshold", threshold->percent);
    json_write_plain(&json, "counts", span_of(limit_unit_name(limit->unit)));
    write_amount(&json, "count", limit->unit, threshold->count);
    write_amount(&json, "used", limit->unit, used);
    write_time(&json, "resets_at", threshold->end_ms);
    return end(&json, &digest, threshold->end_ms + threshold->period_ms); /* the end may yet move */
}

struct digest ban_digest(struct span limit, struct span subject, uint64_t began_us)
{
    return digest_parts(limit, subject, &began_us, 1);
}

struct webhook_event *ban_event(const struct digest *digest, struct span limit,
                                const struct event_owner *owner, uint64_t until_ms)
{
    struct json_writer json = {.out = &(struct buf){0}};
    begin(&json, SPAN("ban.started"));
    write_text(&json, "limit", limit);
    write_owner(&json, owner);
    write_time(&json, "until", until_ms);
    return end(&json, digest, 0);
}

struct digest expiry_digest(const struct key *key)
{
    return digest_parts(SPAN("expiry"), SPAN(""), (const uint64_t[]){key->id, key->expires_s}, 2);
}

struct webhook_event *expiry_event(const struct key *key)
{
    const struct digest digest = expiry_digest(key);
    char id[KEY_ID_LEN + 1];
    key_id_format(key->id, id);
    struct json_writer json = {.out = &(struct buf){0}};
    begin(&json, SPAN("key.expiring"));
    json_write_plain(&json, "key_id", span_of(id));
    write_text(&json, "name", key->name);
    write_text(&json, "account", key->account);
    write_time(&json, "expires_at", key->expires_s * 1000);
    return end(&json, &digest, key->expires_s * 1000);
}
