/* The Link field (RFC 8288), read in place. */
#pragma once

#include "base/span.h"

struct link {
    struct span target; /* between the angle brackets; may be relative */
    struct span parameters;
    struct span relations; /* the first `rel` parameter, unquoted */
};

/* Takes the next link from `rest`. False at the end, or where the text is no link. */
bool link_next(struct span *rest, struct link *link);

bool link_has_relation(const struct link *link, struct span relation);
