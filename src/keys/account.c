#include "keys/account.h"

#include <endian.h>

#include "base/time_zone.h"
#include "keys/attrs_pool.h"
#include "keys/fields.h"
#include "keys/overrides.h"

/* Inverted, so that presenting the name as a secret finds nothing. */
struct digest account_digest(struct span name)
{
    struct digest digest = digest_of(name);
    for (size_t i = 0; i < DIGEST_SIZE; i++)
        digest.bytes[i] ^= 0xff;
    return digest;
}

struct key account_blank_record(struct span name)
{
    struct key record = {
        .digest = account_digest(name), .name = name, .created_s = clock_wall_ns() / NS_PER_S};
    memcpy(&record.id, record.digest.bytes + DIGEST_SIZE - sizeof record.id, sizeof record.id);
    record.id = le64toh(record.id) | ~(uint64_t)INT64_MAX;
    return record;
}

bool account_check_name(struct span name, struct error *error)
{
    if (!name.len)
        return error_set(error, "the account's name is empty");
    if (span_trim(name).len != name.len)
        return error_set(error, "the account's name starts or ends with a blank; remove it");
    return key_check_text("account's name", name, error);
}

static bool describe(void *context, const struct key *record)
{
    json_t **json = context;
    struct attrs_pool pool = {0};
    const struct key_attrs *attrs = attrs_pool_get(&pool, record, UINT64_MAX);
    json_decref(*json);
    *json = attrs ? account_to_json(record->name, attrs) : NULL;
    attrs_pool_fini(&pool);
    return true;
}

/* Keeps the promise that there is JSON on KEY_OK, and otherwise none. */
static enum key_result finish(enum key_result result, json_t **json, struct error *error)
{
    if (result == KEY_OK && !*json)
        return key_error(KEY_FAILED, error, "cannot describe the account: it is damaged, or memory ran out");
    if (result != KEY_OK) {
        json_decref(*json);
        *json = NULL;
    }
    return result;
}

/* Reading */

enum key_result account_get(struct key_store *store, struct span name, struct key_visitor visitor,
                            struct error *error)
{
    return store->get(store, account_blank_record(name).id, visitor, error);
}

static bool accept_row(void *context, const struct key *row)
{
    (void)context;
    (void)row;
    return true;
}

static bool is_elsewhere(void *name, const struct key *key)
{
    return !span_equal(key->account, *(struct span *)name);
}

enum key_result account_check_known(struct key_store *store, struct span name, struct error *error)
{
    uint64_t stopped_at = 0;
    if (!account_check_name(name, error))
        return KEY_INVALID;
    const enum key_result result = account_get(store, name, (struct key_visitor){accept_row, NULL}, error);
    if (result != KEY_NOT_FOUND)
        return result;
    if (!store->scan(store, &stopped_at, (struct key_visitor){is_elsewhere, &name}, error))
        return KEY_FAILED;
    return stopped_at ? KEY_OK : key_error(KEY_NOT_FOUND, error, "there is no account of that name");
}

struct census {
    struct span name;
    uint64_t now_s;
    json_int_t active_keys;
};

static bool count_key(void *context, const struct key *key)
{
    struct census *census = context;
    if (span_equal(key->account, census->name) && key_status(key, census->now_s) == KEY_ACTIVE)
        census->active_keys++;
    return true;
}

enum key_result account_show(struct key_store *store, struct span name, json_t **json, struct error *error)
{
    struct census census = {name, clock_wall_ns() / NS_PER_S, 0};
    *json = NULL;
    if (!account_check_name(name, error))
        return KEY_INVALID;
    if (!store->scan(store, &(uint64_t){0}, (struct key_visitor){count_key, &census}, error))
        return KEY_FAILED;
    enum key_result result = account_get(store, name, (struct key_visitor){describe, json}, error);
    if (result == KEY_NOT_FOUND) {
        result = census.active_keys ? KEY_OK : account_check_known(store, name, error);
        *json = account_to_json(name, NULL);
    }
    if (*json && json_object_set_new(*json, "active_keys", json_integer(census.active_keys)) != 0)
        result = key_error(KEY_FAILED, error, "out of memory");
    return finish(result, json, error);
}

/* Changes */

struct change {
    bool (*apply)(struct change *change, struct key *record, struct error *error);
    struct span name;
    const struct config *config;
    const struct account_fields *fields;
    bool suspended;
    struct buf overrides;
    json_t **before, **json;
};

static bool means_none(struct span text)
{
    return !text.len || span_iequal(text, SPAN("default"));
}

