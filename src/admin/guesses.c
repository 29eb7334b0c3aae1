#include "admin/guesses.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"

enum {
    TURN_MS = 50, /* what a wrong token adds to the wait */
    FREE_GUESSES = 30,
    LONGEST_WAIT_MS = 2000,
    /* In all, which bounds the guesses that are judged out of turn to 256 a second. */
    MOST_WAITING = 512,
    /* Nobody finds a token this long by guessing, at any speed. */
    UNGUESSABLE_BYTES = 32,
    /* Addresses share these, which bounds the guesses of all of them together. */
    SLOTS = 256,
};

/* When each slot's guesses will have been paid for, on libuv's clock. Each stands alone, so no ordering is
 * needed. */
static _Atomic uint64_t paid_at_ms[SLOTS];

static atomic_uint waiting_count;

struct waiting {
    uv_timer_t timer;
    struct exchange *exchange;
    struct token_attempt attempt;
};

/* One IPv6 subscriber has a whole /64. */
static _Atomic uint64_t *slot_of(const struct ip *address)
{
    const struct span network = {(const char *)address->bytes, ip_is_v4(address) ? sizeof *address : 8};
    return &paid_at_ms[hash_span(network, 0) % SLOTS];
}

/* Returns how long the attempt must wait. One that finds the longest wait does not add to it. */
static uint64_t take_turn(_Atomic uint64_t *slot, bool is_right, uint64_t now_ms)
{
    const uint64_t free_until_ms = now_ms + (uint64_t)(FREE_GUESSES - 1) * TURN_MS;
    uint64_t paid_ms = atomic_load_explicit(slot, memory_order_relaxed), wait_ms;
    do
        wait_ms = paid_ms - MIN(paid_ms, free_until_ms);
    while (!is_right && wait_ms <= LONGEST_WAIT_MS &&
           !atomic_compare_exchange_weak_explicit(slot, &paid_ms, MAX(paid_ms, now_ms) + TURN_MS,
                                                  memory_order_relaxed, memory_order_relaxed));
    return wait_ms;
}

static void refuse(struct exchange *exchange, const struct token_attempt *attempt, bool too_fast)
{
    struct buf *fields = exchange_scratch(exchange);
    buf_add(fields, attempt->fields);
    buf_add(fields, too_fast ? SPAN("Retry-After: 3\r\n") : SPAN("WWW-Authenticate: Bearer\r\n"));
    if (fields->failed)
        exchange_abort(exchange);
    else if (too_fast)
        exchange_reply_problem(exchange, 429, buf_span(fields),
                               "Too many wrong tokens have come from this address. Check the token, and try "
                               "again shortly.");
    else
        exchange_reply_problem(exchange, 401, buf_span(fields), attempt->detail);
}

static void free_waiting(uv_handle_t *timer)
{
    struct waiting *waiting = CONTAINER_OF((uv_timer_t *)timer, struct waiting, timer);
    exchange_release(waiting->exchange);
    free(waiting);
    atomic_fetch_sub(&waiting_count, 1);
}

static void turn_came(uv_timer_t *timer)
{
    const struct waiting *waiting = CONTAINER_OF(timer, struct waiting, timer);
    if (!waiting->attempt.is_right)
        refuse(waiting->exchange, &waiting->attempt, true);
    else if (!waiting->exchange->over)
        waiting->attempt.passed(waiting->exchange);
    uv_close((uv_handle_t *)timer, free_waiting);
}

/* False if too many are waiting, or without memory. */
static bool wait_for_turn(struct exchange *exchange, const struct token_attempt *attempt, uint64_t wait_ms)
{
    const bool has_room = atomic_fetch_add(&waiting_count, 1) < MOST_WAITING;
    struct waiting *waiting = has_room ? malloc(sizeof *waiting) : NULL;
    if (!waiting) {
        atomic_fetch_sub(&waiting_count, 1);
        return false;
    }
    *waiting = (struct waiting){.exchange = exchange, .attempt = *attempt};
    exchange_hold(exchange);
    uv_timer_init(exchange_loop(exchange), &waiting->timer);
    uv_timer_start(&waiting->timer, turn_came, wait_ms, 0);
    return true;
}

void guesses_judge(struct exchange *exchange, const struct token_attempt *attempt)
{
    if (attempt->offered_len == 0) {
        refuse(exchange, attempt, false);
        return;
    }
    if (attempt->is_right && attempt->offered_len >= UNGUESSABLE_BYTES) {
        attempt->passed(exchange);
        return;
    }
    const uint64_t wait_ms =
        take_turn(slot_of(&exchange->peer.address), attempt->is_right, uv_now(exchange_loop(exchange)));
    if (!attempt->is_right && wait_ms == 0)
        log_warn("a wrong %s came from %s", attempt->setting, exchange->peer.text);
    else if (!attempt->is_right)
        log_warn("too many wrong guesses at %s have come from %s, so its requests are being slowed",
                 attempt->setting, exchange->peer.text);

    if (wait_ms > 0 && wait_for_turn(exchange, attempt, MIN(wait_ms, LONGEST_WAIT_MS)))
        return;
    if (attempt->is_right && wait_ms == 0)
        attempt->passed(exchange);
    else
        refuse(exchange, attempt, wait_ms > 0);
}
