#include "cli/fetch/form.h"

#include <stdlib.h>

#include "base/digest.h"
#include "base/file.h"
#include "http/message.h"

enum { MOST_FILE_BYTES = 1 << 30, BOUNDARY_BYTES = 16 };

struct part {
    struct span name, content;
    char source; /* '@' or '<' if `content` names a file */
    struct span type, file_name;
};

bool form_read_file(struct span path, struct buf *out, struct error *error)
{
    char *name = span_dup(span_equal(path, SPAN("-")) ? SPAN("/dev/stdin") : path);
    const bool read = name ? file_read(name, MOST_FILE_BYTES, out, error) : error_set(error, "out of memory");
    free(name);
    return read;
}

void form_put_encoded(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.len; i++) {
        const char c = text.ptr[i], lower = ascii_lower(c);
        if (ascii_digit(c) || (lower >= 'a' && lower <= 'z') || (c && strchr("-._~", c)))
            buf_add_char(out, c);
        else if (c == ' ')
            buf_add_char(out, '+');
        else
            buf_printf(out, "%%%02X", (uint8_t)c);
    }
}

bool form_put_field(struct buf *out, const char *argument, struct error *error)
{
    const char *mark = strchr(argument, strchr(argument, '=') ? '=' : '@');
    struct span text = span_of(mark ? mark + 1 : argument);
    struct buf file = {0};
    const bool from_file = mark && *mark == '@', read = !from_file || form_read_file(text, &file, error);
    if (mark && mark != argument)
        buf_printf(out, "%.*s=", (int)(mark - argument), argument);
    form_put_encoded(out, from_file ? buf_span(&file) : text);
    buf_fini(&file);
    return read;
}

/* ---- Multipart ---- */

/* Takes what precedes the next of `stops`, or is between quotes. Escapes are undone in place. */
static struct span take_word(char **rest, const char *stops)
{
    char *word = *rest + strspn(*rest, " \t"), *end = word + 1;
    while (*word == '"' && *end && *end != '"')
        end += *end == '\\' && end[1] ? 2 : 1;
    if (*word != '"' || !*end) {
        *rest = word + strcspn(word, stops);
        return span_trim((struct span){word, (size_t)(*rest - word)});
    }
    *rest = end + strcspn(end, stops);
    size_t len = 0;
    for (const char *at = word + 1; at < end; at++) {
        at += *at == '\\' && (at[1] == '\\' || at[1] == '"');
        word[len++] = *at;
    }
    return (struct span){word, len};
}

/* Moves `text` to its end, or to the comma before the next file. */
static bool read_part(struct part *part, char **text, struct error *error)
{
    const char *stops = part->source == '@' ? ";," : ";";
    char *rest = *text;
    part->content = take_word(&rest, stops);
    for (bool in_type = false; *rest == ';';) {
        rest += 1 + strspn(rest + 1, " \t");
        if (span_istarts(span_of(rest), SPAN("filename="))) {
            rest += strlen("filename=");
            part->file_name = take_word(&rest, stops);
            in_type = false;
        } else if (span_istarts(span_of(rest), SPAN("type="))) {
            rest += strlen("type=");
            part->type = take_word(&rest, stops);
            in_type = true;
        } else if (in_type && !span_istarts(span_of(rest), SPAN("headers=")) &&
                   !span_istarts(span_of(rest), SPAN("encoder="))) { /* such as charset=utf-8 */
            rest += strcspn(rest, stops);
            part->type.len = (size_t)(rest - part->type.ptr);
        } else if (*rest) {
            return error_set(error,
                             "-F takes only type= and filename= after a \";\"; for text that holds one, "
                             "use --form-string");
        }
    }
    *text = rest;
    return http_is_value(part->type) || error_set(error, "-F: a type must not hold a control character");
}

