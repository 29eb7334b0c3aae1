#include "base/clock.h"

#include <stdatomic.h>

static uint64_t read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t clock_monotonic_ns(void)
{
    return read_ns(CLOCK_BOOTTIME);
}

uint64_t clock_thread_ns(void)
{
    return read_ns(CLOCK_THREAD_CPUTIME_ID);
}

struct timespec clock_deadline(uint64_t after_ns)
{
    const uint64_t ns = read_ns(CLOCK_MONOTONIC) + after_ns;
    return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}

uint64_t clock_system_ns(void)
{
    return read_ns(CLOCK_REALTIME);
}

/* One thread writes these. A running process changes the first or the second, so no reader sees half a
 * change. */
static _Atomic uint64_t steady_offset_ns;
static _Atomic int64_t lead_ns, least_lead_ns, system_ahead_ns;
static _Atomic uint64_t stepped_ns, uncounted_ns;
static atomic_bool is_set;

uint64_t clock_steady_ns(void)
{
    uint64_t offset_ns = steady_offset_ns;
    if (offset_ns == 0) {
        atomic_compare_exchange_strong(&steady_offset_ns, &offset_ns,
                                       clock_system_ns() - clock_monotonic_ns());
        offset_ns = steady_offset_ns;
    }
    return clock_monotonic_ns() + offset_ns;
}

uint64_t clock_wall_at(uint64_t steady_ns)
{
    return is_set ? steady_ns + (uint64_t)lead_ns : clock_system_ns();
}

uint64_t clock_wall_ns(void)
{
    return is_set ? clock_wall_at(clock_steady_ns()) : clock_system_ns();
}

void clock_set(uint64_t steady_less_monotonic_ns, struct clock_lead lead)
{
    steady_offset_ns = steady_less_monotonic_ns;
    stepped_ns = lead.stepped_ns;
    least_lead_ns = lead.least_ns;
    lead_ns = lead.now_ns; /* after those two, and read before them */
    is_set = true;
}

uint64_t clock_to_system_ns(uint64_t wall_ns)
{
    return wall_ns + (uint64_t)system_ahead_ns;
}

uint64_t clock_uncounted_ns(void)
{
    return uncounted_ns;
}

void clock_set_system_ahead(int64_t ahead_ns, bool after_reboot)
{
    system_ahead_ns = ahead_ns;
    uncounted_ns = after_reboot && ahead_ns > 0 ? (uint64_t)ahead_ns : 0;
}

uint64_t clock_expiry_ns(uint64_t kept_ns)
{
    const uint64_t steady_ns = clock_steady_ns(), wall_ns = clock_wall_at(steady_ns);
    return is_set && steady_ns < stepped_ns + kept_ns ? steady_ns + (uint64_t)least_lead_ns : wall_ns;
}
