#include "net/shares.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"

enum {
    REST_FACTOR = 9,    /* the pause after a census, in multiples of its work */
    PRESSED_MS = 50,    /* between censuses while anything is over its cap, or waits */
    WATCHFUL_MS = 1000, /* and while much is held */
    NOTICE_EVERY_MS = 10000,
    MUCH_BYTES = 4 << 20,
    THRIFTY_PART = 8, /* of the cap: with more than this in unreserved buffers, the loops turn thrifty */
};

/* Every loop takes each step before any takes the next, so room is free before it is used. */
enum step { STEP_NONE, STEP_MEASURE, STEP_GIVE_WAY, STEP_GO_ON };

struct shares {
    /* These only decide when to take a census, and order no other memory. */
    _Atomic uint64_t used[RESOURCE_COUNT];     /* of buffers, only what was taken */
    _Atomic uint64_t limit[RESOURCE_COUNT][2]; /* on the total, for unverified and verified callers */
    _Atomic uint64_t loose_bytes; /* the other buffers at the latest census, and all growth since */
    _Atomic uint64_t alarm_bytes; /* buffers that call for a census at once */
    _Atomic uint64_t due_ms;      /* when the next is wanted; UINT64_MAX for never */
    atomic_bool bodies_wait;

    struct lock lock; /* for the rest, and each member's `step` */
    struct list members;
    enum step step;
    size_t pending; /* members that have yet to take it */
    struct buf entries;
    struct allotment allotments[RESOURCE_COUNT];
    uint64_t work_ns, rested_ms;
    uint64_t loose_before, loose_measured; /* `loose_bytes` as this census began, and as the last one found */
    uint64_t peak_bytes;                   /* since memory was last given back */
    uint64_t promised_bytes; /* to bodies that go on; it counts as loose until they have taken it */
    bool calm, thrifty;
    uint64_t notice_ms[RESOURCE_COUNT];
    struct shares_stats stats;
};

struct shares_member {
    struct shares *shares;
    struct net *net;
    struct list holdings;
    struct list link;
    enum step step;
    void (*settled)(void *context, bool calm);
    void *context;
    uv_async_t wake;
    uv_timer_t timer;
};

static uint64_t now_ms(void)
{
    return uv_hrtime() / NS_PER_MS;
}

static struct census_entry *entries_of(const struct shares *shares)
{
    return (struct census_entry *)(void *)shares->entries.ptr;
}

static size_t entry_count(const struct shares *shares)
{
    return shares->entries.len / sizeof(struct census_entry);
}

static uint64_t total(const struct shares *shares, enum resource resource)
{
    return shares->used[resource] + (resource == RESOURCE_BUFFERS ? shares->loose_bytes : 0);
}

/* Starting a census */

static void begin_step(struct shares *shares, enum step step)
{
    LOCK_ASSERT_HELD(&shares->lock);
    assert(shares->pending == 0);
    shares->step = step;
    LIST_EACH (link, &shares->members) {
        struct shares_member *member = CONTAINER_OF(link, struct shares_member, link);
        member->step = step;
        shares->pending++;
        uv_async_send(&member->wake);
    }
}

static void on_timer(uv_timer_t *timer);

/* A census that is under way comes back here as it ends. */
static void schedule(struct shares_member *member)
{
    struct shares *shares = member->shares;
    if (shares->step != STEP_NONE || shares->due_ms == UINT64_MAX)
        return;
    const uint64_t start_ms = MAX(shares->due_ms, shares->rested_ms), at_ms = now_ms();
    if (start_ms > at_ms) {
        uv_timer_start(&member->timer, on_timer, start_ms - at_ms, 0);
        return;
    }
    shares->due_ms = UINT64_MAX;
    shares->loose_before = shares->loose_bytes;
    shares->work_ns = 0;
    begin_step(shares, STEP_MEASURE);
}

static void on_timer(uv_timer_t *timer)
{
    struct shares_member *member = CONTAINER_OF(timer, struct shares_member, timer);
    lock_take(&member->shares->lock);
    schedule(member);
    lock_release(&member->shares->lock);
}

static void ask_for_census(struct shares_member *member, uint64_t due_ms)
{
    struct shares *shares = member->shares;
    if (shares->due_ms <= due_ms)
        return;
    lock_take(&shares->lock);
    shares->due_ms = MIN(shares->due_ms, due_ms);
    schedule(member);
    lock_release(&shares->lock);
}

