/* Writing back what a shared store has lost. Any number of gateways may do so at once, from copies of any
 * age, and leave the same keys whichever goes first. */
#include <uv.h>

#include "base/clock.h"
#include "base/log.h"
#include "keys/redis/writes.h"

#define AWAIT_MOST_NS (10 * NS_PER_S)
enum { AWAIT_PAUSE_MS = 20 };

static bool run_on_mark(struct redis_keyspace *keyspace, const char *action, uint64_t *marked,
                        struct error *error)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace->prefix, "{keys}:restoring");
    redis_args_add(&args, span_of(action));
    return redis_keyspace_run_u64(keyspace, keys_restoring_lua, &args, marked, error);
}

bool redis_keys_await_restoring(struct redis_keyspace *keyspace, struct error *error)
{
    const uint64_t give_up_ns = clock_monotonic_ns() + AWAIT_MOST_NS;
    for (uint64_t marked; run_on_mark(keyspace, "test", &marked, error); uv_sleep(AWAIT_PAUSE_MS)) {
        if (!marked)
            return true;
        if (clock_monotonic_ns() > give_up_ns)
            return error_set(error, "another gateway is still writing back keys that the store lost");
    }
    return false;
}

/* Its position among the key's former secrets, or else their count. */
static size_t find_former(const struct key *key, const struct digest *digest)
{
    size_t at = 0;
    while (at < key->former_count && !digest_equal(&key->former[at].digest, digest))
        at++;
    return at;
}

static bool replaced_secret_of(const struct key *key, const struct key *other)
{
    return find_former(key, &other->digest) < key->former_count;
}

static void keep_secret(struct key *key, struct former_secret secret)
{
    const size_t at = find_former(key, &secret.digest);
    if (at < key->former_count) {
        key->former[at].until_s = MIN(key->former[at].until_s, secret.until_s);
    } else if (!digest_equal(&key->digest, &secret.digest) && key->former_count < KEY_FORMER_MOST) {
        const size_t place = MIN(key->former_count, 1); /* the first secret stays first */
        memmove(key->former + place + 1, key->former + place,
                (key->former_count - place) * sizeof *key->former);
        key->former_count++;
        key->former[place] = (struct former_secret){secret.digest, 0};
    }
}

static void merge_secrets(struct key *merged, const struct key *holding, const struct key *other)
{
    merged->digest = holding->digest;
    merged->former_count = holding->former_count;
    memcpy(merged->former, holding->former, holding->former_count * sizeof *holding->former);
    keep_secret(merged, (struct former_secret){other->digest, UINT64_MAX});
    for (size_t i = other->former_count; i-- > 0;)
        keep_secret(merged, other->former[i]);
}

/* Merges the key at `context` into `stored`. The later edit decides, but it undoes no
 * revocation, rotation or reset. A secret that only the other has is kept as one that no longer works. */
static enum key_result merge(void *context, struct key *stored, struct error *error)
{
    const struct key *known = context, found = *stored;
    (void)error;
    /* An edit made in format 1 has no time. If the store's has none, take it for the older. */
    const bool known_is_later = known->edited_us > found.edited_us || !found.edited_us;
    const struct key *later = known_is_later ? known : &found, *earlier = known_is_later ? &found : known;
    *stored = *later;
    stored->revoked_s = later->revoked_s ? later->revoked_s : earlier->revoked_s;
    stored->created_s = MIN(later->created_s, earlier->created_s); /* an account may have been added twice */
    stored->resets = MAX(later->resets, earlier->resets);
    if (replaced_secret_of(earlier, later) && !replaced_secret_of(later, earlier))
        merge_secrets(stored, earlier, later);
    else
        merge_secrets(stored, later, earlier);
    return KEY_OK;
}

struct restoring {
    struct redis_keys *keys;
    struct key_visitor refuse;
    uint64_t revision;
    uint64_t added, changed, displaced;
    struct error *error;

    struct span rows[KEY_CHUNK];
    char comparisons[KEY_CHUNK];
    size_t count;
    struct key key; /* of the current row */
};

static bool compare(struct restoring *restoring)
{
    struct redis_args args = key_script_args(restoring->keys->keyspace);
    redis_args_add_u64(&args, restoring->revision);
    for (size_t i = 0; i < restoring->count; i++)
        redis_args_add(&args, restoring->rows[i]);
    redisReply *reply =
        redis_keyspace_run(restoring->keys->keyspace, keys_compare_lua, &args, restoring->error);
    if (!reply)
        return false;
    restoring->revision = redis_u64(redis_at(reply, 0));
    memset(restoring->comparisons, KEY_MISSING, restoring->count);
    put_span(restoring->comparisons, span_take(redis_span(redis_at(reply, 1)), restoring->count));
    freeReplyObject(reply);
    return true;
}

static bool any_missing(const struct restoring *restoring)
{
    return memchr(restoring->comparisons, KEY_MISSING, restoring->count);
}

