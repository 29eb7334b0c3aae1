#include "admin/verdict.h"

#include <stdlib.h>

#include "base/clock.h"
#include "budgets/budgets.h"
#include "config/limit.h"
#include "keys/keyring.h"

enum {
    NEAR_S = 15 * 60,   /* a budget that runs out this soon is near its limit */
    PACE_REQUESTS = 20, /* fewer than these in a minute are no pace, unless they have spent half a budget */
};

/* The latest request of one cost that met a budget. */
struct request {
    size_t reading;
    uint64_t cost, wall_us;
};

struct reader {
    struct verdict *verdict;
    const struct verdict_input *input;
    struct error *error;
    struct principal principal;
    struct budget_refs refs;
    /* For the budgets of a tier that only requests tell: a subject's, or a second credential's. */
    struct principal guest;
    uint64_t guest_us; /* of the latest request that told it */
    struct budget_refs guest_refs;
    struct buf requests;
};

typedef void met_visitor(struct reader *reader, const struct item *item, const struct budget_fields *fields);

static void each_met(struct reader *reader, met_visitor *visit)
{
    for (size_t list = 0; list < COUNT_OF(reader->input->met); list++) {
        const struct top *top = reader->input->met[list];
        for (size_t i = 0; top && i < top_count(top); i++) {
            const struct item *item = &top_items(top)[i];
            if (!span_starts(item->name, reader->input->caller))
                continue;
            const struct budget_fields fields = item_budget_fields(item, TOP_BUDGETS);
            if (span_equal(fields.caller, reader->input->caller))
                visit(reader, item, &fields);
        }
    }
}

/* Finding the budgets */

bool verdict_find_key(const struct config *config, const struct keyring *keyring, struct span caller,
                      struct principal *principal)
{
    struct issued_key key;
    uint64_t id;
    if (!key_id_parse(caller, &id) || !keyring_find_id(keyring, id, &key))
        return false;
    principal_of_key(principal, config, caller, key.attrs->tier);
    principal->account = key.attrs->account;
    principal->resets = key.attrs->resets;
    principal->overrides = key.attrs->overrides;
    principal->override_count = key.attrs->override_count;
    return true;
}

static bool has_ended(const struct verdict_input *input)
{
    struct issued_key key;
    uint64_t id;
    return key_id_parse(input->caller, &id) && keyring_find_id(input->keyring, id, &key) &&
           !issued_key_usable(&key, clock_wall_ns() / NS_PER_S);
}

/* False for a caller whose tier is not known from its name, as with a subject that an application named. */
static bool find_principal(const struct verdict_input *input, struct principal *principal)
{
    const struct config *config = input->policy->config;
    if (verdict_find_key(config, input->keyring, input->caller, principal))
        return true;
    const bool is_address = span_starts(input->caller, SPAN("ip:"));
    principal_of_subject(principal, is_address ? config->anonymous_tier : config->default_tier,
                         input->caller);
    return is_address || span_starts(input->caller, SPAN("credential:"));
}

static void note_guest_tier(struct reader *reader, const struct item *item,
                            const struct budget_fields *fields)
{
    const struct tier *tier = budget_stamp_tier(reader->input->policy->config, fields->stamp);
    if (tier && item->measure >= reader->guest_us) {
        principal_of_subject(&reader->guest, tier, reader->input->caller);
        reader->guest_us = item->measure;
    }
}

static void add_reading(struct verdict *verdict, struct budget_ref ref)
{
    const struct reading reading = {.ref = ref, .cost = 1, .exhausted_in_s = -1};
    buf_add(&verdict->readings, (struct span){(const char *)&reading, sizeof reading});
}

static void add_derived(struct verdict *verdict, const struct budget_refs *refs, bool meets_routes)
{
    for (size_t i = 0; i < refs->count; i++)
        if (refs->at[i].derived && (meets_routes || !refs->at[i].on_routes))
            add_reading(verdict, refs->at[i]);
}

static size_t find_reading(const struct verdict *verdict, const struct budget_ref *ref)
{
    size_t count, at = 0;
    const struct reading *readings = verdict_readings(verdict, &count);
    while (at < count && (readings[at].ref.subject != ref->subject || readings[at].ref.rule != ref->rule))
        at++;
    return at;
}

