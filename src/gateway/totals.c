#include "gateway/totals.h"

#include <stdlib.h>
#include <uv.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/lock.h"
#include "gateway/unsent.h"
#include "gateway/worker.h"
#include "statements/store.h"
#include "store/store.h"

enum {
    SEND_EVERY_MS = 50,
    RETRY_AFTER_MS = 500,
    PATIENCE_MS = 2000, /* with a store that does not answer, at a stop or before an export */
    PARTS_AT_ONCE = 1024,
    JOIN_FROM = 256, /* a shorter queue keeps the exact order of different callers */
    QUEUED_MOST = 250000,
    SLOTS = 1 << 16,
    SIMILAR_LISTS = 1 << 13,
};

/* What this gateway knows of one total in one window. */
struct known {
    uint64_t hash, spent;
    const struct rule *rule; /* of the latest part; only ever compared */
    uint64_t rule_since;     /* the number of the addition that brought it */
};

struct totals {
    struct notifier *notifier;
    const struct keyring *keyring;
    const char *data_dir;
    bool is_in_fleet; /* and so has a sending thread */
    struct lock lock;
    struct known known[SLOTS];

    /* The rest is for a fleet. These are under the lock too. */
    struct list queue;
    struct list *similar; /* the queue's additions by their hashes */
    size_t queued;
    uint64_t numbered;
    bool is_stopping;
    _Atomic bool is_concluding; /* additions have left the queue, and their overage is not recorded yet */
    bool has_failed;            /* a part has, since the latest round began */

    /* The sending thread's. */
    uv_thread_t thread;
    uv_loop_t loop;
    uv_async_t wake;
    uv_timer_t timer;
    struct budget_client *budgets;
    struct usage_recorder *recorder;
    size_t sent;
};

/* ---- Adding one part ---- */

static struct known *known_of(struct totals *totals, const struct part *part)
{
    LOCK_ASSERT_HELD(&totals->lock);
    const uint64_t numbers[] = {part->charge.subject, part->charge.rule->name_id, part->window_ms};
    const uint64_t hash = hash_span((struct span){(const char *)numbers, sizeof numbers}, hash_seed);
    struct known *known = &totals->known[hash % SLOTS];
    if (known->hash != hash)
        *known = (struct known){.hash = hash};
    return known;
}

static void set_spent(struct totals *totals, struct part *part, uint64_t spent)
{
    known_of(totals, part)->spent = part->spent = spent;
    part->stage = PART_ADDED;
}

static void add_to_known(struct totals *totals, struct part *part)
{
    const uint64_t known = known_of(totals, part)->spent;
    set_spent(totals, part, MAX(known, part->reading.spent) + part->cost);
}

/* Only a shared store takes a charge after its window. An end from before a restart may have wrapped around.
 */
static bool is_in_reach(const struct totals *totals, const struct part *part, struct weir_time now)
{
    const uint64_t grace_ns = totals->is_in_fleet && part->cost ? total_grace_ns(part->charge.rule) : 0;
    return (int64_t)(part->ends_ns + grace_ns - now.steady_ns) > 0;
}

static void take_answer(struct totals *totals, struct part *part, struct budget_client *budgets)
{
    const struct weir_outcome *outcome = &part->charge.outcome;
    const bool went_to_next_window =
        part->cost && total_is_later(part->charge.rule, &part->reading, outcome->receipt);
    if (part->query.unavailable && totals->is_in_fleet) {
        part->stage = PART_WAITING;
        totals->has_failed = true;
    } else if (!part->query.verdict.allowed || went_to_next_window) {
        budgets->settle(budgets, &part->charge, 0, weir_now());
        add_to_known(totals, part);
    } else {
        set_spent(totals, part, MAX(outcome->limit - outcome->remaining, 1) - 1); /* see limiter/total.h */
    }
}

static void answered(struct budget_query *query);

