/* Checkpoints: what a gateway keeps across a restart, so that it can go on in an outage as if there had been
 * none.
 *
 * saved   = version, gateway, gateways, has left, boot, clock, subject...
 * subject = id, occupant, value, owed, [drafted, signer, token, view]
 *
 * The value and the states are each a length and that many bytes. `owed` is empty, and the rest left out,
 * for a subject that owes nothing. `drafted` was owed too, and sent in a swap with that signer and token.
 */
#include "budgets/lease/internal.h"

enum { SAVED_VERSION = 1, BUCKETS_AT_A_TIME = 1 << 16 };

bool engine_must_save(const struct engine *engine)
{
    return engine->must_save && engine->clock.is_set;
}

bool engine_has_changed(const struct engine *engine)
{
    return !list_empty(&engine->unsaved) || engine->must_save;
}

uint64_t engine_former_gateway(const struct engine *engine)
{
    return engine->former_gateway;
}

/* ---- Saving ---- */

/* A NULL state is an empty value. */
static void put_state(struct buf *out, const struct shared_state *state)
{
    struct buf value = {0};
    if (state)
        state_encode(state, &value);
    codec_put_text(out, buf_span(&value));
    out->failed |= value.failed;
    buf_fini(&value);
}

static void put_subject(struct buf *out, struct known_subject *subject)
{
    struct active_subject *active = subject->active;
    list_remove(&subject->unsaved);
    codec_put_fixed(out, subject->id);
    codec_put(out, subject->occupant);
    codec_put_text(out, active && active->lost.len ? buf_span(&active->lost) : subject_value(subject));
    if (!active || !active_owes(active)) {
        put_state(out, NULL);
        return;
    }
    put_state(out, &active->owed);
    put_state(out, active->owed_drafted.budgets.len ? &active->owed_drafted : NULL);
    codec_put_fixed(out, active->signer);
    codec_put_fixed(out, state_token(buf_span(&active->draft)));
    /* A share refills more slowly than what is owed does, so it cannot be worked out again. */
    put_state(out, active->is_cut_off && active->has_view ? &active->view : NULL);
    EACH_ITEM (struct local_budget, local, active->local_budgets)
        local->unsaved = 0;
}

void engine_save_changes(struct engine *engine, uint64_t boot_ns, struct buf *out)
{
    const struct fleet_clock *clock = &engine->clock;
    codec_put(out, SAVED_VERSION);
    /* Until the store has heard of this gateway, it is the former one that it may still count. */
    codec_put_fixed(out, engine->has_joined ? engine->settings.gateway : engine->former_gateway);
    codec_put(out, engine->gateways);
    codec_put(out, engine->has_left);
    codec_put_fixed(out, clock->is_guess ? 0 : boot_ns);
    const int64_t fields[] = {clock->least_ns,       clock->most_ns,          clock->skew_ns,
                              clock->wanted_skew_ns, clock->calendar_skew_ns, (int64_t)clock->sampled_ns};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        codec_put_fixed(out, (uint64_t)fields[i]);

    while (!list_empty(&engine->unsaved))
        put_subject(out, CONTAINER_OF(engine->unsaved.next, struct known_subject, unsaved));
    engine->must_save = false;
}

bool engine_save_more(struct engine *engine, size_t *cursor, size_t bytes, struct buf *out)
{
    const size_t end = out->len + bytes;
    for (size_t i = 0; i < BUCKETS_AT_A_TIME && out->len < end && *cursor <= engine->bucket_mask; i++)
        for (struct known_subject *subject = engine->buckets[(*cursor)++]; subject; subject = subject->next)
            put_subject(out, subject);
    return *cursor <= engine->bucket_mask;
}

/* ---- Loading ---- */

struct record {
    uint64_t id;
    uint32_t occupant;
    struct span value, owed, drafted, view;
    struct writer writer;
};

static struct span get_value(struct reader *reader)
{
    return codec_get_span(reader, codec_get(reader, reader->rest.len));
}

static struct record get_record(struct reader *reader)
{
    struct record record = {.id = codec_get_fixed(reader)};
    record.occupant = (uint32_t)codec_get(reader, 2 * OCCUPANT_VERIFIED - 1);
    record.value = get_value(reader);
    record.owed = get_value(reader);
    if (record.owed.len) {
        record.drafted = get_value(reader);
        record.writer.gateway = codec_get_fixed(reader);
        record.writer.token = codec_get_fixed(reader);
        record.view = get_value(reader);
    }
    return record;
}

static bool load_debts(struct engine *engine, struct active_subject *active, const struct record *record)
{
    struct rules *rules = engine_rules(engine);
    if (!state_decode(&active->owed_drafted, record->drafted, rules) ||
        (active->owed_drafted.budgets.len && !active_resume_swap(engine, active, record->writer)) ||
        !state_decode(&active->owed, record->owed, rules))
        return false;
    active_cut_off(engine, active);
    active->has_view = record->view.len != 0;
    return state_decode(&active->view, record->view, rules);
}

static bool load_subject(struct engine *engine, const struct record *record)
{
    struct known_subject *older = subject_find(engine, record->id);
    if (older)
        subject_free(engine, older);
    struct shared_state *state = &engine->spare;
    if (!state_decode(state, record->value, engine_rules(engine)))
        return false;
    state_advance(state, engine->fleet_now);
    const uint64_t life_ns = state_life_ns(state);
    const bool owes = record->owed.len != 0;

    struct active_subject *active = life_ns || owes ? active_open(engine, record->id, owes) : NULL;
    if (!active)
        return !owes;
    struct known_subject *subject = active->subject;
    subject->occupant = record->occupant;
    subject->idle_ns = engine->now.steady_ns + life_ns + STATE_KEPT_IDLE_NS;
    if (!active_set_value(active, record->value) || (owes && !load_debts(engine, active, record))) {
        subject_free(engine, subject);
        return false;
    }
    subject->is_inherited = true;
    if (owes)
        subject_weigh(engine, subject);
    else
        active_close(engine, active);
    return true;
}

static bool load_fleet(struct engine *engine, struct reader *reader, uint64_t boot_ns)
{
    const uint64_t gateway = codec_get_fixed(reader);
    const uint64_t gateways = codec_get(reader, FLEET_MOST_GATEWAYS);
    const bool has_left = codec_get(reader, 1);
    const uint64_t saved_boot_ns = codec_get_fixed(reader);
    struct fleet_clock clock = {
        .is_set = true, .is_guess = MAX(saved_boot_ns, boot_ns) - MIN(saved_boot_ns, boot_ns) > NS_PER_MS};
    int64_t *const fields[] = {&clock.least_ns, &clock.most_ns, &clock.skew_ns, &clock.wanted_skew_ns,
                               &clock.calendar_skew_ns};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        *fields[i] = (int64_t)codec_get_fixed(reader);
    clock.sampled_ns = codec_get_fixed(reader);

    if (reader->failed || gateways == 0 || clock.least_ns > clock.most_ns)
        return false;
    engine->former_gateway = gateway;
    engine->gateways = gateways;
    engine->trusts_store = has_left;
    engine->clock = clock;
    return true;
}

bool engine_load(struct engine *engine, struct span saved, uint64_t boot_ns, struct weir_time now)
{
    struct reader reader = {.rest = saved};
    bool ok = codec_get(&reader, UINT8_MAX) == SAVED_VERSION && load_fleet(engine, &reader, boot_ns);
    engine_set_time(engine, now);
    while (ok && reader.rest.len) {
        const struct record record = get_record(&reader);
        ok = !reader.failed && load_subject(engine, &record);
    }
    return ok;
}
