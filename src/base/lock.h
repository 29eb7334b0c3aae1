/* Mutexes, and the order in which they are taken. The sanitized builds check that order. */
#pragma once

#include <assert.h>
#include <pthread.h>
#include <stdbool.h>

/* A thread may take a lock only if it comes after every lock that the thread holds. Locks of one rank are
 * taken in order of address. */
enum lock_rank {
    LOCK_AUDITOR,      /* recording a change to the configuration */
    LOCK_BAN_LIST,     /* following the list of bans */
    LOCK_BAN_SET,      /* replacing the set of bans, or taking a hold on it */
    LOCK_KEYRING,      /* writing the table of keys */
    LOCK_KEY_COPY,     /* a gateway's copy of a shared store's keys */
    LOCK_APPLYING,     /* applying statements' batches to the store */
    LOCK_BATCHES,      /* appending statements to the spool */
    LOCK_TOTALS,       /* the charges on their way to totals */
    LOCK_USAGE,        /* the counts that have not been saved */
    LOCK_EVENTS,       /* one worker's events that have not been counted */
    LOCK_GATES,        /* the queues of upstreams that have a capacity */
    LOCK_QUEUES,       /* the order of the requests in leaky buckets' queues */
    LOCK_LEASES,       /* the lease engine */
    LOCK_RESERVATIONS, /* the embedded budgets' unsettled reservations */
    LOCK_JOURNAL,      /* appending to the budgets' journal */
    LOCK_SHARD,        /* one shard of the table of budgets */
    LOCK_RULES,        /* adding a limit to the limiter */
    LOCK_SQLITE,       /* one connection to SQLite */
    LOCK_RECORDS,      /* the steps that wait for idempotency.db */
    LOCK_REDIS,        /* the blocking commands that wait for Redis */
    LOCK_TLS,          /* one TLS context, or the making of one */
    LOCK_TLS_DEFAULTS, /* what all TLS contexts share */
    LOCK_CLIENT,       /* one libweir-client's requests */
    LOCK_SHARES,       /* the census of connections and buffers */
    LOCK_JWKS,         /* one issuer's keys, and when they are fetched */
    LOCK_JWTS,         /* one shard of the verified tokens */
    LOCK_NOTIFIER,     /* the events that wait for the outbox */
    LOCK_LIBCURL,      /* loading libcurl */
    LOCK_LOG,          /* one log's waiting lines */
};

struct lock {
    pthread_mutex_t mutex;
    enum lock_rank rank;
};

#define LOCK_INIT(rank)                                                                                      \
    {                                                                                                        \
        PTHREAD_MUTEX_INITIALIZER, rank                                                                      \
    }

#ifdef WEIR_CHECK_LOCKS
void lock_note_taking(const struct lock *lock);
void lock_note_release(const struct lock *lock);
bool lock_is_held(const struct lock *lock);
#define LOCK_ASSERT_HELD(lock) assert(lock_is_held(lock))
#else
#define lock_note_taking(lock) ((void)(lock))
#define lock_note_release(lock) ((void)(lock))
#define LOCK_ASSERT_HELD(lock) ((void)(lock))
#endif

static inline void lock_init(struct lock *lock, enum lock_rank rank)
{
    pthread_mutex_init(&lock->mutex, NULL);
    lock->rank = rank;
}

static inline void lock_fini(struct lock *lock)
{
    pthread_mutex_destroy(&lock->mutex);
}

static inline void lock_take(struct lock *lock)
{
    lock_note_taking(lock);
    pthread_mutex_lock(&lock->mutex);
}

static inline void lock_release(struct lock *lock)
{
    lock_note_release(lock);
    pthread_mutex_unlock(&lock->mutex);
}
