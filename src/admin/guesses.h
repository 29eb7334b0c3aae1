/* Limits guesses at the admin token and the decisions token.
 *
 * To refuse only wrong tokens would limit nothing, since the right one would still stand out at any speed. To
 * refuse them all would let a stranger lock the operator out. So an address that has guessed too fast waits
 * its turn for every answer, right or wrong, and each wrong one lengthens the wait. A token too long
 * to guess needs none of this, and passes at once. */
#pragma once

#include "proxy/exchange.h"

struct token_attempt {
    const char *setting; /* "admin_token", for the log */
    size_t offered_len;  /* 0 if the request had no token, which is no guess */
    bool is_right;
    struct span fields; /* for a refusal, and its reason; both last */
    const char *detail;
    void (*passed)(struct exchange *exchange);
};

/* Calls `passed`, now or within two seconds, or answers 401 or 429. For any loop. */
void guesses_judge(struct exchange *exchange, const struct token_attempt *attempt);
