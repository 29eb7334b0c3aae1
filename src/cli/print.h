/* JSON on standard output. */
#pragma once

#include <jansson.h>

#include "base/json_writer.h"

/* Indented, and with a newline. */
void print_json(const json_t *json);

/* A writer for one line, with its object open. `text` is its buffer, which print_json_end frees. */
struct json_writer print_json_begin(struct buf *text);

/* Prints what has been written so far, so that a long line needs no more memory than a short one. */
void print_json_part(struct json_writer *json);
void print_json_end(struct json_writer *json);
