/* Whether a caller is being refused, by which limit, and for how long.
 *
 * The answer comes from the budgets that decide requests, read now. Usage only says where to look: which
 * addresses' and values' budgets the caller has met, and at what costs. So a reset, a new rate or a lifted
 * ban shows at once. */
#pragma once

#include "admin/api_request.h"
#include "policy/budget_refs.h"
#include "usage/query.h"

/* From the best to the worst. */
enum budget_state { STATE_OK, STATE_NEAR, STATE_REFUSED, STATE_BANNED };

/* How one budget stands. */
struct budget_view {
    struct budget_ref ref;
    struct span address; /* ip:ADDRESS, if it is that address's */
    bool met;            /* usage lists a recent request of the caller's that went to this budget */
    bool has_refused;    /* it refused such a request */
    bool binds;          /* it is enforced on requests that the caller makes */
    uint64_t cost;       /* what `state` and the waits are for */
    uint64_t met_us;     /* the time of the caller's latest request of that cost */

    struct weir_outcome outcome;
    uint64_t overage; /* in this window */
    enum budget_state state;
    uint64_t wait_ns, unbanned_wait_ns; /* until `cost` passes; the second, if the ban were lifted */
    int64_t exhausted_in_s;             /* at the caller's pace; -1 if it lasts */
};

/* What the caller spent of late. */
struct pace {
    double units, requests; /* a second's worth of each */
    uint64_t admitted;      /* the requests that this was worked out from */
};

struct verdict_input {
    struct span caller;
    const struct top *met[2]; /* lists of TOP_BUDGETS, which may name other callers; each may be NULL */
    struct pace pace;
    const struct principal *member; /* if not NULL, the verdict is on the budgets of its account instead */
};

/* All zeroes is an empty one. It borrows from the request's policy and the input's lists. */
struct verdict {
    struct budget_view *views;         /* the `derived` ones come first, in the configuration's order */
    const struct budget_view **ranked; /* the worst budget of each limit, and the limit to blame first */
    size_t count, ranked_count;
    json_t *ban;                   /* the longest that was made by hand, as a `Ban`; or NULL */
    struct span suspended_account; /* the caller's, or empty */
    bool is_key;
    bool has_ended; /* the key is revoked or expired: it gets 401, so no budget binds it */
};

/* False unless `caller` is the id of an issued key. */
bool verdict_find_key(const struct api_request *request, struct span caller, struct principal *principal);

/* Blocks. The verdict is for verdict_fini either way. */
bool verdict_init(struct verdict *verdict, struct api_request *request, const struct verdict_input *input);
void verdict_fini(struct verdict *verdict);

/* The first of `ranked`, which decides the caller's state. NULL if no budget binds the caller. */
const struct budget_view *verdict_lead(const struct verdict *verdict);

/* From 0 to 1. */
double view_spent(const struct budget_view *view);
