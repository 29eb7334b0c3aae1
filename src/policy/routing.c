/* Finds a request's routes and its caller, each of which can depend on the other: a route says how to
 * authenticate, and may have conditions on the caller or the body. So routes are first matched without those
 * that cannot be judged yet. If there are any, the missing facts are found, and the routes are matched again.
 */
#include "policy/access.h"
#include "policy/decision.h"

#define UNREADABLE_BODY                                                                                      \
    "Send JSON or a form in UTF-8, without Content-Encoding, and no larger than the endpoint takes."

bool decision_match(const struct decision *decision, struct route_settings *settings)
{
    const struct request_facts facts = {
        .request = decision->request,
        .address = &decision->caller.address,
        .caller = decision->knows_caller ? &decision->caller : NULL,
        .caller_ops = &CALLER_OPS,
        .body = decision->body,
        .body_methods = decision->body_methods,
        .body_state = decision->body_state,
        .is_proxied = decision->peer_trusted || !decision->forwards,
        .is_described = !decision->forwards,
        .host_is_clients = !decision->forwards && decision->config->forward_auth != FORWARD_AUTH_X_FORWARDED,
        .notes = decision->notes,
    };
    return routes_match(decision->config, &facts, settings, decision->scratch);
}

static enum decision_step deny(struct decision *decision)
{
    if (decision->settings.denial_needs_body && decision->forwards)
        return decision_reject(decision, 403,
                               "This request is denied, and its body cannot be read. " UNREADABLE_BODY);
    return decision_reject(decision, 403, "This request is denied.");
}

/* What is awaited for a preflight never comes, as it has neither credentials nor a body. */
static bool awaits(const struct decision *decision, unsigned effects)
{
    return !decision->preflight && (effects & (decision->settings.exempt ? EFFECT_ON_EXEMPT : EFFECT_ANY));
}

static bool must_wait(enum decision_step step)
{
    return step != DECISION_READY && step != DECISION_REJECTED && step != DECISION_UNAUTHENTICATED;
}

/* Finds the caller as `settings` would have it, unless it has been found in that way already. */
static enum decision_step authenticate(struct decision *decision, struct weir_time now)
{
    const enum auth_mode auth = decision->settings.auth;
    if (decision->auth_met == auth)
        return DECISION_READY;
    const enum decision_step step = decision_authenticate(decision, now);
    decision->auth_met = step == DECISION_READY ? auth : AUTH_UNSET;
    decision->knows_caller = !must_wait(step);
    return step;
}

/* An exempt request needs no caller, but keeps a verified one that its routes asked about. */
static enum decision_step identify(struct decision *decision, struct weir_time now)
{
    const struct route_settings *settings = &decision->settings;
    if ((!settings->exempt || settings->missing_scope || settings->needs_key) && !decision->preflight)
        return authenticate(decision, now);
    if (decision->auth_met && principal_is_verified(decision->caller.principals))
        return DECISION_READY;
    if (UNLIKELY(decision->knows_caller)) {
        caller_make_anonymous(&decision->caller, decision->config);
        decision->auth_met = AUTH_UNSET;
        decision->unproven = false;
    }
    return decision_identify_exempt(decision, now);
}

/* Finds the caller for the conditions that ask about it. One who fails to authenticate is anonymous to them,
 * and is turned away here unless they change what is asked of it. */
static enum decision_step identify_for_conditions(struct decision *decision, bool *is_clear,
                                                  struct weir_time now)
{
    const struct route_settings *settings = &decision->settings;
    const enum auth_mode auth = settings->auth;
    const enum decision_step step = authenticate(decision, now);
    const bool is_shut_out =
        decision->banned_until_ms ||
        (step == DECISION_REJECTED && decision->rejection.status == 403 && !settings->exempt);
    if (must_wait(step) || is_shut_out)
        return step;
    if (step != DECISION_READY)
        caller_make_anonymous(&decision->caller, decision->config);
    if (settings->caller_effects)
        *is_clear = decision_match_routes(decision);
    const bool may_pass =
        settings->exempt || settings->auth != auth || (settings->body_effects & EFFECT_ADMITS);
    return may_pass ? DECISION_READY : step;
}

static enum decision_step check_access(struct decision *decision, bool is_clear)
{
    const struct route_settings *settings = &decision->settings;
    if (settings->denied && !decision->preflight)
        return deny(decision);
    if (!is_clear)
        return decision_reject(decision, 400, DECISION_AMBIGUOUS);
    if (settings->missing_scope)
        return decision_reject(decision, 403, settings->missing_scope->scope_refusal);
    if (settings->upstream_needs_body && decision->forwards)
        return decision_reject(
            decision, decision->body_status ? decision->body_status : 415,
            "This endpoint must read the body to pass it on, and cannot. " UNREADABLE_BODY);
    return awaits(decision, settings->body_effects) ? DECISION_NEEDS_BODY : DECISION_READY;
}

enum decision_step decision_route(struct decision *decision, struct weir_time now)
{
    const struct route_settings *settings = &decision->settings;
    if (decision->config->access_log_path && !decision->notes) {
        decision->own_notes = (struct condition_notes){0};
        decision->notes = &decision->own_notes;
    }
    bool is_clear = decision_match_routes(decision);
    const unsigned awaited = settings->caller_effects | settings->body_effects;
    if (settings->denied && !(awaited & EFFECT_ADMITS) && (!decision->knows_caller || decision->auth_met))
        return deny(decision);
    if (UNLIKELY(awaited) && !decision->preflight) {
        const bool matters = settings->denied || awaits(decision, awaited);
        const enum decision_step step = matters && !decision->knows_caller
                                            ? identify_for_conditions(decision, &is_clear, now)
                                            : DECISION_READY;
        if (step != DECISION_READY)
            return step;
        if (matters && (settings->body_effects & EFFECT_ADMITS))
            return DECISION_NEEDS_BODY;
    }
    const enum decision_step step = identify(decision, now);
    return step == DECISION_READY ? check_access(decision, is_clear) : step;
}
