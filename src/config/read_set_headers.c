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

static bool names_credential(struct span name)
{
    static const struct span SIGNS[] = {SPAN_INIT("auth"),      SPAN_INIT("key"),  SPAN_INIT("token"),
                                        SPAN_INIT("secret"),    SPAN_INIT("pass"), SPAN_INIT("cookie"),
                                        SPAN_INIT("credential")};
    for (size_t i = 0; i < COUNT_OF(SIGNS); i++)
        if (span_icontains(name, SIGNS[i]))
            return true;
    return false;
}

/* How an answer might write a secret that has some of `escaped` in it. */
static const struct spelling {
    const char *escaped, *prefix;
    const char *digits; /* for the character's code; NULL if the character itself follows the prefix */
} SPELLINGS[] = {
    {"+/=:", "%", "0123456789ABCDEF"},
    {"+/=:", "%", "0123456789abcdef"},  /* in a URL */
    {"+=:", "%", "0123456789ABCDEF"},   /* in its path */
    {"/", "\\", NULL},                  /* in PHP's JSON */
    {"+", "\\u00", "0123456789ABCDEF"}, /* in .NET's */
    {"=", "\\u00", "0123456789abcdef"}, /* in Gson's */
};

static void put_spelled(struct buf *out, struct span secret, const struct spelling *spelling)
{
    for (const char *c = secret.ptr; c < secret.ptr + secret.len; c++) {
        if (!strchr(spelling->escaped, *c))
            buf_add_char(out, *c);
        else if (spelling->digits)
            buf_printf(out, "%s%c%c", spelling->prefix, spelling->digits[*c / 16], spelling->digits[*c % 16]);
        else
            buf_printf(out, "%s%c", spelling->prefix, *c);
    }
    buf_add_char(out, '\n');
}

/* Appends a line for each spelling of the value without its scheme, or of each cookie's value. */
static void put_secrets(struct buf *out, struct span name, struct span value)
{
    while (value.len) {
        struct span secret = span_trim(span_cut(&value, ';'));
        const char *blank = memrchr(secret.ptr, ' ', secret.len);
        if (http_field_id(name) == FIELD_COOKIE)
            span_cut(&secret, '=');
        else if (blank)
            secret = span_skip(secret, (size_t)(blank + 1 - secret.ptr));
        if (secret.len < LEAST_SECRET_BYTES)
            continue;
        buf_printf(out, "%.*s\n", SPAN_ARG(secret));
        for (size_t i = 0; i < COUNT_OF(SPELLINGS); i++)
            if (span_has_any(secret, SPELLINGS[i].escaped))
                put_spelled(out, secret, &SPELLINGS[i]);
    }
}

static bool keep_secrets(struct reader *r, const struct node *node, struct span lines,
                         struct upstream_group *group)
{
    size_t count = 0;
    for (struct span rest = lines; rest.len; span_cut(&rest, '\n'))
        count++;
    struct span *secrets = reader_alloc(r, node, count, sizeof *secrets);
    if (!secrets || !(lines.ptr = reader_copy(r, node, lines)))
        return false;
    while (lines.len)
        secrets[group->secret_count++] = span_cut(&lines, '\n');
    group->secrets = secrets;
    return true;
}

bool list_secrets(struct reader *r, const struct node *node, struct upstream_group *group)
{
    struct buf secrets = {0};
    for (size_t i = 0; i < group->count; i++) {
        group->sets_headers |= group->origins[i].set_fields.len > 0;
        for (struct span lines = group->origins[i].set_fields, name, value;
             http_next_line(&lines, &name, &value);)
            if (names_credential(name))
                put_secrets(&secrets, name, value);
    }
    if (secrets.failed)
        reader_fail(r, node, TOO_LARGE);
    const bool ok = !secrets.failed && (!secrets.len || keep_secrets(r, node, buf_span(&secrets), group));
    buf_fini(&secrets);
    return ok;
}
