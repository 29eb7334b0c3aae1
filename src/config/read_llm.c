/* What is read from bodies: `llm`, `prices` and `cost_from`. */
#include "base/json_stream.h"
#include "config/sections.h"
#include "config/value_index.h"

enum { DEFAULT_MAX_OUTPUT = 4096, MOST_MAX_OUTPUT = 100000000 };

bool read_llm(struct reader *r, const struct node *node, const struct setting *setting)
{
    const struct llm *top = r->config->llm;
    struct llm *llm = reader_alloc(r, node, 1, sizeof *llm);
    if (!llm)
        return false;
    *llm = (struct llm){top && top->api != LLM_OFF ? top->api : LLM_OPENAI,
                        top ? top->max_output : DEFAULT_MAX_OUTPUT};
    const struct setting table[] = {CHOICE_SETTING("api", &llm->api, "openai, anthropic, off"),
                                    COUNT_SETTING("max_output", &llm->max_output, 1, MOST_MAX_OUTPUT),
                                    {0}};
    if (!(node->kind == NODE_MAP ? read_settings(r, node, table) : read_choice(r, node, table)))
        return false;
    *(const struct llm **)setting->into = llm;
    r->config->has_llm |= llm->api != LLM_OFF;
    return true;
}

bool read_money(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct span text;
    struct error why;
    uint64_t *millionths = setting->into;
    if (!read_text(r, node, &text))
        return false;
    if (!money_parse(text, millionths, &why))
        return reader_fail(r, node, "%s", why.text);
    return *millionths <= WEIR_MAX_COUNT || reader_fail(r, node, TOO_MUCH_MONEY);
}

static bool read_price(struct reader *r, const struct node *node, struct price *price)
{
    const struct setting input[] = {SETTING("input", read_money, &price->input),
                                    DEFERRED_SETTING("output"),
                                    DEFERRED_SETTING("cached_input"),
                                    DEFERRED_SETTING("cache_write"),
                                    {0}};
    price->model = (struct span){reader_lower(r, node, node->name), node->name.len};
    if (!price->model.ptr || !expect_map(r, node, "{input: 2.50, output: 10}") ||
        !read_settings(r, node, input))
        return false;
    if (!node_get(node, SPAN("input")))
        return reader_fail(r, node, "\"input\" is missing; write a price like {input: 2.50, output: 10}");
    price->output = price->cached_input = price->cache_write = price->input;
    const struct setting others[] = {DEFERRED_SETTING("input"),
                                     SETTING("output", read_money, &price->output),
                                     SETTING("cached_input", read_money, &price->cached_input),
                                     SETTING("cache_write", read_money, &price->cache_write),
                                     {0}};
    return read_settings(r, node, others);
}

bool read_prices(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct config *config = setting->into;
    if (!expect_map(r, node, "my-model: {input: 2.50, output: 10}"))
        return false;
    struct price *prices = reader_alloc(r, node, node->count, sizeof *prices);
    struct value_index *index = reader_alloc(r, node, 1, sizeof *index);
    if (!prices || !index)
        return false;
    for (size_t i = 0; i < node->count; i++) {
        if (!read_price(r, &node->items[i], &prices[i]))
            return false;
        config->has_free_input |= prices[i].input == 0;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (span_equal(prices[earlier].model, prices[i].model))
                return place_error(r->error, node->items[i].name_place,
                                   "this differs only in letter case from an earlier model; remove one");
        const struct value_pattern pattern = {.written = prices[i].model, .folded = prices[i].model};
        if (!value_index_add(index, config->arena, &pattern, &prices[i]))
            return reader_fail(r, node, "out of memory");
    }
    config->prices = prices;
    config->price_index = index;
    config->price_count = node->count;
    return true;
}

bool read_cost_from(struct reader *r, const struct node *node, const struct setting *setting)
{
    struct cost_from *from = reader_alloc(r, node, 1, sizeof *from);
    /* A list of one, and its end, for each name in the path. */
    struct json_watch(*lists)[2] = reader_alloc(r, node, JSON_WATCH_DEPTH, sizeof *lists);
    if (!from || !lists || !read_kind_and_name(r, node, "response:FIELD", &(unsigned){0}, &from->field))
        return false;
    struct span rest = from->field;
    for (size_t depth = 0; rest.len; depth++) {
        const struct span name = span_cut(&rest, '.');
        if (depth == JSON_WATCH_DEPTH || !name.len || name.len > JSON_WATCH_TEXT || span_has_any(name, "[$"))
            return reader_fail(r, node,
                               "write up to %d names of up to %d bytes, as in response:usage.credits",
                               JSON_WATCH_DEPTH, JSON_WATCH_TEXT);
        lists[depth][0] = (struct json_watch){
            .name = name, .id = rest.len == 0, .inside = rest.len ? lists[depth + 1] : NULL};
    }
    from->path = lists[0];
    *(const struct cost_from **)setting->into = from;
    return true;
}
