#include "client/terms.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/wildcard.h"

/* Requests take unequal times to arrive, so the server's period is kept with this to spare. */
#define SPARE_NS (20 * NS_PER_MS)
#define LONGEST_MONTH_NS (31 * 86400 * NS_PER_S)

static struct weir_limit window_of(struct rate rate)
{
    const uint64_t period_ns = rate.months ? rate.months * LONGEST_MONTH_NS : rate.period_ns;
    return (struct weir_limit){"limit", WEIR_SLIDING_WINDOW, .count = rate.count,
                               .period_ns = period_ns + MIN(SPARE_NS, period_ns / 50)};
}

static bool starts_with_letter(struct span text)
{
    return text.len && ascii_lower(text.ptr[0]) >= 'a' && ascii_lower(text.ptr[0]) <= 'z';
}

static struct span take_word(struct span *rest)
{
    const struct span word = span_cut(rest, ' ');
    *rest = span_trim(*rest);
    return word;
}

bool terms_add_limit(struct terms *terms, struct span text, struct error *error)
{
    struct declared_limit limit = {0};
    text = span_trim(text);
    if (starts_with_letter(text))
        limit.method = take_word(&text);
    if (span_starts(text, SPAN("/")))
        limit.path = take_word(&text);
    if (!text.len || span_has_any(limit.method, "/,|0123456789"))
        return error_set(error, "write a rate, with one method or path before it if you like: 10/s, "
                                "'POST 1/s' or 'GET /search 30/min'");
    if (!rate_parse(text, &limit.rate, error))
        return false;
    const struct weir_limit window = window_of(limit.rate);
    const char *fault = weir_limit_check(&window);
    if (fault)
        return error_set(error, "%s", fault);
    limit.id = hash_span(limit.path, window.period_ns);
    for (size_t i = 0; i < limit.method.len; i++)
        limit.id = limit.id * 31 + (uint64_t)ascii_lower(limit.method.ptr[i]);
    for (struct declared_limit *same = terms->limits; same < terms->limits + terms->limit_count; same++) {
        if (same->id == limit.id) {
            same->rate.count = MIN(same->rate.count, limit.rate.count);
            return true;
        }
    }
    if (terms->limit_count == MOST_DECLARED)
        return error_set(error, "at most %d limits can be declared", MOST_DECLARED);
    terms->limits[terms->limit_count++] = limit;
    return true;
}

static bool path_matches(struct span pattern, struct span path)
{
    if (span_has_any(pattern, "*"))
        return wildcard_matches(pattern, path);
    return !pattern.len ||
           (span_starts(path, pattern) &&
            (path.len == pattern.len || path.ptr[pattern.len] == '/' || pattern.ptr[pattern.len - 1] == '/'));
}

static bool is_below(struct span path, struct span prefix)
{
    return span_starts(path, prefix) && (path.len == prefix.len || path.ptr[prefix.len] == '/');
}

/* A job's path may repeat the end of the base, so any start of the base may be what its user left out. */
static bool covers(const struct terms *terms, struct span pattern, struct span path)
{
    if (path_matches(pattern, path))
        return true;
    if (terms->name.len && is_below(span_skip(pattern, 1), terms->name) && is_below(path, terms->base) &&
        path_matches(span_skip(pattern, 1 + terms->name.len), span_skip(path, terms->base.len)))
        return true;
    for (size_t len = 1; len <= terms->base.len; len++) {
        const struct span start = span_take(terms->base, len);
        if (is_below(terms->base, start) && is_below(path, start) &&
            path_matches(pattern, span_skip(path, len)))
            return true;
    }
    return false;
}

uint32_t terms_match(const struct terms *terms, struct span method, struct span path)
{
    uint32_t matched = 0;
    for (unsigned i = 0; i < terms->limit_count; i++) {
        const struct declared_limit *limit = &terms->limits[i];
        if ((!limit->method.len || span_iequal(limit->method, method)) && covers(terms, limit->path, path))
            matched |= 1U << i;
    }
    return matched;
}

bool priority_parse(struct span text, enum priority *priority)
{
    static const struct span names[] = {SPAN_INIT("low"), SPAN_INIT("normal"), SPAN_INIT("high")};
    for (int i = 0; i < (int)COUNT_OF(names); i++) {
        if (span_iequal(text, names[i])) {
            *priority = PRIORITY_LOW + i;
            return true;
        }
    }
    return false;
}

