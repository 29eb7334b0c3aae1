/* The flags of curl's that make up a request: its method, headers and body. Each function exits after naming
 * a mistake. */
#pragma once

#include "cli/args.h"
#include "cli/fetch/entry.h"

/* All zeroes is an empty one. */
struct message {
    const char *method, *user, *agent;
    bool head, get, json, has_body;
    struct buf lines; /* of headers, as they were typed */
    struct buf body, parts, file;
    struct weir_header headers[MOST_HEADERS];
};

/* Their context is the message. */
void message_add_header(void *context, const char *value);
void message_add_data(void *context, const char *value);
void message_add_binary(void *context, const char *value);
void message_add_raw(void *context, const char *value);
void message_add_encoded(void *context, const char *value);
void message_add_json(void *context, const char *value);
void message_add_part(void *message, const char *value);
void message_add_text_part(void *message, const char *value);

/* clang-format off */
#define MESSAGE_FLAGS(message) \
    {"request", 'X', "METHOD", "GET, or POST with a body", .text = &(message)->method}, \
    {"header", 'H', "LINE", "'Name: value', or @FILE of such lines", .each = message_add_header, .context = (message)}, \
    {"data", 'd', "DATA", "a form body, or @FILE without its line breaks", .each = message_add_data, .context = (message)}, \
    {"data-binary", 0, "DATA", "a body, or @FILE as it is", .each = message_add_binary, .context = (message)}, \
    {"data-raw", 0, "DATA", "a body, even if it starts with @", .each = message_add_raw, .context = (message)}, \
    {"data-urlencode", 0, "FIELD", "name=text or name@FILE, escaped for a form", .each = message_add_encoded, .context = (message)}, \
    {"json", 0, "DATA", "a JSON body, or @FILE", .each = message_add_json, .context = (message)}, \
    {"form", 'F', "PART", "name=text or name=@FILE, in a multipart form", .each = message_add_part, .context = (message)}, \
    {"form-string", 0, "PART", "name=text, even if it starts with @ or holds ;", .each = message_add_text_part, .context = (message)}, \
    {"get", 'G', NULL, "put the data in the URL's query", .on = &(message)->get}, \
    {"head", 'I', NULL, "send HEAD, and print the headers", .on = &(message)->head}, \
    {"user", 'u', "USER:PASSWORD", "Basic authentication", .text = &(message)->user}, \
    {"user-agent", 'A', "NAME", "the User-Agent header", .text = &(message)->agent}
/* clang-format on */

/* Sets all of `request` but its URL, and `query` to what -G adds to that. They view the message. */
void message_finish(struct message *message, struct weir_request *request, struct span *query);
void message_fini(struct message *message);

/* The text, or after an @ that file's. It is good until the next call. */
struct span message_text_or_file(struct message *message, const char *value);
