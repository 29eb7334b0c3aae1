/* Follows the keys of a shared store, and keeps a copy of each. When the store turns out to have lost what
 * was read from it, the copy is written back, so that every gateway comes to agree and no key is lost. */
#include "base/clock.h"
#include "base/log.h"
#include "keys/redis/writes.h"
#include "keys/row.h"

enum { LATEST, COUNT, PAIRS }; /* in the reply of keys_changes_lua */
enum { CLOCKS_DRIFT_ONE_IN = 100 };

struct walk {
    struct redis_keys *keys;
    struct key_visitor visitor;
    uint64_t revision; /* that has been visited whole */
    bool stopped;
    struct error *error;
};

/* Skips empty rows: a key that was added and then changed arrives after keys with higher serials. */
static void visit_rows(struct walk *walk, uint64_t first, uint64_t last)
{
    struct key key;
    for (; first <= last && !walk->stopped; first++)
        if (key_row_get(key_copy_rows(&walk->keys->copy)[first - 1], &key))
            walk->stopped = !walk->visitor.visit(walk->visitor.context, &key);
}

static bool keep_row(struct walk *walk, uint64_t serial, struct span row)
{
    LOCK_ASSERT_HELD(&walk->keys->lock);
    struct key key;
    if (!key_script_read_row(row, &key, walk->error))
        return false;
    return key_copy_set(&walk->keys->copy, serial, row) ||
           error_set(walk->error, "there is no memory for more of them");
}

/* A change is saved before the last of it is visited, so what a request has seen outlives `kill -9`. */
static bool take_change(struct walk *walk, uint64_t first, uint64_t last, uint64_t revision)
{
    bool ok = true;
    for (; ok && first <= last && !walk->stopped; first += KEY_CHUNK) {
        const uint64_t count = MIN(last - first + 1, KEY_CHUNK);
        redisReply *reply =
            key_script_rows(walk->keys->keyspace, revision, first + count - 1, count, walk->error);
        size_t kept = 0;
        while (reply && kept < count &&
               keep_row(walk, first + kept, redis_span(redis_at(redis_at(reply, 1), kept))))
            kept++;
        freeReplyObject(reply);
        ok = kept == count;
        if (first + kept > last)
            key_copy_save(&walk->keys->copy, revision);
        visit_rows(walk, first, first + kept - 1);
    }
    if (ok && !walk->stopped)
        walk->revision = revision;
    return ok;
}

static bool take_changes(struct walk *walk, const redisReply *reply)
{
    const redisReply *pairs = redis_at(reply, PAIRS);
    for (size_t i = 0; i < redis_count(pairs) && !walk->stopped; i += 2) {
        struct span serials = redis_span(redis_at(pairs, i));
        uint64_t first, last;
        if (!span_to_u64(span_cut(&serials, '-'), &first) || !span_to_u64(serials, &last) || first == 0 ||
            last > redis_u64(redis_at(reply, COUNT)))
            return error_set(walk->error, "the store's list of changed keys is damaged");
        if (!take_change(walk, first, last, redis_u64(redis_at(pairs, i + 1))))
            return false;
    }
    return true;
}

static redisReply *ask_for_changes(const struct walk *walk, uint64_t since)
{
    struct redis_args args = key_script_args(walk->keys->keyspace);
    redis_args_add_u64(&args, since);
    redis_args_add_u64(&args, KEY_CHANGES_AT_ONCE);
    return redis_keyspace_run(walk->keys->keyspace, keys_changes_lua, &args, walk->error);
}

/* Serials may have changed, so it makes a new copy. The old one stays until that is whole. */
static bool take_all(struct walk *walk, const redisReply *reply)
{
    struct buf *rows = &walk->keys->copy.rows, old = *rows;
    *rows = (struct buf){0};
    const bool ok =
        take_change(walk, 1, redis_u64(redis_at(reply, COUNT)), redis_u64(redis_at(reply, LATEST)));
    if (old.len && (!ok || walk->stopped)) {
        key_copy_free_rows(rows);
        *rows = old;
    } else {
        key_copy_free_rows(&old);
    }
    return ok;
}

/* An account's id is the same in every fleet, so its record's date must agree too. */
static bool has_key(const struct key_copy *copy, const struct key *wanted)
{
    struct key key;
    for (size_t i = 0; i < key_copy_count(copy); i++)
        if (key_row_get(key_copy_rows(copy)[i], &key) && key.id == wanted->id)
            return key.created_s == wanted->created_s;
    return false;
}

enum owner { OWNER_UNKNOWN, OWNER_THIS_FLEET, OWNER_ANOTHER_FLEET };

