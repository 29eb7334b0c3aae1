/* The request path's JSON reader must agree with Jansson on what is JSON, and on what a string stands for. */
#include "fuzz.h"

#include <assert.h>
#include <jansson.h>

#include "base/json_reader.h"

/* Jansson also refuses these, which the grammar allows. */
static bool is_beyond_jansson(const json_error_t *error)
{
    return json_error_code(error) == json_error_numeric_overflow ||
           json_error_code(error) == json_error_null_byte_in_key || strstr(error->text, "invalid Unicode");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span text = {(const char *)data, size};
    struct json_reader reader = {.rest = text};
    json_read_skip(&reader);
    const bool valid = json_read_end(&reader);

    json_error_t error;
    json_t *value = json_loadb(text.ptr, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (!value)
        assert(!valid || is_beyond_jansson(&error));
    else /* Jansson overlooks a NUL after a number or a word. */
        assert(valid || reader.depth > JSON_MAX_DEPTH || memchr(data, 0, size));
    if (valid && json_is_string(value)) {
        struct buf scratch = {0};
        reader = (struct json_reader){.rest = text};
        const struct span meant = json_unescape(json_read_string(&reader), &scratch);
        assert(span_equal(meant, (struct span){json_string_value(value), json_string_length(value)}));
        buf_fini(&scratch);
    }
    json_decref(value);
    return 0;
}
