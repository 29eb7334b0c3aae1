#include "simulate/simulator.h"

#include <assert.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "policy/answer.h"
#include "policy/bans.h"
#include "policy/global_limits.h"
#include "policy/reserve.h"
#include "policy/settle.h"
#include "simulate/heap.h"

/* Past this many requests at once, the first to end is ended early. */
enum { MOST_IN_FLIGHT = 1 << 15 };

/* A request from its decision until it has been settled. */
struct flight {
    struct decision decision;
    struct simulator *simulator;
    struct log_record *record;
    struct replay replay;
    bool has_response;
    struct flight *next_spare;
    struct http_head request; /* for a record of Weir's that needs more fields */
    struct http_field fields[2];
};

struct simulator {
    struct budget_client budgets;
    struct weir_limiter *limiter;
    struct policy *policy;
    struct caller_source callers;
    struct limit_counts *counts; /* by limit.index */
    struct heap in_flight;       /* by the time of what next happens to each */
    struct flight *spare;
    struct buf scratch[2], body;
    char name[SUBJECT_TEXT_SIZE];
};

static struct weir_time time_of(uint64_t ns)
{
    return (struct weir_time){ns, ns};
}

/* What a decision calls */

static bool decide(struct budget_client *budgets, struct budget_query *query, struct weir_time now)
{
    struct weir_limiter *limiter = CONTAINER_OF(budgets, struct simulator, budgets)->limiter;
    query->verdict = weir_decide(limiter, query->charges, query->count, now);
    query->decided_at = now;
    return true;
}

static void settle(struct budget_client *budgets, struct weir_charge *charge, uint64_t cost,
                   struct weir_time now)
{
    weir_settle(CONTAINER_OF(budgets, struct simulator, budgets)->limiter, charge, cost, now);
}

static bool name_caller(struct decision *decision, enum auth_mode auth)
{
    struct flight *flight = CONTAINER_OF(decision, struct flight, decision);
    return caller_from_log(&flight->simulator->callers, decision, auth, flight->record, &flight->replay);
}

/* After the verdict */

static struct tokens tokens_used(const struct replay *replay)
{
    const uint64_t input = MIN(replay->input, WEIR_MAX_COUNT), cached = MIN(replay->cached_input, input);
    const uint64_t written = MIN(replay->cache_write, input - cached);
    return (struct tokens){input, cached, written, MIN(replay->cache_write_1h, written),
                           MIN(replay->output, WEIR_MAX_COUNT)};
}

/* A request that Weir refused has no response of the upstream's, so it is taken to succeed. */
static void respond(struct flight *flight, struct weir_time now)
{
    struct decision *decision = &flight->decision;
    const struct log_record *record = flight->record;
    const bool was_served = !record->is_weirs || record->outcome != USAGE_REFUSED;
    const unsigned status = flight->replay.status ? (unsigned)(flight->replay.status % 1000) : record->status;
    flight->has_response = true;
    if (flight->replay.withdrawn) {
        decision_refund(decision, now);
        return;
    }
    if (status && !flight->replay.described && !record_is_question(record))
        decision_settle(decision, was_served ? status : 200, &(struct http_head){0}, now);
    if (record->is_weirs && record->outcome == USAGE_ADMITTED && decision->cost > 0 && !decision->is_repeat &&
        (decision->settings.cost_header.len || decision->settings.cost_from))
        decision_settle_cost(decision, MIN(record->cost, WEIR_MAX_COUNT), now);
    if (decision->is_metered) {
        const struct tokens used = tokens_used(&flight->replay);
        decision_settle_tokens(decision, was_served ? &used : NULL, now);
    }
}

static uint64_t next_event_ns(const struct flight *flight)
{
    const struct replay *replay = &flight->replay;
    const uint64_t logged_ns = flight->has_response ? replay->freed_ns : replay->settled_ns;
    if (logged_ns)
        return flight->record->began_ns + logged_ns;
    const uint64_t duration_ns = replay->freed_ns ? replay->freed_ns : flight->record->duration_ns;
    return flight->record->began_ns + duration_ns;
}

static void release(struct flight *flight)
{
    decision_fini(&flight->decision);
    log_record_release(flight->record);
    flight->next_spare = flight->simulator->spare;
    flight->simulator->spare = flight;
}

static void run_next_event(struct simulator *simulator, uint64_t latest_ns)
{
    const struct weir_time now = time_of(MIN(heap_first_ns(&simulator->in_flight), latest_ns));
    struct flight *flight = heap_take(&simulator->in_flight);
    if (!flight->has_response)
        respond(flight, now);
    if (flight->decision.plan.holds_slots && next_event_ns(flight) > now.steady_ns &&
        now.steady_ns < latest_ns) {
        heap_add(&simulator->in_flight, next_event_ns(flight), flight);
        return;
    }
    decision_free_slots(&flight->decision, now);
    release(flight);
}

/* Deciding */

