/* A configuration in force. A reload makes new ones; a request keeps the one it began with. */
#pragma once

#include "jwt/verifier.h"
#include "policy/policy.h"
#include "proxy/proxy.h"

/* What all threads share. */
struct loaded_config {
    struct config *config;
    struct policy *policy;
    struct proxy_limits limits;
    atomic_uint holds;
    struct gate **gates;           /* from gates_hold, once it is in force */
    struct series_numbers *series; /* from change_prepare on */
};

/* Takes over `config`, even on failure. The result has one hold. */
struct loaded_config *loaded_config_new(struct config *config, struct weir_limiter *limiter,
                                        struct jwks_sources *jwks, struct error *error);
struct loaded_config *loaded_config_hold(struct loaded_config *loaded);
void loaded_config_release(struct loaded_config *loaded);

/* How many sockets are set aside for the admin address. */
uint32_t admin_sockets(void);

/* One worker's share of a loaded configuration. Any thread may make one, and it is then that worker's alone.
 */
struct generation {
    const struct policy *policy;
    size_t holds;
    struct loaded_config *loaded;
    struct upstream *upstreams[]; /* by upstream_group.index */
};

/* The result has one hold. */
struct generation *generation_new(struct loaded_config *loaded, struct proxy *proxy, struct error *error);
void generation_release(struct generation *generation);

/* On the worker, before first use: keeps what `old` knows of the servers that stay. Accepts NULL for it. */
void generation_inherit(struct generation *generation, const struct generation *old);
