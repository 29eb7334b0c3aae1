/* The subjects that a node remembers. The store has the truth, so forgetting one costs only a second round
 * trip, or in an outage, the knowledge of what it had spent. */
#include "budgets/lease/subject.h"

#include <stdlib.h>

enum {
    BUSY_ASKS = 6, /* in a term */
    OVERHEAD = 48, /* malloc's, and the bucket's */
    EVICTION_TRIES = 16,
    EXPIRY_TRIES = 64,
};

static struct subject **bucket_of(const struct engine *engine, uint64_t id)
{
    return &engine->buckets[id & engine->bucket_mask];
}

struct subject *subject_find(const struct engine *engine, uint64_t id)
{
    struct subject *subject = *bucket_of(engine, id);
    while (subject && subject->id != id)
        subject = subject->next;
    return subject;
}

static size_t ledger_weight(const struct ledger *ledger)
{
    return ledger->lines.cap + ledger->holdings.cap + ledger->loans.cap + ledger->writers.cap;
}

void subject_weigh(struct engine *engine, struct subject *subject)
{
    const struct work *work = subject->work;
    size_t weight = sizeof *subject + subject->value_len + OVERHEAD;
    if (work)
        weight += sizeof *work + ledger_weight(&work->view) + ledger_weight(&work->owed) +
                  ledger_weight(&work->owed_drafted) + work->stakes.cap + work->refunds.cap +
                  work->draft.cap + work->lost.cap;
    engine->memory += weight - subject->weight;
    subject->weight = weight;
}

void subject_changed(struct engine *engine, struct subject *subject, bool at_once)
{
    if (list_empty(&subject->unsaved))
        list_append(&engine->unsaved, &subject->unsaved);
    engine->must_save |= at_once;
}

void work_close(struct engine *engine, struct work *work)
{
    struct subject *subject = work->subject;
    engine->works_cut_off -= work->is_cut_off;
    list_remove(&work->turn);
    list_remove(&work->watch);
    ledger_fini(&work->view);
    ledger_fini(&work->owed);
    ledger_fini(&work->owed_drafted);
    buf_fini(&work->stakes);
    buf_fini(&work->refunds);
    buf_fini(&work->draft);
    buf_fini(&work->orphans);
    buf_fini(&work->lost);
    free(work);
    subject->work = NULL;
    subject_weigh(engine, subject);
}

void subject_free(struct engine *engine, struct subject *subject)
{
    if (subject->work)
        work_close(engine, subject->work);
    struct subject **link = bucket_of(engine, subject->id);
    while (*link != subject)
        link = &(*link)->next;
    *link = subject->next;
    list_remove(&subject->by_use);
    list_remove(&subject->unsaved);
    engine->memory -= subject->weight;
    engine->stats.budgets.table.subjects--;
    free(subject->value);
    free(subject);
}

/* Frees the subject that was used least lately, if it is idle by `idle_ns`. Otherwise it goes to the back. */
static void evict(struct engine *engine, uint64_t idle_ns)
{
    struct list *oldest = list_shift(&engine->by_use);
    if (!oldest)
        return;
    struct subject *subject = CONTAINER_OF(oldest, struct subject, by_use);
    if (!subject->work && subject->idle_ns <= idle_ns)
        subject_free(engine, subject);
    else
        list_append(&engine->by_use, oldest);
}

void subjects_expire(struct engine *engine)
{
    for (size_t i = 0; i < MIN(EXPIRY_TRIES, engine->stats.budgets.table.subjects); i++)
        evict(engine, engine->local.steady_ns);
}

static bool is_full(const struct engine *engine)
{
    const size_t cap = atomic_load_explicit(&engine->settings.limiter->memory.most, memory_order_relaxed);
    return cap && engine->memory >= cap;
}

static struct subject *subject_new(struct engine *engine, uint64_t id, bool forced)
{
    /* In an outage, what a subject has spent is known only here. */
    for (int i = 0; i < EVICTION_TRIES && is_full(engine); i++)
        evict(engine, engine->works_cut_off ? engine->local.steady_ns : WEIR_NEVER);
    /* While the store answers, what is over the cap is only work in progress. */
    const bool refused = is_full(engine) && engine->works_cut_off && !forced;
    struct subject *subject = refused ? NULL : malloc(sizeof *subject);
    if (!subject)
        return NULL;

    *subject = (struct subject){.next = *bucket_of(engine, id), .id = id};
    *bucket_of(engine, id) = subject;
    list_init(&subject->by_use);
    list_init(&subject->unsaved);
    engine->stats.budgets.table.subjects++;
    return subject;
}

void work_watch(struct engine *engine, struct work *work)
{
    list_remove(&work->watch);
    list_append(&engine->watched, &work->watch);
    work->watch_ns = engine->local.steady_ns + TERM_NS;
}

struct work *work_open(struct engine *engine, uint64_t id, bool forced)
{
    struct subject *subject = subject_find(engine, id);
    if (subject && subject->work)
        return subject->work;
    if (!subject && !(subject = subject_new(engine, id, forced)))
        return NULL;
    list_remove(&subject->by_use);
    list_append(&engine->by_use, &subject->by_use);

    struct work *work = subject->work = malloc(sizeof *work);
    if (work) {
        *work = (struct work){.subject = subject};
        list_init(&work->turn);
        list_init(&work->watch);
        list_init(&work->waiting);
        list_init(&work->drafted);
        work_watch(engine, work);
    }
    subject_weigh(engine, subject);
    return work;
}

void subject_count_ask(const struct engine *engine, struct subject *subject)
{
    const uint64_t elapsed_ns = engine->local.steady_ns - subject->counted_ns;
    if (elapsed_ns >= TERM_NS) {
        subject->asks_before = elapsed_ns < 2 * TERM_NS ? subject->asks : 0;
        subject->asks = 0;
        subject->counted_ns = engine->local.steady_ns;
    }
    subject->asks++;
}

bool subject_is_busy(const struct engine *engine, const struct subject *subject)
{
    return engine->local.steady_ns - subject->counted_ns < 2 * TERM_NS &&
           MAX(subject->asks, subject->asks_before) >= BUSY_ASKS;
}

bool work_see(struct work *work, struct span value)
{
    char *copy = value.len ? span_dup(value) : NULL;
    if (value.len && !copy)
        return false;
    free(work->subject->value);
    work->subject->value = copy;
    work->subject->value_len = value.len;
    work->subject->is_inherited = false;
    work->has_view = false;
    return true;
}

struct ledger *work_view(struct engine *engine, struct work *work)
{
    struct ledger *view = &work->view;
    if (!work->has_view)
        ledger_decode(view, subject_value(work->subject), engine_rules(engine));
    ledger_advance(view, engine->now);
    if (!work->has_view && work->is_cut_off) {
        ledger_absorb(view, &work->owed_drafted, engine->nodes);
        ledger_absorb(view, &work->owed, engine->nodes);
    }
    work->has_view = true;
    return view;
}
