/* Finds who is calling, among the credentials that a request presents, the issued keys and the verified
 * tokens. */
#include "base/clock.h"
#include "http/problem.h"
#include "jwt/verifier.h"
#include "policy/account.h"
#include "policy/decision.h"
#include "policy/proven.h"

enum identity {
    IDENTITY_ACCEPTED,
    IDENTITY_MISSING,   /* under `auth: required`, as is the next */
    IDENTITY_UNKNOWN,   /* a credential that is no issued key */
    IDENTITY_ENDED,     /* a revoked or expired key */
    IDENTITY_SUSPENDED, /* its account is */
    IDENTITY_BANNED,    /* by hand */
    IDENTITY_AMBIGUOUS, /* more credentials than a caller may have */
    IDENTITY_UNSURE,    /* the keys could not be read */
    IDENTITY_NO_MEMORY, /* the credentials could not be decoded */
    IDENTITY_PENDING,   /* the keyring must catch up first */
    IDENTITY_UNCHECKED, /* a token must be checked first */
    IDENTITY_BAD_JWT,   /* see the decision's `rejection` */
};

static void add_key(struct decision *decision, const struct issued_key *key)
{
    struct caller *caller = &decision->caller;
    if (caller->principal_count > 0 && decision->key.id == key->id)
        return; /* both secrets of a rotated key */
    if (caller->principal_count == 0)
        decision->key = *key;
    char id[KEY_ID_LEN + 1];
    key_id_format(key->id, id);
    struct principal *principal = &caller->principals[caller->principal_count++];
    principal_of_key(principal, decision->config, (struct span){id, KEY_ID_LEN}, key->attrs->tier);
    principal->account = key->attrs->account;
    principal->scopes = key->attrs->scopes;
    principal->resets = key->attrs->resets;
    principal->overrides = key->attrs->overrides;
    principal->override_count = key->attrs->override_count;
}

/* Where the decision holds the token with that digest, or NULL. */
static struct jwt **held_jwt(struct decision *decision, const struct digest *digest)
{
    for (struct jwt **jwt = decision->jwts; jwt < decision->jwts + decision->jwt_count; jwt++)
        if (memcmp(&(*jwt)->digest, digest, sizeof *digest) == 0)
            return jwt;
    return NULL;
}

static bool hold_if_jwt(void *viewer, struct span secret, const struct digest *digest)
{
    struct decision *decision = viewer;
    if (held_jwt(decision, digest))
        return true;
    bool no_memory = decision->jwt_count == COUNT_OF(decision->jwts);
    struct jwt *jwt =
        no_memory ? NULL : jwt_verifier_find(decision->policy->verifier, secret, digest, &no_memory);
    if (jwt)
        decision->jwts[decision->jwt_count++] = jwt;
    return !no_memory;
}

static enum identity add_user(struct decision *decision, struct jwt **held, struct weir_time now)
{
    const struct jwt *jwt = *held;
    enum jwt_state state = jwt->state;
    if (state == JWT_UNCHECKED) {
        decision->unchecked = held;
        return IDENTITY_UNCHECKED;
    }
    if (state == JWT_GOOD && now.wall_ns / NS_PER_S >= jwt->refused_from_s)
        state = JWT_EXPIRED;
    if (state != JWT_GOOD) {
        decision_reject(decision, jwt_fault_status(state), jwt_fault_detail(state));
        return IDENTITY_BAD_JWT;
    }
    struct caller *caller = &decision->caller;
    principal_of_user(&caller->principals[caller->principal_count++], decision->config, jwt);
    if (!decision->user)
        decision->user = jwt;
    return IDENTITY_ACCEPTED;
}

/* The credentials that the keyring does not have: our issuers' tokens, and the rest. */
struct others {
    struct jwt **jwts[CALLER_MAX_PRINCIPALS];
    size_t jwt_count;
    const struct digest *digests[CALLER_MAX_PRINCIPALS];
    size_t count;
    bool generated; /* one has the form of a secret that Weir makes */
};