/* The types that curl knows. */
static struct span type_of_file(struct span name)
{
    static const char *const types[][2] = {
        {".gif", "image/gif"},       {".jpg", "image/jpeg"},    {".jpeg", "image/jpeg"},
        {".png", "image/png"},       {".svg", "image/svg+xml"}, {".txt", "text/plain"},
        {".htm", "text/html"},       {".html", "text/html"},    {".pdf", "application/pdf"},
        {".xml", "application/xml"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const struct span extension = span_of(types[i][0]);
        if (name.len >= extension.len && span_iequal(span_skip(name, name.len - extension.len), extension))
            return span_of(types[i][1]);
    }
    return (struct span){0};
}

static void put_parameter(struct buf *out, const char *name, struct span value)
{
    buf_printf(out, "; %s=\"", name);
    for (size_t i = 0; i < value.len; i++)
        buf_printf(out, strchr("\"\r\n", value.ptr[i]) ? "%%%02X" : "%c", value.ptr[i]);
    buf_add_char(out, '"');
}

static void put_head(struct buf *out, struct part *part)
{
    if (part->source == '@' && !part->file_name.ptr)
        for (struct span rest = part->content; rest.len;)
            part->file_name = span_cut(&rest, '/');
    if (!part->type.len)
        part->type = type_of_file(part->file_name);
    if (!part->type.len && part->source == '@')
        part->type = type_of_file(part->content);
    if (!part->type.len && part->source == '@' && !span_equal(part->content, SPAN("-")))
        part->type = SPAN("application/octet-stream");
    if (part->name.len)
        put_parameter(out, "name", part->name);
    if (part->file_name.ptr)
        put_parameter(out, "filename", part->file_name);
    buf_add(out, SPAN("\r\n"));
    if (part->type.len)
        http_put_field(out, SPAN("Content-Type"), part->type);
    buf_add(out, SPAN("\r\n"));
}

/* In `parts`, each follows its length, and begins with the parameters of its Content-Disposition. */
static bool add_part(struct buf *parts, struct part *part, struct error *error)
{
    size_t len = 0;
    buf_add(parts, (struct span){(const char *)&len, sizeof len});
    const size_t start = parts->len;
    put_head(parts, part);
    if (!part->source)
        buf_add(parts, part->content);
    else if (!form_read_file(part->content, parts, error))
        return false;
    if (parts->failed)
        return error_set(error, "out of memory");
    len = parts->len - start;
    memcpy(parts->ptr + start - sizeof len, &len, sizeof len);
    return true;
}

/* As curl does, this makes a list of files one part, of the type multipart/mixed. */
static bool add_files(struct buf *parts, struct part file, char *rest, struct error *error)
{
    struct part whole = {.name = file.name};
    struct buf files = {0}, body = {0}, type = {0};
    file.name = SPAN("");
    bool good = add_part(&files, &file, error);
    while (good && *rest++ == ',') {
        file = (struct part){.source = '@'};
        good = read_part(&file, &rest, error) && add_part(&files, &file, error);
    }
    if (good) {
        buf_add(&type, SPAN("multipart/mixed; boundary="));
        form_put_parts(buf_span(&files), SPAN("multipart/mixed"), &body, &type);
        whole.type = buf_span(&type);
        whole.content = buf_span(&body);
        parts->failed |= body.failed || type.failed;
        good = add_part(parts, &whole, error);
    }
    buf_fini(&files);
    buf_fini(&body);
    buf_fini(&type);
    return good;
}

static bool add_argument(struct buf *parts, char *argument, bool literal, struct error *error)
{
    char *rest = strchr(argument, '=');
    if (!rest)
        return error_set(error, "a part of a form is written like -F name=text or -F name=@FILE");
    struct part part = {.name = {argument, (size_t)(rest - argument)}, .content = span_of(rest + 1)};
    rest++;
    if (literal)
        return add_part(parts, &part, error);
    if (*rest == '@' || *rest == '<')
        part.source = *rest++;
    if (!read_part(&part, &rest, error))
        return false;
    return *rest == ',' ? add_files(parts, part, rest, error) : add_part(parts, &part, error);
}

bool form_add_part(struct buf *parts, const char *argument, bool literal, struct error *error)
{
    char *copy = strdup(argument);
    const bool added = copy ? add_argument(parts, copy, literal, error) : error_set(error, "out of memory");
    free(copy);
    return added;
}

void form_put_parts(struct span parts, struct span type, struct buf *body, struct buf *boundary)
{
    char hex[2 * BOUNDARY_BYTES + 1]; /* no part can hold a digest of itself */
    const struct digest digest = digest_of(parts);
    hex_format(hex, digest.bytes, BOUNDARY_BYTES);
    buf_add(boundary, span_of(hex));
    const char *disposition = span_istarts(type, SPAN("multipart/form-data")) ? "form-data" : "attachment";
    for (size_t len; parts.len; parts = span_skip(parts, sizeof len + len)) {
        memcpy(&len, parts.ptr, sizeof len);
        buf_printf(body, "--%s\r\nContent-Disposition: %s", hex, disposition);
        buf_add(body, (struct span){parts.ptr + sizeof len, len});
        buf_add(body, SPAN("\r\n"));
    }
    buf_printf(body, "--%s--\r\n", hex);
}
