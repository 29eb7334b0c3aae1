#include "cli/fetch/urls.h"

#include "client/url.h"
#include "http/parameter.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

void urls_add(struct urls *urls, struct span url)
{
    const size_t most = MIN(MIN(url.len, urls->latest.len), UINT8_MAX);
    size_t shared = 0;
    while (shared < most && url.ptr[shared] == urls->latest.ptr[shared])
        shared++;
    buf_add_char(&urls->packed, (char)shared);
    buf_add(&urls->packed, span_skip(url, shared));
    buf_add_char(&urls->packed, '\0');
    urls->latest.len = shared;
    buf_add(&urls->latest, span_skip(url, shared));
    urls->count++;
}

const char *urls_take(struct urls *urls)
{
    if (urls->packed.failed || urls->latest.failed)
        return NULL;
    const char *entry = urls->packed.ptr + urls->taken_bytes;
    const struct span rest = span_of(entry + 1);
    urls->taken_bytes += 1 + rest.len + 1;
    urls->latest.len = (uint8_t)*entry;
    buf_add(&urls->latest, rest);
    const char *url = buf_text(&urls->latest);
    return urls->latest.failed ? NULL : url;
}

void urls_fini(struct urls *urls)
{
    buf_fini(&urls->packed);
    buf_fini(&urls->latest);
}

/* ---- Reading a file ---- */

static struct span take_line(struct span *rest)
{
    size_t len = 0;
    while (len < rest->len && rest->ptr[len] != '\n' && rest->ptr[len] != '\r')
        len++;
    const struct span line = span_take(*rest, len);
    *rest = span_skip(*rest, len);
    *rest = span_skip(*rest, span_starts(*rest, SPAN("\r\n")) ? 2 : MIN(rest->len, 1));
    return line;
}

static struct span bare(struct span line)
{
    line = span_trim(span_skip(line, span_starts(line, SPAN(BYTE_ORDER_MARK)) ? strlen(BYTE_ORDER_MARK) : 0));
    if (line.len >= 2 && (line.ptr[0] == '"' || line.ptr[0] == '\'') && line.ptr[line.len - 1] == line.ptr[0])
        return span_trim(span_take(span_skip(line, 1), line.len - 2));
    return line;
}

/* A heading or a second column would otherwise be sent to a resolver or to the API. */
static const char *fault_of(struct span url)
{
    if (memchr(url.ptr, '\0', url.len))
        return "this is not UTF-8 text; save the file as UTF-8";
    for (size_t i = 0; i < url.len; i++)
        if ((unsigned char)url.ptr[i] <= ' ' || url.ptr[i] == '\x7f' ||
            span_starts(span_skip(url, i), SPAN(NO_BREAK_SPACE)))
            return "this line holds more than a URL; write one on each line, with %20 for a space";
    if (!span_istarts(url, SPAN("http://")) && !span_istarts(url, SPAN("https://")))
        return "a URL must start with http:// or https://; put # before a heading or a comment";
    return NULL;
}

static struct span origin_of(struct span url)
{
    struct span rest = url;
    for (int slashes = 0; slashes < 3; slashes++)
        span_cut(&rest, '/');
    return span_take(url, url.len - rest.len);
}

/* Only a host or a port can still be wrong, and few neighbours differ there. */
static const char *origin_fault(struct span url, struct span *checked, struct error *why)
{
    if (span_equal(origin_of(url), *checked))
        return NULL;
    *checked = origin_of(url);
    struct url parsed;
    const CURLcode code = url_init(&parsed, NULL, url, why);
    url_fini(&parsed);
    return code ? why->text : NULL;
}

/* A spreadsheet doubles each quote in a cell. */
static struct span undouble_quotes(struct span url, struct buf *out)
{
    buf_clear(out);
    for (size_t i = 0; i < url.len; i += 1 + span_starts(span_skip(url, i), SPAN("\"\"")))
        buf_add_char(out, url.ptr[i]);
    return buf_span(out);
}

/* A URL may hold a comma, but a spreadsheet would have quoted it. */
static bool has_columns(struct span line)
{
    for (const char *separator = ",;"; *separator; separator++) {
        struct span rest = line;
        if (http_cut(&rest, *separator).len < line.len)
            return true;
    }
    return false;
}

bool urls_read(struct urls *urls, struct span text, const char *name, struct error *error)
{
    const char *extension = strrchr(name, '.');
    const bool csv = span_iequal(span_of(extension), SPAN(".csv"));
    struct span checked = {0};
    struct buf cell = {0};
    struct error why;
    const char *fault = NULL;
    size_t number = 0;
    while (text.len && !fault) {
        number++;
        const struct span line = take_line(&text), url = bare(line);
        if (!url.len || url.ptr[0] == '#')
            continue;
        fault = fault_of(url);
        if (!fault && (csv || span_starts(span_trim(line), SPAN("\""))) && has_columns(line))
            fault = "this line has a second column; keep only the URLs, and quote any that holds , or ;";
        if (!fault)
            fault = origin_fault(url, &checked, &why);
        if (!fault)
            urls_add(urls, csv && memchr(url.ptr, '"', url.len) ? undouble_quotes(url, &cell) : url);
        urls->packed.failed |= cell.failed;
    }
    buf_fini(&cell);
    if (fault)
        return error_set(error, "%s:%zu: %s", name, number, fault);
    return true;
}
