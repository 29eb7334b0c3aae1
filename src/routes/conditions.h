/* Judges a request by the conditions of routes. Each variable is read once, when a condition first needs it.
 */
#pragma once

#include "config/route_tree.h"
#include "routes/path.h"
#include "routes/values.h"

/* The truth of several conditions together is the least of theirs. */
enum truth {
    TRUTH_NO,
    TRUTH_MAYBE,  /* in some reading of the request, but not in the usual one */
    TRUTH_LIKELY, /* in the usual reading, but perhaps not in every one */
    TRUTH_YES,
};

enum { AWAITS_CALLER = 1, AWAITS_BODY = 2 };

struct judgement {
    uint8_t truth;  /* enum truth; while anything is awaited, the most that it can come to */
    uint8_t awaits; /* AWAITS_... */
};

/* For one request. It is large, and only its start is initialised. */
struct judge {
    const struct config *config;
    const struct request_facts *facts;
    struct value_store store;
    size_t work; /* the values, routes and bytes of segments looked at */
    size_t judged;
    uint64_t is_read[CONFIG_VARIABLES_MAX / 64];
    struct values values[CONFIG_VARIABLES_MAX];
    struct judgement remembered[CONFIG_ROUTES_MAX]; /* by route, once a few have been judged */
};

/* Overwrites `scratch`, and needs it until judge_fini. */
void judge_init(struct judge *judge, const struct config *config, const struct request_facts *facts,
                struct buf *scratch);

/* False if memory ran out, so that some value was taken for unknown. */
bool judge_fini(struct judge *judge);

/* `path` is the reading that matched the entry's pattern. */
struct judgement judge_entry(struct judge *judge, const struct route_entry *entry, const struct path *path);

/* What must be known before the variable can be read: AWAITS_..., or 0. */
unsigned judge_awaits(const struct judge *judge, const struct variable *variable);

/* `is_sure` if the lookup has already shown its conditions to be TRUTH_YES. False to stop. */
typedef bool entry_visitor(void *context, const struct route_entry *entry, bool is_sure);

/* Visits, at least once, each entry of the group whose conditions may hold. */
void judge_each_candidate(struct judge *judge, const struct route_group *group, entry_visitor *visit,
                          void *context);
