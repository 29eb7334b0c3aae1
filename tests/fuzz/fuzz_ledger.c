/* A subject's value from the shared store. Whatever decodes must be safe to work on, and must decode again.
 */
#include <assert.h>

#include "budgets/lease/ledger.h"
#include "fuzz.h"
#include "limiter/table.h"

static void work_on(struct ledger *ledger, const struct rules *rules)
{
    ledger_advance(ledger, (struct weir_time){1000 * WEIR_SECOND, 1000 * WEIR_SECOND});
    for (uint32_t id = 1; id <= rules->count; id++) {
        const struct weir_rule *rule = rules->by_id[id];
        const uint64_t now_ns = budget_clock(&rule->limit, ledger->time);
        const uint64_t receipt = budget_charge(ledger_budget(ledger, rule), &rule->limit, 2, now_ns);
        budget_fits_at(ledger_budget(ledger, rule), &rule->limit, 1, now_ns);
        ledger_refund(ledger, rule, 1, receipt);
        ledger_held_by_others(ledger, rule, 1);
    }
    ledger_sign(ledger, 1, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span input = {(const char *)data, size};
    struct weir_limiter *limiter = weir_limiter_new(&(struct weir_options){.seed = 1});
    struct ledger ledger = {0};
    struct buf value = {0};

    if (ledger_decode(&ledger, input, &limiter->rules)) {
        assert(ledger.token == ledger_token(input) && ledger.reset_token == ledger_reset_token(input));
        work_on(&ledger, &limiter->rules);
        ledger_encode(&ledger, &value);
        const bool decodes_again = ledger_decode(&ledger, buf_span(&value), &limiter->rules);
        assert(decodes_again || ledger.time.steady_ns > CODEC_LATEST_NS / 2 ||
               ledger.time.wall_ns > CODEC_LATEST_NS / 2);
    }
    buf_fini(&value);
    ledger_fini(&ledger);
    weir_limiter_free(limiter);
    return 0;
}
