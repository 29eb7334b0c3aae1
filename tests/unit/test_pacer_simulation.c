/* Callers that share a pacer, against servers made of libweir's own algorithms, in simulated time. Requests
 * and responses take random times, so they overtake each other. */
#include "unit.h"

#include <inttypes.h>
#include <stdio.h>

#include "client/header_block.h"
#include "client/pacer.h"
#include "http/date.h"
#include "limiter/budget.h"

enum { MOST_CALLERS = 32, SEEDS = 2, RUN_S = 30 };

#define START_NS (1800000000 * NS_PER_S)

enum dialect { WEIR, GITHUB, OPENAI, DISCORD, SILENT, OPENAI_TOKENS, ANTHROPIC_TOKENS };

struct scene {
    const char *name;
    enum dialect dialect;
    enum weir_kind kind;
    uint64_t count, period_s, burst, cost;
    unsigned callers;
    uint64_t latency_ms; /* each way, at most */
    double least_share;  /* of what the limit permits */
    double most_refused;
    uint64_t work_ms; /* between charging a request and answering it, give or take a quarter */
    uint64_t run_s;   /* if not RUN_S */
    uint64_t spent;   /* by others, just before the start */
    double counted;   /* tokens that the server counts for each that the client does; `cost` is the average */
    uint64_t longest_stall_s;
    bool haproxy; /* a rate over two periods, in which refused requests count too */
};

struct caller {
    enum { ASKING, SENDING, RECEIVING } state;
    uint64_t next_ns;
    struct ticket ticket;
    struct header_block response;
};

struct world {
    const struct scene *scene;
    struct weir_limit limit;
    struct budget budget;
    struct pacer pacer;
    struct caller callers[MOST_CALLERS];
    uint64_t skew_ns; /* of the callers' clock */
    uint64_t period_since_ns, in_period, in_previous;
    uint64_t seed, passed, refused, units, passed_ns, longest_stall_ns;
};

static void put_quota_headers(struct buf *out, const struct world *world, uint64_t now_ns)
{
    const uint64_t size = weir_limit_size(&world->limit);
    const uint64_t left = size - budget_used(&world->budget, &world->limit, now_ns);
    const uint64_t reset_ns = budget_resets_at(&world->budget, &world->limit, now_ns);
    const uint64_t next_ns = left ? reset_ns : budget_fits_at(&world->budget, &world->limit, 1, now_ns);
    const enum dialect dialect = world->scene->dialect;
    const char *suffix = dialect == OPENAI ? "-requests" : "";
    buf_printf(out, "X-RateLimit-Limit%s: %" PRIu64 "\r\nX-RateLimit-Remaining%s: %" PRIu64 "\r\n", suffix,
               size, suffix, left);
    if (dialect == WEIR || dialect == GITHUB)
        buf_printf(out, "X-RateLimit-Reset: %" PRIu64 "\r\n", divide_up(reset_ns, NS_PER_S));
    if (dialect == WEIR)
        buf_printf(out,
                   "RateLimit-Policy: \"a\";q=%" PRIu64 ";w=%" PRIu64 "\r\nRateLimit: \"a\";r=%" PRIu64
                   ";t=%" PRIu64 "\r\n",
                   size, divide_up(size * world->scene->period_s, world->scene->count), left,
                   divide_up(next_ns - now_ns, NS_PER_S));
    if (dialect == GITHUB)
        buf_printf(out, "X-RateLimit-Resource: core\r\n");
    if (dialect == OPENAI)
        buf_printf(out, "X-RateLimit-Reset-Requests: %" PRIu64 "ms\r\n", (reset_ns - now_ns) / NS_PER_MS);
    if (dialect == DISCORD)
        buf_printf(out, "X-RateLimit-Bucket: b\r\nX-RateLimit-Reset-After: %.3f\r\n",
                   (double)(reset_ns - now_ns) / 1e9);
}

