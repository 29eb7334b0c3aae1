/* Times here are milliseconds that wrap, so only their differences mean anything. */
#include "usage/advice.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { EARLY_RETRIES, POLLING, BATCHING, BURSTS, SHARED_KEY };

static const struct advice_kind KINDS[] = {
    [EARLY_RETRIES] = {SPAN_INIT("early_retries"), "Retrying before Retry-After",
                       " requests came before the wait given in Retry-After (up to ",
                       " s) was over, and were refused again.",
                       "After a 429, wait for as many seconds as Retry-After says before sending again."},
    [POLLING] = {SPAN_INIT("polling"), "Polling one URL", " requests fetched the same URL, ",
                 " or more of them within a minute.",
                 "Cache the response, ask less often, or have the API push changes through a webhook."},
    [BATCHING] = {SPAN_INIT("batching"), "Many single fetches", " requests fetched one item each, ",
                  " or more of them within ten seconds.",
                  "Fetch them together, if the API has a list or batch endpoint."},
    [BURSTS] = {SPAN_INIT("bursts"), "Bursts that need spreading",
                " requests were refused in short bursts, up to ",
                " at a time, that would have fitted the limit over a minute.",
                "Queue the requests and send them evenly. A higher limit is not needed."},
    [SHARED_KEY] = {SPAN_INIT("shared_key"), "One key, several addresses",
                    " requests came in minutes when the key was used from ", " or more addresses.",
                    "Give each service its own key, so that one cannot starve the others. If you do not know "
                    "the addresses, rotate the key."},
};

enum {
    MINUTE_MS = 60000,
    POLLS = 20,      /* of one URL, each within a minute of the last */
    BATCH_BITS = 20, /* of the 64 in `paths`; about 24 different paths set this many */
    BATCH_MS = 10000,
    SHARED_ADDRESSES = 3,   /* within a minute */
    EARLY = 5,              /* retries */
    IN_FLIGHT_MS = 250,     /* what arrives this soon after a 429 may have been sent before it */
    IN_FLIGHT_REPEATS = 20, /* unless it is the same URL more often than this */
    BURST_REFUSALS = 10,
    BURST_MS = 5000,       /* at most */
    BURST_QUIET_MS = 2000, /* ends one */
    VOTES_MOST = 8,
    HABIT_PAIRS = 1 << 15,
};

/* The URL or endpoint that a caller has asked for most of late, found by majority vote. */
struct favourite {
    uint32_t hash, since_ms;
    uint16_t count; /* since then, saturating */
    uint8_t votes;
    uint8_t polls; /* since advice was last given */
};

struct habit {
    _Alignas(64) uint32_t caller;
    uint32_t seen_ms, polled_ms, minute_ms;
    uint64_t paths; /* a bit is set, by hash, for each path of `endpoint` that was asked for */
    struct favourite url, endpoint;
    uint16_t addresses[6]; /* this minute's; 0 for none */
    uint16_t admitted;     /* this minute, saturating */
    uint16_t unreported;   /* requests this minute, since advice on sharing was last given */
};

/* What a caller does about its refusals. */
struct streak {
    _Alignas(64) uint32_t caller;
    uint32_t seen_ms;
    uint32_t waiter, url; /* hashes: of the limit and call site of the last 429, and of its URL */
    uint32_t told_ms, wait_s, repeats, early;
    uint32_t burst_ms, burst_refusals;
    struct packed_event *sample; /* owned; NULL unless spreading the burst out would have helped */
};

/* Both tables have two places for each caller, and a newcomer takes the one that was used longer ago. */
struct advisor {
    /* Pairs are handed out in order, from 1, so that a few callers are not strewn across a thousand pages. */
    uint16_t pair_numbers[HABIT_PAIRS], pair_count;
    struct habit habits[HABIT_PAIRS + 1][2];
    struct streak streaks[1 << 12];
    size_t samples, judged;
};

const struct advice_kind *advice_kind_named(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (span_equal(KINDS[i].name, name))
            return &KINDS[i];
    return NULL;
}

