/* What a client is told of a decision. Fields are appended as lines of "Name: value\r\n". */
#pragma once

#include "policy/plan.h"

/* Of a decided plan, the charge to describe: the refusal with the longest wait, or else the budget with the
 * least left. -1 if there is none to show. The functions below take this as `shown`. */
int answer_shown(const struct plan *plan);

/* The same, among the limits whose units have a bit in `units`. */
int answer_tightest(const struct plan *plan, unsigned units);

/* The Unix time of a budget's Reset, and a wait in whole seconds. Both round up. */
uint64_t answer_reset_s(const struct weir_outcome *outcome, struct weir_time decided_at);
uint64_t answer_retry_after_s(uint64_t retry_ns);

/* The X-RateLimit and IETF fields, as `headers` chooses. `elapsed_ns` is the time since the decision. */
void answer_put_budgets(struct buf *out, const struct config *config, const struct plan *plan, int shown,
                        struct weir_time decided_at, uint64_t elapsed_ns);

/* What lets a browser script read a response of the gateway's own. */
void answer_put_cors(struct buf *out, const struct config *config, const struct http_head *request);

/* What lets it read the budget fields on an upstream's response, if that allows an origin. Returns the fields
 * of the response that this replaces. */
uint64_t answer_put_exposed(struct buf *out, const struct http_head *response);

/* Retry-After with the fields of a problem, and the body of a 429 for a plan that was refused. */
void answer_put_refusal_fields(struct buf *out, uint64_t retry_after_s);
void answer_put_refusal_body(struct buf *out, const struct config *config, const struct plan *plan, int shown,
                             uint64_t retry_after_s);
