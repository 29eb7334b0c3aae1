#include "base/clock.h"
#include "gateway/call.h"
#include "gateway/hints.h"
#include "gateway/idempotent.h"
#include "gateway/proven.h"
#include "gateway/worker.h"

static void add_key(struct call *call, const struct issued_key *key)
{
    struct caller *caller = &call->caller;
    if (caller->party_count > 0 && call->key.id == key->id)
        return; /* both secrets of a rotated key */
    if (caller->party_count == 0)
        call->key = *key;
    char id[KEY_ID_LEN + 1];
    key_id_format(key->id, id);
    struct party *party = &caller->parties[caller->party_count++];
    party_of_key(party, call->config, (struct span){id, KEY_ID_LEN}, key->terms->tier);
    party->account = key->terms->account;
    party->resets = key->terms->resets;
    party->overrides = key->terms->overrides;
    party->override_count = key->terms->override_count;
}

/* The credentials that the keyring does not have. */
struct others {
    const struct digest *digests[CALLER_MAX_PARTIES];
    size_t count;
    bool generated; /* one has the form of a secret that Weir makes */
};

/* False if one has been revoked or has expired. */
static bool find_keys(struct call *call, struct others *others)
{
    const struct credentials *credentials = &call->credentials;
    for (size_t at = 0; at < credentials->count; at++) {
        struct issued_key key;
        if (!keyring_find(call->worker->keyring, &credentials->digests[at], &key)) {
            others->digests[others->count++] = &credentials->digests[at];
            others->generated |= credentials->generated[at];
            continue;
        }
        if (!credentials->generated[at])
            keyring_note_length(call->worker->keyring, credentials->traces[at].len);
        if (!issued_key_usable(&key, call->now.wall_ns / NS_PER_S))
            return false;
        add_key(call, &key);
    }
    return true;
}

/* A new key is acknowledged at once, so a secret of that form needs a catch-up that began after the request
 * came. So does a payment, which another gateway may know by a key whose import is not yet acknowledged. */
static void choose_wait(struct call *call, const struct others *others, bool needs_key)
{
    const bool repeatable =
        others->count > 0 && call->config->store.kind != STORE_EMBEDDED && recall_applies(call);
    struct key_waiter *waiter = &call->key_waiter;
    if (others->generated || repeatable) {
        waiter->since_ns = call->began_ns;
        waiter->need = KEY_NEED_CERTAINTY;
    } else {
        waiter->since_ns = call->began_ns - keyring_lag_ns(call->worker->keyring);
        waiter->need = others->count == 0 ? KEY_NEED_TERMS : needs_key ? KEY_NEED_CERTAINTY : KEY_NEED_LOOKUP;
    }
}

static enum identity judge_others(struct call *call, enum auth_mode auth, const struct others *others)
{
    const struct keyring *keyring = call->worker->keyring;
    struct caller *caller = &call->caller;
    const bool has_key = caller->party_count > 0;
    if (call->unsure &&
        (others->generated || (!has_key && (auth == AUTH_REQUIRED || !keyring_complete(keyring)))))
        return IDENTITY_UNSURE;
    if ((!has_key && auth == AUTH_REQUIRED) || (others->generated && keyring_forgets_secrets(keyring)))
        return IDENTITY_UNKNOWN;
    if (auth == AUTH_UPSTREAM) {
        for (size_t at = 0; at < others->count; at++)
            party_of_credential(&caller->parties[caller->party_count++], call->config, others->digests[at]);
        call->unproven = !has_key && !proven_has(&call->credentials);
    } else if (!has_key) {
        hint_unknown_credential(others->digests[0]);
    }
    return IDENTITY_ACCEPTED;
}

static enum identity find_parties(struct call *call, enum auth_mode auth)
{
    call->unproven = call->unsure = false;
    if (call->credentials.count == 0)
        return auth == AUTH_REQUIRED ? IDENTITY_MISSING : IDENTITY_ACCEPTED;

    const struct keyring *keyring = call->worker->keyring;
    const uint64_t read_ns = keyring_read_ns(keyring); /* first, so that the lookups are at least as new */
    const struct key_waiter *waiter = &call->key_waiter;
    struct others others = {0};
    const bool usable = find_keys(call, &others);
    choose_wait(call, &others, auth == AUTH_REQUIRED && call->caller.party_count == 0);
    if (UNLIKELY(read_ns < waiter->since_ns)) {
        if (call->awaited_ns < waiter->since_ns && key_wait_is_useful(keyring, waiter->need))
            return IDENTITY_PENDING;
        call->unsure = others.count > 0;
    }
    if (!usable)
        return IDENTITY_ENDED;
    return others.count > 0 ? judge_others(call, auth, &others) : IDENTITY_ACCEPTED;
}

