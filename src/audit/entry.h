/* Recording one change. The entry is stored before the change is made, with the outcome "unknown", and
 * completed afterwards. So a crash can leave an entry with no change, but never a change with no entry.
 * Only a key's revocation goes ahead without one, since a leak cannot wait for the trail to be mended.
 *
 *     struct audit_entry entry = {store->trail, AUDIT_KEY_REVOKE, .actor = actor};
 *     if (!audit_begin(&entry, target, error))
 *         return KEY_FAILED;
 *     result = key_revoke(...);
 *     audit_end(&entry, result, json);
 *
 * Its JSON is openapi.json's AuditEntry. The calls block. */
#pragma once

#include <jansson.h>

#include "audit/actor.h"
#include "audit/trail.h"
#include "keys/key_store.h"

struct log;

/* X(constant, name, the members of the result that go in the entry's details) */
#define AUDIT_ACTIONS(X)                                                                                     \
    X(AUDIT_KEY_CREATE, "key.create", "name account tier limits scopes expires_at")                          \
    X(AUDIT_KEY_IMPORT, "key.import", "")                                                                    \
    X(AUDIT_KEY_UPDATE, "key.update", "name account tier limits scopes expires_at")                          \
    X(AUDIT_KEY_ROTATE, "key.rotate", "name account grace_until")                                            \
    X(AUDIT_KEY_REVOKE, "key.revoke", "name account")                                                        \
    X(AUDIT_KEY_RESET, "key.reset", "name account")                                                          \
    X(AUDIT_ACCOUNT_UPDATE, "account.update", "tier limits billing_day time_zone")                           \
    X(AUDIT_ACCOUNT_SUSPEND, "account.suspend", "")                                                          \
    X(AUDIT_ACCOUNT_RESUME, "account.resume", "")                                                            \
    X(AUDIT_ACCOUNT_RESET, "account.reset", "")                                                              \
    X(AUDIT_BAN_ADD, "ban.add", "banned until")                                                              \
    X(AUDIT_BAN_LIFT, "ban.lift", "")                                                                        \
    X(AUDIT_CONFIG_CHANGE, "config.change", "")                                                              \
    X(AUDIT_STORE_COPY, "store.copy", "")                                                                    \
    X(AUDIT_STORE_RESTORE, "store.restore", "")

#define X(constant, name, members) constant,
enum audit_action { AUDIT_NONE, AUDIT_ACTIONS(X) AUDIT_ACTION_END };
#undef X

enum { AUDIT_ITEMS_SHOWN = 20 }; /* of the keys or subjects in a bulk change */

/* Set the first three, and `log` in a gateway. Zero the rest. */
struct audit_entry {
    struct trail *trail;
    enum audit_action action;
    struct audit_actor actor;
    struct log *log;

    json_t *before; /* the key or account as the change found it; an update then shows only what changed */
    bool changed_nothing; /* for a change that has no `before` to tell that by */
    json_t *details, *target;
    uint64_t id, time_ns; /* 0 until it has begun */
};

const char *audit_action_name(enum audit_action action);

/* Adds to its details, before or after it has begun. Takes `value`. */
void audit_note(struct audit_entry *entry, const char *name, json_t *value);

/* If this fails, the change must not be made. `target` may be empty, and holds no secret. */
bool audit_begin(struct audit_entry *entry, struct span target, struct error *error);
bool audit_begin_key(struct audit_entry *entry, uint64_t key_id, struct error *error);
bool audit_begin_import(struct audit_entry *entry, struct key_batch batch, struct error *error);

/* Completes the entry, or deletes it if the change was refused or left everything as it was. `json` is the
 * change's result, or NULL. Call it even if the entry has not begun, to free it. */
void audit_end(struct audit_entry *entry, enum key_result result, const json_t *json);

/* Appends the text to store. For a change that has been made already. */
void audit_put_done(struct audit_entry *entry, struct buf *text);

/* A stored entry with its id, or NULL if it is damaged. */
json_t *audit_row_json(struct trail_row row);

void audit_log_row(struct log *log, struct trail_row row);

/* A JSON string of the first 200 bytes, made printable. */
json_t *audit_text(struct span bytes);
