/* The lines of a file or of standard input, plain or gzipped. */
#pragma once

#include "base/error.h"
#include "simulate/log/line.h"

struct input;

enum input_result { INPUT_LINE, INPUT_LONG_LINE, INPUT_END, INPUT_DAMAGED, INPUT_FAILED /* see errno */ };

/* "-" is standard input. NULL with errno set. */
struct input *input_open(const char *path);
void input_close(struct input *input);

/* `line` is without its newline, and good until the next call. After INPUT_DAMAGED comes INPUT_END. */
enum input_result input_next(struct input *input, struct span *line);

/* The bytes of the file that have been read, or 0 for a pipe. */
uint64_t input_offset(struct input *input);
