#include "admin/limits.h"
#include "admin/operations.h"
#include "keys/import.h"
#include "keys/keyring.h"
#include "keys/ops.h"
#include "policy/policy.h"
#include "store/store.h"

static struct key_store *keys_of(const struct api_request *request)
{
    return request->host->store->keys;
}

json_t *api_changed(struct api_request *request, enum key_result result, json_t *json)
{
    if (result == KEY_OK)
        keyring_refresh(request->host->keyring);
    return api_key_result(request, result, json);
}

static json_t *list_keys(struct api_request *request, const struct key_query *query)
{
    json_t *page = NULL;
    const enum key_result result = key_list(keys_of(request), query, &page, &request->error);
    const json_t *keys = json_object_get(page, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        json_t *key = json_array_get(keys, i);
        const struct span name = span_of(json_string_value(json_object_get(key, "account")));
        const struct key_attrs *account = keyring_find_account(request->host->keyring, name);
        if (account)
            key_json_add_account(key, account->tier, account->suspended);
    }
    return api_key_result(request, result, page);
}

bool api_read_query(struct api_request *request, struct key_query *query)
{
    uint64_t limit = 100;
    if (!api_number(request, "limit", 1, KEY_PAGE_MOST, &limit))
        return false;
    *query = (struct key_query){.search = api_parameter(request, "search"),
                                .tier = api_parameter(request, "tier"),
                                .account = api_parameter(request, "account"),
                                .status = api_parameter(request, "status"),
                                .cursor = api_parameter(request, "cursor"),
                                .limit = limit};
    keyring_refresh(request->host->keyring); /* another gateway may have made a key a moment ago */
    return true;
}

json_t *api_list_keys(struct api_request *request)
{
    struct key_query query;
    return api_read_query(request, &query) ? list_keys(request, &query) : NULL;
}

/* The id of the key that has or had this secret, or 0. */
static uint64_t id_of_secret(const struct api_request *request, const char *text)
{
    const struct digest digest = digest_of(span_trim(span_of(text)));
    struct issued_key key;
    return text && keyring_find(request->host->keyring, &digest, &key) ? key.id : 0;
}

/* The text comes in a body, which no proxy logs, since it may be a secret. */
json_t *api_search_keys(struct api_request *request)
{
    json_t *body = api_body(request), *page = NULL;
    if (!body)
        return NULL;
    struct key_query query = {.counted = true};
    json_int_t limit = 100;
    json_error_t mistake;
    if (json_unpack_ex(body, &mistake, 0, "{s?s s?s s?s s?s s?s s?I !}", "search", &query.search, "tier",
                       &query.tier, "account", &query.account, "status", &query.status, "cursor",
                       &query.cursor, "limit", &limit) == 0) {
        query.limit = (size_t)limit;
        keyring_refresh(request->host->keyring);
        query.id = id_of_secret(request, query.search);
        page = list_keys(request, &query);
    } else {
        page = api_fail(request, 400,
                        "the body may give search, tier, account, status and cursor as strings, and limit as "
                        "a number (%s)",
                        mistake.text);
    }
    if (page)
        json_object_set_new(page, "by_secret", json_boolean(query.id != 0));
    json_decref(body);
    return page;
}

/* The fields of a body, which `fields` views. */
struct form {
    json_t *body;
    struct key_fields fields;
    const char *limits[KEY_OVERRIDES_MOST];
};

