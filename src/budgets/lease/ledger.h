/* A ledger is all that the fleet knows of one subject. The store keeps it as one value, which it never looks
 * into beyond the first nine bytes: the format's version, and a token that names the write that made it. */
#pragma once

#include "limiter/codec.h"

enum { LEDGER_VERSION = 1 };

/* A buffer as an array of `type`. */
#define EACH_ITEM(type, item, buf)                                                                           \
    for (__typeof__(type) *(item) = (void *)(buf).ptr;                                                       \
         (item) && (const char *)(item) < (buf).ptr + (buf).len; (item)++)

/* Room for one more item, uninitialised, or NULL. */
void *items_add(struct buf *items, size_t size);

/* A budget under one kind and window of limit. Nodes reload one after another, so for a while they may
 * disagree on those. Carrying units to and fro would date them afresh each time, and they would never expire.
 * So the name gets a line for each, which all take every charge, until one has not been asked for in a while.
 */
struct line {
    const struct weir_rule *rule;
    uint64_t wanted_until_ns; /* only matters while its name has other lines */
    /* For a while after the ledger was restored: 1 more than the units that came from before its gap. Else 0.
     */
    uint64_t restored;
    struct budget budget;
};

#define LINE_WANTED_NS (10 * WEIR_SECOND)

/* A holding is written again this often. */
#define HOLDING_RENEWAL_NS (2 * WEIR_SECOND)
#define HOLDING_OVERDUE_NS (HOLDING_RENEWAL_NS + WEIR_SECOND / 2)
#define HOLDING_LIFE_NS (3 * HOLDING_RENEWAL_NS)

/* One node's requests in flight under a concurrency limit. They lapse unless it writes again. */
struct holding {
    const struct weir_rule *rule;
    uint64_t node, units, until_ns;
};

/* Units that count as spent and may yet be given back: a node's lease, or the charge of a request that
 * another subject may still refuse. A request that lacks only these waits, and is not refused. A lease that
 * its node has not ended by `until_ns` is stranded: nobody else can tell how much of it was served. */
struct loan {
    const struct weir_rule *rule;
    uint32_t borrower; /* loan_borrower of a lease's node, or 0 for requests */
    uint64_t units, until_ns;
};

static inline uint32_t loan_borrower(uint64_t node)
{
    return (uint32_t)node | 1;
}

/* A node's last write, by which it can tell whether a swap ran whose reply was lost. */
struct writer {
    uint64_t node, token, at_ns;
};

#define LEDGER_WRITERS_KEPT_NS (60 * WEIR_SECOND)

/* The store keeps a value this long past its use, so that a slow caller's next swap finds what it expects. */
#define LEDGER_KEPT_IDLE_NS (10 * WEIR_SECOND)

/* All zeroes is the ledger of a subject that the store does not have. Times are the fleet's. */
struct ledger {
    uint64_t token;
    struct weir_time time; /* the latest that any writer has seen */
    uint64_t reset_token;  /* changes with each reset, which voids the leases taken before it */
    /* No earlier version of the ledger was in use after this, so a value that is gone sooner was lost. */
    uint64_t kept_ns;
    /* Writes made between these times are not in it. A new ledger lacks all that came before it. */
    uint64_t gap_from_ns, gap_to_ns;
    struct buf lines, holdings, loans, writers;
};

void ledger_fini(struct ledger *ledger);

/* Replaces a ledger's contents. An empty value gives an empty ledger. False for anything but a ledger of this
 * version, or without memory. */
bool ledger_decode(struct ledger *ledger, struct span value, struct rules *rules);

/* Leaves out what is idle at the ledger's time. */
void ledger_encode(const struct ledger *ledger, struct buf *out);

/* How long after its time all of the ledger, and of its earlier versions, is idle. */
uint64_t ledger_life_ns(const struct ledger *ledger);

/* The tokens of a value, or 0 for an empty one. */
uint64_t ledger_token(struct span value);
uint64_t ledger_reset_token(struct span value);

/* Moves the ledger's time on to `now`, unless it is later already. */
void ledger_advance(struct ledger *ledger, struct weir_time now);

/* The requests that nodes other than `node` have in flight. */
uint64_t ledger_held_by_others(const struct ledger *ledger, const struct weir_rule *rule, uint64_t node);

/* Notes a loan. One to the same borrower that ends at the same time grows instead. */
void ledger_lend(struct ledger *ledger, struct loan loan);

/* Ends a borrower's loans. True if one was running or stranded. */
bool ledger_end_loans(struct ledger *ledger, uint32_t borrower);

/* The running loans under a rule's name, but for `except`'s: their sum, and when the last ends. */
struct loan ledger_loans(const struct ledger *ledger, const struct weir_rule *rule, uint32_t except);

/* The units or slots under a rule's name that count as spent only because a node other than `node` has not
 * been heard from. */
uint64_t ledger_stranded(const struct ledger *ledger, const struct weir_rule *rule, uint64_t node);

/* When the last of the bans in force ends, or 0. */
uint64_t ledger_ban_end(const struct ledger *ledger);

/* Makes `token` the ledger's, and the last that `node` wrote. */
void ledger_sign(struct ledger *ledger, uint64_t node, uint64_t token);

/* As weir_lift, or with `spending_too`, weir_reset. */
void ledger_forgive(struct ledger *ledger, bool spending_too);

/* ---- lines.c ---- */

/* The line for this rule; or else the one with its name that was last asked for; or NULL. */
struct line *ledger_find(const struct ledger *ledger, const struct weir_rule *rule);

/* The budget with this rule's name, under that rule and at the ledger's time. It is good until another is
 * added. Without memory it is a spare one, and `lines.failed` is set. */
struct budget *ledger_budget(struct ledger *ledger, const struct weir_rule *rule);

/* Spends `units`, whether or not they fit, and returns a receipt. Sliding windows date them `ahead_ns` later.
 */
uint64_t ledger_charge(struct ledger *ledger, const struct weir_rule *rule, uint64_t units,
                       uint64_t ahead_ns);

/* Gives back part of a charge made under `rule`, whatever rate or kind its budget has now. */
void ledger_refund(struct ledger *ledger, const struct weir_rule *rule, uint64_t units, uint64_t receipt);

/* Charges `times` over what is spent in `from`, and takes over its bans. */
void ledger_absorb(struct ledger *ledger, const struct ledger *from, uint64_t times);

/* Of the other lines with this one's name, the one that is wanted for longest; or NULL. */
const struct line *ledger_rival(const struct ledger *ledger, const struct line *line);

/* ---- restore.c ---- */

/* Whether the store has lost writes: `found` does not follow from `seen`, which is still in use at `now`. */
bool ledger_lacks(const struct ledger *found, const struct ledger *seen, struct weir_time now);

/* Makes `seen` what the store should have in place of `found`, under that one's token. It spoils `found`. */
void ledger_restore(struct ledger *seen, struct ledger *found, struct weir_time now);
