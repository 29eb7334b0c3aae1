#include "keys/ops.h"

#include <inttypes.h>

#include "base/clock.h"
#include "keys/fields.h"

static uint64_t now_s(void)
{
    return clock_wall_ns() / NS_PER_S;
}

/* JSON */

json_t *key_to_json(const struct key *key)
{
    struct buf text = {0};
    key_json_put(&text, key, now_s());
    json_t *json = text.failed ? NULL : json_loadb(text.ptr, text.len, 0, NULL);
    buf_fini(&text);
    return json;
}

static bool describe(void *context, const struct key *key)
{
    json_t **json = context;
    json_decref(*json);
    *json = key_to_json(key);
    return true;
}

/* Keeps the promise that there is JSON on KEY_OK, and otherwise an error and no JSON. */
static enum key_result finish(enum key_result result, uint64_t id, json_t **json, struct error *error)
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
    return result;
}

enum key_result key_show(struct key_store *store, uint64_t id, json_t **json, struct error *error)
{
    *json = NULL;
    return finish(store->get(store, id, (struct key_visitor){describe, json}, error), id, json, error);
}

/* Changes */

struct change {
    bool (*apply)(struct change *change, struct key *key, struct error *error);
    const struct config *config;
    const struct key_fields *fields;
    uint64_t grace_ns;
    char secret[SECRET_SIZE]; /* empty unless a new one was made */
    struct buf overrides, scopes;
    json_t **json;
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

/* Whether one of the limits from position `from` on is about `name`. */
static bool mentioned(const struct key_fields *fields, size_t from, struct span name)
{
    for (size_t i = from; i < fields->limit_count; i++) {
        struct span text = span_of(fields->limits[i]);
        if (span_equal(span_trim(span_cut(&text, '=')), name))
            return true;
    }
    return false;
}

static bool overridden(struct span overrides, struct span name)
{
    for (struct limit_override override; key_override_next(&overrides, &override);)
        if (span_equal(override.name, name))
            return true;
    return false;
}

static bool limit_exists(const struct config *config, struct span name)
{
    for (size_t i = 0; i < config->all_limits.count; i++)
        if (span_equal(config->all_limits.at[i]->name, name))
            return true;
    return false;
}

static bool set_overrides(struct change *change, const struct tier *tier, struct key *key,
                          struct error *error)
{
    const struct key_fields *fields = change->fields;
    struct limit_override override;
    size_t count = 0;
    buf_clear(&change->overrides);
    for (struct span rest = key->overrides; key_override_next(&rest, &override);) {
        if (!mentioned(fields, 0, override.name)) {
            key_override_add(&change->overrides, &override);
            count++;
        }
    }
    for (size_t i = 0; i < fields->limit_count; i++) {
        struct span value = span_of(fields->limits[i]);
        const struct span name = span_trim(span_cut(&value, '='));
        if (mentioned(fields, i + 1, name))
            return error_set(error, "the limit \"%.*s\" is given twice; keep one", SPAN_ARG(name));
        if (span_iequal(span_trim(value), SPAN("default"))) {
            if (overridden(key->overrides, name) || limit_exists(change->config, name))
                continue;
            return error_set(error, "there is no limit \"%.*s\"; weir check lists them", SPAN_ARG(name));
        }
        if (!override_parse(span_of(fields->limits[i]), &override, error))
            return error_set(error, "the limit \"%.80s\": %s", fields->limits[i], error->text);
        if (!override_check(&override, change->config, tier, error))
            return false;
        key_override_add(&change->overrides, &override);
        count++;
    }
    key->overrides = buf_span(&change->overrides);
    if (count > KEY_OVERRIDES_MOST)
        return error_set(error, "a key may override %d limits at most; give it a tier of its own",
                         KEY_OVERRIDES_MOST);
    return !change->overrides.failed || error_set(error, "out of memory");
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
    return set_text("account", fields->account, &key->account, error) &&
           set_text("name", fields->name, &key->name, error) && set_expiry(fields->expires, key, error) &&
           set_scopes(change, key, error) && set_overrides(change, tier, key, error);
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
    const enum key_result result = store->update(store, id, (struct key_editor){edit, change}, error);
    change_fini(change);
    return finish(result, id, change->json, error);
}

enum key_result key_update(struct key_store *store, const struct config *config, uint64_t id,
                           const struct key_fields *fields, json_t **json, struct error *error)
{
    struct change change = {.apply = apply_fields, .config = config, .fields = fields, .json = json};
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
    struct preview preview = {
        {.apply = apply_fields, .config = config, .fields = fields, .json = json}, visitor, .error = error};
    enum key_result found = KEY_OK;
    *json = NULL;
    if (id)
        found = store->get(store, id, (struct key_visitor){preview_on, &preview}, error);
    else
        preview_on(&preview, &(struct key){.tier = config->default_tier->name, .created_s = now_s()});
    change_fini(&preview.change);
    return finish(found == KEY_OK ? preview.result : found, id, json, error);
}

enum key_result key_revoke(struct key_store *store, uint64_t id, json_t **json, struct error *error)
{
    return change_key(store, id, &(struct change){.apply = apply_revocation, .json = json}, error);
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

static void fetch_one(void *context, size_t position, struct key *key)
{
    (void)position;
    *key = *(struct key *)context;
}

enum key_result key_create(struct key_store *store, const struct config *config,
                           const struct key_fields *fields, json_t **json, struct error *error)
{
    struct change change = {.apply = apply_fields, .config = config, .fields = fields, .json = json};
    struct key key = {.tier = config->default_tier->name, .created_s = now_s()};
    *json = NULL;
    if (!key_new_ids(1, &key.id, error) || !new_secret(&change, &key, error))
        return KEY_FAILED;
    enum key_result result = edit(&change, &key, error);
    if (result == KEY_OK)
        result = store->add(store, &(struct key_batch){1, fetch_one, &key, .generated = true}, &(size_t){0},
                            error);
    change_fini(&change);
    return finish(result, key.id, json, error);
}

/* Tiers */

/* Counts the working keys in the first tier that it finds missing. */
struct tier_check {
    const struct config *config;
    uint64_t now_s, keys;
    char name[KEY_TEXT_MOST];
    struct span tier;
};

static bool check_tier(void *context, const struct key *key)
{
    struct tier_check *check = context;
    if (key_status(key, check->now_s) != KEY_ACTIVE || config_tier(check->config, key->tier))
        return true;
    if (!check->keys) {
        put_span(check->name, key->tier);
        check->tier = (struct span){check->name, key->tier.len};
    }
    check->keys += span_equal(check->tier, key->tier);
    return true;
}

enum key_result key_check_tiers(struct key_store *store, const struct config *config, struct error *error)
{
    struct tier_check check = {.config = config, .now_s = now_s()};
    if (!store->scan(store, &(uint64_t){0}, (struct key_visitor){check_tier, &check}, error))
        return KEY_FAILED;
    if (!check.keys)
        return KEY_OK;
    error_format(error,
                 "tier \"%.*s\" is not in the configuration, but %" PRIu64 " stored %s it; keep the tier "
                 "until you have moved or revoked what weir key list --tier %.*s shows",
                 SPAN_ARG(check.tier), check.keys, check.keys == 1 ? "key still uses" : "keys still use",
                 SPAN_ARG(check.tier));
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
