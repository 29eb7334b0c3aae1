#include "llm/tokens.h"

#include <assert.h>

#include "config/value_index.h"

const struct price *price_find(const struct config *config, struct span model)
{
    char lowered[MODEL_NAME_MAX];
    assert(model.len <= sizeof lowered);
    if (!config->price_index)
        return NULL;
    for (size_t at = 0; at < model.len; at++)
        lowered[at] = ascii_lower(model.ptr[at]);
    model.ptr = lowered;
    const struct price *best = NULL;
    struct value_lookup lookup = value_lookup(config->price_index, model);
    for (const struct value_member *member; (member = value_lookup_next(&lookup));) {
        const struct price *price = member->item;
        if (span_equal(price->model, model))
            return price;
        /* Of two patterns of one length, the first in the file wins. */
        if (!best || price->model.len > best->model.len ||
            (price->model.len == best->model.len && price < best))
            best = price;
    }
    return best;
}

static uint64_t money_for(const struct tokens *tokens, const struct price *price)
{
    typedef unsigned __int128 wide;
    const uint64_t priced_tokens = 1000000;
    assert(tokens->cached_input + tokens->cache_write <= tokens->input);
    const uint64_t write_1h = MAX(2 * price->input, price->cache_write); /* as Anthropic prices it */
    const wide sum = (wide)(tokens->input - tokens->cached_input - tokens->cache_write) * price->input +
                     (wide)tokens->cached_input * price->cached_input +
                     (wide)(tokens->cache_write - tokens->cache_write_1h) * price->cache_write +
                     (wide)tokens->cache_write_1h * write_1h + (wide)tokens->output * price->output;
    return (uint64_t)MIN((sum + priced_tokens - 1) / priced_tokens, WEIR_MAX_COUNT);
}

uint64_t tokens_in_unit(const struct tokens *tokens, const struct price *price, enum limit_unit unit)
{
    assert(unit_is_metered(unit));
    if (unit == UNIT_MONEY)
        return price ? money_for(tokens, price) : 0;
    const uint64_t input = unit == UNIT_OUTPUT_TOKENS ? 0 : tokens->input;
    const uint64_t output = unit == UNIT_INPUT_TOKENS ? 0 : tokens->output;
    return MIN(input + output, WEIR_MAX_COUNT);
}