struct advisor *advisor_new(void)
{
    void *pages =
        mmap(NULL, sizeof(struct advisor), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages; /* aligned and zeroed, and no memory until it is used */
}

void advisor_free(struct advisor *advisor)
{
    if (!advisor)
        return;
    for (size_t i = 0; i < COUNT_OF(advisor->streaks); i++)
        free(advisor->streaks[i].sample);
    munmap(advisor, sizeof *advisor);
}

static void advise(struct counters *counters, const struct hashed_event *sample, int kind, uint32_t requests,
                   uint32_t measure)
{
    counters_advise(counters, sample,
                    (struct finding){KINDS[kind].name, kind == SHARED_KEY, requests, measure});
}

static inline size_t pair_of(const struct hashed_event *event, size_t pairs)
{
    return (size_t)(event->caller >> 40) % pairs;
}

static uint32_t url_of(const struct hashed_event *event)
{
    return (uint32_t)event->path ^ event->packed->query_hash;
}

void advisor_prefetch(const struct advisor *advisor, const struct hashed_event *event)
{
    const struct habit *pair = advisor->habits[advisor->pair_numbers[pair_of(event, HABIT_PAIRS)]];
    __builtin_prefetch(&pair[0]);
    __builtin_prefetch(&pair[1]);
    if (event->packed->outcome == USAGE_REFUSED) {
        const struct streak *streaks = &advisor->streaks[2 * pair_of(event, COUNT_OF(advisor->streaks) / 2)];
        __builtin_prefetch(&streaks[0]);
        __builtin_prefetch(&streaks[1]);
    }
}

/* Which place of a pair a newcomer takes: an empty one, or else the one that has been idle for longer. */
static size_t place_to_take(uint32_t first_caller, uint32_t first_idle_ms, uint32_t second_caller,
                            uint32_t second_idle_ms)
{
    if (!second_caller)
        return 1;
    return first_caller && second_idle_ms > first_idle_ms ? 1 : 0;
}

static struct habit *habit_of(struct advisor *advisor, const struct hashed_event *event, uint32_t now_ms)
{
    uint16_t *number = &advisor->pair_numbers[pair_of(event, HABIT_PAIRS)];
    if (!*number)
        *number = ++advisor->pair_count;
    struct habit *pair = advisor->habits[*number];
    const uint32_t caller = (uint32_t)event->caller;
    struct habit *habit = &pair[pair[1].caller == caller];
    if (habit->caller != caller) {
        habit = &pair[place_to_take(pair[0].caller, now_ms - pair[0].seen_ms, pair[1].caller,
                                    now_ms - pair[1].seen_ms)];
        *habit = (struct habit){.caller = caller, .minute_ms = now_ms};
    }
    habit->seen_ms = now_ms;
    return habit;
}

/* Whether more than `span_ms` has passed. Workers' times may be slightly out of order. */
static bool passed(uint32_t now_ms, uint32_t since_ms, uint32_t span_ms)
{
    return now_ms - since_ms + 1000 > span_ms + 1000;
}

/* Admitted requests */

/* Counts a vote for `hash`, and returns whether it is the favourite. A third of the votes keeps it so. */
static bool vote(struct favourite *favourite, uint32_t hash)
{
    if (favourite->hash != hash && favourite->votes > 0) {
        favourite->votes--;
        return false;
    }
    if (favourite->hash != hash)
        *favourite = (struct favourite){.hash = hash};
    favourite->votes = (uint8_t)MIN(favourite->votes + 2, VOTES_MOST);
    return true;
}

/* Counts a request in a window of `span_ms`, and returns whether it began a new one. */
static bool count_within(struct favourite *favourite, uint32_t now_ms, uint32_t span_ms)
{
    if (!favourite->count || passed(now_ms, favourite->since_ms, span_ms)) {
        favourite->count = 0;
        favourite->since_ms = now_ms;
    }
    favourite->count += favourite->count < UINT16_MAX;
    return favourite->count == 1;
}

static void watch_polling(struct habit *habit, const struct hashed_event *event, struct counters *counters)
{
    struct favourite *url = &habit->url;
    if (!vote(url, url_of(event)))
        return;
    count_within(url, habit->seen_ms, MINUTE_MS);
    if (passed(habit->seen_ms, habit->polled_ms, MINUTE_MS + 5000))
        url->polls = 0;
    habit->polled_ms = habit->seen_ms;
    if (++url->polls == POLLS) {
        advise(counters, event, POLLING, POLLS, url->count);
        url->polls = 0;
    }
}

static void watch_batching(struct habit *habit, const struct hashed_event *event, struct counters *counters)
{
    struct favourite *endpoint = &habit->endpoint;
    if (!vote(endpoint, (uint32_t)event->endpoint))
        return;
    if (count_within(endpoint, habit->seen_ms, BATCH_MS))
        habit->paths = 0;
    habit->paths |= UINT64_C(1) << (event->path >> 58);
    if (__builtin_popcountll(habit->paths) >= BATCH_BITS) {
        advise(counters, event, BATCHING, endpoint->count, endpoint->count);
        endpoint->count = 0;
    }
}

static void watch_sharing(struct habit *habit, const struct hashed_event *event, struct counters *counters)
{
    const uint16_t address = (uint16_t)event->address | 1;
    uint32_t count = 0;
    bool known = false;
    for (; count < COUNT_OF(habit->addresses) && habit->addresses[count]; count++)
        known |= habit->addresses[count] == address;
    if (!known && count < COUNT_OF(habit->addresses))
        habit->addresses[count++] = address;
    habit->unreported += habit->unreported < UINT16_MAX;
    if (count >= SHARED_ADDRESSES) {
        advise(counters, event, SHARED_KEY, habit->unreported, count);
        habit->unreported = 0;
    }
}

/* Refused requests */

static void forget_sample(struct advisor *advisor, struct streak *streak)
{
    if (!streak->sample)
        return;
    assert(advisor->samples > 0);
    free(streak->sample);
    streak->sample = NULL;
    advisor->samples--;
}

static struct streak *streak_of(struct advisor *advisor, const struct habit *habit,
                                const struct hashed_event *event)
{
    struct streak *pair = &advisor->streaks[2 * pair_of(event, COUNT_OF(advisor->streaks) / 2)];
    struct streak *streak = &pair[pair[1].caller == habit->caller];
    if (streak->caller != habit->caller) {
        const uint32_t now_ms = habit->seen_ms;
        streak = &pair[place_to_take(pair[0].caller, now_ms - pair[0].seen_ms, pair[1].caller,
                                     now_ms - pair[1].seen_ms)];
        forget_sample(advisor, streak);
        *streak = (struct streak){.caller = habit->caller};
    }
    return streak;
}

static void watch_retries(struct streak *streak, const struct hashed_event *event, struct counters *counters)
{
    const uint32_t now_ms = (uint32_t)event->packed->wall_ms;
    const uint32_t waiter = (uint32_t)hash_pair(event->limit, event->call_site);
    if (passed(now_ms, streak->seen_ms, 10 * MINUTE_MS))
        streak->early = 0;
    /* A client's timer may fire a little short of the wait. */
    if (!streak->wait_s || passed(now_ms, streak->told_ms, MIN(streak->wait_s, 86400) * 1000 - 50)) {
        streak->waiter = waiter;
        streak->url = url_of(event);
        streak->told_ms = now_ms;
        streak->wait_s = event->packed->retry_after_s;
        streak->repeats = 0;
        return;
    }
    streak->repeats += streak->url == url_of(event);
    const bool knew = passed(now_ms, streak->told_ms, IN_FLIGHT_MS) || streak->repeats > IN_FLIGHT_REPEATS;
    if (streak->waiter == waiter && knew && ++streak->early == EARLY) {
        advise(counters, event, EARLY_RETRIES, EARLY, streak->wait_s);
        streak->early = 0;
    }
}

static void watch_bursts(struct advisor *advisor, struct streak *streak, const struct habit *habit,
                         const struct packed_event *packed)
{
    if (!streak->burst_refusals ||
        (!streak->sample && passed(habit->seen_ms, streak->seen_ms, BURST_QUIET_MS))) {
        streak->burst_ms = habit->seen_ms;
        streak->burst_refusals = 0;
    }
    streak->burst_refusals++;
    if (passed(habit->seen_ms, streak->burst_ms, BURST_MS) || habit->admitted == UINT16_MAX ||
        habit->admitted + streak->burst_refusals > packed->limit_per_minute) {
        forget_sample(advisor, streak);
    } else if (streak->burst_refusals == BURST_REFUSALS) {
        streak->sample = (void *)span_dup((struct span){(const char *)packed, packed->size});
        advisor->samples += streak->sample != NULL;
    }
}

bool advisor_judge_burst(struct advisor *advisor, uint64_t now_ms, struct event_hasher *hasher,
                         struct counters *counters)
{
    for (size_t left = advisor->samples ? COUNT_OF(advisor->streaks) : 0; left; left--) {
        struct streak *streak = &advisor->streaks[advisor->judged++ % COUNT_OF(advisor->streaks)];
        if (streak->sample && passed((uint32_t)now_ms, streak->seen_ms, BURST_QUIET_MS)) {
            struct hashed_event sample;
            hashed_event_init(&sample, streak->sample, hasher);
            advise(counters, &sample, BURSTS, streak->burst_refusals, streak->burst_refusals);
            forget_sample(advisor, streak);
            return true;
        }
    }
    return false;
}

void advisor_watch(struct advisor *advisor, const struct hashed_event *event, struct counters *counters)
{
    const struct packed_event *packed = event->packed;
    if (packed->outcome == USAGE_REJECTED)
        return;
    struct habit *habit = habit_of(advisor, event, (uint32_t)packed->wall_ms);
    if (passed(habit->seen_ms, habit->minute_ms, MINUTE_MS)) {
        habit->minute_ms = habit->seen_ms;
        habit->admitted = habit->unreported = 0;
        memset(habit->addresses, 0, sizeof habit->addresses);
    }
    if (packed->caller_kind == USAGE_KEY || packed->caller_kind == USAGE_CREDENTIAL)
        watch_sharing(habit, event, counters);
    if (packed->outcome == USAGE_REFUSED) {
        struct streak *streak = streak_of(advisor, habit, event);
        watch_retries(streak, event, counters);
        watch_bursts(advisor, streak, habit, packed);
        streak->seen_ms = habit->seen_ms;
        return;
    }
    habit->admitted += habit->admitted < UINT16_MAX;
    /* A client that is answered 304 already caches, and one that is answered 206 reads a file in parts. */
    if (span_equal(event->texts[EVENT_METHOD], SPAN("GET")) && packed->status != 304 &&
        packed->status != 206) {
        watch_polling(habit, event, counters);
        if (event->has_id)
            watch_batching(habit, event, counters);
    }
}
