#include "budgets/redis/session.h"

#include "base/clock.h"
#include "base/digest.h"
#include "limiter/table.h"

redisReply *budget_session_run(struct budget_session *session, const struct redis_eval *eval)
{
    if (!eval)
        error_format(session->error, "out of memory");
    return eval ? redis_client_run(session->client, eval, session->error) : NULL;
}

bool budget_session_begin(struct budget_session *session, const struct redis_keyspace *keyspace,
                          uint64_t seed, struct error *error)
{
    *session = (struct budget_session){
        .client = keyspace->client, .scripts.prefix = keyspace->prefix, .error = error};
    if (!random_fill(&session->scripts.gateway, sizeof session->scripts.gateway))
        return error_set(error, "the system has no randomness to give");
    redisReply *reply =
        budget_session_run(session, script_heartbeat(&session->scripts, PRESENCE_NONE, seed, NULL));
    if (!reply)
        return false;
    session->fleet = fleet_state_of(reply);
    freeReplyObject(reply);
    session->limiter = weir_limiter_new(&(struct weir_options){.seed = session->fleet.seed});
    if (!session->limiter)
        return error_set(error, "out of memory");
    return true;
}

void budget_session_end(struct budget_session *session)
{
    state_fini(&session->state);
    buf_fini(&session->value);
    redis_args_fini(&session->scripts.args);
    weir_limiter_free(session->limiter);
}

bool budget_session_draft(struct budget_session *session, struct swap *swap)
{
    swap->expected = session->state.token;
    session->state.token = session->scripts.gateway | 1;
    buf_clear(&session->value);
    state_encode(&session->state, &session->value);
    swap->value = buf_span(&session->value);
    swap->life_ms = divide_up(state_life_ns(&session->state) + STATE_KEPT_IDLE_NS, NS_PER_MS);
    if (session->value.failed)
        return error_set(session->error, "out of memory");
    return true;
}

redisReply *budget_session_send(struct budget_session *session, struct swap *const *swaps, size_t *count)
{
    struct budget_scripts *scripts = &session->scripts;
    const uint64_t now_ms = fleet_state_time(session->fleet).steady_ns / NS_PER_MS;
    if (!scripts->has_slots) {
        redisReply *reply = budget_session_run(session, script_swap(scripts, swaps, *count, now_ms));
        if (reply || !strstr(session->error->text, "CROSSSLOT"))
            return reply;
        scripts->has_slots = true;
    }
    *count = 1;
    return budget_session_run(session, script_swap(scripts, swaps, 1, now_ms));
}

bool budget_session_read(struct budget_session *session, struct span value)
{
    return state_decode(&session->state, value, &session->limiter->rules) ||
           error_set(session->error,
                     "the shared store has budgets that this version cannot read; use a newer Weir");
}

enum swap_result budget_session_swap(struct budget_session *session, struct swap *swap)
{
    redisReply *reply = budget_session_send(session, &swap, &(size_t){1});
    struct span value;
    enum swap_result result = swap_result_at(reply, 0, &value);
    if (result == SWAP_DIFFERS && !budget_session_read(session, value))
        result = SWAP_FAILED;
    freeReplyObject(reply);
    return result;
}

bool fleet_count_gateways(const struct redis_keyspace *keyspace, uint64_t *count, struct error *error)
{
    struct budget_session session;
    const bool ok = budget_session_begin(&session, keyspace, 0, error);
    *count = session.fleet.gateways;
    budget_session_end(&session);
    return ok;
}
