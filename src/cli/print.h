/* Printing JSON, and the text in it. */
#pragma once

#include <jansson.h>

#include "base/json_writer.h"

/* The string that is the member `name`, or "". */
const char *text_at(const json_t *object, const char *name);

/* Indented, and with a newline. */
void print_json(const json_t *json);

/* A writer for one line, with its object open. `text` is its buffer, which print_json_end frees. */
struct json_writer print_json_begin(struct buf *text);

/* Prints what has been written so far, so that a long line needs no more memory than a short one. */
void print_json_part(struct json_writer *json);
void print_json_end(struct json_writer *json);
