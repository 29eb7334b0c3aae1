#include "keys/ops.h"

#include <inttypes.h>

#include "base/clock.h"
#include "keys/account.h"
#include "keys/fields.h"
#include "keys/overrides.h"

static uint64_t now_s(void)
{
    return clock_wall_ns() / NS_PER_S;
}

/* JSON */

static bool describe(void *context, const struct key *key)
{
    json_t **json = context;
    json_decref(*json);
    *json = key_to_json(key);
    return true;
}

/* An account's record is no key, though it is stored as one. */
static enum key_result get_key(struct key_store *store, uint64_t id, struct key_visitor visitor,
                               struct error *error)
{
    return id_is_account(id) ? KEY_NOT_FOUND : store->get(store, id, visitor, error);
}

static bool put_account(void *json, const struct key *record)
{
    key_json_add_account(json, record->tier, record->suspended);
    return true;
}

/* Adds what the account's record says, if it has one that can be read. */
static void add_account(struct key_store *store, const char *account, json_t *json)
{
    struct error ignored;
    if (account && *account)
        account_get(store, span_trim(span_of(account)), (struct key_visitor){put_account, json}, &ignored);
}

static const char *member(const json_t *json, const char *name)
{
    return json_string_value(json_object_get(json, name));
}

/* Keeps the promise that there is JSON on KEY_OK, and otherwise an error and no JSON. */
static enum key_result finish(struct key_store *store, enum key_result result, uint64_t id, json_t **json,
                              struct error *error)
{
    char text[KEY_ID_LEN + 1];
    key_id_format(id, text);
    if (result == KEY_NOT_FOUND)
        error_format(error, "there is no key %s", text);
    if (result == KEY_OK && !*json)
        result = key_error(KEY_FAILED, error,
                           "cannot describe key %s: its text is damaged, or memory ran out", text);
    if (result != KEY_OK) {
        json_decref(*json);
        *json = NULL;
    }
    add_account(store, member(*json, "account"), *json);
    return result;
}

enum key_result key_show(struct key_store *store, uint64_t id, json_t **json, struct error *error)
{
    *json = NULL;
    return finish(store, get_key(store, id, (struct key_visitor){describe, json}, error), id, json, error);
}

/* Changes */

struct change {
    bool (*apply)(struct change *change, struct key *key, struct error *error);
    const struct config *config;
    const struct key_fields *fields;
    const struct tier *account_tier; /* if it is needed, and there is one */
    uint64_t grace_ns;
    char secret[SECRET_SIZE]; /* empty unless a new one was made */
    struct buf overrides, scopes;
    json_t **before, **json;
};

static void change_fini(struct change *change)
{
    buf_fini(&change->overrides);
    buf_fini(&change->scopes);
}

static bool new_secret(struct change *change, struct key *key, struct error *error)
{
    uint8_t bytes[SECRET_BYTES];
    if (!random_fill(bytes, sizeof bytes))
        return error_set(error, "the system has no randomness to make a secret from");
    hex_format(put_span(change->secret, SPAN(SECRET_PREFIX)), bytes, sizeof bytes);
    key->digest = digest_of(span_of(change->secret));
    return true;
}

static bool set_text(const char *what, const char *text, struct span *field, struct error *error)
{
    if (text)
        *field = span_trim(span_of(text));
    return key_check_text(what, *field, error);
}

static bool set_expiry(const char *text, struct key *key, struct error *error)
{
    if (!text)
        return true;
    if (!key_parse_expiry(span_of(text), clock_latest_ns(), &key->expires_s, error))
        return false;
    if (key_status(key, now_s()) == KEY_EXPIRED)
        return error_set(error, "the expiry is in the past; give a later one, or revoke the key");
    return true;
}

static bool set_scopes(struct change *change, struct key *key, struct error *error)
{
    if (!change->fields->scopes)
        return true;
    buf_clear(&change->scopes);
    const bool ok = key_parse_scopes(span_of(change->fields->scopes), &change->scopes, error);
    key->scopes = buf_span(&change->scopes);
    return ok;
}

