/* The operations of openapi.json. */
#pragma once

#include "admin/api_request.h"

/* keys.c */
operation api_list_keys, api_create_key, api_show_key, api_update_key, api_rotate_key, api_revoke_key,
    api_reset_key, api_search_keys, api_preview_key;

/* bans.c */
#define NOT_BANNED "this subject is not banned; /v1/bans lists those that are"
operation api_list_bans, api_lift_bans;

/* ban_waits.c */
operation api_show_ban;

/* status.c */
operation api_status;

/* ranking.c */
operation api_ranking;

/* usage.c */
#define RANGE_PARAMETERS "range, from, to"
operation api_usage, api_key_usage, api_caller_usage, api_own_usage;
