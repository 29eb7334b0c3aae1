#include "client/pacer_file_v2.h"

#include <assert.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/macros.h"

enum { SLOTS = 256, ESTIMATES = 32 };

/* Only the fields that are wanted have their names. */
struct head_v2 {
    char format[16];
    uint64_t size;
    char boot[40];
    uint64_t lock, salt;
    struct {
        uint64_t owner, used_ns, checksum;
    } index[SLOTS];
};

struct pacer_v2 {
    char before_pause[2152];
    uint64_t paused_until_ns;
    char before_rate[40];
    uint64_t rate_ready_ns;
    char before_estimates[3136];
    uint32_t estimate_count;
    struct estimate_v2 {
        char before_left[16];
        int64_t left;
        char before_cost[40];
        int64_t least_cost;
        char before_reset[8];
        uint64_t reset_at_ns, earliest_reset_ns, barred_until_ns;
        char rest[184];
    } estimates[ESTIMATES];
};

static_assert(sizeof(struct head_v2) + SLOTS * sizeof(struct pacer_v2) == 3735632, "the size of version 2");

static uint64_t held_until(const struct pacer_v2 *pacer)
{
    uint64_t until_ns = MAX(pacer->paused_until_ns, pacer->rate_ready_ns);
    for (uint32_t i = 0; i < pacer->estimate_count; i++) {
        const struct estimate_v2 *estimate = &pacer->estimates[i];
        until_ns = MAX(until_ns, estimate->barred_until_ns);
        if (estimate->left < estimate->least_cost)
            until_ns = MAX(until_ns, estimate->reset_at_ns);
    }
    return until_ns;
}

uint64_t pacer_file_v2_held_until(int fd, struct span boot, const struct digest *identity)
{
    struct head_v2 head;
    struct pacer_v2 pacer;
    if (pread(fd, &head, sizeof head, 0) != sizeof head || head.size != sizeof head + SLOTS * sizeof pacer ||
        !span_equal(boot, (struct span){head.boot, sizeof head.boot}))
        return 0;
    const uint64_t owner = hash_span(digest_span(identity), head.salt);
    size_t slot = 0;
    while (slot < SLOTS && head.index[slot].owner != owner)
        slot++;
    if (slot == SLOTS ||
        pread(fd, &pacer, sizeof pacer, (off_t)(sizeof head + slot * sizeof pacer)) != sizeof pacer ||
        pacer.estimate_count > ESTIMATES)
        return 0;
    const struct span in_use = {(const char *)&pacer, offsetof(struct pacer_v2, estimates) +
                                                          pacer.estimate_count * sizeof *pacer.estimates};
    return hash_span(in_use, owner) == head.index[slot].checksum ? held_until(&pacer) : 0;
}
