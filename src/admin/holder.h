/* What a key's holder sees under /_weir/ on the gateway's port. For any worker's loop. */
#pragma once

#include "admin/admin.h"
#include "policy/caller.h"

#define HOLDER_PREFIX "/_weir"
#define HOLDER_USAGE_PATH HOLDER_PREFIX "/usage"
#define HOLDER_STATEMENT_PATH HOLDER_PREFIX "/statement"

/* What keeps one holder's reports from crowding out another's. NULL without memory. */
struct holders *holders_new(void);
void holders_free(struct holders *holders);

/* Answers a request for HOLDER_PREFIX or below with the page or one of its files, which need no key.
 * False, with nothing sent, if there is no such file. */
bool holder_serve_page(struct exchange *exchange);

/* Answers with an `OwnUsage` or a statement, as the path says, and `fields`. `policy` and `principal` must
 * last as long as the exchange. */
void holder_serve_usage(struct admin *admin, struct exchange *exchange, const struct policy *policy,
                        const struct principal *principal, struct span fields);
