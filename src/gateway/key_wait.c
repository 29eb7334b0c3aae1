#include "gateway/key_wait.h"

#include <assert.h>
#include <weir/limiter.h>

#include "base/clock.h"

/* Enough to load several million keys. */
#define LONGEST_WAIT_NS (10 * NS_PER_S)
enum { LOOK_EVERY_MS = 1 };

static bool is_over(struct key_waits *waits, const struct key_waiter *waiter, uint64_t now_ns)
{
    if (keyring_tried_ns(waits->keyring) >= waiter->since_ns ||
        !key_wait_is_useful(waits->keyring, waiter->need))
        return true;
    if (now_ns < stall_timeout_due(&waits->stall_timeout, waiter->began_ns))
        return false;
    keyring_note_lag(waits->keyring);
    return now_ns - MAX(waiter->began_ns, waits->stall_timeout.woke) >= LONGEST_WAIT_NS;
}

static void look(uv_timer_t *timer)
{
    struct key_waits *waits = CONTAINER_OF(timer, struct key_waits, timer);
    const uint64_t now_ns = weir_now().steady_ns;
    stall_timeout_tick(&waits->stall_timeout, now_ns);
    struct list over;
    list_init(&over);
    LIST_EACH (link, &waits->waiters) {
        if (is_over(waits, CONTAINER_OF(link, struct key_waiter, link), now_ns)) {
            list_remove(link);
            list_append(&over, link);
        }
    }
    if (list_empty(&waits->waiters))
        uv_timer_stop(timer);
    for (struct list *link; (link = list_shift(&over));) {
        struct key_waiter *waiter = CONTAINER_OF(link, struct key_waiter, link);
        waiter->done(waiter);
    }
}

void key_wait_begin(struct key_waits *waits, struct key_waiter *waiter)
{
    waiter->began_ns = weir_now().steady_ns;
    waits->stall_timeout.timeout = waiter->timeout_ns;
    stall_timeout_tick(&waits->stall_timeout, waiter->began_ns);
    if (list_empty(&waits->waiters))
        uv_timer_start(&waits->timer, look, LOOK_EVERY_MS, LOOK_EVERY_MS);
    list_append(&waits->waiters, &waiter->link);
    keyring_ask(waits->keyring, waiter->since_ns);
}

void key_wait_cancel(struct key_waiter *waiter)
{
    list_remove(&waiter->link);
}

void key_waits_init(struct key_waits *waits, uv_loop_t *loop, struct keyring *keyring)
{
    *waits = (struct key_waits){.keyring = keyring};
    list_init(&waits->waiters);
    uv_timer_init(loop, &waits->timer);
}

void key_waits_close(struct key_waits *waits)
{
    assert(list_empty(&waits->waiters));
    uv_close((uv_handle_t *)&waits->timer, NULL);
}
