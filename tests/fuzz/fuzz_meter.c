/* However an answer is split, it is charged the same, and the client is given the same. The first byte says
 * whether it is a stream, and how long its pieces are. */
#include "fuzz.h"

#include <assert.h>

#include "llm/meter.h"

static const struct json_watch COST[] = {{.name = SPAN_INIT("total_tokens"), .id = 1}, {.id = 0}};
static const struct json_watch COST_FROM[] = {{.name = SPAN_INIT("usage"), .inside = COST}, {.id = 0}};
static const struct prompt PROMPT = {.input = 7, .for_usage.inserted = SPAN_INIT("true")};

struct result {
    struct tokens tokens;
    uint64_t cost;
    struct buf edited;
};

static struct result measure(struct span answer, bool is_events, size_t piece)
{
    struct meter meter;
    struct result result = {0};
    meter_init(&meter, &PROMPT, COST_FROM, is_events);
    for (; answer.len; answer = span_skip(answer, MIN(piece, answer.len)))
        meter_add(&meter, span_take(answer, piece), &result.edited);
    meter_end(&meter, &result.edited);
    result.tokens = meter_tokens(&meter);
    result.cost = meter.cost;
    meter_fini(&meter);
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const struct span answer = {(const char *)data + 1, size - 1};
    const bool is_events = data[0] & 1;
    struct result whole = measure(answer, is_events, size),
                  split = measure(answer, is_events, data[0] / 2 % 16 + 1);
    assert(memcmp(&whole.tokens, &split.tokens, sizeof whole.tokens) == 0 && whole.cost == split.cost);
    assert(whole.tokens.input + whole.tokens.output > 0 && whole.tokens.output <= WEIR_MAX_COUNT);
    assert(whole.tokens.cached_input + whole.tokens.cache_write <= whole.tokens.input);
    assert(span_equal(buf_span(&whole.edited), buf_span(&split.edited)));
    if (is_events && !span_contains(answer, "usage"))
        assert(span_equal(buf_span(&whole.edited), answer));
    buf_fini(&whole.edited);
    buf_fini(&split.edited);
    return 0;
}
