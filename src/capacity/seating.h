/* Decides when each request may go to an upstream that has a `capacity`. A request takes a ticket, waits in
 * the fair queue, and then has a *seat* until the upstream is done with it.
 *
 * Nothing in this folder does I/O, reads a clock or takes a lock. After any call that takes the time, call
 * seating_next until it returns NULL, and again at seating_due. */
#pragma once

#include "capacity/auto_limit.h"
#include "capacity/fleet_share.h"

/* Once so many wait, only a tenant with under half the average number may add one. */
enum { SEATING_MOST_WAITING = 10000 };

struct seating_settings {
    uint32_t seats; /* 0 for no limit, or if `is_auto` */
    bool is_auto;
    uint64_t interval_ns; /* between starts; 0 for no limit */
    uint64_t wait_ns;
    bool deny_on_failure;
    bool comes_late; /* the gateway has been serving, so the upstream may have a queue already */
};

enum ticket_state { TICKET_DONE, TICKET_WAITING, TICKET_RUNNING, TICKET_REFUSED };

struct ticket {
    enum ticket_state state;
    bool answered;
    uint32_t load;
    uint64_t since_ns; /* when it began to wait, and then when it began to run */
    uint64_t retry_ns; /* once refused: when a new request can expect a seat */
    struct queue_entry entry;
};

struct seating_counts {
    uint64_t started, delayed, refused, left; /* `delayed` started after a wait; `left` gave up during one */
    uint64_t waited_ns;                       /* by those that started */
};

struct seating {
    struct seating_settings settings;
    struct fair_queue queue;
    struct seating_counts counts;
    bool in_fleet;
    struct fleet_share share; /* if `in_fleet` */

    /* Its own. */
    struct auto_limit automatic;
    uint64_t now_ns, next_start_ns;
    double answer_ns;    /* the mean time to a response's head */
    struct list orphans; /* seats whose client has left, by when they end */
};

/* It starts with no limits. */
void seating_init(struct seating *seating, uint64_t now_ns);

/* Before any ticket. `id` is this gateway's alone. */
void seating_join_fleet(struct seating *seating, uint64_t id, uint32_t gateways);

/* No ticket may wait or run. */
void seating_fini(struct seating *seating);

/* What runs keeps its seat, and what waits keeps its turn. */
void seating_configure(struct seating *seating, struct seating_settings settings, uint64_t now_ns);

/* The seats of the whole fleet; 0 for no limit. */
uint32_t seating_limit(const struct seating *seating);

/* The ticket then waits, unless it is refused at once. A tenant's id is not 0, may have TENANT_UNVERIFIED,
 * and is the same on every gateway. */
void seating_enter(struct seating *seating, struct ticket *ticket, uint64_t tenant, uint32_t weight,
                   uint64_t now_ns);

/* A ticket that has stopped waiting, and now runs or is refused; or NULL. */
struct ticket *seating_next(struct seating *seating, uint64_t now_ns);

/* When seating_next may have more, if nothing else happens; or UINT64_MAX. */
uint64_t seating_due(const struct seating *seating);

/* The response has begun. `endpoint` is as in auto_sample, or ENDPOINT_FAILED. */
void seating_answered(struct seating *seating, struct ticket *ticket, uint64_t endpoint, uint64_t now_ns);

/* Ends a ticket in any state. If it is `abandoned`, the upstream has the request and nobody will wait for the
 * answer. Few servers stop work then, so the seat stays taken for as long as an answer usually takes. */
void seating_leave(struct seating *seating, struct ticket *ticket, bool abandoned, uint64_t now_ns);

/* Whether a running ticket whose client has kept the upstream waiting for `stalled_ns` must give up its seat.
 * It must if a tenant with fewer seats waits. An issued key's or verified token's last seat is safe. */
bool seating_must_give_way(struct seating *seating, const struct ticket *ticket, uint64_t stalled_ns,
                           uint64_t now_ns);

/* In a fleet: as the functions of fleet_share.h. */
uint64_t seating_sync_due(const struct seating *seating);
struct sync_request seating_begin_sync(struct seating *seating, uint64_t now_ns);
void seating_end_sync(struct seating *seating, const struct sync_reply *reply, uint64_t now_ns);

/* How far a start may run ahead of an even pace, to make up for a late timer. */
uint64_t seating_slack_ns(uint64_t interval_ns);
