/* What a node keeps across a restart, so that it can go on in an outage as if there had been none.
 *
 * state   = version, node, nodes, has left, boot, clock, subject...
 * subject = id, value, owed, [drafted, signer, token, view]
 *
 * The value and the ledgers are each a length and that many bytes. `owed` is empty, and the rest left out,
 * for a subject that owes nothing. `drafted` was owed too, and sent in a swap with that signer and token. */
#include "budgets/lease/subject.h"

enum { STATE_VERSION = 1, BUCKETS_AT_A_TIME = 1 << 16 };

bool engine_must_save(const struct engine *engine)
{
    return engine->must_save && engine->clock.is_set;
}

bool engine_has_changed(const struct engine *engine)
{
    return !list_empty(&engine->unsaved) || engine->must_save;
}

uint64_t engine_former_node(const struct engine *engine)
{
    return engine->former_node;
}

/* ---- Saving ---- */

/* A NULL ledger is an empty value. */
static void put_ledger(struct buf *out, const struct ledger *ledger)
{
    struct buf value = {0};
    if (ledger)
        ledger_encode(ledger, &value);
    codec_put_text(out, buf_span(&value));
    out->failed |= value.failed;
    buf_fini(&value);
}

static void put_subject(struct buf *out, struct subject *subject)
{
    struct work *work = subject->work;
    list_remove(&subject->unsaved);
    codec_put_fixed(out, subject->id);
    codec_put_text(out, work && work->lost.len ? buf_span(&work->lost) : subject_value(subject));
    if (!work || !work_owes(work)) {
        put_ledger(out, NULL);
        return;
    }
    put_ledger(out, &work->owed);
    put_ledger(out, work->owed_drafted.lines.len ? &work->owed_drafted : NULL);
    codec_put_fixed(out, work->signer);
    codec_put_fixed(out, ledger_token(buf_span(&work->draft)));
    /* A share refills more slowly than what is owed does, so it cannot be worked out again. */
    put_ledger(out, work->is_cut_off && work->has_view ? &work->view : NULL);
    EACH_ITEM (struct stake, stake, work->stakes)
        stake->unsaved = 0;
}

void engine_save_changes(struct engine *engine, uint64_t boot_ns, struct buf *out)
{
    const struct fleet_clock *clock = &engine->clock;
    codec_put(out, STATE_VERSION);
    /* Until the store has heard of this node, it is the former one that it may still count. */
    codec_put_fixed(out, engine->has_met ? engine->settings.node : engine->former_node);
    codec_put(out, engine->nodes);
    codec_put(out, engine->has_left);
    codec_put_fixed(out, clock->is_guess ? 0 : boot_ns);
    const int64_t fields[] = {clock->least_ns,       clock->most_ns,          clock->skew_ns,
                              clock->wanted_skew_ns, clock->calendar_skew_ns, (int64_t)clock->sampled_ns};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        codec_put_fixed(out, (uint64_t)fields[i]);

    while (!list_empty(&engine->unsaved))
        put_subject(out, CONTAINER_OF(engine->unsaved.next, struct subject, unsaved));
    engine->must_save = false;
}

bool engine_save_more(struct engine *engine, size_t *cursor, size_t bytes, struct buf *out)
{
    const size_t end = out->len + bytes;
    for (size_t i = 0; i < BUCKETS_AT_A_TIME && out->len < end && *cursor <= engine->bucket_mask; i++)
        for (struct subject *subject = engine->buckets[(*cursor)++]; subject; subject = subject->next)
            put_subject(out, subject);
    return *cursor <= engine->bucket_mask;
}

/* ---- Loading ---- */

struct record {
    uint64_t id;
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
    record.value = get_value(reader);
    record.owed = get_value(reader);
    if (record.owed.len) {
        record.drafted = get_value(reader);
        record.writer.node = codec_get_fixed(reader);
        record.writer.token = codec_get_fixed(reader);
        record.view = get_value(reader);
    }
    return record;
}

static bool load_debts(struct engine *engine, struct work *work, const struct record *record)
{
    struct rules *rules = engine_rules(engine);
    if (!ledger_decode(&work->owed_drafted, record->drafted, rules) ||
        (work->owed_drafted.lines.len && !work_resume_swap(engine, work, record->writer)) ||
        !ledger_decode(&work->owed, record->owed, rules))
        return false;
    work_cut_off(engine, work);
    work->has_view = record->view.len != 0;
    return ledger_decode(&work->view, record->view, rules);
}

static bool load_subject(struct engine *engine, const struct record *record)
{
    struct subject *older = subject_find(engine, record->id);
    if (older)
        subject_free(engine, older);
    struct ledger *ledger = &engine->spare;
    if (!ledger_decode(ledger, record->value, engine_rules(engine)))
        return false;
    ledger_advance(ledger, engine->now);
    const uint64_t life_ns = ledger_life_ns(ledger);
    const bool owes = record->owed.len != 0;

    struct work *work = life_ns || owes ? work_open(engine, record->id, owes) : NULL;
    if (!work)
        return !owes;
    struct subject *subject = work->subject;
    subject->idle_ns = engine->local.steady_ns + life_ns + LEDGER_KEPT_IDLE_NS;
    if (!work_see(work, record->value) || (owes && !load_debts(engine, work, record))) {
        subject_free(engine, subject);
        return false;
    }
    subject->is_inherited = true;
    if (owes)
        subject_weigh(engine, subject);
    else
        work_close(engine, work);
    return true;
}

static bool load_fleet(struct engine *engine, struct reader *reader, uint64_t boot_ns)
{
    const uint64_t version = codec_get(reader, UINT8_MAX);
    const uint64_t node = codec_get_fixed(reader);
    const uint64_t nodes = codec_get(reader, FLEET_MOST_NODES);
    const bool has_left = codec_get(reader, 1);
    const uint64_t saved_boot_ns = codec_get_fixed(reader);
    struct fleet_clock clock = {
        .is_set = true, .is_guess = MAX(saved_boot_ns, boot_ns) - MIN(saved_boot_ns, boot_ns) > NS_PER_MS};
    int64_t *const fields[] = {&clock.least_ns, &clock.most_ns, &clock.skew_ns, &clock.wanted_skew_ns,
                               &clock.calendar_skew_ns};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        *fields[i] = (int64_t)codec_get_fixed(reader);
    clock.sampled_ns = codec_get_fixed(reader);

    if (reader->failed || version != STATE_VERSION || nodes == 0 || clock.least_ns > clock.most_ns)
        return false;
    engine->former_node = node;
    engine->nodes = nodes;
    engine->trusts_store = has_left;
    engine->clock = clock;
    return true;
}

bool engine_load(struct engine *engine, struct span state, uint64_t boot_ns, struct weir_time now)
{
    struct reader reader = {.rest = state};
    bool ok = load_fleet(engine, &reader, boot_ns);
    engine_set_time(engine, now);
    while (ok && reader.rest.len) {
        const struct record record = get_record(&reader);
        ok = !reader.failed && load_subject(engine, &record);
    }
    return ok;
}
