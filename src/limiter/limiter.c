/* A limiter's life, and the calls that look after it. */
#include <sys/mman.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/macros.h"
#include "limiter/overflow.h"

struct weir_time weir_now(void)
{
    const uint64_t steady_ns = clock_steady_ns();
    return (struct weir_time){steady_ns, clock_wall_at(steady_ns)};
}

struct weir_limiter *weir_limiter_new(const struct weir_options *options)
{
    uint64_t seed = options ? options->seed : 0;
    while (seed == 0)
        if (getentropy(&seed, sizeof seed) != 0)
            return NULL;

    /* Mapped, so that it is aligned and the room for rules costs nothing until it is used. */
    struct weir_limiter *limiter =
        mmap(NULL, sizeof *limiter, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (limiter == MAP_FAILED)
        return NULL;
    limiter->seed = seed;
    weir_limiter_set_memory(limiter, options ? options->memory : 0);
    rules_init(&limiter->rules);
    for (size_t i = 0; i < WEIR_PARTS; i++)
        lock_init(&limiter->shards[i].lock, LOCK_SHARD);
    return limiter;
}

void weir_limiter_free(struct weir_limiter *limiter)
{
    if (!limiter)
        return;
    for (size_t i = 0; i < WEIR_PARTS; i++) {
        table_free_shard(limiter, &limiter->shards[i]);
        lock_fini(&limiter->shards[i].lock);
    }
    rules_fini(&limiter->rules);
    munmap(limiter, sizeof *limiter);
}

void weir_limiter_set_memory(struct weir_limiter *limiter, size_t memory)
{
    atomic_store_explicit(&limiter->memory.most, memory, memory_order_relaxed);
}

uint64_t weir_limiter_seed(const struct weir_limiter *limiter)
{
    return limiter->seed;
}

const struct weir_rule *weir_rule(struct weir_limiter *limiter, const struct weir_limit *limit)
{
    return weir_limit_check(limit) ? NULL : rules_intern(&limiter->rules, limit);
}

uint64_t weir_subject(const struct weir_limiter *limiter, const void *text, size_t len)
{
    const uint64_t hash = hash_span((struct span){text, len}, limiter->seed);
    if (UNLIKELY(hash == 0 || subject_is_overflow(hash))) /* 0 marks a free entry */
        return hash ^ OVERFLOW_MOST_SUBJECTS;
    return hash;
}

void weir_prefetch(const struct weir_limiter *limiter, uint64_t subject)
{
    /* The array may be moving, which is harmless: a prefetch never faults. */
    const struct shard *shard = &limiter->shards[shard_index(subject)];
    const uintptr_t home =
        (uintptr_t)shard_entries(shard) + shard_home(shard, subject) * sizeof(struct entry);
    for (uintptr_t line = 0; line < 3; line++)
        __builtin_prefetch((const void *)(home + line * 64), 1); /* NOLINT(performance-no-int-to-ptr) */
}

static void forget(struct weir_limiter *limiter, uint64_t subject, bool spending_too)
{
    struct weir_time now = {0};
    struct shard *shard = table_lock(limiter, shard_index(subject), &now);
    struct entry *entry = table_find(limiter, subject);
    if (entry) {
        EACH_SLOT (slot, entry) {
            if (!rule_is_forgiven(&limiter->rules.by_id[slot->rule]->limit, spending_too))
                continue;
            struct budget scratch;
            struct budget *budget = slot_open(slot, &scratch);
            budget_clear(budget);
            slot_close(slot, budget);
            table_touch(limiter, entry, true);
        }
    }
    if (spending_too)
        overflow_excuse(limiter, subject, now);
    lock_release(&shard->lock);
}

void weir_reset(struct weir_limiter *limiter, uint64_t subject)
{
    forget(limiter, subject, true);
}

void weir_lift(struct weir_limiter *limiter, uint64_t subject)
{
    forget(limiter, subject, false);
}

void weir_each_ban(struct weir_limiter *limiter, struct weir_time now,
                   void (*visit)(void *context, const struct weir_ban *ban), void *context)
{
    for (size_t index = 0; index < WEIR_PARTS; index++) {
        struct shard *shard = table_lock(limiter, index, &now);
        for (size_t i = 0; i < shard->capacity; i++) {
            struct entry *entry = shard_entries(shard) + i;
            EACH_SLOT (slot, entry)
                if (slot->has_log)
                    ban_visit(entry->subject, limiter->rules.by_id[slot->rule], slot->log, now.steady_ns,
                              visit, context);
        }
        lock_release(&shard->lock);
    }
}

void weir_expire(struct weir_limiter *limiter, struct weir_time now)
{
    const uint32_t turn = atomic_fetch_add_explicit(&limiter->next_to_expire, 1, memory_order_relaxed);
    struct shard *shard = table_lock(limiter, turn % WEIR_PARTS, &now);
    table_sweep(limiter, shard, now);
    lock_release(&shard->lock);
}

struct weir_stats weir_limiter_stats(struct weir_limiter *limiter)
{
    struct weir_stats stats = {
        .memory = limiter->memory.used, .overflows = limiter->overflows, .bans = limiter->bans};
    for (size_t index = 0; index < WEIR_PARTS; index++) {
        struct shard *shard = table_lock(limiter, index, &(struct weir_time){0});
        stats.subjects += shard->count;
        lock_release(&shard->lock);
    }
    return stats;
}
