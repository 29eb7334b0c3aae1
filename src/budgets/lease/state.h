/* A state is all that the fleet knows of one subject. The store keeps it as one value, which it never looks
 * into beyond the first nine bytes: the format's version, and a token that names the write that made it. */
#pragma once

#include "limiter/codec.h"
#include "limiter/total.h"

enum { STATE_VERSION = 1 };

/* A buffer as an array of `type`. */
#define EACH_ITEM(type, item, buf)                                                                           \
    for (__typeof__(type) *(item) = (void *)(buf).ptr;                                                       \
         (item) && (const char *)(item) < (buf).ptr + (buf).len; (item)++)

/* Room for one more item, uninitialised, or NULL. */
void *items_add(struct buf *items, size_t size);

/* One budget of a state. Gateways reload one after another, so for a while they may disagree on a limit's
 * kind or window. Converting its units to and fro would date them afresh each time, so they would never
 * expire. Instead each version is stored, as a sibling, and takes every charge until nobody asks for it. */
struct stored_budget {
    const struct weir_rule *rule;
    uint64_t wanted_until_ns; /* only matters while it has siblings */
    uint64_t restored;        /* 0, or for a while after a restore, 1 + the units that were put back */
    struct budget budget;
};

#define STORED_WANTED_NS (10 * WEIR_SECOND)

/* A holding of slots is written again this often. */
#define HOLDING_RENEWAL_NS (2 * WEIR_SECOND)
#define HOLDING_OVERDUE_NS (HOLDING_RENEWAL_NS + WEIR_SECOND / 2)
#define HOLDING_LIFE_NS (3 * HOLDING_RENEWAL_NS)

/* What to multiply those times by. A holding of reservations admits and refuses nobody, so it can last long
 * enough that most model calls never renew it. */
static inline uint64_t holding_scale(const struct weir_rule *rule)
{
    return rule->limit.kind == WEIR_CONCURRENT ? 1 : 10;
}

/* One gateway's requests in flight under a concurrency limit, or under another limit the units of its
 * unsettled reservations. They lapse unless it writes again.
 *
 * Under a total's rule it is instead a copy of one window's total, which outlasts the window for the sake of
 * late charges. Its `gateway` is then the window's total_window_ms. */
struct holding {
    const struct weir_rule *rule;
    uint64_t gateway, units, until_ns;
};

/* Units that count as spent and may yet be given back: a gateway's lease, or the charge of a request that
 * another subject may still refuse. A request that lacks only these waits, and is not refused. A lease that
 * its gateway has not ended by `until_ns` is stranded: nobody else can tell how much of it was served. */
struct loan {
    const struct weir_rule *rule;
    uint32_t borrower; /* loan_borrower of a lease's gateway, or 0 for requests */
    uint64_t units, until_ns;
};

static inline uint32_t loan_borrower(uint64_t gateway)
{
    return (uint32_t)gateway | 1;
}

/* A gateway's last write, by which it can tell whether a swap ran whose reply was lost. */
struct writer {
    uint64_t gateway, token, at_ns;
};

#define STATE_WRITERS_KEPT_NS (60 * WEIR_SECOND)

/* The store keeps a value this long past its use, so that a slow caller's next swap finds what it expects. */
#define STATE_KEPT_IDLE_NS (10 * WEIR_SECOND)

/* All zeroes is the state of a subject that the store does not have. Times are the fleet's. */
struct shared_state {
    uint64_t token;
    struct weir_time time; /* the latest that any writer has seen */
    uint64_t reset_token;  /* changes with each reset, which voids the leases taken before it */
    /* No earlier version of the state was in use after this, so a value that is gone sooner was lost. */
    uint64_t kept_ns;
    /* The gap: writes that the store lost between these times are missing. A new state lacks all before it.
     */
    uint64_t gap_from_ns, gap_to_ns;
    struct buf budgets, holdings, loans, writers;
};

void state_fini(struct shared_state *state);

/* Replaces a state's contents. An empty value gives an empty state. False for anything but a state of this
 * version, or without memory. */
bool state_decode(struct shared_state *state, struct span value, struct rules *rules);

