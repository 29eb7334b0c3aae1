#include "keys/sqlite/key_store.h"

#include <stdlib.h>

#include "keys/sqlite/blocks.h"

/* A command tells the gateway of its change, and waits this long for it to be read: see gateway/control.h. */
enum { LAG_MS = 2000 };

struct sqlite_keys {
    struct key_store base;
    struct sql *sql;
    struct sql *follower; /* for `changes`, which must not queue behind a long search or a waiting write */
};

static struct sqlite_keys *keys_of(struct key_store *store)
{
    return CONTAINER_OF(store, struct sqlite_keys, base);
}

/* False if some key has had the secret before. */
static bool take_secret(struct sql *sql, const struct digest *digest, uint64_t id)
{
    return sql_run(sql, "INSERT OR IGNORE INTO secrets VALUES (?, ?)", SQL_DIGEST(digest), SQL_INT(id)) == 1;
}

/* Commits on KEY_OK and rolls back otherwise. A failure of the file outranks `result`. */
static enum key_result end_transaction(struct sql *sql, enum key_result result, struct error *error)
{
    const bool ended = result == KEY_OK ? sql_end(sql, error) : sql_cancel(sql, error);
    return ended ? result : KEY_FAILED;
}

struct secret {
    struct digest digest;
    uint64_t id;
    size_t position; /* in the batch */
};

enum { BUCKETS = 1 << 16 };

static size_t bucket_of(const struct digest *digest)
{
    return (size_t)digest->bytes[0] << 8 | digest->bytes[1];
}

/* In the order of the digests' first bytes, and otherwise of the batch, so that storing them walks the table
 * once instead of touching a page at random for each. NULL without memory. */
static struct secret *sort_secrets(const struct key_batch *batch)
{
    size_t *starts = calloc(BUCKETS + 1, sizeof *starts);
    struct secret *secrets = starts ? calloc(batch->count + 1, sizeof *secrets) : NULL;
    struct key key;
    for (size_t position = 0; secrets && position < batch->count; position++) {
        batch->fetch(batch->context, position, &key);
        starts[bucket_of(&key.digest) + 1]++;
    }
    for (size_t bucket = 1; secrets && bucket < BUCKETS; bucket++)
        starts[bucket] += starts[bucket - 1];
    for (size_t position = 0; secrets && position < batch->count; position++) {
        batch->fetch(batch->context, position, &key);
        secrets[starts[bucket_of(&key.digest)]++] = (struct secret){key.digest, key.id, position};
    }
    free(starts);
    return secrets;
}

static void take_former_secrets(struct sql *sql, const struct key_batch *batch, size_t *taken)
{
    for (size_t position = 0; position < batch->count; position++) {
        struct key key;
        batch->fetch(batch->context, position, &key);
        for (size_t i = 0; i < key.former_count; i++)
            if (!take_secret(sql, &key.former[i].digest, key.id))
                *taken = MIN(*taken, position);
    }
}

static enum key_result add(struct key_store *store, const struct key_batch *batch, size_t *taken,
                           struct error *error)
{
    struct sql *sql = keys_of(store)->sql;
    struct secret *secrets = sort_secrets(batch);
    const enum sql_access access = batch->count > 1 ? SQL_LARGE_WRITE : SQL_WRITE;
    if (!secrets)
        error_format(error, "out of memory");
    if (!secrets || !sql_begin(sql, access, error)) {
        free(secrets);
        return KEY_FAILED;
    }
    *taken = batch->count;
    for (const struct secret *secret = secrets; secret < secrets + batch->count; secret++)
        if (!take_secret(sql, &secret->digest, secret->id))
            *taken = MIN(*taken, secret->position);
    free(secrets);
    if (batch->rotated)
        take_former_secrets(sql, batch, taken);
    if (*taken < batch->count)
        return end_transaction(sql, KEY_CONFLICT, error);
    key_blocks_append(sql, batch);
    return end_transaction(sql, KEY_OK, error);
}

