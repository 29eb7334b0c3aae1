/* Who spent a budget, over its limit's own period. */
#pragma once

#include "admin/api_request.h"
#include "admin/verdict.h"

/* A `Spenders`, or NULL with the request's error. `week` is the caller's, with all lists. A holder is told of
 * its own requests alone. It blocks. */
json_t *spenders_json(struct api_request *request, const struct usage_query *query,
                      const struct usage_sum *week, const struct reading *reading);
