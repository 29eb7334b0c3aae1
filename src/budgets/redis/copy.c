/* From a single gateway's journal to the shared store. */
#include "base/log.h"
#include "budgets/journal/commands.h"
#include "budgets/redis/budgets.h"
#include "budgets/redis/session.h"
#include "limiter/snapshot.h"
#include "limiter/table.h"

struct copy {
    struct budget_session session;
    struct weir_limiter *saved;
    uint64_t steady_ns; /* this process's, at the time that the session read the fleet's */
    uint64_t *count;
};

static void add_budget(struct copy *copy, const struct slot *slot)
{
    struct shared_state *state = &copy->session.state;
    const struct weir_rule *rule = copy->saved->rules.by_id[slot->rule];
    struct budget scratch;
    const struct budget *from = slot_open(slot, &scratch);
    struct budget *to = state_budget(state, rule);

    memcpy(to, from, offsetof(struct budget, marks) + from->room * sizeof *from->marks);
    snapshot_shift(to, &rule->limit, copy->steady_ns, state->time.steady_ns);
}

static bool copy_entry(struct copy *copy, struct entry *entry)
{
    struct budget_session *session = &copy->session;

    state_fini(&session->state);
    session->state.time = fleet_state_time(session->fleet);
    EACH_SLOT (slot, entry)
        add_budget(copy, slot);
    if (state_life_ns(&session->state) == 0)
        return true;

    uint64_t banned_ns = state_ban_end(&session->state);
    struct swap swap = {.subject = entry->subject};
    const enum swap_result result =
        budget_session_draft(session, &swap) ? budget_session_swap(session, &swap) : SWAP_FAILED;
    if (result == SWAP_DONE)
        ++*copy->count;
    if (result == SWAP_FAILED || banned_ns == 0)
        return result != SWAP_FAILED;

    banned_ns -= (uint64_t)session->fleet.skew_ns;
    redisReply *reply = budget_session_run(
        session, script_note_ban(&session->scripts, entry->subject, banned_ns, session->fleet.store_ns));
    const bool noted = reply != NULL;
    freeReplyObject(reply);
    return noted;
}

static bool copy_all(struct copy *copy)
{
    copy->steady_ns = weir_now().steady_ns;
    if (copy->session.fleet.seed != weir_limiter_seed(copy->saved)) {
        log_warn("budgets and bans were not copied, because a gateway has used this store already; "
                 "they start afresh");
        return true;
    }
    for (size_t part = 0; part < WEIR_PARTS; part++) {
        const struct shard *shard = &copy->saved->shards[part];
        for (size_t i = 0; i < shard->capacity; i++)
            if (!copy_entry(copy, shard_entries(shard) + i))
                return false;
    }
    return true;
}

bool redis_budgets_copy(const struct redis_keyspace *keyspace, const char *data_dir, uint64_t *count,
                        struct error *error)
{
    struct folder folder;
    struct copy copy = {.count = count};
    if (folder_open(&folder, data_dir, error))
        copy.saved = commands_preview(&folder, JOURNAL_TO_READ, error);
    folder_close(&folder);

    bool ok = copy.saved;
    if (ok && weir_limiter_stats(copy.saved).subjects)
        ok = budget_session_begin(&copy.session, keyspace, weir_limiter_seed(copy.saved), error) &&
             copy_all(&copy);
    budget_session_end(&copy.session);
    weir_limiter_free(copy.saved);
    return ok;
}
