/* What the client of a language model is told of a decision, in that API's own shape. */
#pragma once

#include "policy/decision.h"

/* Appends the API's budget fields. Where `response`, which may be NULL, tells of the same budget, the one
 * with less left stands: ours is left out, or the response's is marked not to be passed on. */
void llm_answer_put_budgets(struct buf *out, const struct decision *decision,
                            const struct http_head *response, struct weir_time now);

/* Writes one of the gateway's problems again, as the API's error. */
void llm_answer_put_error(struct buf out[2], const struct decision *decision, unsigned status,
                          struct span fields, struct span problem);
