/* A recorded request, made ready to count. Its caller, endpoint and call site are known by hashes, and their
 * names are spelled out only when one is new. */
#pragma once

#include "base/buf.h"
#include "policy/redact.h"
#include "usage/recorder.h"

struct hashed_event {
    const struct packed_event *packed;
    struct redactor *redactor;
    struct span texts[EVENT_TEXTS];
    const char *amounts; /* read with event_amounts */
    uint64_t caller;     /* see caller_hash */
    uint64_t endpoint, call_site, path, address, limit;
    bool has_id; /* the endpoint stands for many paths */
};

/* Caches the endpoints of recent paths. Start it with a random seed, a redactor, and zeroes. */
struct event_hasher {
    uint64_t seed;
    struct buf scratch;
    struct recent_path {
        uint64_t path, endpoint;
        bool has_id;
    } recent[128];
    struct redactor redactor;
};

/* Overwrites any secret in the event's call site, subject and model. */
void hashed_event_init(struct hashed_event *event, struct packed_event *packed, struct event_hasher *hasher);

static inline struct usage_amounts event_amounts(const struct hashed_event *event)
{
    struct usage_amounts amounts = {0};
    if (event->packed->has_amounts)
        memcpy(&amounts, event->amounts, sizeof amounts);
    return amounts;
}

/* What the logs alone need. */
struct logged_texts {
    struct span tier, traceparent, replay;
};

static inline struct logged_texts event_logged_texts(const struct hashed_event *event)
{
    const struct packed_event *packed = event->packed;
    const char *tier = event->amounts + (packed->has_amounts ? sizeof(struct usage_amounts) : 0);
    const char *traceparent = tier + packed->tier_len;
    return (struct logged_texts){{tier, packed->tier_len},
                                 {traceparent, packed->traceparent_len},
                                 {traceparent + packed->traceparent_len, packed->replay_len}};
}

/* Each adds printable text that holds no secret. */
void event_add_caller(struct buf *out, const struct hashed_event *event);
void event_add_endpoint(struct buf *out, const struct hashed_event *event);
void event_add_path(struct buf *out, const struct hashed_event *event);
void event_add_call_site(struct buf *out, const struct hashed_event *event);
void event_add_address(struct buf *out, const struct hashed_event *event);
void event_add_network(struct buf *out, const struct hashed_event *event); /* as a subject: ip:192.0.2.1 */
void event_add_account(struct buf *out, const struct hashed_event *event);
void event_add_limit(struct buf *out, const struct hashed_event *event);
void event_add_model(struct buf *out, const struct hashed_event *event);

typedef void event_namer(struct buf *out, const struct hashed_event *event);

/* What a caller's name is stored under: never 0, and the same in every process. */
uint64_t caller_hash(struct span name, bool is_key);

static inline bool caller_is_key(uint64_t caller)
{
    return caller & 1;
}

/* One hash from two, in which their order matters. */
static inline uint64_t hash_pair(uint64_t a, uint64_t b)
{
    a = (a ^ (a >> 32)) * 0x9e3779b97f4a7c15U + b;
    return (a ^ (a >> 29)) * 0xbf58476d1ce4e5b9U;
}