static enum key_result update(struct key_store *store, uint64_t id, struct key_editor editor,
                              struct error *error)
{
    struct sql *sql = keys_of(store)->sql;
    if (!sql_begin(sql, SQL_WRITE, error))
        return KEY_FAILED;
    struct key_location location;
    struct key key;
    if (!key_blocks_find(sql, id, &location, &key))
        return end_transaction(sql, KEY_NOT_FOUND, error);
    const struct digest before = key.digest;
    const enum key_result result = editor.edit(editor.context, &key, error);
    if (result != KEY_OK)
        return end_transaction(sql, result, error);
    if (!digest_equal(&before, &key.digest) && !take_secret(sql, &key.digest, id))
        return end_transaction(sql, KEY_CONFLICT, error);
    key_blocks_replace(sql, &location, &key);
    return end_transaction(sql, KEY_OK, error);
}

static enum key_result get(struct key_store *store, uint64_t id, struct key_visitor visitor,
                           struct error *error)
{
    struct sql *sql = keys_of(store)->sql;
    if (!sql_begin(sql, SQL_READ, error))
        return KEY_FAILED;
    struct key_location location;
    struct key key;
    if (!key_blocks_find(sql, id, &location, &key))
        return end_transaction(sql, KEY_NOT_FOUND, error);
    visitor.visit(visitor.context, &key);
    return end_transaction(sql, KEY_OK, error);
}

static enum key_result identify(struct key_store *store, const struct digest *digest, uint64_t *id,
                                struct error *error)
{
    struct sql *sql = keys_of(store)->sql;
    if (!sql_begin(sql, SQL_READ, error))
        return KEY_FAILED;
    sqlite3_stmt *row = sql_query(sql, "SELECT id FROM secrets WHERE digest = ?", SQL_DIGEST(digest));
    if (!sql_next(sql, row))
        return end_transaction(sql, KEY_NOT_FOUND, error);
    *id = sql_u64(row, 0);
    return end_transaction(sql, KEY_OK, error);
}

static bool scan(struct key_store *store, uint64_t *cursor, struct key_visitor visitor, struct error *error)
{
    struct sql *sql = keys_of(store)->sql;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    *cursor = key_blocks_visit_back(sql, *cursor ? *cursor : UINT64_MAX, visitor);
    return sql_end(sql, error);
}

static bool changes(struct key_store *store, uint64_t *revision, struct key_visitor visitor,
                    struct error *error)
{
    struct sql *sql = keys_of(store)->follower;
    if (!sql_begin(sql, SQL_READ, error))
        return sql_is_blank(sql);
    const uint64_t last = key_blocks_revision(sql);
    const uint64_t since = *revision <= last ? *revision : 0; /* an older file has been put back */
    const bool whole = key_blocks_visit_since(sql, since, visitor);
    if (!sql_end(sql, error))
        return false;
    if (whole)
        *revision = last;
    return true;
}

static bool count_keys(struct key_store *store, uint64_t *count, struct error *error)
{
    struct sql *sql = keys_of(store)->follower;
    if (!sql_begin(sql, SQL_READ, error))
        return false;
    *count = key_blocks_count(sql);
    return sql_end(sql, error);
}

struct key_store *sqlite_keys_new(const char *data_dir, bool serving, struct error *error)
{
    struct sqlite_keys *keys = calloc(1, sizeof *keys);
    if (!keys) {
        error_format(error, "out of memory");
        return NULL;
    }
    keys->base = (struct key_store){add, update, get, identify, scan, changes, count_keys, .lag_ms = LAG_MS};
    keys->sql = sql_new(data_dir, &key_blocks_schema, error);
    keys->follower = sql_new(data_dir, &key_blocks_schema, error);
    if (keys->sql && keys->follower && (!serving || sql_check(keys->follower, error)))
        return &keys->base;
    sqlite_keys_free(&keys->base);
    return NULL;
}

void sqlite_keys_free(struct key_store *store)
{
    if (!store)
        return;
    struct sqlite_keys *keys = keys_of(store);
    sql_free(keys->follower);
    sql_free(keys->sql);
    free(keys);
}
