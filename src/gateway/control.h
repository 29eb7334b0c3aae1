/* The socket in data_dir through which commands reach the gateway that holds that folder, and hear how it
 * went. It works with `admin: off`, and only the folder's owner can get at it. */
#pragma once

#include "base/error.h"

struct endpoint;
struct server;
struct tier;

/* A failure is logged: SIGHUP still works. */
void control_open(struct server *server);
void control_close(struct server *server);

enum control_result { CONTROL_DONE, CONTROL_REFUSED, CONTROL_UNREACHABLE };

/* From another process. It blocks until the reload is in force or has failed. */
enum control_result control_reload(const char *data_dir, struct error *error);

/* CONTROL_REFUSED if a gateway runs, and has no tier of that name. */
enum control_result control_find_tier(const char *data_dir, const struct tier *tier, struct error *error);

/* Sets `endpoint` to a running gateway's admin address. CONTROL_REFUSED if it has none. */
enum control_result control_find_admin(const char *data_dir, struct endpoint *endpoint);

/* Waits up to 2 s for a gateway, if one runs, to catch up with the stored keys. One that takes longer makes
 * its requests wait instead: see `lag_ms` in keys/key_store.h. */
void control_refresh_keys(const char *data_dir);

/* Waits up to 5 s for a gateway, if one runs, to put the stored bans in force. */
void control_refresh_bans(const char *data_dir);

/* Waits up to a minute for a gateway to store what it has only in memory. */
enum control_result control_save(const char *data_dir, struct error *error);