static bool add_missing(struct restoring *restoring)
{
    struct key_transfer transfer = {.keyspace = restoring->keys->keyspace, .error = restoring->error};
    for (size_t i = 0; i < restoring->count && !transfer.failed; i++)
        if (restoring->comparisons[i] == KEY_MISSING &&
            key_script_read_row(restoring->rows[i], &restoring->key, restoring->error))
            key_transfer_add(&transfer, &restoring->key);
    const bool ok = key_transfer_end(&transfer);
    restoring->added += transfer.added;
    if (!ok || !compare(restoring))
        return false;
    if (any_missing(restoring))
        return error_set(restoring->error, "its index of keys is damaged; restore it from a backup");
    return true;
}

/* Revokes the stored key if its secret is one that the key at `context` had stopped for good. */
static enum key_result revoke_revived(void *context, struct key *stored, struct error *error)
{
    const struct key *lost = context;
    const uint64_t now_s = clock_wall_ns() / NS_PER_S;
    const size_t at = find_former(lost, &stored->digest);
    (void)error;
    const bool stopped = at < lost->former_count
                             ? lost->revoked_s || lost->former[at].until_s <= now_s
                             : lost->revoked_s && digest_equal(&lost->digest, &stored->digest);
    if (stopped && !stored->revoked_s)
        stored->revoked_s = now_s;
    return KEY_OK;
}

/* While the store lacked this key, its dead secrets could be imported again. Revokes the keys that got them.
 */
static bool stop_revived_secrets(struct restoring *restoring)
{
    struct key *lost = &restoring->key;
    for (size_t i = 0; i <= lost->former_count; i++) {
        const struct digest *digest = i < lost->former_count ? &lost->former[i].digest : &lost->digest;
        uint64_t id;
        enum key_result result = redis_keys_identify(&restoring->keys->base, digest, &id, restoring->error);
        if (result == KEY_OK)
            result =
                redis_keys_update(restoring->keys->keyspace, id, (struct key_editor){revoke_revived, lost},
                                  &restoring->changed, restoring->error);
        if (result == KEY_FAILED)
            return false;
    }
    return true;
}

static bool reconcile(struct restoring *restoring, size_t index)
{
    struct key *key = &restoring->key;
    enum key_result result = KEY_CONFLICT;
    if (!key_script_read_row(restoring->rows[index], key, restoring->error))
        return false;
    if (restoring->comparisons[index] == KEY_DIFFERENT)
        result = redis_keys_update(restoring->keys->keyspace, key->id, (struct key_editor){merge, key},
                                   &restoring->changed, restoring->error);
    if (result == KEY_NOT_FOUND)
        return error_set(restoring->error, "it lost them again");
    if (result != KEY_CONFLICT)
        return result == KEY_OK;

    restoring->displaced++;
    if ((key->revoked_s || key->former_count) && !stop_revived_secrets(restoring))
        return false;
    key->revoked_s = 1;
    /* A key's only secret goes on working, as the other key's. */
    if (key->former_count && !restoring->refuse.visit(restoring->refuse.context, key))
        return error_set(restoring->error, "out of memory");
    return true;
}

static bool restore_chunk(struct restoring *restoring)
{
    bool ok = run_on_mark(restoring->keys->keyspace, "set", &(uint64_t){0}, restoring->error) &&
              compare(restoring) && (!any_missing(restoring) || add_missing(restoring));
    for (size_t i = 0; ok && i < restoring->count; i++)
        ok = restoring->comparisons[i] == KEY_SAME || reconcile(restoring, i);
    restoring->count = 0;
    return ok;
}

bool redis_keys_restore(struct redis_keys *keys, struct key_visitor refuse, uint64_t *revision,
                        struct error *error)
{
    const struct span *rows = key_copy_rows(&keys->copy);
    const size_t count = key_copy_count(&keys->copy);
    struct error cause;
    struct restoring restoring = {.keys = keys, .refuse = refuse, .error = &cause};
    bool ok = redis_keyspace_check(keys->keyspace, &cause) == REDIS_OURS;
    for (size_t i = 0; ok && i < count; i++) {
        if (rows[i].len)
            restoring.rows[restoring.count++] = rows[i];
        if (restoring.count == KEY_CHUNK || i + 1 == count)
            ok = restore_chunk(&restoring);
    }
    ok = ok && run_on_mark(keys->keyspace, "clear", &(uint64_t){0}, &cause);
    if (restoring.added || restoring.changed || restoring.displaced)
        log_error("the store has lost changes to API keys; check its persistence. Keys written back: %llu "
                  "whole, and %llu changed. Keys dropped, as others now have their secrets: %llu",
                  (unsigned long long)restoring.added, (unsigned long long)restoring.changed,
                  (unsigned long long)restoring.displaced);
    *revision = restoring.revision;
    if (!ok)
        error_format(error, "the store may have lost keys, and they cannot be written back: %s", cause.text);
    return ok;
}
