#include "simulate/callers.h"

#include "base/time_zone.h"
#include "keys/key.h"
#include "policy/proven.h"

bool caller_source_init(struct caller_source *source, const struct config *config)
{
    for (const struct route *route = config->routes; route && route < config->routes + config->route_count;
         route++)
        for (size_t at = 0; at < route->scope_count; at++)
            buf_printf(&source->scopes, "%.*s ", SPAN_ARG(route->scopes[at]));
    return !source->scopes.failed;
}

void caller_source_fini(struct caller_source *source)
{
    buf_fini(&source->scopes);
}

bool record_is_question(const struct log_record *record)
{
    return record->is_weirs && !record->has_key_field && span_starts(record->key, SPAN(SUBJECT_PREFIX));
}

/* A log does not say which scopes a caller has, so it has them all. */
static void set_kind(const struct caller_source *source, struct principal *principal,
                     enum principal_kind kind)
{
    principal->kind = kind;
    if (principal_is_verified(principal))
        principal->scopes = buf_span(&source->scopes);
}

/* Under `auth: upstream`, the statuses in the log prove a credential or not, as the upstream's did. */
static void present_credential(const struct caller_source *source, struct decision *decision)
{
    struct credentials *credentials = &decision->credentials;
    *credentials =
        (struct credentials){.count = 1, .digests = {digest_of(decision->caller.principals->subject)}};
    credentials->digests->bytes[0] ^= source->salt;
    decision->unproven = !proven_has(credentials);
}

/* Weir's log */

static uint8_t read_overrides(struct limit_override overrides[OWN_LIMITS_MAX], struct span text,
                              enum per_kind owner)
{
    uint8_t count = 0;
    while (count < OWN_LIMITS_MAX && key_override_next(&text, &overrides[count]))
        overrides[count++].owner = owner;
    return count;
}

static void apply_terms(struct own_terms *terms, struct principal *principal,
                        const struct replay_principal *logged)
{
    principal->overrides = terms->key;
    principal->override_count = read_overrides(terms->key, logged->limits, PER_KEY);
    if (!logged->account_limits.len && !logged->billing_day && !logged->time_zone.len)
        return;
    terms->record = (struct key_attrs){
        .account = logged->account,
        .time_zone = logged->time_zone,
        .zone = logged->time_zone.len ? time_zone_get(logged->time_zone, &(struct error){""}) : NULL,
        .billing_day = (uint8_t)logged->billing_day,
        .overrides = terms->account,
        .override_count = read_overrides(terms->account, logged->account_limits, PER_ACCOUNT),
    };
    principal->account_record = &terms->record;
}

static enum principal_kind kind_in_name(struct span name)
{
    if (span_starts(name, SPAN("credential:")))
        return PRINCIPAL_CREDENTIAL;
    if (span_starts(name, SPAN(SUBJECT_PREFIX)))
        return PRINCIPAL_SUBJECT;
    return span_starts(name, SPAN("user:")) ? PRINCIPAL_USER : PRINCIPAL_KEY;
}

static void add_logged(struct caller_source *source, struct decision *decision, size_t place,
                       const struct replay_principal *logged)
{
    struct principal *principal = &decision->caller.principals[place];
    const struct tier *tier = config_tier(decision->config, logged->tier);
    principal_of_subject(principal, tier ? tier : decision->config->default_tier, logged->caller);
    set_kind(source, principal, kind_in_name(logged->caller));
    principal->account = logged->account;
    apply_terms(&source->terms[place], principal, logged);
    decision->caller.principal_count = place + 1;
}

static void name_as_weir_did(struct caller_source *source, struct decision *decision,
                             const struct log_record *record, const struct replay *replay)
{
    struct replay_principal first = replay->principals[0];
    first.caller = record->key;
    first.tier = record->tier;
    first.account = record->account;
    if (first.caller.len)
        add_logged(source, decision, 0, &first);
    if (first.caller.len && replay->principals[1].caller.len)
        add_logged(source, decision, 1, &replay->principals[1]);
}

/* Other logs */

static bool is_never_issued(const void *context, const struct digest *secret)
{
    (void)context, (void)secret;
    return false;
}

/* A credential in a place that `key_from` names, if the gateway would have counted by it. */
static bool find_credential(struct decision *decision, bool needs_one)
{
    const struct credential_rules rules = {.is_issued = is_never_issued,
                                           .others_have_budgets = decision->settings.auth == AUTH_UPSTREAM};
    struct credentials found;
    credentials_find(&found, decision->config, decision->request, &rules, decision->scratch);
    if (found.count == 0 || !(needs_one || found.generated[0]))
        return false;
    principal_of_credential(decision->caller.principals, decision->config, found.digests);
    return true;
}

static bool needs_scope(const struct caller_source *source, struct decision *decision)
{
    if (source->scopes.len == 0)
        return false;
    struct route_settings settings;
    const bool knew_caller = decision->knows_caller;
    decision->knows_caller = true;
    decision_match(decision, &settings);
    decision->knows_caller = knew_caller;
    return settings.missing_scope != NULL;
}

static void name_from_fields(struct caller_source *source, struct decision *decision, enum auth_mode auth,
                             const struct log_record *record)
{
    struct principal *principal = decision->caller.principals;
    const struct tier *tier = decision->config->default_tier;
    if (record->key.len) {
        principal_of_subject(principal, tier, record->key);
    } else if (source->has_key_field) {
        return;
    } else if (!find_credential(decision, auth != AUTH_OPTIONAL)) {
        if (auth != AUTH_REQUIRED && !needs_scope(source, decision))
            return;
        principal_of_subject(principal, tier, (struct span){0});
        principal->subject = address_subject(&decision->caller.address, principal->text);
        source->stand_ins++;
        auth = AUTH_REQUIRED;
    }
    set_kind(source, principal, auth == AUTH_UPSTREAM ? PRINCIPAL_CREDENTIAL : PRINCIPAL_KEY);
    if (auth != AUTH_UPSTREAM)
        principal->account = record->account.len ? record->account : principal->subject;
}

bool caller_from_log(struct caller_source *source, struct decision *decision, enum auth_mode auth,
                     const struct log_record *record, const struct replay *replay)
{
    struct caller *caller = &decision->caller;
    if (record->is_weirs ? replay->bad_key : auth == AUTH_REQUIRED && record->status == 401)
        return false;
    if (record->is_weirs && !record->has_key_field)
        name_as_weir_did(source, decision, record, replay);
    else
        name_from_fields(source, decision, auth, record);
    for (size_t at = 0; source->tier && at < caller->principal_count; at++)
        caller->principals[at].tier = source->tier;
    if (caller->principals->kind == PRINCIPAL_CREDENTIAL && auth == AUTH_UPSTREAM)
        present_credential(source, decision);
    return true;
}
