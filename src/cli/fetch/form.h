/* Forms, from the arguments of curl's --data-urlencode and -F. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends the file, or standard input for "-". */
bool form_read_file(struct span path, struct buf *out, struct error *error);

/* Appends `text` as a name or value of a query. */
void form_put_encoded(struct buf *out, struct span text);

/* Appends the field for "text", "=text", "name=text", "@file" or "name@file". */
bool form_put_field(struct buf *out, const char *argument, struct error *error);

/* Adds to `parts` the one for "name=text", "name=@file" or "name=<file", each with any ";type=" and
 * ";filename=". A `literal` one is only text. */
bool form_add_part(struct buf *parts, const char *argument, bool literal, struct error *error);

/* Appends the multipart body of that `type` and its boundary. The same parts give the same bytes, so that an
 * API knows a request that is sent again under its key. */
void form_put_parts(struct span parts, struct span type, struct buf *body, struct buf *boundary);
