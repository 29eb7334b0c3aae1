/* Runs a job: sends each line that has no result yet, and writes each result as it arrives. */
#pragma once

#include "cli/fetch/batch.h"
#include "cli/fetch/source.h"

/* `results` is a path, or "-". Returns the exit status, which covers the results of earlier runs too. */
int bulk_run(const struct batch_plan *plan, struct source *source, const char *results);
