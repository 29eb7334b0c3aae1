/* One attempt, carried by libcurl. */
#pragma once

#include "client/session.h"

/* Hands the job to its session's multi handle. */
CURLcode transfer_begin(struct job *job);

/* Takes it back, if it is there. Afterwards `action` is decided if the head of a response arrived. */
void transfer_end(struct job *job);

/* For how long no byte has moved either way, given the time that has passed since the last call. */
uint64_t transfer_still_ns(struct job *job, uint64_t passed_ns);

/* Frees the handles that the session kept for reuse. */
void transfer_free_spares(struct session *session);
