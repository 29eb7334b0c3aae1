/* The admin address (API, dashboard, metrics) and the key holder's pages under /_weir/.
 *
 * This folder sits below the gateway, which lends what it needs through `struct admin_host`. */
#pragma once

#include "base/error.h"
#include "proxy/exchange.h"

struct audit_actor;
struct capacity_state;
struct ban_follower;
struct config;
struct flusher;
struct keyring;
struct log;
struct policy;
struct store;
struct usage;
struct waiting_tally;

/* A configuration and its policy, kept alive for as long as one answer takes. */
struct admin_view {
    const struct config *config;
    const struct policy *policy;
    void *generation; /* the host's */
};

/* What became of the requests that had an Idempotency-Key: a name, the metric, and its help. */
#define IDEMPOTENT_OUTCOMES(X)                                                                               \
    X(IDEMPOTENT_RUN, "idempotent_runs_total", "Idempotent requests recorded and forwarded.")                \
    X(IDEMPOTENT_REPLAYED, "idempotent_replays_total", "Repeats given the saved reply.")                     \
    X(IDEMPOTENT_CONFLICT, "idempotent_conflicts_total",                                                     \
      "Repeats that came too soon (409) or differed (422).")                                                 \
    X(IDEMPOTENT_GONE, "idempotent_gone_total", "Repeats whose reply was lost or too large to keep (410).")  \
    X(IDEMPOTENT_UNRECORDED, "idempotent_unrecorded_total",                                                  \
      "Idempotent requests that could not be recorded (503).")

#define OUTCOME_NAME(name, metric, help) name,
enum idempotent_outcome { IDEMPOTENT_OUTCOMES(OUTCOME_NAME) IDEMPOTENT_OUTCOME_COUNT };

struct admin_host_stats {
    struct shares_stats shares;
    uint64_t deferred, deferrals; /* refusals of floods that wait now, and that ever did */
    uint64_t reloads, failed_reloads;
    uint64_t log_lines_dropped;
    const _Atomic uint64_t *idempotent; /* by enum idempotent_outcome */
    const _Atomic uint64_t *jwt;        /* by enum jwt_counter */
};

/* Called on the admin's loop. `failure` is NULL once the new configuration is in force. */
typedef void reload_answer(struct exchange *exchange, const char *failure);

/* The functions are called on the admin's loop. */
struct admin_host {
    struct store *store;
    struct keyring *keyring;
    struct ban_follower *bans;
    struct usage *usage;
    const struct webhook_stats *webhook_stats;
    struct flusher *flusher;
    struct log *log;

    void *context;
    struct admin_view (*acquire)(void *context); /* the generation in force */
    void (*release)(void *context, struct admin_view view);
    void (*reload)(void *context, struct exchange *exchange, reload_answer *answer,
                   const struct audit_actor *actor);
    struct admin_host_stats (*stats)(void *context);
    /* See waiting.h. `upstream` is the index of a group that has a capacity. */
    struct capacity_state (*read_capacity)(const struct admin_view *view, size_t upstream);
    void (*count_waiting)(void *context, struct waiting_tally *tally);
};

struct admin;

/* For the admin address, with the struct admin as the exchange's context. */
extern const struct exchange_handler admin_handler;

/* Copies `host`. Call it even with `admin: off`, for the key holder's pages. */
struct admin *admin_new(const struct admin_host *host, struct error *error);

/* With an admin address and no `admin_token` in `config`, reads data_dir/admin.token afresh, or makes it.
 * Returns that file's token as a setting's digest, or 0 if it is not in use. */
uint32_t admin_read_token(struct admin *admin, const struct config *config);

/* Every loop that served it must have run to its end. Accepts NULL. */
void admin_free(struct admin *admin);