static const struct http_head *request_of(struct flight *flight)
{
    const struct log_record *record = flight->record;
    if (!flight->replay.preflight && !flight->replay.metered)
        return &record->request;
    struct http_head *request = &flight->request;
    *request = record->request;
    request->fields = flight->fields;
    request->field_count = 0;
    request->present = 0;
    if (flight->replay.preflight) {
        http_add_field(request, SPAN("Origin"), SPAN("null"));
        http_add_field(request, SPAN("Access-Control-Request-Method"), SPAN("GET"));
    } else {
        http_add_field(request, SPAN("Content-Type"), SPAN("application/json"));
        http_add_field(request, SPAN("Idempotency-Key"), SPAN("unknown"));
        request->body = BODY_CHUNKED;
    }
    return request;
}

/* All that is known of a prompt. */
static struct span body_of(struct flight *flight)
{
    struct json_writer json = {.out = &flight->simulator->body};
    buf_clear(json.out);
    json_write_open(&json, NULL, '{');
    if (flight->record->model.len)
        json_write_string(&json, "model", flight->record->model);
    json_write_close(&json, '}');
    return buf_span(json.out);
}

static enum decision_step advance(struct flight *flight, struct weir_time now)
{
    struct decision *decision = &flight->decision;
    for (;;) {
        const enum decision_step step = decision_advance(decision, now);
        if (step == DECISION_NEEDS_BODY)
            decision_set_body(decision, body_of(flight), true);
        else if (step == DECISION_NEEDS_RECORD && flight->replay.repeat)
            decision_repeat(decision);
        else if (step != DECISION_NEEDS_RECORD && step != DECISION_NEEDS_BODY_START)
            return step;
    }
}

static enum decision_step plan_request(struct flight *flight, struct weir_time now)
{
    struct decision *decision = &flight->decision;
    const struct replay *replay = &flight->replay;
    const enum decision_step step = advance(flight, now);
    if (step == DECISION_READY && decision->is_metered) {
        struct prompt *prompt = &decision->metering.prompt;
        prompt->input = MIN(replay->reserved_input, WEIR_MAX_COUNT);
        prompt->output = MIN(replay->reserved_output, WEIR_MAX_COUNT);
        prompt->names_max = replay->names_max;
        decision_price(decision);
    }
    return step;
}

/* As decision_for_subject, whose principal would lack the account's own terms. */
static enum decision_step plan_question(struct flight *flight)
{
    struct decision *decision = &flight->decision;
    name_caller(decision, AUTH_OPTIONAL);
    decision->cost =
        MIN(flight->replay.asked ? flight->replay.asked : MAX(flight->record->cost, 1), WEIR_MAX_COUNT);
    const struct plan_input input = {.caller = &decision->caller, .cost = decision->cost};
    const enum plan_fault fault =
        plan_add_request(&decision->plan, decision->policy, &input, decision->scratch);
    return fault == PLAN_SOUND ? DECISION_READY : DECISION_REJECTED;
}

/* Leaves out the charges that the log cannot make. */
static void fill_gaps(struct flight *flight)
{
    struct plan *plan = &flight->decision.plan;
    for (size_t at = 0; at < plan->count; at++) {
        struct limit_counts *counts = &flight->simulator->counts[plan->rules[at]->limit->index];
        const struct gap gap = gap_fill(&flight->decision, at, flight->record, &flight->replay);
        if (gap.kind == GAP_NONE) {
            counts->met++;
            continue;
        }
        counts->missed++;
        counts->gap = gap;
        plan->charges[at].cost = 0;
        plan->charges[at].flags |= WEIR_SHADOW;
        plan->marks[at] |= CHARGE_RETURNED;
    }
}

static enum usage_outcome charge(struct flight *flight, enum decision_step step, struct verdict *verdict)
{
    struct decision *decision = &flight->decision;
    const struct plan *plan = &decision->plan;
    assert(step == DECISION_READY || step == DECISION_UNAUTHENTICATED);
    fill_gaps(flight);
    const struct weir_time now = time_of(flight->record->began_ns);
    if (plan->has_global)
        global_limits_set_spare(decision, now);
    decision_charge(decision, now);
    if (plan->has_global)
        global_limits_note_verdict(decision, now);
    if (step == DECISION_READY && !decision->settings.exempt && !decision->preflight)
        verdict->cost = decision->cost;
    if (!decision->query.verdict.allowed) {
        verdict->limit = rule_name(plan->rules[answer_shown(plan)]);
        return USAGE_REFUSED;
    }
    for (size_t at = 0; at < plan->count; at++)
        flight->simulator->counts[plan->rules[at]->limit->index].shadowed +=
            plan->charges[at].outcome.refused;
    if (step != DECISION_READY)
        return USAGE_REJECTED;
    return decision->settings.exempt ? USAGE_EXEMPT : USAGE_ADMITTED;
}

/* What came of the gateway's records, such as a ban by hand or a suspended account, stands as it was logged.
 */
