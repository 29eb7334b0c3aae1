/* Any bytes can be searched, and no text in front of a word hides it. */
#include <assert.h>

#include "base/finder.h"
#include "base/printable.h"
#include "fuzz.h"

#define WORD SPAN("SSΣЯ語𐐀")

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct finder finder;
    if (!finder.len)
        finder_init(&finder, SPAN("ßςя語𐐨"));
    const struct span bytes = {(const char *)data, size};
    finder_finds(&finder, bytes);

    struct buf text = {0};
    text_add_printable(&text, bytes);
    text.len = text_take(buf_span(&text), FINDER_TEXT_MOST - WORD.len).len;
    buf_add(&text, WORD);
    assert(finder_finds(&finder, buf_span(&text)));
    buf_fini(&text);
    return 0;
}
