/* What quotas that are billed add: a time zone, a limit's `over` and `notify`, and the webhook. */
#include "base/base64.h"
#include "base/time_zone.h"
#include "config/sections.h"

#define WEBHOOK_EXAMPLE "{url: \"https://app.example.com/hooks/weir\", secret: \"${WEBHOOK_SECRET}\"}"
#define SECRET_PREFIX "whsec_"
#define BASE64_CHARS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="

enum { MOST_PERCENT = 10000, LEAST_SECRET_BYTES = 16 };

bool read_time_zone(struct reader *r, const struct node *node, const struct setting *setting)
{
    const struct time_zone **zone = setting->into;
    struct span name;
    struct error why;
    if (!read_text(r, node, &name))
        return false;
    *zone = time_zone_get(name, &why);
    return *zone || reader_fail(r, node, "%s", why.text);
}

static bool parse_percent(struct span text, uint32_t *percent)
{
    uint64_t number;
    if (text.len < 2 || text.ptr[text.len - 1] != '%' ||
        !span_to_u64(span_trim(span_take(text, text.len - 1)), &number) || number > MOST_PERCENT)
        return false;
    *percent = (uint32_t)number;
    return true;
}

static bool read_over(struct reader *r, const struct node *node, struct limit *limit)
{
    struct span text;
    if (!read_text(r, node, &text))
        return false;
    if (word_index("allow", text))
        limit->over_percent = OVER_ALLOW;
    else if (!word_index("refuse, " OFF_WORDS, text) && !parse_percent(text, &limit->over_percent))
        return reader_fail(r, node, "write allow, refuse, or a whole percentage up to %d%%, such as 20%%",
                           MOST_PERCENT);
    return true;
}

static bool read_notify(struct reader *r, const struct node *node, struct limit *limit)
{
    struct node list;
    if (!read_list(r, node, 0, CONFIG_NOTIFY_MAX, &list))
        return false;
    uint32_t *percent = limit->notify_percents;
    NODE_EACH (item, &list) {
        struct span text;
        if (!read_text(r, item, &text))
            return false;
        if (!parse_percent(text, percent) || *percent == 0)
            return reader_fail(r, item, "write whole percentages from 1%% to %d%%, like [80%%, 100%%]",
                               MOST_PERCENT);
        if (limit->over_percent != OVER_ALLOW && *percent > 100 + limit->over_percent)
            return reader_fail(r, item, "the limit refuses at %u%%; lower this, or raise \"over\"",
                               100 + limit->over_percent);
        percent++;
    }
    return true;
}

bool read_over_and_notify(struct reader *r, const struct node *map, struct limit *limit)
{
    const struct node *over = node_get(map, SPAN("over")), *notify = node_get(map, SPAN("notify"));
    if ((over || notify) && limit->kind != WEIR_FIXED_WINDOW)
        return reader_fail(r, over ? over : notify,
                           "only a fixed_window has periods to bill; remove this, or change the kind");
    return (!over || read_over(r, over, limit)) && (!notify || read_notify(r, notify, limit));
}

static bool read_url(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct webhook *webhook = setting->into;
    struct span url;
    if (!read_text(r, node, &url))
        return false;
    if ((!span_istarts(url, SPAN("https://")) && !span_istarts(url, SPAN("http://"))) ||
        span_has_any(url, " \t\r\n"))
        return reader_fail(r, node, "write a URL that starts with https:// or http://, and has no spaces");
    webhook->url = url.ptr;
    const char *host = strchr(url.ptr, '/') + 2;
    const char *end = host + strcspn(host, "/?#"), *at = memrchr(host, '@', (size_t)(end - host));
    host = at ? at + 1 : host;
    if (host == end)
        return reader_fail(r, node, "the URL has no host");
    webhook->host = reader_copy(r, node, (struct span){host, (size_t)(end - host)});
    return webhook->host != NULL;
}

/* Standard Webhooks writes a secret in base64, and its libraries take that with or without the prefix. */
static bool read_secret(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span *key = setting->into, text;
    if (!read_text(r, node, &text))
        return false;
    if (span_istarts(text, SPAN(SECRET_PREFIX)))
        text = span_skip(text, strlen(SECRET_PREFIX));
    struct buf scratch = {0};
    const struct span bytes = base64_decode(text, "+/", &scratch);
    const bool is_sound = strspn(text.ptr, BASE64_CHARS) == text.len && bytes.len >= LEAST_SECRET_BYTES;
    if (is_sound)
        *key = (struct span){reader_copy(r, node, bytes), bytes.len};
    buf_fini(&scratch);
    if (!is_sound)
        return reader_fail(r, node,
                           "write %d bytes or more in base64, as echo whsec_$(openssl rand -base64 32) does",
                           LEAST_SECRET_BYTES);
    return key->ptr != NULL;
}

bool read_webhook(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct webhook *webhook = reader_alloc(r, node, 1, sizeof *webhook);
    if (!webhook || !expect_map(r, node, WEBHOOK_EXAMPLE))
        return false;
    webhook->key_notice_ns = NS_PER_S * 86400 * 7;
    const struct setting table[] = {
        SETTING("url", read_url, webhook),
        SETTING("secret", read_secret, &webhook->key),
        FILE_SETTING("ca", &webhook->ca_path),
        DURATION_SETTING("key_notice", &webhook->key_notice_ns),
        {0},
    };
    if (!read_settings(r, node, table))
        return false;
    if (!webhook->url || !webhook->key.len)
        return reader_fail(r, node, "\"%s\" is missing; write " WEBHOOK_EXAMPLE,
                           webhook->url ? "secret" : "url");
    *(const struct webhook **)setting->into = webhook;
    return true;
}
