#include "base/lock.h"

#ifdef WEIR_CHECK_LOCKS

enum { HELD_MOST = 64 };

/* This thread's locks, in the order of their taking. */
static _Thread_local const struct lock *held[HELD_MOST];
static _Thread_local size_t held_count;

static size_t position_of(const struct lock *lock)
{
    size_t at = 0;
    while (at < held_count && held[at] != lock)
        at++;
    return at;
}

bool lock_is_held(const struct lock *lock)
{
    return position_of(lock) < held_count;
}

void lock_note_taking(const struct lock *lock)
{
    const struct lock *last = held_count ? held[held_count - 1] : NULL;
    assert(!last || last->rank < lock->rank || (last->rank == lock->rank && last < lock));
    assert(held_count < HELD_MOST);
    held[held_count++] = lock;
}

void lock_note_release(const struct lock *lock)
{
    assert(lock_is_held(lock));
    held_count--;
    for (size_t at = position_of(lock); at < held_count; at++)
        held[at] = held[at + 1];
}

#endif
