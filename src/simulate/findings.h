/* What a log could not show of a configuration, in words. */
#pragma once

#include "simulate/simulation.h"

/* Appends why the log could not exercise a limit, or only in part. False, with nothing added, if it did. */
bool findings_explain_limit(struct buf *out, const struct simulation *simulation,
                            const struct limit_row *row);

/* Appends what else a reader should know, as lines that each end with a newline. */
void findings_add_notes(struct buf *out, const struct simulation *simulation);
