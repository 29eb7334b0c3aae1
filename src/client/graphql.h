/* What the body of a GraphQL response says of limits. Its status is 200 even when the query was refused. */
#pragma once

#include "client/quota_headers.h"

/* Adds Shopify's bucket, from `extensions.cost`, to `quotas`. Returns whether a rate limit kept the query
 * from running, and then sets `retry_after_ns` if the bucket tells it. */
bool graphql_read_limits(struct quota_headers *quotas, struct span body);
