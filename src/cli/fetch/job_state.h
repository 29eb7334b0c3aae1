/* What is known of each line of a job, by its id: across runs in RESULTS.state, and within one in a table
 * that moves to a temporary file when it is large.
 *
 * The state file, version 1, is the line "weir job state 1\n", 15 zero bytes and a salt of 32, and then a
 * mark of 16 bytes for each change: the salted hash of an id, and that of its request with a `sending` in its
 * low byte. Both are little-endian. A later mark replaces an earlier one. With SENDING_SOON, the three bytes
 * above that one are of a hash of the boot's id. */
#pragma once

#include "base/buf.h"
#include "base/digest.h"
#include "base/error.h"

/* Stored, so the numbers stay. */
enum sending {
    SENDING_NONE,       /* it was not sent, or did not run */
    SENDING_REPEATABLE, /* by its method, or a key of its own */
    SENDING_KEYED,      /* under the key from job_state_key */
    SENDING_ONCE,       /* it may have run, and must not run twice */
    SENDING_SOON,       /* only in the file: see job_state_reserve */
};

struct state_row {
    uint64_t id;      /* 0 in a free row */
    uint32_t request; /* some bits of its hash */
    uint8_t sending;
    bool changed; /* the request is not the one that was marked */
    bool finished;
};

struct job_state {
    struct buf path; /* empty when nothing is kept */
    int fd, table_fd;
    struct digest salt;
    uint64_t seed;
    struct state_row *table; /* NULL when it is in the file */
    uint64_t capacity;
    struct buf unsaved;
    uint32_t boot;    /* as in a mark; 0 if it is unknown */
    bool any_changed; /* some row was, by some mark */
    int failure;      /* the errno with which the table's file failed */
};

/* Makes the table, for that many lines at most. Whatever it returns, call job_state_fini. */
bool job_state_init(struct job_state *state, uint64_t lines, struct error *error);
void job_state_fini(struct job_state *state);

/* Opens and locks the state file of `results`. It starts afresh if there are none, or is new: `lost` tells
 * that there are results all the same. Call it before any hashing. */
bool job_state_open(struct job_state *state, const char *results, bool *lost, struct error *error);

uint64_t job_state_hash(const struct job_state *state, struct span bytes, uint64_t so_far);

/* For an id that job_state_find will soon be asked for. */
static inline void job_state_prefetch(const struct job_state *state, uint64_t id)
{
    if (state->table)
        __builtin_prefetch(&state->table[id % state->capacity]);
}

/* Returns the place for job_state_put. `row->id` is 0 if that id has no row. */
uint64_t job_state_find(struct job_state *state, uint64_t id, struct state_row *row);
void job_state_put(struct job_state *state, uint64_t place, const struct state_row *row);

/* Applies the marks of earlier runs to the rows. */
bool job_state_recall(struct job_state *state, struct error *error);

/* A mark must be saved before its request leaves. Then it outlasts the process, but only a `durable` save
 * outlasts a power cut. */
void job_state_mark(struct job_state *state, uint64_t id, uint64_t request, enum sending sending);
bool job_state_save(struct job_state *state, bool durable, struct error *error);

/* Marks a line as about to be sent once. A later run reads that as SENDING_NONE, unless the machine has
 * restarted and may have lost the line's next mark: then as SENDING_ONCE. So if this is saved durably, that
 * one need not be. It needs a `boot`. */
void job_state_reserve(struct job_state *state, uint64_t id, uint64_t request);

/* Makes the names of the state file and the results durable. */
bool job_state_sync_folder(struct job_state *state, struct error *error);

/* The same in every run of this job, and in no other job. */
struct digest job_state_key(const struct job_state *state, uint64_t id, uint64_t request);

static inline uint32_t state_row_request(uint64_t request)
{
    return (uint32_t)(request >> 32);
}
