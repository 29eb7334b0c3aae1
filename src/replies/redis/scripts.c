#include "replies/redis/scripts.h"

#include <openssl/crypto.h>
#include <stdio.h>

#include "base/clock.h"
#include "db/redis/scan.h"
#include "limiter/codec.h"

_Static_assert(RECORD_LOST == 1 && RECORD_SAVED == 2 && RECORD_TOO_LARGE == 3 && RECORD_RUNNING == 4 &&
                   RECORD_TAKEN == 1 && RECORD_CALLER_FULL == 2 && RECORD_STORE_FULL == 3 &&
                   RECORD_FAILED == 4 && RECORD_DUPLICATE == 5 && RECORD_NO_MEMORY == 6,
               "lib/record.lua has these numbers too");

extern const char replies_claim_lua[], replies_conclude_lua[], replies_delete_expired_lua[],
    replies_find_expired_lua[], replies_read_lua[], replies_recall_lua[], replies_renew_lua[],
    replies_retract_lua[];

#define STEP_DOUBTED_NS (86400 * NS_PER_S) /* as long as records are kept by default */

enum { SWEEP_MOST = 256 };

/* In the reply to find_expired.lua. */
enum { REFUNDED, STORED_BYTES, UNVERIFIED_BYTES, FIRST_EXPIRED };

/* In the reply to a recall or a claim. A granted claim has at most the result and REPLY_ROOM, and one
 * that found no room has WAIT_MS. */
enum {
    RESULT,
    STATE,
    REQUEST,
    BODY,
    STATUS,
    FIELDS,
    REPLY,
    TRAILERS,
    FINGERPRINT,
    ENTRY, /* these three are only from read.lua */
    LOT,
    LEFT_MS,
    REPLY_ROOM = 1,
    WAIT_MS = 1
};

static void add_record_key(struct redis_args *args, const char *prefix, const struct digest *id)
{
    char name[sizeof "{records}:" + 2 * sizeof *id];
    hex_format(put_span(name, SPAN("{records}:")), id->bytes, DIGEST_SIZE);
    redis_args_add_key(args, prefix, name);
}

/* The first `bytes` of a digest in hexadecimal, or an empty argument. */
static void add_start(struct redis_args *args, const struct digest *digest, size_t bytes)
{
    char text[2 * DIGEST_SIZE + 1];
    hex_format(text, digest->bytes, bytes);
    redis_args_add(args, span_of(text));
}

/* What lib/record.lua reads. */
static void add_common(struct redis_args *args, const char *prefix, const struct record_query *query,
                       uint64_t now_ms)
{
    enum { BODY_BYTES = 8 };
    add_record_key(args, prefix, &query->id);
    redis_args_add_key(args, prefix, "{records}:sizes");
    redis_args_add_key(args, prefix, "{records}:ledger");
    redis_args_add_key(args, prefix, "{records}:signatures");
    add_record_key(args, prefix, &query->alias.id);
    redis_args_add_key(args, prefix, "{records}:due");
    redis_args_add_key(args, prefix, "{records}:lots");
    redis_args_add_u64(args, now_ms);
    redis_args_add_u64(args, query->token);
    add_start(args, &query->signature, record_has_signature(query) ? RECORD_SIGNATURE_BYTES : 0);
    add_start(args, &query->mine.body.digest, query->mine.body.whole ? BODY_BYTES : 0);
}

static void add_caps(struct redis_args *args, const struct record_query *query)
{
    redis_args_add_u64(args, query->occupant);
    redis_args_add_u64(args, query->caller);
    redis_args_add_u64(args, query->caps.max_caller_bytes);
    redis_args_add_u64(args, query->caps.max_total_bytes);
    redis_args_add_u64(args, RECORD_OVERHEAD_BYTES);
}

/* An empty argument for a body of which nothing is known. */
static void add_body(struct redis_args *args, const struct body_fingerprint *body)
{
    if (body->len || body->whole) {
        codec_put(&args->bytes, body->len);
        codec_put(&args->bytes, body->whole);
        buf_add(&args->bytes, digest_span(&body->digest));
    }
    redis_args_end(args);
}

