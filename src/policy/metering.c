#include "policy/metering.h"

#include "routes/field.h"

/* An upload, such as audio to transcribe, names its model in a part of the form. */
static const char *find_uploads_model(struct prompt *prompt, const struct http_head *request,
                                      struct span body, struct buf *scratch)
{
    const struct span type = http_value(request, FIELD_CONTENT_TYPE);
    if (!span_istarts(type, SPAN("multipart/")))
        return NULL;
    const struct field model = field_in_body(type, body, SPAN("model"), scratch);
    if (model.count > 1 || !prompt_set_model(prompt, model.value))
        return "The body must name one model, in at most 256 bytes.";
    return NULL;
}

const char *metering_init(struct metering *metering, const struct config *config, const struct llm *llm,
                          const struct http_head *request, struct span body, struct buf *scratch)
{
    struct prompt *prompt = &metering->prompt;
    const char *mistake = prompt_read(prompt, llm, request->path, body, scratch);
    if (!mistake)
        mistake = find_uploads_model(prompt, request, body, scratch);
    metering->price = price_find(config, prompt_model(prompt));
    metering->is_settled = false;
    return mistake;
}

uint64_t metering_cost_within(const struct metering *metering, enum limit_unit unit, uint64_t remaining)
{
    const struct tokens least = {.input = metering->tokens.input, .output = 1};
    return MAX(MIN(metering_cost(metering, unit), remaining), tokens_in_unit(&least, metering->price, unit));
}
