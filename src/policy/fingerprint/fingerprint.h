/* What makes two idempotent requests the same, and whose they are. It comes out as digests, which records
 * keep, so a change to any of them makes stored records unrecognisable: see exact.c.
 *
 *   id          the owner and the key. Each owner has a set of keys of its own.
 *   head        what a repeat must share with the first request to be given its reply
 *   signature   finds the same request under another owner (replies/records.h) */
#pragma once

#include "keys/keyring.h"
#include "policy/credentials.h"
#include "replies/records.h"

/* All of it is borrowed. */
struct attempt {
    const struct config *config;
    const struct http_head *request;
    const struct ip *address;
    struct span key;
    bool key_is_random;
    struct credentials credentials; /* from exact_credentials */
    const struct keyring *keyring;
    uint64_t key_id;
    bool has_issued_key;    /* and `key_id` is that */
    const struct jwt *user; /* or NULL */
    struct buf *scratch;
};

struct fingerprint {
    struct digest id, signature;
    struct digest head;
    bool by_address; /* only the address tells whose key it is */
};

struct fingerprint fingerprint_of(const struct attempt *attempt);

/* The headers that the reply with these field lines depends on, and whether it is `decodable`. */
struct digest fingerprint_variant(const struct attempt *attempt, struct span reply_fields, bool decodable);

/* Whether the request accepts every Content-Encoding of that reply. */
bool fingerprint_can_decode(const struct http_head *request, struct span reply_fields);

/* For the files of this folder */

/* Whether the secret is that of its issued key or its user, and so may change between repeats. */
bool attempt_key_has(const struct attempt *attempt, const struct digest *secret);
bool credentials_have(const struct credentials *credentials, struct span secret);

/* Whether `key_from` names this place, so that its value is among the credentials. */
bool attempt_reads_key_from(const struct attempt *attempt, enum key_place place, struct span name);

/* exact.c */

/* Those in the places that `key_from` names, without needles. */
struct credentials exact_credentials(const struct attempt *attempt);

struct exact_digests {
    bool has_owner; /* an issued key or a credential; without one, `id` is nobody's */
    struct digest id, request;
};

struct exact_digests exact_digests_of(const struct attempt *attempt);