static void add_met(struct reader *reader, const struct item *item, const struct budget_fields *fields)
{
    const struct tier *tier = budget_stamp_tier(reader->input->policy->config, fields->stamp);
    const struct budget_ref *found = NULL;
    if (tier ? tier == reader->guest.tier : fields->stamp <= UINT32_MAX)
        found = budget_refs_find(tier ? &reader->guest_refs : &reader->refs, fields->budget, fields->stamp);
    if (!found)
        return;
    struct budget_ref ref = *found;
    ref.derived = false;
    ref.of_guest = tier != NULL;
    ref.hidden |= ref.of_guest;
    ref.subject = fields->subject;

    size_t count;
    const size_t at = find_reading(reader->verdict, &ref);
    if (at == reader->verdict->readings.len / sizeof(struct reading))
        add_reading(reader->verdict, ref);
    struct reading *readings = verdict_readings(reader->verdict, &count);
    if (at == count)
        return; /* without memory */
    readings[at].met = true;
    readings[at].has_refused |= item->counts.refused > 0;
    readings[at].address = fields->address;
    const struct request request = {at, MAX(MIN(fields->cost, WEIR_MAX_COUNT), 1), item->measure};
    buf_add(&reader->requests, (struct span){(const char *)&request, sizeof request});
}

static bool find_budgets(struct reader *reader)
{
    const struct policy *policy = reader->input->policy;
    const bool is_known = find_principal(reader->input, &reader->principal);
    reader->verdict->is_key = reader->principal.kind == PRINCIPAL_KEY;
    reader->verdict->has_ended = has_ended(reader->input);
    each_met(reader, note_guest_tier);
    if ((is_known && !budget_refs_init(&reader->refs, policy, &reader->principal)) ||
        (reader->guest.tier && !budget_refs_init(&reader->guest_refs, policy, &reader->guest)))
        return false;
    add_derived(reader->verdict, is_known ? &reader->refs : &reader->guest_refs, is_known);
    each_met(reader, add_met);
    return !reader->verdict->readings.failed && !reader->requests.failed;
}

/* Reading them */

static bool read_outcomes(struct reader *reader, struct weir_charge *charges)
{
    struct budgets *budgets = reader->input->budgets;
    size_t count;
    struct reading *readings = verdict_readings(reader->verdict, &count);
    for (size_t i = 0; i < count; i++)
        charges[i] = (struct weir_charge){readings[i].ref.rule->handle, readings[i].ref.subject,
                                          .flags = readings[i].ref.rule->shadow ? WEIR_SHADOW : 0};
    if (!budgets->ops->read(budgets, charges, count, reader->error))
        return false;
    for (size_t i = 0; i < count; i++) {
        readings[i].outcome = charges[i].outcome;
        readings[i].wait_ns = readings[i].unbanned_wait_ns = charges[i].outcome.wait_ns;
    }
    return true;
}

/* The least that a request which spends anything can cost. */
static uint64_t least_cost(const struct config *config)
{
    uint64_t least = config->cost;
    for (size_t i = 0; i < config->route_count; i++) {
        const struct route *route = &config->routes[i];
        if (route->has_cost && route->cost > 0 && (least == 0 || route->cost < least))
            least = route->cost;
    }
    return MAX(least, 1);
}

/* Each budget is judged by the caller's latest request that it has no room for, or else by the cheapest. */
static void choose_costs(struct reader *reader)
{
    size_t count;
    struct reading *readings = verdict_readings(reader->verdict, &count);
    const bool by_routes = !span_starts(reader->input->caller, SPAN(SUBJECT_PREFIX));
    const uint64_t least = by_routes ? least_cost(reader->input->policy->config) : 1;
    for (size_t i = 0; i < count; i++)
        if (!readings[i].ref.rule->counts_requests && !readings[i].met)
            readings[i].cost = least;

    const struct request *requests = (const void *)reader->requests.ptr;
    for (size_t i = 0; i < reader->requests.len / sizeof *requests; i++) {
        struct reading *reading = &readings[requests[i].reading];
        if (requests[i].cost > reading->outcome.remaining && requests[i].wall_us >= reading->met_us) {
            reading->cost = requests[i].cost;
            reading->met_us = requests[i].wall_us;
        }
    }
}

/* The first reading has told the wait for a cost of 1, but not apart from a ban's. */
static bool needs_peek(const struct reading *reading)
{
    return reading->outcome.banned || (reading->cost > 1 && reading->cost > reading->outcome.remaining);
}

