/* The headers that the gateway sets on an upstream's requests. No message quotes a value. */
#include "config/names.h"
#include "config/sections.h"
#include "http/message.h"

enum { MAX_SET_HEADERS = 32 };

/* A shorter value may be a word that an answer holds by chance. */
enum { LEAST_SECRET_BYTES = 12 };

static bool read_one(struct reader *r, const struct node *entry, struct buf *lines)
{
    const enum http_field_id id = http_field_id(entry->name);
    struct span value;
    if (!name_is_valid(entry->name))
        return place_error(r->error, entry->name_place,
                           "this is not a header's name; write one like Authorization: \"Bearer ${KEY}\"");
    if (http_is_hop(id) || id == FIELD_HOST || id == FIELD_CONTENT_LENGTH || id == FIELD_EXPECT)
        return place_error(r->error, entry->name_place, "the gateway sets this header itself; remove it");
    if (!read_text(r, entry, &value))
        return false;
    http_put_field(lines, entry->name, value);
    return true;
}

bool read_set_headers(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span *fields = setting->into;
    if (!expect_map(r, node, "{Authorization: \"Bearer ${KEY}\"}"))
        return false;
    if (!node->count || node->count > MAX_SET_HEADERS)
        return reader_fail(r, node, "give from 1 to %d headers, or remove this", MAX_SET_HEADERS);
    struct buf lines = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < node->count; i++)
        ok = read_one(r, &node->items[i], &lines);
    if (ok && lines.failed)
        ok = reader_fail(r, node, TOO_LARGE);
    if (ok)
        *fields = (struct span){reader_copy(r, node, buf_span(&lines)), lines.len};
    buf_fini(&lines);
    return ok && fields->ptr;
}

/* The value without its scheme, if the name says that it is a credential; otherwise nothing. */
static struct span secret_in(struct span name, struct span value)
{
    static const struct span SIGNS[] = {SPAN_INIT("auth"),      SPAN_INIT("key"),  SPAN_INIT("token"),
                                        SPAN_INIT("secret"),    SPAN_INIT("pass"), SPAN_INIT("cookie"),
                                        SPAN_INIT("credential")};
    const char *blank = memrchr(value.ptr, ' ', value.len);
    value = span_skip(value, blank ? (size_t)(blank + 1 - value.ptr) : 0);
    for (size_t i = 0; i < COUNT_OF(SIGNS) && value.len >= LEAST_SECRET_BYTES; i++)
        if (span_icontains(name, SIGNS[i]))
            return value;
    return (struct span){0};
}

bool list_secrets(struct reader *r, const struct node *node, struct upstream_group *group)
{
    for (size_t i = 0; i < group->count; i++)
        group->sets_headers |= group->origins[i].set_fields.len > 0;
    if (!group->sets_headers)
        return true;
    struct span *secrets = reader_alloc(r, node, group->count * MAX_SET_HEADERS, sizeof *secrets);
    for (size_t i = 0; secrets && i < group->count; i++) {
        for (struct span lines = group->origins[i].set_fields, name, value;
             http_next_line(&lines, &name, &value);) {
            const struct span secret = secret_in(name, value);
            if (secret.len)
                secrets[group->secret_count++] = secret;
        }
    }
    group->secrets = secrets;
    return secrets != NULL;
}
