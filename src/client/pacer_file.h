/* The layout of the table's file. */
#pragma once

#include <stdatomic.h>

#include "client/pacer.h"

/* Any change to these structs or to struct pacer takes a new version, so that releases never share a file. */
#define PACER_FILE_NAME "budgets.v3"

enum { PACER_FILE_SLOTS = 256, ORIGIN_LABEL_SIZE = 128, BOOT_ID_SIZE = 40 };

struct stamp {
    char format[16];
    uint64_t size;
};

struct pacer_record {
    char origin[ORIGIN_LABEL_SIZE];
    char boot[BOOT_ID_SIZE]; /* monotonic times mean nothing after a reboot */
    struct pacer pacer;
};

struct pacer_file {
    struct stamp stamp;
    atomic_uint lock; /* odd while it is held */
    uint64_t salt;
    struct pacer_file_entry {
        uint64_t owner;   /* a salted hash of its identity */
        uint64_t keep_ns; /* the Unix time of its last use, or later while it has something spent or paused */
        uint64_t checksum; /* of the record's bytes in use, seeded with its owner */
    } index[PACER_FILE_SLOTS];
    struct pacer_record records[PACER_FILE_SLOTS];
};