bool api_read_limits(struct api_request *request, json_t *limits, const char *texts[KEY_OVERRIDES_MOST],
                     size_t *count)
{
    if (!json_is_object(limits) || json_object_size(limits) > KEY_OVERRIDES_MOST)
        return api_fail(request, 400,
                        "limits must be an object such as {\"hour\": \"50000/h\"}, with %d names at most",
                        KEY_OVERRIDES_MOST);
    for (void *at = json_object_iter(limits); at; at = json_object_iter_next(limits, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *rate = json_object_iter_value(at);
        json_t *text = NULL;
        if (json_is_integer(rate))
            text = json_sprintf("%s=%" JSON_INTEGER_FORMAT, name, json_integer_value(rate));
        else if (json_is_string(rate) || json_is_null(rate))
            text = json_sprintf("%s=%s", name, json_is_null(rate) ? "default" : json_string_value(rate));
        if (!text)
            return api_fail(request, 400, "the limit \"%s\" must be a rate such as \"50000/h\", or null",
                            name);
        json_object_iter_set_new(limits, at, text);
        texts[(*count)++] = json_string_value(text);
    }
    return true;
}

/* Joins ["a", "b"] into "a b", which takes the array's place in the body. */
static bool read_scopes(struct api_request *request, const json_t *scopes, struct form *form)
{
    struct buf text = {0};
    bool is_sound = json_is_array(scopes);
    for (size_t i = 0; is_sound && i < json_array_size(scopes); i++) {
        const char *scope = json_string_value(json_array_get(scopes, i));
        is_sound = scope != NULL;
        buf_printf(&text, "%.*s ", SPAN_ARG(span_of(scope)));
    }
    json_t *joined = is_sound && !text.failed ? json_string(buf_text(&text)) : NULL;
    buf_fini(&text);
    if (!is_sound)
        return api_fail(request, 400, "scopes must be an array of strings, such as [\"admin\"]");
    if (json_object_set_new(form->body, "scopes", joined) != 0)
        return api_fail(request, 503, "out of memory");
    form->fields.scopes = json_string_value(joined);
    return true;
}

static bool read_field(struct api_request *request, const char *name, json_t *value, struct form *form)
{
    const struct {
        const char *name, **text, *if_null;
    } texts[] = {{"tier", &form->fields.tier, NULL},
                 {"account", &form->fields.account, NULL},
                 {"name", &form->fields.name, NULL},
                 {"expires", &form->fields.expires, "never"},
                 {"expires_at", &form->fields.expires, "never"}};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (strcmp(name, texts[i].name) == 0) {
            *texts[i].text = json_is_null(value) ? texts[i].if_null : json_string_value(value);
            if (!*texts[i].text)
                return api_fail(request, 400, "%s must be a string", name);
            return true;
        }
    }
    if (strcmp(name, "limits") == 0)
        return api_read_limits(request, value, form->limits, &form->fields.limit_count);
    if (strcmp(name, "scopes") == 0)
        return read_scopes(request, value, form);
    return api_fail(request, 400,
                    "\"%s\" is not a field of a key; use tier, account, name, expires, scopes or limits",
                    name);
}

/* The caller releases the body either way. */
static bool read_form(struct api_request *request, struct form *form)
{
    *form = (struct form){.body = api_body(request), .fields.limits = form->limits};
    if (json_object_get(form->body, "expires") && json_object_get(form->body, "expires_at"))
        return api_fail(request, 400, "expires and expires_at are the same field; give one");
    for (void *at = json_object_iter(form->body); at; at = json_object_iter_next(form->body, at))
        if (!read_field(request, json_object_iter_key(at), json_object_iter_value(at), form))
            return false;
    return form->body;
}

/* Creates a key if the request names none. */
static json_t *write_key(struct api_request *request)
{
    const uint64_t id = request->key_id;
    const struct config *config = request->policy->config;
    struct form form;
    json_t *key = NULL;
    if (read_form(request, &form)) {
        form.fields.before = id ? &request->audit.before : NULL;
        const enum key_result result =
            id ? key_update(keys_of(request), config, id, &form.fields, &key, &request->error)
               : key_create(keys_of(request), config, &form.fields, &key, &request->error);
        key = api_changed(request, result, key);
    }
    json_decref(form.body);
    return key;
}

json_t *api_create_key(struct api_request *request)
{
    request->status = 201;
    return write_key(request);
}

