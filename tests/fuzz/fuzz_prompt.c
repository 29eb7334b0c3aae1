/* Any request's body is read within bounds, and asking for its stream's usage leaves JSON that asks for it.
 */
#include "fuzz.h"

#include <assert.h>

#include "base/json_reader.h"
#include "llm/prompt.h"

static const struct llm LLM = {LLM_OPENAI, 4096};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span body = {(const char *)data, size}, path = SPAN("/v1/chat/completions");
    struct buf scratch = {0}, edited = {0};
    struct prompt prompt, again;
    const char *mistake = prompt_read(&prompt, &LLM, path, body, &scratch);
    assert(prompt.output > 0 && prompt.output <= WEIR_MAX_COUNT && prompt.model_len <= MODEL_NAME_MAX);
    const struct body_edit edit = prompt.for_usage;
    if (edit.inserted.len) {
        assert(!mistake && prompt.streams && edit.at + edit.removed <= size);
        buf_add(&edited, span_take(body, edit.at));
        buf_add(&edited, edit.inserted);
        buf_add(&edited, span_skip(body, edit.at + edit.removed));
        mistake = prompt_read(&again, &LLM, path, buf_span(&edited), &scratch);
        assert(!mistake && again.streams && again.for_usage.inserted.len == 0);
        assert(again.output == prompt.output && span_equal(prompt_model(&again), prompt_model(&prompt)));
    }
    buf_fini(&scratch);
    buf_fini(&edited);
    return 0;
}
