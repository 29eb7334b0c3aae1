/* Decompresses a gzip or deflate body that arrives in pieces. */
#pragma once

#include "base/span.h"

struct inflater;

/* Deflate cannot compress further. */
enum { INFLATER_ANY_RATIO = 1032 };

/* The data may grow to 1 MiB plus `max_ratio` times its size. NULL if memory has run out. */
struct inflater *inflater_new(unsigned max_ratio);
void inflater_free(struct inflater *inflater);

/* Keeps a copy of `piece` until it has been read. */
void inflater_add(struct inflater *inflater, struct span piece);

enum inflater_status {
    INFLATER_OUTPUT,
    INFLATER_DRAINED, /* all that was added has been read */
    INFLATER_PAUSED,  /* it has given `max_total` bytes */
    INFLATER_FAILED,  /* the data is corrupt, or grows too much; or no memory */
};

/* For INFLATER_OUTPUT, sets `output` to the next bytes, which are good until the next call. */
enum inflater_status inflater_read(struct inflater *inflater, uint64_t max_total, struct span *output);

/* Once all has been read: whether the data stops before its end. */
bool inflater_is_midway(const struct inflater *inflater);
