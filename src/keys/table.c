/* Open addressing with no deletion. A secret's slot holds all that a request needs, so finding a key is one
 * cache miss. Once a slot is published, readers see only its pointer to the attrs change, and attrs are
 * immutable.
 *
 * To grow, the writer fills larger arrays, publishes them, and gives the old ones' pages back to the system
 * while leaving them mapped. A reader still in them then sees zeroes, which end any probe, so each reader
 * checks afterwards that the arrays it read are still the current ones. Readers thus never announce
 * themselves. Throughout, the writer's stores release and the readers' loads acquire. */
#include "keys/table.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "keys/account.h"

#define LOAD(atomic) atomic_load_explicit(&(atomic), memory_order_acquire)
#define STORE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_release)

enum { FIRST_CAPACITY = 256 };

struct slot {
    _Atomic uint64_t head; /* 0 while empty, and written last */
    _Atomic uint32_t tail;
    bool current; /* the writer's */
    _Atomic uint64_t id;
    _Atomic(const struct key_attrs *) attrs;
};

/* Two arrays in one mapping, each of `capacity`. */
struct key_arrays {
    size_t capacity;
    struct slot *slots;
    _Atomic uint32_t *by_id; /* the position of a key's current secret plus 1, or 0 */
    struct key_arrays *older;
};

static size_t mapping_size(size_t capacity)
{
    return capacity * (sizeof(struct slot) + sizeof(uint32_t));
}

static struct digest_prefix prefix_of(const struct digest *digest)
{
    struct digest_prefix prefix;
    memcpy(&prefix.head, digest->bytes, sizeof prefix.head);
    memcpy(&prefix.tail, digest->bytes + sizeof prefix.head, sizeof prefix.tail);
    prefix.head |= 1;
    return prefix;
}

static size_t home_of(const struct key_arrays *arrays, uint64_t hash)
{
    return (hash >> 32) * arrays->capacity >> 32;
}

/* An import's ids are consecutive: Fibonacci hashing spreads them so evenly that few meet. */
static size_t home_of_id(const struct key_arrays *arrays, uint64_t id)
{
    return home_of(arrays, id * UINT64_C(0x9e3779b97f4a7c15));
}

static size_t after(const struct key_arrays *arrays, size_t at)
{
    return at + 1 < arrays->capacity ? at + 1 : 0;
}

/* Whether `*slot` has the prefix. If not, it is the empty one where the prefix belongs. */
static bool probe_secret(const struct key_arrays *arrays, struct digest_prefix prefix, struct slot **slot)
{
    for (size_t at = home_of(arrays, prefix.head);; at = after(arrays, at)) {
        *slot = &arrays->slots[at];
        const uint64_t head = LOAD((*slot)->head);
        if (!head)
            return false;
        if (head == prefix.head && LOAD((*slot)->tail) == prefix.tail)
            return true;
    }
}

/* What the id's cell holds. If that is 0, `*cell` is the empty one where the id belongs. */
static uint32_t probe_id(const struct key_arrays *arrays, uint64_t id, _Atomic uint32_t **cell)
{
    for (size_t at = home_of_id(arrays, id);; at = after(arrays, at)) {
        *cell = &arrays->by_id[at];
        const uint32_t number = LOAD(**cell);
        if (!number || LOAD(arrays->slots[number - 1].id) == id)
            return number;
    }
}

static struct issued_key read_slot(const struct slot *slot)
{
    return (struct issued_key){LOAD(slot->id), LOAD(slot->attrs)};
}

/* Runs what follows with them as `arrays`, and again if they were replaced meanwhile. */
#define WITH_CURRENT_ARRAYS(table)                                                                           \
    for (const struct key_arrays *read = NULL, *arrays; (arrays = LOAD((table)->arrays)) != read;            \
         read = arrays)

bool key_table_find(const struct key_table *table, const struct digest *digest, struct issued_key *key)
{
    bool found = false;
    WITH_CURRENT_ARRAYS (table) {
        struct slot *slot;
        found = probe_secret(arrays, prefix_of(digest), &slot);
        if (found)
            *key = read_slot(slot);
    }
    return found;
}