static void add_ending(struct redis_args *args, const struct record *record)
{
    redis_args_add_u64(args, record->state);
    add_body(args, &record->body);
    redis_args_add_u64(args, record->status);
    if (record->state != RECORD_SAVED)
        return;
    redis_args_add(args, buf_span(&record->fields));
    redis_args_add(args, buf_span(&record->reply));
    redis_args_add(args, buf_span(&record->trailers));
}

const char *record_script_prepare(enum record_step step, const char *prefix, const struct record_query *query,
                                  struct redis_args *args)
{
    add_common(args, prefix, query, clock_wall_ns() / NS_PER_MS);
    switch (step) {
    case RECORD_CLAIM:
        redis_args_add(args, digest_span(&query->alias.request));
        redis_args_add_u64(args, RECORDS_PER_SIGNATURE);
        add_caps(args, query);
        redis_args_add_u64(args, divide_up(query->caps.keep_ns, NS_PER_MS));
        redis_args_add(args, digest_span(&query->mine.request));
        redis_args_add(args, request_fingerprint_span(&query->mine.fingerprint));
        return replies_claim_lua;
    case RECORD_RENEW:
        add_body(args, &query->noted);
        return replies_renew_lua;
    case RECORD_CONCLUDE:
        redis_args_add(args, request_fingerprint_span(&query->mine.fingerprint));
        add_caps(args, query);
        add_ending(args, &query->mine);
        return replies_conclude_lua;
    case RECORD_RETRACT:
        return replies_retract_lua;
    default:
        redis_args_add(args, digest_span(&query->alias.request));
        redis_args_add_u64(args, RECORDS_PER_SIGNATURE);
        return replies_recall_lua;
    }
}

static bool delete_expired(struct redis_keyspace *keyspace, const redisReply *found, uint64_t now_ms)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace->prefix, "{records}:due");
    for (size_t i = FIRST_EXPIRED; i < redis_count(found); i++) {
        char name[sizeof "{records}:" + 2 * sizeof(struct digest)];
        snprintf(name, sizeof name, "{records}:%.*s", SPAN_ARG(redis_span(redis_at(found, i))));
        redis_args_add_key(&args, keyspace->prefix, name);
    }
    redis_args_add_u64(&args, now_ms);
    return redis_keyspace_run_u64(keyspace, replies_delete_expired_lua, &args, &(uint64_t){0},
                                  &(struct error){""});
}

bool record_script_sweep(struct redis_keyspace *keyspace, struct record_store *store)
{
    const uint64_t now_ms = clock_expiry_ns(STEP_DOUBTED_NS) / NS_PER_MS;
    struct redis_args args = {0};
    add_common(&args, keyspace->prefix, &(struct record_query){0}, now_ms);
    redis_args_add_u64(&args, SWEEP_MOST);

    redisReply *found = redis_keyspace_run(keyspace, replies_find_expired_lua, &args, &(struct error){""});
    size_t swept = redis_u64(redis_at(found, REFUNDED));
    if (found) {
        store->stored_bytes = redis_u64(redis_at(found, STORED_BYTES));
        store->unverified_bytes = redis_u64(redis_at(found, UNVERIFIED_BYTES));
    }
    if (redis_count(found) > FIRST_EXPIRED)
        swept = delete_expired(keyspace, found, now_ms) ? MAX(swept, redis_count(found) - FIRST_EXPIRED) : 0;
    freeReplyObject(found);
    return swept == SWEEP_MOST;
}