static enum usage_outcome judge(struct flight *flight, struct verdict *verdict)
{
    const struct log_record *record = flight->record;
    if (flight->replay.banned) {
        verdict->limit = SPAN(BAN_RULE_NAME);
        return USAGE_REFUSED;
    }
    if (record->is_weirs && record->outcome == USAGE_REJECTED && record->status != 401 &&
        !flight->replay.withdrawn)
        return USAGE_REJECTED;
    const enum decision_step step =
        record_is_question(record) ? plan_question(flight) : plan_request(flight, time_of(record->began_ns));
    return step == DECISION_REJECTED ? USAGE_REJECTED : charge(flight, step, verdict);
}

static struct flight *begin(struct simulator *simulator, struct log_record *record)
{
    struct flight *flight = simulator->spare ? simulator->spare : calloc(1, sizeof *flight);
    if (!flight)
        return NULL;
    simulator->spare = flight->next_spare;
    flight->simulator = simulator;
    flight->record = record;
    flight->has_response = false;
    record->references++;
    replay_read(record->replay, &flight->replay);
    const struct decision_input input = {
        .policy = simulator->policy,
        .budgets = &simulator->budgets,
        .scratch = simulator->scratch,
        .request = request_of(flight),
        .peer = &record->address,
        .forwards = simulator->policy->config->all_upstream_count > 0 && !flight->replay.described,
    };
    decision_init(&flight->decision, &input, time_of(record->began_ns));
    flight->decision.name_caller = name_caller;
    if (record->is_weirs)
        flight->decision.notes = &flight->replay.conditions;
    return flight;
}

static struct span name_of(struct simulator *simulator, const struct flight *flight)
{
    const struct log_record *record = flight->record;
    const struct caller *caller = &flight->decision.caller;
    if (record->key.len)
        return record->key;
    if (record->client.len && !span_starts(caller->principals->subject, SPAN("credential:")))
        return record->client;
    return caller_subject(caller, simulator->name);
}

bool simulator_decide(struct simulator *simulator, struct log_record *record, struct verdict *verdict)
{
    while (heap_first_ns(&simulator->in_flight) <= record->began_ns ||
           simulator->in_flight.count >= MOST_IN_FLIGHT)
        run_next_event(simulator, record->began_ns);
    struct flight *flight = begin(simulator, record);
    if (!flight)
        return false;
    const struct decision *decision = &flight->decision;
    *verdict = (struct verdict){0};
    verdict->outcome = judge(flight, verdict);
    verdict->caller = name_of(simulator, flight);
    verdict->pattern = decision->settings.pattern;
    const bool may_change = verdict->outcome == USAGE_ADMITTED &&
                            (decision_needs_settling(decision) || decision->settings.cost_from ||
                             decision->is_metered || flight->replay.withdrawn);
    /* Its client left the queue, or found no room at the upstream. */
    if (verdict->outcome == USAGE_ADMITTED && flight->replay.withdrawn && record->outcome == USAGE_REJECTED)
        verdict->outcome = USAGE_REJECTED;
    if (may_change && heap_add(&simulator->in_flight, next_event_ns(flight), flight))
        return true;
    release(flight);
    return !may_change;
}

/* The simulator */

struct simulator *simulator_new(const struct simulator_options *options, struct error *error)
{
    static uint8_t made;
    const struct config *config = options->config;
    struct simulator *simulator = calloc(1, sizeof *simulator);
    error_format(error, "out of memory");
    if (!simulator)
        return NULL;
    simulator->budgets = (struct budget_client){.decide = decide, .settle = settle};
    simulator->callers.tier = options->tier;
    simulator->callers.has_key_field = options->has_key_field;
    simulator->callers.salt = made++;
    simulator->counts = calloc(config->all_limits.count + 1, sizeof *simulator->counts);
    simulator->limiter = weir_limiter_new(NULL);
    if (simulator->counts && simulator->limiter && caller_source_init(&simulator->callers, config))
        simulator->policy = policy_new(config, simulator->limiter, error);
    if (simulator->policy)
        return simulator;
    simulator_free(simulator);
    return NULL;
}

void simulator_free(struct simulator *simulator)
{
    if (!simulator)
        return;
    while (simulator->in_flight.count)
        release(heap_take(&simulator->in_flight));
    for (struct flight *flight = simulator->spare, *next; flight; flight = next) {
        next = flight->next_spare;
        free(flight);
    }
    heap_fini(&simulator->in_flight);
    policy_free(simulator->policy);
    weir_limiter_free(simulator->limiter);
    caller_source_fini(&simulator->callers);
    buf_fini(&simulator->scratch[0]);
    buf_fini(&simulator->scratch[1]);
    buf_fini(&simulator->body);
    free(simulator->counts);
    free(simulator);
}

void simulator_prefetch(const struct simulator *simulator, struct span caller)
{
    weir_prefetch(simulator->limiter, weir_subject(simulator->limiter, caller.ptr, caller.len));
}

const struct limit_counts *simulator_counts(const struct simulator *simulator, const struct limit *limit)
{
    return &simulator->counts[limit->index];
}

uint64_t simulator_stand_ins(const struct simulator *simulator)
{
    return simulator->callers.stand_ins;
}
