/* Hands a response to a job's sink, its followers' and the cache. The start of a body is held back, so that a
 * connection that breaks early can be retried unseen. */
#pragma once

#include "client/session.h"

enum { HELD_BYTES = 256 << 10 };

/* These return false once no sink is left to write to. */
bool delivery_write(struct job *job, struct span piece);
bool delivery_release(struct job *job);

/* Whether every sink has taken back what it was given. */
bool delivery_rewind(struct job *job);

/* Delivers the stored response, updated by a 304 unless that is NULL, and finishes. */
void delivery_from_cache(struct job *job, const struct http_head *not_modified);

/* Ends a job and its followers. With CURLE_OK, the response is whole. Otherwise `job->error` says why. */
void delivery_finish(struct job *job, CURLcode code);
