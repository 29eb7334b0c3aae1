/* Who is calling: an address, and up to two principals that have budgets. */
#pragma once

#include "base/digest.h"
#include "config/override.h"
#include "http/message.h"
#include "jwt/jwt.h"

enum { CALLER_MAX_PRINCIPALS = 2, SUBJECT_TEXT_SIZE = sizeof "ip:/64" + IP_TEXT_SIZE };

enum principal_kind {
    PRINCIPAL_ADDRESS,    /* anonymous */
    PRINCIPAL_KEY,        /* an issued key */
    PRINCIPAL_CREDENTIAL, /* the upstream's own, under `auth: upstream` */
    PRINCIPAL_SUBJECT,    /* named by an application that asks for a decision */
    PRINCIPAL_USER,       /* the subject of a verified JWT */
};

/* Whoever `per: key` stands for. It may point into itself, so it is not copied. */
struct principal {
    enum principal_kind kind;
    uint32_t override_count;
    uint32_t resets; /* of an issued key */
    const struct tier *tier;
    struct span
        subject; /* KIND:VALUE, with no secret unless an application chose it; empty for PRINCIPAL_ADDRESS */
    struct span account; /* may be empty */
    struct span scopes;  /* with a space between each two */
    struct span claims;  /* of a user's JWT, for claim_next; empty for any other */
    const struct limit_override *overrides;
    const struct key_attrs *account_record; /* NULL if there is none: see policy/account.h */
    char text[SUBJECT_TEXT_SIZE];
};

struct caller {
    struct ip address;
    size_t principal_count; /* at least 1; an issued key comes first */
    struct principal principals[CALLER_MAX_PRINCIPALS];
};

/* Whether Weir itself has checked who this is, so that nobody can invent another. */
static inline bool principal_is_verified(const struct principal *principal)
{
    return principal->kind == PRINCIPAL_KEY || principal->kind == PRINCIPAL_USER;
}

bool principal_has_scope(const struct principal *principal, struct span scope);

/* Whoever has one share of whatever can run out: an account, or else a caller. */
struct tenant {
    uint64_t id; /* never 0; the same wherever the seed is */
    bool verified;
};

/* Anybody can invent a credential that is `unproven`, so that counts as its address. */
struct tenant caller_tenant(const struct caller *caller, bool unproven, uint64_t seed);

/* Whose share of stored things it uses: see limiter/occupancy.h. Anybody can invent a credential of the
 * upstream's, so that counts by address. */
uint32_t caller_occupant(const struct caller *caller);

/* Leaves the address as it is. */
void caller_make_anonymous(struct caller *caller, const struct config *config);

void principal_of_credential(struct principal *principal, const struct config *config,
                             const struct digest *credential);

/* A tier that the configuration lacks counts as the default one. Set `account`, `resets` and the overrides
 * afterwards.
 */
void principal_of_key(struct principal *principal, const struct config *config, struct span id,
                      struct span tier);

/* `subject` is SUBJECT_PREFIX and a name, and must outlive the principal. */
#define SUBJECT_PREFIX "subject:"
void principal_of_subject(struct principal *principal, const struct tier *tier, struct span subject);

/* `jwt` is good, and must outlive the principal. */
void principal_of_user(struct principal *principal, const struct config *config, const struct jwt *jwt);

/* The VALUE of its subject: a key's id, for one. */
struct span principal_name(const struct principal *principal);

/* "ip:192.0.2.1" or "ip:2001:db8::/64", written to `text`. */
struct span address_subject(const struct ip *address, char text[SUBJECT_TEXT_SIZE]);

/* The subject of its first principal, or else of its address, which is written to `text`. */
struct span caller_subject(const struct caller *caller, char text[SUBJECT_TEXT_SIZE]);

/* A browser's question before a cross-origin request, which never has credentials or a body. */
bool request_is_preflight(const struct http_head *request);
