/* One gateway's share of a capacity that a fleet has in common.
 *
 * Every few milliseconds a busy gateway makes a *sync*: one round trip that leaves its report in the store,
 * asks for seats and for starts, and brings back the others' reports. The store only keeps the sums true: it
 * never gives out more seats than the limit, or the same slice of a rate's time twice. Who asks for how
 * much follows from apportion.h. Requests use what the gateway holds, and do not wait for the store.
 *
 * Without the store, each gateway takes an even share. */
#pragma once

#include "capacity/apportion.h"
#include "capacity/fair_queue.h"

/* The whole fleet's. */
struct fleet_terms {
    uint32_t seats;       /* 0 for no limit */
    uint64_t interval_ns; /* between starts; 0 for no limit */
    uint64_t wait_ns;
    bool deny_on_failure;
};

struct sync_request {
    uint64_t sequence;
    uint32_t limit;   /* the fleet's seats */
    uint32_t running; /* seats that the gateway keeps whatever the limit */
    uint32_t seats;   /* that it wants, those included */
    /* It wants a slice of the rate's time of this length, if one begins within the horizon. */
    uint64_t slice_ns, horizon_ns;
    uint64_t interval_ns;
    struct span report; /* good until the next call */
};

struct sync_peer {
    uint64_t id;
    uint32_t held;
    struct span report;
};

struct sync_reply {
    bool was_known; /* the store still had this gateway's previous sync */
    uint32_t held;
    bool has_slice;
    uint64_t slice_in_ns; /* until that slice begins, or else until the first free one does */
    const struct sync_peer *peers;
    size_t peer_count;
};

struct fleet_share {
    /* What the gateway may do now. */
    uint32_t seats;
    uint32_t starts; /* between these times, at the rate */
    uint64_t starts_from_ns, starts_until_ns;
    bool alone; /* it lacks the store, and keeps to 1/`gateways` of the rate with no `starts` */

    /* The fleet, as of the latest sync. */
    uint32_t gateways, rank;
    uint64_t others_running, others_waiting;
    bool leads;                      /* its samples decide `auto` */
    uint32_t auto_limit, auto_epoch; /* whoever changes the limit raises the epoch */
    bool set_auto_limit;             /* and says so */
    uint32_t shed, others_shed;      /* as in a report: its own, and the sum of the rest */

    /* Its own. */
    struct member self;
    struct buf members, flows; /* arrays; the gateway itself is the last member */
    size_t other_count;
    struct buf report;
    struct sync_request sent;
    struct report_head told; /* in that sync */
    uint32_t wanted, asked_starts;
    double credit_ns;
    double loss;              /* its part of the seats that stand idle between two gateways */
    double rate_part, tokens; /* its part of the rate, and the starts that this has earned it */
    bool is_syncing, is_failing;
    bool had_slice; /* since its queue was last empty */
    uint64_t sent_ns, answered_ns, active_ns, careful_until_ns, next_slice_ns;
    uint64_t no_new_seats_until_ns; /* they may be in use at gateways that the store has forgotten */
};

/* `gateways` is the size of the fleet, until the store says. */
void fleet_share_init(struct fleet_share *share, uint64_t id, uint32_t gateways);
void fleet_share_fini(struct fleet_share *share);

/* Tells it how the queue stood during the last `elapsed_ns`. */
void fleet_share_observe(struct fleet_share *share, const struct fair_queue *queue, struct fleet_terms terms,
                         uint64_t elapsed_ns, uint64_t now_ns);

/* When the next sync should begin; UINT64_MAX during one. */
uint64_t fleet_share_sync_due(const struct fleet_share *share, const struct fair_queue *queue,
                              struct fleet_terms terms);

struct sync_request fleet_share_begin_sync(struct fleet_share *share, struct fair_queue *queue,
                                           struct fleet_terms terms, uint64_t now_ns);

/* `reply` is NULL if the store failed. */
void fleet_share_end_sync(struct fleet_share *share, struct fair_queue *queue, struct fleet_terms terms,
                          const struct sync_reply *reply, uint64_t now_ns);
