/* Keys and accounts as the JSON that keys/ops.h and keys/account.h describe. */
#include "base/json_writer.h"
#include "base/rfc3339.h"
#include "keys/account.h"
#include "keys/ops.h"

static void write_time(struct json_writer *json, const char *name, uint64_t unix_s)
{
    char text[RFC3339_SIZE];
    if (unix_s)
        json_write_plain(json, name, rfc3339_format_s(unix_s, text));
    else
        json_write_null(json, name);
}

static void write_limit(struct json_writer *json, const struct limit_override *override)
{
    struct buf text = {0};
    override_format(&text, override);
    struct span rate = buf_span(&text);
    json_write_name(json, span_cut(&rate, '='));
    json_write_string(json, NULL, rate);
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
    json_write_open(&json, "limits", '{');
    struct span overrides = key->overrides;
    for (struct limit_override override; key_override_next(&overrides, &override);)
        write_limit(&json, &override);
    json_write_close(&json, '}');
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

static void write_if_set(struct json_writer *json, const char *name, struct span text)
{
    if (text.len)
        json_write_string(json, name, text);
    else
        json_write_null(json, name);
}

void account_json_put(struct buf *out, struct span name, const struct key_attrs *record)
{
    static const struct key_attrs BLANK;
    if (!record)
        record = &BLANK;
    struct json_writer json = {.out = out, .spaced = true};
    json_write_open(&json, NULL, '{');
    json_write_string(&json, "name", name);
    write_if_set(&json, "tier", record->tier);
    json_write_open(&json, "limits", '{');
    for (size_t i = 0; i < record->override_count; i++)
        write_limit(&json, &record->overrides[i]);
    json_write_close(&json, '}');
    if (record->billing_day)
        json_write_u64(&json, "billing_day", record->billing_day);
    else
        json_write_null(&json, "billing_day");
    write_if_set(&json, "time_zone", record->time_zone);
    json_write_plain(&json, "status", account_status(record));
    json_write_close(&json, '}');
}

/* Frees `text`. */
static json_t *parse(struct buf *text)
{
    json_t *json = text->failed ? NULL : json_loadb(text->ptr, text->len, 0, NULL);
    buf_fini(text);
    return json;
}

json_t *key_to_json(const struct key *key)
{
    struct buf text = {0};
    key_json_put(&text, key, clock_wall_ns() / NS_PER_S);
    return parse(&text);
}

void key_json_add_account(json_t *key, struct span tier, bool suspended)
{
    if (tier.len)
        json_object_set_new(key, "account_tier", json_stringn(tier.ptr, tier.len));
    if (suspended)
        json_object_set_new(key, "account_suspended", json_true());
}

json_t *account_to_json(struct span name, const struct key_attrs *record)
{
    struct buf text = {0};
    account_json_put(&text, name, record);
    return parse(&text);
}