static void put_token_headers(struct buf *out, const struct world *world, uint64_t now_ns)
{
    const uint64_t size = weir_limit_size(&world->limit);
    const uint64_t left = size - budget_used(&world->budget, &world->limit, now_ns);
    const uint64_t reset_ns = budget_resets_at(&world->budget, &world->limit, now_ns);
    if (world->scene->dialect == OPENAI_TOKENS)
        buf_printf(out,
                   "x-ratelimit-limit-tokens: %" PRIu64 "\r\nx-ratelimit-remaining-tokens: %" PRIu64
                   "\r\nx-ratelimit-reset-tokens: %" PRIu64 "ms\r\n",
                   size, left, (reset_ns - now_ns) / NS_PER_MS);
    else
        buf_printf(out,
                   "anthropic-ratelimit-input-tokens-limit: %" PRIu64
                   "\r\nanthropic-ratelimit-input-tokens-remaining: %" PRIu64
                   "\r\nanthropic-ratelimit-input-tokens-reset: %" PRIu64 "\r\n",
                   size, (left + 500) / 1000 * 1000, divide_up(reset_ns, NS_PER_S));
}

static bool haproxy_admits(struct world *world, uint64_t now_ns)
{
    const uint64_t period_ns = world->limit.period_ns;
    if (now_ns >= world->period_since_ns + period_ns) {
        const bool follows = now_ns < world->period_since_ns + 2 * period_ns;
        world->in_previous = follows ? world->in_period : 0;
        world->period_since_ns = follows ? world->period_since_ns + period_ns : now_ns;
        world->in_period = 0;
    }
    const uint64_t left_ns = world->period_since_ns + period_ns - now_ns;
    return ++world->in_period + world->in_previous * left_ns / period_ns <= world->limit.count;
}

static void serve(struct world *world, struct caller *caller, uint64_t now_ns)
{
    struct header_block *response = &caller->response;
    const uint32_t tokens = caller->ticket.demand.input;
    const uint64_t cost = tokens ? (uint64_t)(tokens * world->scene->counted) : world->scene->cost;
    budget_advance(&world->budget, &world->limit, now_ns);
    const bool fits = world->scene->haproxy
                          ? haproxy_admits(world, now_ns)
                          : budget_fits_at(&world->budget, &world->limit, cost, now_ns) == now_ns;
    if (fits) {
        budget_charge(&world->budget, &world->limit, cost, now_ns);
        world->units += cost;
        if (world->passed)
            world->longest_stall_ns = MAX(world->longest_stall_ns, now_ns - world->passed_ns);
        world->passed_ns = now_ns;
    }
    world->passed += fits;
    world->refused += !fits;
    char date[HTTP_DATE_LEN + 1];
    http_date_format((int64_t)(now_ns / NS_PER_S), date);
    buf_clear(&response->text);
    buf_printf(&response->text, "HTTP/1.1 %d\r\nDate: %s\r\n", fits ? 200 : 429, date);
    if (tokens)
        put_token_headers(&response->text, world, now_ns);
    else if (world->scene->dialect != SILENT)
        put_quota_headers(&response->text, world, now_ns);
    assert_true(header_block_index(response));
}

static void step(struct world *world, struct caller *caller)
{
    const uint64_t now_ns = caller->next_ns;
    const uint64_t travel_ns = 1 + test_random(&world->seed) % (world->scene->latency_ms * NS_PER_MS);
    if (caller->state == ASKING) {
        char path[32];
        snprintf(path, sizeof path, "/items/%" PRIu64, world->pacer.serial);
        const uint64_t cost = world->scene->cost;
        if (world->scene->counted > 0 && !caller->ticket.demand.input)
            caller->ticket.demand = (struct demand){
                .input = (uint32_t)(cost / 2 + test_random(&world->seed) % cost), .output = 1};
        caller->ticket.demand.route = route_key_of(SPAN("GET"), span_of(path), SPAN(""));
        const struct delay delay =
            pacer_acquire(&world->pacer, &caller->ticket, &(struct ask){.terms = &(struct terms){0}}, now_ns);
        caller->next_ns += delay.ns ? delay.ns + travel_ns % NS_PER_MS : travel_ns;
        caller->state = delay.ns ? ASKING : SENDING;
    } else if (caller->state == SENDING) {
        serve(world, caller, now_ns);
        const uint64_t work_ns = world->scene->work_ms * NS_PER_MS;
        caller->next_ns += travel_ns + work_ns * 3 / 4 + test_random(&world->seed) % (work_ns / 2 + 1);
        caller->state = RECEIVING;
    } else {
        struct attempt_result result;
        attempt_read(&result, &caller->response.head, (struct span){0}, now_ns + world->skew_ns);
        pacer_observe(&world->pacer, &caller->ticket, &(struct route_label){""}, &result, now_ns);
        caller->ticket.demand.input = 0;
        caller->state = ASKING;
    }
}

