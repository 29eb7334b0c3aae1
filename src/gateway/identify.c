#include "base/clock.h"
#include "gateway/idempotent.h"
#include "gateway/proven.h"
#include "gateway/transaction.h"
#include "gateway/warnings.h"
#include "gateway/worker.h"

static void add_key(struct transaction *txn, const struct issued_key *key)
{
    struct caller *caller = &txn->caller;
    if (caller->principal_count > 0 && txn->key.id == key->id)
        return; /* both secrets of a rotated key */
    if (caller->principal_count == 0)
        txn->key = *key;
    char id[KEY_ID_LEN + 1];
    key_id_format(key->id, id);
    struct principal *principal = &caller->principals[caller->principal_count++];
    principal_of_key(principal, txn->config, (struct span){id, KEY_ID_LEN}, key->attrs->tier);
    principal->account = key->attrs->account;
    principal->resets = key->attrs->resets;
    principal->overrides = key->attrs->overrides;
    principal->override_count = key->attrs->override_count;
}

/* The credentials that the keyring does not have. */
struct others {
    const struct digest *digests[CALLER_MAX_PRINCIPALS];
    size_t count;
    bool generated; /* one has the form of a secret that Weir makes */
};

/* False if one has been revoked or has expired. */
static bool find_keys(struct transaction *txn, struct others *others)
{
    const struct credentials *credentials = &txn->credentials;
    for (size_t at = 0; at < credentials->count; at++) {
        struct issued_key key;
        if (!keyring_find(txn->worker->keyring, &credentials->digests[at], &key)) {
            others->digests[others->count++] = &credentials->digests[at];
            others->generated |= credentials->generated[at];
            continue;
        }
        if (!credentials->generated[at])
            keyring_note_length(txn->worker->keyring, credentials->needles[at].len);
        if (!issued_key_usable(&key, txn->now.wall_ns / NS_PER_S))
            return false;
        add_key(txn, &key);
    }
    return true;
}

/* A new key is acknowledged at once, so a secret of that form needs a catch-up that began after the request
 * came. So does a payment, which another gateway may know by a key whose import is not yet acknowledged. */
static void choose_wait(struct transaction *txn, const struct others *others, bool needs_key)
{
    const bool repeatable =
        others->count > 0 && txn->config->store.kind != STORE_EMBEDDED && recall_applies(txn);
    struct key_waiter *waiter = &txn->key_waiter;
    if (others->generated || repeatable) {
        waiter->since_ns = txn->began_ns;
        waiter->need = KEY_NEED_CERTAINTY;
    } else {
        waiter->since_ns = txn->began_ns - keyring_lag_ns(txn->worker->keyring);
        waiter->need = others->count == 0 ? KEY_NEED_TERMS : needs_key ? KEY_NEED_CERTAINTY : KEY_NEED_LOOKUP;
    }
}

static enum identity judge_others(struct transaction *txn, enum auth_mode auth, const struct others *others)
{
    const struct keyring *keyring = txn->worker->keyring;
    struct caller *caller = &txn->caller;
    const bool has_key = caller->principal_count > 0;
    if (txn->unsure &&
        (others->generated || (!has_key && (auth == AUTH_REQUIRED || !keyring_complete(keyring)))))
        return IDENTITY_UNSURE;
    if ((!has_key && auth == AUTH_REQUIRED) || (others->generated && keyring_forgets_secrets(keyring)))
        return IDENTITY_UNKNOWN;
    if (auth == AUTH_UPSTREAM) {
        for (size_t at = 0; at < others->count; at++)
            principal_of_credential(&caller->principals[caller->principal_count++], txn->config,
                                    others->digests[at]);
        txn->unproven = !has_key && !proven_has(&txn->credentials);
    } else if (!has_key) {
        warn_about_unknown_credential(others->digests[0]);
    }
    return IDENTITY_ACCEPTED;
}

static enum identity find_principals(struct transaction *txn, enum auth_mode auth)
{
    txn->unproven = txn->unsure = false;
    if (txn->credentials.count == 0)
        return auth == AUTH_REQUIRED ? IDENTITY_MISSING : IDENTITY_ACCEPTED;

    const struct keyring *keyring = txn->worker->keyring;
    const uint64_t read_ns = keyring_read_ns(keyring); /* first, so that the lookups are at least as new */
    const struct key_waiter *waiter = &txn->key_waiter;
    struct others others = {0};
    const bool usable = find_keys(txn, &others);
    choose_wait(txn, &others, auth == AUTH_REQUIRED && txn->caller.principal_count == 0);
    if (UNLIKELY(read_ns < waiter->since_ns)) {
        if (txn->awaited_ns < waiter->since_ns && key_wait_is_useful(keyring, waiter->need))
            return IDENTITY_PENDING;
        txn->unsure = others.count > 0;
    }
    if (!usable)
        return IDENTITY_ENDED;
    return others.count > 0 ? judge_others(txn, auth, &others) : IDENTITY_ACCEPTED;
}

