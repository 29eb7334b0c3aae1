#include "keys/sqlite/blocks.h"

#include <endian.h>

#include "keys/row.h"

static void convert(struct sql *sql, int version);

/* `secrets` has every digest that a key has ever had. `ids` has a row for each run of consecutive ids at
 * consecutive positions, so one for a whole import. */
static const char *const migrations[] = {
    "CREATE TABLE keys (serial INTEGER PRIMARY KEY, id INTEGER NOT NULL UNIQUE, digest BLOB NOT NULL,"
    "  former BLOB NOT NULL, tier TEXT NOT NULL, account TEXT NOT NULL, name TEXT NOT NULL,"
    "  overrides TEXT NOT NULL, created INTEGER NOT NULL, expires INTEGER NOT NULL,"
    "  revoked INTEGER NOT NULL, revision INTEGER);"
    "CREATE TABLE secrets (digest BLOB PRIMARY KEY, id INTEGER NOT NULL) WITHOUT ROWID;",

    "CREATE TABLE blocks (first INTEGER PRIMARY KEY, revision INTEGER NOT NULL, rows BLOB NOT NULL);"
    "CREATE INDEX blocks_changed ON blocks (revision);"
    "CREATE TABLE ids (id INTEGER PRIMARY KEY, position INTEGER NOT NULL);",

    "", /* a key's row may have one more field */
    "", /* and scopes, and a row may be an account's record */
    NULL,
};

const struct sql_schema key_blocks_schema = {"keys.db", migrations, .durable = true, .page_kb = 16,
                                             .convert = convert};

/* Reading */

/* Backwards from the block that holds `position`. */
static sqlite3_stmt *blocks_down_from(struct sql *sql, uint64_t position)
{
    return sql_query(sql, "SELECT first, rows FROM blocks WHERE first <= ? ORDER BY first DESC",
                     SQL_INT(MIN(position, INT64_MAX)));
}

/* The rows of a block that cannot be taken apart are all empty. */
static bool next_block(struct sql *sql, sqlite3_stmt *blocks, struct key_block *block)
{
    if (!sql_next(sql, blocks))
        return false;
    struct span rest = sql_span(blocks, 1);
    block->first = sql_u64(blocks, 0);
    for (block->count = 0; rest.len && block->count < KEY_BLOCK_KEYS;)
        block->rows[block->count++] = key_rows_cut(&rest);
    if (!block->count || rest.len || block->first % KEY_BLOCK_KEYS)
        *block = (struct key_block){block->first, .count = KEY_BLOCK_KEYS};
    return true;
}

static bool read_key(struct sql *sql, const struct key_block *block, size_t index, struct key *key)
{
    return key_row_get(block->rows[index], key) || sql_damaged(sql);
}

uint64_t key_blocks_revision(struct sql *sql)
{
    sqlite3_stmt *row = sql_query(sql, "SELECT max(revision) FROM blocks");
    return sql_next(sql, row) ? sql_u64(row, 0) : 0;
}

/* An empty one if there is none. */
static void read_last(struct sql *sql, struct key_block *block)
{
    if (!next_block(sql, blocks_down_from(sql, UINT64_MAX), block))
        block->first = block->count = 0;
}

uint64_t key_blocks_count(struct sql *sql)
{
    struct key_block last;
    read_last(sql, &last);
    return last.first + last.count;
}

bool key_blocks_find(struct sql *sql, uint64_t id, struct key_location *location, struct key *key)
{
    sqlite3_stmt *run =
        sql_query(sql, "SELECT id, position FROM ids WHERE id <= ? ORDER BY id DESC", SQL_INT(id));
    if (!sql_next(sql, run))
        return false;
    /* If the run ends before the id, this is another key's position, or nobody's. */
    const uint64_t position = sql_u64(run, 1) + (id - sql_u64(run, 0));
    if (!next_block(sql, blocks_down_from(sql, position), &location->block) ||
        position - location->block.first >= location->block.count)
        return false;
    location->index = position - location->block.first;
    return read_key(sql, &location->block, location->index, key) && key->id == id;
}

uint64_t key_blocks_visit_back(struct sql *sql, uint64_t left, struct key_visitor visitor)
{
    sqlite3_stmt *blocks = blocks_down_from(sql, left - 1);
    struct key key;
    for (struct key_block block; next_block(sql, blocks, &block);)
        for (size_t count = MIN(block.count, left - block.first); count; count--)
            if (!read_key(sql, &block, count - 1, &key) || !visitor.visit(visitor.context, &key))
                return block.first + count;
    return 0;
}

