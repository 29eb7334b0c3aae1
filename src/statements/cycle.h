/* An account's billing cycles, which are the windows of a monthly quota, in the days of its statements.
 *
 * A new billing day or zone leaves the open window as it is, moves it at once if nothing is spent, or puts
 * its end off at the next request: see calendar_align. So the account's record keeps the cycle that was open
 * at the latest change, and the statements say whether there were requests. Later cycles follow from it. */
#pragma once

#include "keys/account.h"
#include "statements/export.h"

/* Where cycles are read from. Calls that take one may wait for the store. */
struct cycle_source {
    const struct config *config;
    struct key_store *keys;
    /* As statements_export, with the latest requests. */
    bool (*read)(void *context, const struct statement_query *query, export_sink *sink, void *sink_context,
                 struct error *error);
    void *context;
};

/* As day_in_zone, but a new zone moves no request into another cycle. `changed` may be NULL. */
uint32_t cycle_day(const struct billing_cycle *changed, const struct time_zone *zone, uint64_t wall_ns);

/* That of an account, or of no account if `account` is empty. */
bool cycle_read_calendar(struct statement_calendar *calendar, const struct cycle_source *source,
                         struct span account, struct error *error);

/* As account_update, and carries the open cycle over to a new billing day or zone. */
enum key_result cycle_update_account(const struct cycle_source *source, struct span account,
                                     const struct account_fields *fields, json_t **json, struct error *error);