json_t *api_update_key(struct api_request *request)
{
    return write_key(request);
}

struct preview {
    const struct config *config;
    const struct keyring *keyring;
    json_t *rates;
};

static bool add_rates(void *context, const struct key *key)
{
    struct preview *preview = context;
    const struct key_attrs *account = keyring_find_account(preview->keyring, key->account);
    struct key in_force = *key;
    if (account && account->tier.len)
        in_force.tier = account->tier;
    preview->rates = key_rates_json(preview->config, &in_force);
    return true;
}

json_t *api_preview_key(struct api_request *request)
{
    request->argument = span_of(api_parameter(request, "id"));
    if (request->argument.len && !api_key_id(request))
        return NULL;
    struct preview preview = {request->policy->config, request->host->keyring, NULL};
    struct form form;
    json_t *key = NULL, *json = NULL;
    if (read_form(request, &form)) {
        const enum key_result result =
            key_preview(keys_of(request), preview.config, request->key_id, &form.fields,
                        (struct key_visitor){add_rates, &preview}, &key, &request->error);
        key = api_key_result(request, result, key);
    }
    if (key)
        json = json_pack("{sO sO sO}", "tier", json_object_get(key, "tier"), "expires_at",
                         json_object_get(key, "expires_at"), "rates", preview.rates);
    json_decref(key);
    json_decref(preview.rates);
    json_decref(form.body);
    return json;
}

json_t *api_show_key(struct api_request *request)
{
    json_t *key = NULL;
    const enum key_result result = key_show(keys_of(request), request->key_id, &key, &request->error);
    return api_key_result(request, result, key);
}

json_t *api_rotate_key(struct api_request *request)
{
    json_t *body = api_body(request), *key = NULL;
    const char *grace = NULL;
    if (!body)
        return NULL;
    if (json_unpack(body, "{s?s!}", "grace", &grace) == 0) {
        const enum key_result result =
            key_rotate(keys_of(request), request->key_id, grace, &key, &request->error);
        key = api_changed(request, result, key);
    } else {
        key = api_fail(request, 400, "the body may only give a grace period, as in {\"grace\": \"1h\"}");
    }
    json_decref(body);
    return key;
}

json_t *api_revoke_key(struct api_request *request)
{
    json_t *key = NULL;
    const enum key_result result =
        key_revoke(keys_of(request), request->key_id, &request->audit.before, &key, &request->error);
    return api_changed(request, result, key);
}

json_t *api_reset_key(struct api_request *request)
{
    json_t *key = NULL;
    const enum key_result result =
        store_reset_key(request->host->store, request->key_id, &key, &request->error);
    return api_changed(request, result, key);
}

static json_t *imported_json(struct key_batch batch)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < batch.count; i++) {
        struct key key;
        char id[KEY_ID_LEN + 1];
        batch.fetch(batch.context, i, &key);
        key_id_format(key.id, id);
        ids = json_with_element(ids, json_string_nocheck(id));
    }
    return json_pack("{sI so}", "imported", (json_int_t)batch.count, "ids", ids);
}

json_t *api_import_keys(struct api_request *request)
{
    const char *skip = api_parameter(request, "skip_unknown_columns");
    const bool skips = skip && strcmp(skip, "true") == 0;
    if (skip && !skips && strcmp(skip, "false") != 0)
        return api_fail(request, 400, "skip_unknown_columns must be true or false");
    struct key_import *import =
        key_import_read("body", request->body, request->policy->config, skips, &request->error);
    enum key_result result = KEY_INVALID;
    if (import && audit_begin_import(&request->audit, key_import_batch(import), &request->error))
        result = key_import_store(import, keys_of(request), &request->error);
    else if (import)
        result = KEY_FAILED;
    json_t *json = result == KEY_OK ? imported_json(key_import_batch(import)) : NULL;
    key_import_free(import);
    request->status = 201;
    return api_changed(request, result, json);
}