bool key_blocks_visit_since(struct sql *sql, uint64_t revision, struct key_visitor visitor)
{
    sqlite3_stmt *blocks =
        sql_query(sql,
                  "SELECT first, rows FROM blocks "
                  "WHERE first IN (SELECT first FROM blocks WHERE revision > ?) ORDER BY first",
                  SQL_INT(revision));
    bool sound = true;
    for (struct key_block block; next_block(sql, blocks, &block);) {
        for (size_t i = 0; i < block.count; i++) {
            struct key key;
            if (!key_row_get(block.rows[i], &key))
                sound = false;
            else if (!visitor.visit(visitor.context, &key))
                return false;
        }
    }
    return sound || sql_damaged(sql);
}

/* Writing */

/* Writes keys at one position after another, a block at a time. */
struct writer {
    struct sql *sql;
    uint64_t revision, position;
    uint64_t next_id; /* which would continue the run */
    struct buf rows;
};

static void flush(struct writer *writer)
{
    const uint64_t first = (writer->position - 1) / KEY_BLOCK_KEYS * KEY_BLOCK_KEYS;
    if (writer->rows.failed)
        sql_fail(writer->sql, SQLITE_NOMEM);
    else if (writer->rows.len)
        sql_run(writer->sql, "INSERT OR REPLACE INTO blocks VALUES (?, ?, ?)", SQL_INT(first),
                SQL_INT(writer->revision), SQL_BLOB(buf_span(&writer->rows)));
    buf_clear(&writer->rows);
}

static void write_key(struct writer *writer, const struct key *key)
{
    key_rows_add(&writer->rows, key);
    if (++writer->position % KEY_BLOCK_KEYS == 0)
        flush(writer);
}

static void copy_keys(struct writer *writer, const struct key_block *block, size_t from, size_t to)
{
    for (struct key key; from < to && read_key(writer->sql, block, from, &key); from++)
        write_key(writer, &key);
}

static void add_key(struct writer *writer, const struct key *key)
{
    if (key->id != writer->next_id)
        sql_run(writer->sql, "INSERT INTO ids VALUES (?, ?)", SQL_INT(key->id), SQL_INT(writer->position));
    writer->next_id = key->id + 1;
    write_key(writer, key);
}

static struct writer writer_at(struct sql *sql, uint64_t position)
{
    return (struct writer){.sql = sql, .revision = key_blocks_revision(sql) + 1, .position = position};
}

static void writer_end(struct writer *writer)
{
    flush(writer);
    buf_fini(&writer->rows);
}

void key_blocks_replace(struct sql *sql, const struct key_location *location, const struct key *key)
{
    struct writer writer = writer_at(sql, location->block.first);
    copy_keys(&writer, &location->block, 0, location->index);
    write_key(&writer, key);
    copy_keys(&writer, &location->block, location->index + 1, location->block.count);
    writer_end(&writer);
}

void key_blocks_append(struct sql *sql, const struct key_batch *batch)
{
    struct key_block last;
    read_last(sql, &last);
    struct writer writer = writer_at(sql, last.first);
    copy_keys(&writer, &last, 0, last.count);
    for (size_t position = 0; position < batch->count; position++) {
        struct key key;
        batch->fetch(batch->context, position, &key);
        add_key(&writer, &key);
    }
    writer_end(&writer);
}

/* Format 1 had a row for each key */

/* Its column `former` holds these one after another, with little-endian times. */
_Static_assert(sizeof(struct former_secret) == DIGEST_SIZE + 8, "the stored layout has no padding");

static bool read_old_row(struct sql *sql, sqlite3_stmt *row, struct key *key)
{
    enum { ID, DIGEST, FORMER, TIER, ACCOUNT, NAME, OVERRIDES, CREATED, EXPIRES, REVOKED };
    const struct span digest = sql_span(row, DIGEST), former = sql_span(row, FORMER);
    if (digest.len != DIGEST_SIZE || former.len % sizeof *key->former || former.len > sizeof key->former)
        return sql_damaged(sql);
    *key = (struct key){
        .id = sql_u64(row, ID),
        .former_count = former.len / sizeof *key->former,
        .tier = sql_span(row, TIER),
        .account = sql_span(row, ACCOUNT),
        .name = sql_span(row, NAME),
        .overrides = sql_span(row, OVERRIDES),
        .created_s = sql_u64(row, CREATED),
        .expires_s = sql_u64(row, EXPIRES),
        .revoked_s = sql_u64(row, REVOKED),
    };
    put_span((char *)key->digest.bytes, digest);
    put_span((char *)key->former, former);
    for (size_t i = 0; i < key->former_count; i++)
        key->former[i].until_s = le64toh(key->former[i].until_s);
    return true;
}

static void convert(struct sql *sql, int version)
{
    if (version != 2)
        return;
    struct writer writer = {.sql = sql, .revision = 1};
    sqlite3_stmt *row = sql_query(sql, "SELECT id, digest, former, tier, account, name, overrides, created, "
                                       "expires, revoked FROM keys ORDER BY serial");
    for (struct key key; sql_next(sql, row) && read_old_row(sql, row, &key);)
        add_key(&writer, &key);
    writer_end(&writer);
    sql_run(sql, "DROP TABLE keys");
}