static bool read_record(const redisReply *reply, struct record *found)
{
    const uint64_t state = redis_u64(redis_at(reply, STATE)), status = redis_u64(redis_at(reply, STATUS));
    if (state != RECORD_RUNNING && !record_ending_is_sound(state, status))
        return false;
    found->state = (enum record_state)state;
    found->status = (unsigned)status;
    RECORD_READ_FIELD(&found->request, redis_span(redis_at(reply, REQUEST)));
    RECORD_READ_FIELD(&found->fingerprint, redis_span(redis_at(reply, FINGERPRINT)));
    struct reader body = {.rest = redis_span(redis_at(reply, BODY))};
    found->body.len = codec_get(&body, UINT64_MAX);
    found->body.whole = codec_get(&body, 1);
    RECORD_READ_FIELD(&found->body.digest, body.rest);
    buf_add(&found->fields, redis_span(redis_at(reply, FIELDS)));
    buf_add(&found->reply, redis_span(redis_at(reply, REPLY)));
    buf_add(&found->trailers, redis_span(redis_at(reply, TRAILERS)));
    return !found->fields.failed && !found->reply.failed && !found->trailers.failed;
}

enum record_result record_script_result(const redisReply *reply, struct record_query *query)
{
    const uint64_t result = redis_u64(redis_at(reply, RESULT));
    query->found = (struct record){.state = RECORD_ABSENT};
    if (!redis_count(reply) || result > RECORD_NO_MEMORY ||
        (redis_count(reply) > REQUEST && !read_record(reply, &query->found)))
        return RECORD_FAILED;
    if (result != RECORD_OK && redis_count(reply) == WAIT_MS + 1)
        query->wait_ms = redis_u64(redis_at(reply, WAIT_MS));
    else if (redis_count(reply) == REPLY_ROOM + 1)
        query->caps.max_reply_bytes =
            MIN(query->caps.max_reply_bytes, redis_u64(redis_at(reply, REPLY_ROOM)));
    return (enum record_result)result;
}

struct reading {
    struct redis_keyspace *keyspace;
    record_visitor *visit;
    void *context;
    struct error *error;
};

/* Fills the start of a digest. Returns how many bytes that was, or 0 if it is not hexadecimal. */
static size_t parse_start(struct span hex, struct digest *digest)
{
    char text[2 * DIGEST_SIZE + 2];
    size_t len = 0;
    snprintf(text, sizeof text, "%.*s", SPAN_ARG(hex));
    if (hex.len % 2 || strspn(text, "0123456789abcdef") != hex.len)
        return 0;
    return OPENSSL_hexstr2buf_ex(digest->bytes, DIGEST_SIZE, &len, text, '\0') ? len : 0;
}

static bool read_whole_record(const redisReply *reply, struct record_query *query)
{
    struct span entry = redis_span(redis_at(reply, ENTRY)), lot = redis_span(redis_at(reply, LOT));
    uint64_t occupant = 0;
    span_to_u64(span_cut(&lot, ':'), &occupant);
    query->occupant = (uint32_t)occupant;
    query->caps.keep_ns = redis_u64(redis_at(reply, LEFT_MS)) * NS_PER_MS;
    const bool has_caller = span_to_u64(span_cut(&entry, ':'), &query->caller);
    span_cut(&entry, ':');
    span_cut(&entry, ':');
    parse_start(span_cut(&entry, ':'), &query->signature);
    return has_caller && read_record(reply, &query->mine);
}

static bool visit_names(void *context, const char *const *names, size_t count)
{
    const struct reading *reading = context;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        struct record_query query = {0};
        if (parse_start(span_of(strchr(names[i], ':') + 1), &query.id) != DIGEST_SIZE)
            continue;
        struct redis_args args = {0};
        add_common(&args, reading->keyspace->prefix, &query, clock_wall_ns() / NS_PER_MS);
        redisReply *reply = redis_keyspace_run(reading->keyspace, replies_read_lua, &args, reading->error);
        ok = reply != NULL;
        if (redis_count(reply) && !read_whole_record(reply, &query))
            ok = error_set(reading->error, "the store's record %s is damaged, or memory has run out",
                           names[i]);
        else if (redis_count(reply))
            ok = reading->visit(reading->context, &query, reading->error);
        record_drop_reply(&query.mine);
        freeReplyObject(reply);
    }
    return ok;
}

bool record_script_each(struct redis_keyspace *keyspace, record_visitor *visit, void *context,
                        struct error *error)
{
    struct reading reading = {keyspace, visit, context, error};
    return redis_keyspace_scan(keyspace, "{records}:*", visit_names, &reading, error);
}
