/* The issuers of `jwt`, and how their keys stand. */
#include "admin/limits.h"
#include "admin/operations.h"
#include "jwt/verifier.h"
#include "usage/report.h"

static json_t *issuer_json(const struct policy *policy, const struct issuer *issuer)
{
    struct jwks_status status;
    jwks_source_status(jwt_verifier_source(policy->verifier, issuer), &status);
    json_t *audiences = json_array();
    for (size_t at = 0; at < issuer->audience_count; at++)
        json_array_append_new(audiences, json_text(issuer->audiences[at]));
    /* clang-format off */
    return json_pack("{ss so sI so so}",
        "issuer", issuer->name.ptr,
        "audiences", audiences,
        "keys", (json_int_t)status.keys,
        "read_at", status.read_wall_ns ? json_time(status.read_wall_ns) : json_null(),
        "error", *status.failure.text ? json_text(span_of(status.failure.text)) : json_null());
    /* clang-format on */
}

json_t *issuers_json(const struct policy *policy)
{
    json_t *list = json_array();
    for (size_t at = 0; at < policy->config->issuer_count; at++)
        json_array_append_new(list, issuer_json(policy, &policy->config->issuers[at]));
    return list;
}