/* False if one has been revoked or has expired. */
static bool find_keys(struct decision *decision, struct others *others, struct weir_time now)
{
    const struct credentials *credentials = &decision->credentials;
    for (size_t at = 0; at < credentials->count; at++) {
        struct issued_key key;
        if (!keyring_find(decision->keyring, &credentials->digests[at], &key)) {
            struct jwt **jwt = held_jwt(decision, &credentials->digests[at]);
            if (jwt && (*jwt)->state != JWT_FOREIGN)
                others->jwts[others->jwt_count++] = jwt;
            else
                others->digests[others->count++] = &credentials->digests[at];
            others->generated |= credentials->generated[at];
            continue;
        }
        if (!credentials->generated[at])
            keyring_note_length(decision->keyring, credentials->needles[at].len);
        if (!issued_key_usable(&key, now.wall_ns / NS_PER_S))
            return false;
        add_key(decision, &key);
    }
    return true;
}

/* A new key works as soon as it is made, so a secret of Weir's own form needs a catch-up that began after the
 * request came. So does an idempotent request: another gateway may have recorded it under a key that was
 * imported a moment ago. */
static void choose_wait(struct decision *decision, const struct others *others, bool needs_key)
{
    const bool needs_latest =
        others->generated || (others->count > 0 && decision->config->store.kind != STORE_EMBEDDED &&
                              decision_is_idempotent(decision));
    decision->keys_since_ns = decision->began_ns;
    if (!needs_latest)
        decision->keys_since_ns -= keyring_lag_ns(decision->keyring);
    if (others->count == 0)
        decision->key_need = KEY_NEED_ATTRS;
    else
        decision->key_need = needs_latest || needs_key ? KEY_NEED_CERTAINTY : KEY_NEED_LOOKUP;
}

static enum identity judge_others(struct decision *decision, enum auth_mode auth, const struct others *others)
{
    const struct keyring *keyring = decision->keyring;
    struct caller *caller = &decision->caller;
    const bool has_key = caller->principal_count > 0;
    if (decision->unsure &&
        (others->generated || (!has_key && (auth == AUTH_REQUIRED || !keyring_complete(keyring)))))
        return IDENTITY_UNSURE;
    if ((!has_key && auth == AUTH_REQUIRED) || (others->generated && keyring_forgets_secrets(keyring)))
        return IDENTITY_UNKNOWN;
    if (auth == AUTH_UPSTREAM) {
        for (size_t at = 0; at < others->count; at++)
            principal_of_credential(&caller->principals[caller->principal_count++], decision->config,
                                    others->digests[at]);
        decision->unproven = !has_key && !proven_has(&decision->credentials);
    } else if (!has_key) {
        decision->unknown_credential = others->digests[0];
    }
    return IDENTITY_ACCEPTED;
}

static enum identity find_principals(struct decision *decision, enum auth_mode auth, struct weir_time now)
{
    decision->unproven = decision->unsure = false;
    decision->user = NULL;
    if (decision->credentials.count == 0)
        return auth == AUTH_REQUIRED ? IDENTITY_MISSING : IDENTITY_ACCEPTED;

    const struct keyring *keyring = decision->keyring;
    const uint64_t read_ns = keyring_read_ns(keyring); /* first, so that the lookups are at least as new */
    struct others others = {0};
    const bool usable = find_keys(decision, &others, now);
    choose_wait(decision, &others,
                auth == AUTH_REQUIRED && decision->caller.principal_count + others.jwt_count == 0);
    if (UNLIKELY(read_ns < decision->keys_since_ns)) {
        if (decision->keys_awaited_ns < decision->keys_since_ns &&
            key_wait_is_useful(keyring, decision->key_need))
            return IDENTITY_PENDING;
        decision->unsure = others.count > 0;
    }
    if (!usable)
        return IDENTITY_ENDED;
    for (size_t at = 0; at < others.jwt_count; at++) {
        const enum identity identity = add_user(decision, others.jwts[at], now);
        if (identity != IDENTITY_ACCEPTED)
            return identity;
    }
    return others.count > 0 ? judge_others(decision, auth, &others) : IDENTITY_ACCEPTED;
}

