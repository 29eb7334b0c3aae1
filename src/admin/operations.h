/* The operations of openapi.json. */
#pragma once

#include "admin/api_request.h"

struct key_query;
struct usage_query;

/* keys.c */
operation api_list_keys, api_create_key, api_show_key, api_update_key, api_rotate_key, api_revoke_key,
    api_reset_key, api_search_keys, api_preview_key, api_import_keys;

/* As api_key_result, but a change is in force by the time that it is answered. */
json_t *api_changed(struct api_request *request, enum key_result result, json_t *json);

/* Reads the parameters of a list, and catches up with the store. False after api_fail, as is the next. */
bool api_read_query(struct api_request *request, struct key_query *query);

/* Turns {"hour": "50000/h"} into "hour=50000/h", which takes the value's place in `limits`. */
bool api_read_limits(struct api_request *request, json_t *limits, const char *texts[KEY_OVERRIDES_MOST],
                     size_t *count);

/* accounts.c and account_usage.c */
operation api_list_accounts, api_show_account, api_update_account, api_suspend_account, api_resume_account,
    api_reset_account, api_account_usage;

/* audit.c */
#define AUDIT_PARAMETERS "actor, action, target, search, from, to, limit, cursor"
operation api_list_audit;

/* bans.c */
operation api_list_bans, api_lift_bans;

/* ban_add.c */
operation api_add_bans;

/* ban_waits.c */
operation api_show_ban;

/* statements.c */
#define STATEMENT_PARAMETERS "month, from, to, cycle, by, format"
operation api_statements, api_own_statement;

/* status.c */
operation api_status;

/* ranking.c */
operation api_ranking;

/* usage.c */
#define RANGE_PARAMETERS "range, from, to"
operation api_usage, api_key_usage, api_caller_usage, api_own_usage;

/* Sets the query's times from those parameters. False after api_fail. */
bool api_read_range(struct api_request *request, struct usage_query *query);
