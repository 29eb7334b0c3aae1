/* What is spent, and the bans that limits set. An item is the seed that subjects are hashed with, the steady
 * and the wall time of the dump, and a snapshot (limiter/snapshot.h). There is one for the seed even if
 * nothing is spent. */
#include "backup/parts.h"
#include "base/log.h"
#include "budgets/journal/commands.h"
#include "budgets/redis/transfer.h"
#include "limiter/snapshot.h"
#include "limiter/table.h"
#include "store/store.h"

/* Ends the item if it is full. Returns with one begun, in which `snapshot` has room. */
static bool make_room(struct dump *dump, struct snapshot *snapshot, uint64_t seed, struct weir_time now)
{
    if (dump->item.len >= ITEM_BYTES && !dump_end_item(dump))
        return false;
    if (dump->item.len)
        return true;
    *snapshot = (struct snapshot){.limiter = snapshot->limiter, .out = &dump->item};
    codec_put_fixed(&dump->item, seed);
    codec_put_fixed(&dump->item, now.steady_ns);
    codec_put_fixed(&dump->item, now.wall_ns);
    return true;
}

static bool dump_limiter(struct dump *dump, struct weir_limiter *limiter)
{
    struct snapshot snapshot = {.limiter = limiter};
    for (size_t part = 0; part < WEIR_PARTS; part++) {
        if (!make_room(dump, &snapshot, weir_limiter_seed(limiter), weir_now()))
            return false;
        dump->entries += snapshot_add_part(&snapshot, part);
    }
    return dump_end_item(dump);
}

/* Only the whole journal tells a subject's latest state. So it is read once for each slice of the subjects.
 */
static bool dump_journal(struct dump *dump)
{
    struct folder folder;
    struct buf commands = {0};
    bool ok = folder_open(&folder, dump->data_dir, dump->error) &&
              commands_waiting(&folder, &commands, dump->error);
    const size_t slices = ok ? journal_slices(&folder) : 0;
    for (size_t slice = 0; ok && slice < slices; slice++) {
        struct weir_limiter *limiter = journal_load_slice(&folder, slice, slices, dump->error);
        if (limiter)
            commands_apply(buf_span(&commands), limiter);
        ok = limiter && dump_limiter(dump, limiter);
        weir_limiter_free(limiter);
    }
    buf_fini(&commands);
    folder_close(&folder);
    return ok;
}

struct shared_dump {
    struct dump *dump;
    struct budget_session session;
    struct snapshot snapshot;
};

static bool make_shared_room(struct shared_dump *shared)
{
    const struct fleet_state fleet = shared->session.fleet;
    return make_room(shared->dump, &shared->snapshot, fleet.seed, fleet_state_time(fleet));
}

/* Units that are out on a lease count as spent. Requests in flight are left out, as from a journal. */
static bool dump_state(void *context, uint64_t subject)
{
    struct shared_dump *shared = context;
    struct shared_state *state = &shared->session.state;
    bool is_spent = false;
    snapshot_begin_record(&shared->snapshot, subject);
    EACH_ITEM (struct stored_budget, stored, state->budgets) {
        rule_advance(stored->rule, &stored->budget, state->time);
        if (state_counts(state, stored))
            is_spent |= snapshot_add_budget(&shared->snapshot, stored->rule, &stored->budget);
    }
    snapshot_end_record(&shared->snapshot);
    shared->dump->entries += is_spent;
    return make_shared_room(shared);
}

static bool dump_shared(struct dump *dump)
{
    struct redis_keyspace *keyspace = dump->store->keyspace;
    struct shared_dump shared = {.dump = dump};
    bool ok = budget_session_begin(&shared.session, keyspace, 0, dump->error);
    if (ok && shared.session.fleet.seed)
        ok = make_shared_room(&shared) && budget_session_each(&shared.session, keyspace, dump_state, &shared);
    budget_session_end(&shared.session);
    return ok;
}

bool dump_budgets(struct dump *dump)
{
    return dump->store->keyspace ? dump_shared(dump) : dump_journal(dump);
}

static bool refuse_other_seed(struct load *load, struct weir_limiter *limiter)
{
    if (!load->is_in_use)
        return error_set(load->error, "a gateway has begun to use the store; stop it, and restore again");
    if (!load->has_warned && weir_limiter_stats(limiter).subjects) {
        log_warn("budgets and bans were not copied, because a gateway has used this store already; "
                 "they start afresh");
        load->has_warned = true;
    }
    return true;
}

/* They are sums by hash, so there is no telling which subjects to give them to. */
static void warn_of_overflow(struct load *load, const struct weir_limiter *limiter)
{
    for (size_t part = 0; part < WEIR_PARTS && !load->has_warned; part++) {
        if (!limiter->shards[part].overflow_entries)
            continue;
        log_warn("a fleet has no overflow budgets, so callers that had no room in `memory` start afresh");
        load->has_warned = true;
    }
}

static bool add_to_shared(struct load *load, struct weir_limiter *limiter)
{
    struct budget_session session;
    const uint64_t seed = weir_limiter_seed(limiter);
    bool ok = budget_session_begin(&session, load->store->keyspace, seed, load->error);
    if (ok && session.fleet.seed != seed)
        ok = refuse_other_seed(load, limiter);
    else if (ok)
        ok = budget_session_add(&session, limiter, &load->added.of[PART_budgets]);
    if (ok)
        warn_of_overflow(load, limiter);
    budget_session_end(&session);
    return ok;
}

static bool add_to_journal(struct load *load, struct weir_limiter *limiter)
{
    load->added.of[PART_budgets] += weir_limiter_stats(limiter).subjects;
    return journal_add(load->data_dir, limiter, load->error);
}

bool load_budgets(struct load *load, struct span item)
{
    struct reader reader = {.rest = item};
    const uint64_t seed = codec_get_fixed(&reader);
    struct snapshot_loader loader = {.now = weir_now()};
    loader.saved.steady_ns = codec_get_fixed(&reader);
    loader.saved.wall_ns = codec_get_fixed(&reader);
    if (reader.failed || !seed || MAX(loader.saved.steady_ns, loader.saved.wall_ns) > CODEC_LATEST_NS)
        return load_damaged(load);
    loader.limiter = weir_limiter_new(&(struct weir_options){.seed = seed});
    if (!loader.limiter)
        return error_set(load->error, "out of memory");
    bool ok = snapshot_load(&loader, reader.rest) || load_damaged(load);
    if (ok && load->store)
        ok = load->store->keyspace ? add_to_shared(load, loader.limiter)
                                   : add_to_journal(load, loader.limiter);
    weir_limiter_free(loader.limiter);
    return ok;
}
