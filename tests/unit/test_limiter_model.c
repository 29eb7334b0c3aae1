/* The limiter against a naive model, over simulated days. Each seed draws three limits for one subject, and
 * then requests, costs, refunds, debts and changes of rate. The model keeps every charge of a window in a
 * list, and a bucket as a level that drains. */
#include "base/clock.h"
#include "base/macros.h"
#include "limiter/snapshot.h"
#include "limiter_fixture.h"

typedef unsigned __int128 wide;

enum { SEEDS = 150, STEPS = 1500, LIMITS = 3, HELD = 8, MOST_SPENDS = 1 << 15 };

struct spend {
    uint64_t at_ns, units;
};

struct model {
    struct weir_limit limit;
    bool may_be_late; /* its count has been above 64 */
    wide level;       /* of a bucket: units times the period */
    uint64_t in_flight;
    size_t first, count;
    struct spend spends[MOST_SPENDS];
};

/* A request that has not been settled. */
struct held {
    bool live;
    struct weir_charge charges[LIMITS];
    size_t spend[LIMITS];
    wide level_after[LIMITS]; /* drains as the bucket does */
};

static struct model models[LIMITS];
static struct held helds[HELD];
static uint64_t seed;
static bool is_crowded; /* the subject may share overflow budgets, so only the ceiling holds */

static uint64_t below(uint64_t bound)
{
    return test_random(&seed) % bound;
}

static bool is_bucket(const struct model *model)
{
    return model->limit.kind == WEIR_TOKEN_BUCKET || model->limit.kind == WEIR_LEAKY_BUCKET;
}

static uint64_t capacity(const struct model *model)
{
    const struct weir_limit *limit = &model->limit;
    return limit->kind == WEIR_LEAKY_BUCKET ? limit->queue + 1
           : is_bucket(model)               ? limit->burst
                                            : limit->count;
}

static bool counts(const struct model *model, uint64_t at_ns, bool late)
{
    const uint64_t period_ns = model->limit.period_ns;
    if (model->limit.kind == WEIR_FIXED_WINDOW)
        return at_ns / period_ns == now.wall_ns / period_ns;
    return at_ns + period_ns + (late && model->may_be_late ? period_ns / 60 : 0) > now.steady_ns;
}

/* The room in a budget if every charge is released on time, or as late as is allowed. */
static uint64_t room(const struct model *model, bool late)
{
    uint64_t used = model->in_flight;
    if (is_bucket(model))
        used = (uint64_t)((model->level + model->limit.period_ns - 1) / model->limit.period_ns);
    for (size_t i = model->first; i < model->count; i++)
        used += counts(model, model->spends[i].at_ns, late) ? model->spends[i].units : 0;
    return capacity(model) - MIN(used, capacity(model));
}

static void elapse(uint64_t ns)
{
    pass_time(ns);
    for (size_t m = 0; m < LIMITS; m++) {
        struct model *model = &models[m];
        const wide drained = (wide)ns * model->limit.count;
        model->level -= MIN(model->level, drained);
        for (size_t h = 0; h < HELD; h++)
            helds[h].level_after[m] -= MIN(helds[h].level_after[m], drained);
        while (model->first < model->count && !counts(model, model->spends[model->first].at_ns, true))
            model->first++;
    }
}

static void spend(struct model *model, uint64_t units)
{
    if (is_bucket(model)) {
        model->level += (wide)units * model->limit.period_ns;
    } else if (model->limit.kind == WEIR_CONCURRENT) {
        model->in_flight += units != 0;
    } else {
        assert_true(model->count < MOST_SPENDS);
        model->spends[model->count++] = (struct spend){now.steady_ns, units};
    }
}

static void check_remaining(const struct model *model, const struct weir_outcome *outcome)
{
    assert_in_range(outcome->remaining, is_crowded ? 0 : MIN(room(model, true), outcome->limit),
                    room(model, false));
}

static struct weir_verdict request(uint64_t cost, struct held *held)
{
    *held = (struct held){0};
    for (size_t m = 0; m < LIMITS; m++)
        held->charges[m] = charge_of(weir_rule(limiter, &models[m].limit), "a", cost);
    const struct weir_verdict verdict = weir_decide(limiter, held->charges, LIMITS, now);