static bool apply_fields(struct change *change, struct key *key, struct error *error)
{
    const struct key_fields *fields = change->fields;
    if (fields->tier)
        key->tier = span_trim(span_of(fields->tier));
    const struct tier *tier = config_tier(change->config, key->tier);
    if (!tier && (fields->tier || fields->expires || fields->limit_count)) {
        error_format(error, "there is no tier \"%.*s\"", SPAN_ARG(key->tier));
        return key_name_tiers(change->config, error);
    }
    const struct override_edit limits = {change->config, change->account_tier ? change->account_tier : tier,
                                         PER_KEY, fields->limits, fields->limit_count};
    return set_text("account", fields->account, &key->account, error) &&
           set_text("name", fields->name, &key->name, error) && set_expiry(fields->expires, key, error) &&
           set_scopes(change, key, error) &&
           overrides_edit(&limits, &key->overrides, &change->overrides, error);
}

/* A key's own limits must suit the tier that is in force, which may be its account's. */
static struct change fields_change(struct key_store *store, const struct config *config, uint64_t id,
                                   const struct key_fields *fields, json_t **json)
{
    struct change change = {
        .apply = apply_fields, .config = config, .fields = fields, .before = fields->before, .json = json};
    json_t *known = NULL;
    struct error ignored;
    if (fields->limit_count && fields->account) {
        known = json_object();
        add_account(store, fields->account, known);
    } else if (fields->limit_count && id) {
        key_show(store, id, &known, &ignored);
    }
    change.account_tier = config_tier(config, span_of(member(known, "account_tier")));
    json_decref(known);
    return change;
}

static bool apply_revocation(struct change *change, struct key *key, struct error *error)
{
    (void)change;
    (void)error;
    if (!key->revoked_s)
        key->revoked_s = now_s();
    return true;
}

static bool apply_reset(struct change *change, struct key *key, struct error *error)
{
    (void)change;
    (void)error;
    key->resets++;
    return true;
}

static bool apply_rotation(struct change *change, struct key *key, struct error *error)
{
    if (key_status(key, now_s()) == KEY_EXPIRED)
        return error_set(error, "the key has expired, so a new secret would not work; first give it a later "
                                "expiry");
    /* When the list is full, forget the second oldest. The oldest may have been imported, while generated
     * secrets can be recognised by their form: see keyring_forgets_secrets. */
    if (key->former_count == KEY_FORMER_MOST) {
        key->former_count--;
        memmove(key->former + 1, key->former + 2, (key->former_count - 1) * sizeof *key->former);
    }
    key->former[key->former_count++] = (struct former_secret){key->digest, UINT64_MAX};
    const uint64_t until_s = change->grace_ns ? divide_up(clock_latest_ns() + change->grace_ns, NS_PER_S) : 0;
    for (size_t i = 0; i < key->former_count; i++)
        key->former[i].until_s = MIN(key->former[i].until_s, until_s);
    return new_secret(change, key, error);
}

static enum key_result edit(void *context, struct key *key, struct error *error)
{
    struct change *change = context;
    if (key->revoked_s && change->apply != apply_revocation && change->apply != apply_reset)
        return key_error(KEY_CONFLICT, error, "the key is revoked, which is for good; create another");
    if (change->before)
        describe(change->before, key);
    if (!change->apply(change, key, error))
        return KEY_INVALID;
    describe(change->json, key);
    if (*change->secret && json_object_set_new(*change->json, "key", json_string(change->secret)) != 0)
        return key_error(KEY_FAILED, error, "out of memory");
    return KEY_OK;
}

static enum key_result change_key(struct key_store *store, uint64_t id, struct change *change,
                                  struct error *error)
{
    *change->json = NULL;
    const enum key_result result = id_is_account(id)
                                       ? KEY_NOT_FOUND
                                       : store->update(store, id, (struct key_editor){edit, change}, error);
    change_fini(change);
    return finish(store, result, id, change->json, error);
}

enum key_result key_update(struct key_store *store, const struct config *config, uint64_t id,
                           const struct key_fields *fields, json_t **json, struct error *error)
{
    struct change change = fields_change(store, config, id, fields, json);
    return change_key(store, id, &change, error);
}

struct preview {
    struct change change;
    struct key_visitor visitor;
    enum key_result result;
    struct error *error;
};

static bool preview_on(void *context, const struct key *stored)
{
    struct preview *preview = context;
    struct key key = *stored;
    preview->result = edit(&preview->change, &key, preview->error);
    return preview->result == KEY_OK && preview->visitor.visit(preview->visitor.context, &key);
}

