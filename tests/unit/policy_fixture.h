/* A policy made from YAML, with a limiter of its own, for unit tests and fuzz targets. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "policy/policy.h"

static inline struct policy *fixture_policy(const char *yaml)
{
    struct error error;
    const struct config *config =
        config_parse(&(struct config_source){.path = "weir.yaml"}, span_of(yaml), &error);
    const struct weir_options options = {.seed = 7};
    struct policy *policy = config ? policy_new(config, weir_limiter_new(&options), &error) : NULL;
    if (!policy) {
        (void)fprintf(stderr, "%s\n", error.text);
        abort();
    }
    return policy;
}

static inline void fixture_free(struct policy *policy)
{
    const struct policy parts = *policy;
    policy_free(policy);
    weir_limiter_free(parts.limiter);
    config_free((struct config *)parts.config);
}

static struct policy *lasting_policy;

static inline void free_lasting_policy(void)
{
    fixture_free(lasting_policy);
}

/* The same policy at every call, freed at exit. */
static inline const struct policy *fixture_lasting_policy(const char *yaml)
{
    if (!lasting_policy) {
        lasting_policy = fixture_policy(yaml);
        (void)atexit(free_lasting_policy);
    }
    return lasting_policy;
}