static void send_part(struct totals *totals, struct part *part, struct budget_client *budgets)
{
    const struct weir_time now = weir_now();
    if (!is_in_reach(totals, part, now)) {
        add_to_known(totals, part);
        return;
    }
    part->stage = PART_SENT;
    part->charge.cost = part->cost;
    part->query.answered = answered;
    if (budgets->decide(budgets, &part->query, now))
        take_answer(totals, part, budgets);
    else
        totals->sent++;
}

/* The total still gets the cost: after the next start, or else as a debt, which also outlasts a restart. */
static void give_up(struct totals *totals, struct part *part, struct budget_client *budgets)
{
    const struct weir_time now = weir_now();
    if (part->stage == PART_ADDED)
        return;
    if (part->stage == PART_SENT)
        budgets->cancel(budgets, &part->query);
    /* A total that was not open may come to start from this very cost, so that one cannot be sent later. */
    part->is_estimate = totals->is_stopping && part->cost && part->reading.first_end_s;
    if (!part->is_estimate && !part->query.doubt.gateway && (int64_t)(part->ends_ns - now.steady_ns) > 0) {
        part->charge.outcome = (struct weir_outcome){0};
        budgets->settle(budgets, &part->charge, part->cost, now);
    }
    add_to_known(totals, part);
}

/* ---- The queue ---- */

static bool all_are(struct addition *addition, enum part_stage stage)
{
    EACH_PART (part, addition)
        if (part->stage != stage)
            return false;
    return true;
}

/* Returns the number of the latest addition that brought another rule to one of this one's totals. */
static uint64_t note_rules(struct totals *totals, struct addition *addition)
{
    uint64_t latest = 0;
    EACH_PART (part, addition) {
        struct known *known = known_of(totals, part);
        if (known->rule && known->rule != part->rule)
            known->rule_since = addition->number;
        known->rule = part->rule;
        latest = MAX(latest, known->rule_since);
    }
    return latest;
}

/* The queued addition that this one may join, or NULL. Joining overtakes those between, but never one with
 * another rule. */
static struct addition *find_host(struct totals *totals, struct addition *addition)
{
    const uint64_t rules_since = note_rules(totals, addition);
    struct list *similar = &totals->similar[addition->hash / 2 % SIMILAR_LISTS];
    for (struct list *link = similar->prev; addition->hash && link != similar; link = link->prev) {
        struct addition *host = CONTAINER_OF(link, struct addition, similar);
        if (host->hash != addition->hash)
            continue;
        const bool is_last = host->link.next == &totals->queue;
        const bool may_overtake = totals->queued >= JOIN_FROM && host->number >= rules_since;
        return (is_last || may_overtake) && all_are(host, PART_WAITING) ? host : NULL;
    }
    return NULL;
}

/* False if there is no room. */
static bool enqueue(struct totals *totals, struct addition *addition)
{
    addition->totals = totals;
    addition->number = ++totals->numbered;
    struct addition *host = find_host(totals, addition);
    if (host) {
        addition_join(host, addition);
        return true;
    }
    if (totals->queued == QUEUED_MOST)
        return false;
    struct list *similar = &totals->similar[addition->hash / 2 % SIMILAR_LISTS];
    list_append(similar, &addition->similar);
    list_append(&totals->queue, &addition->link);
    if (totals->queued++ == 0)
        uv_async_send(&totals->wake);
    return true;
}

void totals_put(struct totals *totals, struct addition *addition, struct budget_client *budgets,
                struct usage_recorder *recorder)
{
    lock_take(&totals->lock);
    const bool is_queued = totals->is_in_fleet && enqueue(totals, addition);
    for (size_t at = 0; !is_queued && at < addition->count; at++) {
        if (totals->is_in_fleet)
            give_up(totals, &addition->parts[at], budgets);
        else
            send_part(totals, &addition->parts[at], budgets);
    }
    lock_release(&totals->lock);
    if (!is_queued)
        addition_conclude(addition, recorder, totals->notifier);
}

