/* Serves the files built into the program. */
#include "admin/assets.h"
#include "admin/state.h"

/* A page may use its own origin's files and API, and nothing else. */
#define PAGE_FIELDS                                                                                          \
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; " \
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n"                  \
    "X-Content-Type-Options: nosniff\r\n"                                                                    \
    "Referrer-Policy: no-referrer\r\n"                                                                       \
    "Cache-Control: no-cache\r\n"

bool pages_allow_reading(struct exchange *exchange)
{
    if (exchange->request.method == METHOD_GET || exchange->request.method == METHOD_HEAD)
        return true;
    exchange_reply_problem(exchange, 405, SPAN("Allow: GET, HEAD\r\n"),
                           "This path can only be read. Use GET.");
    return false;
}

void pages_serve(struct exchange *exchange, struct span path)
{
    const struct asset *asset = asset_find(path);
    if (!asset) {
        exchange_reply_problem(exchange, 404, (struct span){0}, "Weir has nothing at this path.");
        return;
    }
    if (!pages_allow_reading(exchange))
        return;
    struct buf *fields = exchange_scratch(exchange);
    buf_add(fields, SPAN(PAGE_FIELDS));
    http_put_field(fields, SPAN("Content-Type"), asset->type);
    http_put_field(fields, SPAN("ETag"), asset->etag);
    if (fields->failed)
        exchange_abort(exchange);
    else if (http_list_has(http_value_named(&exchange->request, SPAN("if-none-match")), asset->etag))
        exchange_reply(exchange, 304, buf_span(fields), (struct span){0});
    else
        exchange_reply(exchange, 200, buf_span(fields), asset->body);
}
