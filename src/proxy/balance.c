/* Which of an upstream's servers gets a request. They take turns, and a failing one is skipped. */
#include "proxy/internal.h"
#include "proxy/pool.h"

/* A server is skipped for this long, doubling each time that it is tried again in vain: up to 8 s. */
enum { FIRST_SKIP_MS = 500, MOST_DOUBLINGS = 4 };

enum rank { GOOD, JUST_LOST, SKIPPED, EXCLUDED }; /* best first */

/* Requests that fail together are one failure, so only a trial lengthens the wait. */
void balance_skip(struct upstream_server *server)
{
    struct health *health = &server->health;
    health->failing = true;
    health->skip_until_ms = uv_now(server->proxy->net->loop) + ((uint64_t)FIRST_SKIP_MS << health->trials);
}

static enum rank rank_of(const struct upstream_server *server, const struct upstream_server *lost)
{
    if (server->health.skip_until_ms > uv_now(server->proxy->net->loop))
        return SKIPPED;
    return server == lost ? JUST_LOST : GOOD;
}

uint64_t balance_bit(const struct upstream *upstream, const struct upstream_server *server)
{
    size_t at = 0;
    while (upstream->servers[at] != server)
        at++;
    return UINT64_C(1) << at;
}

struct upstream_server *balance_choose(struct upstream *upstream, uint64_t excluded,
                                       const struct upstream_server *lost)
{
    struct upstream_server *chosen = upstream->servers[0];
    if (upstream->count == 1)
        return chosen;
    enum rank best = EXCLUDED;
    for (size_t i = 0, first = upstream->turn; i < upstream->count && best != GOOD; i++) {
        const size_t at = (first + i) % upstream->count;
        const enum rank rank = excluded >> at & 1 ? EXCLUDED : rank_of(upstream->servers[at], lost);
        if (rank < best) {
            best = rank;
            chosen = upstream->servers[at];
            upstream->turn = at + 1;
        }
    }
    assert(best != EXCLUDED);
    /* This request is the trial of whether it has recovered. The others go on skipping it meanwhile. */
    if (chosen->health.failing && best != SKIPPED) {
        chosen->health.trials = MIN(chosen->health.trials + 1, MOST_DOUBLINGS);
        balance_skip(chosen);
    }
    return chosen;
}
