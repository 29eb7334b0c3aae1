#include "cli/print.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/args.h"

const char *text_at(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

void print_json(const json_t *json)
{
    json_dumpf(json, stdout, JSON_INDENT(2));
    putchar('\n');
}

struct json_writer print_json_begin(struct buf *text)
{
    *text = (struct buf){0};
    struct json_writer json = {.out = text, .spaced = true};
    json_write_open(&json, NULL, '{');
    return json;
}

void print_json_part(struct json_writer *json)
{
    if (json->out->failed)
        exit(cli_fail(EXIT_FAILURE, "done, but there is no memory to print the result"));
    fwrite(json->out->ptr, 1, json->out->len, stdout);
    buf_clear(json->out);
}

void print_json_end(struct json_writer *json)
{
    json_write_end_line(json);
    print_json_part(json);
    buf_fini(json->out);
}