/* Buffers are not counted as they shrink, so the total is too high until a census corrects it. */
static void note_growth(void *context)
{
    struct shares_member *member = context;
    struct shares *shares = member->shares;
    shares->loose_bytes += buf_growth;
    buf_growth = 0;
    ask_for_census(member,
                   total(shares, RESOURCE_BUFFERS) > shares->alarm_bytes ? 0 : now_ms() + WATCHFUL_MS);
}

/* Judging */

static void set_limits(struct shares *shares)
{
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        const struct allotment *allotment = &shares->allotments[resource];
        const uint64_t cap = resource == RESOURCE_BUFFERS ? allot_claimable(allotment->cap) : allotment->cap;
        const uint64_t unverified = MIN(cap, cap - cap / 2 + allotment->held - allotment->held_unverified);
        shares->limit[resource][true] = allotment->blocks_verified ? 0 : cap;
        shares->limit[resource][false] =
            allotment->blocks_verified || allotment->blocks_unverified ? 0 : unverified;
    }
    const struct allotment *buffers = &shares->allotments[RESOURCE_BUFFERS];
    const uint64_t room = MIN(buffers->cap - MIN(buffers->cap, buffers->held),
                              buffers->cap / 2 - MIN(buffers->cap / 2, buffers->held_unverified));
    shares->alarm_bytes = buffers->held + MAX(MIN(room, buffers->cap / THRIFTY_PART), buffers->cap / 32);
    shares->bodies_wait = buffers->blocks_verified || buffers->blocks_unverified;
}

static void count_giving_way(struct shares *shares, const struct census_entry *entry, uint64_t at_ms)
{
#define RESOURCE_TEXTS(name, label, setting) {label, setting},
    static const char *const texts[][2] = {RESOURCES(RESOURCE_TEXTS)};
    const enum resource resource = entry->short_of;
    if (entry->state > HOLDING_WAITING)
        shares->stats.idle_gave_way[resource]++;
    else
        shares->stats.busy_gave_way[resource]++;
    if (at_ms < shares->notice_ms[resource] || entry->state == HOLDING_SPARE)
        return;
    shares->notice_ms[resource] = at_ms + NOTICE_EVERY_MS;
    log_warn("%s have run out, so the callers that hold most give way; if that is no abuse, raise %s",
             texts[resource][0], texts[resource][1]);
}

/* Memory goes back to the system once buffers have stopped growing, and most of them are gone. */
static void note_buffers(struct shares *shares, uint64_t measured)
{
    const uint64_t taken = shares->used[RESOURCE_BUFFERS], loose = measured - MIN(measured, taken);
    const uint64_t grown = shares->loose_before - shares->loose_measured;
    shares->peak_bytes = MAX(shares->peak_bytes, MAX(measured, shares->loose_before));
    shares->calm = grown < MUCH_BYTES / 4 && shares->peak_bytes > 2 * measured + MUCH_BYTES;
    if (shares->calm)
        shares->peak_bytes = measured;
    shares->loose_bytes +=
        loose + shares->promised_bytes - shares->loose_before; /* wraps, and keeps what has grown meanwhile */
    shares->loose_measured = loose;
    shares->stats.used[RESOURCE_BUFFERS] = measured;
}

static void judge(struct shares *shares)
{
    const uint64_t at_ms = now_ms();
    struct census_entry *entries = entries_of(shares);
    if (shares->entries.failed || !allot(shares->allotments, entries, entry_count(shares), at_ms)) {
        log_out_of_memory();
        shares->entries.len = 0;
        shares->due_ms = at_ms + PRESSED_MS;
        return;
    }
    uint64_t measured = 0;
    shares->stats.waiting_bodies = 0;
    for (size_t i = 0; i < entry_count(shares); i++) {
        if (entries[i].verdict == CENSUS_GIVES_WAY)
            count_giving_way(shares, &entries[i], at_ms);
        else
            measured += entries[i].held[RESOURCE_BUFFERS];
        if (entries[i].verdict == CENSUS_GOES_ON)
            shares->promised_bytes += entries[i].wanted_bytes;
        shares->stats.waiting_bodies += entries[i].wanted_bytes && entries[i].verdict == CENSUS_STAYS;
    }
    note_buffers(shares, measured);
    set_limits(shares);
    shares->thrifty = shares->bodies_wait ||
                      shares->loose_measured > shares->allotments[RESOURCE_BUFFERS].cap / THRIFTY_PART;
}

