#include "keys/json.h"

#include "base/clock.h"
#include "base/printable.h"

static void put_text(struct buf *out, struct span lead, struct span text)
{
    buf_add(out, lead);
    text_add_quoted(out, text);
}

static void put_time(struct buf *out, struct span lead, uint64_t unix_s)
{
    buf_add(out, lead);
    if (!unix_s) {
        buf_add(out, SPAN("null"));
        return;
    }
    char text[RFC3339_SIZE];
    clock_format_rfc3339(unix_s * NS_PER_S, text);
    memcpy(strchr(text, '.'), "Z", sizeof "Z");
    text_add_quoted(out, span_of(text));
}

static void put_limits(struct buf *out, struct span overrides)
{
    struct buf text = {0};
    for (struct limit_override override; key_override_next(&overrides, &override);) {
        const struct span lead = text.len ? SPAN(", ") : SPAN("");
        text.len = 0;
        override_format(&text, &override);
        struct span rate = buf_span(&text);
        put_text(out, lead, span_cut(&rate, '='));
        put_text(out, SPAN(": "), rate);
    }
    out->failed |= text.failed;
    buf_fini(&text);
}

static uint64_t grace_until_s(const struct key *key, uint64_t now_s)
{
    uint64_t until_s = 0;
    for (size_t i = 0; i < key->former_count; i++)
        until_s = MAX(until_s, key->former[i].until_s);
    return until_s > now_s && !key->revoked_s ? until_s : 0;
}

void key_json_put(struct buf *out, const struct key *key, uint64_t now_s)
{
    char id[KEY_ID_LEN + 1];
    key_id_format(key->id, id);
    put_text(out, SPAN("{\"id\": "), (struct span){id, KEY_ID_LEN});
    put_text(out, SPAN(", \"name\": "), key->name);
    put_text(out, SPAN(", \"account\": "), key->account);
    put_text(out, SPAN(", \"tier\": "), key->tier);
    buf_add(out, SPAN(", \"limits\": {"));
    put_limits(out, key->overrides);
    put_text(out, SPAN("}, \"status\": "), span_of(key_status_name(key_status(key, now_s))));
    put_time(out, SPAN(", \"created_at\": "), key->created_s);
    put_time(out, SPAN(", \"expires_at\": "), key->expires_s);
    put_time(out, SPAN(", \"revoked_at\": "), key->revoked_s);
    put_time(out, SPAN(", \"grace_until\": "), grace_until_s(key, now_s));
    buf_add_char(out, '}');
}
