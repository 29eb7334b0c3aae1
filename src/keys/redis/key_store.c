#include "keys/redis/key_store.h"

#include <uv.h>

#include "base/clock.h"
#include "keys/redis/writes.h"
#include "keys/row.h"

/* Gateways ask for changes every 100 ms, so their requests wait only if a round trip takes half of this. */
enum { LAG_MS = 250 };

static struct redis_keyspace *keyspace_of(struct key_store *store)
{
    return redis_keys_of(store)->keyspace;
}

static bool read_date(void *edited_us, const struct key *key)
{
    *(uint64_t *)edited_us = key->edited_us;
    return true;
}

/* Waits for LAG_MS, and checks that the store still has the change. By then the gateways have read it, and
 * would write it back after a failover. */
static enum key_result wait_for_gateways(struct key_store *store, uint64_t id, uint64_t edited_us,
                                         struct error *error)
{
    uv_sleep(LAG_MS);
    uint64_t stored_us = 0;
    const enum key_result result =
        redis_keys_get(store, id, (struct key_visitor){read_date, &stored_us}, error);
    if (result == KEY_OK && stored_us >= edited_us)
        return KEY_OK;
    return key_error(KEY_FAILED, error,
                     "the store took the change, but may not have kept it; make it again: %s",
                     result == KEY_FAILED ? error->text : "it has gone back to an earlier state");
}

static enum key_result add(struct key_store *store, const struct key_batch *batch, size_t *taken,
                           struct error *error)
{
    const enum key_result result = redis_keys_add(keyspace_of(store), batch, taken, error);
    /* A gateway reads its own new key before it answers, and the others ask about one that they are shown. A
     * command has to wait, or a failover could lose the key before any gateway had a copy. */
    const bool in_gateway = redis_keys_of(store)->copy.sql;
    if (result != KEY_OK || (batch->generated && in_gateway) || !batch->count)
        return result;
    struct key first;
    batch->fetch(batch->context, 0, &first);
    return wait_for_gateways(store, first.id, 0, error);
}

struct dated_edit {
    struct key_editor editor;
    uint64_t edited_us;
};

static enum key_result edit_and_date(void *context, struct key *key, struct error *error)
{
    struct dated_edit *edit = context;
    edit->edited_us = key->edited_us = MAX(clock_wall_ns() / NS_PER_US, key->edited_us + 1);
    return edit->editor.edit(edit->editor.context, key, error);
}

static enum key_result update(struct key_store *store, uint64_t id, struct key_editor editor,
                              struct error *error)
{
    struct dated_edit edit = {.editor = editor};
    const enum key_result result = redis_keys_update(
        keyspace_of(store), id, (struct key_editor){edit_and_date, &edit}, &(uint64_t){0}, error);
    return result == KEY_OK ? wait_for_gateways(store, id, edit.edited_us, error) : result;
}

/* Visits the first `left` keys, backwards. Returns how many of them were not accepted. */
static uint64_t scan_copy(const struct key_copy *copy, uint64_t left, struct key_visitor visitor)
{
    struct key key;
    for (left = MIN(left, key_copy_count(copy)); left; left--)
        if (key_row_get(key_copy_rows(copy)[left - 1], &key) && !visitor.visit(visitor.context, &key))
            break;
    return left;
}

static bool scan_store(struct key_store *store, uint64_t *cursor, struct key_visitor visitor,
                       struct error *error)
{
    bool ok = true, wanted = true;
    do {
        redisReply *reply =
            key_script_rows(keyspace_of(store), 0, *cursor ? *cursor : INT64_MAX, KEY_CHUNK, error);
        if (!reply)
            return false;
        const redisReply *rows = redis_at(reply, 1);
        *cursor = redis_u64(redis_at(reply, 0));
        for (size_t i = redis_count(rows); wanted && i-- > 0;) {
            struct key key;
            ok = key_script_read_row(redis_span(redis_at(rows, i)), &key, error);
            wanted = ok && visitor.visit(visitor.context, &key);
            if (wanted)
                --*cursor;
        }
        freeReplyObject(reply);
    } while (*cursor && wanted);
    return ok;
}

/* A cursor is a serial, in the copy as in the store. */
static bool scan(struct key_store *store, uint64_t *cursor, struct key_visitor visitor, struct error *error)
{
    struct redis_keys *keys = redis_keys_of(store);
    lock_take(&keys->lock);
    const bool in_step = keys->in_step;
    if (in_step)
        *cursor = scan_copy(&keys->copy, *cursor ? *cursor : UINT64_MAX, visitor);
    lock_release(&keys->lock);
    return in_step || scan_store(store, cursor, visitor, error);
}

static bool count_keys(struct key_store *store, uint64_t *count, struct error *error)
{
    redisReply *reply = key_script_rows(keyspace_of(store), 0, INT64_MAX, 1, error);
    if (!reply)
        return false;
    *count = redis_u64(redis_at(reply, 0));
    freeReplyObject(reply);
    return true;
}

void redis_keys_init(struct redis_keys *keys, struct redis_keyspace *keyspace)
{
    *keys = (struct redis_keys){{add, update, redis_keys_get, redis_keys_identify, scan, redis_keys_changes,
                                 count_keys, .lag_ms = LAG_MS},
                                keyspace,
                                .lock = LOCK_INIT(LOCK_KEY_COPY)};
}

void redis_keys_fini(struct redis_keys *keys)
{
    if (keys->in_step)
        key_copy_note_stop(&keys->copy);
    key_copy_fini(&keys->copy);
    lock_fini(&keys->lock);
}
