/* A key as the JSON that keys/ops.h describes. It is written as text, which for a long list is ten times
 * as fast as building objects. */
#pragma once

#include "keys/key.h"

/* On one line. */
void key_json_put(struct buf *out, const struct key *key, uint64_t now_s);