/* What a caller who knew everything would get through. */
static double permitted(const struct world *world, uint64_t start_ns, uint64_t end_ns)
{
    struct budget budget = world->budget;
    uint64_t count = 0;
    for (uint64_t now_ns = start_ns; now_ns < end_ns; count++) {
        budget_advance(&budget, &world->limit, now_ns);
        budget_charge(&budget, &world->limit, world->scene->cost, now_ns);
        now_ns = budget_fits_at(&budget, &world->limit, world->scene->cost, now_ns);
    }
    return (double)count;
}

struct result {
    double share, refused;
    uint64_t longest_stall_ns;
};

static struct result play(const struct scene *scene, uint64_t seed)
{
    struct world *world = test_calloc(1, sizeof *world);
    *world = (struct world){
        scene, .budget = {.room = BUDGET_MARKS}, .seed = seed,
        .skew_ns = seed % 2 ? 300 * NS_PER_S : 200 * NS_PER_MS,
        .limit = {"a", scene->kind, 0, scene->count, scene->period_s * NS_PER_S, .burst = scene->burst}};
    const uint64_t start_ns = START_NS + test_random(&world->seed) % NS_PER_S,
                   end_ns = start_ns + (scene->run_s ? scene->run_s : RUN_S) * NS_PER_S;
    budget_advance(&world->budget, &world->limit, start_ns);
    if (scene->spent)
        budget_charge(&world->budget, &world->limit, scene->spent, start_ns);
    const double most = permitted(world, start_ns, end_ns);
    for (unsigned i = 0; i < scene->callers; i++)
        world->callers[i].next_ns = start_ns;
    for (struct caller *first = world->callers; first->next_ns < end_ns;) {
        step(world, first);
        for (unsigned i = 0; i < scene->callers; i++)
            first = world->callers[i].next_ns < first->next_ns ? &world->callers[i] : first;
    }
    const double share = (double)world->units / (double)scene->cost / most;
    const uint64_t longest_stall_ns = world->longest_stall_ns;
    const double refused = (double)world->refused / (double)(world->passed + world->refused);
    for (unsigned i = 0; i < scene->callers; i++)
        header_block_fini(&world->callers[i].response);
    test_free(world);
    return (struct result){share, refused, longest_stall_ns};
}

static void play_all(const struct scene *scenes, size_t count)
{
    for (const struct scene *scene = scenes; scene < scenes + count; scene++) {
        for (uint64_t seed = 1; seed <= SEEDS; seed++) {
            const struct result result = play(scene, seed);
            if (result.share < scene->least_share || result.refused > scene->most_refused ||
                (scene->longest_stall_s && result.longest_stall_ns > scene->longest_stall_s * NS_PER_S))
                fail_msg("%s, seed %" PRIu64 ": %.3f of the permitted, %.3f refused, a stall of %.1f s",
                         scene->name, seed, result.share, result.refused,
                         in_seconds(result.longest_stall_ns));
        }
    }
}

