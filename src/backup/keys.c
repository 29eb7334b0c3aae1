/* Keys, and accounts' records. An item is rows (keys/row.h), the oldest first. */
#include "backup/parts.h"
#include "keys/redis/writes.h"
#include "keys/row.h"
#include "store/store.h"

static bool dump_row(void *context, const struct key *key)
{
    struct dump *dump = context;
    if (id_is_account(key->id) != (dump->part == PART_accounts))
        return true;
    key_rows_add(&dump->item, key);
    return dump_count_entry(dump);
}

/* A shared store's `changes` would keep a copy of every key. */
static bool dump_shared_rows(struct dump *dump)
{
    struct key_store *keys = dump->store->keys;
    uint64_t count = 0;
    bool ok = keys->count(keys, &count, dump->error);
    for (uint64_t done = 0; ok && done < count; done += KEY_CHUNK) {
        const size_t wanted = MIN(count - done, KEY_CHUNK);
        redisReply *reply = key_script_rows(dump->store->keyspace, 0, done + wanted, wanted, dump->error);
        ok = reply != NULL;
        if (ok && redis_u64(redis_at(reply, 0)) != done + wanted)
            ok = error_set(dump->error, "the store lost keys while they were read; try again");
        for (size_t i = 0; ok && i < wanted; i++) {
            struct key key;
            ok = key_script_read_row(redis_span(redis_at(redis_at(reply, 1), i)), &key, dump->error) &&
                 dump_row(dump, &key);
        }
        freeReplyObject(reply);
    }
    return ok;
}

bool dump_keys(struct dump *dump)
{
    struct key_store *keys = dump->store->keys;
    if (dump->store->keyspace)
        return dump_shared_rows(dump);
    return keys->changes(keys, &(uint64_t){0}, (struct key_visitor){dump_row, dump}, dump->error);
}

bool dump_accounts(struct dump *dump)
{
    return dump_keys(dump);
}

static void fetch_row(void *rows, size_t position, struct key *key)
{
    key_row_get(((const struct span *)rows)[position], key);
}

static bool add_shared(struct load *load, const struct key_batch *batch, uint64_t *added)
{
    struct key_transfer transfer = {.keyspace = load->store->keyspace, .error = load->error};
    for (size_t position = 0; position < batch->count && !transfer.failed; position++) {
        struct key key;
        batch->fetch(batch->context, position, &key);
        key_transfer_add(&transfer, &key);
    }
    const bool ok = key_transfer_end(&transfer);
    *added += transfer.added;
    return ok;
}

static bool add_rows(struct load *load, struct buf *rows, uint64_t *added)
{
    const struct key_batch batch = {rows->len / sizeof(struct span), fetch_row, rows->ptr, .rotated = true};
    if (rows->failed)
        return error_set(load->error, "out of memory");
    if (load->store->keyspace)
        return add_shared(load, &batch, added);
    struct key_store *keys = load->store->keys;
    const enum key_result result = keys->add(keys, &batch, &(size_t){0}, load->error);
    *added += batch.count;
    return result == KEY_CONFLICT ? load_damaged(load) : result == KEY_OK;
}

static bool load_rows(struct load *load, struct span item, uint64_t *added)
{
    struct buf rows = {0};
    bool ok = true;
    while (ok && item.len) {
        const struct span row = key_rows_cut(&item);
        struct key key;
        ok = key_row_get(row, &key) || load_damaged(load);
        buf_add(&rows, (struct span){(const char *)&row, sizeof row});
    }
    ok = ok && (!load->store || add_rows(load, &rows, added));
    buf_fini(&rows);
    return ok;
}

bool load_keys(struct load *load, struct span item)
{
    return load_rows(load, item, &load->added.of[PART_keys]);
}

bool load_accounts(struct load *load, struct span item)
{
    return load_rows(load, item, &load->added.of[PART_accounts]);
}