/* A peek is made in shadow, so that it neither sees a ban nor counts towards one. */
static bool read_waits(struct reader *reader, struct weir_charge *charges)
{
    struct budgets *budgets = reader->input->budgets;
    size_t count, peeks = 0;
    struct reading *readings = verdict_readings(reader->verdict, &count);
    for (size_t i = 0; i < count; i++)
        if (needs_peek(&readings[i]))
            charges[peeks++] = (struct weir_charge){readings[i].ref.rule->handle, readings[i].ref.subject,
                                                    readings[i].cost, .flags = WEIR_PEEK | WEIR_SHADOW};
    if (!budgets->ops->read(budgets, charges, peeks, reader->error))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!needs_peek(&readings[i]))
            continue;
        const struct weir_outcome *peek = &charges++->outcome;
        readings[i].unbanned_wait_ns = peek->refused ? peek->wait_ns : 0;
        readings[i].wait_ns = MAX(readings[i].wait_ns, readings[i].unbanned_wait_ns);
    }
    return true;
}

static bool read_budgets(struct reader *reader)
{
    struct weir_charge *charges =
        calloc(reader->verdict->readings.len / sizeof(struct reading) + 1, sizeof *charges);
    bool done = charges ? read_outcomes(reader, charges) : error_set(reader->error, "out of memory");
    if (done) {
        choose_costs(reader);
        done = read_waits(reader, charges);
    }
    free(charges);
    return done;
}

/* Judging them */

double reading_spent(const struct reading *reading)
{
    const uint64_t whole = MAX(reading->outcome.limit, 1);
    return (double)(whole - MIN(reading->outcome.remaining, whole)) / (double)whole;
}

/* Seconds until nothing is left, or -1 if the budget recovers faster than it is spent. A budget that meets
 * only some of the caller's requests is not spent at the caller's pace, nor is one that a reset left full. */
static int64_t exhausted_in_s(const struct reading *reading, struct pace pace)
{
    const struct weir_outcome *outcome = &reading->outcome;
    const struct rule *rule = reading->ref.rule;
    if (!outcome->remaining)
        return 0;
    if (reading->ref.on_routes || !reading->ref.derived || rule->kind == WEIR_CONCURRENT ||
        outcome->remaining >= outcome->limit ||
        (pace.admitted < PACE_REQUESTS && reading_spent(reading) < 0.5))
        return -1;
    const double spending = rule->counts_requests ? pace.requests : pace.units;
    const double period_s = (double)rule->allowance.rate.period_ns / NS_PER_S;
    const double refill = (double)rule->allowance.rate.count / period_s;
    const bool is_bucket = rule->kind == WEIR_TOKEN_BUCKET || rule->kind == WEIR_LEAKY_BUCKET;
    const double drain = is_bucket ? spending - refill : spending;
    if (drain <= 0)
        return -1;
    const double left_s = (double)outcome->remaining / drain;
    const bool before_release = left_s < (double)outcome->reset_ns / NS_PER_S;
    const bool runs_out =
        is_bucket || before_release || (rule->kind == WEIR_SLIDING_WINDOW && spending > refill);
    return runs_out ? (int64_t)MIN(left_s + 1, INT32_MAX) : -1;
}

static enum budget_state state_of(const struct reading *reading)
{
    if (reading->outcome.banned)
        return STATE_BANNED;
    if (reading->wait_ns > 0)
        return STATE_REFUSED;
    const bool runs_out = reading->exhausted_in_s >= 0 && reading->exhausted_in_s <= NEAR_S;
    return runs_out || reading_spent(reading) >= USAGE_NEAR_PERMILLE / 1000.0 ? STATE_NEAR : STATE_OK;
}

static void judge(struct reading *reading, struct pace pace)
{
    const struct budget_ref *ref = &reading->ref;
    reading->exhausted_in_s = exhausted_in_s(reading, pace);
    reading->state = state_of(reading);
    reading->binds =
        !ref->rule->shadow && (!ref->on_routes || reading->met || limit_is_per(ref->rule->limit, PER_KEY));
}

/* Ranking them */

#define GREATER_FIRST(a, b) ((a) > (b) ? -1 : 1)

/* Of those that refuse, the first is the one that Retry-After would name for a repeat of the latest request.
 */
