#include "cli/fetch/urls.h"

#include "base/printable.h"
#include "client/url.h"
#include "http/message.h"
#include "http/parameter.h"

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

void urls_put_with_query(struct buf *out, struct span url, struct span query)
{
    url = span_cut(&url, '#');
    buf_add(out, url);
    if (!span_contains(url, "?"))
        buf_add_char(out, '?');
    else if (url.ptr[url.len - 1] != '?' && url.ptr[url.len - 1] != '&')
        buf_add_char(out, '&');
    buf_add(out, query);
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

/* ---- Reading a list ---- */

#define HEADINGS "url,urls,uri,uris,link,links,href,address,endpoint,endpoints"
#define NO_BREAK_SPACE "\xc2\xa0"

/* The length of the character that `text` begins with, if it is one that web pages and editors leave in
 * copied text and nobody sees: a soft hyphen, a zero-width space or joiner, a mark of direction or of byte
 * order. */
static size_t invisible_length(struct span text)
{
    const uint8_t *at = (const uint8_t *)text.ptr;
    if (text.len < 3 || (at[0] & 0xf0) != 0xe0)
        return span_starts(text, SPAN("\xc2\xad")) ? 2 : 0;
    const unsigned c = (at[0] & 0x0fU) << 12 | (at[1] & 0x3fU) << 6 | (at[2] & 0x3fU);
    const bool invisible = (c >= 0x200b && c <= 0x200f) || (c >= 0x202a && c <= 0x202e) ||
                           (c >= 0x2060 && c <= 0x2069) || c == 0xfeff;
    return invisible ? 3 : 0;
}

static size_t blank_length(struct span text)
{
    if (text.len && (int8_t)text.ptr[0] >= 0)
        return ascii_blank(text.ptr[0]) || text.ptr[0] == '\x1a'; /* DOS ends a file so */
    if (span_starts(text, SPAN("\xe2\x80\xaf")) || span_starts(text, SPAN("\xe3\x80\x80")))
        return 3; /* the narrow and the ideographic space */
    return span_starts(text, SPAN(NO_BREAK_SPACE)) ? 2 : invisible_length(text);
}

struct span urls_trim(struct span text)
{
    for (size_t len; (len = blank_length(text));)
        text = span_skip(text, len);
    for (size_t len = 1; len <= MIN(text.len, 3); len++) {
        if (blank_length(span_skip(text, text.len - len)) == len) {
            text.len -= len;
            len = 0;
        }
    }
    return text;
}

/* A second column would otherwise be sent to the API. */
const char *urls_fault(struct span url)
{
    bool ascii = true;
    for (size_t i = 0; i < url.len; i++) {
        const uint8_t c = (uint8_t)url.ptr[i];
        if (c > ' ' && c < 0x7f)
            continue;
        if (!c)
            return NOT_UTF8;
        if (c <= 0x7f || (!invisible_length(span_skip(url, i)) && blank_length(span_skip(url, i))))
            return "this holds more than a URL; write one on each line, with %20 for a space";
        if (span_starts(span_skip(url, i), SPAN("\xe2\x80\x8b")))
            return "this URL holds a zero-width space; remove it, or write it as %E2%80%8B";
        ascii = false;
    }
    if (!ascii && !text_is_utf8(url))
        return NOT_UTF8;
    if (!span_istarts(url, SPAN("http://")) && !span_istarts(url, SPAN("https://")))
        return "a URL must start with http:// or https://; put # before a title or a comment";
    return NULL;
}

struct span urls_origin(struct span url)
{
    size_t len = 0;
    for (int slashes = 0; len < url.len && url.ptr[len] != '?' && (url.ptr[len] != '/' || ++slashes < 3);)
        len++;
    return span_take(url, len);
}

/* Few neighbours differ in their origins. */
bool url_reader_check_origin(struct url_reader *reader, struct span url, struct error *error)
{
    if (span_equal(urls_origin(url), buf_span(&reader->checked)))
        return true;
    buf_clear(&reader->checked);
    buf_add(&reader->checked, urls_origin(url));
    struct url parsed;
    const CURLcode code = url_init(&parsed, NULL, url, error);
    url_fini(&parsed);
    return !code;
}

/* Empty cells after the URL, or the commas of a list in a program. */
static struct span without_separators(struct span line)
{
    for (line = urls_trim(line);
         line.len && (line.ptr[line.len - 1] == ',' || line.ptr[line.len - 1] == ';');)
        line = urls_trim(span_take(line, line.len - 1));
    return line;
}

static struct span unquoted(struct span cell)
{
    if (cell.len >= 2 && (cell.ptr[0] == '"' || cell.ptr[0] == '\'') && cell.ptr[cell.len - 1] == cell.ptr[0])
        return urls_trim(span_take(span_skip(cell, 1), cell.len - 2));
    return cell;
}

/* Such as "url", "Page URL" or "image_link". */
static bool is_heading(struct span cell)
{
    if (span_has_any(cell, ":/.,;\t"))
        return false;
    size_t start = cell.len;
    while (start && !strchr(" _-", cell.ptr[start - 1]))
        start--;
    return http_list_has(SPAN(HEADINGS), span_skip(cell, start));
}

/* A spreadsheet doubles each quote in a cell. The joiners stay, since some alphabets spell words with them.
 */
static struct span as_meant(struct url_reader *reader, struct span url)
{
    if (!span_has_any(url, "\"\xc2\xe2\xef"))
        return url;
    buf_clear(&reader->cell);
    while (url.len) {
        const bool joiner = span_starts(url, SPAN("\xe2\x80\x8c")) || span_starts(url, SPAN("\xe2\x80\x8d"));
        const bool in_word = reader->cell.len && (int8_t)reader->cell.ptr[reader->cell.len - 1] < 0;
        const size_t dropped = joiner && in_word ? 0 : invisible_length(url);
        if (!dropped)
            buf_add_char(&reader->cell, url.ptr[0]);
        url = span_skip(
            url,
            dropped ? dropped : 1U + ((reader->csv || reader->separator) && span_starts(url, SPAN("\"\""))));
    }
    return buf_span(&reader->cell);
}

/* A spreadsheet's cell ends at a separator outside quotes, and a backslash escapes nothing. */
static struct span take_cell(struct span *rest, char separator)
{
    size_t len = 0;
    for (bool quoted = false; len < rest->len && (quoted || rest->ptr[len] != separator); len++)
        quoted ^= rest->ptr[len] == '"' && rest->ptr[0] == '"';
    const struct span cell = span_take(*rest, len);
    *rest = span_skip(*rest, MIN(len + 1, rest->len));
    return urls_trim(cell);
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

/* Takes a heading with one column of URLs among others. */
static bool find_column(struct url_reader *reader, struct span line)
{
    for (const char *separator = ",;\t"; *separator; separator++) {
        size_t found = 0;
        reader->columns = 0;
        for (struct span rest = line; rest.len; reader->columns++) {
            if (is_heading(unquoted(take_cell(&rest, *separator)))) {
                reader->column = reader->columns;
                found++;
            }
        }
        if (found == 1 && reader->columns > 1 && !span_contains(line, "://")) {
            reader->separator = *separator;
            return true;
        }
    }
    return false;
}

/* More cells than the heading has mean a separator in one of them, which may be the URL. */
static bool pick_column(const struct url_reader *reader, struct span row, struct span *cell,
                        struct error *error)
{
    *cell = SPAN("");
    for (size_t column = 0; row.len; column++) {
        const struct span taken = take_cell(&row, reader->separator);
        if (column >= reader->columns && taken.len)
            return error_set(error,
                             "this line has more columns than the heading; quote a cell that holds , or ;");
        if (column == reader->column)
            *cell = unquoted(taken);
    }
    return true;
}

bool urls_is_csv(const char *file_name)
{
    return span_iequal(span_of(strrchr(file_name, '.')), SPAN(".csv"));
}

bool url_reader_take(struct url_reader *reader, struct span line, struct span *url, struct error *error)
{
    const struct span row = line;
    line = without_separators(line);
    struct span cell = unquoted(line);
    *url = (struct span){0};
    if (!cell.len || cell.ptr[0] == '#' || (!reader->begun && span_starts(cell, SPAN("sep="))))
        return true;
    const bool first = !reader->begun;
    reader->begun = true;
    if (first && (is_heading(cell) || find_column(reader, row)))
        return true;
    if (reader->separator && !pick_column(reader, row, &cell, error))
        return false;
    if (!reader->separator && (reader->csv || line.ptr[0] == '"') && has_columns(line))
        return error_set(error, "this line has a second column; give the URLs' column the heading url, and "
                                "quote any that holds , or ;");
    *url = as_meant(reader, cell);
    const char *fault = reader->cell.failed ? "out of memory" : urls_fault(*url);
    if (fault)
        return error_set(error, "%s", fault);
    return url_reader_check_origin(reader, *url, error);
}

void url_reader_fini(struct url_reader *reader)
{
    buf_fini(&reader->cell);
    buf_fini(&reader->checked);
}
