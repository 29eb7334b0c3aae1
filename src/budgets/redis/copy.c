/* From a single gateway's journal to the shared store. */
#include "base/log.h"
#include "budgets/journal/orders.h"
#include "budgets/redis/budgets.h"
#include "budgets/redis/desk.h"
#include "config/config.h"
#include "limiter/snapshot.h"
#include "limiter/table.h"

struct copy {
    struct budget_desk desk;
    struct weir_limiter *saved;
    uint64_t steady_ns; /* this process's, at the time that the desk read the fleet's */
    size_t count;
};

static void add_budget(struct copy *copy, const struct slot *slot)
{
    struct ledger *ledger = &copy->desk.ledger;
    const struct weir_rule *rule = copy->saved->rules.by_id[slot->rule];
    struct budget scratch;
    const struct budget *from = slot_open(slot, &scratch);
    struct budget *to = ledger_budget(ledger, rule);

    memcpy(to, from, offsetof(struct budget, marks) + from->room * sizeof *from->marks);
    snapshot_shift(to, &rule->limit, copy->steady_ns, ledger->time.steady_ns);
}

static bool copy_entry(struct copy *copy, struct entry *entry)
{
    struct budget_desk *desk = &copy->desk;
    size_t count = 0;
    const struct slot *slots = entry_slots(entry, &count);

    ledger_fini(&desk->ledger);
    desk->ledger.time = fleet_state_time(desk->fleet);
    for (size_t i = 0; i < count; i++)
        if (slots[i].rule)
            add_budget(copy, &slots[i]);
    if (ledger_life_ns(&desk->ledger) == 0)
        return true;

    uint64_t banned_ns = ledger_ban_end(&desk->ledger);
    struct swap swap = {.subject = entry->subject};
    const enum swap_result result = desk_draft(desk, &swap) ? desk_swap(desk, &swap) : SWAP_FAILED;
    copy->count += result == SWAP_DONE;
    if (result == SWAP_FAILED || banned_ns == 0)
        return result != SWAP_FAILED;

    banned_ns -= (uint64_t)desk->fleet.skew_ns;
    redisReply *reply =
        desk_run(desk, call_to_note_ban(&desk->caller, entry->subject, banned_ns, desk->fleet.store_ns));
    if (!reply)
        return false;
    freeReplyObject(reply);
    return true;
}

static bool copy_all(struct copy *copy)
{
    copy->steady_ns = weir_now().steady_ns;
    if (copy->desk.fleet.seed != weir_limiter_seed(copy->saved)) {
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

bool redis_budgets_copy(const struct config *config, struct redis_client *client, const char *data_dir,
                        size_t *count, struct error *error)
{
    struct folder folder;
    struct copy copy = {0};
    if (folder_open(&folder, data_dir, error))
        copy.saved = orders_foresee(&folder, JOURNAL_TO_READ, error);
    folder_close(&folder);

    bool ok = copy.saved;
    if (ok && weir_limiter_stats(copy.saved).subjects)
        ok = desk_begin(&copy.desk, client, config->store.prefix, weir_limiter_seed(copy.saved), error) &&
             copy_all(&copy);
    *count = copy.count;
    desk_end(&copy.desk);
    weir_limiter_free(copy.saved);
    return ok;
}