static bool is_issued(const void *keyring, const struct digest *secret)
{
    struct issued_key key;
    return keyring_find(keyring, secret, &key);
}

enum identity transaction_find_caller(struct transaction *txn, enum auth_mode auth)
{
    struct caller *caller = &txn->caller;
    const struct credential_rules rules = {txn->not_callers, is_issued, txn->worker->keyring,
                                           auth == AUTH_UPSTREAM};
    credentials_find(&txn->credentials, txn->config, txn->request, &rules, txn->worker->scratch);
    if (txn->credentials.no_memory)
        return IDENTITY_NO_MEMORY;
    if (txn->credentials.too_many)
        return IDENTITY_AMBIGUOUS;
    caller->principal_count = 0;
    const enum identity identity = find_principals(txn, auth);
    if (identity != IDENTITY_ACCEPTED || caller->principal_count == 0) {
        caller->principal_count = 1;
        principal_of_address(caller->principals, txn->config);
    }
    return identity;
}

static void answer_failure(struct transaction *txn)
{
    if (txn->query.verdict.allowed)
        transaction_reject(txn, 401, txn->detail);
    else
        transaction_refuse(txn);
}

static void fail_authentication(struct transaction *txn, const char *detail)
{
    if (!txn->policy->failed_auth) {
        transaction_reject(txn, 401, detail);
        return;
    }
    txn->detail = detail;
    plan_clear(&txn->plan);
    plan_add_address(&txn->plan, txn->policy, txn->policy->failed_auth, &txn->caller.address, 1, 0);
    if (transaction_decide(txn, answer_failure))
        answer_failure(txn);
}

static const char *where_to_send_a_key(const struct config *config)
{
    return config->key_from[0].place == KEY_IN_BEARER
               ? "This request needs an API key. Send it as Authorization: Bearer KEY."
               : "This request needs an API key. Send it where this API's documentation says.";
}

static void keys_awaited(struct key_waiter *waiter)
{
    struct transaction *txn = CONTAINER_OF(waiter, struct transaction, key_waiter);
    txn->awaited_ns = waiter->since_ns;
    transaction_read_clock(txn);
    transaction_resume(txn, txn->start);
}

static void await_keys(struct transaction *txn)
{
    txn->key_waiter.timeout_ns = txn->config->store.timeout_ns;
    txn->key_waiter.done = keys_awaited;
    txn->waiting = WAITING_FOR_KEYS;
    key_wait_begin(&txn->worker->key_waits, &txn->key_waiter);
}

void transaction_turn_away(struct transaction *txn, enum identity identity)
{
    if (identity == IDENTITY_PENDING)
        await_keys(txn);
    else if (identity == IDENTITY_AMBIGUOUS)
        transaction_reject(txn, 400, "This request has more than two different credentials. Send one.");
    else if (identity == IDENTITY_UNSURE)
        transaction_reject(txn, 503, "The gateway cannot read its keys at the moment. Try again shortly.");
    else if (identity == IDENTITY_NO_MEMORY)
        transaction_reject(txn, problem_status(PROBLEM_OVERLOADED), problem_detail(PROBLEM_OVERLOADED));
    else if (identity == IDENTITY_MISSING)
        fail_authentication(txn, where_to_send_a_key(txn->config));
    else if (identity == IDENTITY_ENDED)
        fail_authentication(txn, "This API key has been revoked or has expired. Ask for a new one.");
    else
        fail_authentication(txn, "This API key is not known. Check that all of it was sent.");
}

/* An exempt request stays anonymous, but its idempotency record belongs to its key, which must have been
 * read. False if it has to wait for that, or has been answered. */
static bool read_exempt_keys(struct transaction *txn)
{
    const enum identity identity = transaction_find_caller(txn, AUTH_UPSTREAM);
    txn->unproven = false;
    txn->caller.principal_count = 1;
    principal_of_address(txn->caller.principals, txn->config);
    const bool is_read = identity != IDENTITY_PENDING && identity != IDENTITY_NO_MEMORY;
    if (!is_read)
        transaction_turn_away(txn, identity);
    return is_read;
}

bool transaction_identify(struct transaction *txn)
{
    const struct http_head *request = txn->request;
    const bool repriced = txn->cost != txn->settings.cost; /* by a stage that ran before this second look */
    const bool judged = transaction_match_routes(txn);
    txn->recorded = true;
    if (!repriced)
        txn->cost = txn->settings.cost;
    txn->preflight = request_is_preflight(request);
    if (!txn->settings.exempt && !txn->preflight) {
        const enum identity identity = transaction_find_caller(txn, txn->settings.auth);
        if (identity != IDENTITY_ACCEPTED) {
            transaction_turn_away(txn, identity);
            return false;
        }
    } else if (recall_applies(txn) && !read_exempt_keys(txn)) {
        return false;
    }
    if (!judged)
        transaction_reject(txn, 400, AMBIGUOUS_PATH);
    return judged;
}
