#include "keys/redis/writes.h"

#include <endian.h>
#include <uv.h>

#include "base/clock.h"
#include "keys/row.h"

#define WAIT_FOR_ADDER_NS (30 * NS_PER_S)
enum { BUSY_PAUSE_MS = 20, UPDATE_TRIES = 100 };

/* Adding */

struct addition {
    struct redis_keyspace *keyspace;
    const struct key_batch *batch;
    bool skips_stored;
    uint64_t token;
    uint64_t number; /* what the latest chunk gave */
};

/* 0 on failure. */
static uint64_t send_chunk(struct addition *addition, size_t first, struct error *error)
{
    const struct key_batch *batch = addition->batch;
    struct redis_args args = key_script_args(addition->keyspace);
    redis_args_add_u64(&args, addition->token);
    redis_args_add_u64(&args, first);
    redis_args_add_u64(&args, batch->count);
    redis_args_add_u64(&args, addition->skips_stored);
    for (size_t position = first; position < MIN(batch->count, first + KEY_CHUNK); position++) {
        struct key key;
        batch->fetch(batch->context, position, &key);
        key_script_add_row(&args, &key);
    }
    redisReply *reply = redis_keyspace_run(addition->keyspace, keys_add_lua, &args, error);
    const uint64_t outcome = redis_u64(redis_at(reply, 0));
    addition->number = redis_u64(redis_at(reply, 1));
    freeReplyObject(reply);
    return outcome;
}

/* Whatever this leaves, the next addition clears away. */
static void abandon(const struct addition *addition)
{
    struct error ignored;
    for (uint64_t more = 1; more;) {
        struct redis_args args = key_script_args(addition->keyspace);
        redis_args_add_u64(&args, addition->token);
        redis_keyspace_run_u64(addition->keyspace, keys_abandon_lua, &args, &more, &ignored);
    }
}

static enum key_result send_chunks(struct addition *addition, struct error *error)
{
    const uint64_t give_up_ns = clock_monotonic_ns() + WAIT_FOR_ADDER_NS;
    if (!random_fill(&addition->token, sizeof addition->token))
        return key_error(KEY_FAILED, error, "the system has no randomness to give");
    for (size_t first = 0; first < addition->batch->count;) {
        const uint64_t outcome = send_chunk(addition, first, error);
        if (outcome == KEY_ADD_DONE) {
            first += KEY_CHUNK;
        } else if (outcome == KEY_ADD_BUSY && clock_monotonic_ns() < give_up_ns) {
            uv_sleep(BUSY_PAUSE_MS);
        } else if (outcome != KEY_ADD_AGAIN) {
            if (outcome == KEY_ADD_BUSY)
                error_format(error, "another import is still adding keys; try again when it has ended");
            abandon(addition);
            return outcome == KEY_ADD_TAKEN ? KEY_CONFLICT : KEY_FAILED;
        }
    }
    return KEY_OK;
}

enum key_result redis_keys_add(struct redis_keyspace *keyspace, const struct key_batch *batch, size_t *taken,
                               struct error *error)
{
    struct addition addition = {.keyspace = keyspace, .batch = batch};
    const enum key_result result = send_chunks(&addition, error);
    *taken = addition.number;
    return result;
}

/* Transferring */

static void fetch_gathered(void *context, size_t position, struct key *key)
{
    const struct key_transfer *transfer = context;
    const struct span rows = span_take(buf_span(&transfer->rows), transfer->ends[position + 1]);
    key_row_get(span_skip(rows, transfer->ends[position]), key);
}

static bool send_gathered(struct key_transfer *transfer)
{
    const struct key_batch batch = {transfer->count, fetch_gathered, .context = transfer};
    struct addition addition = {.keyspace = transfer->keyspace, .batch = &batch, .skips_stored = true};
    transfer->failed = transfer->failed || send_chunks(&addition, transfer->error) != KEY_OK;
    transfer->added += addition.number;
    transfer->count = transfer->names = 0;
    buf_clear(&transfer->rows);
    return !transfer->failed;
}

