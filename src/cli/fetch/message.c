#include "cli/fetch/message.h"

#include <stdlib.h>

#include "base/json_reader.h"
#include "cli/fetch/form.h"
#include "client/request.h"

struct span message_text_or_file(struct message *message, const char *value)
{
    struct error error;
    if (*value != '@')
        return span_of(value);
    buf_clear(&message->file);
    if (!form_read_file(span_of(value + 1), &message->file, &error))
        exit(cli_fail(CURLE_READ_ERROR, "%s", error.text));
    return buf_span(&message->file);
}

/* "Name: value"; "Name:" removes a header, and "Name;" sends it empty. */
static bool is_header(struct span line)
{
    size_t len = 0;
    while (len < line.len && line.ptr[len] != ':' && line.ptr[len] != ';')
        len++;
    return len < line.len && http_is_token(span_take(line, len)) &&
           (line.ptr[len] == ':' || !span_trim(span_skip(line, len + 1)).len);
}

static void add_header_file(struct message *message, const char *value)
{
    struct span rest = json_without_bom(message_text_or_file(message, value));
    for (size_t number = 1; rest.len;) {
        struct span lines = span_cut(&rest, '\n');
        do {
            const struct span line = span_cut(&lines, '\r');
            if (is_header(line))
                buf_printf(&message->lines, "%.*s\n", SPAN_ARG(line));
            else if (span_trim(line).len)
                exit(cli_fail(EXIT_MISTAKE, "%s:%zu: a header is written like 'Name: value'", value + 1,
                              number));
            number++;
        } while (lines.len);
    }
}

void message_add_header(void *context, const char *value)
{
    struct message *message = context;
    if (*value == '@')
        add_header_file(message, value);
    else if (!http_is_value(span_of(value)))
        exit(cli_fail(EXIT_MISTAKE, "a header must not hold a line break or other control character"));
    else if (is_header(span_of(value)))
        buf_printf(&message->lines, "%s\n", value);
    else if (*value)
        exit(cli_fail(EXIT_MISTAKE, "a header is written like -H 'Name: value'"));
}

static void add_body(struct message *message, struct span part)
{
    if (message->body.len && !message->json)
        buf_add_char(&message->body, '&');
    buf_add(&message->body, part);
    message->has_body = true;
}

void message_add_raw(void *context, const char *value)
{
    add_body(context, span_of(value));
}

void message_add_binary(void *context, const char *value)
{
    add_body(context, message_text_or_file(context, value));
}

void message_add_json(void *context, const char *value)
{
    ((struct message *)context)->json = true;
    message_add_binary(context, value);
}

/* As curl does, this drops a file's line breaks. */
void message_add_data(void *context, const char *value)
{
    struct message *message = context;
    const struct span data = message_text_or_file(message, value);
    add_body(message, SPAN(""));
    for (size_t i = 0; i < data.len; i++)
        if (*value != '@' || (data.ptr[i] != '\r' && data.ptr[i] != '\n'))
            buf_add_char(&message->body, data.ptr[i]);
}

void message_add_encoded(void *context, const char *value)
{
    struct message *message = context;
    struct error error;
    add_body(message, SPAN(""));
    if (!form_put_field(&message->body, value, &error))
        exit(cli_fail(CURLE_READ_ERROR, "%s", error.text));
}

static void add_part(struct message *message, const char *value, bool literal)
{
    struct error error;
    const bool names_file = strstr(value, "=@") || strstr(value, "=<");
    if (!form_add_part(&message->parts, value, literal, &error))
        exit(cli_fail(names_file ? CURLE_READ_ERROR : EXIT_MISTAKE, "%s", error.text));
}

void message_add_part(void *message, const char *value)
{
    add_part(message, value, false);
}

void message_add_text_part(void *message, const char *value)
{
    add_part(message, value, true);
}

static void add_default_header(struct message *message, const char *name, const char *value)
{
    struct span lines = buf_span(&message->lines), other, ignored;
    while (http_next_line(&lines, &other, &ignored))
        if (span_iequal(other, span_of(name)))
            return;
    if (!http_is_value(span_of(value)))
        exit(cli_fail(EXIT_MISTAKE, "%s must not hold a line break or other control character", name));
    http_put_field(&message->lines, span_of(name), span_of(value));
}

/* Cuts `line` up in place. */
static struct weir_header split_header(char *line)
{
    char *end = line + strcspn(line, ":;"), *value = *end ? end + 1 + strspn(end + 1, " \t") : end;
    const char mark = *end;
    *end = '\0';
    return (struct weir_header){line, mark == ':' && !*value ? NULL : value};
}

static void finish_headers(struct message *message, struct weir_request *request)
{
    if (message->json) {
        add_default_header(message, "Content-Type", "application/json");
        add_default_header(message, "Accept", "application/json");
    }
    if (message->agent)
        add_default_header(message, "User-Agent", message->agent);
    if (message->user)
        request_put_login(&message->lines, span_of(message->user));
    request->headers = message->headers;
    if (!*buf_text(&message->lines))
        return;
    for (char *rest, *line = strtok_r(message->lines.ptr, "\r\n", &rest); line;
         line = strtok_r(NULL, "\r\n", &rest)) {
        if (request->header_count == MOST_HEADERS)
            exit(cli_fail(EXIT_MISTAKE, "a request may have %d headers at most", MOST_HEADERS));
        message->headers[request->header_count++] = split_header(line);
    }
}

/* A Content-Type of the user's, such as multipart/related, needs the boundary too. */
static void finish_form(struct message *message)
{
    if (message->has_body || message->get || message->head)
        exit(cli_fail(EXIT_MISTAKE, "-F cannot go with -d, --json, -G or -I"));
    struct buf boundary = {0}, lines = {0};
    struct span type = SPAN("multipart/form-data");
    for (struct span rest = buf_span(&message->lines); rest.len;) {
        struct span line = span_cut(&rest, '\n'), value = span_cut(&line, '\r');
        line = value;
        if (span_iequal(span_cut(&value, ':'), SPAN("content-type")))
            type = span_trim(value);
        else if (line.len)
            buf_printf(&lines, "%.*s\n", SPAN_ARG(line));
    }
    form_put_parts(buf_span(&message->parts), type, &message->body, &boundary);
    buf_printf(&lines, "Content-Type: %.*s; boundary=%s\n", SPAN_ARG(type), buf_text(&boundary));
    lines.failed |= boundary.failed || message->lines.failed || message->parts.failed;
    buf_fini(&message->lines);
    message->lines = lines;
    message->has_body = true;
    buf_fini(&boundary);
    buf_fini(&message->parts);
}

void message_finish(struct message *message, struct weir_request *request, struct span *query)
{
    if (message->parts.len || message->parts.failed)
        finish_form(message);
    finish_headers(message, request);
    request->method = message->head ? "HEAD" : message->method;
    if (message->get) {
        *query = buf_span(&message->body);
    } else if (message->has_body) {
        request->body = buf_text(&message->body);
        request->body_len = message->body.len;
    }
    buf_fini(&message->file);
    if (message->lines.failed || message->body.failed)
        exit(cli_fail(CURLE_OUT_OF_MEMORY, "out of memory"));
}

void message_fini(struct message *message)
{
    buf_fini(&message->lines);
    buf_fini(&message->body);
    buf_fini(&message->file);
}