/* ---- Counters ---- */

uint64_t counter_empty_at(const struct counter *counter)
{
    return counter->charged_ns + window_of(counter->rate).period_ns;
}

static bool declares(const struct terms *terms, uint64_t id)
{
    for (unsigned i = 0; i < terms->limit_count; i++)
        if (terms->limits[i].id == id)
            return true;
    return false;
}

static struct counter *add_counter(struct counters *counters, const struct terms *terms)
{
    if (counters->count < MOST_DECLARED)
        return &counters->at[counters->count++];
    struct counter *soonest = NULL;
    for (struct counter *counter = counters->at; counter < counters->at + MOST_DECLARED; counter++)
        if (!declares(terms, counter->id) &&
            (!soonest || counter_empty_at(counter) < counter_empty_at(soonest)))
            soonest = counter;
    return soonest ? soonest : counters->at;
}

uint32_t counters_find(struct counters *counters, const struct terms *terms,
                       const struct declared_limit *limit)
{
    struct counter *counter = counters->at;
    while (counter < counters->at + counters->count && counter->id != limit->id)
        counter++;
    if (counter == counters->at + counters->count) {
        counter = add_counter(counters, terms);
        *counter = (struct counter){.id = limit->id, .label = {"*"}, .budget.room = BUDGET_MARKS};
        if (limit->method.len || limit->path.len)
            counter->label = route_label_of(limit->method.len ? limit->method : SPAN("*"),
                                            limit->path.len ? limit->path : SPAN("/*"), SPAN(""));
    }
    counter->rate = limit->rate;
    return (uint32_t)(counter - counters->at);
}

/* Servers often take a limit per second to mean an even pace. */
static struct rate even_pace(const struct counter *counter)
{
    return counter->rate.period_ns <= NS_PER_S ? counter->rate : (struct rate){0};
}

/* If the clock has been set back, so are the charges: that neither frees them nor keeps them for longer. */
static void advance(struct counter *counter, const struct weir_limit *window, uint64_t wall_ns)
{
    if (wall_ns < counter->charged_ns) {
        const uint64_t step_ns = counter->charged_ns - wall_ns;
        struct budget *budget = &counter->budget;
        budget->at_ns -= MIN(budget->at_ns, step_ns);
        for (uint32_t i = 0; i < budget->len; i++)
            budget->marks[i].at_ns -= MIN(budget->marks[i].at_ns, step_ns);
        counter->cap.at_ns -= MIN(counter->cap.at_ns, step_ns);
        counter->charged_ns = wall_ns;
    }
    budget_advance(&counter->budget, window, wall_ns);
}

uint64_t counter_wait_ns(struct counter *counter, uint64_t wall_ns)
{
    const struct weir_limit window = window_of(counter->rate);
    advance(counter, &window, wall_ns);
    return MAX(budget_fits_at(&counter->budget, &window, 1, wall_ns),
               rate_cap_ready_at(&counter->cap, even_pace(counter), wall_ns)) -
           wall_ns;
}

void counter_spend(struct counter *counter, uint64_t wall_ns)
{
    const struct weir_limit window = window_of(counter->rate);
    budget_charge(&counter->budget, &window, 1, wall_ns);
    rate_cap_spend(&counter->cap, even_pace(counter), wall_ns);
    counter->charged_ns = wall_ns;
}

static void postpone(uint64_t *at_ns, uint64_t from_ns, uint64_t to_ns)
{
    if (*at_ns >= from_ns)
        *at_ns = MAX(*at_ns, to_ns);
}

void counter_postpone(struct counter *counter, uint64_t from_ns, uint64_t to_ns)
{
    postpone(&counter->charged_ns, from_ns, to_ns);
    postpone(&counter->budget.at_ns, from_ns, to_ns);
    for (uint32_t i = 0; i < counter->budget.len; i++)
        postpone(&counter->budget.marks[i].at_ns, from_ns, to_ns);
}

uint64_t counter_used(struct counter *counter, uint64_t wall_ns)
{
    const struct weir_limit window = window_of(counter->rate);
    advance(counter, &window, wall_ns);
    return budget_used(&counter->budget, &window, wall_ns);
}