static enum identity join_accounts(struct decision *decision)
{
    struct caller *caller = &decision->caller;
    bool suspended = false;
    for (struct principal *at = caller->principals; at < caller->principals + caller->principal_count; at++) {
        if (!at->account.len)
            continue;
        principal_join_account(at, decision->config, decision->keyring);
        suspended |= principal_is_suspended(at);
        if (at->account_record || at->kind != PRINCIPAL_USER)
            continue;
        if (!keyring_complete(decision->keyring))
            return IDENTITY_UNSURE;
        keyring_note_account(decision->keyring, at->account);
    }
    return suspended ? IDENTITY_SUSPENDED : IDENTITY_ACCEPTED;
}

static bool is_issued(const void *keyring, const struct digest *secret)
{
    struct issued_key key;
    return keyring_find(keyring, secret, &key);
}

static bool address_is_banned(struct decision *decision, const struct ban_set *bans, struct weir_time now)
{
    decision->banned_until_ms = 0;
    return bans && decision_meets_ban(decision, ban_set_find_address(bans, &decision->caller.address), now);
}

static enum identity ask_for_caller(struct decision *decision, enum auth_mode auth)
{
    caller_make_anonymous(&decision->caller, decision->config);
    decision->unproven = false;
    if (!decision->name_caller(decision, auth))
        return IDENTITY_UNKNOWN;
    const bool is_anonymous = decision->caller.principals->kind == PRINCIPAL_ADDRESS;
    return is_anonymous && auth == AUTH_REQUIRED ? IDENTITY_MISSING : IDENTITY_ACCEPTED;
}

static enum identity find_caller(struct decision *decision, enum auth_mode auth, struct weir_time now)
{
    if (UNLIKELY(decision->name_caller))
        return ask_for_caller(decision, auth);
    const struct ban_set *bans = decision_bans(decision);
    if (address_is_banned(decision, bans, now))
        return IDENTITY_BANNED;
    struct caller *caller = &decision->caller;
    const struct credential_rules rules = {decision->not_callers,
                                           is_issued,
                                           decision->keyring,
                                           auth == AUTH_UPSTREAM,
                                           decision->policy->verifier ? hold_if_jwt : NULL,
                                           decision};
    credentials_find(&decision->credentials, decision->config, decision->request, &rules, decision->scratch);
    if (decision->credentials.no_memory)
        return IDENTITY_NO_MEMORY;
    if (decision->credentials.too_many)
        return IDENTITY_AMBIGUOUS;
    caller->principal_count = 0;
    const enum identity identity = find_principals(decision, auth, now);
    if (identity != IDENTITY_ACCEPTED || caller->principal_count == 0)
        caller_make_anonymous(caller, decision->config);
    if (bans && bans->has_names && decision_meets_ban(decision, decision_find_ban(decision, bans), now))
        return IDENTITY_BANNED;
    return identity == IDENTITY_ACCEPTED ? join_accounts(decision) : identity;
}

static enum decision_step fail_authentication(struct decision *decision, const char *detail)
{
    const struct policy *policy = decision->policy;
    decision_reject(decision, 401, detail);
    if (!policy->failed_auth)
        return DECISION_REJECTED;
    plan_clear(&decision->plan);
    plan_add_address(&decision->plan, policy, policy->failed_auth, &decision->caller.address, 1, 0);
    return DECISION_UNAUTHENTICATED;
}

static const char *where_to_send_a_key(const struct config *config)
{
    if (config->issuer_count && config->key_from[0].place == KEY_IN_BEARER)
        return "This request needs a token or an API key. Send it as Authorization: Bearer TOKEN.";
    return config->key_from[0].place == KEY_IN_BEARER
               ? "This request needs an API key. Send it as Authorization: Bearer KEY."
               : "This request needs an API key. Send it where this API's documentation says.";
}

