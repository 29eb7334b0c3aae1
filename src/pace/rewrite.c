#include "pace/rewrite.h"

#include "http/link.h"

static bool is_below(struct span target, struct span prefix)
{
    return span_starts(target, prefix) &&
           (target.len == prefix.len || target.ptr[prefix.len] == '/' || target.ptr[prefix.len] == '?');
}

static void put_url(struct buf *out, struct span text, const struct url *base, const struct rewrite *rewrite)
{
    struct span fragment = text;
    const struct span reference = span_cut(&fragment, '#');
    struct url url = {0};
    struct error ignored;
    if (!reference.len || url_init(&url, base, reference, &ignored) ||
        !url_same_origin(&url, rewrite->upstream)) {
        /* The client would give //host/path the proxy's scheme, and leave TLS behind. */
        struct span origin = url_origin(base);
        if (span_starts(text, SPAN("//")))
            buf_printf(out, "%.*s:", (int)span_cut(&origin, ':').len, base->text.ptr);
        buf_add(out, reference);
    } else if (is_below(url_target(&url), rewrite->prefix)) {
        const struct span target = span_skip(url_target(&url), rewrite->prefix.len);
        buf_printf(out, "http://%.*s%.*s%s%.*s%s", SPAN_ARG(rewrite->authority), SPAN_ARG(rewrite->mount),
                   rewrite->name.len ? "/" : "", SPAN_ARG(rewrite->name),
                   span_starts(target, SPAN("/")) ? "" : "/");
        buf_add(out, target);
    } else {
        buf_add(out, buf_span(&url.text)); /* the proxy cannot reach it */
    }
    buf_add(out, span_skip(text, reference.len));
    url_fini(&url);
}

static void put_links(struct buf *out, struct span value, const struct url *base,
                      const struct rewrite *rewrite)
{
    struct span rest = value;
    for (struct link link; link_next(&rest, &link);) {
        const size_t before = (size_t)(link.target.ptr - value.ptr);
        buf_add(out, span_take(value, before));
        put_url(out, link.target, base, rewrite);
        value = span_skip(value, before + link.target.len);
    }
    buf_add(out, value);
}

void rewrite_fields(struct buf *lines, const struct http_head *response, const struct rewrite *rewrite)
{
    if (!(response->present & REWRITTEN_FIELDS))
        return;
    struct buf asked = {0};
    struct url url;
    struct error ignored;
    buf_add(&asked, url_origin(rewrite->upstream));
    buf_add(&asked, rewrite->prefix);
    buf_add(&asked, rewrite->target);
    const struct url *base = url_init(&url, NULL, buf_span(&asked), &ignored) ? rewrite->upstream : &url;
    HTTP_EACH_FIELD (field, response) {
        if (field->hop || !(FIELD_BIT(field->id) & REWRITTEN_FIELDS))
            continue;
        buf_add(lines, field->name);
        buf_add(lines, SPAN(": "));
        if (field->id == FIELD_LINK)
            put_links(lines, field->value, base, rewrite);
        else
            put_url(lines, field->value, base, rewrite);
        buf_add(lines, SPAN("\r\n"));
    }
    url_fini(&url);
    buf_fini(&asked);
}