    uint64_t delay_ns = 0;
    for (size_t m = 0; m < LIMITS; m++) {
        struct model *model = &models[m];
        const uint64_t units = model->limit.kind == WEIR_CONCURRENT ? cost != 0 : cost;
        /* The ceiling: nothing passes that the model has no room for. */
        assert_true(held->charges[m].outcome.refused ? is_crowded || units > room(model, true)
                                                     : units <= room(model, false));
        if (verdict.allowed && cost) {
            if (model->limit.kind == WEIR_LEAKY_BUCKET)
                delay_ns = MAX(delay_ns, divide_up((uint64_t)model->level, model->limit.count));
            held->spend[m] = model->count;
            spend(model, cost);
            held->level_after[m] = model->level;
        }
        check_remaining(model, &held->charges[m].outcome);
    }
    assert_in_range(verdict.delay_ns, delay_ns, is_crowded ? WEIR_NEVER : delay_ns);
    held->live = verdict.allowed && cost;
    return verdict;
}

static void give_back(struct model *model, const struct held *held, size_t m, uint64_t units)
{
    if (model->limit.kind == WEIR_CONCURRENT) {
        model->in_flight--;
    } else if (is_bucket(model)) {
        /* A receipt is rounded up to a nanosecond. */
        const uint64_t count = model->limit.count;
        const wide unexpired = (held->level_after[m] + count - 1) / count * count;
        model->level -= MIN(model->level, MIN(unexpired, (wide)units * model->limit.period_ns));
    } else if (counts(model, model->spends[held->spend[m]].at_ns, false)) {
        model->spends[held->spend[m]].units -= units;
    }
}

/* Ends a request at `percent` of its cost. */
static void finish(struct held *held, uint64_t percent)
{
    for (size_t m = 0; m < LIMITS && held->live; m++) {
        struct model *model = &models[m];
        struct weir_charge *charge = &held->charges[m];
        const uint64_t reserved = charge->outcome.charged;
        const uint64_t cost = model->limit.kind == WEIR_CONCURRENT ? 0 : reserved * percent / 100;
        if (cost == reserved || (cost < reserved && model->limit.kind == WEIR_LEAKY_BUCKET))
            continue;
        weir_settle(limiter, charge, cost, now);
        if (cost > reserved)
            spend(model, cost - reserved);
        else
            give_back(model, held, m, reserved - cost);
    }
    held->live = false;
}

static void finish_all(void)
{
    for (size_t h = 0; h < HELD; h++)
        finish(&helds[h], 100);
}

static bool passes_once(uint64_t cost)
{
    const bool allowed = request(cost, &helds[0]).allowed;
    finish(&helds[0], 100);
    return allowed;
}

static void draw_rate(struct model *model)
{
    model->limit.count = 1 + below(below(2) ? 64 : 400);
    model->limit.burst = 1 + below(100);
    model->limit.queue = below(30);
    model->may_be_late |= model->limit.count > 64;
}

static void change_a_rate(void)
{
    finish_all();
    draw_rate(&models[below(LIMITS)]);
    request(0, &helds[0]);
}

static void exactly_remaining_more_pass(void)
{
    finish_all();
    if (!passes_once(1))
        return;
    const int shown = request(0, &helds[0]).shown;
    if (shown < 0)
        return;
    for (uint64_t left = helds[0].charges[shown].outcome.remaining; left > 0; left--)
        assert_true(passes_once(1));
    assert_false(passes_once(1));
}

static void a_retry_passes_on_time_and_no_sooner(uint64_t cost)
{
    finish_all();
    const struct weir_verdict verdict = request(cost, &helds[0]);
    if (verdict.allowed || verdict.retry_ns == WEIR_NEVER)
        return;
    /* In the header's whole seconds, or to the nanosecond. */
    const uint64_t unit_ns = below(2) ? SECOND : 1;
    elapse((divide_up(verdict.retry_ns, unit_ns) - 1) * unit_ns);
    assert_false(passes_once(cost));
    elapse(unit_ns);
    assert_true(passes_once(cost));
}

