#include "admin/verdict.h"

#include <assert.h>
#include <stdlib.h>

#include "admin/bans.h"
#include "bans/follower.h"
#include "base/clock.h"
#include "budgets/budgets.h"
#include "config/limit.h"
#include "policy/access.h"
#include "policy/account.h"
#include "policy/bans.h"
#include "policy/over.h"
#include "policy/unsettled.h"
#include "store/store.h"

enum {
    NEAR_S = 15 * 60,   /* a budget that runs out this soon is near its limit */
    PACE_REQUESTS = 20, /* fewer than these in a minute are no pace, unless they have spent half a budget */
};

/* The latest request of one cost that met a budget. */
struct request {
    struct budget_view *view;
    uint64_t cost, wall_us;
};

struct reader {
    struct verdict *verdict;
    const struct verdict_input *input;
    const struct api_request *api;
    struct principal principal;
    struct budget_refs refs;
    /* A guest is a user, a decision's subject, or a second credential in the caller's requests. Its tier,
     * and a user's account, cannot be looked up, so they are taken from the latest request. */
    struct principal guest;
    uint64_t guest_us; /* the time of that request */
    struct budget_refs guest_refs;

    size_t room; /* in each array here and in the verdict */
    struct request *requests;
    size_t request_count;
    struct weir_charge *charges;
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

bool verdict_find_key(const struct api_request *request, struct span caller, struct principal *principal)
{
    struct issued_key key;
    uint64_t id;
    if (!key_id_parse(caller, &id) || !keyring_find_id(request->host->keyring, id, &key))
        return false;
    principal_of_key(principal, request->policy->config, caller, key.attrs->tier);
    principal->account = key.attrs->account;
    principal->resets = key.attrs->resets;
    principal->overrides = key.attrs->overrides;
    principal->override_count = key.attrs->override_count;
    principal_join_account(principal, request->policy->config, request->host->keyring);
    return true;
}

static bool has_ended(const struct api_request *request, struct span caller)
{
    struct issued_key key;
    uint64_t id;
    return key_id_parse(caller, &id) && keyring_find_id(request->host->keyring, id, &key) &&
           !issued_key_usable(&key, clock_wall_ns() / NS_PER_S);
}

/* False for a caller whose tier is not known from its name, as with a subject that an application named. */
static bool find_principal(const struct api_request *request, struct span caller, struct principal *principal)
{
    const struct config *config = request->policy->config;
    if (verdict_find_key(request, caller, principal))
        return true;
    if (request->holder && request->holder->kind == PRINCIPAL_USER) {
        *principal = *request->holder; /* a user's does not point into itself */
        return true;
    }
    const bool is_address = span_starts(caller, SPAN("ip:"));
    principal_of_subject(principal, is_address ? config->anonymous_tier : config->default_tier, caller);
    return is_address || span_starts(caller, SPAN("credential:"));
}

static void note_guest_tier(struct reader *reader, const struct item *item,
                            const struct budget_fields *fields)
{
    const struct tier *tier = budget_stamp_tier(reader->api->policy->config, fields->stamp);
    if (tier && item->measure >= reader->guest_us) {
        principal_of_subject(&reader->guest, tier, reader->input->caller);
        reader->guest.account = fields->account;
        reader->guest_us = item->measure;
    }
}

static struct budget_view *add_view(struct reader *reader, struct budget_ref ref)
{
    struct verdict *verdict = reader->verdict;
    assert(verdict->count < reader->room);
    verdict->views[verdict->count] = (struct budget_view){.ref = ref, .cost = 1, .exhausted_in_s = -1};
    return &verdict->views[verdict->count++];
}

static void add_derived(struct reader *reader, const struct budget_refs *refs, bool meets_routes)
{
    for (size_t i = 0; i < refs->count; i++)
        if (refs->at[i].derived && refs->at[i].in_reach && (meets_routes || !refs->at[i].on_routes))
            add_view(reader, refs->at[i]);
}

static struct budget_view *view_of(struct reader *reader, struct budget_ref ref)
{
    struct budget_view *views = reader->verdict->views;
    for (size_t i = 0; i < reader->verdict->count; i++)
        if (views[i].ref.subject == ref.subject && views[i].ref.rule == ref.rule)
            return &views[i];
    return add_view(reader, ref);
}

static void add_met(struct reader *reader, const struct item *item, const struct budget_fields *fields)
{
    const struct tier *tier = budget_stamp_tier(reader->api->policy->config, fields->stamp);
    const struct budget_ref *found = NULL;
    if (tier && tier == reader->guest.tier && span_equal(fields->account, reader->guest.account))
        found = budget_refs_find(&reader->guest_refs, fields->budget, fields->stamp);
    else if (!tier && fields->stamp <= UINT32_MAX)
        found = budget_refs_find(&reader->refs, fields->budget, fields->stamp);
    if (!found)
        return;
    struct budget_ref ref = *found;
    ref.derived = false;
    ref.of_guest = tier != NULL;
    ref.hidden |= ref.of_guest;
    ref.subject = fields->subject;

    struct budget_view *view = view_of(reader, ref);
    view->met = true;
    view->has_refused |= item->counts.refused > 0;
    view->address = fields->address;
    reader->requests[reader->request_count++] =
        (struct request){view, MAX(MIN(fields->cost, WEIR_MAX_COUNT), 1), item->measure};
}

static bool allocate(struct reader *reader)
{
    assert(reader->verdict->count == 0 && reader->request_count == 0);
    const struct top *const *met = reader->input->met;
    reader->room = 1 + reader->refs.count + reader->guest_refs.count + (met[0] ? top_count(met[0]) : 0) +
                   (met[1] ? top_count(met[1]) : 0);
    reader->requests = malloc(reader->room * sizeof *reader->requests);
    reader->charges = malloc(reader->room * sizeof *reader->charges);
    reader->verdict->views = malloc(reader->room * sizeof(struct budget_view));
    reader->verdict->ranked =
        (const struct budget_view **)malloc(reader->room * sizeof(struct budget_view *));
    return reader->requests && reader->charges && reader->verdict->views && reader->verdict->ranked;
}

static bool find_account_budgets(struct reader *reader)
{
    reader->principal = *reader->input->member; /* which does not point into itself */
    if (!budget_refs_init(&reader->refs, reader->api->policy, reader->input->member) || !allocate(reader))
        return false;
    for (size_t i = 0; i < reader->refs.count; i++) {
        const struct limit *limit = reader->refs.at[i].rule->limit;
        if (limit->per_count == 1 && limit->per[0].kind == PER_ACCOUNT)
            add_view(reader, reader->refs.at[i]);
    }
    return true;
}

/* False without memory. */
static bool find_budgets(struct reader *reader)
{
    if (reader->input->member)
        return find_account_budgets(reader);
    const struct policy *policy = reader->api->policy;
    const bool is_known = find_principal(reader->api, reader->input->caller, &reader->principal);
    reader->verdict->is_key = reader->principal.kind == PRINCIPAL_KEY;
    reader->verdict->has_ended = has_ended(reader->api, reader->input->caller);
    each_met(reader, note_guest_tier);
    principal_join_account(&reader->guest, policy->config, reader->api->host->keyring);
    if (!is_known)
        reader->principal.account = reader->guest.account;
    const struct principal *member = is_known ? &reader->principal : &reader->guest;
    if (principal_is_suspended(member))
        reader->verdict->suspended_account = member->account;
    if (reader->principal.kind == PRINCIPAL_USER && reader->guest.tier != reader->principal.tier)
        reader->guest.tier = NULL; /* that of an earlier token */
    if ((is_known && !budget_refs_init(&reader->refs, policy, &reader->principal)) ||
        (reader->guest.tier && !budget_refs_init(&reader->guest_refs, policy, &reader->guest)))
        return false;
    if (!allocate(reader))
        return false;
    add_derived(reader, is_known ? &reader->refs : &reader->guest_refs, is_known);
    each_met(reader, add_met);
    return true;
}

/* Reading them */

static uint32_t unsettled_flag(const struct budget_view *view)
{
    return view->ref.rule->awaits_settling ? CHARGE_UNSETTLED : 0;
}

static void read_outcomes(struct reader *reader)
{
    struct weir_charge *charges = reader->charges;
    struct budgets *budgets = reader->api->host->store->budgets;
    struct budget_view *views = reader->verdict->views;
    const size_t count = reader->verdict->count;
    for (size_t i = 0; i < count; i++)
        charges[i] = (struct weir_charge){views[i].ref.rule->handle, views[i].ref.subject,
                                          .flags = views[i].ref.rule->shadow ? WEIR_SHADOW
                                                                             : unsettled_flag(&views[i])};
    budgets->ops->read(budgets, charges, count);
    for (size_t i = 0; i < count; i++) {
        views[i].outcome = charges[i].outcome;
        views[i].wait_ns = views[i].unbanned_wait_ns = unsettled_wait_ns(&charges[i]);
        if (!charges[i].outcome.banned)
            views[i].overage = rule_overage(views[i].ref.rule, charges[i].outcome.remaining);
        outcome_hide_extra(&views[i].outcome, views[i].ref.rule);
    }
}

/* The least that a request which spends anything can cost. */
static uint64_t least_cost(const struct config *config, const struct principal *principal)
{
    uint64_t least = config->cost;
    for (size_t i = 0; i < config->route_count; i++) {
        const struct route *route = &config->routes[i];
        /* One that only stands in for the caller may be in another tier. */
        if (principal->kind != PRINCIPAL_SUBJECT && !route_may_take(route, principal))
            continue;
        if (route->has_cost && route->cost > 0 && (least == 0 || route->cost < least))
            least = route->cost;
    }
    return MAX(least, 1);
}

/* The cost to judge each budget by: that of the caller's latest request that would not fit in it now, or else
 * the cheapest. */
static void choose_costs(struct reader *reader)
{
    struct budget_view *views = reader->verdict->views;
    const size_t count = reader->verdict->count;
    const bool by_routes = !span_starts(reader->input->caller, SPAN(SUBJECT_PREFIX));
    const uint64_t least = by_routes ? least_cost(reader->api->policy->config, &reader->principal) : 1;
    for (size_t i = 0; i < count; i++)
        if (views[i].ref.rule->unit == UNIT_COST && !views[i].met)
            views[i].cost = least;

    const struct request *requests = reader->requests;
    for (size_t i = 0; i < reader->request_count; i++) {
        struct budget_view *view = requests[i].view;
        if (requests[i].cost > view->outcome.remaining && requests[i].wall_us >= view->met_us) {
            view->cost = requests[i].cost;
            view->met_us = requests[i].wall_us;
        }
    }
}

/* read_outcomes gave the wait for a cost of 1, with any ban included. Other waits need a second read. */
static bool needs_peek(const struct budget_view *view)
{
    return view->outcome.banned || (view->cost > 1 && view->cost > view->outcome.remaining);
}

/* A peek is made in shadow, so that it neither sees a ban nor counts towards one. */
static void read_waits(struct reader *reader)
{
    struct weir_charge *charges = reader->charges;
    struct budgets *budgets = reader->api->host->store->budgets;
    size_t peeks = 0;
    struct budget_view *views = reader->verdict->views;
    const size_t count = reader->verdict->count;
    for (size_t i = 0; i < count; i++)
        if (needs_peek(&views[i]))
            charges[peeks++] =
                (struct weir_charge){views[i].ref.rule->handle, views[i].ref.subject, views[i].cost,
                                     .flags = WEIR_PEEK | WEIR_SHADOW | unsettled_flag(&views[i])};
    budgets->ops->read(budgets, charges, peeks);
    for (size_t i = 0; i < count; i++) {
        if (!needs_peek(&views[i]))
            continue;
        const struct weir_charge *peek = charges++;
        views[i].unbanned_wait_ns = peek->outcome.refused ? unsettled_wait_ns(peek) : 0;
        views[i].wait_ns = MAX(views[i].wait_ns, views[i].unbanned_wait_ns);
    }
}

/* Judging them */

double view_spent(const struct budget_view *view)
{
    const uint64_t whole = MAX(view->outcome.limit, 1);
    return (double)(whole - MIN(view->outcome.remaining, whole)) / (double)whole;
}

/* Seconds until nothing is left, or -1 if the budget recovers faster than it is spent. A budget that meets
 * only some of the caller's requests is not spent at the caller's pace, nor is one that a reset left full. */
static int64_t exhausted_in_s(const struct budget_view *view, struct pace pace)
{
    const struct weir_outcome *outcome = &view->outcome;
    const struct rule *rule = view->ref.rule;
    if (!outcome->remaining)
        return 0;
    if (view->ref.on_routes || !view->ref.derived || rule->kind == WEIR_CONCURRENT ||
        unit_is_metered(rule->unit) || outcome->remaining >= outcome->limit ||
        (pace.admitted < PACE_REQUESTS && view_spent(view) < 0.5))
        return -1;
    const double spending = rule->unit == UNIT_REQUESTS ? pace.requests : pace.units;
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

static enum budget_state state_of(const struct budget_view *view)
{
    if (view->outcome.banned)
        return STATE_BANNED;
    if (view->wait_ns > 0)
        return STATE_REFUSED;
    const bool runs_out = view->exhausted_in_s >= 0 && view->exhausted_in_s <= NEAR_S;
    return runs_out || view_spent(view) >= USAGE_NEAR_PERMILLE / 1000.0 ? STATE_NEAR : STATE_OK;
}

static void judge(struct budget_view *view, struct pace pace)
{
    const struct budget_ref *ref = &view->ref;
    view->exhausted_in_s = exhausted_in_s(view, pace);
    view->state = state_of(view);
    view->binds =
        !ref->rule->shadow && (!ref->on_routes || view->met || limit_is_per(ref->rule->limit, PER_KEY));
}

/* Ranking them */

#define GREATER_FIRST(a, b) ((a) > (b) ? -1 : 1)

/* Among budgets that refuse, the first is the one that would set Retry-After if the latest request came
 * again. */
static int compare_views(const void *left, const void *right)
{
    const struct budget_view *a = *(const struct budget_view *const *)left,
                             *b = *(const struct budget_view *const *)right;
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
    if (view_spent(a) != view_spent(b))
        return GREATER_FIRST(view_spent(a), view_spent(b));
    if (a->ref.rule->window_s != b->ref.rule->window_s)
        return GREATER_FIRST(a->ref.rule->window_s, b->ref.rule->window_s);
    return GREATER_FIRST(b, a);
}

/* A budget can be empty though usage lists no request to it, as after its rate is lowered. If it applies to
 * all requests, it ranks as if the caller's latest had gone to it. */
static void date_unmet(struct budget_view *views, size_t count)
{
    uint64_t latest_us = 0;
    for (size_t i = 0; i < count; i++)
        latest_us = MAX(latest_us, views[i].met_us);
    for (size_t i = 0; i < count; i++)
        if (!views[i].met_us && !views[i].ref.on_routes)
            views[i].met_us = latest_us;
}

/* A hidden budget is shown to a holder only while it goes on refusing them. */
static bool is_shown(const struct budget_view *view, bool for_holder)
{
    return !for_holder || !view->ref.hidden || (view->has_refused && view->state >= STATE_REFUSED);
}

static bool keep_worst_of_each_limit(struct verdict *verdict, const struct config *config)
{
    size_t kept = 0;
    const struct budget_view **ranked = verdict->ranked;
    bool *listed = calloc(config->all_limits.count + 1, sizeof *listed);
    if (!listed)
        return false;
    for (size_t i = 0; i < verdict->ranked_count; i++) {
        const size_t limit = ranked[i]->ref.rule->limit->index;
        if (!listed[limit])
            ranked[kept++] = ranked[i];
        listed[limit] = true;
    }
    verdict->ranked_count = kept;
    free(listed);
    return true;
}

static bool rank(struct verdict *verdict, const struct api_request *request, struct pace pace)
{
    date_unmet(verdict->views, verdict->count);
    for (size_t i = 0; i < verdict->count; i++) {
        struct budget_view *view = &verdict->views[i];
        judge(view, pace);
        view->binds &= !verdict->has_ended;
        if (is_shown(view, request->holder != NULL))
            verdict->ranked[verdict->ranked_count++] = view;
    }
    qsort((void *)verdict->ranked, verdict->ranked_count, sizeof(struct budget_view *), compare_views);
    return keep_worst_of_each_limit(verdict, request->policy->config);
}

static void find_manual_ban(struct reader *reader)
{
    struct ban_set *set = ban_follower_hold(reader->api->host->bans);
    const struct ban *ban = NULL;
    struct cidr network;
    if (set && ban_subject_network(reader->input->caller, &network))
        ban = ban_set_find_address(set, &network.first);
    else if (set)
        ban = principal_find_ban(set, &reader->principal);
    if (ban && ban->until_ms > reader->api->now_ns / NS_PER_MS && !reader->verdict->has_ended)
        reader->verdict->ban = manual_ban_json(ban, reader->api->now_ns);
    ban_set_release(set);
}

/* False without memory. */
static bool read_verdict(struct reader *reader)
{
    if (!find_budgets(reader))
        return false;
    find_manual_ban(reader);
    read_outcomes(reader);
    choose_costs(reader);
    read_waits(reader);
    return rank(reader->verdict, reader->api, reader->input->pace);
}

bool verdict_init(struct verdict *verdict, struct api_request *request, const struct verdict_input *input)
{
    *verdict = (struct verdict){0};
    struct reader reader = {.verdict = verdict, .input = input, .api = request};
    const bool done = read_verdict(&reader);
    budget_refs_fini(&reader.refs);
    budget_refs_fini(&reader.guest_refs);
    free(reader.requests);
    free(reader.charges);
    return done || error_set(&request->error, "out of memory");
}

void verdict_fini(struct verdict *verdict)
{
    json_decref(verdict->ban);
    free(verdict->views);
    free((void *)verdict->ranked);
}

const struct budget_view *verdict_lead(const struct verdict *verdict)
{
    return verdict->ranked_count && verdict->ranked[0]->binds ? verdict->ranked[0] : NULL;
}
