#include "keys/redis/follower.h"

#include "base/clock.h"
#include "base/log.h"
#include "keys/redis/restore.h"
#include "keys/redis/scripts.h"
#include "keys/row.h"

enum { LATEST, COUNT, PAIRS }; /* in the reply of keys_changes_lua */
enum { CLOCKS_DRIFT_ONE_IN = 100 };

void key_follower_fini(struct key_follower *follower)
{
    if (follower->in_step)
        key_copy_note_stop(&follower->copy);
    key_copy_fini(&follower->copy);
}

struct walk {
    struct redis_keyspace *keyspace;
    struct key_copy *copy;
    struct key_visitor visitor;
    uint64_t revision; /* that has been visited whole */
    bool stopped;
    struct error *error;
};

/* A key that was added and then changed is listed after those added since, so there may be gaps for a time.
 */
static void visit_rows(struct walk *walk, uint64_t first, uint64_t last)
{
    struct key key;
    for (; first <= last && !walk->stopped; first++)
        if (key_row_get(key_copy_rows(walk->copy)[first - 1], &key))
            walk->stopped = !walk->visitor.visit(walk->visitor.context, &key);
}

static bool keep_row(struct walk *walk, uint64_t serial, struct span row)
{
    struct key key;
    return key_script_read_row(row, &key, walk->error) &&
           (key_copy_set(walk->copy, serial, row) ||
            error_set(walk->error, "there is no memory for more of them"));
}

/* A change is saved before the last of it is visited, so what a request has seen outlives `kill -9`. */
static bool take_change(struct walk *walk, uint64_t first, uint64_t last, uint64_t revision)
{
    bool ok = true;
    for (; ok && first <= last && !walk->stopped; first += KEY_CHUNK) {
        const uint64_t count = MIN(last - first + 1, KEY_CHUNK);
        redisReply *reply = key_script_rows(walk->keyspace, revision, first + count - 1, count, walk->error);
        size_t kept = 0;
        while (reply && kept < count &&
               keep_row(walk, first + kept, redis_span(redis_at(redis_at(reply, 1), kept))))
            kept++;
        freeReplyObject(reply);
        ok = kept == count;
        if (first + kept > last)
            key_copy_save(walk->copy, revision);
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
    struct redis_args args = key_script_args(walk->keyspace);
    redis_args_add_u64(&args, since);
    redis_args_add_u64(&args, KEY_CHANGES_AT_ONCE);
    return redis_keyspace_run(walk->keyspace, keys_changes_lua, &args, walk->error);
}

/* Serials may have changed, so it makes a new copy. The old one stays until that is whole. */
static bool take_all(struct walk *walk, const redisReply *reply)
{
    struct buf *rows = &walk->copy->rows, old = *rows;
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

static bool has_key(const struct key_copy *copy, uint64_t id)
{
    struct key key;
    for (size_t i = 0; i < key_copy_count(copy); i++)
        if (key_row_get(key_copy_rows(copy)[i], &key) && key.id == id)
            return true;
    return false;
}

enum owner { OWNER_UNKNOWN, OWNER_THIS_FLEET, OWNER_ANOTHER_FLEET };

/* An address can come to lead to another fleet's store, where our keys must not work, nor its keys here. Our
 * own has gone back to keys that we know, or has started afresh since we last agreed with it. */
static enum owner find_owner(const struct key_follower *follower, struct error *error)
{
    struct redis_args args = key_script_args(follower->keyspace);
    redisReply *origin = redis_keyspace_run(follower->keyspace, keys_origin_lua, &args, error);
    if (!origin)
        return OWNER_UNKNOWN;
    const uint64_t apart_us = (clock_monotonic_ns() - follower->agreed_ns) / NS_PER_US;
    struct key first;
    enum owner owner = OWNER_UNKNOWN;
    if (redis_u64(redis_at(origin, 1)) <= apart_us + apart_us / CLOCKS_DRIFT_ONE_IN)
        owner = OWNER_THIS_FLEET;
    else if (key_script_read_row(redis_span(redis_at(origin, 0)), &first, error))
        owner = has_key(&follower->copy, first.id) ? OWNER_THIS_FLEET : OWNER_ANOTHER_FLEET;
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
    if (!redis_keys_restore(walk->keyspace, key_copy_rows(walk->copy), key_copy_count(walk->copy),
                            walk->visitor, &restored, walk->error))
        return false;
    redisReply *reply = ask_for_changes(walk, restored);
    const bool ok = reply &&
                    (redis_at(reply, PAIRS) || error_set(walk->error, "the store lost them again")) &&
                    take_all(walk, reply);
    freeReplyObject(reply);
    return ok;
}

/* Starts from the saved keys. But a store that went back while the gateway was stopped in good order was
 * emptied or restored on purpose, and is taken as it is. */
static bool resume(struct key_follower *follower, struct walk *walk)
{
    struct key_copy *copy = &follower->copy;
    struct key_copy_origin origin;
    if (!key_copy_load(copy, &origin))
        return false;
    follower->agreed_ns = clock_monotonic_ns() - origin.age_ns;
    redisReply *reply = ask_for_changes(walk, copy->revision);
    const bool went_back = reply && !redis_at(reply, PAIRS);
    freeReplyObject(reply);
    if (went_back && (origin.stopped || find_owner(follower, walk->error) == OWNER_ANOTHER_FLEET)) {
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

bool key_follower_catch_up(struct key_follower *follower, uint64_t *revision, struct key_visitor visitor,
                           struct error *error)
{
    struct walk walk = {follower->keyspace, &follower->copy, visitor, *revision, .error = error};
    if (!follower->started)
        follower->resumed = resume(follower, &walk);
    follower->started = true;
    bool ok = true;
    for (bool more = true; ok && more && !walk.stopped;) {
        const uint64_t asked_ns = clock_monotonic_ns();
        redisReply *reply = ask_for_changes(&walk, walk.revision);
        more = false;
        if (!reply) {
            ok = false;
        } else if (walk.revision && redis_at(reply, PAIRS)) {
            follower->agreed_ns = asked_ns;
            ok = take_changes(&walk, reply);
            more = redis_count(redis_at(reply, PAIRS)) / 2 == KEY_CHANGES_AT_ONCE;
        } else if (!key_copy_count(&follower->copy)) {
            follower->agreed_ns = asked_ns;
            /* Keys that are still on their way back would be taken for unknown credentials. */
            more = redis_u64(redis_at(reply, COUNT)) > 0;
            ok = (!more || redis_keys_await_restoring(walk.keyspace, error)) && take_all(&walk, reply);
        } else {
            ok = find_owner(follower, error) == OWNER_THIS_FLEET && restore_and_take_all(&walk);
        }
        freeReplyObject(reply);
    }
    follower->in_step = ok && !walk.stopped;
    if (follower->in_step)
        key_copy_save(&follower->copy, walk.revision);
    if (walk.revision == *revision) /* nobody is waiting for a change */
        key_copy_sync(&follower->copy);
    *revision = walk.revision;
    return ok;
}
