/* An issued key as it is stored. Its secret is known only by its SHA-256 digest.
 *
 * An account's record is stored among the keys and in the same shape, so that all which keeps, follows and
 * copies keys does the same for it: see keys/account.h. */
#pragma once

#include "base/digest.h"
#include "base/secret.h"
#include "config/override.h"

enum {
    KEY_TEXT_MOST = 200,     /* bytes in a tier, an account or a name */
    KEY_OVERRIDES_MOST = 16, /* limits that one key may override */
    KEY_FORMER_MOST = 8,     /* secrets remembered from before rotations */
    KEY_SCOPES_MOST = 1000,  /* bytes in all of a key's scopes */
    KEY_GRACE_DAYS_MOST = 366,
    KEY_ID_LEN = sizeof "k_0123456789abcdef" - 1,
};

struct former_secret {
    struct digest digest;
    uint64_t until_s; /* works before this Unix time, and is refused from then on */
};

/* In the days of statements: see statements/cycle.h. */
struct billing_cycle {
    uint64_t end_s;                            /* a Unix time; 0 if there is no cycle */
    uint64_t requests;                         /* that it had when the account changed */
    uint32_t previous_day, first_day, end_day; /* on which the one before, this one and the next begin */
    uint32_t extended_day;                     /* the `end_day` after a further request; 0 if the end stays */
};

/* The spans belong to whoever passes the key. */
struct key {
    /* Random, never 0, below 2^63, and never changed. Budgets and usage belong to it. */
    uint64_t id;
    struct digest digest;
    struct former_secret former[KEY_FORMER_MOST]; /* oldest first */
    size_t former_count;
    struct span tier, account, name;          /* UTF-8 with no control characters; the tier is never empty */
    struct span overrides;                    /* "hour=50000/h;streams=5": see key_override_next */
    struct span scopes;                       /* with one space between */
    uint64_t created_s, expires_s, revoked_s; /* Unix times; 0 for never */
    uint32_t resets;                          /* how often its budgets have been refilled by hand */
    uint64_t edited_us;    /* in a shared store, a Unix time that rises with each change; else 0 */
    uint16_t imported_len; /* of the secret that it was imported with, for finding that in text; else 0 */

    /* Only in an account's record. */
    bool suspended;
    uint8_t billing_day;          /* 1 to 31, or 0 for none */
    struct span time_zone;        /* may be empty */
    struct billing_cycle changed; /* the one that was open when either of those last changed */
};

static inline bool id_is_account(uint64_t id)
{
    return id > INT64_MAX;
}

enum key_status { KEY_ACTIVE, KEY_EXPIRED, KEY_REVOKED };

enum key_status key_status(const struct key *key, uint64_t now_s);
const char *key_status_name(enum key_status status);

/* Takes the next override from a key's list. False at its end. */
bool key_override_next(struct span *overrides, struct limit_override *override);

/* Appends to such a list. */
void key_override_add(struct buf *overrides, const struct limit_override *override);

/* Writes KEY_ID_LEN characters and a NUL. Cheap enough for every request. */
void key_id_format(uint64_t id, char text[KEY_ID_LEN + 1]);

/* No key has the id 0, which stands for none. */
bool key_id_parse(struct span text, uint64_t *id);
