#include "budgets/redis/desk.h"

#include "base/clock.h"
#include "base/digest.h"
#include "limiter/table.h"

redisReply *desk_run(struct budget_desk *desk, const struct redis_call *call)
{
    if (!call)
        error_format(desk->error, "out of memory");
    return call ? redis_client_run(desk->client, call, desk->error) : NULL;
}

bool desk_begin(struct budget_desk *desk, struct redis_client *client, const char *prefix, uint64_t seed,
                struct error *error)
{
    *desk = (struct budget_desk){.client = client, .caller.prefix = prefix, .error = error};
    if (!random_fill(&desk->caller.node, sizeof desk->caller.node))
        return error_set(error, "the system has no randomness to give");
    redisReply *reply = desk_run(desk, call_to_meet(&desk->caller, PRESENCE_NONE, seed, NULL));
    if (!reply)
        return false;
    desk->fleet = fleet_state_of(reply);
    freeReplyObject(reply);
    desk->limiter = weir_limiter_new(&(struct weir_options){.seed = desk->fleet.seed});
    return desk->limiter || error_set(error, "out of memory");
}

void desk_end(struct budget_desk *desk)
{
    ledger_fini(&desk->ledger);
    buf_fini(&desk->value);
    redis_words_fini(&desk->caller.words);
    weir_limiter_free(desk->limiter);
}

bool desk_draft(struct budget_desk *desk, struct swap *swap)
{
    swap->expected = desk->ledger.token;
    desk->ledger.token = desk->caller.node | 1;
    buf_clear(&desk->value);
    ledger_encode(&desk->ledger, &desk->value);
    swap->value = buf_span(&desk->value);
    swap->life_ms = divide_up(ledger_life_ns(&desk->ledger) + LEDGER_KEPT_IDLE_NS, NS_PER_MS);
    return !desk->value.failed || error_set(desk->error, "out of memory");
}

enum swap_result desk_swap(struct budget_desk *desk, struct swap *swap)
{
    const uint64_t now_ms = fleet_state_time(desk->fleet).steady_ns / NS_PER_MS;
    redisReply *reply = desk_run(desk, call_to_swap(&desk->caller, &swap, 1, now_ms));
    if (!reply && !desk->caller.has_slots && strstr(desk->error->text, "CROSSSLOT")) {
        desk->caller.has_slots = true;
        reply = desk_run(desk, call_to_swap(&desk->caller, &swap, 1, now_ms));
    }
    struct span value;
    enum swap_result result = swap_result_at(reply, 0, &value);

    if (result == SWAP_DIFFERS && !ledger_decode(&desk->ledger, value, &desk->limiter->rules)) {
        error_format(desk->error,
                     "the shared store has budgets that this version cannot read; use a newer Weir");
        result = SWAP_FAILED;
    }
    if (reply)
        freeReplyObject(reply);
    return result;
}
