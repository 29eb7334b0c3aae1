#include "capacity/apportion.h"

#include <stdlib.h>

#define ROUNDING 1e-6

static int by_tenant(const void *a, const void *b)
{
    const uint64_t first = ((const struct flow *)a)->tenant.id, second = ((const struct flow *)b)->tenant.id;
    return (first > second) - (first < second);
}

/* A tenant that calls three gateways has one weight, not three. */
static void find_parts(struct flow *flows, size_t count)
{
    if (count)
        qsort(flows, count, sizeof *flows, by_tenant);
    for (size_t first = 0, end = 0; first < count; first = end) {
        double demand = 0;
        for (; end < count && flows[end].tenant.id == flows[first].tenant.id; end++)
            demand += flows[end].tenant.demand;
        for (size_t i = first; i < end; i++)
            flows[i].part = flows[i].tenant.id ? flows[i].tenant.demand / demand : 1;
    }
}

static double weight_of(const struct flow *flow)
{
    return flow->tenant.weight * flow->part;
}

/* Weighted max-min fairness: the seats for each unit of weight, once those who want less have all they want.
 */
static double find_level(const struct flow *flows, size_t count, uint32_t seats)
{
    for (double level = 0;;) {
        double left = seats, weight = 0;
        for (size_t i = 0; i < count; i++) {
            if (flows[i].tenant.demand <= level * weight_of(&flows[i]))
                left -= flows[i].tenant.demand;
            else
                weight += weight_of(&flows[i]);
        }
        if (weight == 0 || left / weight <= level)
            return level;
        level = left / weight;
    }
}

static double claim_of(const struct member *member)
{
    return (double)member->head.credit_ns + (member->held > member->seats ? APPORTION_STICKINESS_NS : 0);
}

/* Who has the best claim to a seat that the fractions add up to; or NULL. */
static struct member *next_to_round_up(struct member *members, size_t count)
{
    struct member *best = NULL;
    for (struct member *member = members; member < members + count; member++) {
        if (member->target < member->seats + ROUNDING)
            continue;
        if (!best || claim_of(member) > claim_of(best) ||
            (claim_of(member) == claim_of(best) && member->id < best->id))
            best = member;
    }
    return best;
}

void apportion(struct member *members, size_t member_count, struct flow *flows, size_t flow_count,
               uint32_t seats)
{
    find_parts(flows, flow_count);
    const double level = find_level(flows, flow_count, seats);
    for (size_t i = 0; i < member_count; i++)
        members[i] = (struct member){.id = members[i].id, .held = members[i].held, .head = members[i].head};
    for (size_t i = 0; i < flow_count; i++) {
        const struct flow *flow = &flows[i];
        struct member *member = &members[flow->member];
        member->demand += flow->tenant.demand;
        member->weight += weight_of(flow);
        member->target += MIN(flow->tenant.demand, level * weight_of(flow));
    }
    for (size_t i = 0; i < member_count; i++) {
        members[i].seats = (uint32_t)MIN(members[i].target + ROUNDING, seats);
        seats -= members[i].seats;
    }
    for (struct member *next; seats > 0 && (next = next_to_round_up(members, member_count)); seats--)
        next->seats++;
}