static int compare_readings(const void *left, const void *right)
{
    const struct reading *a = *(const struct reading *const *)left,
                         *b = *(const struct reading *const *)right;
    const bool refuses = a->state >= STATE_REFUSED && b->state >= STATE_REFUSED;
    if (a->binds != b->binds)
        return GREATER_FIRST(a->binds, b->binds);
    if (refuses && a->met_us != b->met_us)
        return GREATER_FIRST(a->met_us, b->met_us);
    if (refuses && a->wait_ns != b->wait_ns)
        return GREATER_FIRST(a->wait_ns, b->wait_ns);
    if (a->state != b->state)
        return GREATER_FIRST(a->state, b->state);
    if (a->state == STATE_NEAR && a->exhausted_in_s != b->exhausted_in_s)
        return GREATER_FIRST((uint64_t)b->exhausted_in_s, (uint64_t)a->exhausted_in_s); /* -1 comes last */
    if (reading_spent(a) != reading_spent(b))
        return GREATER_FIRST(reading_spent(a), reading_spent(b));
    if (a->ref.rule->window_s != b->ref.rule->window_s)
        return GREATER_FIRST(a->ref.rule->window_s, b->ref.rule->window_s);
    return GREATER_FIRST(b, a);
}

/* A budget on every request can fill up with no request to show for it, as when its rate is lowered. It would
 * meet a repeat of the latest one. */
static void date_unmet(struct reading *readings, size_t count)
{
    uint64_t latest_us = 0;
    for (size_t i = 0; i < count; i++)
        latest_us = MAX(latest_us, readings[i].met_us);
    for (size_t i = 0; i < count; i++)
        if (!readings[i].met_us && !readings[i].ref.on_routes)
            readings[i].met_us = latest_us;
}

/* A hidden budget is shown to a holder only while it goes on refusing them. */
static bool is_shown(const struct reading *reading, bool for_holder)
{
    return !for_holder || !reading->ref.hidden || (reading->has_refused && reading->state >= STATE_REFUSED);
}

static bool keep_worst_of_each_limit(struct verdict *verdict, const struct config *config)
{
    size_t count, kept = 0;
    const struct reading **ranked = verdict_ranked(verdict, &count);
    bool *listed = calloc(config->all_limits.count + 1, sizeof *listed);
    if (!listed)
        return false;
    for (size_t i = 0; i < count; i++) {
        const size_t limit = ranked[i]->ref.rule->limit->index;
        if (!listed[limit])
            ranked[kept++] = ranked[i];
        listed[limit] = true;
    }
    verdict->ranked.len = kept * sizeof(struct reading *);
    free(listed);
    return true;
}

static bool rank(struct verdict *verdict, const struct verdict_input *input)
{
    size_t count;
    struct reading *readings = verdict_readings(verdict, &count);
    date_unmet(readings, count);
    for (size_t i = 0; i < count; i++) {
        struct reading *reading = &readings[i];
        judge(reading, input->pace);
        reading->binds &= !verdict->has_ended;
        if (is_shown(reading, input->for_holder))
            buf_add(&verdict->ranked, (struct span){(const char *)&reading, sizeof(struct reading *)});
    }
    const struct reading **ranked = verdict_ranked(verdict, &count);
    if (count > 1)
        qsort((void *)ranked, count, sizeof(struct reading *), compare_readings);
    return !verdict->ranked.failed && keep_worst_of_each_limit(verdict, input->policy->config);
}

bool verdict_init(struct verdict *verdict, const struct verdict_input *input, struct error *error)
{
    *verdict = (struct verdict){0};
    struct reader reader = {.verdict = verdict, .input = input, .error = error};
    const bool done = (find_budgets(&reader) || error_set(error, "out of memory")) && read_budgets(&reader) &&
                      (rank(verdict, input) || error_set(error, "out of memory"));
    budget_refs_fini(&reader.refs);
    budget_refs_fini(&reader.guest_refs);
    buf_fini(&reader.requests);
    return done;
}

void verdict_fini(struct verdict *verdict)
{
    buf_fini(&verdict->readings);
    buf_fini(&verdict->ranked);
}

const struct reading *verdict_lead(const struct verdict *verdict)
{
    size_t count;
    const struct reading **ranked = verdict_ranked(verdict, &count);
    return count && ranked[0]->binds ? ranked[0] : NULL;
}
