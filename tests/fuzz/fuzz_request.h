/* A request for the targets that need one: a line with the target, header lines, an empty line and the body.
 */
#pragma once

#include "http/message.h"

struct fuzz_request {
    struct http_head head;
    struct http_field fields[16];
    struct span body;
};

static inline void fuzz_request_read(struct fuzz_request *request, struct span rest)
{
    struct http_head *head = &request->head;
    *head = (struct http_head){.fields = request->fields, .method = METHOD_POST, .method_text = SPAN("POST")};
    http_set_target(head, span_cut(&rest, '\n'));
    for (struct span line;
         head->field_count < COUNT_OF(request->fields) && (line = span_cut(&rest, '\n')).len;) {
        const struct span name = span_cut(&line, ':');
        if (http_is_token(name))
            http_add_field(head, name, span_trim(line));
    }
    request->body = rest;
}