static bool set_tier(const struct config *config, struct span name, struct key *record, struct error *error)
{
    const struct tier *tier = config_tier(config, name);
    record->tier = tier ? tier->name : SPAN("");
    if (tier || means_none(name))
        return true;
    error_format(error, "there is no tier \"%.*s\"", SPAN_ARG(span_take(name, KEY_TEXT_MOST)));
    return key_name_tiers(config, error);
}

static bool set_billing_day(struct span text, struct key *record, struct error *error)
{
    uint64_t day = 0;
    if (!means_none(text) && (!span_to_u64(text, &day) || day < 1 || day > 31))
        return error_set(error, "the billing day must be a day of the month, from 1 to 31");
    record->billing_day = (uint8_t)day;
    return true;
}

static bool set_time_zone(struct span text, struct key *record, struct error *error)
{
    record->time_zone = means_none(text) ? SPAN("") : text;
    return !record->time_zone.len || time_zone_get(text, error);
}

static bool apply_fields(struct change *change, struct key *record, struct error *error)
{
    const struct account_fields *fields = change->fields;
    const uint8_t former_day = record->billing_day;
    const struct span former_zone = record->time_zone;
    if (fields->tier && !set_tier(change->config, span_trim(span_of(fields->tier)), record, error))
        return false;
    if (fields->billing_day && !set_billing_day(span_trim(span_of(fields->billing_day)), record, error))
        return false;
    if (fields->time_zone && !set_time_zone(span_trim(span_of(fields->time_zone)), record, error))
        return false;
    if (record->billing_day != former_day || !span_equal(record->time_zone, former_zone))
        fields->carry_over(fields->context, record);
    const struct override_edit edit = {change->config, config_tier(change->config, record->tier), PER_ACCOUNT,
                                       fields->limits, fields->limit_count};
    return overrides_edit(&edit, &record->overrides, &change->overrides, error);
}

static bool apply_suspension(struct change *change, struct key *record, struct error *error)
{
    (void)error;
    record->suspended = change->suspended;
    return true;
}

static bool apply_reset(struct change *change, struct key *record, struct error *error)
{
    (void)change;
    (void)error;
    record->resets++;
    return true;
}

static enum key_result edit(void *context, struct key *record, struct error *error)
{
    struct change *change = context;
    if (!span_equal(record->name, change->name))
        return key_error(KEY_CONFLICT, error, "another account's name has the same id; use another name");
    if (change->before)
        describe(change->before, record);
    if (!change->apply(change, record, error))
        return KEY_INVALID;
    describe(change->json, record);
    return KEY_OK;
}

static enum key_result change_account(struct key_store *store, struct change *change, struct error *error)
{
    struct key record = account_blank_record(change->name);
    const struct key_editor editor = {edit, change};
    *change->json = NULL;
    if (!account_check_name(change->name, error))
        return KEY_INVALID;
    enum key_result result = store->update(store, record.id, editor, error);
    if (result == KEY_NOT_FOUND) {
        record.edited_us = clock_wall_ns() / NS_PER_US;
        result = edit(change, &record, error);
        if (result == KEY_OK)
            result = store->add(store, &(struct key_batch){1, key_fetch_from_array, .context = &record},
                                &(size_t){0}, error);
        if (result == KEY_CONFLICT) /* somebody else has just added it */
            result = store->update(store, record.id, editor, error);
    }
    if (result == KEY_NOT_FOUND)
        result = key_error(KEY_FAILED, error, "the store lost the account's record meanwhile; try again");
    buf_fini(&change->overrides);
    return finish(result, change->json, error);
}

enum key_result account_update(struct key_store *store, const struct config *config, struct span name,
                               const struct account_fields *fields, json_t **json, struct error *error)
{
    struct change change = {apply_fields, name, config, fields, .before = fields->before, .json = json};
    return change_account(store, &change, error);
}

enum key_result account_suspend(struct key_store *store, struct span name, json_t **before, json_t **json,
                                struct error *error)
{
    struct change change = {apply_suspension, name, .suspended = true, .before = before, .json = json};
    return change_account(store, &change, error);
}

enum key_result account_count_reset(struct key_store *store, struct span name, json_t **json,
                                    struct error *error)
{
    return change_account(store, &(struct change){apply_reset, name, .json = json}, error);
}

enum key_result account_resume(struct key_store *store, struct span name, json_t **before, json_t **json,
                               struct error *error)
{
    *json = NULL;
    const enum key_result known = account_check_known(store, name, error);
    if (known != KEY_OK)
        return known;
    struct change change = {apply_suspension, name, .before = before, .json = json};
    return change_account(store, &change, error);
}