/* Leaves out what is idle at the state's time. */
void state_encode(const struct shared_state *state, struct buf *out);

/* How long after its time all of the state, and of its earlier versions, is idle. */
uint64_t state_life_ns(const struct shared_state *state);

/* The tokens of a value, or 0 for an empty one. */
uint64_t state_token(struct span value);
uint64_t state_reset_token(struct span value);

/* Moves the state's time on to `now`, unless it is later already. */
void state_advance(struct shared_state *state, struct weir_time now);

/* The requests, or reserved units, that gateways other than `gateway` have in flight. */
uint64_t state_held_by_others(const struct shared_state *state, const struct weir_rule *rule,
                              uint64_t gateway);

/* Notes a loan. One to the same borrower that ends at the same time grows instead. */
void state_lend(struct shared_state *state, struct loan loan);

/* Ends a borrower's loans. True if one was running or stranded. */
bool state_end_loans(struct shared_state *state, uint32_t borrower);

/* The running loans under a rule's name, but for `except`'s: their sum, and when the last ends. */
struct loan state_loans(const struct shared_state *state, const struct weir_rule *rule, uint32_t except);

/* The units or slots under a rule's name that count as spent only because a gateway other than `gateway` has
 * not been heard from. */
uint64_t state_stranded(const struct shared_state *state, const struct weir_rule *rule, uint64_t gateway);

/* When the last of the bans in force ends, or 0. */
uint64_t state_ban_end(const struct shared_state *state);

/* The last write of `gateway`, or NULL. */
struct writer *state_writer(const struct shared_state *state, uint64_t gateway);

/* Makes `token` the state's, and the last that `gateway` wrote. */
void state_sign(struct shared_state *state, uint64_t gateway, uint64_t token);

/* As weir_lift, or with `spending_too`, weir_reset. */
void state_forgive(struct shared_state *state, bool spending_too);

/* ---- state_budgets.c ---- */

/* The stored budget for this rule; or else the one with its name that was last asked for; or NULL. */
struct stored_budget *state_find(const struct shared_state *state, const struct weir_rule *rule);

/* The budget with this rule's name, under that rule and at the state's time. It is good until another is
 * added. Without memory it is a spare one, and `budgets.failed` is set. */
struct budget *state_budget(struct shared_state *state, const struct weir_rule *rule);

/* Spends `units`, whether or not they fit, and returns a receipt. A sliding window adds `ahead_ns`. */
uint64_t state_charge(struct shared_state *state, const struct weir_rule *rule, uint64_t units,
                      uint64_t ahead_ns);

/* These two are the halves of table_read_total. The first does nothing for a rule that has no total. */
void state_open_total(struct shared_state *state, const struct weir_rule *rule);
struct total_reading state_read_total(struct shared_state *state, const struct weir_rule *rule);

/* Adds to the total of the reading's window, which may have ended, and fills in the charge's outcome. */
void state_add_to_total(struct shared_state *state, struct weir_charge *charge,
                        const struct total_reading *reading);

/* Gives back part of a charge made under `rule`, whatever rate or kind its budget has now. */
void state_refund(struct shared_state *state, const struct weir_rule *rule, uint64_t units, uint64_t receipt);

/* Charges `times` over what is spent in `from`, and takes over its bans. */
void state_absorb(struct shared_state *state, const struct shared_state *from, uint64_t times);

/* The sibling that is wanted for longest, or NULL. */
const struct stored_budget *state_sibling(const struct shared_state *state,
                                          const struct stored_budget *stored);

/* Siblings hold the same charges, so only one of them counts: the one that is wanted for longest. */
bool state_counts(const struct shared_state *state, const struct stored_budget *stored);

/* ---- restore.c ---- */

/* Whether the store has lost writes: `found` does not follow from `seen`, which is still in use at `now`. */
bool state_lacks(const struct shared_state *found, const struct shared_state *seen, struct weir_time now);

/* Makes `seen` what the store should have in place of `found`, under that one's token. It spoils `found`. */
void state_restore(struct shared_state *seen, struct shared_state *found, struct weir_time now);
