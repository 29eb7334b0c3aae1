/* What a limit needs to know of a request, and a log may not tell. The gateway would count a request without
 * some header by its address. Doing that for a header that was merely not logged would refuse the wrong
 * callers, so such a charge is left out. */
#pragma once

#include "simulate/log/record.h"
#include "usage/replay.h"

struct gap {
    enum { GAP_NONE, GAP_DURATION, GAP_TOKENS, GAP_VALUE } kind;
    const struct per *per; /* of GAP_VALUE */
};

/* For one charge of a decision's plan. It also gives the charge its subject, if `replay` has that. */
struct gap gap_fill(struct decision *decision, size_t index, const struct log_record *record,
                    const struct replay *replay);

/* Appends what the log lacks: "header:x-user". */
void gap_describe(struct buf *out, struct gap gap);

/* Whether records like this one can show what a route's condition looks at. */
bool record_shows(const struct log_record *record, const struct condition *condition);

void variable_describe(struct buf *out, const struct variable *variable);
