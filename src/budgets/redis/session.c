#include "budgets/redis/session.h"

#include "base/clock.h"
#include "base/digest.h"
#include "limiter/table.h"

redisReply *session_run(struct budget_session *session, const struct redis_eval *call)
{
    if (!call)
        error_format(session->error, "out of memory");
    return call ? redis_client_run(session->client, call, session->error) : NULL;
}

bool session_begin(struct budget_session *session, struct redis_client *client, const char *prefix,
                   uint64_t seed, struct error *error)
{
    *session = (struct budget_session){.client = client, .caller.prefix = prefix, .error = error};
    if (!random_fill(&session->caller.gateway, sizeof session->caller.gateway))
        return error_set(error, "the system has no randomness to give");
    redisReply *reply = session_run(session, call_to_meet(&session->caller, PRESENCE_NONE, seed, NULL));
    if (!reply)
        return false;
    session->fleet = fleet_state_of(reply);
    freeReplyObject(reply);
    session->limiter = weir_limiter_new(&(struct weir_options){.seed = session->fleet.seed});
    return session->limiter || error_set(error, "out of memory");
}

void session_end(struct budget_session *session)
{
    state_fini(&session->state);
    buf_fini(&session->value);
    redis_args_fini(&session->caller.args);
    weir_limiter_free(session->limiter);
}

bool session_draft(struct budget_session *session, struct swap *swap)
{
    swap->expected = session->state.token;
    session->state.token = session->caller.gateway | 1;
    buf_clear(&session->value);
    state_encode(&session->state, &session->value);
    swap->value = buf_span(&session->value);
    swap->life_ms = divide_up(state_life_ns(&session->state) + STATE_KEPT_IDLE_NS, NS_PER_MS);
    return !session->value.failed || error_set(session->error, "out of memory");
}

enum swap_result session_swap(struct budget_session *session, struct swap *swap)
{
    const uint64_t now_ms = fleet_state_time(session->fleet).steady_ns / NS_PER_MS;
    redisReply *reply = session_run(session, call_to_swap(&session->caller, &swap, 1, now_ms));
    if (!reply && !session->caller.has_slots && strstr(session->error->text, "CROSSSLOT")) {
        session->caller.has_slots = true;
        reply = session_run(session, call_to_swap(&session->caller, &swap, 1, now_ms));
    }
    struct span value;
    enum swap_result result = swap_result_at(reply, 0, &value);

    if (result == SWAP_DIFFERS && !state_decode(&session->state, value, &session->limiter->rules)) {
        error_format(session->error,
                     "the shared store has budgets that this version cannot read; use a newer Weir");
        result = SWAP_FAILED;
    }
    if (reply)
        freeReplyObject(reply);
    return result;
}