bool key_table_find_id(const struct key_table *table, uint64_t id, struct issued_key *key)
{
    uint32_t number = 0;
    WITH_CURRENT_ARRAYS (table) {
        _Atomic uint32_t *cell;
        number = probe_id(arrays, id, &cell);
        if (number)
            *key = read_slot(&arrays->slots[number - 1]);
    }
    return number != 0;
}

const struct key_attrs *key_table_find_account(const struct key_table *table, struct span name)
{
    if (!LOAD(table->account_count))
        return NULL;
    const struct digest digest = account_digest(name);
    struct issued_key record;
    return key_table_find(table, &digest, &record) ? record.attrs : NULL;
}

static size_t count_ids(const struct key_table *table)
{
    return (size_t)LOAD(table->count) + LOAD(table->account_count);
}

bool key_table_fits(const struct key_table *table, const struct config *config, uint64_t now_s)
{
    bool fits = true;
    WITH_CURRENT_ARRAYS (table) {
        uintptr_t checked = 0;
        for (size_t i = 0; fits && i < arrays->capacity; i++) {
            const struct issued_key key = read_slot(&arrays->slots[i]);
            /* Neither empty nor just checked, in one test: whether a slot is empty cannot be predicted. */
            if (!MIN((uintptr_t)key.attrs, (uintptr_t)key.attrs ^ checked))
                continue;
            fits = !issued_key_usable(&key, now_s) || !key.attrs->tier.len ||
                   config_tier(config, key.attrs->tier);
            checked = (uintptr_t)key.attrs;
        }
    }
    return fits;
}

/* What a write added. */
struct added {
    bool secret, key;
};

static struct added write_slot(struct key_arrays *arrays, const struct key_write *write)
{
    struct slot *slot;
    struct added added = {.secret = !probe_secret(arrays, write->prefix, &slot)};
    STORE(slot->tail, write->prefix.tail);
    STORE(slot->id, write->key.id);
    STORE(slot->attrs, write->key.attrs);
    STORE(slot->head, write->prefix.head);
    if (write->current) {
        _Atomic uint32_t *cell;
        const uint32_t before = probe_id(arrays, write->key.id, &cell);
        if (before)
            arrays->slots[before - 1].current = false;
        slot->current = true;
        added.key = !before;
        STORE(*cell, (uint32_t)(slot - arrays->slots) + 1);
    }
    return added;
}

static void finish_write(struct key_table *table)
{
    assert(table->writes_done < table->writes_begun);
    const struct key_write *write = &table->held[table->writes_done++ % KEY_WRITES_HELD];
    const struct added added = write_slot(LOAD(table->arrays), write);
    _Atomic uint32_t *count = id_is_account(write->key.id) ? &table->account_count : &table->count;
    if (added.secret)
        table->secret_count++;
    if (added.key)
        STORE(*count, LOAD(*count) + 1);
}

void key_table_flush(struct key_table *table)
{
    while (table->writes_done < table->writes_begun)
        finish_write(table);
}

static bool begin_write(struct key_table *table, const struct key *key, const struct former_secret *former)
{
    const struct key_arrays *arrays = LOAD(table->arrays);
    const struct key_write write = {
        prefix_of(former ? &former->digest : &key->digest),
        !former,
        {key->id, attrs_pool_get(&table->attrs, key, former ? former->until_s : UINT64_MAX)}};
    if (!write.key.attrs)
        return false;
    const struct slot *home = &arrays->slots[home_of(arrays, write.prefix.head)];
    __builtin_prefetch(home, 1);
    __builtin_prefetch(home + 2, 1);
    __builtin_prefetch(&arrays->by_id[home_of_id(arrays, key->id)], 1);
    if (table->writes_begun - table->writes_done == KEY_WRITES_HELD)
        finish_write(table);
    assert(table->secret_count + KEY_WRITES_HELD < arrays->capacity); /* so that every probe ends */
    table->held[table->writes_begun++ % KEY_WRITES_HELD] = write;
    return true;
}