enum key_result key_preview(struct key_store *store, const struct config *config, uint64_t id,
                            const struct key_fields *fields, struct key_visitor visitor, json_t **json,
                            struct error *error)
{
    struct preview preview = {fields_change(store, config, id, fields, json), visitor, .error = error};
    enum key_result found = KEY_OK;
    *json = NULL;
    if (id)
        found = get_key(store, id, (struct key_visitor){preview_on, &preview}, error);
    else
        preview_on(&preview, &(struct key){.tier = config->default_tier->name, .created_s = now_s()});
    change_fini(&preview.change);
    return finish(store, found == KEY_OK ? preview.result : found, id, json, error);
}

enum key_result key_revoke(struct key_store *store, uint64_t id, json_t **before, json_t **json,
                           struct error *error)
{
    return change_key(store, id, &(struct change){.apply = apply_revocation, .before = before, .json = json},
                      error);
}

enum key_result key_rotate(struct key_store *store, uint64_t id, const char *grace, json_t **json,
                           struct error *error)
{
    struct change change = {.apply = apply_rotation, .json = json};
    *json = NULL;
    if (grace && !span_equal(span_of(grace), SPAN("0")) &&
        !duration_parse(span_of(grace), &change.grace_ns, error))
        return key_error(KEY_INVALID, error, "the grace \"%.80s\": %s", grace, error->text);
    if (change.grace_ns > KEY_GRACE_DAYS_MOST * NS_PER_S * 86400)
        return key_error(KEY_INVALID, error, "the grace may be %d days at most", KEY_GRACE_DAYS_MOST);
    return change_key(store, id, &change, error);
}

enum key_result key_count_reset(struct key_store *store, uint64_t id, json_t **json, struct error *error)
{
    return change_key(store, id, &(struct change){.apply = apply_reset, .json = json}, error);
}

enum key_result key_create(struct key_store *store, const struct config *config,
                           const struct key_fields *fields, json_t **json, struct error *error)
{
    struct change change = fields_change(store, config, 0, fields, json);
    struct key key = {.tier = config->default_tier->name, .created_s = now_s()};
    *json = NULL;
    if (!key_new_ids(1, &key.id, error) || !new_secret(&change, &key, error))
        return KEY_FAILED;
    enum key_result result = edit(&change, &key, error);
    if (result == KEY_OK)
        result = store->add(store, &(struct key_batch){1, key_fetch_from_array, &key, .generated = true},
                            &(size_t){0}, error);
    change_fini(&change);
    return finish(store, result, key.id, json, error);
}

/* Tiers */

/* Counts the working keys and the accounts in the first tier that it finds missing. */
struct tier_check {
    const struct config *config;
    uint64_t now_s, keys, accounts;
    char name[KEY_TEXT_MOST];
    struct span tier;
};

static bool check_tier(void *context, const struct key *key)
{
    struct tier_check *check = context;
    if (key_status(key, check->now_s) != KEY_ACTIVE || !key->tier.len ||
        config_tier(check->config, key->tier))
        return true;
    if (!check->tier.len) {
        put_span(check->name, key->tier);
        check->tier = (struct span){check->name, key->tier.len};
    }
    if (span_equal(check->tier, key->tier))
        ++*(id_is_account(key->id) ? &check->accounts : &check->keys);
    return true;
}

enum key_result key_check_tiers(struct key_store *store, const struct config *config, struct error *error)
{
    struct tier_check check = {.config = config, .now_s = now_s()};
    if (!store->scan(store, &(uint64_t){0}, (struct key_visitor){check_tier, &check}, error))
        return KEY_FAILED;
    if (!check.tier.len)
        return KEY_OK;
    const char *kind = check.keys ? "key" : "account";
    const uint64_t count = check.keys ? check.keys : check.accounts;
    error_format(error,
                 "tier \"%.*s\" is not in the configuration, but %" PRIu64 " stored %s%s it; keep the tier "
                 "until you have moved%s what weir %s list --tier %.*s shows",
                 SPAN_ARG(check.tier), count, kind, count == 1 ? " still uses" : "s still use",
                 check.keys ? " or revoked" : "", kind, SPAN_ARG(check.tier));
    if (config->path)
        error_format(error, "%s:%u:%u: %s", config->path, config->tiers_line, config->tiers_column,
                     error->text);
    return KEY_INVALID;
}

enum key_result key_find_id(struct key_store *store, struct span text, uint64_t *id, struct error *error)
{
    text = span_trim(text);
    if (key_id_parse(text, id))
        return KEY_OK;
    const struct digest digest = digest_of(text);
    const enum key_result result = store->identify(store, &digest, id, error);
    if (result == KEY_NOT_FOUND)
        error_format(error, "there is no key with that id or secret");
    return result;
}
