#include "audit/entry.h"

#include <assert.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/rfc3339.h"

#define X(constant, name, members) [constant] = {name, members},
static const struct {
    const char *name, *members;
} ACTIONS[] = {AUDIT_ACTIONS(X)};
#undef X

const char *audit_action_name(enum audit_action action)
{
    assert(action != AUDIT_NONE && action < AUDIT_ACTION_END);
    return ACTIONS[action].name;
}

json_t *audit_text(struct span bytes)
{
    char text[3 * KEY_TEXT_MOST];
    return json_stringn(text, (size_t)(put_printable(text, text_take(bytes, KEY_TEXT_MOST)) - text));
}

static json_t *key_id_json(uint64_t id)
{
    char text[KEY_ID_LEN + 1];
    key_id_format(id, text);
    return json_string(text);
}

void audit_note(struct audit_entry *entry, const char *name, json_t *value)
{
    if (!entry->details)
        entry->details = json_object();
    json_object_set_new(entry->details, name, value);
}

bool audit_begin_import(struct audit_entry *entry, struct key_batch batch, struct error *error)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < MIN(batch.count, AUDIT_ITEMS_SHOWN); i++) {
        struct key key;
        batch.fetch(batch.context, i, &key);
        json_array_append_new(ids, key_id_json(key.id));
    }
    entry->changed_nothing = batch.count == 0;
    audit_note(entry, "imported", json_integer((json_int_t)batch.count));
    audit_note(entry, "ids", ids);
    return audit_begin(entry, (struct span){0}, error);
}

static int add_dumped(const char *bytes, size_t len, void *out)
{
    buf_add(out, (struct span){bytes, len});
    return 0;
}

/* Takes `json`. */
static void dump(struct buf *out, json_t *json)
{
    out->failed |= json_dump_callback(json, add_dumped, out, JSON_COMPACT) != 0;
    json_decref(json);
}

static const char *unless_empty(const char *text)
{
    return *text ? text : NULL;
}

static void put_entry(struct audit_entry *entry, const char *outcome, json_t *before, struct buf *text)
{
    char time[RFC3339_SIZE];
    const struct audit_actor *actor = &entry->actor;
    if (!entry->details)
        entry->details = json_object();
    /* clang-format off */
    dump(text, json_pack("{ss ss? ss* ss ss ss sO? ss sO sO*}",
        "time", rfc3339_format(entry->time_ns, time).ptr,
        "actor", unless_empty(actor->name),
        "sudo_user", unless_empty(actor->sudo_user),
        "via", actor->via,
        "from", actor->from,
        "action", audit_action_name(entry->action),
        "target", entry->target,
        "outcome", outcome,
        "details", entry->details,
        "before", before));
    /* clang-format on */
}

void audit_put_done(struct audit_entry *entry, struct buf *text)
{
    entry->time_ns = clock_wall_ns();
    put_entry(entry, "done", NULL, text);
}

bool audit_begin(struct audit_entry *entry, struct span target, struct error *error)
{
    assert(!entry->id);
    struct buf text = {0};
    if (target.len)
        entry->target = audit_text(target);
    entry->time_ns = clock_wall_ns();
    put_entry(entry, "unknown", NULL, &text);
    struct trail_row row = {entry->time_ns / NS_PER_US, buf_span(&text)};
    const bool added =
        text.failed ? error_set(error, "out of memory") : entry->trail->add(entry->trail, &row, error);
    buf_fini(&text);
    entry->trail->failures += !added;
    if (!added && entry->action != AUDIT_KEY_REVOKE)
        return error_set(error, "nothing was changed, as the audit trail cannot record it: %s", error->text);
    entry->id = row.id;
    return true;
}

bool audit_begin_key(struct audit_entry *entry, uint64_t key_id, struct error *error)
{
    char text[KEY_ID_LEN + 1];
    key_id_format(key_id, text);
    return audit_begin(entry, span_of(text), error);
}

/* Only the members that the action lists are copied, so a new secret never is. Returns the former values of
 * those that an update changed, or NULL. */
static json_t *note_result(struct audit_entry *entry, const json_t *json)
{
    const bool is_update = entry->action == AUDIT_KEY_UPDATE || entry->action == AUDIT_ACCOUNT_UPDATE;
    json_t *before = is_update ? json_object() : NULL;
    for (struct span rest = span_of(ACTIONS[entry->action].members); rest.len;) {
        char name[16];
        *put_span(name, span_cut(&rest, ' ')) = '\0';
        json_t *value = json_object_get(json, name), *former = json_object_get(entry->before, name);
        if (is_update && json_equal(value, former))
            continue;
        audit_note(entry, name, json_incref(value));
        json_object_set(before, name, former);
    }
    if (entry->action == AUDIT_KEY_CREATE)
        entry->target = json_incref(json_object_get(json, "id"));
    return before;
}

/* A result may say more than `before` does, such as the tier of a key's account. */
static bool is_as_before(json_t *before, const json_t *json)
{
    for (void *at = json_object_iter(before); at; at = json_object_iter_next(before, at))
        if (!json_equal(json_object_iter_value(at), json_object_get(json, json_object_iter_key(at))))
            return false;
    return before != NULL;
}

static void finish(struct audit_entry *entry, enum key_result result, const json_t *json)
{
    struct buf text = {0};
    struct error error = {"out of memory"};
    const bool is_done = result == KEY_OK && !entry->changed_nothing && !is_as_before(entry->before, json);
    json_t *before = is_done ? note_result(entry, json) : NULL;
    if (is_done || result == KEY_FAILED)
        put_entry(entry, is_done ? "done" : "unknown", before, &text);
    const struct trail_row row = {entry->id, buf_span(&text)};
    if (text.failed || !entry->trail->finish(entry->trail, row, entry->log != NULL, &error)) {
        entry->trail->failures++;
        if (is_done)
            log_warn("%s of %s by %s was done, but the audit trail cannot record that: %s",
                     audit_action_name(entry->action),
                     entry->target ? json_string_value(entry->target) : "a list", entry->actor.name,
                     error.text);
    }
    if (entry->log && text.len)
        audit_log_row(entry->log, row);
    json_decref(before);
    buf_fini(&text);
}

void audit_end(struct audit_entry *entry, enum key_result result, const json_t *json)
{
    if (entry->id)
        finish(entry, result, json);
    json_decref(entry->before);
    json_decref(entry->details);
    json_decref(entry->target);
    entry->before = entry->details = entry->target = NULL;
    entry->id = 0;
}

/* Adds the row's members to `json`, which it takes. */
static json_t *with_row(json_t *json, struct trail_row row)
{
    if (json_object_set_new(json, "id", json_sprintf("%" PRIu64, row.id)) == 0 &&
        json_object_update_new(json, json_loadb(row.text.ptr, row.text.len, 0, NULL)) == 0)
        return json;
    json_decref(json);
    return NULL;
}

json_t *audit_row_json(struct trail_row row)
{
    return with_row(json_object(), row);
}

void audit_log_row(struct log *log, struct trail_row row)
{
    struct buf line = {0};
    dump(&line, with_row(json_pack("{sn ss}", "time", "event", "audit"), row)); /* time stays first */
    buf_add_char(&line, '\n');
    if (!line.failed)
        log_write(log, buf_span(&line));
    buf_fini(&line);
}
