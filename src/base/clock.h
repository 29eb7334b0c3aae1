#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* Never steps, and runs on while the machine sleeps. The same for every process until the next boot. */
uint64_t clock_monotonic_ns(void);

/* The processor time that this thread has had. It takes a system call. */
uint64_t clock_thread_ns(void);

/* For a wait on CLOCK_MONOTONIC. */
struct timespec clock_deadline(uint64_t after_ns);

/* Unix time as the machine has it, which may step either way at any moment. */
uint64_t clock_system_ns(void);

/* For how long things last. It starts as the system's time and never steps, until clock_set. */
uint64_t clock_steady_ns(void);

/* Unix time, for dates and calendars. It is the system's until clock_set, and then steady time plus a lead.
 */
uint64_t clock_wall_ns(void);

/* As clock_wall_ns, given what clock_steady_ns has just said. */
uint64_t clock_wall_at(uint64_t steady_ns);

/* How the wall clock stands to steady time, and has stood. */
struct clock_lead {
    int64_t now_ns;
    int64_t least_ns, most_ns; /* over the latest run of steps */
    uint64_t stepped_ns;       /* the steady time of the latest step */
};

/* Takes this process's clocks off the system's. store/clock_watcher.h decides what they say from then on. */
void clock_set(uint64_t steady_less_monotonic_ns, struct clock_lead lead);

/* What the system clock will say at a wall time, for a client that compares it with the Date header. */
uint64_t clock_to_system_ns(uint64_t wall_ns);

/* The time for which the machine seems to have been off, until the clocks skip it. Whatever begins now and
 * must last for a while adds this to its life. Read it before the clock. */
uint64_t clock_uncounted_ns(void);

/* Wall time as it will be once that has been skipped. */
static inline uint64_t clock_latest_ns(void)
{
    const uint64_t uncounted_ns = clock_uncounted_ns();
    return clock_wall_ns() + uncounted_ns;
}

/* For those three. */
void clock_set_system_ahead(int64_t ahead_ns, bool after_reboot);

/* Wall time without the steps forward of the last `kept_ns`. What is dated by the wall clock and kept for
 * that long expires by this, so that no step shortens its life. */
uint64_t clock_expiry_ns(uint64_t kept_ns);

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}
