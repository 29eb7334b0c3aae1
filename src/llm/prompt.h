/* Reads what a request asks of a language model: Chat Completions, Responses, embeddings or Messages. */
#pragma once

#include "http/message.h"
#include "llm/operation.h"
#include "llm/tokens.h"

struct prompt {
    struct operation operation;
    uint64_t input;  /* tokens, estimated */
    uint64_t output; /* the most that it allows itself, over all of its choices */
    bool names_max;  /* otherwise `output` is the configured figure, and the answer may be longer */
    bool streams;
    bool hides_tokens; /* it is billed for more than its body and its stream show, such as reasoning */
    struct body_edit for_usage; /* makes the stream end with its usage; empty if it will anyway */
    size_t model_len;
    char model[MODEL_NAME_MAX];
};

/* Returns NULL, or why the request cannot be metered. `prompt` is filled in either way. A body that is no
 * JSON object, such as an upload, has no model and no estimate. */
const char *prompt_read(struct prompt *prompt, const struct llm *llm, struct span path, struct span body,
                        struct buf *scratch);

/* False if the name is too long. */
bool prompt_set_model(struct prompt *prompt, struct span model);

static inline struct span prompt_model(const struct prompt *prompt)
{
    return (struct span){prompt->model, prompt->model_len};
}
