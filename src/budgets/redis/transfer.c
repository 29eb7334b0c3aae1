#include "budgets/redis/transfer.h"

#include "db/redis/scan.h"
#include "limiter/snapshot.h"
#include "limiter/table.h"

_Static_assert((int)REDIS_NAMES_AT_ONCE <= (int)SWAPS_AT_ONCE, "a page of names is read in one batch");

struct batch {
    struct budget_session *session;
    struct swap swaps[SWAPS_AT_ONCE];
    size_t count;

    /* For reading. */
    bool (*visit)(void *context, uint64_t subject);
    void *context;

    /* For adding. */
    struct buf values[SWAPS_AT_ONCE];
    uint64_t *added;
};

static bool take_result(struct batch *batch, uint64_t subject, enum swap_result result, struct span value)
{
    struct budget_session *session = batch->session;
    if (result == SWAP_FAILED)
        return error_set(session->error, "the store's answer about budgets makes no sense");
    if (batch->added)
        *batch->added += result == SWAP_DONE;
    if (!batch->visit || result != SWAP_DIFFERS)
        return true;
    if (!budget_session_read(session, value))
        return false;
    state_advance(&session->state, fleet_state_time(session->fleet));
    return batch->visit(batch->context, subject);
}

static bool send_batch(struct batch *batch)
{
    struct swap *swaps[SWAPS_AT_ONCE];
    for (size_t i = 0; i < batch->count; i++)
        swaps[i] = &batch->swaps[i];
    bool ok = true;
    for (size_t done = 0; ok && done < batch->count;) {
        size_t count = batch->count - done;
        redisReply *reply = budget_session_send(batch->session, swaps + done, &count);
        ok = reply != NULL;
        for (size_t i = 0; ok && i < count; i++, done++) {
            struct span value;
            const enum swap_result result = swap_result_at(reply, i, &value);
            ok = take_result(batch, swaps[done]->subject, result, value);
        }
        freeReplyObject(reply);
    }
    batch->count = 0;
    return ok;
}

/* A swap that expects no value, and has none to write, gives the one that is there. */
static bool read_names(void *context, const char *const *names, size_t count)
{
    struct batch *batch = context;
    for (size_t i = 0; i < count; i++) {
        uint64_t subject = 0;
        if (span_to_u64(span_skip(span_of(names[i]), strlen("b:")), &subject) && subject)
            batch->swaps[batch->count++] = (struct swap){.subject = subject};
    }
    return send_batch(batch);
}

bool budget_session_each(struct budget_session *session, struct redis_keyspace *keyspace,
                         bool (*visit)(void *context, uint64_t subject), void *context)
{
    struct batch batch = {.session = session, .visit = visit, .context = context};
    return redis_keyspace_scan(keyspace, "b:*", read_names, &batch, session->error);
}

/* `steady_ns` is this process's time when the session read the fleet's. */
static void make_state(struct budget_session *session, struct weir_limiter *limiter, struct entry *entry,
                       uint64_t steady_ns)
{
    struct shared_state *state = &session->state;
    state_fini(state);
    state->time = fleet_state_time(session->fleet);
    EACH_SLOT (slot, entry) {
        const struct weir_rule *rule = limiter->rules.by_id[slot->rule];
        struct budget scratch;
        const struct budget *from = slot_open(slot, &scratch);
        struct budget *to = state_budget(state, rule);
        memcpy(to, from, offsetof(struct budget, marks) + from->room * sizeof *from->marks);
        snapshot_shift(to, &rule->limit, steady_ns, state->time.steady_ns);
    }
}

static bool note_ban(struct budget_session *session, uint64_t subject)
{
    const uint64_t end_ns = state_ban_end(&session->state);
    if (end_ns == 0)
        return true;
    const uint64_t until_ns = end_ns - (uint64_t)session->fleet.skew_ns;
    redisReply *reply = budget_session_run(
        session, script_note_ban(&session->scripts, subject, until_ns, session->fleet.store_ns));
    const bool noted = reply != NULL;
    freeReplyObject(reply);
    return noted;
}

/* Adds the session's state to the batch, which takes over the buffer of its value. */
static bool add_state(struct batch *batch, uint64_t subject)
{
    struct budget_session *session = batch->session;
    if (state_life_ns(&session->state) == 0)
        return true;
    struct swap *swap = &batch->swaps[batch->count];
    *swap = (struct swap){.subject = subject};
    if (!note_ban(session, subject) || !budget_session_draft(session, swap))
        return false;
    const struct buf spare = batch->values[batch->count];
    batch->values[batch->count++] = session->value;
    session->value = spare;
    return batch->count < SWAPS_AT_ONCE || send_batch(batch);
}

bool budget_session_add(struct budget_session *session, struct weir_limiter *limiter, uint64_t *added)
{
    struct batch batch = {.session = session};
    const uint64_t steady_ns = weir_now().steady_ns;
    bool ok = true;
    batch.added = added;
    for (const struct shard *shard = limiter->shards; ok && shard < limiter->shards + WEIR_PARTS; shard++) {
        for (size_t i = 0; ok && i < shard->capacity; i++) {
            struct entry *entry = shard_entries(shard) + i;
            if (subject_is_overflow(entry->subject))
                continue;
            make_state(session, limiter, entry, steady_ns);
            ok = add_state(&batch, entry->subject);
        }
    }
    ok = ok && send_batch(&batch);
    for (size_t i = 0; i < SWAPS_AT_ONCE; i++)
        buf_fini(&batch.values[i]);
    return ok;
}
