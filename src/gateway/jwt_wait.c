/* A signature is checked on the worker itself, since an RS256 check costs only about as much as a request. */
#include "gateway/jwt_wait.h"

#include <assert.h>

#include "base/clock.h"
#include "base/hash.h"

enum {
    FAILURES_SHARE = 10, /* failed checks get one part in this many of the time */
    SUSPECT_S = 60,      /* for how long a failure counts against its address */
};

#define CREDIT_NS (10 * NS_PER_MS) /* how far the failed checks may run ahead of their share */
#define TURN_NS NS_PER_MS          /* the longest that checks keep the loop from its sockets */
#define POLL_NS (10 * NS_PER_MS)
#define LONGEST_WAIT_NS (10 * NS_PER_S)

static uint32_t *failed_s_of(struct jwt_waits *waits, const struct jwt_waiter *waiter)
{
    const struct ip network = ip_subscriber(waiter->address);
    const uint64_t hash = hash_span((struct span){(const char *)&network, sizeof network}, hash_seed);
    return &waits->failed_s[hash % JWT_FAILURE_SLOTS];
}

static bool is_suspect(struct jwt_waits *waits, const struct jwt_waiter *waiter, uint64_t now_ns)
{
    return (uint32_t)(now_ns / NS_PER_S) - *failed_s_of(waits, waiter) < SUSPECT_S;
}

static bool may_check(const struct jwt_waits *waits, uint64_t now_ns)
{
    return waits->paid_ns <= now_ns + CREDIT_NS;
}

static void join_queue(struct jwt_waits *waits, struct jwt_waiter *waiter, uint64_t now_ns)
{
    list_append(is_suspect(waits, waiter, now_ns) ? &waits->last : &waits->first, &waiter->link);
}

static bool has_news(const struct jwt_waiter *waiter)
{
    return jwt_verifier_has_news(waiter->verifier, *waiter->jwt);
}

/* Asks for its issuer's keys to be fetched, and returns whether to wait for that. */
static bool awaits_fetch(struct jwt_waits *waits, struct jwt_waiter *waiter, uint64_t now_ns)
{
    struct jwks_source *source = jwt_verifier_source(waiter->verifier, (*waiter->jwt)->issuer);
    const enum fetch_outlook outlook = jwks_source_ask(source, waiter->since_ns, now_ns);
    if (outlook != FETCH_LATER)
        return outlook == FETCH_AT_ONCE;
    return (*waiter->jwt)->state != JWT_WITHDRAWN_KEY && !is_suspect(waits, waiter, now_ns);
}

/* False if the request now waits for keys. */
static bool check(struct jwt_waits *waits, struct jwt_waiter *waiter)
{
    const uint64_t began_ns = clock_thread_ns();
    jwt_verifier_check(waiter->verifier, waiter->jwt, clock_wall_ns() / NS_PER_S);
    const enum jwt_state state = (*waiter->jwt)->state;
    if (state == JWT_GOOD)
        return true;
    const uint64_t now_ns = clock_steady_ns();
    waits->paid_ns = MAX(waits->paid_ns, now_ns) + FAILURES_SHARE * (clock_thread_ns() - began_ns);
    const bool lacks_key = state == JWT_UNKNOWN_KEY || state == JWT_WITHDRAWN_KEY || state == JWT_NO_KEYS;
    if (lacks_key && !waiter->has_fetched && (has_news(waiter) || awaits_fetch(waits, waiter, now_ns))) {
        list_append(&waits->fetching, &waiter->link);
        return false;
    }
    if (state != JWT_FOREIGN && state != JWT_OVERLOADED)
        *failed_s_of(waits, waiter) = (uint32_t)(now_ns / NS_PER_S);
    return true;
}

static bool has_waited_too_long(const struct jwt_waiter *waiter, uint64_t now_ns)
{
    return now_ns > waiter->since_ns + LONGEST_WAIT_NS;
}

