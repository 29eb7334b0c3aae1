/* The gateway as a whole: its store, workers and listeners, and the main thread's loop, which takes signals
 * and serves the admin address. */
#pragma once

#include "audit/auditor.h"
#include "gateway/listeners.h"

/* A configuration that is ready to be put in force. */
struct change {
    struct loaded_config *loaded;
    struct generation **generations; /* by worker */
};

struct reloader {
    bool reading, asked_again;
    bool recording; /* the change is in force, and the thread is adding it to the audit trail */
    struct list askers, next_askers; /* of this reading, and of the next */
    uint64_t successes, failures;
    uv_thread_t thread;
    uv_async_t read;

    /* The thread's, until it is joined. */
    bool prepared;
    struct change change;
    struct error error;
};

enum drain_stage {
    DRAIN_DELAY,           /* only readiness fails, so that a balancer notices */
    DRAIN_OLD_CONNECTIONS, /* those that were open after the delay finish, and new ones are still served */
    DRAIN_LATECOMERS,      /* the ports are closed, and the last connections finish */
    DRAIN_ADMIN,           /* likewise for the admin address */
};

struct drain {
    enum drain_stage stage;
    uv_timer_t timer;
    uint64_t listen_until_ms, until_ms;
};

struct server {
    struct config_source source;
    struct loaded_config *loaded; /* in force */
    struct loaded_config *first;  /* what the store was opened with */
    struct services services;
    struct log *log, *access_log;
    struct worker **workers;
    size_t worker_count;
    struct listeners listeners;
    struct reloader reloader;
    struct auditor *auditor;
    uint32_t token_digest; /* from admin_read_token */

    uv_loop_t loop;
    struct net *net;
    struct proxy *proxy;
    struct shares *admin_shares;
    uv_signal_t signals[3];
    struct drain drain; /* once it is `stopping` */
    bool stopping;
    int control_folder; /* while the control socket is open; else -1 */
};

/* Takes over `config`, which came from `source`. On success everything is listening. `*mistake` tells whether
 * a failure lies in the configuration. */
struct server *server_new(const struct config_source *source, struct config *config, bool *mistake,
                          struct error *error);

/* Serves until SIGTERM or SIGINT, and then until it has drained. */
void server_run(struct server *server);

/* Saves, and frees. */
void server_free(struct server *server);

/* change.c */

/* On any thread, for one change at a time; it takes a hold on `loaded`. After a success, one of the next
 * two must follow on the main thread. If anything fails, nothing has changed. */
bool change_prepare(struct change *change, struct server *server, struct loaded_config *loaded,
                    struct error *error);
bool change_commit(struct change *change, struct server *server, struct error *error);
void change_abandon(struct change *change, struct server *server);

/* reload.c */

void reload_init(struct server *server);

/* Has the configuration read again and put in force, and logs how that went. After a signal the rest
 * are NULL. Otherwise `exchange` is held until `answer` has been called. */
void reload_ask(struct server *server, struct exchange *exchange, reload_answer *answer,
                const struct audit_actor *actor);

/* Once the server is `stopping`. It waits for a reading under way. */
void reload_close(struct server *server);

/* drain.c */

/* Stops the main loop after `shutdown_delay` and the requests under way. A second call stops it at once. */
void server_drain(struct server *server);
