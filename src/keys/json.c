/* A key as the JSON that keys/ops.h describes. */
#include "base/json_writer.h"
#include "base/rfc3339.h"
#include "keys/ops.h"

static void write_time(struct json_writer *json, const char *name, uint64_t unix_s)
{
    char text[RFC3339_SIZE];
    if (unix_s)
        json_write_plain(json, name, rfc3339_format_s(unix_s, text));
    else
        json_write_null(json, name);
}

static void write_limits(struct json_writer *json, struct span overrides)
{
    struct buf text = {0};
    json_write_open(json, "limits", '{');
    for (struct limit_override override; key_override_next(&overrides, &override);) {
        text.len = 0;
        override_format(&text, &override);
        struct span rate = buf_span(&text);
        json_write_name(json, span_cut(&rate, '='));
        json_write_string(json, NULL, rate);
    }
    json_write_close(json, '}');
    json->out->failed |= text.failed;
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
    struct json_writer json = {.out = out, .spaced = true};
    json_write_open(&json, NULL, '{');
    json_write_plain(&json, "id", (struct span){id, KEY_ID_LEN});
    json_write_string(&json, "name", key->name);
    json_write_string(&json, "account", key->account);
    json_write_string(&json, "tier", key->tier);
    write_limits(&json, key->overrides);
    json_write_open(&json, "scopes", '[');
    for (struct span rest = key->scopes; rest.len;)
        json_write_string(&json, NULL, span_cut(&rest, ' '));
    json_write_close(&json, ']');
    json_write_plain(&json, "status", span_of(key_status_name(key_status(key, now_s))));
    write_time(&json, "created_at", key->created_s);
    write_time(&json, "expires_at", key->expires_s);
    write_time(&json, "revoked_at", key->revoked_s);
    write_time(&json, "grace_until", grace_until_s(key, now_s));
    json_write_close(&json, '}');
}
