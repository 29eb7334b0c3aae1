/* The body of POST /v1/decide, and of its answer: a question or an array of them, and as many verdicts. */
#pragma once

#include "policy/plan.h"

enum {
    QUESTIONS_MAX = 1000,
    QUESTIONS_MAX_BODY = 256 * 1024,
    QUESTION_NAME_MAX = 255, /* bytes in a subject or an account, as written */
    QUESTION_SUBJECT_SIZE = sizeof SUBJECT_PREFIX + QUESTION_NAME_MAX,
};

struct question {
    struct span subject, account; /* views of the body, for json_unescape */
    const struct tier *tier;
    uint64_t cost;
};

/* Appends each question of `body` to `questions`, as to an array of struct question. One mistake fails them
 * all. */
bool questions_parse(struct buf *questions, bool *is_batch, struct span body, const struct config *config,
                     struct buf *scratch, struct error *error);

/* The verdict for a subject in a suspended account. */
#define VERDICT_SUSPENDED                                                                                    \
    "{\"allowed\":false,\"limit\":null,\"remaining\":null,\"reset\":null,\"window\":null,\"retry_after\":"   \
    "null,\"suspended\":true}"

/* Appends the JSON object that answers a question. `shown` is from answer_shown. */
void question_put_verdict(struct buf *out, const struct plan *plan, int shown,
                          const struct weir_verdict *verdict, struct weir_time decided_at);
