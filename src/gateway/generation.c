#include "gateway/generation.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/crypto.h"
#include "gateway/capacity/gates.h"
#include "proxy/upstream.h"

/* The store, the logs and the listeners need descriptors too. */
enum { OWN_FILES = 96, FILES_PER_WORKER = 8, MOST_ADMIN_SOCKETS = 1024 };

static uint32_t to_ms(uint64_t ns)
{
    return (uint32_t)MIN(divide_up(ns, NS_PER_MS), UINT32_MAX);
}

static uint32_t open_file_limit(void)
{
    struct rlimit files = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    return (uint32_t)MIN(files.rlim_cur, INT32_MAX);
}

uint32_t admin_sockets(void)
{
    return MIN(open_file_limit() / 16, MOST_ADMIN_SOCKETS);
}

/* What is left for clients and upstreams. Each cap on sockets may be passed by an eighth for a moment. */
static uint32_t affordable_sockets(const struct config *config)
{
    const uint32_t files = open_file_limit();
    const uint32_t workers = config_worker_count(config);
    const uint32_t reserved = OWN_FILES + workers * FILES_PER_WORKER + admin_sockets() / 8 * 9;
    return (files - MIN(files / 2, reserved)) / 9 * 8;
}

static struct proxy_limits limits_of(const struct config *config)
{
    const struct timeouts *timeouts = &config->timeouts;
    return (struct proxy_limits){
        .head_bytes = config->max_head_bytes,
        .head_fields = config->max_head_fields,
        .proxy_protocol = config->address_from == ADDRESS_FROM_PROXY_PROTOCOL,
        .balancers = config->trusted_proxies,
        .balancer_count = config->trusted_proxy_count,
        .head_ms = to_ms(timeouts->request_head_ns),
        .connect_ms = to_ms(timeouts->connect_ns),
        .body_ms = to_ms(timeouts->request_body_ns),
        .response_ms = to_ms(timeouts->response_ns),
        .tunnel_ms = to_ms(timeouts->tunnel_ns),
        .pooled_ms = to_ms(timeouts->upstream_idle_ns),
        .keep_alive_ms = to_ms(timeouts->keep_alive_ns),
        .connections = config->max_connections,
        .sockets = affordable_sockets(config),
        .buffered_bytes = config->max_buffered_bytes,
    };
}

struct loaded_config *loaded_config_new(struct config *config, struct weir_limiter *limiter,
                                        struct jwks_sources *jwks, struct error *error)
{
    struct loaded_config *loaded = malloc(sizeof *loaded);
    struct policy *policy = loaded ? policy_new(config, limiter, error) : NULL;
    if (!policy) {
        if (!loaded)
            error_format(error, "out of memory");
        free(loaded);
        config_free(config);
        return NULL;
    }
    *loaded = (struct loaded_config){config, policy, limits_of(config), .holds = 1};
    if (config->issuer_count || config->webhook)
        crypto_load_algorithms();
    if (config->issuer_count && !(policy->verifier = jwt_verifier_new(config, jwks, error))) {
        loaded_config_release(loaded);
        return NULL;
    }
    return loaded;
}

struct loaded_config *loaded_config_hold(struct loaded_config *loaded)
{
    atomic_fetch_add(&loaded->holds, 1);
    return loaded;
}

void loaded_config_release(struct loaded_config *loaded)
{
    if (!loaded || atomic_fetch_sub(&loaded->holds, 1) > 1)
        return;
    gates_release(loaded->config, loaded->gates);
    jwt_verifier_free(loaded->policy->verifier);
    free(loaded->series);
    policy_free(loaded->policy);
    config_free(loaded->config);
    free(loaded);
}

struct generation *generation_new(struct loaded_config *loaded, struct proxy *proxy, struct error *error)
{
    const struct config *config = loaded->config;
    struct generation *generation =
        calloc(1, sizeof *generation + config->all_upstream_count * sizeof(struct upstream *));
    if (!generation) {
        error_format(error, "out of memory");
        return NULL;
    }
    generation->policy = loaded->policy;
    generation->holds = 1;
    generation->loaded = loaded_config_hold(loaded);
    for (size_t i = 0; i < config->all_upstream_count; i++) {
        const struct upstream_group *group = config->all_upstreams[i];
        generation->upstreams[i] = upstream_new(proxy, group->origins, group->count, error);
        if (!generation->upstreams[i]) {
            generation_release(generation);
            return NULL;
        }
    }
    return generation;
}

void generation_inherit(struct generation *generation, const struct generation *old)
{
    for (size_t i = 0; old && i < generation->loaded->config->all_upstream_count; i++)
        for (size_t j = 0; j < old->loaded->config->all_upstream_count; j++)
            upstream_inherit(generation->upstreams[i], old->upstreams[j]);
}

void generation_release(struct generation *generation)
{
    assert(!generation || generation->holds > 0);
    if (!generation || --generation->holds > 0)
        return;
    for (size_t i = 0; i < generation->loaded->config->all_upstream_count; i++)
        upstream_free(generation->upstreams[i]);
    loaded_config_release(generation->loaded);
    free(generation);
}