/* When to look again, even if nobody asks. */
static uint64_t next_look_ms(const struct shares *shares, uint64_t at_ms)
{
    bool much = shares->peak_bytes > MUCH_BYTES || shares->stats.used[RESOURCE_BUFFERS] > 0;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        const struct allotment *allotment = &shares->allotments[resource];
        if (shares->bodies_wait || shares->used[resource] > allotment->cap)
            return at_ms + PRESSED_MS;
        much |= allotment->held > allotment->cap / 4;
    }
    return much ? at_ms + WATCHFUL_MS : UINT64_MAX;
}

static void end_census(struct shares *shares)
{
    shares->step = STEP_NONE;
    buf_fini(&shares->entries);
    shares->loose_bytes -= shares->promised_bytes;
    shares->promised_bytes = 0;
    if (shares->calm)
        malloc_trim(0);
    const uint64_t at_ms = now_ms();
    shares->rested_ms = at_ms + 1 + REST_FACTOR * shares->work_ns / NS_PER_MS;
    shares->due_ms = MIN(shares->due_ms, next_look_ms(shares, at_ms));
}

/* A loop's steps */

static struct census_entry measure(struct holding *holding)
{
    struct census_entry entry = {
        .tenant = holding->tenant, .since_ms = holding->since_ms, .verified = holding->verified};
    holding->ops->measure(holding, &entry);
    return entry;
}

static void measure_all(struct shares_member *member)
{
    struct shares *shares = member->shares;
    const size_t growth = buf_growth;
    LIST_EACH (link, &member->holdings) {
        struct holding *holding = CONTAINER_OF(link, struct holding, link);
        const struct census_entry entry = measure(holding);
        buf_add(&shares->entries, (struct span){(const char *)&entry, sizeof entry});
        holding->entry = (uint32_t)entry_count(shares);
    }
    buf_growth = growth;
}

/* A holding that has become another tenant's, or more important, is left for the next census. */
static void obey(struct holding *holding, const struct census_entry *then)
{
    const struct census_entry now = measure(holding);
    if (now.tenant != then->tenant || now.state < then->state)
        return;
    if (then->verdict == CENSUS_GIVES_WAY)
        holding->ops->give_way(holding, then->short_of);
    else if (now.state == then->state && now.wanted_bytes == then->wanted_bytes)
        holding->ops->go_on(holding);
}

/* Nobody writes the entries during these steps, so they need no lock. Obeying may end any other holding. */
static void obey_all(struct shares_member *member, enum census_verdict verdict)
{
    const struct shares *shares = member->shares;
    struct list judged;
    list_move(&judged, &member->holdings);
    for (struct list *link; (link = list_shift(&judged));) {
        struct holding *holding = CONTAINER_OF(link, struct holding, link);
        const size_t place = holding->entry;
        list_append(&member->holdings, link);
        if (place > 0 && place <= entry_count(shares) && entries_of(shares)[place - 1].verdict == verdict)
            obey(holding, &entries_of(shares)[place - 1]);
    }
}

/* The last member to take a step starts the next. */
static void end_step(struct shares_member *member)
{
    struct shares *shares = member->shares;
    assert(member->step == shares->step && shares->pending > 0);
    member->step = STEP_NONE;
    if (--shares->pending > 0)
        return;
    if (shares->step == STEP_MEASURE && !list_empty(&shares->members)) {
        judge(shares);
        begin_step(shares, STEP_GIVE_WAY);
    } else if (shares->step == STEP_GIVE_WAY && !list_empty(&shares->members)) {
        begin_step(shares, STEP_GO_ON);
    } else {
        end_census(shares);
    }
}

static uint64_t thread_time_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static void on_wake(uv_async_t *wake)
{
    struct shares_member *member = CONTAINER_OF(wake, struct shares_member, wake);
    struct shares *shares = member->shares;
    lock_take(&shares->lock);
    if (member->step == STEP_MEASURE) {
        const uint64_t began_ns = thread_time_ns();
        measure_all(member);
        end_step(member);
        shares->work_ns += thread_time_ns() - began_ns;
    } else if (member->step != STEP_NONE) {
        const enum step step = member->step;
        lock_release(&shares->lock);
        obey_all(member, step == STEP_GIVE_WAY ? CENSUS_GIVES_WAY : CENSUS_GOES_ON);
        net_set_thrifty(member->net, shares->thrifty);
        if (step == STEP_GO_ON)
            member->settled(member->context, shares->calm);
        lock_take(&shares->lock);
        end_step(member);
        schedule(member);
    }
    lock_release(&shares->lock);
}