/* The address may now lead to another fleet's store, where our keys must not work, nor its keys here. The
 * store is ours if its first key is one that we know, or if all its changes are newer than `agreed_ns`. */
static enum owner find_owner(const struct redis_keys *keys, struct error *error)
{
    struct redis_args args = key_script_args(keys->keyspace);
    redisReply *origin = redis_keyspace_run(keys->keyspace, keys_origin_lua, &args, error);
    if (!origin)
        return OWNER_UNKNOWN;
    const uint64_t apart_us = (clock_monotonic_ns() - keys->agreed_ns) / NS_PER_US;
    struct key first;
    enum owner owner = OWNER_UNKNOWN;
    if (redis_u64(redis_at(origin, 1)) <= apart_us + apart_us / CLOCKS_DRIFT_ONE_IN)
        owner = OWNER_THIS_FLEET;
    else if (key_script_read_row(redis_span(redis_at(origin, 0)), &first, error))
        owner = has_key(&keys->copy, &first) ? OWNER_THIS_FLEET : OWNER_ANOTHER_FLEET;
    if (owner == OWNER_ANOTHER_FLEET)
        error_format(error,
                     "the store's address now leads to the keys of another fleet; mend the address, or "
                     "restart the gateway to use those keys");
    freeReplyObject(origin);
    return owner;
}

static bool restore_and_take_all(struct walk *walk)
{
    uint64_t restored;
    if (!redis_keys_restore(walk->keys, walk->visitor, &restored, walk->error))
        return false;
    redisReply *reply = ask_for_changes(walk, restored);
    if (!reply)
        return false;
    const bool ok =
        redis_at(reply, PAIRS) ? take_all(walk, reply) : error_set(walk->error, "the store lost them again");
    freeReplyObject(reply);
    return ok;
}

/* Starts from the saved keys. But a store that went back while the gateway was stopped in good order was
 * emptied or restored on purpose, and is taken as it is. */
static bool resume(struct redis_keys *keys, struct walk *walk)
{
    struct key_copy *copy = &keys->copy;
    struct key_copy_origin origin;
    if (!key_copy_load(copy, &origin))
        return false;
    keys->agreed_ns = clock_monotonic_ns() - origin.age_ns;
    redisReply *reply = ask_for_changes(walk, copy->revision);
    const bool went_back = reply && !redis_at(reply, PAIRS);
    freeReplyObject(reply);
    if (went_back && (origin.stopped || find_owner(keys, walk->error) == OWNER_ANOTHER_FLEET)) {
        log_warn("the store's keys were emptied, restored or replaced while this gateway was stopped; it now "
                 "uses what the store has");
        key_copy_free_rows(&copy->rows);
        key_copy_discard(copy);
        return false;
    }
    visit_rows(walk, 1, key_copy_count(copy));
    if (!walk->stopped)
        walk->revision = copy->revision;
    return !walk->stopped;
}

bool redis_keys_changes(struct key_store *store, uint64_t *revision, struct key_visitor visitor,
                        struct error *error)
{
    struct redis_keys *keys = redis_keys_of(store);
    struct walk walk = {keys, visitor, *revision, .error = error};
    lock_take(&keys->lock);
    if (!keys->started)
        store->resumed = resume(keys, &walk);
    keys->started = true;
    bool ok = true;
    for (bool more = true; ok && more && !walk.stopped;) {
        const uint64_t asked_ns = clock_monotonic_ns();
        redisReply *reply = ask_for_changes(&walk, walk.revision);
        more = false;
        if (!reply) {
            ok = false;
        } else if (walk.revision && redis_at(reply, PAIRS)) {
            keys->agreed_ns = asked_ns;
            ok = take_changes(&walk, reply);
            more = redis_count(redis_at(reply, PAIRS)) / 2 == KEY_CHANGES_AT_ONCE;
        } else if (!key_copy_count(&keys->copy)) {
            keys->agreed_ns = asked_ns;
            /* A first read waits while lost keys are written back, or it would take those for unknown. */
            more = redis_u64(redis_at(reply, COUNT)) > 0;
            ok = (!more || redis_keys_await_restoring(keys->keyspace, error)) && take_all(&walk, reply);
        } else { /* the store has lost our revision */
            ok = find_owner(keys, error) == OWNER_THIS_FLEET && restore_and_take_all(&walk);
        }
        freeReplyObject(reply);
    }
    keys->in_step = ok && !walk.stopped;
    if (keys->in_step)
        key_copy_save(&keys->copy, walk.revision);
    if (walk.revision == *revision) /* nothing changed, so no request waits while it syncs */
        key_copy_sync(&keys->copy);
    lock_release(&keys->lock);
    *revision = walk.revision;
    return ok;
}
