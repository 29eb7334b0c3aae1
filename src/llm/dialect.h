/* Errors and budget headers as each API writes them, so that its SDKs understand the gateway's. */
#pragma once

#include "config/config.h"

/* The SDKs would sleep through any wait, with no word to their user. */
#define LLM_LONGEST_RETRY_NS (60 * WEIR_SECOND)

struct llm_error {
    unsigned status;
    struct span message;  /* escaped for JSON, without quotes */
    enum limit_unit unit; /* of the limit behind a 429 */
    uint64_t wait_ns;     /* until a retry could pass; 0 if that is not known */
};

/* Appends the fields and the body. */
void llm_put_error(struct buf *fields, struct buf *body, enum llm_api api, const struct llm_error *error);

/* The budget that an API's headers would report a limit as: "requests", "tokens" and so on; or nothing. */
struct span llm_budget_name(enum llm_api api, enum limit_unit unit);

enum llm_figure { LLM_LIMIT, LLM_REMAINING, LLM_RESET, LLM_FIGURES };

enum { LLM_FIELD_NAME_SIZE = sizeof "anthropic-ratelimit-output-tokens-remaining" };

struct span llm_field_name(enum llm_api api, struct span budget, enum llm_figure figure,
                           char text[LLM_FIELD_NAME_SIZE]);

/* `now_ns` is the Unix time that the outcome's durations count from, `elapsed_ns` ago. */
void llm_put_budget(struct buf *fields, enum llm_api api, struct span budget,
                    const struct weir_outcome *outcome, uint64_t now_ns, uint64_t elapsed_ns);
