/* Bans as the API and `weir ban` show them: those that limits have set, and those made by hand. The calls
 * block. */
#pragma once

#include <jansson.h>

#include "audit/entry.h"
#include "bans/set.h"
#include "bans/subject.h"
#include "budgets/budgets.h"
#include "store/store.h"

/* The longest that a ban lasts, and how long one does if nothing is said. */
#define BAN_LONGEST_NS (NS_PER_S * 86400 * 3650)

#define NOT_BANNED "that subject is not banned; weir ban list and /v1/bans show those that are"

/* A `Ban`. */
json_t *manual_ban_json(const struct ban *ban, uint64_t now_ns);

/* An object with up to `most` of them as `bans`, and their `total`; or NULL. `manual` may be NULL. A `search`
 * finds the subjects that contain it, and the networks that hold it if it is an address. */
json_t *bans_list(struct budgets *budgets, const struct ban_set *manual, struct span search, size_t most,
                  struct error *error);

bool ban_duration_parse(struct span text, uint64_t *ns, struct error *error);

/* Begins the entry of a change to these subjects. The next two call it, and their caller ends the entry. */
bool bans_begin_audit(struct audit_entry *entry, const struct ban_subjects *subjects, struct error *error);

/* Bans them all by hand, or none. Sets `*json` to an object with `banned`, a count, and `until`. */
enum key_result bans_make(struct store *store, struct audit_entry *entry, struct ban_subjects *subjects,
                          uint64_t for_ns, json_t **json, struct error *error);

/* Lifts the bans of a subject that is named as the list shows it, with or without its kind. KEY_NOT_FOUND if
 * it has none. */
enum key_result bans_lift(struct store *store, struct audit_entry *entry, struct span shown, size_t *lifted,
                          struct error *error);
