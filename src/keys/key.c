#include "keys/key.h"

#include "base/clock.h"

#include <endian.h>

#define ID_PREFIX "k_"
enum { ID_PREFIX_LEN = sizeof ID_PREFIX - 1 };

enum key_status key_status(const struct key *key, uint64_t now_s)
{
    if (key->revoked_s)
        return KEY_REVOKED;
    now_s += clock_uncounted_ns() / NS_PER_S;
    return key->expires_s && key->expires_s <= now_s ? KEY_EXPIRED : KEY_ACTIVE;
}

const char *key_status_name(enum key_status status)
{
    static const char *const names[] = {
        [KEY_ACTIVE] = "active", [KEY_EXPIRED] = "expired", [KEY_REVOKED] = "revoked"};
    return names[status];
}

bool key_override_next(struct span *overrides, struct limit_override *override)
{
    struct error unreadable;
    while (overrides->len)
        if (override_parse(span_cut(overrides, ';'), override, &unreadable))
            return true;
    return false;
}

void key_override_add(struct buf *overrides, const struct limit_override *override)
{
    if (overrides->len)
        buf_add_char(overrides, ';');
    override_format(overrides, override);
}

void key_id_format(uint64_t id, char text[KEY_ID_LEN + 1])
{
    const uint64_t bytes = htobe64(id);
    hex_format(put_span(text, SPAN(ID_PREFIX)), &bytes, sizeof bytes);
}

bool key_id_parse(struct span text, uint64_t *id)
{
    if (text.len != KEY_ID_LEN || !span_istarts(text, SPAN(ID_PREFIX)))
        return false;
    *id = 0;
    for (size_t i = ID_PREFIX_LEN; i < text.len; i++) {
        const int digit = ascii_hex(text.ptr[i]);
        if (digit < 0)
            return false;
        *id = *id << 4 | (uint64_t)digit;
    }
    return *id != 0;
}