static void step(void)
{
    const struct weir_limit *pace = &models[below(LIMITS)].limit;
    const uint64_t cost = below(4) ? 1 : below(12);
    const uint64_t choice = below(100);
    struct held *held = &helds[below(HELD)];

    if (choice < 30) {
        elapse(below(choice ? 4 * pace->period_ns / pace->count : 2 * pace->period_ns));
    } else if (choice < 85) {
        finish(held, below(2) ? 100 : 50 * below(5));
        request(cost, held);
    } else if (choice < 95) {
        a_retry_passes_on_time_and_no_sooner(cost);
    } else if (choice < 97) {
        exactly_remaining_more_pass();
    } else if (choice < 99) {
        change_a_rate();
    } else {
        expire_all();
    }
}

/* Another subject of the same overflow budget, perhaps at another rate. */
static void a_neighbour_asks(void)
{
    struct weir_limit limit = models[below(LIMITS)].limit;
    limit.count *= 1 + below(2);
    struct weir_charge charge = charge_of(weir_rule(limiter, &limit), "a", 1);
    charge.subject ^= 1 + below(100);
    if (weir_decide(limiter, &charge, 1, now).allowed && (limit.kind == WEIR_CONCURRENT || below(2)))
        weir_settle(limiter, &charge, 0, now);
    if (below(10) == 0)
        weir_reset(limiter, charge.subject);
}

static void restart(void)
{
    static struct snapshot_loader loader;
    struct buf saved = {0};
    struct snapshot snapshot = {.limiter = limiter, .out = &saved};
    finish_all();
    for (size_t part = 0; part < WEIR_PARTS; part++)
        snapshot_add_part(&snapshot, part);
    weir_limiter_free(limiter);
    limiter = weir_limiter_new(&(struct weir_options){.seed = 7, .memory = below(2)});
    loader = (struct snapshot_loader){.limiter = limiter, .now = now, .saved = now};
    assert_true(snapshot_load(&loader, buf_span(&saved)));
    buf_fini(&saved);
}

static uint64_t served_by_overflow;

static void crowded_step(void)
{
    const struct weir_limit *pace = &models[below(LIMITS)].limit;
    const uint64_t choice = below(200);
    struct held *held = &helds[below(HELD)];

    if (choice < 40) {
        elapse(below(choice > 3 ? 4 * pace->period_ns / pace->count : 3 * DAY));
    } else if (choice < 160) {
        finish(held, below(2) ? 100 : 50 * below(5));
        request(below(4) ? 1 : below(12), held);
        served_by_overflow += held->live && held->charges[0].outcome.overflow;
    } else if (choice < 185) {
        a_neighbour_asks();
    } else if (choice < 193) {
        weir_limiter_set_memory(limiter, below(3) ? 1 : 64 << 20);
    } else if (choice < 199) {
        expire_all();
    } else {
        restart();
    }
}

static void run_seeds(uint64_t seeds, void (*take_step)(void))
{
    static const char *const names[LIMITS] = {"a", "b", "c"};
    static const uint64_t periods[] = {SECOND, 7 * SECOND, MINUTE, 15 * MINUTE, HOUR, DAY};
    uint64_t simulated_ns = 0;

    for (uint64_t run = 0; run < seeds; run++) {
        seed = run;
        limiter_up(NULL);
        weir_limiter_set_memory(limiter, is_crowded);
        memset(helds, 0, sizeof helds);
        for (size_t m = 0; m < LIMITS; m++) {
            memset(&models[m], 0, offsetof(struct model, spends));
            models[m].limit = (struct weir_limit){.name = names[m],
                                                  .kind = below(WEIR_CONCURRENT + 1),
                                                  .period_ns = periods[below(COUNT_OF(periods))]};
            draw_rate(&models[m]);
        }
        for (int i = 0; i < STEPS; i++)
            take_step();
        simulated_ns += (now.steady_ns - START) / seeds;
        limiter_down(NULL);
    }
    assert_true(simulated_ns > 2 * DAY);
}

TEST(the_limiter_agrees_with_the_model)
{
    run_seeds(SEEDS, step);
}

TEST(no_limit_is_passed_while_room_comes_and_goes)
{
    is_crowded = true;
    run_seeds(SEEDS / 2, crowded_step);
    assert_true(served_by_overflow > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_limiter_agrees_with_the_model),
                                       cmocka_unit_test(no_limit_is_passed_while_room_comes_and_goes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