TEST(quota_headers_give_no_refusal_and_nearly_all_of_the_budget)
{
    const struct scene scenes[] = {
        {"starter tier", WEIR, WEIR_TOKEN_BUCKET, 10, 1, 100, 1, 8, 2, 0.95, .most_refused = 0},
        {"one-second bucket", WEIR, WEIR_TOKEN_BUCKET, 50, 1, 50, 1, 8, 2, 0.95, .most_refused = 0},
        {"shallow bucket", WEIR, WEIR_TOKEN_BUCKET, 50, 1, 10, 1, 8, 2, 0.95, .most_refused = 0},
        {"bucket of five", WEIR, WEIR_TOKEN_BUCKET, 10, 1, 5, 1, 8, 2, 0.95, .most_refused = 0},
        {"bucket of two", WEIR, WEIR_TOKEN_BUCKET, 10, 1, 2, 1, 8, 2, 0.9, .most_refused = 0},
        {"quick bucket of two", WEIR, WEIR_TOKEN_BUCKET, 50, 1, 2, 1, 8, 2, 0.85, .most_refused = 0},
        {"quick bucket of three", WEIR, WEIR_TOKEN_BUCKET, 50, 1, 3, 1, 8, 2, 0.95, .most_refused = 0},
        {"slow bucket", WEIR, WEIR_TOKEN_BUCKET, 1, 2, 3, 1, 8, 2, 0.95, .most_refused = 0},
        {"distant bucket", WEIR, WEIR_TOKEN_BUCKET, 50, 1, 100, 1, 32, 80, 0.95, .most_refused = 0},
        {"sliding window", WEIR, WEIR_SLIDING_WINDOW, 40, 1, 0, 1, 8, 2, 0.95, .most_refused = 0},
        {"uneven sliding window", WEIR, WEIR_SLIDING_WINDOW, 20, 1, 0, 1, 8, 20, 0.95, .most_refused = 0},
        {"wide sliding window", WEIR, WEIR_SLIDING_WINDOW, 100, 1, 0, 1, 8, 2, 0.95, .most_refused = 0},
        {"distant sliding window", WEIR, WEIR_SLIDING_WINDOW, 100, 5, 0, 1, 8, 80, 0.95, .most_refused = 0},
        {"fixed window", WEIR, WEIR_FIXED_WINDOW, 40, 1, 0, 1, 8, 2, 0.95, .most_refused = 0},
        {"GitHub", GITHUB, WEIR_FIXED_WINDOW, 40, 2, 0, 1, 8, 2, 0.93, .most_refused = 0},
        {"GitHub, fewer than the callers", GITHUB, WEIR_FIXED_WINDOW, 3, 1, 0, 1, 8, 2, 0.93,
         .most_refused = 0},
        {"OpenAI", OPENAI, WEIR_FIXED_WINDOW, 40, 1, 0, 1, 32, 20, 0.95, .most_refused = 0},
        {"OpenAI's bucket", OPENAI, WEIR_TOKEN_BUCKET, 600, 60, 600, 1, 8, 20, 0.95, .most_refused = 0},
        {"Discord", DISCORD, WEIR_FIXED_WINDOW, 5, 1, 0, 1, 8, 20, 0.95, .most_refused = 0},
        {"Discord, one at a time", DISCORD, WEIR_FIXED_WINDOW, 1, 1, 0, 1, 8, 20, 0.95, .most_refused = 0},
        {"heavy requests", OPENAI, WEIR_FIXED_WINDOW, 1000, 1, 0, 70, 8, 5, 0.95, .most_refused = 0},
        {"heavy requests at a bucket", WEIR, WEIR_TOKEN_BUCKET, 100, 1, 200, 10, 8, 5, 0.9,
         .most_refused = 0},
    };
    play_all(scenes, COUNT_OF(scenes));
}

#define NO_REFUSAL(dialect, kind, count, period_s)                                                           \
    dialect, kind, count, period_s, (kind) == WEIR_TOKEN_BUCKET ? (count) : 0, 1, 8, 2, 0.8,                 \
        .run_s = 6 * (period_s)

TEST(rounded_figures_promise_no_refill_that_is_not_there)
{
    const struct scene scenes[] = {
        {"10 in a window of 4 s", NO_REFUSAL(WEIR, WEIR_FIXED_WINDOW, 10, 4)},
        {"30 in a window of 5 s", NO_REFUSAL(GITHUB, WEIR_FIXED_WINDOW, 30, 5)},
        {"30 in a window of 7 s", NO_REFUSAL(GITHUB, WEIR_FIXED_WINDOW, 30, 7)},
        {"a bucket that fills in 7 s", NO_REFUSAL(OPENAI, WEIR_TOKEN_BUCKET, 10, 7), .work_ms = 300},
        {"a bucket that fills in 60 s", NO_REFUSAL(DISCORD, WEIR_TOKEN_BUCKET, 30, 60), .work_ms = 300},
        {"an empty bucket names its next unit", NO_REFUSAL(WEIR, WEIR_TOKEN_BUCKET, 100, 60), .work_ms = 300},
    };
    play_all(scenes, COUNT_OF(scenes));
}

TEST(slow_answers_give_no_refusal)
{
    const struct scene scenes[] = {
        {"3 a minute", OPENAI, WEIR_TOKEN_BUCKET, 3, 60, 3, 1, 8, 20, 0.85, .work_ms = 5000, .run_s = 330},
        {"3 in a window", GITHUB, WEIR_FIXED_WINDOW, 3, 20, 0, 1, 8, 20, 0.95, .work_ms = 3000, .run_s = 90},
        {"sliding window", WEIR, WEIR_SLIDING_WINDOW, 20, 10, 0, 1, 24, 20, 0.9, .work_ms = 3000,
         .run_s = 98},
        {"slower than the window", WEIR, WEIR_TOKEN_BUCKET, 10, 1, 10, 1, 24, 20, 0.75, .work_ms = 1500,
         .run_s = 40},
    };
    play_all(scenes, COUNT_OF(scenes));
}

