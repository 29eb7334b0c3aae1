/* A fleet member's saved state. Whatever loads must be safe to decide on, and to save again. */
#include "budgets/lease/engine.h"
#include "fuzz.h"

static void ignore_ban(void *context, uint64_t subject, uint64_t until_wall_ns)
{
    (void)context, (void)subject, (void)until_wall_ns;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct weir_time now = {1798761700 * WEIR_SECOND, 1798761700 * WEIR_SECOND};
    struct weir_limiter *limiter = weir_limiter_new(&(struct weir_options){.memory = 1 << 16, .seed = 1});
    struct engine *engine =
        engine_new(&(struct engine_settings){limiter, UINT64_MAX, WEIR_SECOND, false, ignore_ban, NULL});
    const struct weir_limit limit = {
        .name = "limit", .kind = WEIR_SLIDING_WINDOW, .count = 9, .period_ns = WEIR_SECOND};
    struct weir_charge charge = {.rule = weir_rule(limiter, &limit), .subject = 2, .cost = 1};
    struct buf saved = {0};

    engine_load(engine, (struct span){(const char *)data, size}, 1, now);
    /* Before a heartbeat, no query waits. */
    engine_decide(engine, &(struct budget_query){.charges = &charge, .count = 1}, NULL, now);
    engine_save_changes(engine, 1, &saved);
    engine_save_more(engine, &(size_t){0}, 1 << 20, &saved);

    buf_fini(&saved);
    engine_free(engine);
    weir_limiter_free(limiter);
    return 0;
}