static bool is_issued(const void *keyring, const struct digest *secret)
{
    struct issued_key key;
    return keyring_find(keyring, secret, &key);
}

enum identity call_find_caller(struct call *call, enum auth_mode auth)
{
    struct caller *caller = &call->caller;
    const struct credential_rules rules = {call->not_callers, is_issued, call->worker->keyring,
                                           auth == AUTH_UPSTREAM};
    credentials_find(&call->credentials, call->config, call->request, &rules, call->worker->scratch);
    if (call->credentials.no_memory)
        return IDENTITY_NO_MEMORY;
    if (call->credentials.too_many)
        return IDENTITY_AMBIGUOUS;
    caller->party_count = 0;
    const enum identity identity = find_parties(call, auth);
    if (identity != IDENTITY_ACCEPTED || caller->party_count == 0) {
        caller->party_count = 1;
        party_of_address(caller->parties, call->config);
    }
    return identity;
}

static void answer_failure(struct call *call)
{
    if (call->query.verdict.allowed)
        call_reject(call, 401, call->detail);
    else
        call_refuse(call);
}

static void fail_authentication(struct call *call, const char *detail)
{
    if (!call->policy->failed_auth) {
        call_reject(call, 401, detail);
        return;
    }
    call->detail = detail;
    plan_clear(&call->plan);
    plan_add_address(&call->plan, call->policy, call->policy->failed_auth, &call->caller.address, 1, 0);
    if (call_decide(call, answer_failure))
        answer_failure(call);
}

static const char *where_to_send_a_key(const struct config *config)
{
    return config->key_from[0].place == KEY_IN_BEARER
               ? "This request needs an API key. Send it as Authorization: Bearer KEY."
               : "This request needs an API key. Send it where this API's documentation says.";
}

static void keys_awaited(struct key_waiter *waiter)
{
    struct call *call = CONTAINER_OF(waiter, struct call, key_waiter);
    call->awaited_ns = waiter->since_ns;
    call_read_clock(call);
    call_resume(call, call->start);
}

static void await_keys(struct call *call)
{
    call->key_waiter.timeout_ns = call->config->store.timeout_ns;
    call->key_waiter.done = keys_awaited;
    call->waiting = WAITING_FOR_KEYS;
    key_wait_begin(&call->worker->key_waits, &call->key_waiter);
}

void call_turn_away(struct call *call, enum identity identity)
{
    if (identity == IDENTITY_PENDING)
        await_keys(call);
    else if (identity == IDENTITY_AMBIGUOUS)
        call_reject(call, 400, "This request has more than two different credentials. Send one.");
    else if (identity == IDENTITY_UNSURE)
        call_reject(call, 503, "The gateway cannot read its keys at the moment. Try again shortly.");
    else if (identity == IDENTITY_NO_MEMORY)
        call_reject(call, problem_status(PROBLEM_OVERLOADED), problem_detail(PROBLEM_OVERLOADED));
    else if (identity == IDENTITY_MISSING)
        fail_authentication(call, where_to_send_a_key(call->config));
    else if (identity == IDENTITY_ENDED)
        fail_authentication(call, "This API key has been revoked or has expired. Ask for a new one.");
    else
        fail_authentication(call, "This API key is not known. Check that all of it was sent.");
}

/* An exempt request stays anonymous, but its idempotency record belongs to its key, which must have been
 * read. False if it has to wait for that, or has been answered. */
static bool read_exempt_keys(struct call *call)
{
    const enum identity identity = call_find_caller(call, AUTH_UPSTREAM);
    call->unproven = false;
    call->caller.party_count = 1;
    party_of_address(call->caller.parties, call->config);
    const bool is_read = identity != IDENTITY_PENDING && identity != IDENTITY_NO_MEMORY;
    if (!is_read)
        call_turn_away(call, identity);
    return is_read;
}

bool call_identify(struct call *call)
{
    const struct http_head *request = call->request;
    const bool repriced = call->cost != call->terms.cost; /* by a stage that ran before this second look */
    const bool judged = call_match_routes(call);
    call->recorded = true;
    if (!repriced)
        call->cost = call->terms.cost;
    call->preflight = request_is_preflight(request);
    if (!call->terms.exempt && !call->preflight) {
        const enum identity identity = call_find_caller(call, call->terms.auth);
        if (identity != IDENTITY_ACCEPTED) {
            call_turn_away(call, identity);
            return false;
        }
    } else if (recall_applies(call) && !read_exempt_keys(call)) {
        return false;
    }
    if (!judged)
        call_reject(call, 400, AMBIGUOUS_PATH);
    return judged;
}