static bool has_concluded(struct totals *totals, uint64_t number)
{
    lock_take(&totals->lock);
    const bool is_past = list_empty(&totals->queue) ||
                         CONTAINER_OF(totals->queue.next, struct addition, link)->number > number;
    const bool has = is_past && !totals->is_concluding;
    lock_release(&totals->lock);
    return has;
}

void totals_catch_up(struct totals *totals)
{
    if (!totals->is_in_fleet)
        return;
    lock_take(&totals->lock);
    const uint64_t number = totals->numbered;
    lock_release(&totals->lock);
    for (unsigned waited_ms = 0; waited_ms < PATIENCE_MS && !has_concluded(totals, number); waited_ms += 5)
        uv_sleep(5);
}

/* ---- The sending thread ---- */

static void move_if_added(struct totals *totals, struct addition *addition, struct list *added)
{
    if (!all_are(addition, PART_ADDED))
        return;
    list_remove(&addition->link);
    list_remove(&addition->similar);
    list_append(added, &addition->link);
    totals->queued--;
}

static void release_and_conclude(struct totals *totals, struct list *added)
{
    totals->is_concluding = true;
    lock_release(&totals->lock);
    for (struct list *link; (link = list_shift(added));)
        addition_conclude(CONTAINER_OF(link, struct addition, link), totals->recorder, totals->notifier);
    totals->is_concluding = false;
}

static void answered(struct budget_query *query)
{
    struct part *part = CONTAINER_OF(query, struct part, query);
    struct totals *totals = part->addition->totals;
    struct list added;
    list_init(&added);
    lock_take(&totals->lock);
    totals->sent--;
    take_answer(totals, part, totals->budgets);
    move_if_added(totals, part->addition, &added);
    release_and_conclude(totals, &added);
}

/* Sends the first parts that wait. Returns the pause until the next round, or 0 if nothing is queued. */
static uint64_t send_round(struct totals *totals)
{
    struct list added;
    size_t count = 0;
    list_init(&added);
    lock_take(&totals->lock);
    totals->has_failed = false;
    LIST_EACH (link, &totals->queue) {
        struct addition *addition = CONTAINER_OF(link, struct addition, link);
        if (count >= PARTS_AT_ONCE || totals->sent >= 4 * (size_t)PARTS_AT_ONCE)
            break;
        EACH_PART (part, addition) {
            if (part->stage == PART_WAITING) {
                send_part(totals, part, totals->budgets);
                count++;
            }
        }
        move_if_added(totals, addition, &added);
    }
    uint64_t pause_ms = count >= PARTS_AT_ONCE || totals->is_stopping ? 1 : SEND_EVERY_MS;
    if (totals->has_failed)
        pause_ms = RETRY_AFTER_MS;
    if (totals->queued == 0)
        pause_ms = 0;
    release_and_conclude(totals, &added);
    return pause_ms;
}

static void on_timer(uv_timer_t *timer)
{
    const uint64_t pause_ms = send_round(CONTAINER_OF(timer, struct totals, timer));
    if (pause_ms)
        uv_timer_start(timer, on_timer, pause_ms, 0);
}

static void on_wake(uv_async_t *wake)
{
    struct totals *totals = CONTAINER_OF(wake, struct totals, wake);
    lock_take(&totals->lock);
    if (totals->is_stopping)
        uv_stop(&totals->loop);
    else if (!uv_is_active((uv_handle_t *)&totals->timer))
        uv_timer_start(&totals->timer, on_timer, SEND_EVERY_MS, 0);
    lock_release(&totals->lock);
}

