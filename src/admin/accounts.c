#include "admin/operations.h"
#include "admin/statements.h"
#include "keys/account_list.h"
#include "store/store.h"

static struct key_store *keys_of(const struct api_request *request)
{
    return request->host->store->keys;
}

json_t *api_list_accounts(struct api_request *request)
{
    struct key_query query;
    json_t *page;
    if (!api_read_query(request, &query))
        return NULL;
    const enum key_result result = account_list(request->account_pager, keys_of(request),
                                                request->host->keyring, &query, &page, &request->error);
    return api_key_result(request, result, page);
}

json_t *api_show_account(struct api_request *request)
{
    json_t *account;
    keyring_refresh(request->host->keyring); /* another gateway may have made a key a moment ago */
    const enum key_result result =
        account_show(keys_of(request), request->account, &account, &request->error);
    return api_key_result(request, result, account);
}

/* The fields of a body, which `fields` views. */
struct form {
    struct account_fields fields;
    const char *limits[KEY_OVERRIDES_MOST];
    char day[U64_DIGITS + 1];
};

static bool read_text(struct api_request *request, const char *name, const json_t *value, const char **text)
{
    *text = json_is_null(value) ? "" : json_string_value(value);
    return *text || api_fail(request, 400, "%s must be a string, or null", name);
}

static bool read_field(struct api_request *request, const char *name, json_t *value, struct form *form)
{
    if (strcmp(name, "tier") == 0)
        return read_text(request, name, value, &form->fields.tier);
    if (strcmp(name, "time_zone") == 0)
        return read_text(request, name, value, &form->fields.time_zone);
    if (strcmp(name, "limits") == 0)
        return api_read_limits(request, value, form->limits, &form->fields.limit_count);
    if (strcmp(name, "billing_day") != 0)
        return api_fail(request, 400,
                        "\"%s\" is not a field of an account; use tier, limits, billing_day or time_zone",
                        name);
    if (!json_is_null(value)) /* what is no integer gives 0, which is refused as a day */
        *put_u64(form->day, (uint64_t)json_integer_value(value)) = '\0';
    form->fields.billing_day = form->day;
    return true;
}

json_t *api_update_account(struct api_request *request)
{
    struct form form = {.fields = {.limits = form.limits, .before = &request->audit.before}};
    json_t *body = api_body(request), *account = NULL;
    bool is_sound = body != NULL;
    for (void *at = json_object_iter(body); is_sound && at; at = json_object_iter_next(body, at))
        is_sound = read_field(request, json_object_iter_key(at), json_object_iter_value(at), &form);
    if (is_sound) {
        const struct cycle_source source = api_cycle_source(request);
        const enum key_result result =
            cycle_update_account(&source, request->account, &form.fields, &account, &request->error);
        account = api_changed(request, result, account);
    }
    json_decref(body);
    return account;
}

json_t *api_suspend_account(struct api_request *request)
{
    json_t *account;
    const enum key_result result = account_suspend(keys_of(request), request->account, &request->audit.before,
                                                   &account, &request->error);
    return api_changed(request, result, account);
}

json_t *api_resume_account(struct api_request *request)
{
    json_t *account;
    const enum key_result result =
        account_resume(keys_of(request), request->account, &request->audit.before, &account, &request->error);
    return api_changed(request, result, account);
}

json_t *api_reset_account(struct api_request *request)
{
    json_t *account;
    const enum key_result result =
        store_reset_account(request->host->store, request->account, &account, &request->error);
    return api_changed(request, result, account);
}