/* The interface */

bool shares_have_room(struct shares_member *member, enum resource resource, uint64_t amount, bool verified)
{
    struct shares *shares = member->shares;
    if (buf_growth >= NET_GROWTH_BYTES)
        note_growth(member);
    if (total(shares, resource) + amount <= shares->limit[resource][verified])
        return true;
    ask_for_census(member, 0);
    return false;
}

bool shares_may_accept(struct shares_member *member)
{
    const struct shares *shares = member->shares;
    for (enum resource resource = RESOURCE_SOCKETS; resource <= RESOURCE_CONNECTIONS; resource++) {
        const uint64_t cap = shares->limit[resource][true];
        if (shares->used[resource] > cap + 2 * allot_spared(resource, cap)) {
            ask_for_census(member, 0);
            return false;
        }
    }
    return true;
}

void shares_take(struct shares_member *member, enum resource resource, uint64_t amount)
{
    member->shares->used[resource] += amount;
}

void shares_give_back(struct shares_member *member, enum resource resource, uint64_t amount)
{
    if (resource == RESOURCE_BUFFERS && buf_growth >= NET_GROWTH_BYTES) /* they may only have moved */
        note_growth(member);
    const uint64_t before = atomic_fetch_sub(&member->shares->used[resource], amount);
    assert(before >= amount);
    if (resource == RESOURCE_BUFFERS && member->shares->bodies_wait)
        ask_for_census(member, 0);
}

void shares_add_holding(struct shares_member *member, struct holding *holding, const struct holding_ops *ops)
{
    holding->ops = ops;
    holding->entry = 0;
    holding->since_ms = uv_now(member->net->loop);
    list_append(&member->holdings, &holding->link);
}

void shares_set_caps(struct shares_member *member, const uint64_t caps[RESOURCE_COUNT])
{
    struct shares *shares = member->shares;
    lock_take(&shares->lock);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        shares->allotments[resource].cap = shares->stats.cap[resource] = caps[resource];
    set_limits(shares);
    lock_release(&shares->lock);
    if (!list_empty(&member->holdings))
        ask_for_census(member, 0);
}

struct shares_member *shares_join(struct shares *shares, struct net *net,
                                  void (*settled)(void *context, bool calm), void *context)
{
    struct shares_member *member = malloc(sizeof *member);
    if (member)
        *member =
            (struct shares_member){.shares = shares, .net = net, .settled = settled, .context = context};
    if (!member || uv_async_init(net->loop, &member->wake, on_wake) != 0) {
        free(member);
        return NULL;
    }
    uv_timer_init(net->loop, &member->timer);
    uv_unref((uv_handle_t *)&member->wake);
    uv_unref((uv_handle_t *)&member->timer);
    list_init(&member->holdings);
    net->grew = note_growth;
    net->grew_context = member;
    lock_take(&shares->lock);
    list_append(&shares->members, &member->link);
    lock_release(&shares->lock);
    return member;
}

static void free_member(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct shares_member, timer));
}

static void close_timer(uv_handle_t *wake)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(wake, struct shares_member, wake)->timer, free_member);
}

void shares_leave(struct shares_member *member)
{
    assert(list_empty(&member->holdings));
    lock_take(&member->shares->lock);
    list_remove(&member->link);
    if (member->step != STEP_NONE)
        end_step(member);
    lock_release(&member->shares->lock);
    member->net->grew = NULL;
    uv_timer_stop(&member->timer);
    uv_close((uv_handle_t *)&member->wake, close_timer);
}

struct shares *shares_new(void)
{
    struct shares *shares = calloc(1, sizeof *shares);
    if (!shares)
        return NULL;
    lock_init(&shares->lock, LOCK_SHARES);
    list_init(&shares->members);
    shares->due_ms = UINT64_MAX;
    return shares;
}

void shares_free(struct shares *shares)
{
    if (!shares)
        return;
    assert(list_empty(&shares->members) && shares->step == STEP_NONE);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        assert(shares->used[resource] == 0);
    lock_fini(&shares->lock);
    free(shares);
}

struct shares_stats shares_stats(struct shares *shares)
{
    lock_take(&shares->lock);
    struct shares_stats stats = shares->stats;
    lock_release(&shares->lock);
    stats.used[RESOURCE_SOCKETS] = shares->used[RESOURCE_SOCKETS];
    stats.used[RESOURCE_CONNECTIONS] = shares->used[RESOURCE_CONNECTIONS];
    return stats;
}
