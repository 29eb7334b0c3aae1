/* What is known of each line of a job, by its id: across runs in RESULTS.state, and within one in a table.
 *
 * The state file, version 2, is the line "weir job state 2\n", 15 zero bytes and a salt of 32, and then a
 * `struct mark` for each change, in little-endian order. A later mark of an id replaces an earlier one. */
#pragma once

#include "base/buf.h"
#include "base/digest.h"
#include "cli/fetch/row_table.h"

/* Stored, so the numbers stay. */
enum sending {
    SENDING_NONE,       /* it was not sent, or did not run */
    SENDING_REPEATABLE, /* by its method, or a key of its own */
    SENDING_KEYED,      /* under the key from job_state_key */
    SENDING_ONCE,       /* it may have run, and must not run twice */
    SENDING_SOON,       /* only in the file: see job_state_reserve */
};

/* A line as the state knows it, by salted hashes. */
struct mark {
    uint64_t id;
    uint64_t request;        /* its method, URL after the base, and body */
    uint64_t headers;        /* its own */
    uint32_t line;           /* its number if it has no id; or 0 */
    uint32_t defaults, boot; /* of the run that made the mark */
    uint8_t is_write, sending;
    uint8_t zeroes[2];
};

struct state_row {
    uint64_t id;
    uint32_t request, headers : 24; /* some bits of each */
    unsigned sending : 2;
    unsigned changed : 1; /* the request is not the one that was marked */
    unsigned amended : 1; /* its headers or the base are not */
    unsigned finished : 1;
};

struct job_state {
    struct buf path; /* empty when nothing is kept */
    int fd;
    struct digest salt;
    uint64_t seed;
    struct row_table rows;
    struct buf unsaved;
    uint32_t defaults;  /* a hash of the base and of the command line's headers; its owner sets it */
    uint32_t boot;      /* a hash of the boot's id; 0 if it is unknown */
    uint64_t recalled;  /* marks */
    bool any_changed;   /* some row was, by some mark */
    bool any_unmatched; /* some mark of a write that was sent differs from its row, or has none */
};

/* Makes the table, for that many lines at most. Whatever it returns, call job_state_fini. */
bool job_state_init(struct job_state *state, uint64_t lines, struct error *error);
void job_state_fini(struct job_state *state);

/* Opens and locks the state file of `results`. It starts afresh if there are none, or is new: `lost` tells
 * that there are results all the same. Call it before any hashing. */
bool job_state_open(struct job_state *state, const char *results, bool *lost, struct error *error);

uint64_t job_state_hash(const struct job_state *state, struct span bytes, uint64_t so_far);

/* Applies the marks of earlier runs to the rows. */
bool job_state_recall(struct job_state *state, struct error *error);

/* Shows those marks in their order, numbered from 0. None has SENDING_SOON. */
bool job_state_each_mark(struct job_state *state,
                         void (*visit)(void *context, const struct mark *mark, uint64_t number),
                         void *context, struct error *error);

/* A mark must be saved before its request leaves. Then it outlasts the process, but only a `durable` save
 * outlasts a power cut. */
void job_state_mark(struct job_state *state, const struct mark *mark);
bool job_state_save(struct job_state *state, bool durable, struct error *error);

/* Marks a line as about to be sent once. A later run reads that as SENDING_NONE, unless the machine has
 * restarted and may have lost the line's next mark: then as SENDING_ONCE. So if this is saved durably, that
 * one need not be. It needs a `boot`. */
void job_state_reserve(struct job_state *state, struct mark mark);

/* Makes the names of the state file and the results durable. */
bool job_state_sync_folder(struct job_state *state, struct error *error);

/* The same in every run of this job, and in no other job. */
struct digest job_state_key(const struct job_state *state, const struct mark *mark);

/* Of a line that has not been sent. */
static inline struct state_row state_row_of(const struct mark *mark)
{
    return (struct state_row){mark->id, .request = (uint32_t)mark->request,
                              .headers = mark->headers & 0xffffff};
}

static inline bool state_row_has_request(const struct state_row *row, const struct mark *mark)
{
    return row->id && row->request == state_row_of(mark).request;
}

static inline bool state_row_has_headers(const struct state_row *row, const struct mark *mark)
{
    return row->headers == state_row_of(mark).headers;
}

static inline bool mark_is_sent_write(const struct mark *mark)
{
    return mark->is_write && mark->sending != SENDING_NONE;
}
