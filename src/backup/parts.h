/* The kinds of data that a store holds, each with a file in this folder. A part *dumps* its entries from
 * either backend into *items* of a few megabytes, and *loads* an item into either. A backup, a restore and
 * `weir store copy` differ only in where the items go. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "limiter/codec.h"

struct store;

/* X(name, its count's name in JSON, and for a person, its files in data_dir)
 * A part's position is stored in backups, so add new ones at the end. */
/* clang-format off */
#define PARTS(X) \
    X(keys, "keys", "keys", "keys.db") \
    X(accounts, "accounts", "accounts' records", "keys.db") \
    X(bans, "manual_bans", "bans made by hand", "bans.db") \
    X(webhooks, "webhook_events", "webhook events", "webhooks.db") \
    X(budgets, "subjects", "subjects with budgets", "budgets.[1-9]* budgets.orders") \
    X(records, "records", "idempotency records", "idempotency.db") \
    X(usage, "usage_pages", "pages of usage", "usage.db") \
    X(statements, "statement_rows", "rows of statements", "statements.db statement-batches.db") \
    X(audit, "audit_entries", "audit entries", "audit.db")
/* clang-format on */

#define X(name, ...) PART_##name,
enum part { PARTS(X) PART_COUNT };
#undef X

/* How many entries of each part. */
struct part_counts {
    uint64_t of[PART_COUNT];
};

static inline bool part_counts_any(const struct part_counts *counts)
{
    return memcmp(counts, &(struct part_counts){0}, sizeof *counts) != 0;
}

struct item {
    enum part part;
    struct span bytes;
    uint64_t entries; /* 0 if it was read from a file */
};

struct item_sink {
    bool (*put)(void *context, const struct item *item, struct error *error);
    void *context;
};

/* Start it as {store, data_dir, sink, error}. */
struct dump {
    struct store *store;
    const char *data_dir;
    struct item_sink sink;
    struct error *error;

    enum part part;
    struct buf item;  /* a part appends its entries here */
    uint64_t entries; /* in `item` */
    bool failed;
    struct part_counts counts;
};

enum { ITEM_BYTES = 4 << 20 }; /* an item takes no further entry once it is this long */

/* Dumps every part. The store may be in use meanwhile: each entry is then as it was at some moment of the
 * dump. */
bool dump_all(struct dump *dump);

/* For a part, after it has appended an entry. Both are false once the dump has failed. */
bool dump_count_entry(struct dump *dump);
bool dump_end_item(struct dump *dump);

/* With no `store`, items are only checked. An embedded store must have been empty, and a shared one keeps
 * what it has. */
struct load {
    struct store *store;
    const char *data_dir;
    bool is_in_use; /* the shared store may have gateways, and so a seed of its own */

    struct error *error;
    bool has_warned;
    struct part_counts added;
};

/* An item_sink's `put`, whose context is a load. */
bool load_item(void *context, const struct item *item, struct error *error);

/* For a part, about an item that makes no sense. Is false. */
bool load_damaged(const struct load *load);

#define X(name, ...)                                                                                         \
    bool dump_##name(struct dump *dump);                                                                     \
    bool load_##name(struct load *load, struct span item);
PARTS(X)
#undef X

/* Reads what codec_put_text wrote. */
static inline struct span item_get_text(struct reader *reader)
{
    return codec_get_span(reader, codec_get(reader, reader->rest.len));
}

/* Whether a file in data_dir belongs to a part. */
bool is_part_file(const char *name);
