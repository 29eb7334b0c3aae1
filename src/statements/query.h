/* Which statements are wanted, and how: the same for `weir usage export`, the admin API and a key's holder.
 */
#pragma once

#include "statements/calendar.h"

/* As a user wrote them; NULL for one that is absent, which `format` never is. */
struct statement_options {
    const char *month, *from, *to, *cycle;
    const char *account, *key;
    const char *by, *top, *format;
};

enum { BY_ACCOUNT = 1, BY_KEY = 2, BY_DAY = 4, BY_MODEL = 8 };
enum { STATEMENT_TOP_MOST = 100 };

struct statement_query {
    uint32_t first_day, last_day;
    struct span account, caller; /* empty for all */
    bool has_account;            /* so an empty `account` stands for the callers without one */
    unsigned by;                 /* BY_... */
    size_t top;                  /* 0 for all lines */
    bool is_csv;
    uint64_t *requests; /* unless NULL, an export adds its requests and refusals to this */
};

/* `dashes` goes before an option's name in an error: "--" or "". The query points into `options`. */
bool statement_query_init(struct statement_query *query, const struct statement_options *options,
                          const struct statement_calendar *calendar, const char *dashes, struct error *error);
