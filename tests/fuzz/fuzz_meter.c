/* However an answer is split, it is charged the same, and the client is given the same. The first byte says
 * whether it is a stream, and how long its pieces are. With a cost to find every event is parsed, and without
 * one most are compared with a shape: the two must agree. */
#include "fuzz.h"

#include <assert.h>

#include "llm/meter.h"

static const struct json_watch COST[] = {{.name = SPAN_INIT("total_tokens"), .id = 1}, {.id = 0}};
static const struct json_watch COST_FROM[] = {{.name = SPAN_INIT("usage"), .inside = COST}, {.id = 0}};
static const struct prompt PROMPT = {.input = 7, .output = 500, .for_usage.inserted = SPAN_INIT("true")};

struct result {
    struct tokens tokens;
    uint64_t cost, deltas, delta_bytes;
    struct buf edited;
};

static struct result measure(struct span answer, bool is_events, size_t piece,
                             const struct json_watch *cost_from)
{
    struct meter meter;
    struct result result = {0};
    meter_init(&meter, &PROMPT, cost_from, is_events);
    for (; answer.len; answer = span_skip(answer, MIN(piece, answer.len)))
        meter_add(&meter, span_take(answer, piece), &result.edited);
    meter_end(&meter, &result.edited);
    result.tokens = meter_tokens_when_cut(&meter, 0, 1000);
    result.deltas = meter.deltas;
    result.delta_bytes = meter.delta_bytes;
    result.cost = meter.cost;
    meter_fini(&meter);
    return result;
}

/* Frees `other`. */
static void check_same(const struct result *result, struct result other)
{
    assert(memcmp(&result->tokens, &other.tokens, sizeof other.tokens) == 0);
    assert(result->deltas == other.deltas && result->delta_bytes == other.delta_bytes);
    assert(span_equal(buf_span(&result->edited), buf_span(&other.edited)));
    buf_fini(&other.edited);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const struct span answer = {(const char *)data + 1, size - 1};
    const bool is_events = data[0] & 1;
    const size_t piece = data[0] / 2 + 1U;
    struct result whole = measure(answer, is_events, size, COST_FROM);
    const struct result split = measure(answer, is_events, piece % 16 + 1, COST_FROM);
    assert(whole.cost == split.cost);
    check_same(&whole, split);
    check_same(&whole, measure(answer, is_events, size, NULL));
    check_same(&whole, measure(answer, is_events, 2 * piece, NULL));
    assert(whole.tokens.input + whole.tokens.output > 0 && whole.tokens.output <= WEIR_MAX_COUNT);
    assert(whole.tokens.cached_input + whole.tokens.cache_write <= whole.tokens.input);
    if (is_events && !span_contains(answer, "usage"))
        assert(span_equal(buf_span(&whole.edited), answer));
    buf_fini(&whole.edited);
    return 0;
}
