/* Who spent a budget, over its limit's own period. */
#pragma once

#include "admin/job.h"
#include "admin/verdict.h"

/* A `Spenders`, or NULL with the job's error. `week` is the caller's, with all lists. A holder is told of
 * its own requests alone. It blocks. */
json_t *spenders_json(struct job *job, const struct usage_query *query, const struct usage_sum *week,
                      const struct reading *reading);