TEST(neither_a_refill_nor_answers_out_of_order_hide_what_a_request_costs)
{
    const struct scene scenes[] = {
        {"tokens in a window", OPENAI, WEIR_FIXED_WINDOW, 30000, 60, 0, 1000, 32, 20, 0.95, .work_ms = 4000,
         .run_s = 150},
        {"tokens in a bucket", OPENAI, WEIR_TOKEN_BUCKET, 30000, 60, 30000, 1000, 32, 20, 0.9,
         .work_ms = 1000, .run_s = 200},
        {"refilled between answers", WEIR, WEIR_TOKEN_BUCKET, 50, 1, 100, 10, 32, 20, 0.94, .work_ms = 300},
        {"spent by others", WEIR, WEIR_SLIDING_WINDOW, 100, 1, 0, 1, 32, 50, 0.85, .spent = 60},
        {"an hour spent by others", GITHUB, WEIR_FIXED_WINDOW, 5000, 3600, 0, 1, 8, 50, 0.95, 0,
         .spent = 3000},
    };
    play_all(scenes, COUNT_OF(scenes));
}

#define TOKENS(dialect, kind, size, cost)                                                                    \
    dialect, kind, size, 60, (kind) == WEIR_TOKEN_BUCKET ? (size) : 0, cost, 32, 20, 0.92

TEST(prompts_wait_only_for_their_own_tokens)
{
    const struct scene scenes[] = {
        {"OpenAI's tokens", TOKENS(OPENAI_TOKENS, WEIR_TOKEN_BUCKET, 30000, 1000), .work_ms = 1000,
         .run_s = 120, .counted = 1, .longest_stall_s = 5},
        {"counted higher", TOKENS(OPENAI_TOKENS, WEIR_TOKEN_BUCKET, 30000, 700), .work_ms = 1000,
         .run_s = 120, .counted = 1.6, .longest_stall_s = 5},
        {"counted lower", TOKENS(OPENAI_TOKENS, WEIR_TOKEN_BUCKET, 30000, 1000), .work_ms = 3000,
         .run_s = 120, .counted = 0.3, .longest_stall_s = 5},
        {"slow and wide", TOKENS(OPENAI_TOKENS, WEIR_TOKEN_BUCKET, 200000, 4000), .work_ms = 15000,
         .run_s = 300, .counted = 1.1},
        {"spent at the start", TOKENS(OPENAI_TOKENS, WEIR_TOKEN_BUCKET, 30000, 500), .work_ms = 500,
         .run_s = 120, .spent = 28000, .counted = 1, .longest_stall_s = 5},
        {"Anthropic's tokens", TOKENS(ANTHROPIC_TOKENS, WEIR_TOKEN_BUCKET, 30000, 700), .work_ms = 1000,
         .run_s = 120, .counted = 1.2, .longest_stall_s = 5},
        {"below the rounding", TOKENS(ANTHROPIC_TOKENS, WEIR_TOKEN_BUCKET, 8000, 100), .work_ms = 500,
         .run_s = 120, .counted = 1.2, .longest_stall_s = 5},
        {"tokens by the minute", TOKENS(OPENAI_TOKENS, WEIR_FIXED_WINDOW, 30000, 1000), .work_ms = 1000,
         .run_s = 150, .counted = 1.1},
        {"a window that counts higher", TOKENS(OPENAI_TOKENS, WEIR_FIXED_WINDOW, 30000, 1000), .work_ms = 300,
         .run_s = 290, .counted = 1.5},
        {"a window that counts lower", TOKENS(OPENAI_TOKENS, WEIR_FIXED_WINDOW, 30000, 1000), .work_ms = 4000,
         .run_s = 290, .counted = 0.5},
        {"a window with rounded figures", TOKENS(ANTHROPIC_TOKENS, WEIR_FIXED_WINDOW, 30000, 1000),
         .work_ms = 4000, .run_s = 290, .counted = 1},
        {"tokens in any minute", TOKENS(OPENAI_TOKENS, WEIR_SLIDING_WINDOW, 30000, 1000), .work_ms = 4000,
         .run_s = 290, .counted = 1},
        {"60 requests a minute", OPENAI, WEIR_TOKEN_BUCKET, 60, 60, 60, 1, 8, 20, 0.97, .work_ms = 500,
         .run_s = 90, .longest_stall_s = 2},
    };
    play_all(scenes, COUNT_OF(scenes));
}