static enum decision_step step_for(struct decision *decision, enum identity identity)
{
    switch (identity) {
    case IDENTITY_ACCEPTED:
        break;
    case IDENTITY_MISSING:
        return fail_authentication(decision, where_to_send_a_key(decision->config));
    case IDENTITY_UNKNOWN:
        if (decision->config->issuer_count)
            return fail_authentication(
                decision, "This is neither a known API key nor a token of an issuer that this API accepts.");
        return fail_authentication(decision, "This API key is not known. Check that all of it was sent.");
    case IDENTITY_ENDED:
        return fail_authentication(decision,
                                   "This API key has been revoked or has expired. Ask for a new one.");
    case IDENTITY_SUSPENDED:
        return decision_reject(decision, 403, ACCOUNT_SUSPENDED);
    case IDENTITY_BANNED:
        return DECISION_UNAUTHENTICATED;
    case IDENTITY_AMBIGUOUS:
        return decision_reject(decision, 400,
                               "This request has more than two different credentials. Send one.");
    case IDENTITY_UNSURE:
        return decision_reject(decision, 503,
                               "The gateway cannot read its keys at the moment. Try again shortly.");
    case IDENTITY_NO_MEMORY:
        return decision_reject(decision, 503, problem_detail(PROBLEM_OVERLOADED));
    case IDENTITY_UNCHECKED:
        return DECISION_NEEDS_JWT;
    case IDENTITY_BAD_JWT:
        if (decision->rejection.status != 401)
            return DECISION_REJECTED;
        return fail_authentication(decision, decision->rejection.detail);
    case IDENTITY_PENDING:
        decision->keys_awaited_ns = decision->keys_since_ns;
        return DECISION_NEEDS_KEYS;
    }
    return DECISION_READY;
}

enum decision_step decision_authenticate(struct decision *decision, struct weir_time now)
{
    return step_for(decision, find_caller(decision, decision->settings.auth, now));
}

enum decision_step decision_identify_exempt(struct decision *decision, struct weir_time now)
{
    const struct ban_set *bans = decision_bans(decision);
    if (!decision_is_idempotent(decision) && !(bans && bans->has_names))
        return address_is_banned(decision, bans, now) ? DECISION_UNAUTHENTICATED : DECISION_READY;
    /* An exempt request stays anonymous, but its key may be banned or have an idempotency record. */
    const enum identity identity = find_caller(decision, AUTH_UPSTREAM, now);
    if (identity == IDENTITY_BANNED)
        return step_for(decision, identity);
    decision->unproven = false;
    caller_make_anonymous(&decision->caller, decision->config);
    if (identity == IDENTITY_PENDING || identity == IDENTITY_NO_MEMORY || identity == IDENTITY_UNCHECKED ||
        (identity == IDENTITY_BAD_JWT && decision->rejection.status != 401 &&
         decision_is_idempotent(decision)))
        return step_for(decision, identity);
    return DECISION_READY;
}

/* A credential of the upstream's counts only once the upstream has accepted it, or anything would. */
static enum identity find_holder(struct decision *decision, struct weir_time now)
{
    const enum identity identity =
        find_caller(decision, decision->config->auth == AUTH_UPSTREAM ? AUTH_UPSTREAM : AUTH_REQUIRED, now);
    if (identity != IDENTITY_ACCEPTED)
        return identity;
    if (decision->caller.principals->kind == PRINCIPAL_ADDRESS)
        return IDENTITY_MISSING;
    return decision->unproven ? IDENTITY_UNKNOWN : IDENTITY_ACCEPTED;
}

/* The page sends its key as a bearer token, wherever `key_from` has the API's clients send theirs. */
static enum identity find_bearer(struct decision *decision, struct weir_time now)
{
    const struct config *config = decision->config;
    struct config bearer_only = *config;
    bearer_only.key_from[0] = (struct key_source){.place = KEY_IN_BEARER};
    bearer_only.key_from_count = 1;
    decision->config = &bearer_only;
    const enum identity identity = find_holder(decision, now);
    decision->config = config;
    return identity;
}

enum decision_step decision_for_holder(struct decision *decision, struct weir_time now)
{
    const bool has_bearer = bearer_token(http_value(decision->request, FIELD_AUTHORIZATION)).len > 0;
    enum identity identity = has_bearer ? find_bearer(decision, now) : IDENTITY_MISSING;
    if (identity == IDENTITY_MISSING || identity == IDENTITY_UNKNOWN || identity == IDENTITY_UNSURE) {
        const enum identity elsewhere = find_holder(decision, now);
        if (elsewhere != IDENTITY_MISSING)
            identity = elsewhere;
    }
    if (identity == IDENTITY_ACCEPTED)
        decision_plan_read_only(decision);
    return step_for(decision, identity);
}
