/* The writes that earlier runs sent, and that the file no longer has under the same id. An edit may have
 * given such a write another id or number, under which it looks unsent. */
#pragma once

#include "cli/fetch/job_state.h"

struct strays {
    struct job_state *state;
    struct row_table ids, requests;
    uint32_t line; /* that of one without an id which has not failed; or 0 */
};

/* Call it after job_state_recall. Whatever it returns, call strays_fini. */
bool strays_find(struct strays *strays, struct job_state *state, const char *results, struct error *error);
void strays_fini(struct strays *strays);

/* The worse comes later. */
enum stray_kind {
    STRAY_NONE,
    STRAY_FAILED, /* its result is an error that no run retries, so its user may want it sent again */
    STRAY_SENT,
};

/* Whether a line's request is that of a stray. */
enum stray_kind strays_match(struct strays *strays, const struct mark *line);

/* False once a temporary file has failed. */
bool strays_check(const struct strays *strays, struct error *error);
