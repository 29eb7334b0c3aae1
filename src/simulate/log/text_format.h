/* Lines of text, as an nginx log_format string describes them. */
#pragma once

#include "base/error.h"
#include "simulate/log/line.h"

struct text_format;

/* `key` is the name of the variable that identifies a caller, and may be empty. */
struct text_format *text_format_new(struct span pattern, struct span key, struct error *error);
void text_format_free(struct text_format *format);

void text_format_drop_header(struct text_format *format, struct span lower_name);

/* SKIP_NONE, SKIP_CUT or SKIP_FORMAT. The line's traits last as long as the format. */
enum skip text_format_read(const struct text_format *format, struct span text, struct log_line *line);
