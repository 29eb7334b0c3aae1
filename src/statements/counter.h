/* Sums finished requests into the rows of statements, in memory. For one thread at a time. */
#pragma once

#include "statements/calendar.h"
#include "statements/sums.h"

enum {
    STATEMENT_ROWS_MOST = 1 << 20,
    /* The names of models that have no price of their own, in a day. */
    STATEMENT_MODELS_MOST = 1000,
    STATEMENT_TENANTS_MODELS_MOST = 50, /* that one account, or one caller without any, is the first to use */
};

/* Which row a request counts in. The texts may hold any bytes. */
struct statement_entry {
    uint32_t day;
    struct span account, caller, model;
    uint64_t caller_hash; /* any hash that the caller always has, if nobody can choose its name; else 0 */
    bool model_is_priced; /* by its whole name, which the operator therefore chose */
    bool has_tokens;
};

/* All zeroes is a fresh one. */
struct statement_counter {
    struct sums sums; /* by a row's name and the day of the month */

    struct buf name;
    uint32_t day; /* of the latest entry */
    struct month_day date;

    uint32_t models_day;
    struct sums models;
    uint8_t models_brought[4096]; /* by a hash of the tenant */
};

void statement_counter_fini(struct statement_counter *counter);

/* The counts to add the request to, until the next call; or NULL if there is no room. It replaces the entry's
 * model with OTHER_MODELS if that gets no row of its own. */
struct statement_counts *statement_counter_open(struct statement_counter *counter,
                                                struct statement_entry *entry);