/* A token is checked again once its fetch is done, and before that if there are other keys by now. */
static void poll_fetches(struct jwt_waits *waits, uint64_t now_ns)
{
    waits->polled_ns = now_ns;
    LIST_EACH (link, &waits->fetching) {
        struct jwt_waiter *waiter = CONTAINER_OF(link, struct jwt_waiter, link);
        if (!has_news(waiter)) {
            if (!has_waited_too_long(waiter, now_ns) && awaits_fetch(waits, waiter, now_ns))
                continue;
            waiter->has_fetched = true;
        }
        list_remove(link);
        join_queue(waits, waiter, now_ns);
    }
}

/* Whoever is next and has become a suspect while waiting goes to the back. */
static struct jwt_waiter *take_next(struct jwt_waits *waits, uint64_t now_ns)
{
    for (struct list *link; (link = list_shift(&waits->first));) {
        struct jwt_waiter *waiter = CONTAINER_OF(link, struct jwt_waiter, link);
        if (!is_suspect(waits, waiter, now_ns))
            return waiter;
        list_append(&waits->last, link);
    }
    struct list *link = list_shift(&waits->last);
    return link ? CONTAINER_OF(link, struct jwt_waiter, link) : NULL;
}

static void give_up_on_late(struct list *queue, uint64_t now_ns)
{
    while (!list_empty(queue)) {
        struct jwt_waiter *waiter = CONTAINER_OF(queue->next, struct jwt_waiter, link);
        if (!has_waited_too_long(waiter, now_ns))
            return;
        list_remove(&waiter->link);
        if ((*waiter->jwt)->state == JWT_UNCHECKED || !waiter->has_fetched)
            (*waiter->jwt)->state = JWT_OVERLOADED;
        waiter->done(waiter);
    }
}

static bool has_queue(const struct jwt_waits *waits)
{
    return !list_empty(&waits->first) || !list_empty(&waits->last);
}

static void look(uv_timer_t *timer)
{
    struct jwt_waits *waits = CONTAINER_OF(timer, struct jwt_waits, timer);
    const uint64_t began_ns = clock_steady_ns();
    if (began_ns >= waits->polled_ns + POLL_NS)
        poll_fetches(waits, began_ns);
    for (uint64_t now_ns = began_ns;
         has_queue(waits) && may_check(waits, now_ns) && now_ns < began_ns + TURN_NS;
         now_ns = clock_steady_ns()) {
        struct jwt_waiter *waiter = take_next(waits, now_ns);
        if (check(waits, waiter))
            waiter->done(waiter);
    }
    give_up_on_late(&waits->first, began_ns);
    give_up_on_late(&waits->last, began_ns);
    if (!has_queue(waits) && list_empty(&waits->fetching))
        uv_timer_stop(timer);
}

bool jwt_wait_begin(struct jwt_waits *waits, struct jwt_waiter *waiter)
{
    const uint64_t now_ns = clock_steady_ns();
    const bool is_next =
        list_empty(&waits->first) && (list_empty(&waits->last) || !is_suspect(waits, waiter, now_ns));
    waiter->has_fetched = false;
    if (!is_next || !may_check(waits, now_ns))
        join_queue(waits, waiter, now_ns);
    else if (check(waits, waiter))
        return true;
    if (!uv_is_active((uv_handle_t *)&waits->timer))
        uv_timer_start(&waits->timer, look, 1, 1);
    return false;
}

void jwt_wait_cancel(struct jwt_waiter *waiter)
{
    list_remove(&waiter->link);
}

void jwt_waits_init(struct jwt_waits *waits, uv_loop_t *loop)
{
    list_init(&waits->first);
    list_init(&waits->last);
    list_init(&waits->fetching);
    uv_timer_init(loop, &waits->timer);
}

void jwt_waits_close(struct jwt_waits *waits)
{
    assert(!has_queue(waits) && list_empty(&waits->fetching));
    uv_close((uv_handle_t *)&waits->timer, NULL);
}