static struct key_arrays *arrays_new(size_t capacity)
{
    struct key_arrays *arrays = capacity < UINT32_MAX ? calloc(1, sizeof *arrays) : NULL;
    void *memory = arrays ? mmap(NULL, mapping_size(capacity), PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                          : MAP_FAILED;
    if (memory == MAP_FAILED) {
        free(arrays);
        return NULL;
    }
    madvise(memory, mapping_size(capacity), MADV_HUGEPAGE); /* spares each lookup a walk of page tables */
    arrays->capacity = capacity;
    arrays->slots = memory;
    arrays->by_id = (_Atomic uint32_t *)(arrays->slots + capacity);
    return arrays;
}

/* Both arrays are kept at most five eighths full. There are more ids than secrets once a store has been
 * emptied and its secrets imported again. */
bool key_table_reserve(struct key_table *table, size_t extra)
{
    struct key_arrays *old = LOAD(table->arrays);
    const size_t keys = count_ids(table);
    const size_t cells = MAX(table->secret_count, keys) + (table->writes_begun - table->writes_done) + extra;
    if (old && cells <= old->capacity / 8 * 5)
        return true;
    struct key_arrays *arrays = arrays_new(MAX(old ? old->capacity * 2 : FIRST_CAPACITY, cells / 4 * 7));
    if (!arrays)
        return false;
    arrays->older = old;
    for (size_t i = 0; old && i < old->capacity; i++) {
        const struct slot *slot = &old->slots[i];
        if (LOAD(slot->head))
            write_slot(arrays, &(struct key_write){
                                   {LOAD(slot->head), LOAD(slot->tail)}, slot->current, read_slot(slot)});
    }
    STORE(table->arrays, arrays);
    if (old)
        madvise(old->slots, mapping_size(old->capacity), MADV_DONTNEED);
    return true;
}

/* A key that has been rotated often forgets its oldest secrets, whose slots would otherwise keep the attrs
 * that they had when last seen here. */
static bool retire_forgotten(struct key_table *table, const struct key *key)
{
    const struct key_attrs *refused = attrs_pool_get(&table->attrs, key, 0);
    struct key_arrays *arrays = LOAD(table->arrays);
    for (size_t i = 0; refused && i < arrays->capacity; i++) {
        struct slot *slot = &arrays->slots[i];
        if (LOAD(slot->id) != key->id)
            continue;
        bool remembered = false;
        for (size_t j = 0; j < key->former_count; j++)
            remembered |= LOAD(slot->head) == prefix_of(&key->former[j].digest).head;
        if (!remembered)
            STORE(slot->attrs, refused);
    }
    return refused != NULL;
}

/* These two first finish the writes that are held. */
static bool knows_id(struct key_table *table, uint64_t id)
{
    key_table_flush(table);
    return key_table_find_id(table, id, &(struct issued_key){0});
}

static bool was_rotated(struct key_table *table, const struct key *key)
{
    return knows_id(table, key->id) && !key_table_find(table, &key->digest, &(struct issued_key){0});
}

bool key_table_put(struct key_table *table, const struct key *key)
{
    if (count_ids(table) >= KEYRING_MOST - KEY_WRITES_HELD && !knows_id(table, key->id) &&
        count_ids(table) == KEYRING_MOST)
        return false;
    if (key->former_count == KEY_FORMER_MOST && was_rotated(table, key) && !retire_forgotten(table, key))
        return false;
    bool ok = key_table_reserve(table, 1 + key->former_count) && begin_write(table, key, NULL);
    for (size_t i = 0; ok && i < key->former_count; i++)
        ok = begin_write(table, key, &key->former[i]);
    return ok;
}

void key_table_fini(struct key_table *table)
{
    for (struct key_arrays *arrays = LOAD(table->arrays), *older; arrays; arrays = older) {
        older = arrays->older;
        munmap(arrays->slots, mapping_size(arrays->capacity));
        free(arrays);
    }
    attrs_pool_fini(&table->attrs);
}
