/* Idempotency records: one for each request that must run at most once.
 *
 * A request is first recalled, which only reads. If there is no record it may claim one, and whoever gets
 * the claim must conclude it. A claim that its gateway never concludes, because it died or could not write,
 * reads as RECORD_LOST from then on. No live record is dropped to make room.
 *
 * A record's id names its caller, but a retry may seem to come from another caller. So records also have a
 * signature, which leaves the caller out. Records with one signature are duplicates of each other unless both
 * bodies are known to differ, and a duplicate is never claimed. */
#pragma once

#include <stdatomic.h>

#include "base/buf.h"
#include "base/digest.h"
#include "base/list.h"
#include "config/config.h"
#include "limiter/occupancy.h"

struct uv_handle_s;
struct uv_loop_s;

enum { RECORD_OVERHEAD_BYTES = 256 }; /* what a record counts for against the caps, besides its reply */
enum { RECORDS_PER_SIGNATURE = 16 };  /* any more count as duplicates, whatever their bodies */

enum { RECORD_SIGNATURE_BYTES = 16 }; /* that a shared store keeps */

/* These numbers are stored. */
enum record_state {
    RECORD_ABSENT = 0,    /* as a conclusion: the claim is given up, and a retry may run */
    RECORD_LOST = 1,      /* it may have run, and nobody knows how it ended */
    RECORD_SAVED = 2,     /* it ran, and this is the reply */
    RECORD_TOO_LARGE = 3, /* it ran, and only the reply's status could be kept */
    RECORD_RUNNING = 4,
};

/* As much of a request's body as has been read. All zeroes is none of it yet. */
struct body_fingerprint {
    struct digest digest;
    uint64_t len;
    bool whole;
};

/* What must be the same in a repeat, but for the body. It is stored as it lies here. A record of version 1
 * has none, and reads as zeroes. */
struct request_fingerprint {
    struct digest head;
    struct digest variant; /* of the fields that the reply depends on */
};

struct record {
    enum record_state state;
    struct digest request; /* of the method, the target and the credentials, exactly as they were sent */
    struct request_fingerprint fingerprint;
    struct body_fingerprint body;
    unsigned status;
    struct buf fields, reply, trailers; /* `reply` is its body; the others are lines of "Name: value\r\n" */
};

static inline size_t record_reply_bytes(const struct record *record)
{
    return record->fields.len + record->reply.len + record->trailers.len;
}

static inline void record_drop_reply(struct record *record)
{
    buf_fini(&record->fields);
    buf_fini(&record->reply);
    buf_fini(&record->trailers);
}

/* Whether a stored ending is one that a request can have. */
static inline bool record_ending_is_sound(uint64_t state, uint64_t status)
{
    return state == RECORD_LOST ||
           ((state == RECORD_SAVED || state == RECORD_TOO_LARGE) && status >= 200 && status <= 999);
}

enum record_result {
    RECORD_OK,          /* recalled, claimed or concluded */
    RECORD_TAKEN,       /* not claimed, as there is a record after all */
    RECORD_CALLER_FULL, /* not claimed, for its cap or its share */
    RECORD_STORE_FULL,
    RECORD_FAILED,    /* the store has logged why */
    RECORD_DUPLICATE, /* of another caller's record; `found` is absent */
    RECORD_NO_MEMORY, /* not claimed, as a shared store needs the rest of its memory for other things */
};

enum record_step {
    RECORD_RECALL,
    /* Stores `mine.request`, `mine.fingerprint` and `signature`, durably before the answer. Of all who try at
       once, one gets RECORD_OK. */
    RECORD_CLAIM,
    /* Stores `mine`, in any state but RECORD_RUNNING, durably before the answer. A reply that finds no room
       is kept as RECORD_TOO_LARGE. The claim is over whatever the result. */
    RECORD_CONCLUDE,
    /* The Redis backend takes these two by itself. */
    RECORD_RENEW,   /* a claim, and store `noted` */
    RECORD_RETRACT, /* a claim that failed, and yet may have run or be still on its way */
};

/* One request's steps, one at a time. The gateway owns it, zeroes it first, and leaves it
 * alone while a step is under way. Once claimed, it must last until its conclusion is answered. */
struct record_query {
    struct digest id;  /* of the owner and the Idempotency-Key */
    uint64_t caller;   /* whose cap it counts against; from 1 to 2^63 - 1 */
    uint32_t occupant; /* and whose share */

    /* Where else to look, if there is no record of `id`. A record there counts only if it has this `request`.
     */
    struct {
        struct digest id, request;
    } alias;

    struct digest signature;      /* zeroes for none; a conclusion stores it anew */
    struct idempotency_caps caps; /* a claim may lower `max_reply_bytes` */
    struct record mine;
    void (*answered)(struct record_query *query); /* on the client's loop, and never from within a step */

    enum record_result result;
    uint64_t wait_ms;    /* after a claim that found no room: until there is some, if nobody else takes it */
    struct record found; /* after a recall, and on RECORD_TAKEN; the gateway drops its reply */

    /* The client's. */
    struct record_client *client;
    enum record_step step;
    bool in_step, holds_claim;
    uint64_t token;
    struct list queued, claimed;
    struct body_fingerprint noted;
};

static inline bool record_has_signature(const struct record_query *query)
{
    return !digest_equal(&query->signature, &(struct digest){0});
}

static inline struct span request_fingerprint_span(const struct request_fingerprint *fingerprint)
{
    return (struct span){(const char *)fingerprint, sizeof *fingerprint};
}

/* Fills a digest or a fingerprint from its stored bytes, which may be fewer. */
#define RECORD_READ_FIELD(field, stored) put_span((char *)(field), span_take(stored, sizeof *(field)))

/* Is given a stored record as `id`, `caller`, `occupant`, `signature` and `mine`, with the time it has left
 * as `caps.keep_ns`. */
typedef bool record_visitor(void *context, const struct record_query *record, struct error *error);

/* One worker's client of the records, for use on that worker's loop alone. */
struct record_client {
    /* Makes `mine.body` known to repeats while the request runs. It is no step, and has no answer. */
    void (*note_body)(struct record_query *query);

    void (*submit)(struct record_query *query); /* does `step`, and later calls record_answer */
    struct uv_handle_s *handle; /* closing it, with `closed` as the callback, frees the client */
    void (*closed)(struct uv_handle_s *handle);
    size_t unfinished; /* steps under way, and claims not yet concluded */
    bool closing;
};

struct record_store {
    /* NULL without memory. */
    struct record_client *(*open_client)(struct record_store *store, struct uv_loop_s *loop);
    atomic_bool failing;
    _Atomic uint64_t stored_bytes, unverified_bytes; /* as of the last sweep for expired records */
};

/* Every step is answered, and none can be cancelled. */
void record_submit(struct record_client *client, struct record_query *query, enum record_step step);

/* Takes effect once every step has been answered and every claim concluded. The loop must run on until its
 * handles have closed. */
void record_client_close(struct record_client *client);

/* For a backend: ends the step with the `result` that it has set. */
void record_answer(struct record_query *query);

/* For a backend: logs the first failure, and the first write that succeeds after it. */
void record_store_report(struct record_store *store, const char *failure, bool wrote);
