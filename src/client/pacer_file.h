/* The layout of the table's file. */
#pragma once

#include <stdatomic.h>

#include "base/hash.h"
#include "client/pacer.h"

/* Any change to these structs or to struct pacer takes a new version, so that releases never share a file. */
#define PACER_FILE_NAME "budgets.v2"

enum { PACER_FILE_SLOTS = 256 };

struct stamp {
    char format[16];
    uint64_t size;
    char boot[40]; /* monotonic times mean nothing after a reboot */
};

struct pacer_file {
    struct stamp stamp;
    atomic_uint lock; /* odd while it is held */
    uint64_t salt;
    struct pacer_file_entry {
        uint64_t owner; /* a salted hash of its identity */
        uint64_t used_ns;
        uint64_t checksum; /* of the pacer's bytes in use, seeded with its owner */
    } index[PACER_FILE_SLOTS];
    struct pacer pacers[PACER_FILE_SLOTS];
};

static inline struct span pacer_file_bytes_in_use(const struct pacer *pacer)
{
    return (struct span){(const char *)pacer,
                         offsetof(struct pacer, estimates) +
                             MIN(pacer->estimate_count, MOST_ESTIMATES) * sizeof(struct estimate)};
}
