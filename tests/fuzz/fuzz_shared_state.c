/* A subject's value from the shared store. Whatever decodes must be safe to work on, and must decode again.
 */
#include <assert.h>

#include "budgets/lease/state.h"
#include "fuzz.h"
#include "limiter/table.h"

static void work_on(struct shared_state *shared, const struct rules *rules)
{
    state_advance(shared, (struct weir_time){1000 * WEIR_SECOND, 1000 * WEIR_SECOND});
    for (uint32_t id = 1; id <= rules->count; id++) {
        const struct weir_rule *rule = rules->by_id[id];
        const uint64_t now_ns = budget_clock(&rule->limit, shared->time);
        const uint64_t receipt = budget_charge(state_budget(shared, rule), &rule->limit, 2, now_ns);
        budget_fits_at(state_budget(shared, rule), &rule->limit, 1, now_ns);
        state_refund(shared, rule, 1, receipt);
        state_held_by_others(shared, rule, 1);
    }
    state_sign(shared, 1, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span input = {(const char *)data, size};
    struct weir_limiter *limiter = weir_limiter_new(&(struct weir_options){.seed = 1});
    struct shared_state shared = {0};
    struct buf value = {0};

    if (state_decode(&shared, input, &limiter->rules)) {
        assert(shared.token == state_token(input) && shared.reset_token == state_reset_token(input));
        work_on(&shared, &limiter->rules);
        state_encode(&shared, &value);
        const bool decodes_again = state_decode(&shared, buf_span(&value), &limiter->rules);
        assert(decodes_again || shared.time.steady_ns > CODEC_LATEST_NS / 2 ||
               shared.time.wall_ns > CODEC_LATEST_NS / 2);
    }
    buf_fini(&value);
    state_fini(&shared);
    weir_limiter_free(limiter);
    return 0;
}
