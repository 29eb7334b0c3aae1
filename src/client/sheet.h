/* The layout of the ledger's file. */
#pragma once

#include <stdatomic.h>

#include "base/hash.h"
#include "client/pacer.h"

/* Any change to struct pacer or struct sheet takes a new version, so that releases never share a file. */
#define SHEET_NAME "budgets.v2"

enum { SHEET_PACERS = 256 };

struct stamp {
    char format[16];
    uint64_t size;
    char boot[40]; /* monotonic times mean nothing after a reboot */
};

struct sheet {
    struct stamp stamp;
    atomic_uint lock; /* odd while it is held */
    uint64_t salt;
    struct sheet_entry {
        uint64_t owner; /* a salted hash of its identity */
        uint64_t used_ns;
        uint64_t checksum; /* of the pacer's bytes in use, seeded with its owner */
    } index[SHEET_PACERS];
    struct pacer pacers[SHEET_PACERS];
};

static inline struct span sheet_bytes_in_use(const struct pacer *pacer)
{
    return (struct span){(const char *)pacer,
                         offsetof(struct pacer, gauges) +
                             MIN(pacer->gauge_count, MOST_GAUGES) * sizeof(struct gauge)};
}
