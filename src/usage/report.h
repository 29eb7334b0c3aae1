/* Reads usage back, up to the last request recorded. The JSON is as admin/openapi.json describes it.
 *
 * Every call blocks, and is safe from any thread. A result is the caller's to release, and NULL after an
 * error. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "usage/query.h"

struct limits;

/* Those that a `Usage` shows. */
#define USAGE_REPORT_LISTS (~(TOP_BIT(TOP_NEAREST) | TOP_BIT(TOP_BUDGETS) | TOP_BIT(TOP_SPENDING)))

/* A `Usage`. */
json_t *usage_report(struct usage *usage, const struct usage_query *query, struct error *error);

/* A string in RFC 3339. */
json_t *json_time(uint64_t wall_ns);

/* Adds the fields of `Counts` to `object`, and returns it. */
json_t *usage_with_counts(json_t *object, const struct counts *counts);

/* A `LimitCount`, from an item of TOP_LIMITS. */
json_t *usage_limit_count_json(const struct item *item);

/* Adds this process's counters, in Prometheus's text format. It does not call the store. */
void usage_metrics(struct usage *usage, const struct limits *in_force, struct buf *out);

/* As usage_report, from a sum with all of its lists. */
json_t *usage_sum_report(const struct usage_sum *sum, struct error *error);
