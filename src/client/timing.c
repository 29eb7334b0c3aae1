#include "client/timing.h"

#include "base/macros.h"

#define SLOW_ANSWER_NS NS_PER_S

void timing_send(struct timing *timing, uint64_t serial, uint64_t now_ns)
{
    timing->charged_ns[serial % CHARGES_KEPT] = timing_is_slow(timing) ? now_ns + ARRIVAL_NS : 0;
}

void timing_answer(struct timing *timing, uint64_t serial, uint64_t latest, uint64_t sent_ns, uint64_t now_ns)
{
    const uint64_t before_ns = timing->slowest_ns;
    timing->latency_ns = now_ns - sent_ns;
    /* One long poll does not make a server slow. */
    const uint64_t counted_ns =
        MIN(timing->latency_ns + 1, before_ns ? 4 * before_ns + NS_PER_MS : UINT64_MAX);
    timing->slowest_ns = MAX(counted_ns, before_ns - before_ns / 4);
    uint64_t *charged_ns = &timing->charged_ns[serial % CHARGES_KEPT];
    if (latest - serial < CHARGES_KEPT)
        *charged_ns = *charged_ns ? MIN(*charged_ns, now_ns) : now_ns;
}

bool timing_is_slow(const struct timing *timing)
{
    return timing->slowest_ns >= SLOW_ANSWER_NS;
}

uint64_t timing_first_charge_ns(const struct timing *timing, uint64_t latest, uint64_t count)
{
    const bool kept = count && count <= MIN(CHARGES_KEPT, latest);
    return kept ? timing->charged_ns[(latest - count + 1) % CHARGES_KEPT] : 0;
}

uint64_t timing_charges_since(const struct timing *timing, uint64_t latest, uint64_t since_ns)
{
    uint64_t count = 0;
    for (uint64_t back = 1; back <= MIN(CHARGES_KEPT, latest); back++) {
        const uint64_t charged_ns = timing_first_charge_ns(timing, latest, back);
        if (!charged_ns || charged_ns >= since_ns)
            count++;
    }
    return count;
}
