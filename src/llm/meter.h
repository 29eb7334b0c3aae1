/* Reads what a request took from its answer, plain or streamed, as the answer passes. */
#pragma once

#include "base/json_stream.h"
#include "llm/prompt.h"
#include "llm/shape.h"

/* The counts that a `usage` may have. Each is for the whole request so far. */
enum usage_count {
    COUNT_PROMPT,         /* OpenAI's input, with what was cached */
    COUNT_INPUT,          /* the same in Responses; Anthropic's is without */
    COUNT_CACHED,         /* part of the input */
    COUNT_WRITTEN,        /* likewise */
    COUNT_CACHE_READ,     /* Anthropic's, beside the input */
    COUNT_CACHE_WRITE,    /* likewise */
    COUNT_CACHE_WRITE_1H, /* part of that */
    COUNT_OUTPUT,
    COUNT_TOTAL,
    COUNT_KINDS
};

struct meter {
    const struct prompt *prompt;        /* NULL if only a cost is wanted */
    const struct json_watch *cost_from; /* may be NULL */
    bool is_events;
    bool has_counts;
    bool has_output;         /* a delta has come */
    bool has_counted_output; /* by a usage later than that of a message's start */
    bool hides_tokens;       /* the prompt or the stream tells of tokens that the stream does not show */
    bool has_finished;       /* the model has stopped, so the usage is about to come */
    bool has_cost;
    uint64_t cost;

    uint64_t counts[COUNT_KINDS];
    uint64_t deltas, delta_bytes; /* generated since the counts */
    struct {
        bool has_counts, has_choice, is_start;
        bool is_unique; /* it has iterations, or more deltas than a shape has room for */
        struct event_cut usage;
    } event;
    bool is_repeatable;   /* another like the last event would only add its deltas */
    struct event_cut cut; /* of the last event */
    struct event_stream events;
    struct shape shape; /* of the last event that was parsed */
    struct json_stream tokens_json, cost_json;
    uint64_t parts[COUNT_KINDS]; /* the sums over a list of iterations, while it is read */
};

/* `prompt` and `cost_from` must outlive the meter. */
void meter_init(struct meter *meter, const struct prompt *prompt, const struct json_watch *cost_from,
                bool is_events);
void meter_fini(struct meter *meter);

/* Whether the stream has a usage that its client did not ask for. */
static inline bool meter_edits(const struct meter *meter)
{
    return meter->is_events && meter->prompt && meter->prompt->for_usage.inserted.len;
}

/* Takes the answer's body, decoded. If meter_edits, they add to `edited` what the client is to get. */
void meter_add(struct meter *meter, struct span piece, struct buf *edited);
void meter_end(struct meter *meter, struct buf *edited);

/* The upstream's counts, and an estimate of whatever it has not counted. */
struct tokens meter_tokens(const struct meter *meter);

/* The same for an answer that did not end. It adds what the model may have generated unseen in `silent_ms`,
 * the time before its first output; or in `total_ms`, if it `hides_tokens`. */
struct tokens meter_tokens_when_cut(const struct meter *meter, uint64_t silent_ms, uint64_t total_ms);
