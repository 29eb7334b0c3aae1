/* Banning by hand. */
#include "admin/bans.h"
#include "admin/operations.h"
#include "bans/follower.h"
#include "base/clock.h"
#include "base/rfc3339.h"
#include "base/units.h"

bool ban_duration_parse(struct span text, uint64_t *ns, struct error *error)
{
    if (!duration_parse(text, ns, error))
        return false;
    return (*ns >= NS_PER_MS && *ns <= BAN_LONGEST_NS) ||
           error_set(error, "a ban lasts from 1 ms to 10 years");
}

static bool ignore_key(void *context, const struct key *key)
{
    (void)context, (void)key;
    return true;
}

/* A mistyped id would ban nobody, and look as if it had. */
static enum key_result check_keys(struct key_store *keys, const struct ban_subjects *subjects,
                                  struct error *error)
{
    for (struct span rest = buf_span(&subjects->text); rest.len;) {
        struct span value = span_cut(&rest, '\n');
        uint64_t id;
        if (!span_equal(span_cut(&value, ':'), SPAN("key")) || !key_id_parse(value, &id))
            continue;
        const enum key_result found = keys->get(keys, id, (struct key_visitor){.visit = ignore_key}, error);
        if (found == KEY_NOT_FOUND)
            return key_error(found, error, "there is no key %.*s; nobody was banned", SPAN_ARG(value));
        if (found != KEY_OK)
            return found;
    }
    return KEY_OK;
}

bool bans_begin_audit(struct audit_entry *entry, const struct ban_subjects *subjects, struct error *error)
{
    struct span rest = buf_span(&subjects->text), others = rest;
    const struct span first = span_cut(&others, '\n');
    if (!others.len)
        return audit_begin(entry, first, error);
    json_t *shown = json_array();
    for (size_t i = 0; rest.len && i < AUDIT_ITEMS_SHOWN; i++)
        json_array_append_new(shown, audit_text(span_cut(&rest, '\n')));
    audit_note(entry, "subjects", shown);
    return audit_begin(entry, (struct span){0}, error);
}

enum key_result bans_make(struct store *store, struct audit_entry *entry, struct ban_subjects *subjects,
                          uint64_t for_ns, json_t **json, struct error *error)
{
    const enum key_result checked = check_keys(store->keys, subjects, error);
    if (checked != KEY_OK)
        return checked;
    const uint64_t until_ns = clock_wall_ns() + for_ns;
    size_t banned;
    char until[RFC3339_SIZE];
    if (!bans_begin_audit(entry, subjects, error) ||
        !bans_add(store->bans, subjects, until_ns / NS_PER_MS, &banned, error))
        return KEY_FAILED;
    *json = json_pack("{sI ss}", "banned", (json_int_t)banned, "until",
                      rfc3339_format_s(until_ns / NS_PER_S, until).ptr);
    return *json ? KEY_OK : key_error(KEY_FAILED, error, "out of memory");
}

static struct span span_of_json(const json_t *string)
{
    return (struct span){json_string_value(string), json_string_length(string)};
}

static bool read_subjects(const json_t *list, struct ban_subjects *subjects, struct error *error)
{
    if (!json_is_array(list))
        return error_set(error, "write a list of strings");
    for (size_t at = 0; at < json_array_size(list); at++)
        if (!ban_subjects_add(subjects, span_of_json(json_array_get(list, at)), error))
            return error_set(error, "item %zu: %s", at + 1, error->text);
    return true;
}

static bool read_duration(const json_t *value, uint64_t *ns, struct error *error)
{
    struct buf seconds = {0};
    buf_printf(&seconds, "%llds", json_integer_value(value));
    const bool ok =
        ban_duration_parse(json_is_integer(value) ? buf_span(&seconds) : span_of_json(value), ns, error);
    buf_fini(&seconds);
    return ok;
}

static bool read_field(const char *name, const json_t *value, struct ban_subjects *subjects, uint64_t *for_ns,
                       struct error *error)
{
    if (strcmp(name, "subject") == 0)
        return ban_subjects_add(subjects, span_of_json(value), error);
    if (strcmp(name, "subjects") == 0)
        return read_subjects(value, subjects, error);
    if (strcmp(name, "for") == 0)
        return read_duration(value, for_ns, error);
    return error_set(error, "a ban has no such field; it takes subject or subjects, and for");
}

static json_t *add_from(struct api_request *request, json_t *body, struct ban_subjects *subjects)
{
    uint64_t for_ns = BAN_LONGEST_NS;
    const char *name;
    json_t *value, *made = NULL;
    json_object_foreach(
        body, name, value) if (!read_field(name, value, subjects, &for_ns,
                                           &request->error)) return api_fail(request, 400, "\"%.16s\": %s",
                                                                             name, request->error.text);
    if (!subjects->text.len && !subjects->text.failed)
        return api_fail(request, 400,
                        "name whom to ban, as in {\"subject\": \"192.0.2.0/24\", \"for\": \"7d\"}");
    const enum key_result result =
        bans_make(request->host->store, &request->audit, subjects, for_ns, &made, &request->error);
    if (result == KEY_OK) {
        ban_follower_refresh(request->host->bans);
        request->status = 201;
    }
    return api_key_result(request, result, made);
}

json_t *api_add_bans(struct api_request *request)
{
    struct ban_subjects subjects = {0};
    json_t *body = api_body(request);
    json_t *made = body ? add_from(request, body, &subjects) : NULL;
    json_decref(body);
    ban_subjects_fini(&subjects);
    return made;
}
