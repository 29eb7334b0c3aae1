/* Turns a line in any known format into a record. No I/O. */
#pragma once

#include "simulate/log/record.h"

struct log_parser;

/* `format` is an nginx log_format string, and `key` the field that identifies a caller. Each may be NULL, and
 * `key` must outlive the parser. So must the parser outlive its records. */
struct log_parser *log_parser_new(const char *format, const char *key, struct error *error);
void log_parser_free(struct log_parser *parser);

/* Leaves out of records the two headers that make up half of most lines. */
void log_parser_drop_agent_and_referrer(struct log_parser *parser);

/* As log_record_new. `text` is not empty, and has no line ending. */
enum skip log_parse(struct log_parser *parser, struct span text, struct log_record **record);