/* A run lasts a minute, or ten windows of a minute. One against a window on the clock stops a second short,
 * or it would end with a sliver of a new window, all of which would count as permitted. */
#define QUIET(kind, count, period_s, burst, callers)                                                         \
    SILENT, kind, count, period_s, burst, 1, callers, 1, 0.85, 0.03,                                         \
        .run_s = ((period_s) < 60 ? 60 : 600) - ((kind) == WEIR_FIXED_WINDOW)

/* Its periods begin with the first request, so it permits as many as a sliding window does. */
#define HAPROXY(count, period_s) QUIET(WEIR_SLIDING_WINDOW, count, period_s, 0, 8), .haproxy = true

TEST(a_silent_server_refuses_under_three_in_a_hundred)
{
    const struct scene scenes[] = {
        {"20/s, burst 10", QUIET(WEIR_TOKEN_BUCKET, 20, 1, 11, 8)},
        {"40/s, burst 10", QUIET(WEIR_TOKEN_BUCKET, 40, 1, 10, 8)},
        {"20/s, no burst", QUIET(WEIR_TOKEN_BUCKET, 20, 1, 1, 8)},
        {"10/s, no burst", QUIET(WEIR_TOKEN_BUCKET, 10, 1, 1, 8)},
        {"5/s, burst 5", QUIET(WEIR_TOKEN_BUCKET, 5, 1, 6, 8)},
        {"10/s, burst 5", QUIET(WEIR_TOKEN_BUCKET, 10, 1, 6, 8)},
        {"10/s, burst 100", QUIET(WEIR_TOKEN_BUCKET, 10, 1, 100, 8)},
        {"200/s, burst 50", QUIET(WEIR_TOKEN_BUCKET, 200, 1, 51, 32)},
        {"silent fixed window", QUIET(WEIR_FIXED_WINDOW, 30, 1, 0, 8)},
        {"silent sliding window", QUIET(WEIR_SLIDING_WINDOW, 30, 1, 0, 8)},
        {"HAProxy, 10/s", HAPROXY(10, 1)},
        {"HAProxy, 20/s", HAPROXY(20, 1)},
        {"HAProxy, 100/s", HAPROXY(100, 1)},
        {"HAProxy, 50 in 5 s", HAPROXY(50, 5)},
        {"HAProxy, 100 in 10 s", HAPROXY(100, 10)},
        {"HAProxy, 200 in 10 s", HAPROXY(200, 10)},
        {"HAProxy, 60 a minute", HAPROXY(60, 60)},
        {"100 in a window of 10 s", QUIET(WEIR_FIXED_WINDOW, 100, 10, 0, 8)},
        {"100 in any 10 s", QUIET(WEIR_SLIDING_WINDOW, 100, 10, 0, 8)},
        {"60 in any 6 s", QUIET(WEIR_SLIDING_WINDOW, 60, 6, 0, 8)},
        {"70 in any 7 s", QUIET(WEIR_SLIDING_WINDOW, 70, 7, 0, 8)},
        {"HAProxy, 100 in 7 s", HAPROXY(100, 7)},
        {"120 in any 12 s", QUIET(WEIR_SLIDING_WINDOW, 120, 12, 0, 8)},
        {"1,000 in any 10 s", QUIET(WEIR_SLIDING_WINDOW, 1000, 10, 0, 8)},
        {"60 in a minute's window", QUIET(WEIR_FIXED_WINDOW, 60, 60, 0, 8)},
        {"60 in any minute", QUIET(WEIR_SLIDING_WINDOW, 60, 60, 0, 8)},
        {"600 in any minute, one at a time", QUIET(WEIR_SLIDING_WINDOW, 600, 60, 0, 1)},
        {"a bucket of 60 a minute", QUIET(WEIR_TOKEN_BUCKET, 60, 60, 60, 8)},
    };
    play_all(scenes, COUNT_OF(scenes));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quota_headers_give_no_refusal_and_nearly_all_of_the_budget),
        cmocka_unit_test(rounded_figures_promise_no_refill_that_is_not_there),
        cmocka_unit_test(slow_answers_give_no_refusal),
        cmocka_unit_test(neither_a_refill_nor_answers_out_of_order_hide_what_a_request_costs),
        cmocka_unit_test(prompts_wait_only_for_their_own_tokens),
        cmocka_unit_test(a_silent_server_refuses_under_three_in_a_hundred),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
