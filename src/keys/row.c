#include "keys/row.h"

#include <endian.h>

#include "base/macros.h"
#include "limiter/codec.h"

enum { LENGTH_SIZE = 2 };

/* The fields that later formats added. Those at the end are left out while they are empty. */
static void put_optional(struct buf *out, const struct key *key)
{
    const struct {
        uint64_t number;
        const char *text; /* of which `number` is the length */
    } fields[] = {{key->resets, NULL},
                  {key->edited_us, NULL},
                  {key->imported_len, NULL},
                  {key->scopes.len, key->scopes.ptr},
                  {key->suspended, NULL},
                  {key->billing_day, NULL},
                  {key->time_zone.len, key->time_zone.ptr},
                  {key->changed.end_s, NULL},
                  {key->changed.requests, NULL},
                  {key->changed.previous_day, NULL},
                  {key->changed.first_day, NULL},
                  {key->changed.end_day, NULL},
                  {key->changed.extended_day, NULL}};
    size_t count = COUNT_OF(fields);
    while (count > 0 && fields[count - 1].number == 0)
        count--;
    for (size_t i = 0; i < count; i++) {
        codec_put(out, fields[i].number);
        if (fields[i].text)
            buf_add(out, (struct span){fields[i].text, fields[i].number});
    }
}

void key_row_put(struct buf *out, const struct key *key)
{
    codec_put(out, 1 + key->former_count);
    codec_put_fixed(out, key->id);
    buf_add(out, digest_span(&key->digest));
    for (size_t i = 0; i < key->former_count; i++)
        buf_add(out, digest_span(&key->former[i].digest));
    for (size_t i = 0; i < key->former_count; i++)
        codec_put(out, key->former[i].until_s);
    codec_put(out, key->created_s);
    codec_put(out, key->expires_s);
    codec_put(out, key->revoked_s);
    codec_put_text(out, key->tier);
    codec_put_text(out, key->account);
    codec_put_text(out, key->name);
    codec_put_text(out, key->overrides);
    put_optional(out, key);
}

static struct span get_text(struct reader *reader, size_t most)
{
    return codec_get_span(reader, codec_get(reader, most));
}

static uint64_t get_optional(struct reader *reader, uint64_t most)
{
    return reader->rest.len ? codec_get(reader, most) : 0;
}

static void get_digest(struct reader *reader, struct digest *digest)
{
    const struct span bytes = codec_get_span(reader, DIGEST_SIZE);
    if (bytes.len == DIGEST_SIZE)
        memcpy(digest->bytes, bytes.ptr, DIGEST_SIZE);
}

static void get_cycle(struct reader *reader, struct billing_cycle *cycle)
{
    enum { DAY_MOST = 100000 }; /* in 2243 */
    cycle->end_s = codec_get(reader, (uint64_t)DAY_MOST * 24 * 3600);
    cycle->requests = get_optional(reader, UINT64_MAX);
    cycle->previous_day = (uint32_t)get_optional(reader, DAY_MOST);
    cycle->first_day = (uint32_t)get_optional(reader, DAY_MOST);
    cycle->end_day = (uint32_t)get_optional(reader, DAY_MOST);
    cycle->extended_day = (uint32_t)get_optional(reader, DAY_MOST);
    reader->failed |= cycle->previous_day >= cycle->first_day || cycle->first_day >= cycle->end_day;
}

/* A search or a start reads a million rows. Flattened, the reader stays in registers. */
__attribute__((flatten)) bool key_row_get(struct span row, struct key *key)
{
    struct reader reader = {.rest = row};
    const size_t digests = codec_get(&reader, 1 + KEY_FORMER_MOST);
    if (!digests)
        return false;
    key->former_count = digests - 1;
    key->id = codec_get_fixed(&reader);
    get_digest(&reader, &key->digest);
    for (size_t i = 0; i < key->former_count; i++)
        get_digest(&reader, &key->former[i].digest);
    for (size_t i = 0; i < key->former_count; i++)
        key->former[i].until_s = codec_get(&reader, INT64_MAX);
    key->created_s = codec_get(&reader, INT64_MAX);
    key->expires_s = codec_get(&reader, INT64_MAX);
    key->revoked_s = codec_get(&reader, INT64_MAX);
    key->tier = get_text(&reader, KEY_TEXT_MOST);
    key->account = get_text(&reader, KEY_TEXT_MOST);
    key->name = get_text(&reader, KEY_TEXT_MOST);
    key->overrides = get_text(&reader, row.len);
    key->resets = (uint32_t)get_optional(&reader, UINT32_MAX);
    key->edited_us = get_optional(&reader, INT64_MAX);
    key->imported_len = (uint16_t)get_optional(&reader, UINT16_MAX);
    key->scopes = codec_get_span(&reader, get_optional(&reader, KEY_SCOPES_MOST));
    key->suspended = get_optional(&reader, 1);
    key->billing_day = (uint8_t)get_optional(&reader, 31);
    key->time_zone = codec_get_span(&reader, get_optional(&reader, KEY_TEXT_MOST));
    key->changed = (struct billing_cycle){0};
    if (UNLIKELY(reader.rest.len))
        get_cycle(&reader, &key->changed);
    const bool is_complete = id_is_account(key->id) ? key->name.len : key->id && key->tier.len;
    return !reader.failed && !reader.rest.len && is_complete;
}

void key_rows_add(struct buf *rows, const struct key *key)
{
    const size_t start = rows->len;
    buf_add(rows, SPAN("\0\0"));
    key_row_put(rows, key);
    const size_t len = rows->len - start - LENGTH_SIZE;
    rows->failed |= len > UINT16_MAX;
    if (!rows->failed)
        memcpy(rows->ptr + start, &(uint16_t){htole16((uint16_t)len)}, LENGTH_SIZE);
}

struct span key_rows_cut(struct span *rows)
{
    uint16_t len = 0;
    if (rows->len >= LENGTH_SIZE)
        memcpy(&len, rows->ptr, LENGTH_SIZE);
    const size_t end = LENGTH_SIZE + (size_t)le16toh(len);
    if (UNLIKELY(end > rows->len)) {
        *rows = span_skip(*rows, rows->len);
        return (struct span){0};
    }
    const struct span row = {rows->ptr + LENGTH_SIZE, end - LENGTH_SIZE};
    *rows = span_skip(*rows, end);
    return row;
}