static void on_pause_over(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

/* Sends what is left, for as long as the store takes it. */
static void drain(struct totals *totals)
{
    uint64_t progress_ns = clock_monotonic_ns();
    for (size_t left = totals->queued; send_round(totals); left = totals->queued) {
        uv_timer_start(&totals->timer, on_pause_over, 1, 0);
        uv_run(&totals->loop, UV_RUN_DEFAULT);
        if (totals->queued < left)
            progress_ns = clock_monotonic_ns();
        else if (clock_monotonic_ns() - progress_ns > PATIENCE_MS * NS_PER_MS)
            break;
    }
}

/* Bills what is sure by now, and leaves the rest of the judging to the next start. */
static void put_off_the_rest(struct totals *totals)
{
    struct list added;
    list_init(&added);
    lock_take(&totals->lock);
    LIST_EACH (link, &totals->queue) {
        struct addition *addition = CONTAINER_OF(link, struct addition, link);
        EACH_PART (part, addition)
            give_up(totals, part, totals->budgets);
        move_if_added(totals, addition, &added);
    }
    unsent_save(totals->data_dir, totals->keyring, &added);
    release_and_conclude(totals, &added);
}

static void close_loop(struct totals *totals)
{
    if (totals->budgets)
        totals->budgets->close(totals->budgets);
    uv_close((uv_handle_t *)&totals->timer, NULL);
    uv_close((uv_handle_t *)&totals->wake, NULL);
    uv_run(&totals->loop, UV_RUN_DEFAULT);
    uv_loop_close(&totals->loop);
}

static void run(void *argument)
{
    struct totals *totals = argument;
    pthread_setname_np(pthread_self(), "weir-totals");
    uv_run(&totals->loop, UV_RUN_DEFAULT);
    drain(totals);
    put_off_the_rest(totals);
}

static void queue_unsent(struct totals *totals, struct weir_limiter *limiter)
{
    struct list unsent;
    list_init(&unsent);
    unsent_take(totals->data_dir, limiter, &unsent);
    lock_take(&totals->lock);
    for (struct list *link; (link = list_shift(&unsent));) {
        struct addition *addition = CONTAINER_OF(link, struct addition, link);
        if (!enqueue(totals, addition))
            free(addition);
    }
    lock_release(&totals->lock);
}

static bool start_sending(struct totals *totals, struct budgets *budgets, struct usage *usage)
{
    if (uv_loop_init(&totals->loop) != 0)
        return false;
    uv_async_init(&totals->loop, &totals->wake, on_wake); /* a loop has its eventfd from the start */
    uv_timer_init(&totals->loop, &totals->timer);
    list_init(&totals->queue);
    totals->similar = malloc(SIMILAR_LISTS * sizeof *totals->similar);
    for (size_t at = 0; totals->similar && at < SIMILAR_LISTS; at++)
        list_init(&totals->similar[at]);
    totals->budgets = budgets->ops->open_client(budgets, &totals->loop);
    totals->recorder = usage_recorder_new(usage);
    totals->is_in_fleet = totals->similar && totals->budgets && totals->recorder;
    if (totals->is_in_fleet && uv_thread_create(&totals->thread, run, totals) == 0) {
        queue_unsent(totals, budgets->limiter);
        return true;
    }
    totals->is_in_fleet = false;
    close_loop(totals);
    return false;
}

struct totals *totals_new(const struct services *services, const char *data_dir, struct error *error)
{
    struct totals *totals = calloc(1, sizeof *totals);
    if (totals) {
        totals->notifier = services->notifier;
        totals->keyring = services->keyring;
        totals->data_dir = data_dir;
        lock_init(&totals->lock, LOCK_TOTALS);
        if (!services->store->statements->is_shared ||
            start_sending(totals, services->store->budgets, services->usage))
            return totals;
    }
    error_format(error, "cannot start counting overage: out of memory or threads");
    totals_free(totals);
    return NULL;
}

void totals_free(struct totals *totals)
{
    if (!totals)
        return;
    if (totals->is_in_fleet) {
        lock_take(&totals->lock);
        totals->is_stopping = true;
        lock_release(&totals->lock);
        uv_async_send(&totals->wake);
        uv_thread_join(&totals->thread);
        close_loop(totals);
    }
    free(totals->similar);
    lock_fini(&totals->lock);
    free(totals);
}
