/* How long a subject's limits would go on refusing it if its bans were lifted. A ban does not say what its
 * requests cost, nor their tier unless it is a key's. So the answer is a range, from the least wait that is
 * possible to the longest. */
#include "admin/bans.h"
#include "admin/operations.h"
#include "admin/verdict.h"
#include "bans/follower.h"
#include "base/clock.h"
#include "base/printable.h"
#include "base/subject_name.h"
#include "budgets/budgets.h"
#include "config/limit.h"
#include "routes/field.h"
#include "store/store.h"

struct found_ban {
    uint64_t subject;
    char limit[WEIR_MAX_NAME + 1];
};

struct lookup {
    struct api_request *request;
    struct span shown; /* the subject, as the list of bans has it */
    struct buf label, bans;
    struct buf peeks; /* of struct weir_charge, for one ban */
    uint64_t least_ns, most_ns;
};

static void collect(void *context, const struct weir_ban *ban)
{
    struct lookup *lookup = context;
    lookup->label.len = 0;
    text_add_printable(&lookup->label, span_of(ban->label));
    if (!span_equal(buf_span(&lookup->label), lookup->shown))
        return;
    struct found_ban found = {.subject = ban->subject};
    put_span(found.limit, span_take(span_of(ban->limit), WEIR_MAX_NAME));
    buf_add(&lookup->bans, (struct span){(const char *)&found, sizeof found});
}

static bool lists(const struct route *route, const struct limit *limit)
{
    for (size_t i = 0; i < route->limits.count; i++)
        if (route->limits.at[i] == limit)
            return true;
    return false;
}

static void add_peek(struct lookup *lookup, const struct rule *rule, uint64_t subject, uint64_t cost)
{
    if (cost == 0 || cost > limit_highest_cost(rule->limit, &rule->allowance))
        return;
    const struct weir_charge peek = {rule->handle, subject, cost, .flags = WEIR_PEEK | WEIR_SHADOW};
    buf_add(&lookup->peeks, (struct span){(const char *)&peek, sizeof peek});
}

/* For the cheapest and the dearest request that meets the limit. */
static void add_costs(struct lookup *lookup, const struct budget_ref *ref, uint64_t subject)
{
    const struct config *config = lookup->request->policy->config;
    const bool by_cost = ref->rule->unit == UNIT_COST;
    uint64_t least = UINT64_MAX, most = 0;
    if (!by_cost || !ref->on_routes)
        least = most = by_cost ? MAX(config->cost, 1) : 1;
    for (size_t i = 0; by_cost && i < config->route_count; i++) {
        const struct route *route = &config->routes[i];
        const uint64_t cost = route->has_cost ? route->cost : config->cost;
        if (cost > 0 && (!ref->on_routes || lists(route, ref->rule->limit))) {
            least = MIN(least, cost);
            most = MAX(most, cost);
        }
    }
    add_peek(lookup, ref->rule, subject, most ? least : 1);
    add_peek(lookup, ref->rule, subject, most);
}

static void add_principal(struct lookup *lookup, const struct found_ban *ban,
                          const struct principal *principal)
{
    const struct policy *policy = lookup->request->policy;
    /* Under `per: key` an address stands for a caller without one, who is in the anonymous tier. */
    const bool lacks_key =
        span_starts(lookup->shown, SPAN("ip:")) && principal->tier != policy->config->anonymous_tier;
    struct budget_refs refs;
    if (!budget_refs_init(&refs, policy, principal))
        lookup->peeks.failed = true;
    for (size_t i = 0; i < refs.count; i++) {
        const struct budget_ref *ref = &refs.at[i];
        if (span_equal(budget_ref_name(ref), span_of(ban->limit)) &&
            !(lacks_key && ref->rule->limit->per[0].kind == PER_KEY))
            add_costs(lookup, ref, ban->subject);
    }
    budget_refs_fini(&refs);
}

static void add_principals(struct lookup *lookup, const struct found_ban *ban)
{
    const struct config *config = lookup->request->policy->config;
    struct principal principal;
    for (struct span rest = lookup->shown; rest.len;) {
        struct span value = span_cut(&rest, ' ');
        if (span_equal(span_cut(&value, ':'), SPAN("key")) &&
            verdict_find_key(lookup->request, value, &principal)) {
            add_principal(lookup, ban, &principal);
            return;
        }
    }
    for (size_t i = 0; i < config->tier_count; i++) {
        principal_of_subject(&principal, &config->tiers[i], lookup->shown);
        add_principal(lookup, ban, &principal);
    }
}

static bool read_wait(struct lookup *lookup, const struct found_ban *ban)
{
    struct budgets *budgets = lookup->request->host->store->budgets;
    buf_clear(&lookup->peeks);
    add_principals(lookup, ban);
    struct weir_charge *peeks = (void *)lookup->peeks.ptr;
    const size_t count = lookup->peeks.len / sizeof *peeks;
    uint64_t least_ns = count ? UINT64_MAX : 0;
    /* One at a time, since they may be of one budget. */
    for (size_t i = 0; i < count; i++) {
        budgets->ops->read(budgets, &peeks[i], 1);
        const uint64_t wait_ns = peeks[i].outcome.refused ? peeks[i].outcome.wait_ns : 0;
        least_ns = MIN(least_ns, wait_ns);
        lookup->most_ns = MAX(lookup->most_ns, wait_ns);
    }
    lookup->least_ns = MAX(lookup->least_ns, least_ns);
    return !lookup->peeks.failed;
}

static bool is_banned_by_hand(const struct lookup *lookup)
{
    struct ban_set *set = ban_follower_hold(lookup->request->host->bans);
    bool found = false;
    for (size_t i = 0; set && i < set->count && !found; i++)
        found = span_equal(set->bans[i].subject, lookup->shown) &&
                set->bans[i].until_ms > lookup->request->now_ns / NS_PER_MS;
    ban_set_release(set);
    return found;
}

static json_t *look_up(struct lookup *lookup)
{
    struct api_request *request = lookup->request;
    struct budgets *budgets = request->host->store->budgets;
    if (!budgets->ops->each_ban(budgets, collect, lookup, &request->error) || lookup->bans.failed ||
        lookup->label.failed)
        return NULL;
    if (!lookup->bans.len && !is_banned_by_hand(lookup))
        return api_fail(request, 404, NOT_BANNED);
    const struct found_ban *bans = (const void *)lookup->bans.ptr;
    for (size_t i = 0; i < lookup->bans.len / sizeof *bans; i++)
        if (!read_wait(lookup, &bans[i]))
            return NULL;
    return json_pack("{sI sI}", "retry_after_lift", (json_int_t)divide_up(lookup->least_ns, NS_PER_S),
                     "retry_after_lift_most", (json_int_t)divide_up(lookup->most_ns, NS_PER_S));
}

json_t *api_show_ban(struct api_request *request)
{
    struct buf typed = {0}, name = {0};
    subject_add_typed(&name, percent_unescape(request->argument, false, &typed));
    struct lookup lookup = {.request = request, .shown = buf_span(&name)};
    json_t *json = look_up(&lookup);
    buf_fini(&typed);
    buf_fini(&name);
    buf_fini(&lookup.label);
    buf_fini(&lookup.bans);
    buf_fini(&lookup.peeks);
    return json;
}
