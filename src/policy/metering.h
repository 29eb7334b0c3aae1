/* Charges a request to a language model in tokens and money: it reserves the most that the request allows
 * itself, and settles that to what the answer says. */
#pragma once

#include "llm/prompt.h"

struct metering {
    struct prompt prompt;
    const struct price *price; /* NULL if the model has none */
    struct tokens tokens;      /* what is reserved; later, what was settled */
    bool is_settled;
    uint64_t costs[WEIR_MAX_CHARGES];     /* the plan's, while it reads the budgets */
    uint64_t unsettled[WEIR_MAX_CHARGES]; /* as in struct budget_query */
    struct full_wait {
        uint64_t wait_ns, reset_ns;
    } full_waits[WEIR_MAX_CHARGES]; /* as the budgets gave them, for a charge that is CHARGE_HELD_UP */
};

/* Returns NULL, or why the request cannot be metered. `body` is empty if it could not be read. */
const char *metering_init(struct metering *metering, const struct config *config, const struct llm *llm,
                          const struct http_head *request, struct span body, struct buf *scratch);

/* What a limit of that unit is charged. */
static inline uint64_t metering_cost(const struct metering *metering, enum limit_unit unit)
{
    return tokens_in_unit(&metering->tokens, metering->price, unit);
}

/* For a request that names no maximum: its reservation in a budget with that much left. It is never less than
 * the prompt and one token of output. */
uint64_t metering_cost_within(const struct metering *metering, enum limit_unit unit, uint64_t remaining);
