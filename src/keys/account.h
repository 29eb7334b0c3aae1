/* What an operator does with accounts, for both `weir account` and the admin API, over any backend.
 *
 * An account exists once a key or a token names it. Its record, if it has one, is a row among the keys: a
 * struct key whose `name` is the account's, whose `tier` may be empty, and whose id and digest follow from
 * the name. No secret has that digest, and no key that id.
 *
 * Calls and results are as in keys/ops.h. An account's JSON is
 *
 *     {"name": "acme", "tier": "team" | null, "limits": {"month": "5000000/month"}, "billing_day": 15 | null,
 *      "time_zone": "Europe/Kyiv" | null, "status": "active" | "suspended"} */
#pragma once

#include <jansson.h>

#include "keys/keyring.h"

struct digest account_digest(struct span name);

bool account_check_name(struct span name, struct error *error);

/* A record that says nothing yet. */
struct key account_blank_record(struct span name);

/* As a user wrote them. NULL leaves a field as it is, and "" or "default" empties it. */
struct account_fields {
    const char *tier, *billing_day, *time_zone;
    const char *const *limits; /* as in struct key_fields */
    size_t limit_count;
    json_t **before; /* likewise */
    /* Sets the record's `changed` once it has a new billing day or zone: see cycle_update_account. */
    void (*carry_over)(void *context, struct key *record);
    void *context;
};

/* These three take any name, since a token may name the account later. */
enum key_result account_update(struct key_store *store, const struct config *config, struct span name,
                               const struct account_fields *fields, json_t **json, struct error *error);
enum key_result account_suspend(struct key_store *store, struct span name, json_t **before, json_t **json,
                                struct error *error);

/* The record's part of store_reset_account: combinations, such as `per: [account, ip]`, get new budgets. */
enum key_result account_count_reset(struct key_store *store, struct span name, json_t **json,
                                    struct error *error);

enum key_result account_resume(struct key_store *store, struct span name, json_t **before, json_t **json,
                               struct error *error);

/* Adds the number of its "active_keys", for which it reads every key. */
enum key_result account_show(struct key_store *store, struct span name, json_t **json, struct error *error);

/* KEY_NOT_FOUND unless it has a record or a key. */
enum key_result account_check_known(struct key_store *store, struct span name, struct error *error);

/* Visits its record. KEY_NOT_FOUND, with no error, if it has none. */
enum key_result account_get(struct key_store *store, struct span name, struct key_visitor visitor,
                            struct error *error);

/* `record` is NULL for an account that has none. */
void account_json_put(struct buf *out, struct span name, const struct key_attrs *record);
json_t *account_to_json(struct span name, const struct key_attrs *record);

static inline struct span account_status(const struct key_attrs *record)
{
    return record && record->suspended ? SPAN("suspended") : SPAN("active");
}