bool key_transfer_add(void *context, const struct key *key)
{
    struct key_transfer *transfer = context;
    const size_t names = 2 + key->former_count;
    if (transfer->count == KEY_CHUNK || transfer->names + names > KEY_CHUNK_NAMES)
        send_gathered(transfer);
    if (transfer->failed)
        return false;
    key_row_put(&transfer->rows, key);
    const struct span row = span_skip(buf_span(&transfer->rows), transfer->ends[transfer->count]);
    transfer->ends[++transfer->count] = transfer->rows.len;
    transfer->names += names;
    transfer->failed = transfer->rows.failed || !key_row_get(row, &(struct key){0});
    return !transfer->failed || error_set(transfer->error, "a key to copy is damaged, or memory has run out");
}

bool key_transfer_end(struct key_transfer *transfer)
{
    const bool ok = send_gathered(transfer);
    buf_fini(&transfer->rows);
    return ok;
}

/* One key */

/* The caller frees `*row`, which the key's spans point into, whatever the result. */
static enum key_result find(struct redis_keyspace *keyspace, uint64_t id, const struct digest *digest,
                            redisReply **row, struct key *key, struct error *error)
{
    const uint64_t name = htole64(id);
    struct redis_args args = key_script_args(keyspace);
    redis_args_add(&args, digest ? digest_span(digest) : (struct span){(const char *)&name, sizeof name});
    *row = redis_keyspace_run(keyspace, keys_find_lua, &args, error);
    if (*row && (*row)->type == REDIS_REPLY_NIL)
        return KEY_NOT_FOUND;
    if (!*row || !key_script_read_row(redis_span(*row), key, error))
        return KEY_FAILED;
    if (digest || key->id == id)
        return KEY_OK;
    return key_error(KEY_FAILED, error,
                     "the store's index of keys is damaged; restore the store from a backup");
}

enum key_result redis_keys_get(struct key_store *store, uint64_t id, struct key_visitor visitor,
                               struct error *error)
{
    redisReply *row;
    struct key key;
    const enum key_result result = find(redis_keys_of(store)->keyspace, id, NULL, &row, &key, error);
    if (result == KEY_OK)
        visitor.visit(visitor.context, &key);
    freeReplyObject(row);
    return result;
}

enum key_result redis_keys_identify(struct key_store *store, const struct digest *digest, uint64_t *id,
                                    struct error *error)
{
    redisReply *row;
    struct key key;
    const enum key_result result = find(redis_keys_of(store)->keyspace, 0, digest, &row, &key, error);
    if (result == KEY_OK)
        *id = key.id;
    freeReplyObject(row);
    return result;
}

static bool is_row_of(struct span row, const struct key *key)
{
    struct buf own = {0};
    key_row_put(&own, key);
    const bool same = span_equal(buf_span(&own), row);
    buf_fini(&own);
    return same;
}

/* Leaves `*outcome` alone unless it tries to write. */
static enum key_result edit(struct redis_keyspace *keyspace, struct span row, struct key *key,
                            struct key_editor editor, uint64_t *outcome, struct error *error)
{
    const enum key_result result = editor.edit(editor.context, key, error);
    if (result != KEY_OK || is_row_of(row, key))
        return result;

    struct redis_args args = key_script_args(keyspace);
    redis_args_add(&args, row);
    key_script_add_row(&args, key);
    return redis_keyspace_run_u64(keyspace, keys_replace_lua, &args, outcome, error) ? KEY_OK : KEY_FAILED;
}

enum key_result redis_keys_update(struct redis_keyspace *keyspace, uint64_t id, struct key_editor editor,
                                  uint64_t *writes, struct error *error)
{
    for (unsigned tries = 0; tries < UPDATE_TRIES; tries++) {
        redisReply *row;
        struct key key;
        uint64_t outcome = 0;
        enum key_result result = find(keyspace, id, NULL, &row, &key, error);
        if (result == KEY_OK)
            result = edit(keyspace, redis_span(row), &key, editor, &outcome, error);
        freeReplyObject(row);
        if (outcome == KEY_REPLACED)
            ++*writes;
        if (outcome != KEY_REPLACE_STALE)
            return outcome == KEY_REPLACE_TAKEN ? KEY_CONFLICT : result;
    }
    return key_error(KEY_FAILED, error, "others keep changing this key; try again");
}
