/* What an operator does with keys, for both `weir key` and the admin API, over any backend.
 *
 * Every call blocks, and is safe from any thread. On KEY_OK `*json` is the caller's to release; otherwise
 * `error` says why, and never quotes a secret. A key's JSON is
 *
 *     {"id": "k_...", "name": "", "account": "", "tier": "starter", "limits": {"hour": "50000/h"},
 *      "scopes": ["admin"], "status": "active" | "expired" | "revoked", "created_at": TIME,
 *      "expires_at": TIME | null, "revoked_at": TIME | null, "grace_until": TIME | null}
 *
 * with times in RFC 3339. Creating and rotating add the new secret, once, as "key". A call about
 * one key also does key_json_add_account. */
#pragma once

#include <jansson.h>

#include "keys/key_store.h"

/* As a user wrote them. NULL leaves a field as it is, or at its default in a new key. */
struct key_fields {
    const char *tier, *account, *name;
    const char *expires; /* a duration from now, a date, an RFC 3339 time, or "never" */
    const char *scopes;  /* all of them, as key_parse_scopes reads them */
    /* Each as override_parse reads it, or NAME=default to drop the override. */
    const char *const *limits;
    size_t limit_count;
    json_t **before; /* may be NULL; else its JSON is replaced with the key as the change found it */
};

enum key_result key_create(struct key_store *store, const struct config *config,
                           const struct key_fields *fields, json_t **json, struct error *error);
enum key_result key_update(struct key_store *store, const struct config *config, uint64_t id,
                           const struct key_fields *fields, json_t **json, struct error *error);
enum key_result key_show(struct key_store *store, uint64_t id, json_t **json, struct error *error);

/* As key_update, or with an `id` of 0 as key_create, but it stores nothing. It visits the key that would be.
 */
enum key_result key_preview(struct key_store *store, const struct config *config, uint64_t id,
                            const struct key_fields *fields, struct key_visitor visitor, json_t **json,
                            struct error *error);

/* On one line. For a long list, text is ten times as fast as building objects. */
void key_json_put(struct buf *out, const struct key *key, uint64_t now_s);

/* NULL if its text is damaged, or without memory. */
json_t *key_to_json(const struct key *key);

/* Adds "account_tier", which is the tier in force, and "account_suspended", where its account has those. */
void key_json_add_account(json_t *key, struct span tier, bool suspended);

/* For good. Revoking twice changes nothing. `before` is as in struct key_fields. */
enum key_result key_revoke(struct key_store *store, uint64_t id, json_t **before, json_t **json,
                           struct error *error);

/* Gives the key a new secret. No earlier one works for longer than `grace`, a duration; NULL is none. */
enum key_result key_rotate(struct key_store *store, uint64_t id, const char *grace, json_t **json,
                           struct error *error);

/* The key's part of store_reset_key: its combinations, such as `per: [key, ip]`, get new budgets. */
enum key_result key_count_reset(struct key_store *store, uint64_t id, json_t **json, struct error *error);

enum { KEY_PAGE_MOST = 1000, KEY_MATCHES_MOST = 10000 };

/* NULL matches anything. */
struct key_query {
    const char *search; /* part of an id, a name or an account, in any letter case */
    uint64_t id;        /* if not 0, in place of `search` */
    const char *tier, *account, *status;
    const char *cursor; /* the "next" of the page before */
    size_t limit;       /* 1 to KEY_PAGE_MOST */
    bool counted;       /* key_list adds "matches", from this page on, and whether that stopped short at
                           KEY_MATCHES_MOST */
};

/* Visits the keys that match, as the store's `scan` does. Of the query's cursor and limit it takes no notice.
 */
enum key_result key_each(struct key_store *store, const struct key_query *query, uint64_t *cursor,
                         struct key_visitor visitor, struct error *error);

/* One page, newest first: {"keys": [...], "next": CURSOR | null}. */
enum key_result key_list(struct key_store *store, const struct key_query *query, json_t **json,
                         struct error *error);

/* KEY_INVALID if accounts, or keys that still work, are in a tier that `config` lacks. KEY_FAILED if the
 * store cannot be read, which is no reason to refuse the configuration. */
enum key_result key_check_tiers(struct key_store *store, const struct config *config, struct error *error);

/* `text` is a key's id or its secret, which is all that the finder of a leaked key has. */
enum key_result key_find_id(struct key_store *store, struct span text, uint64_t *id, struct error *error);
